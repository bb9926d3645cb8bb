"""An asyncio event loop that spends its waiting time in the relay's poller."""

import asyncio
import select
import selectors
from collections.abc import Callable
from contextvars import Context
from typing import Any, Final

from pgweir.core.policy import microseconds
from pgweir.proxy.engine.poller import Bell, Poller

_LONGEST_S: Final = 3600


class Loop(asyncio.SelectorEventLoop):
    """The poller is interrupted when the relay gives the loop something to do."""

    def __init__(self, poller: Poller) -> None:
        self._poller = poller
        super().__init__(_Selector(poller))

    def call_soon[*Ts](
        self, callback: Callable[[*Ts], object], *args: *Ts, context: Context | None = None
    ) -> asyncio.Handle:
        self._poller.interrupted = True
        return super().call_soon(callback, *args, context=context)

    def call_at[*Ts](
        self, when: float, callback: Callable[[*Ts], object], *args: *Ts, context: Context | None = None
    ) -> asyncio.TimerHandle:
        self._poller.interrupted = True
        return super().call_at(when, callback, *args, context=context)


class _Selector(selectors.PollSelector):
    """Has the poller watch asyncio's few descriptors too, and come back when one of them is ready."""

    def __init__(self, poller: Poller) -> None:
        super().__init__()
        self._poller = poller
        self._bell = Bell(poller)

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        key = super().register(fileobj, events, data)
        reading = select.POLLIN if events & selectors.EVENT_READ else 0
        self._poller.add(key.fd, reading | (select.POLLOUT if events & selectors.EVENT_WRITE else 0), self._bell)
        return key

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        key = super().unregister(fileobj)
        self._poller.remove(key.fd)
        return key

    def modify(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        self.unregister(fileobj)
        return self.register(fileobj, events, data)

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._bell.rung = False
        self._poller.run(microseconds(_LONGEST_S if timeout is None else min(timeout, _LONGEST_S)))
        return super().select(0) if self._bell.rung else []
