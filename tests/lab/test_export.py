import ast
import csv
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from pgweir.cli import main

SERVICE = """
[[service]]
name = {name!r}
pool = {{ kind = "hikari" }}
work = {{ query_time = "10ms" }}
load = {load}
"""


@pytest.fixture
def export(tmp_path):
    def run(*options, **loads):
        scenario = tmp_path / "scenario.toml"
        scenario.write_text("[postgres]\n" + "".join(SERVICE.format(name=n, load=load) for n, load in loads.items()))
        return CliRunner().invoke(main, ["export", "locust", str(scenario), *options])

    return run


@pytest.fixture
def run_locust(locust_program, tmp_path):
    """Runs a locustfile to its end against a server of our own; gives the paths asked for, and the users over time."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(204)
            self.end_headers()

    def run(text):
        (tmp_path / "locustfile.py").write_text(text)
        host = f"http://127.0.0.1:{server.server_port}"
        subprocess.run([locust_program, "--headless", "--host", host, "--csv", "out"], cwd=tmp_path, check=True)
        with (tmp_path / "out_stats_history.csv").open() as history:
            return paths, [int(row["User Count"]) for row in csv.DictReader(history)]

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield run
        server.shutdown()


def constant(text, name):
    return next(
        ast.literal_eval(node.value)
        for node in ast.parse(text).body
        if isinstance(node, ast.Assign) and node.targets[0].id == name
    )


def test_real_locust_follows_the_stages_and_stops(export, run_locust):
    stages = '[{ duration = "3s", users = 2 }, { duration = "3s", users = 6 }]'
    text = export("--path", "/fare?km=3", api=f'{{ think_time = ["0.1s", "0.3s"], stages = {stages} }}').stdout
    paths, users = run_locust(text)
    assert [count for count in dict.fromkeys(users) if count in (2, 6)] == [2, 6]
    assert max(users) == 6
    assert set(paths) == {"/fare?km=3"}
    assert len(paths) == pytest.approx((2 + 6) * 3 / 0.2, rel=0.5)


def test_real_locust_sends_an_open_load_at_its_rate(export, run_locust):
    paths, _ = run_locust(export(api='{ rate = 40, duration = "4s" }').stdout)
    assert len(paths) == pytest.approx(40 * 4, rel=0.5)


def test_a_ramp_of_rates_becomes_a_ramp_of_users(export):
    text = export(api='{ rate = 100, stages = [{ duration = "10s" }, { duration = "5s", rate = 300, ramp = true }] }')
    assert [stage[:3] for stage in constant(text.stdout, "STAGES")] == [(10, 100, 100), (15, 100, 300)]


def test_names_and_paths_stay_text(export):
    name = '"""; import os #'
    text = export("--path", "/'); exit('", **{name: "{ users = 1 }"}).stdout
    assert constant(text, "SERVICE") == name
    assert "/'); exit('" in {node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)}


def test_one_of_several_loads_must_be_chosen(export):
    loads = {"api": "{ users = 1 }", "jobs": "{ users = 7 }"}
    refused = export(**loads)
    assert (refused.exit_code, "api, jobs with --service" in refused.stderr) == (2, True)
    assert "did you mean jobs?" in export("--service", "job", **loads).stderr
    assert constant(export("--service", "jobs", **loads).stdout, "STAGES") == [(60, 7, 7, 7)]
