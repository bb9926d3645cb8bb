"""The proxy as a process, a client that speaks the protocol by hand, and a relay that tampers with a server's bytes."""

import re
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psycopg

from pgweir.lab.sandbox import LOOPBACK
from pgweir.lab.servers import PgBouncer

COMMAND = [sys.executable, "-m", "pgweir", "proxy"]
PATIENCE_S = 30
LONG_SLEEP = "SELECT pg_sleep(59.5)"


class Proxy(PgBouncer):
    """In transaction mode unless told otherwise. An exception in its log fails the test."""

    def __init__(self, postgres, settings=None, command=COMMAND, **options):
        super().__init__(postgres, {"pool_mode": "transaction", **(settings or {})}, command=command, **options)

    def __exit__(self, *exception):
        log = self.log
        super().__exit__(*exception)
        assert "Traceback" not in log, log[log.index("Traceback") :][:4000]

    def connect(self, user="app", dbname="app", **options):
        return psycopg.connect(self.dsn(user, dbname, **options), autocommit=True)

    def pool(self, dbname="app", user="app"):
        return next(row for row in self.console("SHOW POOLS") if (row["database"], row["user"]) == (dbname, user))

    def reload(self):
        self.write_ini()
        self.console("RELOAD")

    @property
    def resident_mb(self):
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.pid)])) / 1024


def until(condition):
    give_up = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.02)
    return result


def value(connection, sql, *parameters, **options):
    return connection.execute(sql, parameters or None, **options).fetchone()[0]


def sleepers(postgres):
    return postgres.sql("SELECT pid FROM pg_stat_activity WHERE state = 'active' AND query ~ %s", [r"sleep\(59\.5"])


def tool(postgres, name, *arguments, text=None):
    """What one of PostgreSQL's client programs prints."""
    command = [Path(postgres.program.path).with_name(name), *map(str, arguments)]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


# Written from the protocol's documentation, and sharing nothing with the proxy.


def message(letter, *parts):
    """A text becomes a C string."""
    body = b"".join(part.encode() + b"\0" if isinstance(part, str) else part for part in parts)
    return letter.encode() + struct.pack("!I", len(body) + 4) + body


def startup(version=3 << 16, **parameters):
    pairs = ({"user": "app", "database": "app"} | parameters).items()
    return message("", struct.pack("!I", version), *(word for pair in pairs for word in pair), "")


def query(sql):
    return message("Q", sql)


def parse(name, sql):
    return message("P", name, sql, bytes(2))


def bind(name):
    return message("B", "", name, bytes(6))


EXECUTE, SYNC, FLUSH = message("E", "", bytes(4)), message("S"), message("H")


def rows(replies):
    """The first column of results that have one."""
    return [body[6:].decode() for letter, body in replies if letter == "D"]


def errors(replies):
    """Each as its SQLSTATE and its text."""
    fields = (dict(re.findall("(.)([^\0]*)\0", body.decode(errors="replace"))) for kind, body in replies if kind == "E")
    return [(field["C"], field["M"]) for field in fields]


class Raw:
    """It logs in by trust, unless `login` is off."""

    def __init__(self, daemon, login=True, **parameters):
        self.socket = socket.create_connection((daemon.host, daemon.port), PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send = self.socket.sendall
        self._stream = self.socket.makefile("rb")
        if login:
            self.greeting = self.ask(startup(**parameters))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._stream.close()
        self.socket.close()

    def read(self, last="Z"):
        """The messages up to one of a letter, or to the end of the connection."""
        replies = []
        with suppress(ConnectionResetError):
            while len(header := self._stream.read(5)) == 5:
                replies.append((chr(header[0]), self._stream.read(int.from_bytes(header[1:]) - 4)))
                if replies[-1][0] == last:
                    break
        return replies

    def rest(self):
        return self.read(None)

    def ask(self, request, last="Z"):
        self.send(request)
        return self.read(last)

    def value(self, sql):
        (row,) = rows(self.ask(query(sql)))
        return row


def send_in_pieces(sock, data, draw):
    """The pauses let the other end read each piece by itself."""
    cuts = sorted(draw.sample(range(len(data)), min(len(data), draw.randint(0, 6))))
    for start, stop in zip([0, *cuts], [*cuts, len(data)], strict=True):
        sock.sendall(data[start:stop])
        time.sleep(0.0002)


class Tap:
    """Stands before a server, and passes each chunk from it to `deliver(socket, chunk)`."""

    def __init__(self, postgres, deliver):
        self._server, self._deliver = (postgres.host, postgres.port), deliver
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(self._server)
                for sock in (near, far):
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for way in ((near, far.dup(), socket.socket.sendall), (far, near.dup(), self._deliver)):
                    threading.Thread(target=_pump, args=way, daemon=True).start()


def _pump(source, sink, deliver):
    with source, sink:
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                deliver(sink, chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
