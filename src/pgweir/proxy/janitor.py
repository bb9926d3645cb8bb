"""What is looked at three times a second, so that no query needs a timer: timeouts, leaks and things left unused.

Whatever concerns a pool's queue or its idle connections is timed by the pool itself.
"""

import asyncio
import math
from contextlib import suppress
from typing import TYPE_CHECKING, Final

from pgweir.core.parts import State
from pgweir.core.policy import microseconds
from pgweir.proxy import backend, login, stats
from pgweir.proxy.config import CONSOLE
from pgweir.proxy.engine.client import Client
from pgweir.proxy.engine.route import SESSION, Route
from pgweir.proxy.engine.server import Server
from pgweir.stack import TICK, errors

if TYPE_CHECKING:
    from pgweir.proxy.service import Proxy

_STATS_LINE: Final = (
    "stats: {xact_count} xacts/s, {query_count} queries/s, {client_parse_count} client parses/s,"
    " {server_parse_count} server parses/s, {bind_count} binds/s, {client_login_count} client logins/s,"
    " in {received} B/s, out {sent} B/s, xact {xact_time} us, query {query_time} us, wait {wait_time} us"
)


class Janitor:
    def __init__(self, proxy: Proxy) -> None:
        self.leaks = 0
        self._proxy = proxy
        self._window_us = self._period_us = self._resolved_us = proxy.relay.now_us
        self._auth_file_stamp = proxy.config.auth_file_stamp()

    @property
    def window_s(self) -> float:
        """The time that the averages are over."""
        return float(self._proxy.relay.now_us - self._window_us) / 1e6

    async def run(self) -> None:
        proxy = self._proxy
        while True:
            await asyncio.sleep(TICK)
            try:
                self._tick()
            except Exception as error:
                proxy.describe(error)

    def _tick(self) -> None:
        proxy, databases = self._proxy, self._proxy.databases
        for server in databases.servers():
            self._check_server(server)
        self._check_clients()
        for route in databases.routes():
            self._check_route(route)
        for budget in databases.budgets.values():
            budget.tick()
        self._forget_unused()
        self._turn_stats()
        if self._is_over(self._resolved_us, max(proxy.config.settings.dns_max_ttl, 1)):
            self._resolved_us = proxy.relay.now_us
            proxy.spawn(self._follow_dns())
        if (stamp := proxy.config.auth_file_stamp()) != self._auth_file_stamp:
            self._auth_file_stamp = stamp
            proxy.reread_secrets()
        proxy.stop_if_drained()

    def _is_over(self, since_us: int, seconds: float) -> bool:
        """A limit of 0 is off."""
        return seconds > 0 and self._proxy.relay.now_us - since_us > microseconds(seconds)

    def _check_server(self, server: Server) -> None:
        client, rules, config = server.client, server.route.rules, self._proxy.config
        if server.chore is not None:
            # No client's query_timeout covers these, and a server that has vanished would hold its place for good.
            if client is None and self._is_over(server.request_us, config.pooler.server_connect_timeout.value):
                server.close(errors.QUERY_TIMEOUT)
            elif client and client.age_us(client.query_us) > microseconds(rules.query_timeout.value):
                server.close(errors.QUERY_TIMEOUT, errors.QUERY_TIMEOUT)
            return
        if client is None:
            return
        running, xact_us = server.replies.owed, client.age_us(client.xact_us)
        if running and client.age_us(client.query_us) > microseconds(rules.query_timeout.value):
            server.close(errors.QUERY_TIMEOUT)
        elif xact_us > microseconds(rules.transaction_timeout.value):
            server.close(errors.TRANSACTION_TIMEOUT)
        elif (
            server.in_transaction
            and not running
            and self._is_over(server.request_us, rules.idle_transaction_timeout.value)
        ):
            server.close(errors.IDLE_TRANSACTION_TIMEOUT)
        elif server.conn.stale and config.settings.server_fast_close and server.is_clean:
            server.close("database configuration changed")
        else:
            self._check_leak(server, client)

    def _check_leak(self, server: Server, client: Client) -> None:
        """In session mode a server is the client's to keep, so only an open transaction counts."""
        proxy, origin = self._proxy, server.origin
        since_us = max(client.xact_us, server.linked_us)
        if server.route.mode == SESSION and not server.in_transaction:
            return
        if origin.reported_us != since_us and self._is_over(since_us, proxy.config.settings.leak_threshold):
            origin.reported_us = since_us
            self.leaks += 1
            pool, name = server.route.pool, client.values.get("application_name", "")
            silence = proxy.seconds_since(server.request_us)
            doing = "running a query" if server.replies.owed else f"idle in transaction for {silence}s"
            proxy.log.warning(
                f"{login.label(client)} possible leak: application_name={name!r} has held backend {origin.pid}"
                f" for {proxy.seconds_since(since_us)}s, {doing};"
                f" {pool.busy} servers busy, {pool.waiting} clients waiting"
            )

    def _check_clients(self) -> None:
        proxy, pooler = self._proxy, self._proxy.config.pooler
        for client in list(proxy.logging_in):
            if self._is_over(client.connect_us, pooler.client_login_timeout.value):
                client.close(errors.CLIENT_LOGIN_TIMEOUT if client.route else "client_login_timeout")
        if not pooler.client_idle_timeout.value and not any(user.client_idle_timeout for user in pooler.users):
            return
        for client in list(proxy.keys.values()):
            rules = client.identity.rules
            idle = rules and client.route and client.server is None and not client.waiting
            if (
                rules
                and idle
                and self._is_over(max(client.request_us, client.answered_us), rules.client_idle_timeout.value)
            ):
                client.close(errors.CLIENT_IDLE_TIMEOUT)

    def _check_route(self, route: Route) -> None:
        if not any(user.query_wait_timeout for user in self._proxy.config.pooler.users):
            return
        for waiter in route.pool.queue.line.members():
            rules = waiter.data.identity.rules if isinstance(waiter.data, Client) else None
            if rules and self._is_over(waiter.since_us, rules.query_wait_timeout.value):
                waiter.data.close(errors.QUERY_WAIT_TIMEOUT)

    def _forget_unused(self) -> None:
        proxy, databases, config = self._proxy, self._proxy.databases, self._proxy.config
        for database in list(databases.by_name.values()):
            automatic = database.name != CONSOLE and database.name not in config.targets
            for route in list(database.routes.values()):
                pool = route.pool
                if route.clients or pool.size or pool.waiting:
                    route.used_us = proxy.relay.now_us
                    continue
                timeouts = [config.settings.pool_idle_timeout if not route.rules.min_pool_size.value else 0]
                if automatic:  # Anyone can ask for any name, so one that has never worked is not kept for long.
                    retry = config.pooler.server_login_retry.value + TICK
                    timeouts.append(config.settings.autodb_idle_timeout if route.greeting else retry)
                if self._is_over(route.used_us, min(timeout or math.inf for timeout in timeouts)):
                    proxy.log.info(f"cleaning up idle pool for user {route.rules.user} on db {database.name}")
                    databases.remove_route(route)
            if automatic and not (database.routes or database.cap.used or database.paused or database.disabled):
                databases.remove(database)
        databases.pools -= {pool for pool in databases.pools if pool.stopped and not pool.size}
        pooled = {pool.data.rules.user for pool in databases.pools}
        databases.users = {name: user for name, user in databases.users.items() if user.cap.used or name in pooled}

    def _turn_stats(self) -> None:
        proxy, settings = self._proxy, self._proxy.config.settings
        if not self._is_over(self._period_us, settings.stats_period):
            return
        self._window_us, self._period_us = self._period_us, proxy.relay.now_us
        databases = proxy.databases.by_name.values()
        for database in databases:
            database.averages.turn(database.counters)
        if settings.log_stats:
            growth = stats.summed(database.averages.growth(database.counters) for database in databases)
            proxy.log.info(_STATS_LINE.format_map(stats.averages(growth, self.window_s)))

    async def _follow_dns(self) -> None:
        """After a failover a name leads elsewhere, and connections to the old address are obsolete."""
        servers = [server for server in self._proxy.databases.servers() if isinstance(server.origin.address, tuple)]
        for host, port in {(server.origin.host, server.origin.address[1]) for server in servers}:
            with suppress(OSError):
                addresses = [address for _, address in await backend.resolve(host, port)]
                for server in servers:
                    origin = server.origin
                    if (origin.host, origin.address[1]) == (host, port) and origin.address not in addresses:
                        server.conn.stale = True
                        if server.conn.state is State.IDLE:
                            server.close("database configuration changed")
