"""Each example shows its fault when it is simulated, and can be mended without touching its load or its server."""

import json
import shutil

import pytest
from click.testing import CliRunner

from pgweir import examples
from pgweir.analysis import check
from pgweir.analysis.layers import LAYERS
from pgweir.cli import main
from pgweir.readers.load import read_stack
from pgweir.sim import simulate
from pgweir.stack import Pooler, Severity

TRANSACTION = {"pool_mode": "transaction"}
BOUNCER = {**TRANSACTION, "max_client_conn": 500, "default_pool_size": 60}

# What each shows in a simulation (None: its description says that only the check can), and settings that mend it.
EXERCISES = {
    "fare-service": ("acquire_timeout", {"pooler": {"default_pool_size": 60}}),
    "fare-service-before": ("acquire_timeout", {"work": {"leak": 0}, "pooler": BOUNCER}),
    "fare-service-six-pods": ("refused", {"pooler": BOUNCER}),
    "three-modes": ("transaction_block", {"pooler": TRANSACTION}),
    "migration-lock": (None, {"pooler": {"pool_mode": "session"}}),
    "two-hundred-handlers": ("slow", {"pooler": {"default_pool_size": 6}}),
    "raising-pool-size": ("acquire_timeout", {"pooler": {"default_pool_size": 30}}),
    "wrong-setting-raised": ("acquire_timeout", {"pooler": {"default_pool_size": 40}}),
    "nested-acquire": ("stuck", {"pool": {"max_size": 11}}),
    "unread-result": ("stuck", {"work": {"leak": 0}}),
    "session-handlers": ("acquire_timeout", {"pooler": {**TRANSACTION, "max_client_conn": 200}}),
    "session-behind-pools": ("refused", {"pooler": {**TRANSACTION, "default_pool_size": 20}}),
    "held-through-stream": ("acquire_timeout", {"work": {"hold": "transaction"}}),
    "idle-in-transaction": ("acquire_timeout", {"work": {"hold": "transaction", "in_transaction": False}}),
    "prepared-statements": ("prepared_statement_missing", {"pooler": {"max_prepared_statements": 200}}),
    "prepared-old-pgbouncer": ("prepared_statement_exists", {"pooler": {"version": "1.24"}}),
    "prepared-cache": ("acquire_timeout", {"pooler": {"max_prepared_statements": 500}}),
    "five-users": ("refused", {"pooler": {"default_pool_size": 19}}),
    "two-queues": ("query_wait_timeout", {"pooler": {"default_pool_size": 20}}),
    "pools-per-pair": ("refused", {"pooler": {**TRANSACTION, "default_pool_size": 20, "reserve_pool_size": 0}}),
    "pooler-rollout": (None, {"pooler": {"reserve_pool_size": 20}}),
    "autoscaling": ("connect_refused", {"pool": {"min_size": 19, "max_size": 19}}),
    "hidden-migration-pool": ("refused", {"pool": {"max_size": 6}}),
    "workers-per-pod": ("connect_refused", {"pool": {"max_size": 24}}),
    "file-descriptors": (None, {"pooler": {"file_limit": 65536}}),
    "idle-timeout": ("connection_closed", {"pool": {"idle_timeout": 30}}),
    "retry-storm": (
        "refused",
        {"pooler": {"query_wait_timeout": 1}, "server": {"client_connection_check_interval": 0.1}},
    ),
}
NAMES = [example.name for example in examples.catalog()]


def mended(stack, pooler=None, server=None, pool=None, work=None):
    services = [
        one.with_(pool=one.pool.with_(**pool or {}), work=one.work.with_(**work or {})) for one in stack.services
    ]
    poolers = [(stack.poolers or [Pooler.of()])[0].with_(**pooler)] if pooler else stack.poolers
    return stack.with_(services=services, poolers=poolers, servers=[stack.servers[0].with_(**server or {})])


def faults(stack):
    return [finding.message for finding in check(stack).findings if finding.severity is not Severity.NOTE]


@pytest.mark.parametrize("name", NAMES)
def test_example_shows_its_fault(name):
    stack, symptom = examples.load(name), EXERCISES[name][0]
    assert faults(stack)
    if symptom is None:
        assert "only the check shows" in stack.description.value
        return
    result = simulate(stack)
    seen = {
        *result.summary.failures,
        *(["refused"] * result.layers[-1].refused),
        *([] if result.goal_met else ["slow"]),
    }
    assert symptom in seen
    assert result.summary.requests < 150_000


@pytest.mark.parametrize("name", NAMES)
def test_example_can_be_mended_by_its_settings(name):
    stack = mended(examples.load(name), **EXERCISES[name][1])
    assert faults(stack) == []
    assert simulate(stack).goal_misses == []


def test_the_fare_ramp_collapses_and_then_recovers():
    folder = examples.files("fare-service")[0].parent
    before, after = (simulate(read_stack(folder / f"fare-service-{step}.toml")) for step in ("before", "after"))
    assert before.stages[0].summary.failed == 0
    assert before.stages[-1].summary.failure_share > 0.05
    assert (after.summary.failed, after.goal_met) == (0, True)


def test_nested_acquire_finishes_with_nine_callers():
    stack = examples.load("nested-acquire")
    nine = stack.replacing(stack.services[0].with_(load=stack.services[0].load.with_(users=9)))
    assert (faults(nine), simulate(nine).summary.failed) == ([], 0)


def test_a_leak_fails_the_eleventh_call():
    summary = simulate(examples.load("unread-result")).summary
    assert (summary.requests, summary.failures) == (11, {"stuck": 1})


def test_every_shipped_file_belongs_to_a_listed_example_with_a_goal():
    catalog = examples.catalog()
    shipped = {path for path in catalog[0].path.parent.iterdir() if path.suffix in (".toml", ".ini")}
    assert shipped == {path for name in NAMES for path in examples.files(name)}
    assert {example.layer for example in catalog} == set(LAYERS)
    assert all(examples.load(name).goal.given for name in NAMES)


def test_examples_are_listed_and_copied_out_but_never_over_a_changed_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = CliRunner().invoke
    listing = json.loads(run(main, ["examples", "--format", "json"]).stdout)
    assert [example["name"] for example in listing["examples"]] == NAMES
    assert all(name in run(main, ["examples"]).stdout for name in NAMES[:3])
    assert [run(main, ["examples", "fare-service"]).exit_code for _ in range(2)] == [0, 0]
    assert run(main, ["check", "fare-service-after.toml"]).exit_code == 0

    shutil.copy("fare-service-after.toml", "fare-service.toml")
    refused = run(main, ["examples", "fare-service"])
    assert (refused.exit_code, "fare-service.toml: already exists" in refused.stderr) == (2, True)
    assert "did you mean five-users?" in run(main, ["examples", "five-user"]).stderr
