"""The little of a shell that configuration uses: `${VAR:-default}`, `.env` files, and words. Nothing is run."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Final

from pgweir.readers.syntax.text import Env, Text, hole, joined

MAX_LENGTH: Final = 64 << 10

type Lookup = Callable[[str, bool], Text | None]
"""A variable's value, given its name and whether the reference has a default to fall back on."""


def nested(opening: str, closing: str) -> str:
    """A pattern for text in which these brackets balance, up to four deep."""
    pattern = plain = f"[^{opening}{closing}]"
    for _ in range(4):
        pattern = f"(?:{plain}|[{opening}]{pattern}*+[{closing}])"
    return pattern + "*+"


_COMMAND: Final = rf"\$\({nested('(', ')')}\)|`[^`]*+`"
_REFERENCE: Final = re.compile(
    rf"\$\$|\$(?P<bare>[A-Za-z_]\w*)|\$\{{(?P<name>\w+)(?P<how>:?[-?+=])?(?P<other>{nested('{', '}')})\}}"
)
_SUBSTITUTION: Final = re.compile(_COMMAND)
_TOKEN: Final = re.compile(
    rf"""(?<!\S)\#.*|\\\n|(?P<end>[;&|\n()]+)"""
    rf"""|(?P<word>(?:"(?:\\[\s\S]|[^"\\])*+"|'[^']*+'|{_COMMAND}|\$\{{{nested("{", "}")}\}}|\\.|[^\s;&|()\\])++)"""
)
_QUOTED: Final = re.compile(r""""((?:\\[\s\S]|[^"\\])*+)"|'([^']*+)'""")
_ASSIGNMENT: Final = re.compile(
    r"""^[ \t]*+(?:export[ \t]++)?(?P<key>[\w.-]++)[ \t]*+[=:][ \t]*+"""
    r"""(?:"(?P<double>(?:\\[\s\S]|[^"\\])*+)"|'(?P<single>[^']*+)'|(?P<bare>\S*+(?:[ \t]++[^\s#]\S*+)*+))""",
    re.MULTILINE,
)


def interpolate(text: Text, lookup: Lookup) -> Text:
    """With variables filled in. One that is not set and has no default leaves a hole."""

    def fill(match: re.Match[str]) -> Text:
        name, how = match["bare"] or match["name"], match["how"] or ""
        if not name:
            return text.group(match).saying("$")
        value = lookup(name, how.endswith(("-", "=")))
        if value and not value.value and how.startswith(":"):
            value = None
        if how.endswith("+"):
            return interpolate(text.group(match, "other"), lookup) if value else Text("")
        if value is None and how.endswith(("-", "=")):
            return interpolate(text.group(match, "other"), lookup).named(name, "${{{}" + how + "{}}}")
        if value is None or (match["other"] and not how):
            return hole(f"{name} is not set in these files", text.group(match).named(name))
        return value

    return text.substituted(_REFERENCE, fill) if "$" in text.value else text


def expand(text: Text, env: Env) -> Text:
    """As a shell would, but the output of a command leaves a hole."""
    text = text.substituted(_SUBSTITUTION, lambda match: hole("it is computed at start-up", text.group(match)))
    return interpolate(text, lambda name, _: env.get(name))


def dotenv(text: Text, outer: Env | None = None) -> dict[str, Text]:
    env: dict[str, Text] = {}
    line, done = text.line, 0
    for match in _ASSIGNMENT.finditer(text.value):
        line, done = line + text.value.count("\n", done, match.start()), match.start()
        value = Text(match[match.lastgroup or ""], text.file, line, match["key"], doubt=text.doubt)
        if match["single"] is None:
            value = interpolate(value, lambda name, _: (outer or {}).get(name) or env.get(name))
        env[match["key"]] = value
    return env


def commands(script: Text) -> Iterator[list[Text]]:
    """The words of each simple command, unquoted but not expanded."""
    if len(script.value) > MAX_LENGTH:
        script = hole("it is too long to read", script)
    command: list[Text] = []
    for match in _TOKEN.finditer(script.value):
        if match["word"]:
            command.append(_unquoted(script.group(match)))
        elif match["end"] and command:
            yield command
            command = []
    if command:
        yield command


def words(line: Text) -> list[Text]:
    """A command line that no shell reads, so that a line break is only a space."""
    return [word for command in commands(line) for word in command]


def _unquoted(word: Text) -> Text:
    return word.substituted(_QUOTED, lambda match: word.group(match, match.lastindex or 0))


def assignment(word: Text) -> tuple[str, Text] | None:
    """`name=value`, taken apart."""
    name, equals, _ = word.value.partition("=")
    if not equals or not re.fullmatch(r"[\w.-]+", name.strip()):
        return None
    value = word[len(name) + 1 :]
    return name.strip(), (value if value.value else word.saying("")).named(name.strip())


def option(command: Sequence[Text], *flags: str) -> Text | None:
    """The last value of an option, whether written `-w 4`, `-w4`, `--workers 4` or `--workers=4`."""
    found = None
    for word, following in zip(command, [*command[1:], None], strict=False):
        for flag in flags:
            if word.value == flag and following:
                found = following.named(flag, "{} {}")
            elif word.value.startswith(f"{flag}="):
                found = word[len(flag) + 1 :].named(flag)
            elif len(flag) == 2 and word.value.startswith(flag) and word.value[2:3].isdecimal():
                found = word[2:].named(flag, "{}{}")
    return found


def program(word: Text) -> str:
    return word.value.rpartition("/")[2]


def spaced(command: Sequence[Text]) -> Text:
    """Words put back together as one line."""
    return joined((part for word in command for part in (word, Text(" "))), command[0])
