"""What the client's tests share. A test that is a coroutine runs in an event loop of its own."""

import asyncio
import inspect
import logging
import os
import signal
import sys
import time
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from pgweir.lab.servers import password_of


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if inspect.iscoroutinefunction(test):
        pyfuncitem.obj = lambda **fixtures: asyncio.run(test(**fixtures))
    try:
        return (yield)
    finally:
        pyfuncitem.obj = test


@pytest.fixture
def eventually():
    async def wait(condition, seconds=20):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, "it never came true"
            await asyncio.sleep(0.005)
        return value

    return wait


@pytest.fixture
def eager_switching():
    """Threads take turns far more often than usual, which brings races out."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


@pytest.fixture
def logged(caplog):
    """The messages on the "pgweir" logger so far, at one level. An error that the tracker swallowed fails the test."""
    caplog.set_level(logging.DEBUG, "pgweir")
    yield lambda level=logging.WARNING: [
        record.getMessage() for record in caplog.records if record.name == "pgweir" and record.levelno == level
    ]
    assert not [record.exc_text for record in caplog.get_records("call") if record.name == "pgweir" and record.exc_info]


@pytest.fixture
def app(postgres):
    """An address with an application name of this test's own, by which the server finds its backends."""
    name = f"test-{uuid.uuid4().hex}"
    backends = "FROM pg_stat_activity WHERE application_name = %s"
    return SimpleNamespace(
        url=f"{postgres.url()}?application_name={name}",
        password=password_of("app"),
        frozen=_frozen,
        backends=lambda: {pid for (pid,) in postgres.sql(f"SELECT pid {backends}", [name])},
        states=lambda: [state for (state,) in postgres.sql(f"SELECT state {backends}", [name])],
        kill=lambda: postgres.sql(f"SELECT pg_terminate_backend(pid, 5000) {backends}", [name]),
    )


@contextmanager
def _frozen(pid):
    """A backend that answers nothing, as behind a firewall that has forgotten the connection."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
