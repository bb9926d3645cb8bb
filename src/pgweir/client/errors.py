"""What `Pool` and `AsyncPool` raise."""


class PoolError(Exception):
    """The base of the others."""


class PoolTimeout(PoolError, TimeoutError):
    """No connection came free in time."""

    refusal: BaseException | None = None
    """What the last attempt to connect raised, unless it succeeded."""


class PoolFull(PoolError):
    """`max_waiting` callers are in the queue already."""


class PoolClosed(PoolError):
    """The pool was closed before or during the wait."""


class ReleaseError(PoolError):
    """The connection is not on loan from this pool: it was released before, or belongs elsewhere."""
