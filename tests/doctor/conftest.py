"""The doctor sees every backend, so its tests have a server of their own, which each leaves empty."""

from contextlib import ExitStack

import pytest

from pgweir.lab.servers import Postgres
from tests.doctor.clinic import Clinic, until


@pytest.fixture(scope="session")
def own_postgres(postgres_program):
    with Postgres(roles=["app", "alice", "monitor", "plain"], databases=["app", "other"]) as server:
        server.sql("GRANT pg_monitor TO monitor")
        server.sql("CREATE TABLE fares AS SELECT 1 AS id, 0 AS cents; GRANT ALL ON fares TO PUBLIC", dbname="app")
        yield server


@pytest.fixture
def clinic(own_postgres, pgbouncer_program):
    with ExitStack() as started:
        yield Clinic(own_postgres, started)
    others = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    until(lambda: not own_postgres.sql(f"SELECT pg_terminate_backend(pid) {others}"))


@pytest.fixture
def make_clinic(make_postgres, pgbouncer_program):
    """Around a private server, with the arguments of `Postgres`."""

    def make(settings=None, **options):
        server = make_postgres(settings, roles=["app", "monitor"], **options)
        server.sql("GRANT pg_monitor TO monitor")
        return Clinic(server, started)

    with ExitStack() as started:
        yield make
