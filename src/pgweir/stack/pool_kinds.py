"""Each application pool's defaults and behaviour, as data. Times are seconds."""

from collections.abc import Mapping
from typing import Any, Final, Literal

from msgspec import Struct, structs

from pgweir.stack.values import NEVER, UNLIMITED


class PoolKind(Struct, frozen=True, kw_only=True):
    title: str

    # Defaults of the settings that `AppPool` declares under the same names.
    max_size: int
    min_size: int = 0
    """Never above the `max_size` in force, so `UNLIMITED` means a pool of fixed size."""
    max_idle: int = UNLIMITED
    acquire_timeout: float = NEVER
    max_lifetime: float = NEVER
    idle_timeout: float = NEVER
    prepared_statements: bool = False
    statement_cache_size: int = 100
    size_depends_on: str = ""
    """Set where the default `max_size` follows the machine, and is thus only a lower bound."""

    spellings: Mapping[str, str] = {}
    """The library's own names for those settings."""
    timeout_error: str = ""
    """What a caller sees at `acquire_timeout`; a template over `size`, `idle`, `overflow` and `seconds`."""
    prepared_off: str = ""
    """How to stop the driver from naming its statements."""

    grows_in_background: bool = False
    """One connect at a time, with refusals hidden and retried. Otherwise each caller connects, and sees the error."""
    min_counts_idle: bool = False
    tops_up_at_sweep: bool = False
    """Lending a connection does not make it restore that idle minimum; a sweep or a close does."""
    fills: bool = True
    """Opens `min_size` connections by itself. Otherwise the minimum only stops it from shrinking."""
    fillers: int = 1
    """Connects at once while it fills."""
    replaces: bool = False
    """Replaces a broken or expired connection at once, also above the minimum."""
    must_connect: bool = False
    """The process does not start serving until it has a connection."""
    connect_pause: float = 0.0
    connect_retries: int = 0
    refusal_wakes: bool = True
    retry: tuple[float, float] = (1.0, 60.0)
    """The first and the longest back-off, which doubles, after a refused background connect."""
    random_order: bool = False
    barges: bool = False
    """A release only wakes the first waiter, so a caller that asks again at once gets there before it."""
    reuse: Literal["lifo", "fifo"] = "lifo"
    lifetime_jitter: float = 0.0
    """Each connection's lifetime is cut by up to this share."""
    sweep: float = 0.1
    """How often it looks for idle and old connections."""
    shrinks_by_one: bool = False
    """Closes one spare connection per `idle_timeout`."""
    checks_after: float = NEVER
    """Idle time after which a connection is tested before it is handed out."""
    resets: bool = False
    """Every release sends a query, and waits for it."""
    statement_name: str = "s{}"
    names_by: Literal["connection", "process", "text"] = "connection"
    """A statement's name comes from a counter per connection or per process, or from its text."""
    autocommit: bool = True
    """Otherwise the driver, left to itself, wraps each query in `BEGIN` ... `COMMIT`."""
    prepares_apart: bool = False
    """It prepares in a round trip of its own, after which a pooler may move it to another server."""
    prepares_again: bool = False
    """After "does not exist", it prepares the statement anew."""
    prepares_on_run: int = 1
    rollback_deallocates: bool = False
    """When it rolls back, it forgets its statements and sends `DEALLOCATE ALL`."""


_PSYCOPG_DRIVER: Final[Mapping[str, Any]] = {
    "statement_name": "_pg3_{}",
    "prepares_apart": True,
    "prepares_on_run": 6,
    "rollback_deallocates": True,
}

_PG = PoolKind(
    title="node-postgres",
    max_size=10,
    idle_timeout=10,
    statement_cache_size=UNLIMITED,
    spellings={
        "max_size": "max",
        "min_size": "min",
        "acquire_timeout": "connectionTimeoutMillis",
        "idle_timeout": "idleTimeoutMillis",
        "max_lifetime": "maxLifetimeSeconds",
    },
    timeout_error="timeout exceeded when trying to connect",
    prepared_off="leave out each query's name",
    fills=False,
    names_by="text",
)

KINDS: Final[Mapping[str, PoolKind]] = {
    "hikari": PoolKind(
        title="HikariCP",
        max_size=10,
        min_size=UNLIMITED,
        acquire_timeout=30,
        max_lifetime=1800,
        idle_timeout=600,
        prepared_statements=True,
        statement_cache_size=256,
        spellings={
            "max_size": "maximum-pool-size",
            "min_size": "minimum-idle",
            "acquire_timeout": "connection-timeout",
            "idle_timeout": "idle-timeout",
            "max_lifetime": "max-lifetime",
            "leak_threshold": "leak-detection-threshold",
        },
        timeout_error=(
            "SQLTransientConnectionException: HikariPool-1 - Connection is not available,"
            " request timed out after {milliseconds}ms"
        ),
        prepared_off="prepareThreshold=0",
        grows_in_background=True,
        min_counts_idle=True,
        tops_up_at_sweep=True,
        must_connect=True,
        connect_pause=0.03,
        retry=(0.01, 5),
        lifetime_jitter=0.25,
        sweep=30,
        checks_after=0.5,
        statement_name="S_{}",
        prepares_again=True,
        prepares_on_run=5,
    ),
    "r2dbc": PoolKind(
        title="r2dbc-pool",
        max_size=10,
        min_size=10,
        idle_timeout=1800,
        prepared_statements=True,
        statement_cache_size=UNLIMITED,
        spellings={
            "max_size": "max-size",
            "min_size": "initial-size",
            "acquire_timeout": "max-acquire-time",
            "idle_timeout": "max-idle-time",
            "max_lifetime": "max-life-time",
        },
        timeout_error="R2dbcTimeoutException: Connection acquisition timed out after {milliseconds}ms",
        prepared_off="preparedStatementCacheQueries=0",
        connect_retries=1,
        statement_name="S_{}",
    ),
    "pgx": PoolKind(
        title="pgxpool",
        max_size=4,
        size_depends_on="pgxpool opens one connection per CPU, and at least 4",
        max_lifetime=3600,
        idle_timeout=1800,
        prepared_statements=True,
        statement_cache_size=512,
        spellings={
            "max_size": "pool_max_conns",
            "min_size": "pool_min_conns",
            "idle_timeout": "pool_max_conn_idle_time",
            "max_lifetime": "pool_max_conn_lifetime",
        },
        timeout_error="context deadline exceeded",
        prepared_off="default_query_exec_mode=exec",
        fillers=UNLIMITED,
        retry=(60, 60),
        sweep=60,
        checks_after=1,
        statement_name="stmtcache_{}",
        prepares_apart=True,
        prepares_again=True,
        names_by="text",
    ),
    "database-sql": PoolKind(
        title="Go database/sql",
        max_size=UNLIMITED,
        max_idle=2,
        spellings={
            "max_size": "SetMaxOpenConns",
            "max_idle": "SetMaxIdleConns",
            "idle_timeout": "SetConnMaxIdleTime",
            "max_lifetime": "SetConnMaxLifetime",
        },
        timeout_error="context deadline exceeded",
        prepared_off="default_query_exec_mode=exec",
        random_order=True,
        sweep=1,
        statement_name="stmtcache_{}",
        prepares_apart=True,
        prepares_again=True,
        names_by="text",
    ),
    "sqlalchemy": PoolKind(
        title="SQLAlchemy",
        max_size=15,
        max_idle=5,
        acquire_timeout=30,
        prepared_statements=True,
        spellings={
            "max_size": "pool_size + max_overflow",
            "max_idle": "pool_size",
            "acquire_timeout": "pool_timeout",
            "max_lifetime": "pool_recycle",
        },
        timeout_error=(
            "sqlalchemy.exc.TimeoutError: QueuePool limit of size {idle} overflow {overflow} reached,"
            " connection timed out, timeout {seconds:.2f}"
        ),
        prepared_off="prepare_threshold=None in connect_args (asyncpg: both statement cache sizes 0)",
        fills=False,
        refusal_wakes=False,
        barges=True,
        autocommit=False,
        reuse="fifo",
        **_PSYCOPG_DRIVER,
    ),
    "psycopg": PoolKind(
        title="psycopg_pool",
        max_size=4,
        min_size=4,
        acquire_timeout=30,
        max_lifetime=3600,
        idle_timeout=600,
        prepared_statements=True,
        spellings={"acquire_timeout": "timeout", "idle_timeout": "max_idle"},
        timeout_error="PoolTimeout: couldn't get a connection after {seconds:.2f} sec",
        prepared_off="prepare_threshold=None",
        grows_in_background=True,
        fillers=3,
        replaces=True,
        retry=(1, 128),
        reuse="fifo",
        lifetime_jitter=0.05,
        shrinks_by_one=True,
        autocommit=False,
        **_PSYCOPG_DRIVER,
    ),
    "asyncpg": PoolKind(
        title="asyncpg",
        max_size=10,
        min_size=10,
        idle_timeout=300,
        prepared_statements=True,
        spellings={"acquire_timeout": "acquire(timeout=)", "idle_timeout": "max_inactive_connection_lifetime"},
        timeout_error="TimeoutError",
        prepared_off="statement_cache_size=0",
        fillers=UNLIMITED,
        must_connect=True,
        resets=True,
        statement_name="__asyncpg_stmt_{}__",
        names_by="process",
    ),
    "django": PoolKind(
        title="Django",  # Without OPTIONS["pool"], which is psycopg_pool: a connection per thread.
        max_size=UNLIMITED,
        max_lifetime=0,
        spellings={"max_lifetime": "CONN_MAX_AGE"},
        timeout_error="no worker thread came free in {seconds:g} s",
        prepared_off="prepare_threshold=None in OPTIONS",
        fills=False,
        **_PSYCOPG_DRIVER,
    ),
    "node-postgres": _PG,
    "prisma": structs.replace(_PG, title="Prisma 7", prepared_off="leave out statementNameGenerator"),
    "prisma-6": PoolKind(
        title="Prisma 6",
        max_size=3,
        size_depends_on="Prisma opens two connections per physical CPU, plus one",
        min_size=1,
        acquire_timeout=10,
        idle_timeout=300,
        prepared_statements=True,
        spellings={
            "max_size": "connection_limit",
            "acquire_timeout": "pool_timeout",
            "idle_timeout": "max_idle_connection_lifetime",
            "max_lifetime": "max_connection_lifetime",
        },
        timeout_error="P2024: Timed out fetching a new connection from the connection pool.",
        prepared_off="pgbouncer=true",
        prepares_apart=True,
    ),
    "knex": structs.replace(
        _PG,
        title="Knex",
        min_size=2,
        acquire_timeout=60,
        idle_timeout=30,
        spellings={
            "max_size": "pool.max",
            "min_size": "pool.min",
            "acquire_timeout": "acquireConnectionTimeout",
            "idle_timeout": "pool.idleTimeoutMillis",
        },
        timeout_error="Knex: Timeout acquiring a connection. The pool is probably full.",
    ),
    "sequelize": structs.replace(
        _PG,
        title="Sequelize",
        max_size=5,
        acquire_timeout=60,
        spellings={
            "max_size": "pool.max",
            "min_size": "pool.min",
            "acquire_timeout": "pool.acquire",
            "idle_timeout": "pool.idle",
        },
        timeout_error="ConnectionAcquireTimeoutError: Operation timeout",
    ),
    "rails": PoolKind(
        title="Rails",
        max_size=5,
        acquire_timeout=5,
        idle_timeout=300,
        prepared_statements=True,
        statement_cache_size=1000,
        spellings={
            "max_size": "pool",
            "min_size": "min_connections",
            "acquire_timeout": "checkout_timeout",
            "max_lifetime": "max_age",
        },
        timeout_error=(
            "ActiveRecord::ConnectionTimeoutError: could not obtain a connection from the pool"
            " within {seconds:.3f} seconds"
        ),
        prepared_off="prepared_statements: false",
        connect_retries=1,
        lifetime_jitter=0.2,
        sweep=20,
        checks_after=2,
        statement_name="a{}",
        prepares_apart=True,
    ),
    "npgsql": PoolKind(
        title="Npgsql",
        max_size=100,
        acquire_timeout=15,
        max_lifetime=3600,
        idle_timeout=300,
        spellings={
            "max_size": "Maximum Pool Size",
            "min_size": "Minimum Pool Size",
            "acquire_timeout": "Timeout",
            "idle_timeout": "Connection Idle Lifetime",
            "max_lifetime": "Connection Lifetime",
        },
        timeout_error=(
            "NpgsqlException: The connection pool has been exhausted, either raise 'Max Pool Size' (currently {size})"
            " or 'Timeout' (currently {seconds:g} seconds) in your connection string."
        ),
        prepared_off="Max Auto Prepare=0",
        fills=False,
        reuse="fifo",
        sweep=10,
        statement_name="_auto{}",
        prepares_on_run=5,
    ),
    "pgweir": PoolKind(
        title="pgweir.Pool",
        max_size=10,
        acquire_timeout=30,
        max_lifetime=1800,
        idle_timeout=600,
        prepared_statements=True,
        spellings={"min_size": "min_idle"},
        timeout_error="pgweir.PoolTimeout: no connection after {seconds:g} s",
        prepared_off="prepare_threshold=None (asyncpg: statement_cache_size=0)",
        grows_in_background=True,
        min_counts_idle=True,
        retry=(0.05, 5),
        autocommit=False,
        lifetime_jitter=0.1,
        checks_after=1,
        **_PSYCOPG_DRIVER,
    ),
    "other": PoolKind(
        title="another pool",
        max_size=1,
        size_depends_on="the pool's max_size is not given",
        timeout_error="no connection after {seconds:g} s",
    ),
    "none": PoolKind(
        title="no pool",
        max_size=UNLIMITED,
        max_idle=0,
        timeout_error="no connection after {seconds:g} s",
        fills=False,
    ),
}
