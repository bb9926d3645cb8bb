"""A client that has logged in: its requests, on their way to a server.

Only headers are read, and a chunk that needs no change is forwarded whole. A message of any size passes through in
pieces, except a Parse that has to be remembered.
"""

from typing import TYPE_CHECKING, Final, final

from librt.strings import BytesWriter, read_i32_be, write_i32_be
from mypy_extensions import i32, i64

from pgweir.core.parts import Conn, State, Waiter
from pgweir.core.policy import FOREVER
from pgweir.proxy.engine import replies as owed
from pgweir.proxy.engine.channel import CHUNK, Channel
from pgweir.proxy.engine.parameters import Values
from pgweir.proxy.engine.prepared import CLOSE_NOTHING, MAX_BYTES, Names, Statement
from pgweir.proxy.engine.route import SESSION, Route
from pgweir.proxy.engine.server import Server
from pgweir.proxy.engine.wire import HEADER, PROTOCOL_VIOLATION, READY, ProtocolError, decode, error, message

if TYPE_CHECKING:
    from socket import socket

    from pgweir.proxy.engine.relay import Relay
    from pgweir.proxy.login import Identity

_NO_VALUES: Final[Values] = {}
_CLOSE_UNNAMED: Final = message(b"C", b"S\0")
_NEVER: Final = -1


@final
class Client(Channel):
    def __init__(self, relay: Relay, sock: socket, number: int, identity: Identity) -> None:
        super().__init__(relay, sock, number)
        self.hub = relay
        self.writes_late = True
        self.route: Route | None = None
        self.server: Server | None = None
        self.values = _NO_VALUES
        self.waiting = False
        """For a server, or for the one that it has to be made ready."""
        self.query_us: i64 = _NEVER
        self.xact_us: i64 = _NEVER
        self.answered_us = relay.now_us
        self.names: Names | None = None
        self.unnamed: bytes | None = None
        """The last Parse of the unnamed statement. Some drivers bind it after a Sync, and so on another server."""
        self.listens = False
        self._refusing = False
        self._dropping = False
        self._out: BytesWriter | None = None
        self._copied: i64 = 0
        self.waiter = Waiter(self)
        self.identity = identity

    # Events.

    def relay(self, data: bytes) -> None:
        route = self.route
        assert route is not None
        route.counters.received += len(data)
        self.request_us = self.hub.now_us
        if self.inbox is None and not self.waiting:
            self._handle(data, route)
        elif self.keep(data) >= self.needed and not self.waiting:
            self._handle(self.take(), route)
        self.regulate()

    def resume(self) -> None:
        """Go on with what arrived during the login, or during the wait for a server."""
        route = self.route
        assert route is not None
        self.talking = self.waiting = False
        self._handle(self.take(), route)
        self.regulate()

    def granted(self, conn: Conn) -> None:
        route, now_us = self.route, self.hub.now_us
        assert route is not None
        if conn.state is not State.BUSY:  # It broke on the way here.
            if not self.closed:
                self.requeue()
        elif self.closed:
            conn.pool.release(conn, now_us)
        else:
            route.counters.wait_time += now_us - self.waiter.since_us
            if self._link(conn, route):
                self.resume()

    def requeue(self) -> None:
        """Ask for a server again, after the one that was meant for this client fell away."""
        self.server = None
        self.resume()

    def lost(self) -> None:
        self.close(self.fault or "client unexpected eof", False)

    def failed(self, error: Exception) -> None:
        self.close(self.hub.proxy.describe(error))

    def regulate(self) -> None:
        """Read from each side only while the other takes what it is sent."""
        server, inbox = self.server, self.inbox
        if self.talking:
            return
        if server is None or self.waiting:
            # A waiting client is still read, which shows at once when it hangs up.
            self.set_reading(self.backlog is None and not (self.waiting and inbox is not None and len(inbox) > CHUNK))
        else:
            self.set_reading(server.backlog is None)
            server.set_reading(self.backlog is None)

    # What the proxy does to a client.

    def close(self, reason: str, tell: bool = True, code: str = PROTOCOL_VIOLATION) -> None:
        if self.closed:
            return
        server = self.server
        self.hub.proxy.client_closed(self, reason, tell)  # First, so that whoever has seen the error finds it logged.
        if tell and (server is None or server.remaining == 0):
            self.send(error(reason, "FATAL", code))
        self.hang_up()
        self.inbox = self._out = None
        self.give_up()
        if server is not None:
            server.abandon()

    def give_up(self) -> bool:
        """Tell the pool if a request is left unanswered. True if that has taken it out of the queue."""
        server, route = self.server, self.route
        unanswered = self.waiting or (server is not None and bool(server.replies.owed))
        return route is not None and unanswered and route.pool.give_up(self.waiter, self.hub.now_us)

    def refuse(self, text: str, code: str) -> None:
        """Fail the request that was waiting, as a server would, and keep the connection."""
        data = self.take()
        if _has_second_request(data):
            # The first may be the BEGIN that the second relies on.
            self.close(text, True, code)
            return
        self.send(error(text, "ERROR", code))
        self.query_us = self.xact_us = _NEVER
        self._refusing = True
        self.keep(data)
        self.resume()

    def finish(self, route: Route, transaction: bool) -> None:
        """The server has answered everything."""
        now_us = self.answered_us = self.hub.now_us
        if self.query_us != _NEVER:
            route.counters.query_time += now_us - self.query_us
            self.query_us = _NEVER
        if transaction and self.xact_us != _NEVER:
            route.counters.xact_time += now_us - self.xact_us
            self.xact_us = _NEVER

    # Requests.

    def _handle(self, data: bytes, route: Route) -> None:
        at: i64 = 0
        server = self.server
        if server is None:
            at = self._drop(data)
            if at < 0:
                return
            self._begin(route)
            conn = route.pool.acquire(self.waiter, self.hub.now_us)
            if conn is None or not self._link(conn, route):
                self.waiting = True
                self.keep(data if at == 0 else data[at:])
                return
            server = self.server
            assert server is not None
        self._forward(data if at == 0 else data[at:], route, server)

    def _link(self, conn: Conn, route: Route) -> bool:
        server: Server = conn.data
        self.server = server
        route.counters.server_assignment_count += 1
        return server.attach(self)

    def _begin(self, route: Route) -> None:
        if self.query_us == _NEVER:
            self.query_us = self.hub.now_us
            route.counters.query_count += 1
            if self.xact_us == _NEVER:
                self.xact_us = self.query_us
                route.counters.xact_count += 1

    def _end_of(self, data: bytes, at: i64) -> i64:
        length = i64(read_i32_be(data, at + 1))
        if length < 4 or length > self.hub.max_packet_size:
            raise ProtocolError("bad packet header")
        return at + 1 + length

    def _drop(self, data: bytes) -> i64:
        """Pass over what needs no server. Returns where the first request that does begins, or -1."""
        size: i64 = len(data)
        at = self.remaining
        while at + HEADER <= size:
            letter: i64 = data[at]
            end = self._end_of(data, at)
            if letter == ord("X"):
                self.close("client close request", False)
                return -1
            if _ends_request(letter) or _is_step(letter):
                if not self._refusing:
                    self.remaining = 0
                    return at
                if letter == ord("S") or (_ends_request(letter) and not self._dropping):
                    self.send(READY)
                    self._refusing = False
                self._dropping = self._refusing
            # COPY data goes on for a while after an error has ended the COPY, and PostgreSQL ignores it too.
            elif letter != ord("H") and letter != ord("d") and letter != ord("c") and letter != ord("f"):
                raise ProtocolError("unknown pkt")
            at = end
        self.remaining = max(at - size, 0)
        if at < size:
            self.keep(data[at:])
            self.needed = HEADER
        return -1

    def _forward(self, data: bytes, route: Route, server: Server) -> None:
        replies = server.replies
        size: i64 = len(data)
        at = self.remaining
        self.needed = HEADER
        self._copied = 0
        leaving = False
        while at + HEADER <= size:
            letter: i64 = data[at]
            end = self._end_of(data, at)
            if letter != ord("d"):
                self.stream_us = self.hub.now_us
            if letter == ord("d") or letter == ord("H"):
                pass
            elif letter == ord("S"):
                replies.expect_sync()
            elif letter == ord("X"):
                leaving = True
                break
            elif letter == ord("c") or letter == ord("f"):
                replies.end_copy()
            elif not _ends_request(letter) and not _is_step(letter):
                raise ProtocolError("unknown pkt")
            elif replies.skipping:
                pass
            elif letter == ord("E"):
                replies.expect(owed.EXECUTE)
            elif letter == ord("Q"):
                if not self.hub.simple_queries:
                    raise ProtocolError("PQexec disallowed")
                replies.expect(owed.QUERY)
                self.unnamed = None
            elif letter == ord("F"):
                replies.expect(owed.QUERY)
            elif not self._statement(data, at, end, route, server):
                break
            at = end
        self.remaining = max(at - size, 0)
        stop = min(at, size)
        out = self._out
        if out is not None:
            out.write(data[self._copied : stop])
            self._out = None
            server.send(out.getvalue())
        elif stop > 0:
            server.send(data if stop == size else data[:stop])
        server.request_us = server.stream_us = self.hub.now_us
        if leaving:
            self.close("client close request", False)
            return
        if stop < size:
            self.keep(data[stop:])
        if replies.owed:
            self._begin(route)
            self.gather_if_streaming()
        elif stop == size:
            server.release_if_done(self)

    # Requests that name a statement.

    def _statement(self, data: bytes, at: i64, end: i64, route: Route, server: Server) -> bool:
        """Deal with a Parse, Bind, Describe or Close; or say that more of it must arrive first."""
        letter: i64 = data[at]
        self.needed = min(end - at, CHUNK)
        if at + self.needed > len(data):
            return False
        limit = at + self.needed
        start = at + HEADER
        if letter == ord("B"):
            start = _string_end(data, start, limit) + 1
        elif letter != ord("P"):
            start += 1
        stop = _string_end(data, start, limit)
        tracks = route.max_statements > 0 and stop > start
        if letter == ord("P"):
            if tracks and not self._parse(data, at, stop, end, route, server):
                return False
            if not tracks:
                server.replies.expect(owed.PARSE)
            if stop == start:
                self.unnamed = data[at:end] if end == limit and route.mode != SESSION else None
                server.has_unnamed = True
        elif letter != ord("B") and data[at + HEADER] != ord("S"):  # A portal.
            server.replies.expect(owed.CLOSE if letter == ord("C") else owed.DESCRIBE)
        elif letter == ord("C"):
            if tracks:
                if end > limit:
                    raise ProtocolError("broken Close packet")
                self._names().remove(data[start:stop])
                self._edit(data, at, end).write(CLOSE_NOTHING)
            elif stop == start:
                self.unnamed = None
            server.replies.expect(owed.CLOSE)
        else:
            if tracks:
                self._rename(data, at, start, stop, route, server)
            elif stop == start and not server.has_unnamed:
                self._restore_unnamed(data, at, server)
            server.replies.expect(owed.BIND if letter == ord("B") else owed.DESCRIBE)
        self.needed = HEADER
        return True

    def _parse(self, data: bytes, at: i64, stop: i64, end: i64, route: Route, server: Server) -> bool:
        if end - at > MAX_BYTES:
            raise ProtocolError("prepared statement is too large")
        if end > len(data):
            self.needed = end - at
            return False
        name, names = data[at + HEADER : stop], self._names()
        if name in names.statements:
            self.hub.proxy.complain(self, f"prepared statement '{decode(name)}' was already prepared")
            raise ProtocolError("prepared statement name is already in use")
        statement = self.hub.catalog.find(data[stop + 1 : end])
        names.add(name, statement)
        out = self._edit(data, at, end)
        route.counters.client_parse_count += 1
        if server.statements.use(statement):
            server.statements.confirm(out, name, statement)
        else:
            route.counters.server_parse_count += 1
            server.statements.prepare(out, owed.PREPARE, name, statement, route.max_statements)
        return True

    def _rename(self, data: bytes, at: i64, start: i64, stop: i64, route: Route, server: Server) -> None:
        """Give a Bind or a Describe the server's name for its statement, which is prepared first if need be."""
        statement: Statement | None = self._names().statements.get(data[start:stop])
        if statement is None:
            raise ProtocolError("prepared statement did not exist")
        length = i64(read_i32_be(data, at + 1)) + len(statement.name) - (stop + 1 - start)
        if length >= 1 << 31:
            raise ProtocolError("bad packet header")
        out = self._edit(data, at, stop + 1)
        if not server.statements.use(statement):
            route.counters.server_parse_count += 1
            server.statements.prepare(out, owed.HIDDEN_PREPARE, b"", statement, route.max_statements)
        if data[at] == ord("B"):
            route.counters.bind_count += 1
        out.append(data[at])
        write_i32_be(out, i32(length))
        for index in range(at + HEADER, start):
            out.append(data[index])
        out.write(statement.name)

    def _restore_unnamed(self, data: bytes, at: i64, server: Server) -> None:
        """The server's unnamed statement is some other client's: put this one's in its place, or none."""
        unnamed = self.unnamed
        self._edit(data, at, at).write(_CLOSE_UNNAMED if unnamed is None else unnamed)
        server.replies.expect(owed.HIDDEN_CLOSE if unnamed is None else owed.HIDDEN_PARSE)
        server.has_unnamed = True

    def _edit(self, data: bytes, start: i64, stop: i64) -> BytesWriter:
        """Where to write what goes to the server in place of `data[start:stop]`."""
        out = self._out
        if out is None:
            out = self._out = BytesWriter()
        if start > self._copied:
            out.write(data[self._copied : start])
        self._copied = stop
        return out

    def _names(self) -> Names:
        names = self.names
        if names is None:
            names = self.names = Names()
        return names

    def age_us(self, since_us: i64) -> i64:
        """The time since `query_us` or `xact_us`; far below zero if none is under way."""
        return -FOREVER if since_us == _NEVER else self.hub.now_us - since_us


def _ends_request(letter: i64) -> bool:
    """Query, Sync or FunctionCall: what ReadyForQuery answers."""
    return letter == ord("Q") or letter == ord("S") or letter == ord("F")


def _is_step(letter: i64) -> bool:
    """Parse, Bind, Execute, Describe or Close."""
    return letter == ord("P") or letter == ord("B") or letter == ord("E") or letter == ord("D") or letter == ord("C")


def _string_end(data: bytes, at: i64, limit: i64) -> i64:
    while at < limit:
        if data[at] == 0:
            return at
        at += 1
    raise ProtocolError("bad packet")


def _has_second_request(data: bytes) -> bool:
    at: i64 = 0
    while at + HEADER <= len(data):
        letter: i64 = data[at]
        at += 1 + max(i64(read_i32_be(data, at + 1)), 4)
        if _ends_request(letter):
            return at < len(data)
    return False
