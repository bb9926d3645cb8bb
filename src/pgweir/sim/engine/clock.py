"""Virtual time, in whole microseconds, and the events that wait for it."""

from collections.abc import Callable
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from pgweir.core.policy import FOREVER

_SLOT_BITS: Final = 22
_SLOT_MASK: Final = (1 << _SLOT_BITS) - 1
HORIZON_US: Final = 1 << 40
"""Twelve days. What is due later never happens."""


class Event:
    """Due at most once at a time: scheduling it again, or cancelling it, leaves a dead entry in the heap."""

    def __init__(self) -> None:
        self.due_us: i64 = -1

    def fire(self) -> None:
        raise NotImplementedError

    def cancel(self) -> None:
        self.due_us = -1


@final
class Call(Event):
    """An event for rare things, where a closure's cost does not matter."""

    def __init__(self, action: Callable[[], object]) -> None:
        super().__init__()
        self._action = action

    def fire(self) -> None:
        self._action()


@final
class Heap:
    """A binary heap of plain integers, each a time with the number of its event's slot in the low bits."""

    def __init__(self) -> None:
        self.first_us: i64 = FOREVER
        self._size: i64 = 0
        self._keys = vec[i64]()  # From `_size` on, the numbers of the free slots.
        self._slots = vec[Event]()

    def push(self, event: Event, time_us: i64) -> None:
        event.due_us = time_us
        if time_us >= HORIZON_US:
            return
        at = self._size
        if at == len(self._keys):
            if at > _SLOT_MASK:
                raise MemoryError
            self._keys = append(self._keys, at)
            self._slots = append(self._slots, event)
        keys = self._keys
        self._slots[keys[at]] = event
        key = time_us << _SLOT_BITS | keys[at]
        self._size = at + 1
        while at > 0 and key < keys[(at - 1) >> 1]:
            keys[at] = keys[(at - 1) >> 1]
            at = (at - 1) >> 1
        keys[at] = key
        self.first_us = min(self.first_us, time_us)

    def pop(self) -> Event:
        keys = self._keys
        slot = keys[0] & _SLOT_MASK
        size = self._size - 1
        key = keys[size]
        at: i64 = 0
        child: i64 = 1
        while child < size:
            # The old last key still stands at `size`, so the right child can be read without a test.
            child += i64(keys[child + 1] < keys[child])
            if key <= keys[child]:
                break
            keys[at] = keys[child]
            at = child
            child = 2 * at + 1
        keys[at] = key
        keys[size] = slot
        self._size = size
        self.first_us = FOREVER
        if size:
            self.first_us = keys[0] >> _SLOT_BITS
        return self._slots[slot]
