"""From the errors of real programs to the simulator's causes of failure."""

import re
from typing import Final

from pgweir.stack import errors

_BY_TEXT: Final = {
    # First, since it quotes PostgreSQL's refusal.
    errors.LOGIN_FAILING.partition(",")[0]: "server_login_failing",
    errors.MAX_CLIENT_CONN: "max_client_conn",
    errors.MAX_DB_CLIENT_CONNECTIONS: "max_db_client_connections",
    errors.MAX_USER_CLIENT_CONNECTIONS: "max_user_client_connections",
    errors.QUERY_WAIT_TIMEOUT: "query_wait_timeout",
    errors.QUERY_TIMEOUT_QUEUED: "query_timeout",
    errors.QUERY_TIMEOUT: "query_timeout",
    errors.STATEMENT_TIMEOUT: "statement_timeout",
    errors.IDLE_TRANSACTION_TIMEOUT: "idle_in_transaction_timeout",
    errors.IDLE_IN_TRANSACTION_TIMEOUT: "idle_in_transaction_timeout",
    errors.TRANSACTION_TIMEOUT: "transaction_timeout",
    errors.CLIENT_LOGIN_TIMEOUT: "client_login_timeout",
    errors.TRANSACTION_BLOCK: "transaction_block",
    errors.QUEUE_FULL: "queue_full",
    errors.OVERLOADED: "shed",
    errors.STATEMENT_MISSING: "prepared_statement_missing",
    errors.STATEMENT_EXISTS: "prepared_statement_exists",
    errors.ROLE_LIMIT: "connect_refused",
    errors.DATABASE_LIMIT: "connect_refused",
    "remaining connection slots are reserved": "connect_refused",
    "too many clients already": "connect_refused",
}
_PATTERNS: Final = [
    (re.compile(".*".join(map(re.escape, text.split("{name}")))), key) for text, key in _BY_TEXT.items()
]


class Failure(Exception):
    """An attempt's end, when its cause is known where it is raised."""

    def __init__(self, cause: str, text: str) -> None:
        super().__init__(text)
        self.cause = cause


def failure_of(error: BaseException) -> Failure:
    """Any error that no known text explains means that the connection was lost."""
    if isinstance(error, Failure):
        return error
    # libpq opens with the lab's address, and closes with a guess at why the socket closed.
    text = re.split(r"(?:FATAL|ERROR): +", str(error), maxsplit=1)[-1].partition("\n")[0]
    return Failure(next((cause for pattern, cause in _PATTERNS if pattern.search(text)), "connection_closed"), text)
