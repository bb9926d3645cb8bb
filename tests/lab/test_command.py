"""`pgweir lab`, as its users run it."""

import json
import os
import pwd
import signal
import socket
import subprocess
import sys

import pytest
import tomlkit
from click.testing import CliRunner

from pgweir.cli import main
from pgweir.lab import programs, trial
from pgweir.sim import simulate
from tests.lab.processes import descendants, running, wait_until
from tests.tables import pooler, service

pytestmark = pytest.mark.usefixtures("postgres_program", "pgbouncer_program")

CALM = service(pool={"min_size": 10}, work={"query_time": "300ms"}, load={"rate": 10, "duration": "1s"})


@pytest.fixture
def scenario(folder):
    def write(*services, **tables):
        path = folder / "scenario.toml"
        path.write_text(tomlkit.dumps({"service": list(services), **tables}))
        return str(path)

    return write


def lab(*arguments):
    return CliRunner().invoke(main, ["lab", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def without_programs(monkeypatch):
    """Hides the named programs from the search, as on a machine that lacks them."""

    def hide(*names):
        version = programs._version
        monkeypatch.setattr(programs, "_version", lambda title, path: () if title in names else version(title, path))
        for find in ("find_postgres", "find_pgbouncer"):
            monkeypatch.setattr(trial, find, getattr(programs, find).__wrapped__)

    return hide


@pytest.mark.realtime
def test_it_shows_each_stage_beside_its_prediction_and_exits_0(scenario, folder, postgres_program):
    ramp = CALM | {"load": {"stages": [{"duration": "60s", "rate": 5}, {"duration": "60s", "rate": 12}]}}
    done = lab(scenario(ramp), "--duration", "2s", "--html", folder / "report.html")
    assert done.exit_code == 0, done.output
    for part in ("0-1 s", "1-2 s", "whole run", "predicted  measured", str(postgres_program), "agree:"):
        assert part in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80
    data = json.loads((folder / "report.html").read_text().partition('id="data">')[2].partition("</script>")[0])
    assert data["measured"]["summary"]["requests"] == data["result"]["summary"]["requests"] > 0


def test_json_is_one_document_with_both_summaries_for_the_versions_found(scenario, pgbouncer_program):
    found = json.loads(lab(scenario(CALM, pgbouncer=pooler(version="1.18")), "--format", "json").stdout)
    keys = {"requests", "failed", "failures", "throughput_per_s", "p50_ms", "p99_ms", "peak_server_connections"}
    assert found["predicted"].keys() >= keys <= found["measured"].keys()
    assert found["measured"]["requests"] == found["predicted"]["requests"]
    assert found["measured"]["p50_ms"] >= 0.9 * 300
    assert str(pgbouncer_program) in found["programs"]
    assert "the scenario has PgBouncer 1.18" in found["notes"][0]


@pytest.mark.realtime
def test_a_wrong_model_exits_1(scenario, monkeypatch):
    monkeypatch.setattr(trial, "simulate", lambda stack, seed: simulate(trial._slowed(stack, 0.5), seed=seed))
    done = lab(scenario(CALM))
    assert (done.exit_code, "differs" in done.stdout, "disagree:" in done.stdout) == (1, True, True)


def start(path, folder, **options):
    command = [sys.executable, "-m", "pgweir", "lab", path, "--format", "json"]
    environment = os.environ | {"TMPDIR": str(folder)} | options.pop("env", {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, start_new_session=True, **pipes, **options)


def wait_for_queries(child):
    wait_until(lambda: any("app app" in line and "SELECT" in line for line in descendants(child.pid).values()))


def test_a_stalled_generator_is_named_and_its_delay_counts_as_latency(scenario, folder):
    with start(scenario(CALM | {"load": {"rate": 20, "duration": "3s"}}), folder) as child:
        wait_for_queries(child)
        child.send_signal(signal.SIGSTOP)
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(1.5)
        child.send_signal(signal.SIGCONT)
        found = json.loads(child.communicate()[0])
    assert (child.returncode, found["verdict"]) == (2, "inconclusive")
    assert "the load generator" in found["disturbances"][0]
    assert found["measured"]["requests"] == found["predicted"]["requests"]
    assert found["measured"]["p99_ms"] > 1000


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_nothing_is_left_after_ctrl_c_or_a_crash(scenario, folder, how, status):
    path = scenario(CALM | {"load": {"rate": 20, "duration": "100s"}}, pgbouncer=pooler())
    with start(path, folder, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as child:
        wait_for_queries(child)
        started = descendants(child.pid)
        assert any("pgbouncer" in command for command in started.values())
        os.killpg(child.pid, how)
        assert "Traceback" not in child.communicate()[1]
    assert child.returncode == status
    wait_until(lambda: not any(map(running, started)) and [str(each) for each in folder.iterdir()] == [path])


@pytest.mark.skipif(os.geteuid() != 0, reason="every other test runs as an ordinary user already")
def test_it_runs_as_an_ordinary_user_too(scenario, folder):
    nobody = pwd.getpwnam("nobody")
    become = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": [], "cwd": folder}
    try:
        subprocess.run([sys.executable, "-c", "import pgweir.cli"], check=True, **become)
    except PermissionError, subprocess.CalledProcessError:
        pytest.skip("only root can run this Python")
    with start(scenario(CALM, pgbouncer=pooler()), folder, **become) as child:
        assert json.loads(child.communicate()[0])["measured"]["failed"] == 0


def test_hosts_and_sql_in_the_users_files_are_never_used(scenario, folder):
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        port = theirs.getsockname()[1]
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\napp = host=127.0.0.1 port={port} connect_query='SELECT 1/0'\n"
            f"[pgbouncer]\nlisten_port = {port}\nlogfile = {folder}/theirs.log\npool_mode = transaction\n"
        )
        path = scenario(CALM | {"user": 'a "b" c'}, sources=["pgbouncer.ini"])
        with start(path, folder, env={"PGHOST": "127.0.0.1", "PGPORT": str(port)}) as child:
            assert json.loads(child.communicate()[0])["measured"]["failed"] == 0
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.accept()
    assert {path.name for path in folder.iterdir()} == {"pgbouncer.ini", "scenario.toml"}


def test_a_missing_postgres_comes_with_the_way_to_install_it(scenario, without_programs):
    without_programs("PostgreSQL")
    done = lab(scenario(CALM))
    assert (done.exit_code, "apt install postgresql" in done.stderr) == (2, True)


def test_without_pgbouncer_the_proxy_stands_in_and_that_validates_nothing(scenario, without_programs):
    without_programs("PgBouncer")
    found = json.loads(lab(scenario(CALM, pgbouncer=pooler(default_pool_size=2)), "--format", "json").stdout)
    assert (found["measured"]["failed"], found["measured"]["peak_server_connections"]) == (0, 2)
    assert found["validates"] is False
    assert found["verdict"] != "agree"
    assert "apt install pgbouncer" in found["notes"][0]


def test_a_pool_of_another_language_is_said_to_be_a_stand_in(scenario):
    found = json.loads(lab(scenario(CALM | {"pool": {"kind": "hikari"}}), "--format", "json").stdout)
    assert "not the real one (HikariCP)" in found["notes"][0]


def test_a_load_beyond_one_machine_is_refused_before_anything_starts(scenario):
    done = lab(scenario(service(load={"rate": 500})), "--scale", "100")
    assert (done.exit_code, "needs 50,000 requests/s" in done.stderr) == (2, True)
