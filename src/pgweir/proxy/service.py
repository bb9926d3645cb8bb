"""The running proxy: what it consists of, the effects that pools ask of it, and how it reloads and stops."""

import asyncio
import itertools
import signal
import socket
import traceback
from collections.abc import Coroutine
from typing import Any, Final, Literal

from pgweir.core.admission import Cap, leave
from pgweir.core.effects import Cause, Clean, Close, Effect, Fail, Grant, Notice, Open, Reason, Wake
from pgweir.core.policy import microseconds
from pgweir.core.pool import Pool
from pgweir.proxy import backend, login, sockets
from pgweir.proxy.config import Config
from pgweir.proxy.databases import Databases
from pgweir.proxy.engine import wire
from pgweir.proxy.engine.client import Client
from pgweir.proxy.engine.relay import Relay
from pgweir.proxy.engine.route import Route
from pgweir.proxy.engine.server import Server
from pgweir.proxy.janitor import Janitor
from pgweir.proxy.log import Log
from pgweir.proxy.refusal import Refusal
from pgweir.stack import InputError, errors

_RETRY_LATER: Final = "53300"
_REASONS: Final = {
    Reason.LIFETIME: "server lifetime over",
    Reason.IDLE_TIMEOUT: "server idle timeout",
    Reason.SURPLUS: "too many servers in the pool",
    Reason.STALE: "database configuration changed",
    Reason.STOPPED: "pause mode",
}
_ENDPOINT_SETTINGS: Final = ("ca_file", "cert_file", "ciphers", "key_file", "protocols", "sslmode")


class Proxy:
    def __init__(self, config: Config, log: Log, listeners: sockets.Listeners) -> None:
        self.config, self.log = config, log
        self.relay = Relay(self)
        self.relay.tracked = config.pooler.tracked_parameters
        self.databases = Databases(self)
        self.janitor = Janitor(self)
        self.clients: dict[Client, None] = {}
        self.logging_in: set[Client] = set()
        self.keys: dict[bytes, Client] = {}
        """The clients that have logged in, by cancel key."""
        self.client_cap = Cap(errors.MAX_CLIENT_CONN, 0)
        self.numbers = itertools.count(1)
        self.stopping: Literal["", "clients", "servers"] = ""
        """What a shutdown is waiting for."""
        self.shed = 0
        self._listeners = listeners
        self._stopped = asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._timers: dict[Pool, asyncio.TimerHandle] = {}

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2):
            loop.add_signal_handler(number, self._signalled, number)
        self._adopt(self.config)
        self._listeners.start(self._accepted)
        self.spawn(self.janitor.run())
        await self._stopped.wait()
        self._listeners.close()
        for client in list(self.clients):
            client.hang_up()
        for server in self.databases.servers():
            if server.is_clean and server.client is None:
                server.send(wire.TERMINATE)
            server.hang_up()

    def spawn[T](self, job: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def seconds_since(self, time_us: int) -> int:
        return (self.relay.now_us - time_us) // 1_000_000

    def describe(self, error: Exception) -> str:
        """Why a connection is closed after an exception. One that nobody expected is logged."""
        if isinstance(error, wire.ProtocolError):
            return str(error)
        for line in "".join(traceback.format_exception(error)).splitlines():
            self.log.error(line)
        return "internal error"

    def complain(self, client: Client, text: str) -> None:
        self.log.error(f"{login.label(client)} {text}")

    # Clients.

    def _accepted(self, sock: socket.socket, address: Any) -> None:
        try:
            sockets.tune(sock, self.config.settings, isinstance(address, tuple))
        except OSError as error:
            self.log.warning(f"cannot set socket options: {error.strerror}")
            sock.close()
            return
        client = Client(self.relay, sock, next(self.numbers), login.Identity(address))
        self.clients[client] = None
        self.logging_in.add(client)
        client.identity.task = asyncio.create_task(login.serve(self, client))

    def logged_in(self, client: Client) -> None:
        self.logging_in.discard(client)
        self.keys[client.identity.key] = client

    def client_closed(self, client: Client, reason: str, is_error: bool) -> None:
        who, settings = client.identity, self.config.settings
        del self.clients[client]
        self.logging_in.discard(client)
        self.keys.pop(who.key, None)
        leave(who.caps)
        client.waiter.data = None  # Else the two would wait for the cycle collector.
        if client.route:
            self.databases.count_client(client.route, -1)
        if who.task and who.task is not asyncio.current_task():
            who.task.cancel()
        if settings.log_disconnections:
            age = self.seconds_since(client.connect_us)
            self.log.info(f"{login.label(client)} closing because: {reason} (age={age}s)")
        if is_error and settings.log_pooler_errors:
            self.log.warning(f"{login.label(client)} pooler error: {reason}")

    # Effects.

    def perform(self, effect: Effect) -> None:
        """Every effect but the grant of a server to a client, which the relay sees to."""
        try:
            self._perform(effect)
        except Exception as error:
            self.describe(error)

    def _perform(self, effect: Effect) -> None:
        match effect:
            case Wake(pool=pool):
                if timer := self._timers.pop(pool, None):
                    timer.cancel()
                if not pool.stopped:
                    wake_us = int(pool.wake_us)
                    self._timers[pool] = asyncio.get_running_loop().call_at(wake_us / 1e6, self._wake, pool, wake_us)
            case Open(conn=conn):
                route: Route = conn.pool.data
                if effect.from_reserve:
                    self.log.warning(f"{route.database.name}/{route.rules.user} taking connection from reserve_pool")
                self.spawn(backend.open_server(self, route, conn))
            case Clean(conn=conn):
                self.spawn(backend.clean(self, conn.data, effect.reset))
            case Close(conn=conn):
                evicted = f"evicted for {effect.limit.name}" if effect.limit else ""
                self._close(conn.data, _REASONS.get(effect.reason, evicted))
            case Grant(waiter=waiter, conn=conn):
                if waiter.data is None or waiter.data.done():
                    conn.data.give_back()
                else:
                    waiter.data.set_result(conn)
            case Notice(waiter=waiter) if isinstance(waiter.data, Client):
                waiter.data.send(wire.notice(errors.QUEUED_NOTICE))
            case Fail():
                self._fail(effect)

    def _wake(self, pool: Pool, wake_us: int) -> None:
        del self._timers[pool]
        self.relay.now_us = max(wake_us, self.relay.now_us)
        pool.tick(self.relay.now_us)

    def _close(self, server: Server, reason: str) -> None:
        server.close(reason)
        if self.config.settings.log_disconnections:
            age = self.seconds_since(server.connect_us)
            self.log.info(f"{backend.label(server)} closing because: {server.farewell} (age={age}s)")
        self.spawn(backend.close_server(self, server))

    def _fail(self, fail: Fail) -> None:
        refusal, waiter = self._refusal_for(fail), fail.waiter.data
        if not isinstance(waiter, Client):
            if waiter is not None and not waiter.done():
                waiter.set_exception(refusal)
        elif fail.cause in (Cause.QUEUE_FULL, Cause.SHED):
            self.shed += 1
            waiter.refuse(refusal.text, refusal.code)
        else:
            waiter.close(refusal.text, True, refusal.code)

    def _refusal_for(self, fail: Fail) -> Refusal:
        match fail.cause, fail.refusal:
            case Cause.QUEUE_FULL, _:
                return Refusal(errors.QUEUE_FULL, _RETRY_LATER)
            case Cause.SHED, _:
                return Refusal(errors.OVERLOADED, _RETRY_LATER)
            case Cause.REFUSED, Refusal(text=text, code=code):
                return Refusal(text, code)
            case Cause.FAILING, Refusal(text=text):
                return Refusal(errors.LOGIN_FAILING.format(error=text))
            case Cause.TIMEOUT, _:
                query_timeout = self.config.pooler.query_timeout.value
                overdue = 0 < microseconds(query_timeout) <= self.relay.now_us - fail.waiter.since_us
                return Refusal(errors.QUERY_TIMEOUT_QUEUED if overdue else errors.QUERY_WAIT_TIMEOUT)
        return Refusal("server shutting down")

    # Operators.

    def reload(self) -> bool:
        try:
            self.configure(Config.read(self.config.path, self.config))
        except InputError as error:
            self.log.error(f"config file loading failed, so nothing has changed: {error}")
            return False
        self.log_warnings()
        return True

    def reread_secrets(self) -> None:
        try:
            self.config.reread_secrets()
        except InputError as error:
            self.log.error(f"auth_file loading failed, so nothing has changed: {error}")
        self.log_warnings()

    def log_warnings(self) -> None:
        for warning in self.config.warnings:
            self.log.warning(warning)

    def configure(self, config: Config) -> None:
        """Raises `InputError` before anything has changed, or not at all."""
        self.log.configure(config)
        before, after = (
            [getattr(it.settings, f"server_tls_{name}") for name in _ENDPOINT_SETTINGS] for it in (self.config, config)
        )
        self._adopt(config)
        if before != after:
            for route in self.databases.routes():
                route.pool.recycle(self.relay.now_us)

    def _adopt(self, config: Config) -> None:
        self.config = config
        size = config.settings.max_packet_size
        self.relay.max_packet_size = size if size > 0 else 1 << 31
        self.relay.simple_queries = not config.settings.disable_pqexec
        self.client_cap.most = config.pooler.max_client_conn.value
        self.databases.configure()
        for client in self.clients:
            if (who := client.identity).database and who.rules:
                who.rules = self.databases.rules_for(who.database, who.user)

    def pause(self, paused: bool) -> None:
        self.databases.paused = paused
        self.databases.apply_pause()

    def shut_down(self, waiting_for: Literal["", "clients", "servers"]) -> None:
        """The Unix socket stays open for the console, and the port is free at once for a successor."""
        self.stopping = waiting_for
        self._listeners.close(tcp_only=True)
        if not waiting_for:
            self._stopped.set()
        elif waiting_for == "servers":
            for pool in self.databases.pools:
                pool.stop(self.relay.now_us)

    def stop_if_drained(self) -> None:
        if self.stopping == "clients":
            drained = not any(client.route for client in self.clients)
        else:
            drained = bool(self.stopping) and not any(pool.size for pool in self.databases.pools)
        if drained:
            self.log.info(f"{self.stopping[:-1]} connections dropped, exiting")
            self._stopped.set()

    def _signalled(self, number: signal.Signals) -> None:
        name = number.name
        if number is signal.SIGHUP:
            self.log.info("got SIGHUP, re-reading config")
            self.reload()
        elif number in (signal.SIGUSR1, signal.SIGUSR2):
            if self.stopping:
                self.log.info(f"got {name} while shutting down, ignoring")
            else:
                self.log.info(
                    f"got {name}, {'pausing all activity' if number is signal.SIGUSR1 else 'continuing from PAUSE'}"
                )
                self.pause(number is signal.SIGUSR1)
        elif self.stopping or number is signal.SIGQUIT:
            self.log.info(f"got {name}, fast exit")
            self.shut_down("")
        else:
            waiting_for: Literal["clients", "servers"] = "servers" if number is signal.SIGINT else "clients"
            self.log.info(f"got {name}, shutting down, waiting for all {waiting_for} to be done")
            self.shut_down(waiting_for)
