"""Prepared statements that follow a client from server to server.

A client's names mean nothing to a server. There, each distinct text has one name, and is prepared when it is first
needed. The books are kept as requests are sent, and put right if the server turns out to have skipped some.
"""

from collections import deque
from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64, u8

from pgweir.core.statements import StatementCache
from pgweir.proxy.engine.replies import EVICT, HIDDEN_CLOSE, PREPARED_ALREADY, Replies
from pgweir.proxy.engine.wire import ProtocolError, message

MAX_BYTES: Final = 64 << 20
"""The most that one client's statements may add up to."""
_SHARED_BYTES: Final = 16 << 20
_OVERHEAD: Final = 200


def _name(number: int) -> bytes:
    return b"PGBOUNCER_%d\0" % number


def _close(number: int) -> bytes:
    return message(b"C", b"S" + _name(number))


CLOSE_NOTHING: Final = _close(0)


@final
class Statement:
    def __init__(self, number: int, definition: bytes) -> None:
        self.number = number
        self.name = _name(number)
        self.definition = definition
        """The text and the parameter types."""


@final
class Catalog:
    """Gives equal definitions the same statement. To forget one costs only that servers prepare it again."""

    def __init__(self) -> None:
        self._statements: dict[bytes, Statement] = {}
        self._bytes: i64 = 0
        self._count = 0

    def find(self, definition: bytes) -> Statement:
        statement = self._statements.get(definition)
        if statement is None:
            if self._bytes > _SHARED_BYTES:
                self._statements.clear()
                self._bytes = 0
            self._count += 1
            self._bytes += len(definition) + _OVERHEAD
            statement = self._statements[definition] = Statement(self._count, definition)
        return statement


@final
class Names:
    """One client's statements."""

    def __init__(self) -> None:
        self.statements: dict[bytes, Statement] = {}
        self._bytes: i64 = 0

    def add(self, name: bytes, statement: Statement) -> None:
        self._bytes += len(name) + len(statement.definition) + _OVERHEAD
        if self._bytes > MAX_BYTES:
            raise ProtocolError("too many prepared statements")
        self.statements[name] = statement

    def remove(self, name: bytes) -> None:
        statement = self.statements.pop(name, None)
        if statement is not None:
            self._bytes -= len(name) + len(statement.definition) + _OVERHEAD


@final
class Change:
    """A request under way. It has a `name` if a client asked for it, and no `statement` if it closes one."""

    def __init__(self, request: u8, number: int, name: bytes, statement: Statement | None) -> None:
        self.request = request
        self.number = number
        self.name = name
        self.statement = statement
        self.syncs: i64 = 0


@final
class Statements:
    """One server's statements."""

    def __init__(self, replies: Replies) -> None:
        self.cache = StatementCache()
        self._changes: deque[Change] = deque()
        self._preparing: dict[int, Change] = {}
        """The last unanswered Parse of each statement."""
        self._replies = replies
        self._unclosed: list[int] = []

    def use(self, statement: Statement) -> bool:
        """Enter a statement in the cache, and say whether the server is sure to have it for the next request."""
        if not self.cache.use(statement.number):
            return False
        change = self._preparing.get(statement.number) if len(self._preparing) > 0 else None
        # A Parse before the last Sync can be skipped without this request being skipped too.
        return change is None or change.syncs == self._replies.syncs

    def prepare(self, out: BytesWriter, request: u8, name: bytes, statement: Statement, most: i64) -> None:
        """Write what prepares a statement that has just entered the cache, and what closes those that it displaces."""
        for number in self._unclosed:
            if not self.cache.has(number):
                self._evict(out, number)
        self._unclosed.clear()
        while (oldest := self.cache.evict(most)) is not None:
            self._evict(out, oldest)
        # After an error in a pipeline the server may have what the cache lacks, and would refuse a second Parse.
        out.write(_close(statement.number))
        self._replies.expect(HIDDEN_CLOSE)
        out.write(message(b"P", statement.name + statement.definition))
        change = self._preparing[statement.number] = Change(request, statement.number, name, statement)
        change.syncs = self._replies.syncs
        self._note(change)

    def confirm(self, out: BytesWriter, name: bytes, statement: Statement) -> None:
        """Write what answers a client's Parse of a statement that the server has."""
        out.write(CLOSE_NOTHING)
        self._note(Change(PREPARED_ALREADY, statement.number, name, statement))

    def done(self) -> Change:
        """The oldest change has been answered."""
        change = self._changes.popleft()
        if self._preparing.get(change.number) is change:
            del self._preparing[change.number]
        return change

    def undo(self, names: Names | None) -> None:
        """The oldest change has failed or been skipped."""
        change = self.done()
        if change.request == EVICT:
            self._unclosed.append(change.number)
        elif change.request != PREPARED_ALREADY and change.number not in self._preparing:
            self.cache.forget(change.number)
        if names is not None and names.statements.get(change.name) is change.statement:
            names.remove(change.name)

    def deallocated(self) -> Names:
        """The server has dropped all statements. Returns the client's names: those that it has sent since."""
        self.cache.clear()
        names = Names()
        for change in self._changes:
            statement = change.statement
            if statement is not None and len(change.name) > 0:
                names.add(change.name, statement)
        return names

    def _evict(self, out: BytesWriter, number: int) -> None:
        out.write(_close(number))
        self._note(Change(EVICT, number, b"", None))

    def _note(self, change: Change) -> None:
        self._replies.expect(change.request)
        self._changes.append(change)
