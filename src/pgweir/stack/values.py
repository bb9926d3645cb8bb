"""A value and where it came from."""

import math
from enum import StrEnum
from typing import Final

from msgspec import Struct

UNLIMITED: Final = 1_000_000_000
"""A count with no limit. It is a number so that `min` needs no special case; test for it with `>=`."""

NEVER: Final = math.inf
"""A duration with no limit. All durations in a stack are seconds."""


class Basis(StrEnum):
    """How far a value can be trusted."""

    GIVEN = "given"  # Written in a file, or chosen by the caller.
    LIVE = "live"  # Read from, or measured on, a running server.
    DEFAULT = "default"  # The program's own default.
    ESTIMATE = "estimate"  # A provider's published figure, which may have changed.
    ASSUMED = "assumed"  # pgweir's choice, where there is no real default.
    UNKNOWN = "unknown"  # Not known. The value is then only a lower bound.


class Origin(Struct, frozen=True, omit_defaults=True):
    """Where a value came from. It is shown to users, so no field may hold a secret."""

    basis: Basis
    file: str | None = None
    line: int | None = None
    key: str = ""
    """The setting as the user spelled it, such as `maximum-pool-size` or `DB_POOL`."""
    text: str = ""
    """That one assignment as written, such as `maximum-pool-size: 10`; never the rest of its line."""
    note: str = ""
    """Whose default it is, what was assumed, or why it is unknown."""

    @property
    def place(self) -> str:
        """`file:line`, as far as they are known."""
        return ":".join(str(part) for part in (self.file, self.line) if part)

    def __str__(self) -> str:
        if self.basis is Basis.GIVEN:
            return self.place or self.note or "given"
        if self.basis is Basis.DEFAULT:
            return f"{self.note} default".lstrip()
        return f"{self.basis}: {self.note}" if self.note else str(self.basis)


GIVEN: Final = Origin(Basis.GIVEN)


class Value[T](Struct, frozen=True):
    value: T
    origin: Origin = GIVEN

    @property
    def known(self) -> bool:
        return self.origin.basis is not Basis.UNKNOWN


def assumed[T](value: T, why: str = "") -> Value[T]:
    return Value(value, Origin(Basis.ASSUMED, note=why))


def unknown[T](at_least: T, why: str) -> Value[T]:
    return Value(at_least, Origin(Basis.UNKNOWN, note=why))
