"""A PostgreSQL server: its connection slots, timeouts and refusals, for versions 14 to 18."""

from collections.abc import Iterator
from typing import ClassVar, Final

from pgweir.stack.component import Component, Option, Setting, Version
from pgweir.stack.forms import Count, Duration, Limits, Major, Text
from pgweir.stack.values import assumed

MOST_SLOTS: Final = 262143


class Server(Component, frozen=True):
    default_name: ClassVar[str] = "postgres"

    version = Setting(Major(14, 18), assumed(18, "the newest"), "Major version.")
    provider = Option(Text(), "A managed service, whose published limits become estimates for the settings below.")
    plan = Option(Text(), "The provider's instance class or plan.")
    max_connections = Setting(Count(1, MOST_SLOTS), 100, "Connection slots.")
    superuser_reserved_connections = Setting(Count(0, MOST_SLOTS), 3, "Slots that only superusers may take.")
    reserved_connections = Setting(Count(0, MOST_SLOTS), 0, "Slots for `pg_use_reserved_connections`.", since=(16,))
    role_limits = Setting(Limits(), {}, "`CONNECTION LIMIT` of each role that has one.")
    database_limits = Setting(Limits(), {}, "`CONNECTION LIMIT` of each database that has one.")
    other_connections = Setting(Count(), assumed(0), "Slots held by clients that the stack does not list.")
    statement_timeout = Setting(Duration(), 0.0, "Cancels a longer statement; 0 is off.")
    transaction_timeout = Setting(Duration(), 0.0, "Ends a session with a longer transaction; 0 is off.", since=(17,))
    idle_in_transaction_session_timeout = Setting(Duration(), 0.0, "Ends a session idle in a transaction; 0 is off.")
    idle_session_timeout = Setting(Duration(), 0.0, "Ends a session idle outside a transaction; 0 is off.")
    client_connection_check_interval = Setting(
        Duration(), 0.0, "How often a running query checks that its client is still there; 0 is off."
    )
    cores = Option(Count(1, 4096), "With `work.cpu_time`, queries slow down as they outnumber the cores.")
    connect_time = Setting(Duration(positive=True), assumed(0.005), "Time to open a connection and log in.")

    @property
    def program(self) -> str:
        return f"PostgreSQL {self.version.value}"

    @property
    def release(self) -> Version:
        return (self.version.value,)

    @property
    def usable(self) -> int:
        """Slots that ordinary roles can take."""
        reserved = self.superuser_reserved_connections.value + self.reserved_connections.value
        return max(0, self.max_connections.value - reserved)

    @property
    def full_error(self) -> str:
        """What the first ordinary login beyond `usable` is told."""
        if self.reserved_connections.value:
            return (
                "remaining connection slots are reserved for roles with privileges of the"
                ' "pg_use_reserved_connections" role'
            )
        if not self.superuser_reserved_connections.value:
            return "sorry, too many clients already"
        if self.release < (16,):
            return "remaining connection slots are reserved for non-replication superuser connections"
        return "remaining connection slots are reserved for roles with the SUPERUSER attribute"

    def contradictions(self) -> Iterator[tuple[str, str]]:
        if not self.usable:
            yield "max_connections", "must be above the reserved slots, or PostgreSQL does not start"
