"""A connection to PostgreSQL that has logged in: its replies, and when it is free for another client.

It passes from one client to the next only if it is outside a transaction, owes no reply, and both directions are
between messages. In any other state it is closed.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, final

from librt.strings import BytesWriter, read_i32_be
from mypy_extensions import i64

from pgweir.core.parts import Conn, State
from pgweir.proxy.engine import replies as owed
from pgweir.proxy.engine.channel import Channel
from pgweir.proxy.engine.parameters import UNKNOWN, Values, assignments
from pgweir.proxy.engine.prepared import Statements
from pgweir.proxy.engine.replies import Replies
from pgweir.proxy.engine.route import SESSION, STATEMENT, Route
from pgweir.proxy.engine.wire import HEADER, ProtocolError, columns, decode, fields, message, parameter_statuses, query
from pgweir.stack.errors import SERVER_CRASHED, TRANSACTION_BLOCK

if TYPE_CHECKING:
    from socket import socket

    from pgweir.proxy.backend import Origin
    from pgweir.proxy.engine.client import Client
    from pgweir.proxy.engine.relay import Relay

_MAX_KEPT: Final = 4 << 20
"""The largest message that is read and not just passed on, and the most rows' worth that a chore keeps."""
_PARSE_COMPLETE: Final = message(b"1")
_UNEXPECTED: Final = "unexpected packet from server"


@final
class Chore:
    """A query of the proxy's own. No client sees its replies."""

    def __init__(self, done: Callable[[Chore], object]) -> None:
        self.done = done
        self.rows: list[list[str | None]] = []
        self.error = ""
        self.code = ""
        self.size: i64 = 0


@final
class Server(Channel):
    def __init__(self, relay: Relay, sock: socket, number: int, route: Route, conn: Conn, origin: Origin) -> None:
        super().__init__(relay, sock, number)
        self.hub = relay
        self.route = route
        self.conn = conn
        self.client: Client | None = None
        self.replies = Replies()
        self.in_transaction = False
        self.has_unnamed = False
        """Its unnamed statement is the present client's."""
        self.values: Values = {}
        self.chore: Chore | None = None
        self.errand: Callable[[Server], object] | None = None
        """Starts a chore before the next client is served."""
        self.cancels: i64 = 0
        """Cancel requests on their way. They would hit whatever it ran next."""
        self.linked_us: i64 = 0
        self.torn = False
        """Its last client went in the middle of a message, so nothing more may be sent."""
        self._returning = False
        self.statements = Statements(self.replies)
        self.reported: set[str] = set()
        self.farewell = ""
        """Why it is being closed. From then on, what it sends is dropped."""
        self.origin = origin

    @property
    def is_clean(self) -> bool:
        replies = self.replies
        return not (self.in_transaction or replies.owed or replies.unsynced) and self.remaining == 0

    # Coming and going of clients.

    def attach(self, client: Client) -> bool:
        """Whether the client can go ahead. If not, it is resumed when it can."""
        self.client = client
        self.linked_us = self.hub.now_us
        self.has_unnamed = False
        return self._is_set_up(client)

    def release_if_done(self, client: Client) -> None:
        if self.is_clean and self.route.mode != SESSION and client.remaining == 0 and self.inbox is None:
            client.finish(self.route, True)
            self._detach()
            self.give_back()

    def abandon(self) -> None:
        """Its client has gone."""
        self._detach()
        if self.is_clean and not self.torn:
            self.give_back()
        else:
            self.close("client disconnect while server was not ready")

    def give_back(self) -> None:
        conn = self.conn
        self._returning = self.cancels > 0 or self.chore is not None
        if self._returning or conn.state is not State.BUSY:
            return
        if self.replies.doubtful or self.backlog is not None:
            self.close("server state is uncertain")
        elif self.route.resets:
            conn.pool.reset(conn, self.hub.now_us)
        else:
            conn.pool.release(conn, self.hub.now_us)

    def close(self, reason: str, client_reason: str = "") -> None:
        """Take it out of its pool, which then has it closed. Its client goes with it."""
        if len(self.farewell) > 0:
            return
        self.farewell = reason
        client, chore = self.client, self.chore
        self.chore = None
        if self.conn.state is State.OPENING:
            self.hang_up()
        else:
            self.conn.pool.discard(self.conn, self.hub.now_us)
        if client is not None:
            between_messages = self.remaining == 0
            self._detach()
            if client.waiting and len(client_reason) == 0:
                client.requeue()
            else:
                client.close(client_reason or reason, between_messages)
        if chore is not None:
            chore.error = chore.error or reason
            chore.done(chore)
        self.tell()

    def _detach(self) -> None:
        client = self.client
        if client is not None:
            self.torn = client.remaining > 0
            client.server = None
            self.client = None
        self.set_reading(True)

    # Events.

    def relay(self, data: bytes) -> None:
        if len(self.farewell) > 0:
            return
        if self.inbox is not None:
            if self.keep(data) < self.needed:
                return
            data = self.take()
        client = self.client
        if client is None or client.waiting:
            self._overhear(data)
        else:
            self._forward(data, client)

    def regulate(self) -> None:
        client = self.client
        if client is not None:
            client.regulate()

    def lost(self) -> None:
        self.hang_up()
        if not self.talking:
            self.close(SERVER_CRASHED)

    def failed(self, error: Exception) -> None:
        reason = self.hub.proxy.describe(error)
        self.close(reason, reason)

    # Replies to a client.

    def _forward(self, data: bytes, client: Client) -> None:
        replies = self.replies
        size: i64 = len(data)
        at = self.remaining
        out: BytesWriter | None = None
        copied: i64 = 0
        answered = False
        self.needed = HEADER
        while at + HEADER <= size:
            letter: i64 = data[at]
            if _is_row(letter):
                at = _after_rows(data, at)
                continue
            self.stream_us = self.hub.now_us
            end = _end_of(data, at)
            if end > size and _is_read(letter):
                self._await(end - at)
                break
            if letter == ord("Z"):
                if end != at + HEADER + 1 or not replies.ready():
                    raise ProtocolError(_UNEXPECTED)
                self.in_transaction = data[at + HEADER] != ord("I")
                answered = True
                if self.in_transaction and self.route.mode == STATEMENT:
                    self.remaining = 0
                    client.send((b"" if out is None else out.getvalue()) + data[copied:at])
                    self.close(TRANSACTION_BLOCK)
                    return
            elif (substitute := self._note(letter, data, at, end, client)) is not None:
                if out is None:
                    out = BytesWriter()
                out.write(data[copied:at])
                out.write(substitute)
                copied = end
            at = end
        self.remaining = max(at - size, 0)
        if at < size:
            self.keep(data[at:])
            data = data[:at]
        if out is not None:
            out.write(data[copied:])
            data = out.getvalue()
        if len(data) > 0:
            self.route.counters.sent += len(data)
            client.send(data)
        if replies.owed:
            self.gather_if_streaming()
        else:
            self.request_us = self.hub.now_us
            if answered and not replies.unsynced:
                client.finish(self.route, not self.in_transaction)
            self.release_if_done(client)
        client.regulate()

    def _note(self, letter: i64, data: bytes, at: i64, end: i64, client: Client) -> bytes | None:
        """Keep the books for one reply. Returns what the client gets in its place, if not the reply itself."""
        replies = self.replies
        request = replies.next()
        if letter == ord("T") or letter == ord("n"):
            if request == owed.DESCRIBE:
                replies.strike()
        elif letter == ord("C"):
            replies.completed()
            if end > at + 10 and _may_change_state(data[at + HEADER], data[at + HEADER + 2]):
                self._note_command(data[at + HEADER : end - 1], client)
        elif letter == ord("2"):
            if request != owed.BIND:
                raise ProtocolError(_UNEXPECTED)
            replies.strike()
        elif letter == ord("1") or letter == ord("3"):
            if request < owed.PARSE or end != at + HEADER:
                raise ProtocolError(_UNEXPECTED)
            replies.strike()
            if request >= owed.PREPARE:
                self.statements.done()
            if request == owed.PREPARED_ALREADY:
                return _PARSE_COMPLETE
            if request != owed.PARSE and request != owed.CLOSE and request != owed.PREPARE:
                return b""
        elif letter == ord("I") or letter == ord("s"):
            replies.completed()
        elif letter == ord("E"):
            for _ in range(replies.fail()):
                self.statements.undo(client.names)
            if self.route.mode != SESSION and request > owed.QUERY:  # A Parse may have been skipped.
                self.has_unnamed = False
        elif letter == ord("G"):
            replies.begin_copy()
        elif letter == ord("S"):
            self.note_parameter(data[at + HEADER : end], client)
        elif letter == ord("A") and self.route.mode != SESSION and not client.listens:
            return b""  # It is for whoever ran LISTEN here before.
        elif letter == ord("W"):
            raise ProtocolError("replication is not supported")
        return None

    def _note_command(self, tag: bytes, client: Client | None) -> None:
        if tag == b"LISTEN" and client is not None:
            client.listens = True
        if tag == b"DISCARD ALL" or tag == b"DEALLOCATE ALL":
            names = self.statements.deallocated()
            if client is not None:
                client.names = names
        if tag == b"DISCARD ALL" or tag == b"RESET":
            values = {name: value if name in self.reported else UNKNOWN for name, value in self.values.items()}
            self.values = self.hub.values.of(values)

    def note_parameter(self, body: bytes, client: Client | None) -> None:
        name, _, value = decode(body[:-1]).partition("\0")
        name = name.lower()
        if name in self.hub.tracked:
            self.reported.add(name)
            self.values = self.hub.values.of({**self.values, name: value})
            if client is not None:
                client.values = self.hub.values.of({**client.values, name: value})

    def _await(self, size: i64) -> None:
        if size > _MAX_KEPT:
            raise ProtocolError("packet from server is too large")
        self.needed = size

    # The proxy's own queries.

    def run(self, request: bytes, done: Callable[[Chore], object]) -> None:
        """`done` is called when the request has been answered or the connection has been lost."""
        assert self.chore is None
        self.chore = Chore(done)
        self.request_us = self.hub.now_us
        self.send(request)

    def proceed(self) -> None:
        """Do what a chore or a cancel request has held up."""
        client = self.client
        if client is None:
            if self._returning:
                self.give_back()
        elif client.waiting and self._is_set_up(client):
            try:
                client.resume()
            except Exception as error:
                client.failed(error)

    def assume(self, wanted: Values) -> None:
        """These values have been set. Where the server has reported its own spelling, that spares the next SET."""
        self.values = self.hub.values.of({**wanted, **{name: self.values[name] for name in self.reported}})

    def _is_set_up(self, client: Client) -> bool:
        errand = self.errand
        if errand is not None and self.chore is None:
            self.errand = None
            errand(self)
        if self.chore is not None:
            return False
        if client.values is self.values or client.values == self.values:
            return True
        wanted = client.values
        self.run(query(assignments(wanted, self.values)), lambda chore: self._assigned(chore, wanted))
        return False

    def _assigned(self, chore: Chore, wanted: Values) -> None:
        if len(chore.error) > 0:
            self.close("invalid server parameter", "invalid server parameter")
            return
        self.assume(wanted)
        values = self.values
        client = self.client
        if client is not None:
            client.values = self.values
            for name in self.route.greeting or ():
                if name.lower() in values and values[name.lower()] != wanted.get(name.lower()):
                    client.send(parameter_statuses({name: values[name.lower()]}))
        self.proceed()

    def _overhear(self, data: bytes) -> None:
        """Read what is meant for no client: the replies to a chore, or news of an idle server."""
        chore, finished = self.chore, False
        at: i64 = 0
        self.needed = HEADER
        while at + HEADER <= len(data):
            letter: i64 = data[at]
            end = _end_of(data, at)
            if end > len(data):
                self._await(end - at)
                break
            body = data[at + HEADER : end]
            at = end
            if letter == ord("S"):
                self.note_parameter(body, None)
            elif letter == ord("N") or letter == ord("A"):
                pass
            elif chore is None or finished:
                raise ProtocolError(fields(body).get("M", "") if letter == ord("E") else _UNEXPECTED)
            elif letter == ord("E"):
                error = fields(body)
                chore.error, chore.code = error.get("M") or _UNEXPECTED, error.get("C", "")
                if error.get("V") == "FATAL":
                    self.close(chore.error)
                    return
            elif letter == ord("D") and chore.size < _MAX_KEPT:
                chore.size += len(body)
                chore.rows.append(columns(body))
            elif letter == ord("C"):
                self._note_command(body[:-1], None)
            elif letter == ord("Z"):
                if body != b"I":
                    raise ProtocolError("the proxy's own query left a transaction open")
                finished = True
        if at < len(data):
            self.keep(data[at:])
        if chore is not None and finished:
            self.chore = None
            chore.done(chore)
            self.tell()


def _end_of(data: bytes, at: i64) -> i64:
    length = i64(read_i32_be(data, at + 1))
    if length < 4:
        raise ProtocolError("bad packet header from server")
    return at + 1 + length


def _is_row(letter: i64) -> bool:
    return letter == ord("D") or letter == ord("d")


def _after_rows(data: bytes, at: i64) -> i64:
    """The one loop that runs for every row, so it touches nothing else."""
    last: i64 = len(data) - HEADER
    while at <= last and _is_row(data[at]):
        at = _end_of(data, at)
    return at


def _is_read(letter: i64) -> bool:
    """ReadyForQuery, CommandComplete, ParameterStatus and NotificationResponse are needed whole."""
    return letter == ord("Z") or letter == ord("C") or letter == ord("S") or letter == ord("A")


def _may_change_state(first: i64, third: i64) -> bool:
    """Whether a command tag can be DISCARD, DEALLOCATE, RESET or LISTEN, without copying SELECT or DELETE."""
    return (third == ord("S") and first != ord("I")) or (first == ord("D") and third == ord("A"))
