"""What a server still owes its client. It may go to another client only when that is nothing.

Counting Sync and ReadyForQuery is not enough: after an error PostgreSQL skips to the next Sync, and during
COPY FROM STDIN it ignores Sync. So every request is noted, in one byte, and struck off by its last reply.
"""

from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64, u8

NOTHING: Final = 0
COPY_END: Final = 1
"""CopyDone or CopyFail. It has no reply, but shows which Syncs the server will ignore."""
SYNC: Final = 2
QUERY: Final = 3
BIND: Final = 4
DESCRIBE: Final = 5
EXECUTE: Final = 6
PARSE: Final = 7
CLOSE: Final = 8
# The proxy's own, whose replies the client must not see.
HIDDEN_PARSE: Final = 9
HIDDEN_CLOSE: Final = 10
# These each have an entry in `Statements`, to be undone if the server does not carry them out.
PREPARE: Final = 11
HIDDEN_PREPARE: Final = 12
PREPARED_ALREADY: Final = 13
"""A Close that stands in for a client's Parse, so that the server keeps its reply in order or skips it."""
EVICT: Final = 14

_COMPACT_AT: Final = 4096


@final
class Replies:
    def __init__(self) -> None:
        self._requests = BytesWriter()
        self._head: i64 = 0
        self.unsynced = False
        """An extended query has begun, and no Sync has been sent to end it."""
        self.skipping = False
        """The server has failed a request, and ignores all others until a Sync that has not been sent yet."""
        self.doubtful = False
        """A COPY failed, and there is no telling whether it had consumed a Sync."""
        self.syncs: i64 = 0
        """How many have been sent. An error undoes nothing that is sent after the next one."""
        self._copying = False
        self._swallowed = False

    @property
    def owed(self) -> bool:
        return len(self._requests) > 0

    def next(self) -> u8:
        return self._requests[self._head] if len(self._requests) > 0 else NOTHING

    def expect(self, request: u8) -> None:
        self._requests.append(request)
        self.unsynced = request != QUERY

    def expect_sync(self) -> None:
        if self._copying:
            self._swallowed = True
        else:
            self._requests.append(SYNC)
            self.syncs += 1
            self.unsynced = self.skipping = False

    def end_copy(self) -> None:
        if self._copying:
            self._copying = False
        elif self.owed:
            self._requests.append(COPY_END)

    def strike(self) -> None:
        requests = self._requests
        head = self._head + 1
        while head < len(requests) and requests[head] <= COPY_END:
            head += 1
        if head >= len(requests):
            requests.truncate(0)
            head = 0
        elif head >= _COMPACT_AT and 2 * head >= len(requests):
            rest = requests.getvalue()[head:]
            requests.truncate(0)
            requests.write(rest)
            head = 0
        self._head = head

    def completed(self) -> None:
        """A command has run to its end."""
        self._swallowed = False
        if self.next() == EXECUTE:
            self.strike()

    def ready(self) -> bool:
        """Take a ReadyForQuery, and say whether one could have been due."""
        request = self.next()
        if request in (SYNC, QUERY):
            self.strike()
            return True
        if request == NOTHING and self.doubtful:
            self.unsynced = self.skipping = False
            return True
        return False

    def begin_copy(self) -> None:
        """The server has begun to read COPY data: forget the Syncs that it will meet before the end."""
        requests = self._requests
        last = self.next()
        self._copying = True
        for index in range(self._head + 1, len(requests)):
            request = requests[index]
            if self._copying and request in (SYNC, COPY_END):
                requests[index] = NOTHING
                self._copying = request == SYNC
                self._swallowed = self._swallowed or request == SYNC
            elif request > COPY_END:
                last = request
        self.unsynced = last != SYNC and last != QUERY

    def fail(self) -> i64:
        """Take an error. Returns how many changes to prepared statements it leaves undone."""
        self.doubtful = self.doubtful or self._swallowed
        self._copying = self._swallowed = False
        undone: i64 = 0
        if self.next() > QUERY:
            while self.owed and self.next() != SYNC:
                if self.next() >= PREPARE:
                    undone += 1
                self.strike()
            if not self.owed:
                self.skipping = self.unsynced = True
        return undone
