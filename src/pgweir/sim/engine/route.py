"""The way from one service to its server, and the limits along it."""

from typing import final

from mypy_extensions import i64

from pgweir.core.policy import FOREVER, microseconds
from pgweir.sim.engine.pooler import Fleet, fatal
from pgweir.sim.engine.postgres import Postgres
from pgweir.sim.engine.world import Failure
from pgweir.stack import PoolRules, Server, Service, errors


@final
class Timeout:
    """The shortest of several timeouts on the same thing."""

    def __init__(self) -> None:
        self.after_us: i64 = FOREVER
        self.failure = Failure("", "")
        self.by_pooler = False
        """The pooler only hangs up, at its next tick. The server stops the query."""

    def at_most(self, seconds: float, failure: Failure, by_pooler: bool) -> None:
        if seconds and microseconds(seconds) < self.after_us:
            self.after_us = microseconds(seconds)
            self.failure = failure
            self.by_pooler = by_pooler


@final
class Route:
    def __init__(
        self, service: Service, server: Server, postgres: Postgres, fleet: Fleet | None, rules: PoolRules | None
    ) -> None:
        self.postgres = postgres
        self.fleet = fleet
        self.rules = rules
        self.user = service.user.value
        self.database = service.database.value
        mode = rules.pool_mode.value if rules else "session"
        self.shares_servers = mode != "session"
        self.opens_blocks = service.opens_blocks(mode)
        self.refuses_block = self.opens_blocks and mode == "statement"

        self.query = Timeout()
        self.idle_in_transaction = Timeout()
        self.idle = Timeout()
        statement = Failure("statement_timeout", f"ERROR: {errors.STATEMENT_TIMEOUT}")
        self.query.at_most(server.statement_timeout.value, statement, False)
        transaction = fatal("transaction_timeout", errors.SERVER_TRANSACTION_TIMEOUT)
        self.query.at_most(server.transaction_timeout.value, transaction, False)
        self.idle_in_transaction.at_most(server.transaction_timeout.value, transaction, False)
        idling = fatal("idle_in_transaction_timeout", errors.IDLE_IN_TRANSACTION_TIMEOUT)
        self.idle_in_transaction.at_most(server.idle_in_transaction_session_timeout.value, idling, False)
        if not self.shares_servers:
            closed = fatal("connection_closed", errors.IDLE_SESSION_TIMEOUT)
            self.idle.at_most(server.idle_session_timeout.value, closed, False)
        if rules is None:
            return
        self.query.at_most(rules.query_timeout.value, fatal("query_timeout", errors.QUERY_TIMEOUT), True)
        transaction = fatal("transaction_timeout", errors.TRANSACTION_TIMEOUT)
        self.query.at_most(rules.transaction_timeout.value, transaction, True)
        self.idle_in_transaction.at_most(rules.transaction_timeout.value, transaction, True)
        idling = fatal("idle_in_transaction_timeout", errors.IDLE_TRANSACTION_TIMEOUT)
        self.idle_in_transaction.at_most(rules.idle_transaction_timeout.value, idling, True)
        if self.shares_servers:
            closed = fatal("connection_closed", errors.CLIENT_IDLE_TIMEOUT)
            self.idle.at_most(rules.client_idle_timeout.value, closed, True)
