"""The entries of what only `pgweir doctor` can see, on a running stack."""

from pgweir.analysis.rules.registry import describe
from pgweir.stack import Severity

describe(
    "pool-queueing",
    Severity.ERROR,
    "sizing",
    """Clients are waiting for a server for long enough to do harm.

    `pgweir doctor` saw a wait of over a second and five hold times, a wait near `query_wait_timeout`, or a queue that
    never drained. PostgreSQL sees none of these clients. The finding names the cause: a pause, transactions left open,
    a lock, idle sessions, long queries, a saturated server, a shared cap, failing logins, or plain load.

    Fix: remove the cause. A larger pool helps only if that is plain load.

    Ignore it if the pool serves batch work, and is meant to hold it back.
    """,
)

describe(
    "idle-in-transaction-holders",
    Severity.ERROR,
    "multiplexing",
    """Connections are silent inside an open transaction.

    `pgweir doctor` lists those silent for a second or more, by application and age. Each keeps a server and its locks,
    and holds back vacuum. It is an error when they make a pool queue, or block another backend.

    Fix: commit or roll back on every path, do slow work outside transactions, and set
    `idle_in_transaction_session_timeout`.

    Ignore it if they are a person's session or a dump, and nothing waits for them.
    """,
)

describe(
    "lock-wait",
    Severity.ERROR,
    "multiplexing",
    """Backends are waiting for a lock.

    `pgweir doctor` follows each chain of waits to the backend at its head. A waiter keeps its server, so one blocker
    can pin a whole pool, which then looks too small. It is an error when that makes a pool queue.

    Fix: have the blocker finish, or end it. Keep locking transactions short, and set `lock_timeout` in migrations.

    Ignore it during planned maintenance.
    """,
)

describe(
    "session-clients-idle",
    Severity.ERROR,
    "modes",
    """Session-mode clients keep servers that they are not using.

    A client keeps its server from its first query until it disconnects. `pgweir doctor` reports an error when others
    queue for those servers, a warning when the pool is full, and otherwise a note.

    Fix: use `pool_mode = transaction`, or have the application's pools close idle connections.

    Ignore it if those clients need their sessions, as `LISTEN` does, and the pool has a server for each.
    """,
)

describe(
    "advisory-lock-stranded",
    Severity.ERROR,
    "modes",
    """A session's advisory lock is left on a pooled backend.

    Outside session mode, the unlock may run on another backend than the lock, and nothing resets a backend between
    clients. `pgweir doctor` saw the lock outlive a transaction. It stays until the backend ends, and is shared by
    every client that is given that backend.

    Fix: end the backend. Then use `pg_advisory_xact_lock`, or take the lock over a direct connection.

    Ignore it only if nothing takes that lock any more.
    """,
)

describe(
    "orphaned-backends",
    Severity.ERROR,
    "stack",
    """PostgreSQL runs queries whose pooler has hung up.

    When a client leaves in mid-query, PgBouncer closes the server connection and opens another, but the backend runs
    on. So the pooler's limits no longer bound the server's slots. `pgweir doctor` reports the backends that it saw
    dropped, and busy ones with a pool's address, database and user that no pooler lists. It is an error when the server
    is full.

    Fix: set `client_connection_check_interval` and `statement_timeout`, and have clients cancel before they hang up.

    Ignore it if they are direct clients on the pooler's host, or those of an instance that the doctor was not given.
    """,
)

describe(
    "connection-churn",
    Severity.WARNING,
    "multiplexing",
    """Connections are opened and closed so often that they live for under 30 seconds.

    Each login costs a handshake, and at PostgreSQL a new process with cold caches. `pgweir doctor` looks at the
    pooler's clients, the pooler's servers, and PostgreSQL's sessions.

    Fix: keep connections in an application pool, and give `server_lifetime` and the pool's own lifetime minutes.

    Ignore it for clients that cannot keep a connection, such as short-lived functions, if a pooler takes the logins.
    """,
)

describe(
    "prepared-cache-misses",
    Severity.WARNING,
    "prepared",
    """The pooler keeps evicting prepared statements, and preparing them again.

    `pgweir doctor` saw servers whose cache is at `max_prepared_statements`, and a parse for at least a tenth of the
    executions. PgBouncer counts these from 1.24.

    Fix: raise `max_prepared_statements` to the number of statements in regular use.

    Ignore it if most statements are used only once; the driver should then not prepare them.
    """,
)

describe(
    "client-cap-reached",
    Severity.ERROR,
    "stack",
    """A pooler has as many clients as it admits.

    At `max_client_conn`, or a database's or user's client cap, the next login is refused at once. `pgweir doctor`
    warns from 90% of the cap, and lists the clients by application and address.

    Fix: find the client that leaks connections, or clear the queue that they pile up in. Otherwise raise the cap.

    Ignore it if the cap is meant to shed load.
    """,
)

describe(
    "server-full",
    Severity.ERROR,
    "stack",
    """PostgreSQL has no slot left for an ordinary login.

    `pgweir doctor` was refused, or counted as many backends as the server, a role or a database admits. It warns from
    90%, and lists who holds the slots.

    Fix: close what is idle or stuck, and bound the largest holder's pool.

    Ignore it if a role's limit is meant to be reached.
    """,
)

describe(
    "server-unreachable",
    Severity.ERROR,
    "stack",
    """PostgreSQL does not answer the doctor, or refuses its login.

    The rest of the report comes from the poolers, so locks, slots and orphaned backends are not known.

    Fix: check the address, that the server is running, and that the role can log in.

    Ignore it if only the doctor has no route to the server; then leave out `--postgres`.
    """,
)

describe(
    "pooler-unreachable",
    Severity.ERROR,
    "stack",
    """A pooler's console does not answer the doctor, or refuses its login.

    The rest of the report comes from the other addresses, so this instance's queues and rates are not known.

    Fix: check the address, that the process is running, and that `stats_users` lists the user.

    Ignore it if the instance is being replaced.
    """,
)

describe(
    "config-drift",
    Severity.WARNING,
    None,
    """A running program's setting differs from the files.

    A file was not deployed or reloaded, or someone used the console's `SET` or `ALTER SYSTEM`. `pgweir check` then
    judges a stack that is not the one running, and the next restart changes its behaviour.

    Fix: deploy the file and reload, or bring the file up to date.

    Ignore it while a change is being rolled out.
    """,
)
