"""Waiting for sockets.

Nine tenths of a relay's time is the kernel's, and an event loop's transports alone cost more than the other tenth.
So the proxy polls its sockets itself, and asyncio's loop runs in between, whenever it has something to do.
"""

import select
import time
from contextlib import suppress
from typing import Any, Final, final

from mypy_extensions import i64

_EPOLL: Final = hasattr(select, "epoll")
_BATCH: Final = 256

# poll and epoll agree on these.
READABLE: Final = 0x001
WRITABLE: Final = 0x004
HUNG_UP: Final = 0x008 | 0x010 | 0x2000
ON_CHANGE: Final[int] = 0x2000 | 1 << 31 if _EPOLL else 0
"""Report hang-ups also while not reading, and each arrival only once, which spares the kernel a second look."""


class Endpoint:
    def ready(self, events: i64) -> None:
        """The events are a hint: one may have been meant for the last owner of the file descriptor."""
        raise NotImplementedError

    def failed(self, error: Exception) -> None:
        raise error


class Poller:
    def __init__(self) -> None:
        self.now_us: i64 = time.monotonic_ns() // 1000
        """Read once for each batch of events."""
        self.interrupted = False
        """Set to make `run` return after the present batch."""
        self._kernel: Any = select.epoll() if _EPOLL else select.poll()
        self._poll: Any = self._kernel.poll
        self._endpoints: list[Endpoint | None] = []

    def add(self, fd: int, events: int, endpoint: Endpoint) -> None:
        while len(self._endpoints) <= fd:
            self._endpoints.append(None)
        self._kernel.register(fd, events)
        self._endpoints[fd] = endpoint

    def modify(self, fd: int, events: int) -> None:
        self._kernel.modify(fd, events)

    def remove(self, fd: int) -> None:
        self._endpoints[fd] = None
        with suppress(OSError):  # asyncio may have closed it first.
            self._kernel.unregister(fd)

    def settle(self) -> None:
        """Finish what an event, or other code since the last run, has set off."""

    def run(self, timeout_us: i64) -> None:
        """Serve sockets until the time is up or something interrupts."""
        self.interrupted = False
        self.now_us = time.monotonic_ns() // 1000
        until_us = self.now_us + timeout_us
        self.settle()
        poll = self._poll
        while True:
            wait_us: i64 = 0 if self.interrupted else until_us - self.now_us
            batch: list[tuple[int, int]] = poll(float(wait_us) / 1e6, _BATCH) if _EPOLL else poll(float(wait_us) / 1e3)
            self.now_us = time.monotonic_ns() // 1000
            for fd, events in batch:
                endpoint = self._endpoints[fd]
                if endpoint is not None:
                    try:
                        endpoint.ready(events)
                    except Exception as error:
                        endpoint.failed(error)
                    self.settle()
            if self.interrupted or self.now_us >= until_us:
                return


@final
class Bell(Endpoint):
    """Stands for descriptors that are not the relay's."""

    def __init__(self, poller: Poller) -> None:
        self.rung = False
        self._poller = poller

    def ready(self, events: i64) -> None:
        self.rung = self._poller.interrupted = True
