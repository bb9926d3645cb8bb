"""The settings in which one stack differs from another."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pgweir.planning.draft import Address, holder
from pgweir.stack import Component, Origin, Pooler, Server, Service, Stack, Value
from pgweir.stack.component import Scalar


class Difference(NamedTuple):
    part: Service | Pooler | Server
    """As it is after the change."""
    was: Service | Pooler | Server | None
    address: Address
    value: Any

    @property
    def before(self) -> Value[Any] | None:
        """As it was given; None if it was left to a default."""
        return holder(self.was, self.address).given.get(self.address[-1]) if self.was else None

    @property
    def home(self) -> Origin | None:
        """Where the component that holds it is declared."""
        return holder(self.was, self.address).origin if self.was else None

    @property
    def written(self) -> object:
        """The new value as a scenario has it."""
        declared = holder(self.part, self.address).declarations()[self.address[-1]]
        assert isinstance(declared, Scalar)
        return declared.form.dump(self.value)


def differences(original: Stack, changed: Stack) -> Iterator[Difference]:
    for kind in ("services", "poolers", "servers"):
        originals = {part.name: part for part in getattr(original, kind)}
        for part in getattr(changed, kind):
            was = originals.get(part.name)
            for address, value in _given(part):
                present = getattr(holder(was, address), address[-1]) if was else None
                if value.known and not (present and present.known and present.value == value.value):
                    yield Difference(part, was, address, value.value)


def _given(part: Component) -> Iterator[tuple[Address, Value[Any]]]:
    """Settings only: a service's work and load are facts about it."""
    yield from (((name,), value) for name, value in part.given.items())
    if isinstance(part, Service):
        yield from ((("pool", name), value) for name, value in part.pool.given.items())
    if isinstance(part, Pooler):
        for table in ("databases", "users"):
            for entry in getattr(part, table):
                yield from (((table, entry.name, name), value) for name, value in entry.given.items())
