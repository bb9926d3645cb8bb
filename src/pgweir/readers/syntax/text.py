"""A string that remembers where each part of it was written, through interpolation and slicing.

Any `Text` may hold a password. It becomes something that users see only through `origin`, which quotes it only
for a caller that has first parsed it as a number, a duration or a known word.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Final, Self

from msgspec import Struct, structs

from pgweir.stack import Basis, Finding, Origin, Severity, Value

HOLE: Final = "\0"
"""Stands in a string for a part that cannot be known. No file that was read can hold it."""

_UNFILLED: Final = re.compile(r"\0|\$[{(A-Za-z_]|\{[{%]|<%|^<.*>$|^__.*__$|^@.*@$|^%.*%$")
_NAME: Final = re.compile(r"[\w.*+-][\w.*@+ -]{0,252}")


class Text(Struct, frozen=True):
    value: str
    file: str = ""
    line: int = 0
    key: str = ""
    form: str = "{}={}"
    """How the key and the value are written together."""
    doubt: str = ""
    """Why it has a hole or, if it has none, why it is only assumed."""
    source: str = ""
    """The lines that it was written on, where their breaks were folded away."""
    pieces: tuple[tuple[int, Text], ...] = ()
    """For text that was joined: each piece, after its offset."""

    @property
    def known(self) -> bool:
        """Whether it is free of holes, and of placeholders that some other tool fills in."""
        return not _UNFILLED.search(self.value)

    def __getitem__(self, span: slice) -> Text:
        start, end, _ = span.indices(len(self.value))
        if (start, end) == (0, len(self.value)):
            return self
        if self.pieces:
            overlapping = ((at, piece) for at, piece in self.pieces if at < end and at + len(piece.value) > start)
            inside = [piece[max(0, start - at) : end - at] for at, piece in overlapping]
            line = next((piece.line for piece in inside if piece.file == self.file and not piece.key), self.line)
            return joined(inside, Text("", self.file, line))
        part = self.value[start:end]
        if self.source:
            breaks = self.source.count("\n", 0, max(0, self.source.find(part.strip().partition(" ")[0])))
            source = self.source.split("\n", breaks)[-1]
        else:
            breaks, source = self.value.count("\n", 0, start), ""
        return Text(part, self.file, self.line + breaks, doubt=self.doubt, source=source)

    def group(self, match: re.Match[str], group: int | str = 0) -> Text:
        """The part that a match on `value` found."""
        return self[slice(*match.span(group))]

    def saying(self, value: str) -> Self:
        """Another value from the same place."""
        return structs.replace(self, value=value, pieces=())

    def named(self, key: str, form: str = "{}={}") -> Self:
        """With a key, unless it was reached through a variable and so has the key of the line that it stands on."""
        return self if self.key else structs.replace(self, key=key, form=form)

    def assumed(self, why: str) -> Self:
        """With a reason to doubt it, and each of its pieces, unless they have one."""
        pieces = tuple((offset, piece.assumed(why)) for offset, piece in self.pieces)
        return structs.replace(self, doubt=self.doubt or why, pieces=pieces)

    def lines(self) -> Iterable[Text]:
        """Each line that is not blank, without its indentation."""
        if self.pieces or self.source:
            return (self.group(match) for match in re.finditer(r"\S.*", self.value))
        numbered = enumerate(self.value.split("\n"), self.line)
        return (Text(line.strip(), self.file, number, doubt=self.doubt) for number, line in numbered if line.strip())

    def substituted(self, pattern: re.Pattern[str], fill: Callable[[re.Match[str]], Text]) -> Text:
        pieces, done = [], 0
        for match in pattern.finditer(self.value):
            pieces += [self[done : match.start()], fill(match)]
            done = match.end()
            if len(pieces) > 2 * _MOST_PIECES:
                break
        return joined([*pieces, self[done:]], self) if pieces else self

    @property
    def place(self) -> Origin:
        """Its file and line alone."""
        return Origin(Basis.GIVEN, self.file or None, self.line or None)

    def origin(self, *, quote: bool = True) -> Origin:
        basis = Basis.ASSUMED if self.doubt else Basis.GIVEN
        text = self.form.format(self.key, self.value.strip()) if quote and self.key else ""
        return Origin(basis, self.file or None, self.line or None, self.key, text, self.doubt)

    def unknown[T](self, at_least: T, why: str = "") -> Value[T]:
        why = why or self.doubt or f"{self.key or 'the value'} is filled in by another tool"
        return Value(at_least, Origin(Basis.UNKNOWN, self.file or None, self.line or None, self.key, note=why))

    def count(self, least: int = 0, most: int = 1_000_000) -> Value[int]:
        """A whole number; unknown, and so at least 1, if it is anything else."""
        if re.fullmatch(r"\s*\+?[0-9]{1,10}\s*", self.value) and least <= int(self.value) <= most:
            return Value(int(self.value), self.origin())
        why = f"{self.key or 'the value'} is not a number from {least} to {most:,}" if self.known else ""
        return self.unknown(max(least, 1), why)

    def name(self, otherwise: str = "app") -> Value[str]:
        """The name of a user or a database."""
        if self.known and _NAME.fullmatch(self.value):
            return Value(self.value, self.origin(quote=False))
        return self.unknown(otherwise)

    @property
    def true(self) -> bool:
        return self.value.strip().lower() in ("1", "true", "yes", "on", "y", "t")


type Env = Mapping[str, Text]

_LONGEST: Final = 1 << 20
_MOST_PIECES: Final = 1000


def hole(why: str, at: Text | None = None) -> Text:
    return Text(HOLE, at.file, at.line, at.key, doubt=why) if at else Text(HOLE, doubt=why)


def joined(parts: Iterable[Text], at: Text) -> Text:
    """The parts end to end, as written at `at`. A lone part keeps its own place."""
    kept = [part for part in parts if part.value]
    if len(kept) == 1:
        return kept[0].named(at.key, at.form)
    pieces: list[tuple[int, Text]] = []
    length = 0
    for part in kept:
        pieces += [(length + offset, piece) for offset, piece in part.pieces or ((0, part),)]
        length += len(part.value)
        if length > _LONGEST or len(pieces) > _MOST_PIECES:  # Variables that double each other are a bomb.
            return hole("it grows too long when its variables are filled in", at)
    doubt = next((part.doubt for part in sorted(kept, key=lambda part: HOLE not in part.value) if part.doubt), "")
    value = "".join(part.value for part in kept)
    return Text(value, at.file, at.line, at.key, at.form, doubt, pieces=tuple(pieces))


def first(env: Env, *names: str) -> Text | None:
    """The first of these that is set and not empty."""
    return next((env[name] for name in names if name in env and env[name].value), None)


def ignored(message: str, at: Origin, help: str) -> Finding:
    """The real program accepts this line and then does something else."""
    return Finding(
        rule="setting-ignored",
        severity=Severity.WARNING,
        message=message,
        file=at.file,
        line=at.line,
        source=at.text,
        help=help,
    )
