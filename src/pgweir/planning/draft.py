"""A stack that is being changed, with the reason for each change."""

from typing import Any, Final

from msgspec import structs

from pgweir.planning.records import Change
from pgweir.stack import Basis, Component, Database, Origin, Pooler, Service, Stack, User, Value
from pgweir.stack.component import Scalar

type Address = tuple[str, ...]
"""A setting inside a service or pooler: ("max_client_conn",), ("pool", "max_size") or ("users", "app", "pool_size")."""

PLANNED: Final = Origin(Basis.GIVEN, note="planned")


def holder(part: Component, address: Address) -> Component:
    """The component that holds a setting. A pooler's entry or user that is not there yet is made."""
    match part, address:
        case Pooler(), ("databases", name, _):
            entries = {entry.name: entry for entry in part.databases}
            return entries.get(name) or structs.replace(entries.get("*", Database()), name=name, origin=PLANNED)
        case Pooler(), ("users", name, _):
            return next((user for user in part.users if user.name == name), User(name, PLANNED))
        case Service(), ("pool", _):
            return part.pool
    return part


def put[P: Component](part: P, address: Address, value: object) -> P:
    inner = holder(part, address).with_(**{address[-1]: Value(value, PLANNED)})
    if len(address) == 3:
        # A pooler with no entries serves every database, and must go on doing so.
        listed = part.parts.get(address[0]) or ((Database("*"),) if address[0] == "databases" else ())
        return part.with_(**{address[0]: list(({each.name: each for each in listed} | {inner.name: inner}).values())})
    return part.with_(pool=inner) if len(address) == 2 else part.with_(**inner.given)


class Draft:
    def __init__(self, stack: Stack) -> None:
        self._given = stack
        self._stack: Stack | None = stack
        self._services = {service.name: service for service in stack.services}
        self._poolers = {pooler.name: pooler for pooler in stack.poolers}
        self._reasons: dict[tuple[bool, str, Address], str] = {}

    def copy(self) -> Draft:
        twin = Draft(self.stack)
        twin._given, twin._reasons = self._given, dict(self._reasons)
        return twin

    @property
    def stack(self) -> Stack:
        if self._stack is None:
            self._stack = self._given.with_(services=[*self._services.values()], poolers=[*self._poolers.values()])
        return self._stack

    def add(self, pooler: Pooler) -> None:
        self._poolers[pooler.name] = pooler
        self._stack = None

    def set(self, part: Service | Pooler, address: Address, value: object, reason: str = "") -> None:
        """Change a setting of the part that has this name. One that is already right keeps its origin."""
        parts: dict[str, Any] = self._services if isinstance(part, Service) else self._poolers
        present = getattr(holder(parts[part.name], address), address[-1])
        if not (present and present.known and present.value == value):
            parts[part.name] = put(parts[part.name], address, value)
            self._stack = None
        if reason:
            self._reasons[isinstance(part, Service), part.name, address] = reason

    def changes(self) -> list[Change]:
        """Services first, in the order that their connections flow."""
        changes = []
        for table, parts, given in (
            ("service", self._services, self._given.services),
            ("pgbouncer", self._poolers, self._given.poolers),
        ):
            indexes = {name: index for index, name in enumerate(parts)}
            for (is_service, name, address), reason in self._reasons.items():
                if is_service == (table == "service"):
                    index = indexes[name]
                    change = Change(
                        key=f"{table}[{index}].{'.'.join(address)}",
                        subject=name,
                        setting=".".join(address),
                        before=_written(given[index], address) if index < len(given) else None,
                        after=_written(parts[name], address),
                        reason=reason,
                    )
                    changes.append((table != "service", index, change))
        return [change for *_, change in sorted(changes, key=lambda placed: placed[:2])]


def _written(part: Component, address: Address) -> object:
    inner = holder(part, address)
    declared, value = inner.declarations()[address[-1]], getattr(inner, address[-1])
    return declared.form.dump(value.value) if isinstance(declared, Scalar) and value else None
