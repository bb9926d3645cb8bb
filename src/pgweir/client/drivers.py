"""How to read, test, roll back and close each driver's connection. Drivers are told by shape, so none is imported.

The methods of an asynchronous driver return what is to be awaited.
"""

import os
import socket
from contextlib import suppress
from inspect import iscoroutinefunction
from typing import Any, Final

# libpq's PGTransactionStatusType, and one more.
IDLE: Final = 0
ACTIVE: Final = 1
IN_TRANSACTION: Final = 2
IN_FAILED_TRANSACTION: Final = 3
BROKEN: Final = 4
UNTOLD: Final = 5

_PING: Final = "SELECT 1"
_CANCEL_TIMEOUT: Final = 1.0


class Driver:
    """Any DB-API connection. The standard has no way to ask for its state."""

    def status(self, raw: Any) -> int:
        return BROKEN if getattr(raw, "closed", False) is True else UNTOLD

    def ping(self, raw: Any) -> Any:
        cursor = raw.cursor()
        cursor.execute(_PING)
        cursor.close()

    def roll_back(self, raw: Any) -> Any:
        return raw.rollback()

    def close(self, raw: Any) -> Any:
        return raw.close()

    def sever(self, raw: Any) -> None:
        """Make a call that hangs on the network fail. Unlike closing, this is safe while the call is under way."""
        with suppress(Exception), socket.socket(fileno=os.dup(raw.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)

    def tell_when_lost(self, raw: Any, listener: Any) -> None:
        """Only a driver that reads its socket while idle can."""


class AsyncDriver(Driver):
    def ping(self, raw: Any) -> Any:
        return raw.execute(_PING)


class Psycopg2(Driver):
    def status(self, raw: Any) -> int:
        return BROKEN if raw.closed else int(raw.get_transaction_status())


class Psycopg(Driver):
    def status(self, raw: Any) -> int:
        status: int = raw.pgconn.transaction_status
        return status

    def ping(self, raw: Any) -> Any:
        # Outside a transaction it takes one round trip, and no rollback makes psycopg drop its prepared statements.
        autocommit = raw.autocommit
        raw.set_autocommit(True)
        raw.execute(_PING, prepare=False)
        raw.set_autocommit(autocommit)

    def close(self, raw: Any) -> Any:
        """The server would run an abandoned statement to its end, with its locks, beside the connection's successor."""
        if self.status(raw) == ACTIVE:
            with suppress(Exception):
                raw.cancel_safe(timeout=_CANCEL_TIMEOUT)
        raw.close()


class AsyncPsycopg(Psycopg):
    async def ping(self, raw: Any) -> None:
        autocommit = raw.autocommit
        await raw.set_autocommit(True)
        await raw.execute(_PING, prepare=False)
        await raw.set_autocommit(autocommit)

    async def close(self, raw: Any) -> None:
        if self.status(raw) == ACTIVE:
            with suppress(Exception):
                await raw.cancel_safe(timeout=_CANCEL_TIMEOUT)
        await raw.close()


class Asyncpg(Driver):
    """A cancelled BEGIN may yet take effect. Only private fields show that, which asyncpg's own pool reads too."""

    def status(self, raw: Any) -> int:
        if raw.is_closed():
            return BROKEN
        if raw.is_in_transaction():
            return IN_TRANSACTION
        return UNTOLD if raw._top_xact is not None or raw._protocol._is_cancelling() else IDLE

    def ping(self, raw: Any) -> Any:
        return raw.execute(_PING)

    async def roll_back(self, raw: Any) -> None:
        raw._top_xact = None
        # The server logs a warning for a ROLLBACK outside a transaction, so find out first where it stands.
        if not raw.is_in_transaction():
            await raw.execute(_PING)
        if raw.is_in_transaction():
            await raw.execute("ROLLBACK")

    def sever(self, raw: Any) -> None:
        raw.terminate()

    def tell_when_lost(self, raw: Any, listener: Any) -> None:
        raw.add_termination_listener(listener)


def driver_of(raw: object) -> Driver:
    if hasattr(raw, "is_in_transaction"):
        return Asyncpg()
    if hasattr(raw, "get_transaction_status"):
        return Psycopg2()
    awaited = iscoroutinefunction(getattr(raw, "rollback", None))
    if hasattr(raw, "pgconn"):
        return AsyncPsycopg() if awaited else Psycopg()
    return AsyncDriver() if awaited else Driver()


def status_of(connection: object) -> int:
    """The status of any connection, SQLAlchemy adapter or psycopg `pgconn`. It reads memory only, in any thread."""
    try:
        if hasattr(connection, "transaction_status"):
            return int(connection.transaction_status)
        raw = getattr(connection, "driver_connection", connection)
        return driver_of(raw).status(raw)
    except Exception:
        return BROKEN


def in_transaction(connection: object) -> bool | None:
    """None if that cannot be told, as while a statement runs."""
    status = status_of(connection)
    if status == IDLE:
        return False
    return True if status in (IN_TRANSACTION, IN_FAILED_TRANSACTION) else None
