"""The programs that a container starts, followed through `sh -c`, start-up scripts and supervisord."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Final

from pgweir.readers.deploy.model import Container
from pgweir.readers.syntax import shell
from pgweir.readers.syntax.text import Text, hole
from pgweir.readers.tree import Tree, join, name_of

_SHELLS: Final = frozenset(("sh", "bash", "ash", "dash", "zsh"))
_PREFIXES: Final = frozenset(("exec", "export", "env", "then", "else", "do", "{", "local", "readonly", "eval", "nohup"))
_NOT_A_LAUNCH: Final = frozenset((
    "echo", "printf", "if", "elif", "while", "until", "for", "case", "[", "[[", "test", "pip", "chown", "chmod",
    "mkdir", "rm", "cp", "cat", "touch", "sed", "grep", "log", "which", "command", "pkill",
))  # fmt: skip
_BRANCH: Final = re.compile(r"""^[ \t]*+([\w"'|* -]++)\)((?:[^;]|;(?!;)){0,4000}+);;""", re.MULTILINE)
_MAX_SCRIPTS: Final = 8
_MAX_WRAPPERS: Final = 50
"""Words that may come before the program, as in `gosu app env A=1 sh -c`."""


class Launch:
    """`commands` holds every simple command that may run, expanded; `env` includes what scripts assign."""

    def __init__(self, tree: Tree, container: Container) -> None:
        self._tree, self._container = tree, container
        self.env = dict(container.env)
        self.commands: list[list[Text]] = []
        self.side_by_side = False
        """Whether its commands run together, under supervisord or with `&`, and not as steps or branches."""
        self._scripts = 0
        self._run(container.command)

    def calls(self, *programs: str) -> list[list[Text]]:
        """Each command that runs one of these, from that word on: wrappers such as `poetry run` are dropped."""
        return [
            command[index:]
            for command in self.commands
            for index in [next((at for at, word in enumerate(command) if _runs(command, at, word, programs)), None)]
            if index is not None
        ]

    def _run(self, command: list[Text]) -> None:
        if not command or command[0].value in _NOT_A_LAUNCH:
            return None
        self.commands.append(command)
        for index, word in enumerate(command[:_MAX_WRAPPERS]):
            rest = command[index + 1 :]
            if shell.program(word) in _SHELLS and (inline := _inline_script(rest)):
                self.commands.pop()
                return self._interpret(inline, [])
            if script := self._script(word, leading=not index):
                self._interpret(script, rest)
                if rest and re.search(r"\$\{?[@*]", script.value):
                    self._run(rest)
                return None
            if shell.program(word) == "supervisord":
                return self._supervised(rest)
        return None

    def _script(self, word: Text, *, leading: bool) -> Text | None:
        if self._scripts >= _MAX_SCRIPTS or not (word.value.endswith(".sh") or (leading and "/" in word.value)):
            return None
        container = self._container
        script = container.file(self._tree, word.value) or container.file_called(
            self._tree, re.escape(name_of(word.value))
        )
        if not script and container.build:
            script = self._tree.read(join(container.build.context, word.value.removeprefix("/app/").lstrip("/")))
        if not script or not (word.value.endswith(".sh") or re.match(r"#!.*sh\b", script.value)):
            return None
        self._scripts += 1
        return self._tree.script(script)

    def _interpret(self, script: Text, arguments: list[Text]) -> None:
        self.env |= {str(number): word for number, word in enumerate(arguments, 1)}
        self.side_by_side |= bool(re.search(r"\s&\s", script.value)) and not re.search(r"\b(?:fi|esac)\b", script.value)
        conditions: list[str] = []
        for words in shell.commands(_chosen_case(script, arguments)):
            if words[0].value in ("if", "case"):
                conditions.append(" ".join(word.value for word in words))
            elif words[0].value in ("fi", "esac"):
                del conditions[-1:]
            while words and (words[0].value in _PREFIXES or re.match(r"\w+=", words[0].value)):
                if assigned := shell.assignment(words.pop(0)):
                    self._assign(assigned[0], shell.expand(assigned[1], self.env), conditions)
            self._run([part for word in words for part in self._expanded(word)])

    def _assign(self, name: str, value: Text, conditions: list[str]) -> None:
        """A branch that asks about the variable itself supplies its default. Any other may or may not be taken."""
        if not conditions:
            self.env[name] = value
        elif name not in self._container.env:
            is_default = conditions[-1].startswith("case") or name in conditions[-1]
            agrees = is_default and self.env.get(name, value).value == value.value
            self.env[name] = value if agrees else hole(f"a start-up script chooses {name}", value)

    def _expanded(self, word: Text) -> list[Text]:
        value = shell.expand(word, self.env)
        return shell.words(value) if re.fullmatch(r"\$\{?\w+\}?", word.value) and " " in value.value else [value]

    def _supervised(self, rest: list[Text]) -> None:
        path = shell.option(rest, "-c", "--configuration")
        config = self._container.file(self._tree, path.value) if path else None
        config = self._tree.script(config or self._container.file_called(self._tree, r"supervisor.*\.conf"))
        if config and self._scripts < _MAX_SCRIPTS:
            self._scripts += 1
            self.side_by_side = True
            for match in re.finditer(r"^command *= *(.*)", config.value, re.MULTILINE):
                self._run(shell.words(config.group(match, 1)))


def _runs(command: list[Text], index: int, word: Text, programs: tuple[str, ...]) -> bool:
    is_a_value = index > 0 and command[index - 1].value in ("-u", "-U", "-h", "-d", "-A", "--user", "gosu", "su-exec")
    return shell.program(word) in programs and not is_a_value


def _inline_script(words: list[Text]) -> Text | None:
    for word, following in pairwise(words):
        if re.fullmatch(r"-[a-z]*c[a-z]*", word.value):
            return following
    return None


def _chosen_case(script: Text, arguments: list[Text]) -> Text:
    """Without the branches of a `case` that the first argument does not select, if it selects one."""

    def branches() -> Iterator[re.Match[str]]:
        return _BRANCH.finditer(script.value)

    def selected(branch: re.Match[str]) -> bool:
        return arguments[0].value in re.findall(r"[\w-]+", branch[1])

    if not arguments or not any(map(selected, branches())):
        return script
    return script.substituted(_BRANCH, lambda branch: script.group(branch, 2) if selected(branch) else Text("\n"))
