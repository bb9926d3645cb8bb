"""`Pool` and `AsyncPool`: their settings and their public face. The work is done in `engine`."""

import asyncio
import os
import weakref
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from dataclasses import replace
from itertools import count
from typing import Any, ClassVar, Final, Self

from opentelemetry.metrics import MeterProvider

from pgweir.client.engine.ledger import Claim
from pgweir.client.engine.lender import ONE_BLOCK, POLL, Lender
from pgweir.client.engine.tasks import TaskLender
from pgweir.client.engine.threads import Lease, ThreadLender
from pgweir.client.sizing import Stats
from pgweir.client.subject import Subject
from pgweir.client.tracker import Watch, require_positive
from pgweir.core.policy import FOREVER, Policy, microseconds
from pgweir.policies import app_policy
from pgweir.stack import KINDS, NEVER, AppPool

_DEFAULTS: Final = KINDS["pgweir"]
_CLOSE_TIMEOUT: Final = 5.0

_numbers: Final = count(1)
_lenders: Final[weakref.WeakKeyDictionary[object, Lender]] = weakref.WeakKeyDictionary()


class BasePool[Connect: Callable[[], Any], L: Lender]:
    _lender_class: ClassVar[Any]

    def __init__(
        self,
        connect: Connect,
        *,
        max_size: int = _DEFAULTS.max_size,
        min_idle: int = _DEFAULTS.min_size,
        acquire_timeout: float | None = _DEFAULTS.acquire_timeout,
        max_waiting: int | None = None,
        max_lifetime: float | None = _DEFAULTS.max_lifetime,
        idle_timeout: float | None = _DEFAULTS.idle_timeout,
        check_after: float | None = _DEFAULTS.checks_after,
        leak_threshold: float | None = None,
        name: str | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        """`connect` opens one connection. Times are seconds, and None means no limit."""
        if not callable(connect):
            raise TypeError("connect must be a function that opens a connection, such as lambda: psycopg.connect(dsn)")
        times = {"acquire_timeout": acquire_timeout, "max_lifetime": max_lifetime, "idle_timeout": idle_timeout}
        require_positive(**times, check_after=check_after or None, leak_threshold=leak_threshold)
        _require_count("max_size", max_size, 1)
        _require_count("min_idle", min_idle, 0)
        if max_waiting is not None:
            _require_count("max_waiting", max_waiting, 1)
        if min_idle > max_size:
            raise ValueError(f"min_idle ({min_idle}) is above max_size ({max_size})")

        limits = {setting: NEVER if seconds is None else float(seconds) for setting, seconds in times.items()}
        settings = AppPool.of(kind="pgweir", max_size=max_size, min_size=min_idle, max_waiting=max_waiting, **limits)
        check_after_us = FOREVER if check_after is None else microseconds(check_after) or -1
        policy = replace(app_policy(settings), check_after_us=check_after_us)
        self._set_up(connect, policy, settings, name, meter_provider)
        if leak_threshold is not None:
            self.watch.track(leak_threshold)

    @classmethod
    def from_policy(cls, connect: Connect, policy: Policy, *, name: str | None = None) -> Self:
        """A pool that follows any policy of `core`, such as that of another library."""
        pool = cls.__new__(cls)
        pool._set_up(connect, policy, AppPool.of(kind="pgweir", max_size=policy.max_size), name, None)
        return pool

    def _set_up(
        self,
        connect: Connect,
        policy: Policy,
        settings: AppPool,
        name: str | None,
        meter_provider: MeterProvider | None,
    ) -> None:
        self.name = name or f"pgweir-{next(_numbers)}"
        self._lender: L = self._lender_class(self.name, connect, policy)
        lender = _lenders[self] = self._lender
        subject = Subject(
            settings=lambda: settings, idle=lender.idle, asynchronous=isinstance(lender, TaskLender), keepers=1
        )
        self.watch = Watch(self.name, lender.ledger, subject, meter_provider)
        """Its leak reports, its measurements and its scenario."""
        lender.explain = self.watch.explain
        weakref.finalize(self, lender.orphan).atexit = False
        if (policy.min_idle or policy.min_size) and (isinstance(lender, ThreadLender) or asyncio._get_running_loop()):
            lender.start()

    def __repr__(self) -> str:
        return f'<pgweir.{type(self).__name__} "{self.name}"{", closed" if self.closed else ""}>'

    @property
    def closed(self) -> bool:
        return self._lender.core.stopped

    def stats(self) -> Stats:
        return self.watch.stats()


class Pool[C](BasePool[Callable[[], C], ThreadLender]):
    """A pool of DB-API connections for threads."""

    _lender_class = ThreadLender

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def connection(self, timeout: float | None = None) -> AbstractContextManager[C, None]:
        """`acquire` and `release` around a `with` block. It does not commit."""
        return Lease(self, self._lender, timeout)

    def acquire(self, timeout: float | None = None) -> C:
        """Wait for a connection for `timeout` seconds, or else for `acquire_timeout`."""
        return self._lender.acquire(timeout)  # type: ignore[no-any-return]

    def release(self, connection: C) -> None:
        """Return a connection. An open transaction is rolled back, and a broken connection is dropped."""
        self._lender.release(connection, None)

    def wait(self, timeout: float = _DEFAULTS.acquire_timeout) -> None:
        """Wait until `min_idle` connections are open, or raise `PoolTimeout` with the reason."""
        self._lender.start()
        if not self._lender.wait_until(self._lender.is_ready, timeout):
            raise self._lender.not_ready(timeout)

    def close(self, timeout: float = _CLOSE_TIMEOUT) -> None:
        """Fail all waiters, and close the idle connections. Those that are out are closed when they come back."""
        self._lender.stop()
        self._lender.wait_until(self._lender.is_quiet, timeout)
        self.watch.close()


class AsyncPool[C](BasePool[Callable[[], Awaitable[C]], TaskLender]):
    """A pool of asyncpg or psycopg connections for the tasks of one event loop. Its methods are those of `Pool`."""

    _lender_class = TaskLender

    async def __aenter__(self) -> Self:
        self._lender.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def connection(self, timeout: float | None = None) -> AbstractAsyncContextManager[C, None]:
        return _AsyncLease(self, timeout)

    async def acquire(self, timeout: float | None = None) -> C:
        claim = self._lender.ask(timeout)
        if claim.signal is not None:
            await self._turn(claim)
        return claim.deliver()  # type: ignore[no-any-return]

    async def release(self, connection: C) -> None:
        if job := self._lender.release(connection, None):
            await asyncio.wait([job])  # Unlike a plain await, this does not pass a cancellation on.

    async def wait(self, timeout: float = _DEFAULTS.acquire_timeout) -> None:
        self._lender.start()
        if not await _wait_until(self._lender.is_ready, timeout):
            raise self._lender.not_ready(timeout)

    async def close(self, timeout: float = _CLOSE_TIMEOUT) -> None:
        self._lender.stop()
        try:
            await _wait_until(self._lender.is_quiet, timeout)
        finally:
            self.watch.close()

    async def _turn(self, claim: Claim) -> None:
        try:
            await claim.signal
            self._lender.conclude(claim)
        except BaseException:
            self._lender.abandon(claim)
            raise


class _AsyncLease[C]:
    __slots__ = ("_claim", "_connection", "_pool", "_timeout")

    def __init__(self, pool: AsyncPool[C], timeout: float | None) -> None:
        self._pool = pool
        self._timeout = timeout
        self._claim: Claim | None = None

    async def __aenter__(self) -> C:
        if self._claim is not None:
            raise RuntimeError(ONE_BLOCK)
        claim = self._claim = self._pool._lender.ask(self._timeout)
        if claim.signal is not None:
            await self._pool._turn(claim)
        self._connection: C = claim.deliver()
        return self._connection

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        if job := self._pool._lender.release(self._connection, self._claim):
            await asyncio.wait([job])


async def _wait_until(done: Callable[[], bool], seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not done():
                await asyncio.sleep(POLL)
    return done()


def _require_count(name: str, value: object, least: int) -> None:
    if type(value) is not int or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def _after_fork() -> None:
    """A connection's finalizer would say goodbye on the parent's socket, so in the child none may ever run."""
    if inherited := [lender.disown() for lender in list(_lenders.values())]:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
