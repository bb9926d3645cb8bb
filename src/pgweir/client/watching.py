"""`pgweir.watch`: a ledger for other libraries' pools.

None of them has a hook for the start of a wait or for a timeout, and those of psycopg_pool and asyncpg can only be
given to a new pool. So the pool becomes an instance of a subclass that notes each call and passes it on unchanged. Only
that one object is affected, and giving it back its class undoes it.
"""

import sys
import weakref
from collections.abc import Callable
from itertools import count
from types import FrameType
from typing import Any, Final

from opentelemetry.metrics import MeterProvider

from pgweir.client.engine.ledger import Claim, Ledger
from pgweir.client.subject import Subject
from pgweir.client.tracker import STACK_DEPTH, Watch, require_positive
from pgweir.stack import NEVER, UNLIMITED, AppPool

_numbers: Final = count(1)


def watch(
    pool: object,
    leak_threshold: float = 10,
    *,
    name: str | None = None,
    stack_depth: int = STACK_DEPTH,
    meter_provider: MeterProvider | None = None,
) -> Watch:
    """Report connections that are held for more than `leak_threshold` seconds, on the "pgweir" logger.

    `pool` is a SQLAlchemy engine or pool, a psycopg_pool or asyncpg pool, or one of ours. If it is watched already,
    that watch is given the new threshold and returned.
    """
    require_positive(leak_threshold=leak_threshold, stack_depth=stack_depth)
    found = attach(pool, name, meter_provider)
    found.track(leak_threshold, stack_depth)
    return found


def attach(target: Any, name: str | None = None, meter_provider: MeterProvider | None = None) -> Watch:
    """The pool's watch. A new one keeps the ledger, but reports nothing yet."""
    if _is(target, "pgweir.client.pool", "BasePool"):
        return target.watch  # type: ignore[no-any-return]
    pool = getattr(target, "sync_engine", target)
    if _is(pool, "sqlalchemy.engine", "Engine"):
        pool = pool.pool
    if existing := watch_of(pool):
        return existing
    if _is(pool, "sqlalchemy.pool", "Pool"):
        return _SQLAlchemy(pool, name, meter_provider).watch
    if _is(pool, "psycopg_pool.base", "BasePool"):
        return _Psycopg(pool, name or pool.name, meter_provider).watch
    if _is(pool, "asyncpg.pool", "Pool"):
        return _Asyncpg(pool, name, meter_provider).watch
    raise TypeError(
        f"expected a SQLAlchemy engine, or a psycopg_pool, asyncpg or pgweir pool, not {type(pool).__name__}"
    )


def watch_of(pool: object) -> Watch | None:
    return getattr(type(pool), "_pgweir_watch", None)


def _is(value: object, module: str, kind: str) -> bool:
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
        members = {method.__name__: method for method in self.overrides(pool)}
        members |= {"__slots__": (), "__module__": self.base.__module__, "_pgweir_watch": self.watch}
        pool.__class__ = type(self.base.__name__, (self.base,), members)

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
            pool.__class__ = self.base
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


class _SQLAlchemy(_Adapter):
    kind = "sqlalchemy"

    def overrides(self, pool: Any) -> list[Any]:
        from sqlalchemy import event

        ledger, base = self.ledger, self.base
        caller = _awaiting_frame if self.is_asynchronous(pool) else sys._getframe

        def connect(pool: Any) -> Any:
            claim = ledger.queue(caller(1))
            try:
                proxy = base.connect(pool)
            except BaseException as error:
                self.failed(claim, error)
                raise
            # The event is given the record, which unlike the connection lasts through an invalidation.
            ledger.served(claim, proxy._connection_record, proxy.dbapi_connection, proxy)
            return proxy

        def recreate(pool: Any) -> Any:
            """`engine.dispose()` makes a new pool of the same class, with the same listeners."""
            successor = base.recreate(pool)
            self.follow(successor)
            return successor

        def returned(_: object, record: Any) -> None:
            ledger.settle(record)

        # Listeners are removed by the pool that they were added to, which is thus kept until then.
        self._listening = [(pool, name, returned) for name in ("checkin", "detach")]
        for listener in self._listening:
            event.listen(*listener)
        return [connect, recreate]

    def undo(self) -> None:
        from sqlalchemy import event

        super().undo()
        while self._listening:
            event.remove(*self._listening.pop())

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
        return _is(error, "sqlalchemy.exc", "TimeoutError")


def _awaiting_frame(depth: int) -> FrameType:
    """An asynchronous engine runs its pool in a greenlet, whose stack ends before the application's coroutine."""
    greenlet = sys.modules.get("greenlet")
    parent = greenlet and greenlet.getcurrent().parent
    return (parent and parent.gr_frame) or sys._getframe(depth + 1)


class _Psycopg(_Adapter):
    """The pool forgets what it lends, and so must we: a connection that the application drops is then closed."""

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
            ledger.served(claim, id(conn), None, conn)
            return conn

        def putconn(pool: Any, conn: Any) -> Any:
            ledger.settle(id(conn))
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
            ledger.served(claim, id(conn), None, conn)
            return conn

        async def putconn(pool: Any, conn: Any) -> Any:
            ledger.settle(id(conn))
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
        return _is(pool, "psycopg_pool", "AsyncConnectionPool")

    def is_timeout(self, error: BaseException) -> bool:
        return _is(error, "psycopg_pool", "PoolTimeout")


class _Asyncpg(_Adapter):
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
