"""A ledger for each of the other libraries' pools.

Only SQLAlchemy has a hook that can be added to a running pool, and none has one for the start of a wait or for a
timeout. So a method or two of the one pool object are wrapped, to note each call and pass it on unchanged.
"""

import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from types import FrameType
from typing import Any, Final

from opentelemetry.metrics import MeterProvider

from pgweir.client.engine.ledger import Claim, Ledger
from pgweir.client.subject import Subject
from pgweir.client.tracker import Watch
from pgweir.stack import NEVER, UNLIMITED, AppPool

_MARK: Final = "_pgweir_watch"
_RETURN_EVENTS: Final = ("checkin", "detach")

_numbers: Final = count(1)


def watch_of(pool: object) -> Watch | None:
    return getattr(pool, _MARK, None)


def is_a(value: object, module: str, kind: str) -> bool:
    """Without importing a library that the application does not use."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind))


class _Adapter:
    """What watching each library has in common."""

    kind: str
    keepers = 0
    closing_returns = False

    def __init__(self, pool: Any, name: str | None, meter_provider: MeterProvider | None) -> None:
        self.ledger = Ledger()
        self.base: Any = type(pool)
        self.follow(pool)
        subject = Subject(
            settings=self._settings,
            idle=lambda: 0 if (pool := self.pool()) is None else self.idle(pool),
            asynchronous=self.is_asynchronous(pool),
            keepers=self.keepers,
            closing_returns=self.closing_returns,
            undo=self.undo,
        )
        self._last_settings = self.settings(pool)
        self.watch = Watch(name or f"{self.kind}-{next(_numbers)}", self.ledger, subject, meter_provider)
        self.wrap(pool)

    def wrap(self, pool: Any) -> None:
        """By a subclass, since the pool may have no attributes of its own, or may rely on being in no cycle."""
        members = {method.__name__: method for method in self.overrides(pool)}
        members |= {"__slots__": (), "__module__": self.base.__module__, _MARK: self.watch}
        pool.__class__ = type(self.base.__name__, (self.base,), members)

    def unwrap(self, pool: Any) -> None:
        pool.__class__ = self.base

    def overrides(self, pool: Any) -> list[Any]:
        raise NotImplementedError

    def settings(self, pool: Any) -> AppPool:
        raise NotImplementedError

    def idle(self, pool: Any) -> int:
        raise NotImplementedError

    def is_asynchronous(self, pool: Any) -> bool:
        raise NotImplementedError

    def is_timeout(self, error: BaseException) -> bool:
        raise NotImplementedError

    def follow(self, pool: Any) -> None:
        """Weakly, so that a pool which the application drops is finalized as promptly as ever."""
        self.pool: Callable[[], Any] = weakref.ref(pool)

    def undo(self) -> None:
        if (pool := self.pool()) is not None:
            self.unwrap(pool)
        self.pool = lambda: None
        self.ledger.clear()

    def failed(self, claim: Claim, error: BaseException) -> None:
        if self.is_timeout(error):
            self.ledger.count_timeout()
            if note := self.watch.explain(claim):
                error.add_note(note)
        self.ledger.leave(claim)

    def _settings(self) -> AppPool:
        if (pool := self.pool()) is not None:
            self._last_settings = self.settings(pool)
        return self._last_settings


class SQLAlchemy(_Adapter):
    kind = "sqlalchemy"

    def wrap(self, pool: Any) -> None:
        from sqlalchemy import event

        ledger = self.ledger

        def returned(_: object, record: Any) -> None:
            ledger.settle(record)

        # Listeners are removed by the pool that they were added to, which is thus kept until then.
        self._first, self._returned = pool, returned
        for name in _RETURN_EVENTS:
            with _changing_listeners(name, pool):
                event.listen(pool, name, returned)
        self._wrap_methods(pool)

    def unwrap(self, pool: Any) -> None:
        from sqlalchemy import event

        for name in ("connect", "recreate", _MARK):
            delattr(pool, name)
        for name in _RETURN_EVENTS:
            with _changing_listeners(name, self._first, pool):
                event.remove(self._first, name, self._returned)

    def _wrap_methods(self, pool: Any) -> None:
        ledger, plain_connect, plain_recreate = self.ledger, pool.connect, pool.recreate
        caller = _awaiting_frame if self.is_asynchronous(pool) else sys._getframe

        def connect() -> Any:
            claim = ledger.queue(caller(1))
            try:
                proxy = plain_connect()
            except BaseException as error:
                self.failed(claim, error)
                raise
            # The event is given the record, which unlike the connection lasts through an invalidation.
            ledger.served(claim, proxy._connection_record, proxy.dbapi_connection, proxy)
            return proxy

        def recreate() -> Any:
            """`engine.dispose()` makes a new pool, with the same listeners."""
            successor = plain_recreate()
            self.follow(successor)
            self._wrap_methods(successor)
            return successor

        pool.connect, pool.recreate = connect, recreate
        setattr(pool, _MARK, self.watch)

    def settings(self, pool: Any) -> AppPool:
        if not hasattr(pool, "overflow"):  # Only a QueuePool has a limit.
            return AppPool.of(kind="none")
        return AppPool.of(
            kind=self.kind,
            max_size=UNLIMITED if pool._max_overflow < 0 else pool.size() + pool._max_overflow,
            max_idle=pool.size() or UNLIMITED,
            acquire_timeout=NEVER if pool.timeout() is None else max(pool.timeout(), 1e-6),
            max_lifetime=pool._recycle if pool._recycle >= 0 else None,
        )

    def idle(self, pool: Any) -> int:
        return pool.checkedin() if hasattr(pool, "checkedin") else 0

    def is_asynchronous(self, pool: Any) -> bool:
        return bool(pool._is_asyncio)

    def is_timeout(self, error: BaseException) -> bool:
        return is_a(error, "sqlalchemy.exc", "TimeoutError")


@contextmanager
def _changing_listeners(event: str, *pools: Any) -> Iterator[None]:
    """Listeners are kept in a deque, and a change to that raises in any thread that is going through it."""
    collections = [getattr(pool.dispatch, event).for_modify(pool.dispatch) for pool in pools]
    for collection in collections:
        collection.listeners = list(collection.listeners)
    try:
        yield
    finally:
        for collection in collections:
            collection.listeners = deque(collection.listeners)


def _awaiting_frame(depth: int) -> FrameType:
    """An asynchronous engine runs its pool in a greenlet, whose stack ends before the application's coroutine."""
    greenlet = sys.modules.get("greenlet")
    parent = greenlet and greenlet.getcurrent().parent
    return (parent and parent.gr_frame) or sys._getframe(depth + 1)


class Psycopg(_Adapter):
    """The pool forgets what it lends, so that a dropped connection is closed. We keep only its `pgconn` until then."""

    kind = "psycopg"

    def overrides(self, pool: Any) -> list[Any]:
        return self._awaited() if self.is_asynchronous(pool) else self._blocking()

    def _blocking(self) -> list[Any]:
        ledger, base = self.ledger, self.base

        def getconn(pool: Any, timeout: float | None = None) -> Any:
            claim = ledger.queue(sys._getframe(1))
            try:
                conn = base.getconn(pool, timeout)
            except BaseException as error:
                self.failed(claim, error)
                raise
            ledger.served(claim, conn.pgconn, conn.pgconn, conn)
            return conn

        def putconn(pool: Any, conn: Any) -> Any:
            ledger.settle(getattr(conn, "pgconn", None))
            return base.putconn(pool, conn)

        return [getconn, putconn]

    def _awaited(self) -> list[Any]:
        ledger, base = self.ledger, self.base

        async def getconn(pool: Any, timeout: float | None = None) -> Any:
            claim = ledger.queue(sys._getframe(1))
            try:
                conn = await base.getconn(pool, timeout)
            except BaseException as error:
                self.failed(claim, error)
                raise
            ledger.served(claim, conn.pgconn, conn.pgconn, conn)
            return conn

        async def putconn(pool: Any, conn: Any) -> Any:
            ledger.settle(getattr(conn, "pgconn", None))
            return await base.putconn(pool, conn)

        return [getconn, putconn]

    def settings(self, pool: Any) -> AppPool:
        return AppPool.of(
            kind=self.kind,
            max_size=pool.max_size or UNLIMITED,
            min_size=pool.min_size,
            acquire_timeout=max(pool.timeout, 1e-6),
            max_waiting=pool.max_waiting or None,
            max_lifetime=pool.max_lifetime,
            idle_timeout=pool.max_idle,
        )

    def idle(self, pool: Any) -> int:
        return int(pool.get_stats()["pool_available"])

    def is_asynchronous(self, pool: Any) -> bool:
        return is_a(pool, "psycopg_pool", "AsyncConnectionPool")

    def is_timeout(self, error: BaseException) -> bool:
        return is_a(error, "psycopg_pool", "PoolTimeout")


class Asyncpg(_Adapter):
    kind = "asyncpg"
    keepers = 2  # The connection and its holder each refer to the proxy.
    closing_returns = True

    def overrides(self, pool: Any) -> list[Any]:
        ledger, base = self.ledger, self.base

        async def _acquire(pool: Any, timeout: float | None) -> Any:
            """What `acquire()` awaits, in both of its forms."""
            claim = ledger.queue(sys._getframe(1))
            try:
                proxy = await base._acquire(pool, timeout)
            except BaseException as error:
                self.failed(claim, error)
                raise
            ledger.served(claim, id(proxy), proxy, None)
            return proxy

        async def release(pool: Any, connection: Any, *, timeout: float | None = None) -> Any:
            ledger.settle(id(connection))
            return await base.release(pool, connection, timeout=timeout)

        return [_acquire, release]

    def follow(self, pool: Any) -> None:
        self.pool = lambda: pool  # It takes no weak reference, and is in a cycle with its holders anyway.

    def settings(self, pool: Any) -> AppPool:
        return AppPool.of(
            kind=self.kind,
            max_size=pool.get_max_size(),
            min_size=pool.get_min_size(),
            idle_timeout=pool._max_inactive_connection_lifetime or NEVER,
        )

    def idle(self, pool: Any) -> int:
        return int(pool.get_idle_size())

    def is_asynchronous(self, pool: Any) -> bool:
        return True

    def is_timeout(self, error: BaseException) -> bool:
        return isinstance(error, TimeoutError)
