"""The HikariCP and pgxpool policies beside the real libraries: `make clients`. It needs Debian and a JDK."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.conformance.cases import callers, layers, summaries
from tests.conformance.clients.remote import RemotePool
from tests.tables import pooler, service

HERE = Path(__file__).parent
pytestmark = pytest.mark.timeout(600)
both = pytest.mark.parametrize("kind", ["hikari", "pgx"])


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    built = tmp_path_factory.mktemp("clients")
    root = Path(subprocess.check_output([HERE.parents[2] / "scripts/reference-stack", "clients"], text=True).strip())
    jars = [root / f"usr/share/java/{name}.jar" for name in ("HikariCP", "postgresql", "slf4j-api", "slf4j-nop")]
    classes = os.pathsep.join(map(str, [built, *jars]))
    subprocess.run(["javac", "-cp", classes, "-d", built, HERE / "Hikari.java"], check=True)
    go = root / "usr/lib/go"
    offline = {"GOROOT": str(go), "GOPATH": str(root / "usr/share/gocode"), "GO111MODULE": "off", "CGO_ENABLED": "0"}
    subprocess.run([go / "bin/go", "build", "-o", built, HERE / "pgx.go"], env=os.environ | offline, check=True)
    return {"hikari": ["java", "-cp", classes, "Hikari"], "pgx": [built / "pgx"]}


@pytest.fixture(autouse=True)
def real_pools(commands, monkeypatch):
    def pool_for(pool, dialer):
        return RemotePool(commands[pool.kind.value], pool, dialer)

    monkeypatch.setattr("pgweir.lab.requests.pool_for", pool_for)


@pytest.mark.parametrize(("kind", "peak"), [("hikari", 10), ("pgx", 1)])
def test_by_default_hikari_fills_its_pool_and_pgx_connects_on_demand(provoke, kind, peak):
    light = callers(1, "10ms", kind=kind)
    del light["pool"]["max_size"]
    provoke(light, peak=peak)


@pytest.mark.parametrize(("duration", "peak"), [("1s", 3), ("35s", 5)])
def test_hikari_restores_its_idle_minimum_only_when_it_keeps_house(provoke, duration, peak):
    """Three connections stay in use, two more should be idle, and the housekeeper comes every 30 s."""
    pool = {"min_size": 2, "max_size": 10}
    provoke(callers(3, duration, duration=duration, kind="hikari", pool=pool, load={"spawn_rate": 5}), peak=peak)


def test_pgxs_minimum_counts_connections_in_use_too(provoke):
    provoke(callers(3, "1s", kind="pgx", pool={"min_size": 2, "max_size": 10}, load={"spawn_rate": 5}), peak=3)


@both
def test_an_overloaded_pool_serves_and_times_out_as_predicted(provoke, kind):
    pool = {"kind": kind, "max_size": 4, "acquire_timeout": "1s"}
    work = {"query_time": "200ms"}  # Constant: in so short a run, which requests time out would move the total.
    trial = provoke(service(pool=pool, work=work, load={"rate": 30, "duration": "8s"}), causes=["acquire_timeout"])
    assert trial.whole.agrees, trial.whole.figures


@both
def test_two_queues_add_up_as_predicted(provoke, kind):
    work = {"query_time": "200ms", "distribution": "exponential"}
    busy = service(pool={"kind": kind, "max_size": 5}, work=work, load={"rate": 28, "duration": "8s"}, replicas=2)
    trial = provoke(busy, pgbouncer=pooler(default_pool_size=7), peak=7)
    assert trial.whole.agrees, trial.whole.figures


@pytest.mark.parametrize(("kind", "cause"), [("hikari", "acquire_timeout"), ("pgx", "connect_refused")])
def test_hikari_hides_a_refused_connect_and_pgx_passes_it_on(provoke, kind, cause):
    crowd = callers(4, "1.5s", "100ms", kind=kind, pool={"acquire_timeout": "300ms"}, load={"spawn_rate": 8})
    trial = provoke(crowd, postgres={"max_connections": 5}, causes=[cause], peak=2)
    assert all(server.refused for server in layers(trial, "postgres"))


@both
def test_a_leaked_connection_is_never_reclaimed(provoke, kind):
    leaking = callers(1, "10ms", kind=kind, pool={"max_size": 3, "acquire_timeout": "300ms"}, work={"leak": 1})
    assert [side.served for side in summaries(provoke(leaking, causes=["acquire_timeout"], peak=3))] == [3, 3]


@both
def test_named_statements_need_tracking(provoke, kind):
    naming = callers(8, "20ms", ["1ms", "60ms"], "2s", kind=kind, pool={"prepared_statements": True})
    provoke(naming, pgbouncer=pooler(default_pool_size=4))
    untracked = pooler(default_pool_size=4, max_prepared_statements=0)
    provoke(naming, pgbouncer=untracked, causes=["prepared_statement_exists"], perhaps=["prepared_statement_missing"])
