"""Waiting for sockets.

Nine tenths of a relay's time is the kernel's, and an event loop's transports alone cost more than the other tenth.
So the proxy polls its sockets itself, and asyncio's loop runs in between, whenever it has something to do.
"""

import os
import select
import sys
import time
from contextlib import suppress
from typing import Any, Final, final

from mypy_extensions import i64

_epoll: Final[Any] = getattr(select, "epoll", None)
_now_ns: Final[Any] = time.monotonic_ns
_EPOLL: Final[bool] = _epoll is not None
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

    def flush(self) -> None:
        """Called after the present batch, if the endpoint has put itself in `Poller.unflushed`."""

    def woken(self) -> None:
        """Called by an `Alarm`."""


class Poller:
    def __init__(self) -> None:
        self.now_us = _now_us()
        """Read once for each batch of events."""
        self.interrupted = False
        """Set to make `run` return after the present batch."""
        self.unflushed: list[Endpoint] = []
        """A write wakes another process, which may take the core and its caches. So replies come last, together."""
        self._kernel: Any = _epoll() if _EPOLL else select.poll()
        self._poll: Any = self._kernel.poll
        self._endpoints: list[Endpoint | None] = []
        self.alarm = Alarm(self) if _EPOLL else None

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
        self.now_us = _now_us()
        until_us = self.now_us + timeout_us
        self.settle()
        self._flush()
        poll = self._poll
        while True:
            wait_us: i64 = 0 if self.interrupted else until_us - self.now_us
            batch: list[tuple[int, int]] = poll(float(wait_us) / 1e6, _BATCH) if _EPOLL else poll(float(wait_us) / 1e3)
            self.now_us = _now_us()
            for fd, events in batch:
                endpoint = self._endpoints[fd]
                if endpoint is not None:
                    try:
                        endpoint.ready(events)
                    except Exception as error:
                        endpoint.failed(error)
                    self.settle()
            self._flush()
            if self.interrupted or self.now_us >= until_us:
                return

    def _flush(self) -> None:
        for endpoint in self.unflushed:
            endpoint.flush()
        self.unflushed.clear()


def _now_us() -> i64:
    now_ns: i64 = _now_ns()
    return now_ns // 1000


@final
class Alarm(Endpoint):
    """A timer of Linux's, for waits below the millisecond that epoll counts in. It wakes all at the earliest time."""

    def __init__(self, poller: Poller) -> None:
        self._poller = poller
        self._sleepers: list[Endpoint] = []
        self._due_us: i64 = 0
        self._fd = -1
        if sys.platform == "linux":
            self._fd = os.timerfd_create(time.CLOCK_MONOTONIC)
            poller.add(self._fd, READABLE | ON_CHANGE, self)

    def wake(self, endpoint: Endpoint, within_us: i64) -> None:
        due_us = self._poller.now_us + within_us
        if sys.platform == "linux" and (len(self._sleepers) == 0 or due_us < self._due_us):
            self._due_us = due_us
            os.timerfd_settime_ns(self._fd, initial=within_us * 1000)
        self._sleepers.append(endpoint)

    def ready(self, events: i64) -> None:
        for endpoint in self._sleepers:
            endpoint.woken()
        self._sleepers.clear()


@final
class Bell(Endpoint):
    """Stands for descriptors that are not the relay's."""

    def __init__(self, poller: Poller) -> None:
        self.rung = False
        self._poller = poller

    def ready(self, events: i64) -> None:
        self.rung = self._poller.interrupted = True
