"""Real servers for every test, and the settings that all tests share."""

import os
import shutil
import sysconfig
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from pgweir.lab.programs import MissingProgram, find_pgbouncer, find_postgres
from pgweir.lab.servers import PgBouncer, Postgres

settings.register_profile(
    "pgweir", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("pgweir")


def _lack(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def _need(find):
    try:
        return find()
    except MissingProgram as missing:
        return _lack(str(missing))


@pytest.fixture(scope="session")
def locust_program():
    found = shutil.which("locust", path=sysconfig.get_path("scripts")) or shutil.which("locust")
    return found or _lack("Locust was not found. Install it with `pip install locust`")


@pytest.fixture(scope="session")
def postgres_program():
    return _need(find_postgres)


@pytest.fixture(scope="session")
def pgbouncer_program():
    return _need(find_pgbouncer)


@pytest.fixture(scope="session")
def postgres(postgres_program):
    """Shared by one worker's tests, so leave it as it was. Roles app, alice and bob; databases app and other."""
    with Postgres({"max_connections": 300}, roles=["app", "alice", "bob"], databases=["app", "other"]) as server:
        yield server


@pytest.fixture
def make_postgres(postgres_program):
    """Starts private servers, with the arguments of `Postgres`, that end with the test."""
    with ExitStack() as started:
        yield lambda *args, **options: started.enter_context(Postgres(*args, **options))


@pytest.fixture
def make_pgbouncer(pgbouncer_program):
    """Starts private poolers, with the arguments of `PgBouncer`, that end with the test."""
    with ExitStack() as started:
        yield lambda *args, **options: started.enter_context(PgBouncer(*args, **options))
