"""Plans for generated stacks: do they pass `check`, hold on unseen seeds, and come close to an exhaustive search?

The search keeps the plan's layout and timeouts, tries every size in turn, and takes the smallest claim on the server
that meets the goal in each of ten runs.
"""

import random
from itertools import count
from typing import NamedTuple

import pgweir
from benchmarks.rows import Row, show

SEARCH_SEEDS, UNSEEN_SEEDS = range(100, 110), range(200, 220)


class Verdict(NamedTuple):
    passes_check: bool
    unseen_misses: int
    claim: int
    smallest: int


def generated(seed: int) -> pgweir.Stack:
    """Between 3 and 50 connections' worth of work, and a goal that leaves some room for waiting."""
    dice = random.Random(seed)
    query_ms, replicas = dice.choice([20, 45, 80, 150]), dice.randint(1, 8)
    distribution, tail = dice.choice([("exponential", 4.6), ("constant", 1)])
    service = {
        "replicas": replicas,
        "max_replicas": replicas * dice.randint(1, 3),
        "max_surge": "25%",
        "pool": {"kind": dice.choice(["hikari", "pgx", "psycopg", "sqlalchemy", "asyncpg"]), "max_size": 10},
        "work": {"query_time": f"{query_ms}ms", "distribution": distribution},
        "load": {"rate": round(dice.uniform(3, 50) / query_ms * 1000), "duration": "60s"},
    }
    goal = {"p99": f"{round(query_ms * (tail + dice.uniform(1, 6)))}ms", "max_failures": 0.001}
    pooler = {"pgbouncer": {"pool_mode": "transaction"}} if dice.random() < 0.5 else {}
    return pgweir.stack_from_tables({"service": [service], "goal": goal, **pooler})


def claim(stack: pgweir.Stack) -> int:
    return pgweir.check(stack).servers[0].claim.rollout


def resized(planned: pgweir.Stack, size: int) -> pgweir.Stack:
    """With `size` at the layer that faces the server. Pools in front of a pooler get all that they can use."""
    (service,) = planned.services
    most = 4 * size if planned.poolers else size
    pool = service.pool.with_(max_size=most, min_size=min(most, service.pool.min_size.value), max_idle=most)
    poolers = [pooler.with_(default_pool_size=size, max_client_conn=100_000) for pooler in planned.poolers]
    return planned.replacing(service.with_(pool=pool), *poolers)


def judge(stack: pgweir.Stack) -> Verdict:
    planned = pgweir.plan(stack).stack
    candidates = (resized(planned, size) for size in count(1))
    best = next(each for each in candidates if all(pgweir.simulate(each, seed=seed).goal_met for seed in SEARCH_SEEDS))
    misses = sum(not pgweir.simulate(planned, seed=seed).goal_met for seed in UNSEEN_SEEDS)
    return Verdict(not pgweir.check(planned).failed, misses, claim(planned), claim(best))


def measure() -> list[Row]:
    verdicts = [judge(generated(seed)) for seed in range(30)]
    passing = sum(verdict.passes_check for verdict in verdicts)
    runs = len(verdicts) * len(UNSEEN_SEEDS)
    held = runs - sum(verdict.unseen_misses for verdict in verdicts)
    close = sum(verdict.claim <= 1.1 * verdict.smallest for verdict in verdicts)
    return [
        Row("plans that pass check", passing, "of 30", target="all", met=passing == 30),
        Row("planned goals met on unseen seeds", held, f"of {runs}", target="all", met=held == runs),
        Row("plans within 10% of an exhaustive search", close, "of 30", target="all", met=close == 30),
    ]


if __name__ == "__main__":
    show(measure())
