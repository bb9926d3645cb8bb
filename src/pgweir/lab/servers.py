"""Throwaway PostgreSQL and PgBouncer, each in a sandbox of its own and on a free loopback port.

    with Postgres({"max_connections": 20}) as postgres, PgBouncer(postgres, {"pool_mode": "transaction"}) as bouncer:
        psycopg.connect(bouncer.dsn())

Settings are written as the programs spell them. Every role's password is `password_of(role)`.
"""

import atexit
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Final, Self

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.rows import dict_row
from psycopg.sql import SQL, Identifier, Literal

from pgweir.lab.programs import Program, find_pgbouncer, find_postgres
from pgweir.lab.sandbox import LOOPBACK, LabError, Sandbox, free_port

type Settings = Mapping[str, object]

ADMIN: Final = "pgweir_admin"
"""PostgreSQL's superuser, and the administrator of PgBouncer's console."""

_ADMIN_PASSWORD: Final = secrets.token_hex(16)  # Other users of this machine can reach a loopback port.
_START_S: Final = 60
_POSTGRES_DEFAULTS: Final[Settings] = {
    "unix_socket_directories": "",
    "dynamic_shared_memory_type": "mmap",
    "shared_buffers": "16MB",
    "fsync": "off",
    "autovacuum": "off",
    "jit": "off",
}


def password_of(role: str) -> str:
    return _ADMIN_PASSWORD if role == ADMIN else f"secret-{role.encode().hex()}"


class Daemon:
    """A program that listens on a port. Entering starts it; leaving ends it and removes its files."""

    title: str
    stop_signal = signal.SIGQUIT
    drops_root = True

    def __init__(self) -> None:
        self.host = LOOPBACK
        self.port = free_port()

    def __enter__(self) -> Self:
        self.sandbox = Sandbox()
        self.folder = self.sandbox.folder
        try:
            self._prepare()
            self._start_on_a_free_port()
            self._populate()
        except BaseException:
            self.sandbox.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.sandbox.close()

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(encoding="utf-8", errors="replace")

    def dsn(self, user: str = "app", dbname: str = "app", **options: Any) -> str:
        """A libpq connection string, password included."""
        # Each is spelled out, so that no PG* variable can lead elsewhere or change what is sent.
        address = {"host": self.host, "hostaddr": self.host, "port": str(self.port), "sslmode": "prefer", "options": ""}
        options = address | {"user": user, "dbname": dbname, "password": password_of(user)} | options
        return make_conninfo(**options)

    def url(self, user: str = "app", dbname: str = "app") -> str:
        return f"postgresql://{user}:{password_of(user)}@{self.host}:{self.port}/{dbname}"

    def start(self) -> None:
        with (self.folder / "log").open("ab") as log:
            self.process = self.sandbox.spawn(self._command(), server=self.drops_root, stdout=log, stderr=log)
        give_up = time.monotonic() + _START_S
        while not self._ready():
            if self.process.poll() is not None or time.monotonic() > give_up:
                raise LabError(f"{self.title} did not start:\n" + "\n".join(self.log.splitlines()[-5:]))
            time.sleep(0.01)

    def stop(self, how: signal.Signals | None = None) -> None:
        """End it at once, as a crash would, unless `how` is a gentler signal. Its files stay for `start`."""
        self.process.send_signal(how or self.stop_signal)
        self.process.wait()

    def restart(self, how: signal.Signals | None = None) -> None:
        self.stop(how)
        self.start()

    def _start_on_a_free_port(self) -> None:
        try:
            self.start()
        except LabError:
            if "already in use" not in self.log:
                raise
            self.port = free_port()  # Someone took it since it was chosen.
            self.start()

    def _make_certificate(self) -> None:
        """A self-signed `certificate` for localhost and 127.0.0.1, which is also what clients verify it with."""
        self.certificate, self.key = self.folder / "tls.crt", self.folder / "tls.key"
        self.sandbox.run(
            *("openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
            *("-subj", "/CN=localhost", "-addext", f"subjectAltName=DNS:localhost,IP:{LOOPBACK}"),
            *("-out", self.certificate, "-keyout", self.key),
        )

    def _prepare(self) -> None:
        """Write its files."""

    def _populate(self) -> None:
        """Finish what needs it running."""

    def _command(self) -> Sequence[str | Path]:
        raise NotImplementedError

    def _ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0


class Postgres(Daemon):
    """`auth` is the pg_hba.conf method for all but `ADMIN`. Every role may create tables in every database."""

    title = "PostgreSQL"

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        roles: Iterable[str] = ("app",),
        databases: Iterable[str] = ("app",),
        auth: str = "trust",
        tls: bool = False,
        program: Program | None = None,
    ) -> None:
        super().__init__()
        self.program = program or find_postgres()
        self.settings = {**_POSTGRES_DEFAULTS, "password_encryption": "md5" if auth == "md5" else "scram-sha-256"}
        self.settings |= settings or {}
        self.roles, self.databases, self.auth, self.tls = list(roles), list(databases), auth, tls

    @property
    def admin_dsn(self) -> str:
        return self.dsn(ADMIN, "postgres")

    def sql(self, query: Any, parameters: Any = None, *, dbname: str = "postgres") -> list[tuple[Any, ...]]:
        """Run a statement as the superuser, on a connection of its own."""
        with psycopg.connect(self.dsn(ADMIN, dbname), autocommit=True) as connection:
            cursor = connection.execute(query, parameters)
            return cursor.fetchall() if cursor.description else []

    def _prepare(self) -> None:
        self.sandbox.run("cp", "-Rp", _template(self.program), "data")
        if self.tls:
            self._make_certificate()
            self.settings |= {"ssl": "on", "ssl_cert_file": self.certificate, "ssl_key_file": self.key}
        hba = f"host all {ADMIN} {LOOPBACK}/32 scram-sha-256\nhost all all {LOOPBACK}/32 {self.auth}\n"
        self.sandbox.write("data/pg_hba.conf", hba)

    def _command(self) -> Sequence[str | Path]:
        settings = {**self.settings, "listen_addresses": self.host, "port": self.port}
        lines = (f"{name} = {Literal(str(value)).as_string()}\n" for name, value in settings.items())
        self.sandbox.write("data/postgresql.conf", "".join(lines))
        return [self.program.path, "-D", self.folder / "data"]

    def _ready(self) -> bool:
        try:
            status = (self.folder / "data/postmaster.pid").read_text().split()
        except FileNotFoundError:
            return False
        return status[:1] == [str(self.pid)] and status[-1] == "ready"

    def _populate(self) -> None:
        options = "-c statement_timeout=0"
        with psycopg.connect(self.admin_dsn, autocommit=True, options=options) as connection:
            for role in self.roles:
                connection.execute(SQL("CREATE ROLE {} LOGIN PASSWORD {}").format(Identifier(role), password_of(role)))
            present = {name for (name,) in connection.execute("SELECT datname FROM pg_database")}
            for database in self.databases:
                if database not in present:
                    connection.execute(SQL("CREATE DATABASE {}").format(Identifier(database)))


@cache
def _template(program: Program) -> Path:
    """A fresh data folder, made once per process: copying it is several times quicker than initdb."""
    sandbox = Sandbox()
    atexit.register(sandbox.close)
    password = sandbox.write("password", _ADMIN_PASSWORD)
    sandbox.run(
        *(program.path.with_name("initdb"), "--pgdata=data", f"--username={ADMIN}", f"--pwfile={password}"),
        *("--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync", "--wal-segsize=1"),
    )
    with sandbox.write("setup.sql", "GRANT ALL ON SCHEMA public TO PUBLIC\n").open() as setup:
        command = [str(program.path), "--single", "-F", "-D", "data", "template1"]
        sandbox.spawn(command, stdin=setup, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait()
    return sandbox.folder / "data"


class PgBouncer(Daemon):
    """`databases` and `users` are those sections, as {name: "pool_size=5 ..."}; the default is `*`.

    An entry leads to `postgres` unless it gives a `port`. Each of `logins` (by default the roles of `postgres`) is in
    the auth file. A `command` runs in PgBouncer's place, with the ini file as its last argument.
    """

    title = "PgBouncer"
    stop_signal = signal.SIGKILL

    def __init__(
        self,
        postgres: Postgres,
        settings: Settings | None = None,
        *,
        databases: Mapping[str, str] | None = None,
        users: Mapping[str, str] | None = None,
        logins: Iterable[str] | None = None,
        auth: str = "trust",
        tls: bool = False,
        program: Program | None = None,
        command: Sequence[str | Path] = (),
    ) -> None:
        super().__init__()
        self.command = command or [(program or find_pgbouncer()).path]
        self.drops_root = not command
        self.postgres, self.tls = postgres, tls
        self.settings = {"auth_type": auth, "admin_users": ADMIN, "unix_socket_dir": "", **(settings or {})}
        self.databases, self.users = dict(databases or {"*": ""}), dict(users or {})
        self.logins = list(postgres.roles if logins is None else logins)

    @property
    def admin_dsn(self) -> str:
        return self.dsn(ADMIN, "pgbouncer")

    @property
    def ini(self) -> Path:
        return self.folder / "pgbouncer.ini"

    def console(self, command: str) -> list[dict[str, Any]]:
        """Run a console command, such as `SHOW POOLS`."""
        with psycopg.connect(self.admin_dsn, autocommit=True, row_factory=dict_row) as connection:
            cursor = connection.execute(command.encode())
            return cursor.fetchall() if cursor.description else []

    def write_ini(self) -> None:
        """Write `settings`, `databases` and `users` as they are now, for a RELOAD."""
        target = f"host={self.postgres.host} port={self.postgres.port}"
        databases = {name: f"{target} {entry}" for name, entry in self.databases.items()}
        main = {**self.settings, "listen_addr": self.host, "listen_port": self.port}
        sections: dict[str, Settings] = {"databases": databases, "users": self.users, "pgbouncer": main}
        text = "".join(
            f"[{section}]\n" + "".join(f"{name} = {value}\n" for name, value in lines.items())
            for section, lines in sections.items()
        )
        self.sandbox.write(self.ini.name, text)

    def _prepare(self) -> None:
        lines = (f'{Identifier(login).as_string()} "{password_of(login)}"\n' for login in [ADMIN, *self.logins])
        self.settings.setdefault("auth_file", self.sandbox.write("userlist.txt", "".join(lines)))
        if self.tls:
            self._make_certificate()
            self.settings.setdefault("client_tls_sslmode", "allow")
            self.settings |= {"client_tls_cert_file": self.certificate, "client_tls_key_file": self.key}

    def _command(self) -> Sequence[str | Path]:
        self.write_ini()
        return [*self.command, self.ini]
