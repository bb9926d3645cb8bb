from contextlib import ExitStack

import pytest

from tests.proxy.rig import Proxy


@pytest.fixture
def make_proxy(postgres):
    """Starts private proxies, in front of the shared server unless another is given."""
    with ExitStack() as started:
        yield lambda settings=None, server=postgres, **options: started.enter_context(
            Proxy(server, settings, **options)
        )


@pytest.fixture(scope="module")
def proxy(postgres):
    """Shared by one file's tests. Each entry leads to the database `app`."""
    entries = {
        "app": "pool_size=3",
        "single": "pool_size=1",
        "session": "pool_size=1 pool_mode=session",
        "statement": "pool_mode=statement",
    }
    with Proxy(postgres, databases={name: f"dbname=app {entry}" for name, entry in entries.items()}) as started:
        yield started
