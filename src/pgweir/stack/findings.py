"""What pgweir has to say about its input: findings, notes on what was read, and refusals."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from pgweir.stack.values import Origin


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class Finding(Struct, frozen=True, kw_only=True):
    """One diagnostic: the consequence, the line to edit, arithmetic to redo, and a change that is enough."""

    rule: str
    severity: Severity
    message: str
    file: str | None = None
    line: int | None = None
    source: str = ""
    """The assignment at that line, free of secrets."""
    subject: str = ""
    """The name of the service, pooler or server that it is about."""
    workings: tuple[tuple[str, str], ...] = ()
    """Labelled lines, such as ("claim", "15 replicas (hpa.yaml:12) x 10 per pool = 150")."""
    help: str = ""


def rejected(message: str, at: Origin, help: str = "") -> Finding:
    """The real program would refuse this line. The reader goes on with the value that was meant."""
    return Finding(
        rule="config-rejected",
        severity=Severity.ERROR,
        message=message,
        file=at.file,
        line=at.line,
        source=at.text,
        help=help,
    )


class Note(Struct, frozen=True):
    """What a reader did with a file."""

    action: Literal["read", "skipped", "assumed"]
    file: str
    detail: str = ""


class InputError(Exception):
    """Input that cannot be used. Commands print it and exit 2."""

    def __init__(self, cause: str, file: str | None = None, line: int | None = None, key: str = "") -> None:
        super().__init__(cause, file, line, key)
        self.cause = cause
        self.file = file
        self.line = line
        self.key = key
        """The scenario key at fault, such as `service[0].pool.max_size`."""

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return ": ".join(part for part in (place, self.key, self.cause) if part)


def nearest(word: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message about an unknown word, or nothing."""
    from difflib import get_close_matches  # Only a mistake pays for the import.

    matches = get_close_matches(word.lower(), list(known), n=1, cutoff=0.5)
    return f"; did you mean {matches[0]}?" if matches else ""
