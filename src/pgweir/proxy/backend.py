"""The life of a server connection outside the relay: opening, cleaning, cancelling and closing it."""

import asyncio
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final

from pgweir.core.parts import Conn, State, Waiter
from pgweir.core.pool import Pool
from pgweir.proxy import scram, sockets, talk, tls
from pgweir.proxy.config import listed
from pgweir.proxy.engine import wire
from pgweir.proxy.engine.channel import CHUNK, Channel
from pgweir.proxy.engine.route import Route
from pgweir.proxy.engine.server import Server
from pgweir.proxy.engine.wire import ProtocolError
from pgweir.proxy.passwords import Secret
from pgweir.proxy.refusal import Refusal
from pgweir.stack.errors import SERVER_CRASHED

if TYPE_CHECKING:
    from pgweir.proxy.service import Proxy

_EXIT_S: Final = 3
"""How long a backend is given to exit. Until it has, its slot is taken."""
_CANCEL_AGAIN_S: Final = 0.25
_FULL_RETRIES: Final = 8
_FULL_RETRY_S: Final = 0.25
_WRONG_TYPE: Final = "server login failed: wrong password type"


@dataclass(slots=True)
class Origin:
    """Where a server connection leads."""

    host: str
    family: socket.AddressFamily
    address: Any
    key: bytes = b""
    cancel: asyncio.Task[None] | None = None
    reported_us: int = 0
    """The start of the transaction that has been reported as a leak."""

    @property
    def pid(self) -> int:
        return int.from_bytes(self.key[:4])


class Greeting(asyncio.Future[Conn | None]):
    """A login's wait for the parameters that only a real server can supply."""


def label(server: Server) -> str:
    route = server.route
    return f"S-{server.number:#x}: {route.database.name}/{route.rules.user}@{sockets.place(server.origin.address)}"


# Waiting for a server from a coroutine.


async def await_greeting(proxy: Proxy, route: Route) -> None:
    began_us = proxy.relay.now_us
    if conn := await _acquire(proxy, route, Greeting()):
        conn.pool.release(conn, proxy.relay.now_us)
    route.counters.wait_time += proxy.relay.now_us - began_us


async def borrow(proxy: Proxy, route: Route) -> Server:
    """A server for the proxy's own use, which ends with `give_back` or `close`."""
    conn = await _acquire(proxy, route, asyncio.Future())
    assert conn is not None
    server: Server = conn.data
    return server


async def _acquire(proxy: Proxy, route: Route, answer: asyncio.Future[Conn | None]) -> Conn | None:
    waiter = Waiter(answer)
    waiter.patient = True
    route.used_us = proxy.relay.now_us
    try:
        conn = route.pool.acquire(waiter, proxy.relay.now_us) or await answer
    except asyncio.CancelledError:
        route.pool.cancel(waiter)
        if answer.done() and not answer.cancelled() and not answer.exception() and (late := answer.result()):
            late.data.give_back()
        raise
    return conn if conn is None or conn.state is State.BUSY else await _acquire(proxy, route, type(answer)())


# Opening.


async def open_server(proxy: Proxy, route: Route, conn: Conn) -> None:
    try:
        server, greeting = await _open_when_there_is_room(proxy, route, conn)
    except Refusal as refusal:
        route.database.turn += 1
        if not refusal.passing and not refusal.full:  # No server that the pool still has can greet them.
            for login in _dismiss_logins(conn.pool):
                login.set_exception(Refusal(refusal.text, refusal.code))
        conn.pool.refused(conn, refusal, proxy.relay.now_us, refusal.passing)
        return
    conn.data = server
    if not conn.stale:
        route.greeting, route.defaults = greeting, server.values
        for login in _dismiss_logins(conn.pool):  # They need no more, so they must not make the pool grow.
            login.set_result(None)
    conn.pool.opened(conn, proxy.relay.now_us)


def _dismiss_logins(pool: Pool) -> list[Greeting]:
    logins = [waiter for waiter in pool.queue.line.members() if isinstance(waiter.data, Greeting)]
    return [waiter.data for waiter in logins if pool.cancel(waiter) and not waiter.data.done()]


async def _open_when_there_is_room(proxy: Proxy, route: Route, conn: Conn) -> tuple[Server, dict[str, str]]:
    """Another client can take a slot between a count and a login. One is then made free, or soon will be."""
    for attempt in range(_FULL_RETRIES if route.budget else 0):
        try:
            return await _open(proxy, route, conn)
        except Refusal as refusal:
            if not refusal.full or route.budget is None:
                raise
            if attempt == 0:
                route.budget.overdrawn()
        await asyncio.sleep(_FULL_RETRY_S)
    return await _open(proxy, route, conn)


async def _open(proxy: Proxy, route: Route, conn: Conn) -> tuple[Server, dict[str, str]]:
    server = None
    try:
        async with asyncio.timeout(proxy.config.pooler.server_connect_timeout.value or None):
            sock, origin = await _connect(proxy, route)
            server = Server(proxy.relay, sock, next(proxy.numbers), route, conn, origin)
            if proxy.config.settings.log_connections:
                source = sockets.place(sock.getsockname())
                proxy.log.info(f"{label(server)} new connection to server (from {source})")
            await _secure(proxy, server, origin)
            greeting = await _log_in(proxy, server)
            await _prepare(proxy, server)
            return server, greeting
    except Refusal as error:
        refusal = error
    except TimeoutError:
        refusal = Refusal("connect timeout", passing=True)
    except OSError as error:
        why = f"server conn failed: {server.fault}" if server and server.fault else SERVER_CRASHED
        refusal = Refusal(why if server else f"connect failed: {error.strerror or error}", passing=True)
    except Exception as error:
        refusal = Refusal(proxy.describe(error))
    if server:
        server.close(refusal.text)
    name = label(server) if server else f"S: {route.database.name}/{route.rules.user}"
    proxy.log.info(f"{name} closing because: {refusal.text} (age={proxy.seconds_since(conn.born_us)}s)")
    raise refusal


async def _connect(proxy: Proxy, route: Route) -> tuple[socket.socket, Origin]:
    database, target = route.database, route.database.target
    if target is None:
        raise Refusal("database removed")
    hosts = listed(target.host) or [proxy.config.settings.unix_socket_dir]
    host = hosts[database.turn % len(hosts)]
    if target.load_balance_hosts != "disable":
        database.turn += 1
    if host.startswith(("/", "@")):
        origins = [Origin(host, socket.AF_UNIX, sockets.unix_path(host, target.port))]
    else:
        origins = [Origin(host, family, address) for family, address in await resolve(host, target.port)]
        if target.load_balance_hosts != "disable":  # Rotate through the addresses of one name too.
            first = (database.turn - 1) // len(hosts) % len(origins)
            origins = origins[first:] + origins[:first]
    for origin in origins[:-1]:
        with suppress(OSError):
            return await _dial(proxy, origin), origin
    return await _dial(proxy, origins[-1]), origins[-1]


async def resolve(host: str, port: int) -> list[tuple[socket.AddressFamily, Any]]:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return [(family, address) for family, *_, address in found]


async def _dial(proxy: Proxy, origin: Origin) -> socket.socket:
    sock = socket.socket(origin.family)
    try:
        sockets.tune(sock, proxy.config.settings, origin.family != socket.AF_UNIX)
        await asyncio.get_running_loop().sock_connect(sock, origin.address)
    except BaseException:
        sock.close()
        raise
    return sock


async def _secure(proxy: Proxy, channel: Channel, origin: Origin) -> None:
    context, mode = proxy.config.server_tls, proxy.config.settings.server_tls_sslmode
    if context is None or origin.family == socket.AF_UNIX:
        return
    channel.send(wire.message(b"", wire.int32(wire.SSL_REQUEST)))
    answer = await talk.read(channel, 1)
    if answer not in (b"S", b"N") or channel.inbox is not None:  # Whatever else came is not to be trusted.
        raise Refusal("bad sslreq response", passing=True)
    if answer == b"S":
        await talk.shake_hands(channel, context, origin.host)
    elif mode in tls.REQUIRED:
        raise Refusal("server refused SSL")


async def _log_in(proxy: Proxy, server: Server) -> dict[str, str]:
    route, target = server.route, server.route.database.target
    assert target is not None
    parameters = {"user": route.rules.user, "database": target.dbname or route.database.name}
    for name in ("client_encoding", "datestyle", "timezone", "application_name"):
        if value := getattr(target, name):
            parameters[name] = value
    server.send(wire.startup(parameters))
    greeting = {}
    while True:
        letter, body = await _read(proxy, server)
        if letter == b"R":
            await _authenticate(proxy, server, proxy.databases.secret_of(route), body)
        elif letter == b"S":
            name, _, value = wire.decode(body[:-1]).partition("\0")
            greeting[name] = value
            server.note_parameter(body, None)
        elif letter == b"K":
            server.origin.key = body
        elif letter == b"Z":
            return greeting
        else:
            raise ProtocolError("unknown pkt from server")


async def _read(proxy: Proxy, server: Server) -> tuple[bytes, bytes]:
    while True:
        letter, body = await talk.read_message(server, CHUNK)
        if letter == b"E":
            error = wire.fields(body)
            text, code = error.get("M", ""), error.get("C", wire.PROTOCOL_VIOLATION)
            proxy.log.warning(f"server login failed: {error.get('S', 'FATAL')} {text}")
            # The limits of a role and of a database have the same code, and the text may be in any language.
            full = code == "53300" and error.get("R") not in ("InitializeSessionUserId", "CheckMyDatabase")
            raise Refusal(text, code, passing=code == "57P03", full=full)
        if letter != b"N":
            return letter, body


async def _authenticate(proxy: Proxy, server: Server, secret: Secret, request: bytes) -> None:
    match int.from_bytes(request[:4]):
        case 0:
            pass
        case 3 if secret.form == "plain":
            server.send(wire.message(b"p", wire.strings(secret.text)))
        case 5 if secret.form != "scram":
            server.send(wire.message(b"p", secret.md5_answer(request[4:]) + b"\0"))
        case 10 if scram.MECHANISM in wire.decode(request[4:]).split("\0"):
            prover = scram.Prover()
            first = wire.strings(scram.MECHANISM) + wire.int32(len(prover.first)) + prover.first
            server.send(wire.message(b"p", first))
            keys = secret.server_keys(*prover.read((await _read(proxy, server))[1][4:]))
            if keys is None:
                raise Refusal(_WRONG_TYPE)
            server.send(wire.message(b"p", prover.prove(keys)))
            if not prover.accepts((await _read(proxy, server))[1][4:]):
                raise Refusal("server login failed: invalid server signature")
        case 3 | 5:
            raise Refusal(_WRONG_TYPE)
        case code:
            raise Refusal(f"server login failed: unsupported authentication method {code}")


async def _prepare(proxy: Proxy, server: Server) -> None:
    server.talking = False
    server.relay(server.take())
    target, budget = server.route.database.target, server.route.budget
    if target and target.connect_query and (error := (await talk.ask(server, wire.query(target.connect_query))).error):
        proxy.log.warning(f"{label(server)} S: error while executing exec_on_query: {error}")
    if budget:
        await budget.learn(server)
    if server.farewell:
        raise Refusal(server.farewell, passing=True)


# Afterwards.


async def clean(proxy: Proxy, server: Server, reset: bool) -> None:
    chore = await talk.ask(
        server, wire.query(proxy.config.sql("server_reset_query" if reset else "server_check_query"))
    )
    if chore.error:
        server.close(f"{'reset' if reset else 'test'} query failed: {chore.error}")
    else:
        server.conn.pool.cleaned(server.conn, proxy.relay.now_us)


def cancel(proxy: Proxy, server: Server) -> asyncio.Task[None]:
    """Cancel what a server is running. Requests that come while one is on its way share it."""
    origin = server.origin
    if origin.cancel is None or origin.cancel.done():
        server.cancels += 1
        origin.cancel = proxy.spawn(_send_cancel(proxy, server))
    return origin.cancel


async def _send_cancel(proxy: Proxy, server: Server) -> None:
    channel = None
    try:
        async with asyncio.timeout(proxy.config.settings.cancel_wait_timeout or None):
            channel = Channel(proxy.relay, await _dial(proxy, server.origin), 0)
            if server.tls:
                await _secure(proxy, channel, server.origin)
            channel.send(wire.message(b"", wire.int32(wire.CANCEL_REQUEST) + server.origin.key))
            while not channel.closed:  # PostgreSQL hangs up once it has signalled the backend.
                await talk.news(channel)
    except (OSError, Refusal) as error:
        why = "cancel_wait_timeout" if isinstance(error, TimeoutError) else error
        proxy.log.warning(f"{label(server)} cancel request closing because: {why}")
        server.replies.doubtful = True  # It may yet arrive, and hit another client's query.
    finally:
        if channel:
            channel.hang_up()
        server.cancels -= 1
        server.proceed()


async def close_server(proxy: Proxy, server: Server) -> None:
    """Wait for the backend to exit, and stop its query so that it does: PostgreSQL would run that to its end."""
    try:
        async with asyncio.timeout(_EXIT_S):
            if not server.replies.owed and not server.torn and server.backlog is None:
                server.send(wire.TERMINATE)
            server.sock.shutdown(socket.SHUT_WR)
            while not server.closed:
                if server.replies.owed:  # Again and again, since one that arrives before the query does nothing.
                    cancel(proxy, server)
                with suppress(TimeoutError):
                    await asyncio.wait_for(talk.news(server), _CANCEL_AGAIN_S)
    except OSError:
        pass
    finally:
        server.hang_up()
        server.conn.pool.closed(server.conn, proxy.relay.now_us)
