import msgspec
import pytest

from pgweir import examples
from pgweir.analysis import budgets
from pgweir.planning import plan
from pgweir.readers.load import stack_from_tables
from pgweir.readers.scenario_writer import to_tables
from pgweir.stack import Service, Stack, unknown
from pgweir.web import jobs
from pgweir.web.controls import controls, focus_on
from pgweir.web.gallery import starts
from pgweir.web.moves import moved, moves_between


def at_hand(stack, focus=""):
    groups = controls(stack, focus_on(stack, focus))
    return {control.label: control for group in groups for control in group.controls if control.label}


@pytest.mark.parametrize("example", examples.catalog(), ids=lambda example: example.name)
def test_every_control_accepts_the_text_that_it_shows_and_the_ends_of_its_slider(example):
    stack = examples.load(example.name)
    for group in controls(stack, focus_on(stack, "")):
        for control in group.controls:
            if control.basis == "given":
                after = to_tables(moved(stack, {control.key: control.text}))
                assert after == to_tables(stack) or control.name in ("max_replicas", "max_size"), control.key
            for stop in control.stops[:1] + control.stops[-1:]:
                after = moved(stack, {control.key: stop})
                assert at_hand(after)[control.label].text == stop or "peak" in control.label


def test_a_slider_takes_along_the_settings_that_would_contradict_it():
    work = {"query_time": "10ms", "distribution": "lognormal", "query_p99": "50ms"}
    stack = stack_from_tables({"service": {"max_replicas": 4, "pool": {"max_size": 8, "min_size": 6}, "work": work}})
    moves = {"service[0].replicas": "9", "service[0].pool.max_size": "3", "service[0].work.query_time": "100ms"}
    [service] = moved(stack, moves).services
    assert (service.max_replicas.value, service.pool.min_size.value, service.work.query_p99.value) == (9, 3, 0.5)


def test_the_pool_size_control_moves_the_setting_that_is_in_force():
    pooler = {"databases": {"a.b": {"pool_size": 7}, "*": {}}, "users": {"batch": {"pool_size": 2}}}
    services = [{"name": "one", "database": "a.b"}, {"name": "two", "user": "batch"}, {"name": "three"}]
    stack = stack_from_tables({"pgbouncer": pooler, "service": services})
    keys = [at_hand(stack, service["name"])["Pool size"].key for service in services]
    assert keys == [
        f"pgbouncer[0].{key}" for key in ("databases.a.b.pool_size", "users.batch.pool_size", "default_pool_size")
    ]
    assert moved(stack, {keys[0]: "9"}).poolers[0].rules_for("a.b", "app").pool_size.value == 9


def test_a_pooler_that_is_put_in_or_taken_out_leaves_each_service_on_its_server():
    servers = [{"name": "east"}, {"name": "west"}]
    direct = stack_from_tables(
        {"postgres": servers, "service": [{"name": "a", "via": "west"}, {"name": "b", "via": "east"}]}
    )
    pooled = moved(direct, {"pgbouncer": "true"})
    assert [pooled.server_of(pooled.target_of(service)).name for service in pooled.services] == ["west", "east"]
    again = moved(pooled, {"pgbouncer": "false"})
    assert [again.target_of(service).name for service in again.services] == ["west", "east"]


def test_a_server_that_is_added_takes_what_had_nowhere_to_go():
    stack = Stack.of(services=[Service.of("api", via=unknown("", "the host is a secret"))])
    for moves in ({"postgres": "true"}, {"postgres": "true", "pgbouncer": "true"}):
        after = moved(stack, moves | {"service[0].pool.kind": "hikari"})
        assert [budget.claim.steady for budget in budgets(after)] == [10]


def test_the_moves_of_a_plan_make_its_stack_with_a_new_pooler_and_an_entry_for_each_user():
    def service(name, rate):
        work, load = {"query_time": "50ms"}, {"rate": rate, "duration": "3s"}
        return {"name": name, "user": name, "max_replicas": 200, "pool": {"kind": "pgx"}, "work": work, "load": load}

    stack = stack_from_tables({"service": [service("a.b", 20), service("c", 200)], "goal": {"p99": "2s"}})
    planned = plan(stack).stack
    assert planned.poolers[0].users
    assert to_tables(moved(stack, moves_between(stack, planned))) == to_tables(planned)


def test_the_page_opens_on_the_service_whose_pool_is_fullest():
    services = [
        {"name": name, "user": name, "work": {"query_time": "100ms"}, "load": {"rate": rate}}
        for name, rate in (("calm", 10), ("swamped", 300), ("busy", 150))
    ]
    stack = stack_from_tables({"pgbouncer": {"pool_mode": "transaction"}, "service": services})
    assert starts([stack])["files"][0].focus == "swamped"


def test_a_quick_simulation_is_the_first_part_of_a_long_run_and_says_so(monkeypatch):
    monkeypatch.setattr(jobs, "QUICK_TRANSACTIONS", 4000)
    stages = [{"duration": "10s", "rate": 100}, {"duration": "100s", "rate": 300, "ramp": True}, {"duration": "1h"}]
    load = {"stages": stages, "rollout_at": "200s"}
    stack = stack_from_tables({"service": {"pool": {"kind": "hikari"}, "work": {"query_time": "1ms"}, "load": load}})
    result = msgspec.json.decode(jobs.simulation(stack, 1, quick=True))
    # The budget allows 10 s at 100 and 10 s at the ramp's peak of 300, in which it climbs only from 100 to 120.
    assert (result["duration_s"], result["cut_from_s"]) == (20, 3710)
    assert result["summary"]["requests"] == pytest.approx(10 * 100 + 10 * 110, rel=0.1)
