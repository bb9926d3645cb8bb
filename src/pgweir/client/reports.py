"""What the tracker says, as data and in words."""

from enum import StrEnum

from msgspec import Struct

from pgweir.analysis.words import duration, listed, plural
from pgweir.client.sites import Site, listing


class Kind(StrEnum):
    LEAK = "leak"
    LONG_HOLD = "long-hold"
    NESTED = "nested"
    DEADLOCK = "deadlock"


class Report(Struct, frozen=True, kw_only=True):
    """The holds of one kind that were taken at one line. The details are those of the oldest."""

    pool: str
    kind: Kind
    count: int = 1
    age: float
    """Seconds for which it had been held when last seen."""
    owner: str
    """Such as `thread "worker-1"`."""
    reason: str
    in_transaction: bool | None
    stack: tuple[Site, ...]
    """Where it was taken, innermost first."""
    now: tuple[Site, ...] = ()
    """Where the holder is, or where it waits for its next connection."""
    callers: tuple[Site, ...] = ()
    """Each place from which that line was reached. If the line is in a helper, the fault is at one of these."""

    @property
    def site(self) -> Site:
        return self.stack[0]

    def __str__(self) -> str:
        transaction = {True: ", inside a transaction", False: ", not in a transaction", None: ""}[self.in_transaction]
        which = "The oldest was" if self.count > 1 else "It was"
        lines = [
            self.reason,
            f"{which} taken {duration(self.age)} ago by {self.owner}{transaction}:",
            *listing(self.stack),
        ]
        if len(self.callers) > 1:
            lines.append(f"That line was reached from {listed(map(str, self.callers))}.")
        if self.now:
            lines += ["The holder is now at:" if self.kind is Kind.LONG_HOLD else "It waits at:", *listing(self.now)]
        headline = f'{self.kind} in pool "{self.pool}": {plural(self.count, "connection")} taken at {self.site}'
        return "\n  ".join([headline, *lines])
