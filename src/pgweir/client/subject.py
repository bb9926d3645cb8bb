"""What the tracker must know of the pool that it watches."""

from collections.abc import Callable

from msgspec import Struct

from pgweir.stack import AppPool


class Subject(Struct, frozen=True, kw_only=True):
    settings: Callable[[], AppPool]
    """As they are now: some pools can be resized."""
    idle: Callable[[], int]
    asynchronous: bool
    keepers: int = 0
    """References that the pool itself keeps to what it lends. With none, that is collected once it is dropped."""
    closing_returns: bool = False
    """The pool takes a closed connection back by itself."""
    undo: Callable[[], None] = lambda: None
