"""pgbouncer.ini, ready to run on. A `Config` is complete and checked, or it does not come to be."""

import copy
import ssl
from pathlib import Path
from typing import Final, Self

import msgspec
from msgspec import Struct

from pgweir.proxy import tls
from pgweir.proxy.passwords import Secret
from pgweir.readers import pgbouncer_ini_keys as keys
from pgweir.readers.config_files import Disk, Source
from pgweir.readers.pgbouncer_ini import Ini, parse_auth_file
from pgweir.readers.pgbouncer_ini_stack import to_pooler
from pgweir.stack import InputError, Origin, PoolRules
from pgweir.stack.values import GIVEN

CONSOLE: Final = "pgbouncer"
"""The console's database, and the user who may reach it over the Unix socket with no password."""

FIXED: Final = frozenset({
    "disable_pqexec", "listen_addr", "listen_backlog", "listen_port", "metrics_addr", "metrics_port", "pidfile",
    "so_reuseport", "track_extra_parameters", "unix_socket_dir", "unix_socket_group", "unix_socket_mode", "user",
})  # fmt: skip
"""Settings that only a restart changes."""

_UNSUPPORTED: Final = (
    "client_tls13_ciphers", "dns_zone_check_period", "peer_id", "resolv_conf", "server_tls13_ciphers",
)  # fmt: skip
_OWN_KEYS: Final = {
    **keys.PGWEIR_SETTINGS,
    "server_budget": keys.Key(keys.SWITCH),
    "server_headroom": keys.Key(keys.INTEGER),
    "leak_threshold": keys.Key(keys.SECONDS),
    "metrics_addr": keys.Key(keys.TEXT),
    "metrics_port": keys.Key(keys.INTEGER),
}


class Settings(Struct, frozen=True):
    """The settings of `[pgbouncer]` that are not about pooling, which `Pooler` has."""

    admin_users: str = ""
    application_name_add_host: int = 0
    auth_dbname: str = ""
    auth_file: str = ""
    auth_query: str = (
        "SELECT rolname, CASE WHEN rolvaliduntil < now() THEN NULL ELSE rolpassword END"
        " FROM pg_authid WHERE rolname=$1 AND rolcanlogin"
    )
    auth_type: str = "md5"
    auth_user: str = ""
    autodb_idle_timeout: float = 3600
    cancel_wait_timeout: float = 10
    client_tls_ca_file: str = ""
    client_tls_cert_file: str = ""
    client_tls_ciphers: str = "default"
    client_tls_ecdhcurve: str = "auto"
    client_tls_key_file: str = ""
    client_tls_protocols: str = "secure"
    client_tls_sslmode: str = "disable"
    disable_pqexec: int = 0
    dns_max_ttl: float = 15
    leak_threshold: float = 60
    listen_addr: str = ""
    listen_backlog: int = 128
    listen_port: int = 6432
    log_connections: int = 1
    log_disconnections: int = 1
    log_pooler_errors: int = 1
    log_stats: int = 1
    logfile: str = ""
    login_notify_message: str = ""
    max_packet_size: int = 2**31 - 1
    metrics_addr: str = "127.0.0.1"
    metrics_port: int = 0
    pidfile: str = ""
    pool_idle_timeout: float = 0
    scram_iterations: int = 4096
    server_budget: int = 1
    server_fast_close: int = 0
    server_headroom: int = 1
    server_tls_ca_file: str = ""
    server_tls_cert_file: str = ""
    server_tls_ciphers: str = "default"
    server_tls_key_file: str = ""
    server_tls_protocols: str = "secure"
    server_tls_sslmode: str = "prefer"
    so_reuseport: int = 0
    stats_period: int = 60
    stats_users: str = ""
    syslog: int = 0
    syslog_facility: str = "daemon"
    syslog_ident: str = "pgbouncer"
    tcp_keepalive: int = 1
    tcp_keepcnt: int = 0
    tcp_keepidle: int = 0
    tcp_keepintvl: int = 0
    tcp_socket_buffer: int = 0
    tcp_user_timeout: int = 0
    unix_socket_dir: str = "/tmp"
    unix_socket_group: str = ""
    unix_socket_mode: int = 0o777
    user: str = ""


class Target(Struct, frozen=True):
    """Where a line of `[databases]` leads, and how to log in there. A change makes its connections obsolete."""

    host: str = ""
    port: int = 5432
    dbname: str = ""
    user: str = ""
    password: str = ""
    auth_user: str = ""
    auth_dbname: str = ""
    auth_query: str = ""
    connect_query: str = ""
    client_encoding: str = ""
    datestyle: str = ""
    timezone: str = ""
    application_name: str = ""
    load_balance_hosts: str = ""

    def __repr__(self) -> str:
        return f"Target({self.host}:{self.port})"


def listed(text: str) -> list[str]:
    return [name for part in text.split(",") if (name := part.strip())]


class Config:
    def __init__(self, path: Path, ini: Ini, earlier: Config | None = None) -> None:
        if earlier:
            ini.settings = {key: value for key, value in ini.settings.items() if key not in FIXED}
            ini.settings |= {key: value for key, value in earlier.ini.settings.items() if key in FIXED}
        _check(ini)
        self.path = path
        self.ini: Ini = ini
        self.settings = msgspec.convert({key: value.value for key, value in ini.settings.items()}, Settings)
        self.pooler = to_pooler(ini).with_(kind="pgweir")
        self.targets = {
            name: msgspec.convert({key: pair.value for key, pair in entry.pairs.items()}, Target)
            for name, entry in ini.databases.items()
        }
        self.warnings = [f"{finding.file}:{finding.line}: {finding.message}" for finding in ini.findings]
        self.secrets: dict[str, Secret] = self._read_secrets(earlier.secrets if earlier else {})
        self.ignored_parameters = {name.lower() for name in self.pooler.ignore_startup_parameters.value}
        self.client_tls: ssl.SSLContext | None = None
        self.server_tls: ssl.SSLContext | None = None
        try:
            self.client_tls, self.server_tls = tls.for_clients(self.settings), tls.for_servers(self.settings)
        except tls.BadSetting as error:
            raise self.error(error.key, error.why) from None

    @classmethod
    def read(cls, path: Path, earlier: Config | None = None) -> Self:
        return cls(path, Ini(files=Disk(exact=True), extra=_OWN_KEYS).load(Source.read(path)), earlier)

    def with_setting(self, key: str, text: str) -> Config:
        if key in FIXED:
            raise InputError(f"{key} cannot be changed without a restart")
        ini = copy.copy(self.ini)
        ini.settings, ini.findings = dict(ini.settings), []
        ini.set(key, text, GIVEN)
        return Config(self.path, ini, self)

    def rules_for(self, database: str, login: str) -> PoolRules:
        """Also for the console, and for a name with no entry: its clients are capped and authenticated all the same."""
        pooler = self.pooler if database != CONSOLE and self.target_of(database) else self.pooler.with_(databases=None)
        rules = pooler.rules_for(database, login)
        assert rules is not None
        return rules

    def target_of(self, database: str) -> Target | None:
        return self.targets.get(database, self.targets.get("*"))

    def sql(self, key: str) -> str:
        """A query setting as it was written: the `Pooler` has it in a form that is safe to show."""
        text = str((self.ini.settings.get(key) or getattr(self.pooler, key)).value)
        return "" if text == "<empty>" else text

    def error(self, key: str, why: str) -> InputError:
        given = self.ini.settings.get(key)
        return _error(f"{key} {why}", given.origin) if given else InputError(f"{key} {why}", str(self.path))

    def reread_secrets(self) -> None:
        self.warnings = []
        self.secrets = self._read_secrets(self.secrets)

    def auth_file_stamp(self) -> tuple[int, int, int] | None:
        try:
            status = Path(self.settings.auth_file).stat() if self.settings.auth_file else None
        except OSError:
            return None
        return status and (status.st_ino, status.st_size, status.st_mtime_ns)

    def _read_secrets(self, earlier: dict[str, Secret]) -> dict[str, Secret]:
        """An unchanged secret is kept, with the keys that pass-through has learned for it."""
        if not self.settings.auth_file:
            return {}
        source = self.ini.auth_file()
        if source is None:  # It may be in the middle of being replaced, which must not lock everyone out.
            self.warnings.append(f"could not open auth_file {self.settings.auth_file}")
            return earlier
        texts, broken = parse_auth_file(source)
        if broken:
            self.warnings.append(f"{source.file}:{broken}: broken auth file; the users from here on cannot log in")
        return {user: Secret.renewed(earlier.get(user), user, text) for user, text in texts.items()}


def _check(ini: Ini) -> None:
    for finding in ini.findings:
        # PgBouncer reads the * entry only when a client comes, and then refuses that client.
        if finding.rule == "config-rejected" or "of the * entry" in finding.message:
            cause = "; ".join(filter(None, (finding.message.partition(": ")[2], finding.help)))
            if "auth_dbname must" in cause:
                cause = 'cannot use the reserved "pgbouncer" database as an auth_dbname'
            raise InputError(cause, finding.file, finding.line)
    for key, given in ini.settings.items():
        if key in _UNSUPPORTED and given.value:
            raise _error(f"{key} is not supported by pgweir proxy", given.origin)
        if key == "auth_type" and given.value in ("hba", "ldap", "pam"):
            raise _error(f"auth_type = {given.value} is not supported by pgweir proxy", given.origin)
        if key in ("listen_port", "metrics_port") and not 0 <= int(given.value) < 1 << 16:
            raise _error(f"{key} must be a port number", given.origin)
        if key in _OWN_KEYS and not isinstance(given.value, str) and given.value < 0:
            raise _error(f"{key} must not be negative", given.origin)
    for peer in ini.peers.values():
        raise _error("[peers] is not supported by pgweir proxy", peer.origin)


def _error(cause: str, at: Origin) -> InputError:
    return InputError(cause, at.file, at.line)
