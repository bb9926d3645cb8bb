"""Stacks drawn from every declared setting, edge values included: the books must always add up."""

import random

import pytest

import pgweir
from pgweir.report import simulation
from pgweir.stack import AppPool, Autoscaler, Database, InputError, Pooler, Server, Service, User, Work
from pgweir.stack.component import Scalar
from pgweir.stack.forms import Choice, Count, Duration, Flag, Number, Release, Surge


def values(form):
    match form:
        case Count():
            return [form.least, *(min(form.least + more, form.most) for more in (1, 2, 5, 20))]
        case Duration():
            return ["1ms", "30ms", "400ms", "2s"] + ["never"] * form.never + ["0s"] * (not form.positive)
        case Number():
            return [0.01, 0.3, 1]
        case Choice():
            return form.words
        case Flag():
            return [False, True]
        case Release():
            return [f"1.{minor}" for minor in form.minors]
        case Surge():
            return [0, 1, "50%"]
    return []


def some(dice, kind, share):
    scalars = (declared for declared in kind.declarations().values() if isinstance(declared, Scalar))
    return {one.key: dice.choice(values(one.form)) for one in scalars if values(one.form) and dice.random() < share}


def any_service(dice, name):
    size = {"users": dice.choice([0, 3, 30])} if dice.random() < 0.4 else {"rate": dice.choice([0, 20, 150])}
    stages = [size | {"duration": "2s"}, {"duration": "3s", "replicas": dice.randint(1, 4)}]
    load = {"stages": stages} if dice.random() < 0.3 else size | {"duration": "5s"}
    return some(dice, Service, 0.15) | {
        "name": name,
        "user": dice.choice("ab"),
        "database": dice.choice("xy"),
        "pool": some(dice, AppPool, 0.25) | {"kind": dice.choice(values(AppPool.kind.form))},
        "work": some(dice, Work, 0.15) | {"query_time": dice.choice(["20ms", "200ms"])},
        "load": load | ({"rollout_at": "1s"} if dice.random() < 0.2 else {}),
        "autoscaler": some(dice, Autoscaler, 0.15),
    }


def any_stack(seed):
    dice = random.Random(seed)
    while True:
        services = [any_service(dice, name) for name in "stu"[: dice.randint(1, 3)]]
        tables = {"postgres": some(dice, Server, 0.2), "service": services}
        if dice.random() < 0.7:
            overrides = {"databases": {"x": some(dice, Database, 0.2), "*": {}}, "users": {"a": some(dice, User, 0.2)}}
            chosen = {key: dice.choice(values(getattr(Pooler, key).form)) for key in ("kind", "pool_mode")}
            tables["pgbouncer"] = some(dice, Pooler, 0.15) | overrides | chosen
        try:
            stack = pgweir.stack_from_tables(tables)
            return stack, pgweir.simulate(stack, max_events=3_000_000)
        except InputError as refusal:
            assert "events" not in refusal.cause, tables  # noqa: PT017 (Contradictions are drawn again.)


@pytest.mark.parametrize("seed", range(60))
def test_no_limit_is_passed_and_every_request_is_accounted_for(seed):
    stack, result = any_stack(seed)
    summary = result.summary
    assert summary.failed == sum(summary.failures.values())
    assert min(summary.failures.values(), default=1) > 0
    assert summary.requests == sum(stage.summary.requests for stage in result.stages)
    assert summary.peak_server_connections <= stack.servers[0].usable
    assert all(0 <= layer.busy <= layer.peak_open for layer in result.layers)
    assert result.bottleneck.split()[0] in simulation.text(result)
    assert pgweir.check(stack).servers[0].usable == stack.servers[0].usable
