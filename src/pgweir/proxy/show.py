"""The console's tables, with PgBouncer's columns in PgBouncer's order."""

import struct
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any, Final

from msgspec import structs

from pgweir.core.parts import State
from pgweir.proxy import sockets, stats, talk
from pgweir.proxy.config import CONSOLE, FIXED, Settings
from pgweir.proxy.engine import wire
from pgweir.proxy.engine.client import Client
from pgweir.proxy.engine.route import MODES, Route
from pgweir.proxy.engine.server import Server
from pgweir.readers.pgbouncer_ini_keys import PGWEIR_SETTINGS, SETTINGS
from pgweir.stack import UNLIMITED, Pooler, Value

if TYPE_CHECKING:
    from pgweir.proxy.service import Proxy

type Row = tuple[object, ...]

_TYPES: Final = {"": (25, -1), "#": (23, 4), "%": (20, 8), "$": (1700, -1)}
_SOCKET: Final = (
    "type user database replication state addr port# local_addr local_port# connect_time request_time wait# wait_us#"
    " close_needed# ptr link remote_pid# tls application_name prepared_statements# id#"
)
_BUFFERS: Final = " recv_pos# pkt_pos# pkt_remain# send_pos# send_remain# pkt_avail# send_avail#"
_STATEMENT_COUNTS: Final = ("client_parse_count", "server_parse_count", "bind_count")
SERVER_STATES: Final = ("active", "active_cancel", "being_canceled", "idle", "used", "tested", "login")


class Table:
    """A column's name ends in # for int4, % for int8 and $ for numeric; the others are text."""

    def __init__(self, columns: str, rows: Iterable[Row] = ()) -> None:
        self.columns = {(name := column.rstrip("#%$")): _TYPES[column[len(name) :]] for column in columns.split()}
        self.rows = list(rows)

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def encoded(self) -> bytes:
        count = len(self.columns).to_bytes(2)
        fields = (
            wire.strings(name) + struct.pack("!ihihih", 0, 0, *kind, -1, 0) for name, kind in self.columns.items()
        )
        rows = (wire.message(b"D", count + b"".join(map(_cell, row))) for row in self.rows)
        return b"".join([wire.message(b"T", count + b"".join(fields)), *rows])


def _cell(value: object) -> bytes:
    if value is None:
        return wire.int32(-1)
    text = str(int(value) if isinstance(value, bool) else value).encode(errors="replace")
    return wire.int32(len(text)) + text


@cache
def version() -> str:
    return f"pgweir {metadata.version('pgweir')} (compatible with {Pooler.of().program})"


def _or_zero(limit: Value[int]) -> int:
    return limit.value if limit.value < UNLIMITED else 0


def _server_state(server: Server, now_us: int) -> str:
    conn = server.conn
    if conn.state is State.IDLE:
        return "used" if now_us - conn.idle_since_us > conn.pool.policy.check_after_us else "idle"
    if conn.state is State.CLEANING:
        return "tested"
    return "being_canceled" if server.cancels and server.client is None else "active"


def _open_servers(proxy: Proxy) -> list[Server]:
    return [server for server in proxy.databases.servers() if not server.farewell]


def pools(proxy: Proxy) -> Table:
    now_us, console = proxy.relay.now_us, proxy.databases.by_name[CONSOLE]
    states: Counter[tuple[Route, str]] = Counter()
    for server in _open_servers(proxy):
        states[server.route, _server_state(server, now_us)] += 1
        states[server.route, "active_cancel"] += server.cancels
    rows: list[Row] = [(CONSOLE, CONSOLE, console.cap.used, *[0] * 12, "statement", None)]
    for route in proxy.databases.routes():
        pool, target = route.pool, route.database.target
        states[route, "login"] = pool.opening
        wait_us = max(0, now_us - pool.waiting_since_us)
        clients = (max(0, route.clients - pool.waiting), pool.waiting, states[route, "active_cancel"], 0)
        servers = (states[route, state] for state in SERVER_STATES)
        balance = (target and target.load_balance_hosts) or None
        rows.append(
            (
                route.database.name,
                route.rules.user,
                *clients,
                *servers,
                *divmod(wait_us, 10**6),
                MODES[route.mode],
                balance,
            )
        )
    columns = (
        "database user cl_active# cl_waiting# cl_active_cancel_req# cl_waiting_cancel_req# "
        + "".join(f"sv_{state}# " for state in SERVER_STATES)
        + "maxwait# maxwait_us# pool_mode load_balance_hosts"
    )
    return Table(columns, sorted(rows, key=lambda row: row[:2]))


def _databases(proxy: Proxy) -> Table:
    def rows() -> Iterator[Row]:
        pooler = proxy.config.pooler
        for name, database in sorted(proxy.databases.by_name.items()):
            rules, target = proxy.databases.rules_for(database, ""), database.target
            entry = rules.entry
            if target is None:
                where: Row = (None, proxy.config.settings.listen_port, name, name, 2, 0, 0)
            else:
                sizes = (
                    entry.pool_size or pooler.default_pool_size,
                    rules.min_pool_size,
                    entry.reserve_pool_size or pooler.reserve_pool_size,
                )
                where = (
                    target.host or None,
                    target.port,
                    target.dbname or name,
                    target.user or None,
                    *(size.value for size in sizes),
                )
            yield (
                name,
                *where,
                int(rules.server_lifetime.value),
                "statement" if target is None else entry.pool_mode and entry.pool_mode.value,
                (target and target.load_balance_hosts) or None,
                _or_zero(rules.max_db_connections),
                sum(route.pool.live for route in database.routes.values()),
                _or_zero(rules.max_db_client_connections),
                database.cap.used,
                database.paused,
                database.disabled,
            )

    return Table(
        "name host port# database force_user pool_size# min_pool_size# reserve_pool_size# server_lifetime# pool_mode"
        " load_balance_hosts max_connections# current_connections# max_client_connections# current_client_connections#"
        " paused# disabled#",
        rows(),
    )


def _users(proxy: Proxy) -> Table:
    config, databases = proxy.config, proxy.databases
    entries = {user.name: user for user in config.pooler.users}
    servers: Counter[str] = Counter()
    for route in databases.routes():
        servers[route.rules.user] += route.pool.live
    names = {CONSOLE, *entries, *config.secrets, *servers, *(target.user for target in config.targets.values())}
    names |= {client.identity.user for client in proxy.keys.values()}

    def row(name: str) -> Row:
        rules, entry, user = config.rules_for(CONSOLE, name), entries.get(name), databases.users.get(name)
        size, reserve, mode = (entry.pool_size, entry.reserve_pool_size, entry.pool_mode) if entry else (None,) * 3
        caps = (_or_zero(rules.max_user_connections), servers[name], _or_zero(rules.max_user_client_connections))
        return (
            name,
            size.value if size else "",
            reserve.value if reserve else "",
            mode and mode.value,
            *caps,
            user.cap.used if user else 0,
        )

    return Table(
        "name pool_size reserve_pool_size pool_mode max_user_connections# current_connections#"
        " max_user_client_connections# current_client_connections#",
        map(row, sorted(names - {""})),
    )


def _socket(proxy: Proxy, channel: Client | Server) -> Row:
    now_us = proxy.relay.now_us
    link: Client | Server | None
    if isinstance(channel, Client):
        who, link = channel.identity, channel.server
        waiting = channel.waiter.queued or (channel.route is not None and not who.key)
        state = "waiting" if waiting else "login" if not who.key else "active" if link or not channel.route else "idle"
        head = ("C", who.user, who.database.name if who.database else "(nodb)", "none", state)
        address, wait_us = who.address, now_us - channel.waiter.since_us if channel.waiter.queued else 0
        stale, pid = False, sockets.peer_of(channel.sock)[0]
        statements = len(channel.names.statements) if channel.names else 0
    else:
        route, link = channel.route, channel.client
        head = ("S", route.rules.user, route.database.name, "none", _server_state(channel, now_us))
        address, wait_us, stale, pid = channel.origin.address, 0, channel.conn.stale, channel.origin.pid
        statements = channel.statements.cache.size
    local = None
    with suppress(OSError):
        local = channel.sock.getsockname()
    ends = (
        end[:2] if isinstance(end, tuple) else ("unix", proxy.config.settings.listen_port) for end in (address, local)
    )
    times = (
        time.localtime(time.time() - float(now_us - at_us) / 1e6) for at_us in (channel.connect_us, channel.request_us)
    )
    return (
        *head,
        *(part for end in ends for part in end),
        *(time.strftime("%Y-%m-%d %H:%M:%S %Z", moment) for moment in times),
        *divmod(wait_us, 10**6),
        stale,
        hex(channel.number),
        hex(link.number) if link else "",
        pid,
        talk.cipher_of(channel),
        channel.values.get("application_name", ""),
        statements,
        channel.number,
    )


def _sockets(proxy: Proxy, only_active: bool = False) -> Table:
    rows = []
    channels: list[Client | Server] = [*proxy.clients, *_open_servers(proxy)]
    for channel in channels:
        held, unsent = len(channel.inbox or b""), len(channel.backlog or b"")
        if held or unsent or channel.remaining or not only_active:
            rows.append((*_socket(proxy, channel), held, 0, channel.remaining, 0, unsent, held, unsent))
    return Table(_SOCKET + _BUFFERS, rows)


def _stats(proxy: Proxy, totals: bool, averages: bool) -> Table:
    if totals and averages:
        columns = [f"total_{name}" for name in stats.NAMES]
        columns += [f"avg_{name}".replace("received", "recv") for name in stats.NAMES]
    else:
        names = {"received": "bytes_received", "sent": "bytes_sent"}
        names |= {name: f"avg_{name}" for name in (*_STATEMENT_COUNTS, "client_login_count") if averages}
        columns = [names.get(name, name) for name in stats.NAMES]
    rows = []
    for name, database in sorted(proxy.databases.by_name.items()):
        if database.routes or name == CONSOLE:
            total = stats.totals(database.counters) if totals else {}
            mean = (
                stats.averages(database.averages.growth(database.counters), proxy.janitor.window_s) if averages else {}
            )
            rows.append((name, *total.values(), *mean.values()))
    return Table("database " + " ".join(f"{column}$" for column in columns), rows)


def _totals(proxy: Proxy) -> Table:
    databases = proxy.databases.by_name.values()
    totals = stats.summed(stats.totals(database.counters) for database in databases)
    growth = stats.summed(database.averages.growth(database.counters) for database in databases)
    names = {"received": "client_bytes", "sent": "server_bytes"} | {name: f"ps_{name}" for name in _STATEMENT_COUNTS}
    halves = (("total", totals), ("avg", stats.averages(growth, proxy.janitor.window_s)))
    return Table(
        "name value$", ((f"{kind}_{names.get(n, n)}", value) for kind, half in halves for n, value in half.items())
    )


def _config(proxy: Proxy) -> Table:
    def values(settings: Settings, pooler: Pooler) -> dict[str, object]:
        pooling = {
            key: getattr(pooler, key).value
            for key in Pooler.declarations()
            if key in SETTINGS or key in PGWEIR_SETTINGS
        }
        return structs.asdict(settings) | pooling

    def text(value: object) -> object:
        if isinstance(value, tuple):
            return ",".join(value)
        return int(value) if isinstance(value, float) and value.is_integer() else value

    config = proxy.config
    defaults, present = values(Settings(), Pooler.of()), values(config.settings, config.pooler)
    present["conffile"] = config.path
    rows = (
        (key, text(present[key]), text(defaults.get(key)), "no" if key in FIXED else "yes") for key in sorted(present)
    )
    return Table("key value default changeable", rows)


def _lists(proxy: Proxy) -> Table:
    counts = {
        "databases": len(proxy.databases.by_name), "users": len(_users(proxy).rows), "peers": 0,
        "pools": len(proxy.databases.routes()) + 1, "peer_pools": 0, "free_clients": 0,
        "used_clients": len(proxy.clients), "login_clients": len(proxy.logging_in), "free_servers": 0,
        "used_servers": len(_open_servers(proxy)), "dns_names": 0, "dns_zones": 0, "dns_queries": 0, "dns_pending": 0,
    }  # fmt: skip
    return Table("list items#", counts.items())


def _state(proxy: Proxy) -> Table:
    states = {"active": not proxy.databases.paused, "paused": proxy.databases.paused, "suspended": False}
    return Table("key value", ((key, "yes" if value else "no") for key, value in states.items()))


def budgets(proxy: Proxy) -> Table:
    rows = (
        (name, it.usable, it.limit.used, it.limit.most, len(it.peers), sum(it.peers), it.others)
        if it.is_known
        else (name, None, it.limit.used, None, None, None, None)
        for name, it in sorted(proxy.databases.budgets.items())
    )
    return Table("server usable# connections# allowed# peers# peer_connections# other_connections#", rows)


TABLES: Final[dict[str, Callable[[Proxy], Table]]] = {
    "active_sockets": lambda proxy: _sockets(proxy, only_active=True),
    "budgets": budgets,
    "clients": lambda proxy: Table(_SOCKET, (_socket(proxy, client) for client in proxy.clients)),
    "config": _config,
    "databases": _databases,
    "dns_hosts": lambda _: Table("hostname ttl% addrs"),
    "dns_zones": lambda _: Table("zonename serial% count#"),
    "lists": _lists,
    "mem": lambda _: Table("name size# used# free# memtotal#"),
    "peer_pools": lambda _: Table("peer_id# cl_active_cancel_req# cl_waiting_cancel_req# sv_active_cancel# sv_login#"),
    "peers": lambda _: Table("peer_id# host port# pool_size#"),
    "pools": pools,
    "servers": lambda proxy: Table(_SOCKET, (_socket(proxy, server) for server in _open_servers(proxy))),
    "sockets": _sockets,
    "state": _state,
    "stats": lambda proxy: _stats(proxy, totals=True, averages=True),
    "stats_averages": lambda proxy: _stats(proxy, totals=False, averages=True),
    "stats_totals": lambda proxy: _stats(proxy, totals=True, averages=False),
    "totals": _totals,
    "users": _users,
    "version": lambda _: Table("version", [(version(),)]),
}
