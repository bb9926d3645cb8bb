"""The HTTP API. files/shop.toml has 10 replicas (13 in a rollout) of 10 connections, behind a pool of 30."""

import signal
import socket
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import httpx
import pytest

FIVE_USERS = {"pgbouncer": {"pool_mode": "transaction", "pairs": 5}}
LIGHT = {
    "service": {"pool": {"kind": "hikari"}, "work": {"query_time": "5ms"}, "load": {"rate": 100, "duration": "10s"}}
}
ENDLESS = {"service[0].load.rate": "400", "service[0].load.duration": "10h"}
FILES = {"start": "files"}


def controls(api, moves, **query):
    groups = api.post("evaluate", params=FILES | query, json=moves).raise_for_status().json()["controls"]
    return {control["key"]: control for group in groups for control in group["controls"]}


def test_evaluate_takes_a_scenario_and_answers_with_servers_findings_and_five_layers(api):
    answer = api.post("evaluate", json=FIVE_USERS).json()
    [server] = answer["servers"]
    assert (server["claim"]["steady"], server["usable"]) == (5 * 20, 100 - 3)
    assert "server-slots-exceeded" in [finding["rule"] for finding in answer["findings"]]
    assert len(answer["layers"]) == 5


def test_simulate_answers_as_the_command_does(api, tmp_path):
    scenario = tmp_path / "light.toml"
    scenario.write_text(api.post("scenario", json=LIGHT).text)
    command = [sys.executable, "-m", "pgweir", "simulate", scenario, "--seed", "7", "--format", "json"]
    printed = httpx.Response(200, content=subprocess.check_output(command)).json()
    answer = api.post("simulate", params={"seed": 7}, json=LIGHT).json()
    assert answer["summary"] == printed["summary"]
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


def test_a_password_in_the_files_reaches_no_answer(api, url):
    answers = [
        api.get(url),
        *(api.post(route, params=FILES, json={}) for route in ("evaluate", "scenario", "simulate")),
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
    many = api.post("evaluate", json={"service": [{"name": f"s{index}"} for index in range(6000)]})
    assert "limit" in many.json()["error"]["message"]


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
