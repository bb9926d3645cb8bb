"""One pool as the relay sees it: the state machine, the settings that each query needs, and the counters."""

from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from pgweir.core.pool import Pool
from pgweir.proxy.engine.parameters import Values

if TYPE_CHECKING:
    from pgweir.proxy.budget import Budget
    from pgweir.proxy.databases import Database
    from pgweir.stack import PoolRules

SESSION: Final = 0
TRANSACTION: Final = 1
STATEMENT: Final = 2
MODES: Final = ("session", "transaction", "statement")


@final
class Counters:
    """The totals of `SHOW STATS`. Times are microseconds."""

    def __init__(self) -> None:
        self.server_assignment_count: i64 = 0
        self.xact_count: i64 = 0
        self.query_count: i64 = 0
        self.received: i64 = 0
        self.sent: i64 = 0
        self.xact_time: i64 = 0
        self.query_time: i64 = 0
        self.wait_time: i64 = 0
        self.client_parse_count: i64 = 0
        self.server_parse_count: i64 = 0
        self.bind_count: i64 = 0
        self.client_login_count: i64 = 0


@final
class Route:
    def __init__(self, database: Database, counters: Counters, rules: PoolRules, pool: Pool) -> None:
        self.pool = pool
        self.counters = counters
        self.mode: i64 = SESSION
        self.max_statements: i64 = 0
        self.resets = False
        self.database = database
        self.rules = rules
        self.budget: Budget | None = None
        self.greeting: dict[str, str] | None = None
        """The parameters that a new server connection reports, once one has."""
        self.clients = 0
        self.used_us: i64 = 0
        self.defaults: Values = {}
