"""What becomes of a service's prepared statements."""

from typing import final

from mypy_extensions import i64

from pgweir.core.policy import microseconds
from pgweir.sim.engine.postgres import Backend
from pgweir.sim.engine.process import Session
from pgweir.sim.engine.route import Route
from pgweir.sim.engine.world import Failure, World
from pgweir.stack import Service, errors


@final
class Statements:
    def __init__(self, world: World, service: Service, route: Route) -> None:
        pool, work = service.pool, service.work
        tracked = route.rules.tracked_statements if route.rules else 0
        self._world = world
        self._offset: i64 = world.random.randrange(1 << 40)  # Tells this service's statements from others'.
        self._parse_us = microseconds(work.parse_time.value)
        self._kept: i64 = (tracked or pool.statement_cache_size.value) if pool.prepared_statements.value else 0
        self._traits = pool.traits
        self._from_run: i64 = pool.traits.prepares_on_run
        self.untracked = pool.prepared_statements.value and route.shares_servers and not tracked
        self.cached = not self.untracked and (self._parse_us > 0 or (work.statements.value > 1 and self._kept > 0))

    def parse_us(self, backend: Backend, number: i64) -> i64:
        """The extra time, if this backend has to prepare the statement."""
        if backend.statements.use(self._offset + number):
            return 0
        if backend.statements.evict(self._kept) is not None and self._kept > 0:
            self._world.count("reparses")
        return self._parse_us

    def gamble(self, session: Session, backend: Backend, number: i64) -> Failure | None:
        """With no tracking, the driver trusts that the backend is the one that it has always talked to."""
        runs = session.runs = session.runs or {}
        names = session.names = session.names or {}
        statement = self._offset + number
        runs[statement] = runs.get(statement, 0) + 1
        if runs[statement] < self._from_run:
            return None
        name = names.get(statement)
        if name is None:
            name = self._new_name(session, statement)
            if name in backend.names:
                return self._failure("prepared_statement_exists", errors.STATEMENT_EXISTS, name)
            names[statement], backend.names[name] = name, statement
        elif name not in backend.names:
            if self._traits.prepares_again:
                del names[statement]
            return self._failure("prepared_statement_missing", errors.STATEMENT_MISSING, name)
        elif backend.names[name] != statement:
            return Failure("wrong_statement", "no error: another client's statement of the same name runs")
        return None

    def _new_name(self, session: Session, statement: int) -> int:
        if self._traits.names_by == "text":
            return statement
        if self._traits.names_by == "process":
            session.process.statement_names += 1
            return session.process.statement_names
        session.names_given += 1
        return session.names_given

    def _failure(self, cause: str, error: str, name: int) -> Failure:
        return Failure(cause, "ERROR: " + error.format(name=self._traits.statement_name.format(name)))
