"""The words of PgBouncer's and PostgreSQL's own errors. Clients match on them, so they stay exact."""

from typing import Final

# PgBouncer sends these as FATAL 08P01, and closes the socket.
MAX_CLIENT_CONN: Final = "no more connections allowed (max_client_conn)"
MAX_DB_CLIENT_CONNECTIONS: Final = "client connections exceeded (max_db_client_connections)"
MAX_USER_CLIENT_CONNECTIONS: Final = "client connections exceeded (max_user_client_connections)"
QUERY_WAIT_TIMEOUT: Final = "query_wait_timeout"
QUERY_TIMEOUT_QUEUED: Final = "query_timeout"
QUERY_TIMEOUT: Final = "query timeout"
TRANSACTION_TIMEOUT: Final = "transaction timeout"
IDLE_TRANSACTION_TIMEOUT: Final = "idle transaction timeout"
CLIENT_IDLE_TIMEOUT: Final = "client_idle_timeout"
CLIENT_LOGIN_TIMEOUT: Final = "client_login_timeout (server down)"
LOGIN_FAILING: Final = "server login has been failing, cached error: {error} (server_login_retry)"
LOGIN_FAILING_BEFORE_1_24: Final = "server login has been failing, try again later (server_login_retry)"
SERVER_CRASHED: Final = "server conn crashed?"
TRANSACTION_BLOCK: Final = "transaction blocks not allowed in statement pooling mode"
NO_SUCH_DATABASE: Final = "no such database: {name}"
UNSUPPORTED_PARAMETER: Final = "unsupported startup parameter: {name}"

QUEUED_NOTICE: Final = "No server connection available in postgres backend, client being queued"

# pgweir's own pooler answers with these, and keeps the connection.
QUEUE_FULL: Final = "too many clients are waiting for a server (max_waiting)"
OVERLOADED: Final = "server pool is overloaded, try again (queue_target)"

# PostgreSQL. The refusal of a full server depends on its settings: see `Server.full_error`.
ROLE_LIMIT: Final = 'too many connections for role "{name}"'
DATABASE_LIMIT: Final = 'too many connections for database "{name}"'
STATEMENT_TIMEOUT: Final = "canceling statement due to statement timeout"
SERVER_TRANSACTION_TIMEOUT: Final = "terminating connection due to transaction timeout"
IDLE_IN_TRANSACTION_TIMEOUT: Final = "terminating connection due to idle-in-transaction timeout"
IDLE_SESSION_TIMEOUT: Final = "terminating connection due to idle-session timeout"
STATEMENT_MISSING: Final = 'prepared statement "{name}" does not exist'
STATEMENT_EXISTS: Final = 'prepared statement "{name}" already exists'
