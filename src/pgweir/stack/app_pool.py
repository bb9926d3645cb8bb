"""The connection pool inside one application process."""

from collections.abc import Iterator
from typing import Any, Final

from pgweir.stack.component import Component, Option, Setting
from pgweir.stack.forms import Choice, Count, Duration, Flag
from pgweir.stack.pool_kinds import KINDS, PoolKind
from pgweir.stack.values import NEVER, Basis, Origin, Value, unknown

HIKARI_SHORTEST_TIMEOUT: Final = 0.25
"""HikariCP does not start with a shorter `connectionTimeout`."""
_BY_KIND: Final[Any] = None
"""Stands for a default that `PoolKind` gives."""


class AppPool(Component, frozen=True):
    kind = Setting(Choice(*KINDS), unknown("none", "the pool is not known"), "The library.")
    max_size = Setting[int](
        Count(1, unlimited=True), _BY_KIND, "The true ceiling (for SQLAlchemy, `pool_size` + `max_overflow`)."
    )
    min_size = Setting[int](Count(), _BY_KIND, "Connections that it keeps open.")
    max_idle = Setting[int](Count(unlimited=True), _BY_KIND, "A connection that comes back beyond this many is closed.")
    acquire_timeout = Setting[float](Duration(never=True, positive=True), _BY_KIND, "Longest wait for a connection.")
    max_waiting = Option(Count(1), "Callers that may wait; the next one fails at once.")
    max_lifetime = Setting[float](Duration(never=True), _BY_KIND, "Age at which a connection is recycled.")
    idle_timeout = Setting[float](Duration(never=True, positive=True), _BY_KIND, "Closes an unused connection.")
    leak_threshold = Setting(Duration(never=True, positive=True), NEVER, "Hold time at which it reports a leak.")
    prepared_statements = Setting[bool](Flag(), _BY_KIND, "The driver uses named prepared statements.")
    statement_cache_size = Setting[int](Count(unlimited=True), _BY_KIND, "Statements that each connection keeps.")

    @property
    def traits(self) -> PoolKind:
        return KINDS[self.kind.value]

    @property
    def program(self) -> str:
        return self.traits.title

    def default_of(self, setting: Setting[Any]) -> Value[Any]:
        if setting.name == "kind" and "max_size" in self.given:
            return unknown("other", "the pool's library is not known")
        if setting.default is not _BY_KIND:
            return super().default_of(setting)
        value = getattr(self.traits, setting.name)
        given_minimum = self.given.get("min_size")
        match setting.name:
            case "max_size" if self.traits.size_depends_on:
                return unknown(value, self.traits.size_depends_on)
            case "max_size" if self.kind.value == "psycopg" and given_minimum and given_minimum.value:
                return given_minimum
            case "max_idle" if self.kind.value == "sqlalchemy" and given_minimum and given_minimum.value:
                return given_minimum
            case "min_size":
                value = min(value, self.max_size.value)
        return Value(value, Origin(Basis.DEFAULT, note=self.program) if self.kind.known else self.kind.origin)

    def spelling(self, setting: str) -> str:
        """What the user calls a setting: as their file has it, or else as the library does."""
        given = self.given.get(setting)
        return (given and given.origin.key) or self.traits.spellings.get(setting, setting)

    @property
    def timeout_per_call(self) -> bool:
        """Whether the library takes its timeout with each call, and has no setting for one."""
        return self.kind.value in ("pgx", "database-sql", "asyncpg")

    @property
    def timeout_error(self) -> str:
        """What a caller sees when `acquire_timeout` runs out."""
        size, seconds = self.max_size.value, self.acquire_timeout.value
        idle = min(size, self.max_idle.value)
        return self.traits.timeout_error.format(
            size=size, idle=idle, overflow=size - idle, seconds=seconds, milliseconds=f"{seconds * 1000:.0f}"
        )

    def contradictions(self) -> Iterator[tuple[str, str]]:
        if self.max_size.known and self.min_size.value > self.max_size.value:
            yield "min_size", f"{self.min_size.value} is above max_size ({self.max_size.value})"
        if self.min_size.value > Count().most:
            yield "min_size", "must be given for a pool with no ceiling"
