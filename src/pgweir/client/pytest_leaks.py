"""Fails the test that leaks a connection. Every pool is watched from its first acquire, with no change to the suite."""

import gc
from collections.abc import Generator
from functools import wraps
from typing import Any, Final

import asyncpg  # type: ignore[import-untyped]
import psycopg_pool
import pytest
import sqlalchemy

from pgweir.client import tracker
from pgweir.client.adapters import watch_of
from pgweir.client.engine.ledger import Claim
from pgweir.client.reports import Kind
from pgweir.client.tracker import Watch
from pgweir.client.watching import attach

_ACQUIRES: Final = (
    (sqlalchemy.Pool, "connect"),
    (psycopg_pool.ConnectionPool, "getconn"),
    (psycopg_pool.AsyncConnectionPool, "getconn"),
    (asyncpg.Pool, "_acquire"),
)
_FRAMES: Final = 30
_EXCUSED: Final = pytest.StashKey[bool]()


class LeakGuard:
    def __init__(self, config: pytest.Config) -> None:
        self._recent: list[Watch] = []
        """Kept for the length of a test, or a pool that it drops would take the evidence along."""
        self._excused: set[Claim] = set()
        self._collected: list[tuple[Watch, Claim]] = []
        patches = pytest.MonkeyPatch()
        config.add_cleanup(patches.undo)
        for kind, method in _ACQUIRES:
            patches.setattr(kind, method, _watched_from_first_use(getattr(kind, method), method))
        for watch in list(tracker.watches):
            self._adopt(watch)
        tracker.observers.append(self._adopt)
        config.add_cleanup(lambda: tracker.observers.remove(self._adopt))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, object, object]:
        self._recent.clear()
        self._excused = {hold for _, hold in self._out()}
        self._collected.clear()
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, object, object]:
        """A fixture that outlives the test may keep its connections."""
        if fixturedef.scope == "function":
            return (yield)
        before = {hold for _, hold in self._out()}
        try:
            return (yield)
        finally:
            self._excused |= {hold for _, hold in self._out()} - before

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """What nothing refers to any more fails the test. What a fixture may yet return is judged after teardown."""
        report = yield
        if not report.passed or hasattr(report, "wasxfail"):
            # Its traceback keeps its variables alive, and its own failure says more than the leak that follows.
            item.stash[_EXCUSED] = True
        if report.when == "setup" or _EXCUSED in item.stash or item.get_closest_marker("pgweir_allow_leaks"):
            return report
        if leaks := self._leaks(certain_only=report.when == "call"):
            report.outcome = "failed"
            report.longrepr = "\n\n".join(leaks)
        return report

    def _adopt(self, watch: Watch) -> None:
        self._recent.append(watch)
        watch.ledger.depth = _FRAMES
        watch.ledger.on_collected.append(lambda hold: self._collected.append((watch, hold)))

    def _out(self) -> list[tuple[Watch, Claim]]:
        return [(watch, hold) for watch in list(tracker.watches) for hold in watch.look().holds]

    def _leaks(self, certain_only: bool) -> list[str]:
        if any(hold not in self._excused for _, hold in self._out()):
            gc.collect()
        texts: dict[object, str] = {}
        for watch, hold in (*self._collected, *self._out()):
            look = watch.look()
            if hold not in self._excused and (look.is_lost(hold) or not certain_only):
                self._excused.add(hold)
                texts.setdefault((watch, tuple(hold.trail)), str(look.report(hold, Kind.LEAK)))
        return list(texts.values())


def _watched_from_first_use(acquire: Any, method: str) -> Any:
    @wraps(acquire)
    def first_use(pool: object, *args: object, **options: object) -> object:
        if watch_of(pool):
            return acquire(pool, *args, **options)
        attach(pool)
        return getattr(pool, method)(*args, **options)

    return first_use
