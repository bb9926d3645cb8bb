"""Every key of pgbouncer.ini from 1.18 to 1.26, and how PgBouncer reads its value."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Final

from msgspec import Struct

from pgweir.stack.component import Version
from pgweir.stack.forms import Duration

type Scalar = int | float | str


class Kind(Struct, frozen=True):
    expected: str
    parse: Callable[[str], Scalar | None]
    """What PgBouncer makes of the text, or None if it refuses it."""


class Key(Struct, frozen=True):
    kind: Kind
    since: Version = ()
    removed: Version = (2,)


def _integer(text: str) -> int | None:
    """C's `strtol` in base 0, stored in an `int`."""
    if not (match := re.fullmatch(r"([+-]?)(?:0[xX]([0-9a-fA-F]{1,99})|(0[0-7]{0,99})|([1-9][0-9]{0,99}))", text)):
        return None
    sign, hexadecimal, octal, decimal = match.groups()
    return _c_int(int(sign + (hexadecimal or octal or decimal), 16 if hexadecimal else 8 if octal else 10))


def _leading_integer(text: str) -> int:
    """C's `atoi`, which never fails."""
    match = re.match(r"\s*[+-]?[0-9]{1,99}", text, re.ASCII)
    return _c_int(int(match[0])) if match else 0


def _c_int(number: int) -> int:
    saturated = max(-(1 << 63), min(number, (1 << 63) - 1))
    return (saturated + (1 << 31)) % (1 << 32) - (1 << 31)


def _seconds(text: str) -> float | None:
    """C's `strtod`, without negatives."""
    if re.fullmatch(r"[+-]?0[xX][0-9a-fA-F]{1,99}", text):
        seconds = float.fromhex(text)
    elif re.fullmatch(r"[+-]?([0-9]{1,99}(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?", text):
        seconds = float(text)
    else:
        return None
    return round(abs(seconds), 6) if seconds >= 0 else None


def _one_of(*words: str) -> Kind:
    return Kind(f"one of {', '.join(words)}", lambda text: text.lower() if text.lower() in words else None)


TEXT: Final = Kind("text", str)
SECRET: Final = Kind("text that is never shown", str)
INTEGER: Final = Kind("a whole number", _integer)
SWITCH: Final = Kind("0 or 1", _integer)
SECONDS: Final = Kind("a number of seconds with no unit", _seconds)
WHOLE_SECONDS: Final = Kind("a whole number of seconds with no unit", _integer)
PAIR_INTEGER: Final = Kind(INTEGER.expected, _leading_integer)
PAIR_SECONDS: Final = Kind(WHOLE_SECONDS.expected, _leading_integer)
_PORT: Final = Kind("a port number", lambda text: _leading_integer(text) or None)
_NOT_CONSOLE: Final = Kind("any database but pgbouncer", lambda text: None if text == "pgbouncer" else text)
_MODE: Final = _one_of("session", "transaction", "statement")
_SSLMODE: Final = _one_of("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_AUTH: Final = _one_of("any", "trust", "plain", "md5", "cert", "hba", "ldap", "pam", "scram-sha-256")

_SWITCH_WORDS: Final = {"on": 1, "true": 1, "yes": 1, "off": 0, "false": 0, "no": 0}
TRAILING_COMMENT: Final = re.compile(r"(?<![^ \t])(?:[;#]|//)|[;#](?![^ \t])")


def _keys(kind: Kind, names: str, since: Version = ()) -> dict[str, Key]:
    return dict.fromkeys(names.split(), Key(kind, since))


SETTINGS: Final[Mapping[str, Key]] = {
    **_keys(
        TEXT,
        """admin_users auth_file auth_hba_file auth_query auth_user client_tls_ca_file client_tls_cert_file
        client_tls_ciphers client_tls_dheparams client_tls_ecdhcurve client_tls_key_file client_tls_protocols conffile
        ignore_startup_parameters job_name listen_addr logfile pidfile resolv_conf server_check_query server_reset_query
        server_tls_ca_file server_tls_cert_file server_tls_ciphers server_tls_key_file server_tls_protocols service_name
        stats_users syslog_facility syslog_ident unix_socket_dir unix_socket_group user""",
    ),
    **_keys(
        INTEGER,
        """default_pool_size listen_backlog listen_port max_client_conn max_db_connections max_packet_size
        max_user_connections min_pool_size pkt_buf reserve_pool_size sbuf_loopcnt tcp_keepcnt tcp_socket_buffer
        tcp_user_timeout unix_socket_mode verbose""",
    ),
    **_keys(
        SWITCH,
        """application_name_add_host disable_pqexec log_connections log_disconnections log_pooler_errors log_stats
        server_fast_close server_reset_query_always server_round_robin so_reuseport syslog tcp_defer_accept
        tcp_keepalive""",
    ),
    **_keys(
        SECONDS,
        """autodb_idle_timeout client_idle_timeout client_login_timeout dns_max_ttl dns_nxdomain_ttl
        dns_zone_check_period idle_transaction_timeout query_timeout query_wait_timeout reserve_pool_timeout
        server_check_delay server_connect_timeout server_idle_timeout server_lifetime server_login_retry""",
    ),
    **_keys(WHOLE_SECONDS, "stats_period tcp_keepidle tcp_keepintvl"),
    **_keys(_SSLMODE, "client_tls_sslmode server_tls_sslmode"),
    "auth_type": Key(_AUTH),
    "pool_mode": Key(_MODE),
    "suspend_timeout": Key(SECONDS, removed=(1, 26)),
    "auth_dbname": Key(_NOT_CONSOLE, (1, 19)),
    "cancel_wait_timeout": Key(SECONDS, (1, 19)),
    "peer_id": Key(INTEGER, (1, 19)),
    "track_extra_parameters": Key(TEXT, (1, 20)),
    "max_prepared_statements": Key(INTEGER, (1, 21)),
    "auth_ident_file": Key(TEXT, (1, 23)),
    **_keys(INTEGER, "max_db_client_connections max_user_client_connections", (1, 24)),
    **_keys(TEXT, "client_tls13_ciphers server_tls13_ciphers", (1, 25)),
    "auth_ldap_options": Key(SECRET, (1, 25)),
    "query_wait_notify": Key(WHOLE_SECONDS, (1, 25)),
    "scram_iterations": Key(INTEGER, (1, 25)),
    "transaction_timeout": Key(SECONDS, (1, 25)),
    "login_notify_message": Key(TEXT, (1, 26)),
    "pool_idle_timeout": Key(SECONDS, (1, 26)),
}

PGWEIR_SETTINGS: Final[Mapping[str, Key]] = {"max_waiting": Key(INTEGER), "queue_target": Key(SECONDS)}
"""What only `pgweir proxy` takes."""

KEPT_BY_A_HEADER: Final = frozenset({
    "auth_dbname", "auth_file", "auth_ident_file", "auth_ldap_options", "auth_user", "client_tls13_ciphers", "conffile",
    "server_tls13_ciphers", "user", "verbose",
})  # fmt: skip
"""The settings with no default. Each `[pgbouncer]` header resets all the others."""

PAIRS: Final[Mapping[str, dict[str, Key]]] = {
    "databases": {
        **_keys(TEXT, "application_name auth_user client_encoding datestyle dbname host timezone user"),
        **_keys(SECRET, "connect_query password"),
        **_keys(PAIR_INTEGER, "max_db_connections min_pool_size pool_size reserve_pool"),
        "pool_mode": Key(_MODE),
        "port": Key(_PORT),
        "auth_dbname": Key(TEXT, (1, 19)),
        "auth_query": Key(TEXT, (1, 22)),
        "server_lifetime": Key(PAIR_SECONDS, (1, 23)),
        **_keys(PAIR_INTEGER, "max_db_client_connections reserve_pool_size", (1, 24)),
        "load_balance_hosts": Key(_one_of("disable", "round-robin"), (1, 24)),
        "query_wait_timeout": Key(PAIR_SECONDS, (1, 26)),
    },
    "users": {
        "max_user_connections": Key(PAIR_INTEGER),
        "pool_mode": Key(_MODE),
        "pool_size": Key(PAIR_INTEGER, (1, 23)),
        **_keys(PAIR_INTEGER, "max_user_client_connections reserve_pool_size", (1, 24)),
        **_keys(PAIR_SECONDS, "client_idle_timeout idle_transaction_timeout query_timeout", (1, 24)),
        "transaction_timeout": Key(PAIR_SECONDS, (1, 25)),
        "query_wait_timeout": Key(PAIR_SECONDS, (1, 26)),
    },
    "peers": {"host": Key(TEXT), "pool_size": Key(PAIR_INTEGER), "port": Key(_PORT)},
}

FOREIGN_PAIRS: Final = frozenset({
    "connect_timeout", "database", "hostaddr", "options", "passfile", "search_path", "sslcert", "sslkey", "sslmode",
    "sslrootcert", "statement_timeout", "target_session_attrs", "username",
})  # fmt: skip
"""Keys that people bring along from other connection strings."""


def intended(kind: Kind, text: str) -> Scalar | None:
    """What was meant by text that PgBouncer refuses or misreads, where that is plain."""
    text = re.split(r"[;#]|//", text)[0].strip().rstrip(",").strip("'\"").strip()
    if kind is SWITCH and text.lower() in _SWITCH_WORDS:
        return _SWITCH_WORDS[text.lower()]
    if kind in (SECONDS, WHOLE_SECONDS, PAIR_SECONDS):
        with suppress(ValueError):
            seconds = Duration().parse(text)
            return int(seconds) if seconds.is_integer() else seconds
    if re.fullmatch(r"[0-9]{1,3}([,_][0-9]{3}){1,2}|[0-9]{1,9}(\.0+)?", text):
        text = str(int(re.sub(r"[,_]|\.0+", "", text)))
    return kind.parse(text)
