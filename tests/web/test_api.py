"""The HTTP API. files/shop.toml has 10 replicas (13 in a rollout) of 10 connections, behind a pool of 30."""

import itertools
import json
import signal
import socket
import subprocess
import sys
import time
import tomllib
from operator import itemgetter
from pathlib import Path

import httpx
import pytest

from pgweir import examples
from pgweir.stack import InputError
from pgweir.web.workers import briefly

FIVE_USERS = {"pgbouncer": {"pool_mode": "transaction", "pairs": 5}}
LIGHT = {
    "service": {"pool": {"kind": "hikari"}, "work": {"query_time": "5ms"}, "load": {"rate": 100, "duration": "10s"}}
}
ENDLESS = {"service[0].load.rate": "400", "service[0].load.duration": "10h"}
FILES = {"start": "files"}


def controls(api, moves, **query):
    groups = api.post("evaluate", params=FILES | query, json=moves).raise_for_status().json()["controls"]
    return {control["key"]: control for group in groups for control in group["controls"]}


def run(*arguments):
    command = [sys.executable, "-m", "pgweir", *arguments, "--format", "json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)


def test_evaluate_takes_a_scenario_and_answers_with_servers_findings_and_five_layers(api):
    answer = api.post("evaluate", json=FIVE_USERS).json()
    [server] = answer["servers"]
    assert (server["claim"]["steady"], server["usable"]) == (5 * 20, 100 - 3)
    assert "server-slots-exceeded" in [finding["rule"] for finding in answer["findings"]]
    assert len(answer["layers"]) == 5


def test_evaluate_finds_what_check_finds(api, tmp_path):
    scenario = tmp_path / "five.toml"
    scenario.write_text(api.post("scenario", json=FIVE_USERS).text)
    printed, answer = run("check", scenario), api.post("evaluate", json=FIVE_USERS).json()
    for key, fields in {"servers": ("name", "usable", "claim", "complete"), "findings": ("rule", "message")}.items():
        assert list(map(itemgetter(*fields), answer[key])) == list(map(itemgetter(*fields), printed[key]))


def test_simulate_answers_as_the_command_does(api, tmp_path):
    scenario = tmp_path / "light.toml"
    scenario.write_text(api.post("scenario", json=LIGHT).text)
    answer = api.post("simulate", params={"seed": 7}, json=LIGHT).json()
    assert answer["summary"] == run("simulate", scenario, "--seed", "7")["summary"]
    assert answer["summary"]["requests"] == pytest.approx(100 * 10, rel=0.15)


def test_values_keep_their_origin_until_they_are_moved(api):
    after = controls(api, {"pgbouncer[0].max_client_conn": "300"})
    assert after["pgbouncer[0].default_pool_size"]["origin"] == "pgbouncer.ini:8"
    assert after["pgbouncer[0].default_pool_size"]["default"] == "20"
    assert after["pgbouncer[0].query_wait_timeout"]["origin"] == "PgBouncer 1.26 default"
    assert after["pgbouncer[0].max_client_conn"]["origin"] == "moved here"


def test_an_emptied_value_that_has_no_default_is_unknown_not_guessed(api):
    answer = api.post("evaluate", params=FILES, json={"pgbouncer": "false", "service[0].pool.max_size": ""}).json()
    assert not answer["servers"][0]["complete"]


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("service[0].pool.max_size", "0", "whole number from 1"),
        ("service[0].pool.max_size", "1e999", "whole number from 1"),
        ("service[0].pool.max_size", "[" * 5000, "whole number from 1"),
        ("service[0].work.query_time", "45", "duration with a unit"),
        ("service[0].pool.min_size", "11", "above max_size"),
        ("service[0].via", "elsewhere", "one of postgres, pgbouncer"),
        ("service[7].replicas", "1", "not a setting"),
        ("sources", "pgbouncer.ini", "not a setting"),
        ("pgbouncer", "perhaps", "expected true"),
        ("pgbouncer[1].name", "postgres", "no pooler or server has"),
        ("pgbouncer[0].users.batch.size", "1", "not a setting"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_move_is_refused_with_its_key(api, key, text, cause):
    response = api.post("evaluate", params=FILES, json={key: text})
    assert response.status_code == 422
    assert response.json()["error"]["key"] == key
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize("route", ["evaluate", "simulate", "plan", "scenario"])
@pytest.mark.parametrize("body", [b"", b"[]", b'{"a": "\xff"}', b'{"a":' + b"[" * 100_000, b'{"postgres": 1}'], ids=len)
def test_a_body_that_is_no_scenario_is_refused(api, route, body):
    response = api.post(route, content=body)
    assert response.status_code == 422
    assert response.json()["error"]["message"]


def test_no_file_is_read_because_a_request_names_it(api):
    assert api.post("evaluate", json={"sources": ["pgbouncer.ini"]}).json()["error"]["key"] == "sources"
    assert api.post("evaluate", params={"start": "shop.toml"}, json={}).json()["error"]["key"] == "start"
    assert api.get(api.base_url.join("/static/%2e%2e/app.py")).status_code == 404


@pytest.mark.parametrize(("name", "text"), [("seed", "-1"), ("seed", "one"), ("headroom", "11"), ("headroom", "NaN")])
def test_a_bad_parameter_is_refused_by_name(api, name, text):
    assert api.post("plan", params=FILES | {name: text}, json={}).json()["error"]["key"] == name


def test_the_plan_of_an_example_leaves_a_file_of_the_same_name_alone(explorer, tmp_path):
    examples.copy_out("two-queues", tmp_path)
    with explorer(folder=tmp_path) as process:
        url = f"{process.url}api/plan?start=two-queues"
        plan = httpx.post(url, json={"service[0].load.duration": "3s"}, trust_env=False, timeout=90).json()
    assert plan["snippets"]
    assert not plan["diff"]


def test_a_password_in_the_files_reaches_no_answer(api, url):
    answers = [
        api.get(url),
        *(api.post(route, params=FILES, json={}) for route in ("evaluate", "scenario", "simulate", "plan")),
    ]
    assert not any("hunter2" in answer.raise_for_status().text for answer in answers)


def test_the_download_is_the_moved_stack_and_needs_no_sources(api):
    tables = tomllib.loads(api.post("scenario", params=FILES, json={"service[0].replicas": "11"}).text)
    assert (tables["service"][0]["replicas"], tables["pgbouncer"]["default_pool_size"]) == (11, 30)
    assert "sources" not in tables


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:9"}, 200),
        ({"host": "[::1]:9", "origin": "http://[::1]:9"}, 200),
        ({"host": "rebound.example"}, 403),
        ({"host": "localhost.rebound.example", "origin": "http://localhost.rebound.example"}, 403),
        ({"host": "[broken"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_only_its_own_host_and_origin_are_answered(api, headers, status):
    assert api.post("evaluate", json=FIVE_USERS, headers=headers).status_code == status


def test_a_request_that_is_too_large_is_refused(api):
    assert api.post("evaluate", json={"title": "x" * 600_000}).status_code == 413


def test_a_cascade_that_takes_too_long_is_cut_off():
    with pytest.raises(InputError, match="limit of"), briefly(0.05):
        sum(number for number in itertools.count())


def test_a_simulation_past_the_limit_is_refused(api):
    response = api.post("simulate", params=FILES, json=ENDLESS | {"service[0].load.rate": "1000000"})
    assert response.status_code == 422


def descendants(pid):
    children = [
        int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
    ]
    return {*children, *(grandchild for child in children for grandchild in descendants(child))}


def until(condition):
    while not condition():
        time.sleep(0.02)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_simulation_does_not_hold_up_the_cascade_and_ends_when_its_caller_hangs_up(explorer):
    with explorer("shop.toml") as process, httpx.Client(base_url=process.url, trust_env=False, timeout=90) as client:
        client.post("api/simulate", json=LIGHT).raise_for_status()
        request = client.build_request("POST", "api/simulate", params=FILES, json=ENDLESS)
        idle = descendants(process.pid)
        with socket.create_connection((request.url.host, request.url.port)) as caller:
            head = (
                f"POST /api/simulate?start=files HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(request.content)}"
            )
            caller.sendall(f"{head}\r\n\r\n".encode() + request.content)
            until(lambda: descendants(process.pid) - idle)
            assert client.post("api/evaluate", json=FIVE_USERS).is_success
            assert descendants(process.pid) - idle
        hung_up = time.monotonic()
        until(lambda: not descendants(process.pid) - idle)
        assert time.monotonic() - hung_up < 10


def test_it_listens_on_loopback_and_stops_cleanly_on_ctrl_c(explorer):
    with explorer() as process:
        assert process.url.startswith("http://127.0.0.1:")
        assert httpx.get(process.url, trust_env=False, timeout=90).is_success
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0


def test_a_port_that_is_taken_is_an_input_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [sys.executable, "-m", "pgweir", "explore", "--no-browser", "--port", str(taken.getsockname()[1])]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "already in use" in done.stderr
