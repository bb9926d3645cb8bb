"""One connection to one address, on which nothing can wait for longer than a timeout."""

import os
import re
import selectors
import time
from typing import Final, Literal

import psycopg
from msgspec import Struct
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from pgweir.stack import InputError

type Row = dict[str, str]
"""By column name. A NULL is left out."""

_FULL: Final = re.compile(r"too many clients|too many connections for|connection slots are reserved")
_REFUSED: Final = re.compile(r"FATAL|password|authentication|certificate|SSL|service|invalid \w+ value")
_PASSING: Final = re.compile(r"the database system is|terminating connection|closed the connection|closed unexpectedly")


class Failure(Struct, frozen=True):
    kind: Literal["full", "down", "refused"]
    """`refused` is a fault of the login or of its rights, which trying again does not mend."""
    text: str


class Unavailable(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Link:
    """`dsn` is a libpq connection string or URL; libpq fills in the rest from its variables and files."""

    def __init__(self, dsn: str, option: str, timeout: float, **fixed: str) -> None:
        given = _parse(dsn, option)
        defaults = {"fallback_application_name": "pgweir doctor", "client_encoding": "UTF8"}
        if "PGCONNECT_TIMEOUT" not in os.environ:
            defaults["connect_timeout"] = str(max(2, round(timeout)))
        self._parameters = defaults | given | fixed
        self._timeout = timeout
        self._connection: psycopg.Connection | None = None
        self.host = given.get("host") or given.get("hostaddr") or os.environ.get("PGHOST", "")
        self.port = given.get("port") or os.environ.get("PGPORT", "5432")
        self.peer = ""
        """The address that `host` led to; empty for a Unix socket."""
        self.console = False
        """Whether a pooler's console answered."""

    def __str__(self) -> str:
        service = self._parameters.get("service") or os.environ.get("PGSERVICE")
        return f"service {service}" if service and not self.host else f"{self.host or 'localhost'}:{self.port}"

    @property
    def open(self) -> bool:
        return self._connection is not None

    def connect(self) -> None:
        try:
            self._connection = psycopg.connect(psycopg.conninfo.make_conninfo(**self._parameters))
        except psycopg.Error as error:
            raise self._unavailable(str(error)) from None
        info = self._connection.info
        self.host, self.port, self.peer = info.host, str(info.port), info.hostaddr
        self.console = (info.parameter_status("server_version") or "").endswith("/bouncer")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def ask(self, query: str, columns: frozenset[str] | None = None) -> list[list[Row]]:
        """The rows of each statement that returns any. The console speaks only the simple protocol."""
        try:
            results = self._results(query)
        except (psycopg.Error, TimeoutError) as error:
            raise self._unavailable(str(error)) from None
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                text = result.get_error_message()
                denied = result.error_field(pq.DiagnosticField.SQLSTATE) in (b"42501", b"42703", b"42704")
                raise Unavailable(Failure("refused" if denied else "down", _cause(text)))
        return [_rows(result, columns) for result in results if result.status == pq.ExecStatus.TUPLES_OK]

    def _results(self, query: str) -> list[pq.abc.PGresult]:
        # psycopg's own wait has no deadline, and a server that has hung must not hang the doctor.
        assert self._connection
        connection, deadline = self._connection.pgconn, time.monotonic() + self._timeout
        connection.send_query(query.encode())
        results: list[pq.abc.PGresult] = []
        with selectors.DefaultSelector() as selector:
            selector.register(connection.socket, selectors.EVENT_READ)
            while True:
                while connection.flush() or connection.is_busy():
                    if time.monotonic() > deadline:
                        raise TimeoutError(f"no answer within {self._timeout:g} s")
                    selector.select(0.1)
                    connection.consume_input()
                if not (result := connection.get_result()):
                    return results
                results.append(result)

    def _unavailable(self, text: str) -> Unavailable:
        cause = _cause(text)
        refused = _REFUSED.search(text) and not _PASSING.search(text) and not self.open
        return Unavailable(Failure("full" if _FULL.search(text) else "refused" if refused else "down", cause))


def _cause(text: str) -> str:
    """The first attempt's reason, without libpq's preamble."""
    cause = text.strip().partition("\n")[0].rpartition(" failed: ")[2]
    return " ".join(re.sub(r"^(FATAL|ERROR):", "", cause).split())


def _parse(dsn: str, option: str) -> dict[str, str]:
    """libpq's own complaints quote the string, and a password with a bare @ or / ends up in the host or the port."""
    try:
        given = {key: str(value) for key, value in conninfo_to_dict(dsn).items()}
    except psycopg.Error, UnicodeError:
        raise InputError('is not an address such as "host=db user=me" or postgresql://me@db', key=option) from None
    if any("password=" in value.lower() for key, value in given.items() if key != "password"):
        raise InputError("has a setting with no value before its password", key=option)
    spilled = "://" in dsn and "@" in given.get("dbname", "")
    if spilled or re.search(r"[^,]@|=", given.get("host", "")) or not re.fullmatch(r"[\d,]*", given.get("port", "")):
        raise InputError("has a host or port that cannot be one; in a URL, write @ as %40 and / as %2F", key=option)
    return given


def _rows(result: pq.abc.PGresult, wanted: frozenset[str] | None) -> list[Row]:
    names = ((index, (result.fname(index) or b"").decode()) for index in range(result.nfields))
    columns = [(index, name) for index, name in names if wanted is None or name in wanted]
    cell = result.get_value
    return [
        {name: raw.decode(errors="replace") for index, name in columns if (raw := cell(row, index)) is not None}
        for row in range(result.ntuples)
    ]
