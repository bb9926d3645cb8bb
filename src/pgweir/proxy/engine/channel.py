"""One socket, to a client or to a server.

It starts out `talking`: what arrives is kept in the inbox for a coroutine. After the login a subclass relays it.
Memory stays bounded because whoever feeds a channel stops reading while that channel has a `backlog`.
"""

import socket
import ssl
from asyncio import Future
from contextlib import suppress
from typing import Any, Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from pgweir.proxy.engine.poller import HUNG_UP, ON_CHANGE, READABLE, WRITABLE, Endpoint, Poller
from pgweir.proxy.engine.tls import Tls

CHUNK: Final = 1 << 16

_SHORTEST_GATHER_US: Final = 100
_LONGEST_GATHER_US: Final = 1000
_SMALL_CHUNK: Final = 448
"""Python has a quicker allocator for objects of up to 512 bytes."""
_LARGE_CHUNK: Final = 4 * CHUNK
_receive: Final[Any] = socket.socket.recv
_send: Final[Any] = socket.socket.send


class Channel(Endpoint):
    def __init__(self, poller: Poller, sock: socket.socket, number: int) -> None:
        self.poller = poller
        self.fd = sock.fileno()
        self.tls: Tls | None = None
        self.backlog: bytearray | None = None
        """What the kernel has not yet taken."""
        self.inbox: BytesWriter | None = None
        """What has arrived and cannot be dealt with yet."""
        self.needed: i64 = 0
        """The size at which the inbox is worth another look."""
        self.remaining: i64 = 0
        """Bytes still to come of a message that is passing through."""
        self.stream_us = poller.now_us
        """When its present stream of rows, of a result or of a COPY, can have begun at the earliest."""
        self.writes_late = False
        """What it is sent waits for the end of the batch."""
        self.reading = True
        self.talking = True
        self.closed = False
        self.request_us = poller.now_us
        self.connect_us = poller.now_us
        self.news: Future[None] | None = None
        """Completed when there is more in the inbox, the backlog has gone, or the socket has closed."""
        self.fault = ""
        """Why TLS failed."""
        self.sock = sock
        self.number = number
        self._unsent: bytes | None = None
        self._gathering = False
        self._read_size: i64 = CHUNK
        self._recent_peak: i64 = 0
        poller.add(self.fd, READABLE | ON_CHANGE, self)

    def ready(self, events: i64) -> None:
        if events & WRITABLE:
            self._send_backlog()
        # What precedes a hang-up is read even while paused: the kernel's buffer bounds it, and it may say why.
        if self.closed or not (events & HUNG_UP or (self.reading and events & READABLE)):
            return
        size = self._read_size
        try:
            data: bytes = _receive(self.sock, size)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if len(data) == 0:
            self.lost()
            return
        self._expect_more_like(len(data))
        if len(data) == size or events & HUNG_UP:
            self._watch()  # There is more, and it would not be reported again.
        self._arrived(data)

    def relay(self, data: bytes) -> None:
        raise NotImplementedError

    def lost(self) -> None:
        """The other end has gone."""
        self.hang_up()

    def regulate(self) -> None:
        """A backlog has formed or gone."""

    def send(self, data: bytes) -> None:
        tls = self.tls
        if tls is None:
            self._transmit(data)
        elif tls.established and not self.closed:
            self._transmit(tls.encrypt(data))

    def flush(self) -> None:
        data = self._unsent
        if data is not None:
            self._unsent = None
            self._write(data)

    def gather_if_streaming(self) -> None:
        """Rows come 8 kB at a time, and to wake costs more than to copy them. So a long stream is read in larger parts.

        The last part is then late: by at most a quarter of the time that the stream has taken, and a millisecond.
        """
        alarm, patience_us = self.poller.alarm, (self.poller.now_us - self.stream_us) >> 2
        if patience_us >= _SHORTEST_GATHER_US and not self._gathering and alarm is not None:
            self._gathering = True
            self._wake_at(_LARGE_CHUNK - CHUNK)
            alarm.wake(self, min(patience_us, _LONGEST_GATHER_US))

    def woken(self) -> None:
        self._gathering = False
        self._wake_at(1)

    def start_tls(self, tls: Tls) -> None:
        """The inbox is taken to be the start of the handshake."""
        self.tls = tls
        self._arrived(self.take())

    def keep(self, data: bytes) -> i64:
        """Add to the inbox, and return its size."""
        inbox = self.inbox
        if inbox is None:
            inbox = self.inbox = BytesWriter()
        inbox.write(data)
        return len(inbox)

    def take(self) -> bytes:
        """Empty the inbox."""
        inbox = self.inbox
        self.inbox = None
        return b"" if inbox is None else inbox.getvalue()

    def set_reading(self, reading: bool) -> None:
        if reading != self.reading and not self.closed:
            self.reading = reading
            self._watch()

    def hang_up(self) -> None:
        if not self.closed:
            self.flush()
            self.closed = True
            self.backlog = None
            self.poller.remove(self.fd)
            self.sock.close()
            self.tell()

    def _expect_more_like(self, size: i64) -> None:
        self._recent_peak = max(size, self._recent_peak - (self._recent_peak >> 4))
        if size >= CHUNK // 2 and not self.talking:
            self._read_size = _LARGE_CHUNK
        else:
            self._read_size = _SMALL_CHUNK if self._recent_peak < _SMALL_CHUNK else CHUNK

    def _arrived(self, data: bytes) -> None:
        tls = self.tls
        if tls is not None:
            data = self._decrypt(tls, data)
            if self.closed:
                return
        if self.talking:
            self.set_reading(self.keep(data) <= CHUNK)
            self.tell()
        elif len(data) > 0:
            self.relay(data)

    def _decrypt(self, tls: Tls, data: bytes) -> bytes:
        try:
            data = tls.decrypt(data)
        except ssl.SSLError as error:
            self.fault = str(error)
        answer = tls.answer()
        if len(answer) > 0:
            self._transmit(answer)
        if len(self.fault) > 0:
            self.tls = None
            self.lost()
        return data

    def _transmit(self, data: bytes) -> None:
        if self.closed:
            return
        backlog, unsent = self.backlog, self._unsent
        if backlog is not None:
            backlog.extend(data)
        elif not self.writes_late:
            self._write(data)
        elif unsent is None:
            self._unsent = data
            self.poller.unflushed.append(self)
        else:
            self._unsent = unsent + data
            if len(unsent) >= CHUNK:
                self.flush()

    def _write(self, data: bytes) -> None:
        sent = self._offer(data)
        if 0 <= sent < len(data):
            self.backlog = bytearray(data[sent:])
            self._watch()
            self.regulate()

    def _offer(self, data: object) -> i64:
        """How much the kernel took; or -1 if the socket is broken, which the poller is about to report."""
        try:
            sent: i64 = _send(self.sock, data)
        except BlockingIOError:
            return 0
        except OSError:
            return -1
        return sent

    def _send_backlog(self) -> None:
        backlog = self.backlog
        if backlog is None:
            return
        sent = self._offer(backlog)
        if 0 <= sent < len(backlog):
            del backlog[:sent]
            return
        self.backlog = None
        self._watch()
        self.tell()
        self.regulate()

    def _wake_at(self, size: int) -> None:
        with suppress(OSError):  # It has closed.
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

    def _watch(self) -> None:
        events = (READABLE if self.reading else 0) | (0 if self.backlog is None else WRITABLE)
        self.poller.modify(self.fd, events | ON_CHANGE)

    def tell(self) -> None:
        news = self.news
        self.news = None
        if news is not None and not news.done():
            news.set_result(None)
