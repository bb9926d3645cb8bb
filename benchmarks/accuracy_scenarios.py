"""The scenarios of the accuracy run, as tables: some designed, each around one mechanism, and some drawn at random.

A queue depends on rate times query time. Most have a low rate and a long query, which leaves the machine idle enough to
keep time while several run at once.
"""

import random

type Tables = dict[str, object]

SECONDS = 30
_POOL_KEYS = ("min_size", "max_idle", "acquire_timeout")
_WORK_KEYS = (
    "distribution", "query_p99", "transactions", "transaction_block", "other_time", "hold", "in_transaction", "nested",
    "leak", "deadline", "retries", "retry_delay",
)  # fmt: skip


def _service(kind: str, size: int, query_ms: float, load: Tables, *, replicas: int = 2, **more: object) -> Tables:
    """Keys of `more` go to the pool or to the work, whichever has them, and otherwise to the service."""
    pool = {"kind": kind, "max_size": size} | {key: more.pop(key) for key in _POOL_KEYS if key in more}
    work = {"query_time": f"{query_ms:g}ms"} | {key: more.pop(key) for key in _WORK_KEYS if key in more}
    if "stages" not in load:
        load = load | {"duration": f"{SECONDS}s"}
    return {"replicas": replicas, "pool": pool, "work": work, "load": load, **more}


def _stack(*services: Tables, pgbouncer: Tables | None = None, **postgres: object) -> Tables:
    named = [{"name": f"s{index}", **service} for index, service in enumerate(services)]
    pooler = {"pgbouncer": {"pool_mode": "transaction", "max_client_conn": 2000} | pgbouncer} if pgbouncer else {}
    return {"postgres": postgres, **pooler, "service": named}


def _stages(key: str, *values: float, **each: object) -> Tables:
    return {"stages": [{"duration": f"{SECONDS / len(values):g}s", key: value, **each} for value in values]}


DESIGNED: dict[str, Tables] = {
    "calm": _stack(_service("psycopg", 10, 40, {"rate": 90}), pgbouncer={"default_pool_size": 20}),
    "two queues": _stack(
        _service("psycopg", 5, 200, {"rate": 51}, replicas=4, min_size=5), pgbouncer={"default_pool_size": 12}
    ),
    "saturated, direct": _stack(
        _service("sqlalchemy", 6, 280, {"rate": 40}, max_idle=3, distribution="lognormal", query_p99="1.4s")
    ),
    "pool times out": _stack(_service("asyncpg", 4, 300, {"rate": 40}, min_size=4, acquire_timeout="2s")),
    "pooler times out": _stack(
        _service("psycopg", 50, 200, {"rate": 38}, replicas=3, min_size=50, distribution="constant"),
        pgbouncer={"default_pool_size": 5, "query_wait_timeout": "2s"},
    ),
    "reserve opens": _stack(
        _service("sqlalchemy", 100, 250, {"rate": 32}, max_idle=100),
        pgbouncer={"default_pool_size": 6, "reserve_pool_size": 5, "reserve_pool_timeout": "1s"},
    ),
    "reserve never opens": _stack(
        _service("psycopg", 4, 270, {"rate": 44}, replicas=4, acquire_timeout="2s", distribution="constant"),
        pgbouncer={"default_pool_size": 10, "reserve_pool_size": 5, "reserve_pool_timeout": "3s"},
    ),
    "session mode starves": _stack(
        _service("psycopg", 8, 120, {"rate": 30}, min_size=8, acquire_timeout="2s"),
        pgbouncer={"pool_mode": "session", "default_pool_size": 10, "query_wait_timeout": "2s"},
    ),
    "statement mode": _stack(
        _service("asyncpg", 10, 160, {"rate": 25}),
        _service("psycopg", 4, 160, {"rate": 3}, transaction_block=True, user="blocks"),
        pgbouncer={"pool_mode": "statement", "default_pool_size": 6},
    ),
    "five users": _stack(
        *(
            _service("psycopg", 10, 800, {"users": 14, "think_time": "300ms"}, min_size=10, user=f"u{index}")
            for index in range(5)
        ),
        pgbouncer={"default_pool_size": 10},
        max_connections=40,
    ),
    "database cap": _stack(
        _service("psycopg", 10, 240, {"rate": 24}, user="a", acquire_timeout="2s"),
        _service("sqlalchemy", 10, 240, {"rate": 14}, user="b", acquire_timeout="2s"),
        pgbouncer={"default_pool_size": 10, "max_db_connections": 12},
    ),
    "server refuses": _stack(_service("sqlalchemy", 15, 600, {"rate": 30}, replicas=4), max_connections=25),
    "client cap": _stack(
        _service("sqlalchemy", 15, 600, {"rate": 30}, replicas=4),
        pgbouncer={"default_pool_size": 30, "max_client_conn": 24},
    ),
    "ramp of users": _stack(
        _service(
            "asyncpg", 5, 300, _stages("users", 20, 50, 100, 200, spawn_rate=50) | {"think_time": ["1s", "3s"]},
            min_size=5, acquire_timeout="2s",
        )
    ),
    "leak": _stack(
        _service("psycopg", 10, 135, {"rate": 35}, replicas=3, min_size=10, leak=0.04, acquire_timeout="1s")
    ),
    "nested": _stack(_service("sqlalchemy", 4, 150, {"rate": 20}, max_idle=4, nested=True, acquire_timeout="1s")),
    "retry storm": _stack(
        _service("pgx", 20, 320, _stages("rate", 15, 33, 15, 15), deadline="1.5s", retries=2, retry_delay="300ms"),
        pgbouncer={"default_pool_size": 8},
    ),
    "idle in transaction": _stack(
        _service("rails", 10, 60, {"rate": 23}, hold="request", in_transaction=True, other_time="300ms"),
        pgbouncer={"default_pool_size": 10},
    ),
    "untracked statements": _stack(
        _service("psycopg", 6, 130, {"rate": 30}, min_size=6),
        pgbouncer={"default_pool_size": 6, "max_prepared_statements": 0},
    ),
    "scaling out": _stack(
        _service("hikari", 8, 300, _stages("replicas", 1, 2, 4, 6) | {"rate": 37}, acquire_timeout="1s"),
        max_connections=40,
    ),
}  # fmt: skip


def drawn(seed: int) -> Tables:
    """Any mode and kind, from calm to twice overloaded; some ramp, leak, give up or meet a limit on connections."""
    dice = random.Random(seed)
    mode = dice.choice(["direct", "direct", "transaction", "transaction", "transaction", "session", "statement"])
    pool_size = dice.randint(4, 20)
    count = dice.choice([1, 1, 1, 2, 3])
    servers = None if mode == "direct" else pool_size
    services = [_drawn_service(dice, f"u{index}", servers, count) for index in range(count)]
    pooler: Tables = {"pool_mode": mode, "default_pool_size": pool_size, "query_wait_timeout": f"{dice.randint(1, 5)}s"}
    if dice.random() < 0.25:
        pooler |= {"reserve_pool_size": dice.randint(1, 6), "reserve_pool_timeout": f"{dice.choice([0.3, 1])}s"}
    if dice.random() < 0.15:
        pooler |= {"max_client_conn": dice.randint(10, 40)}
    slots = {"max_connections": dice.randint(12, 30)} if dice.random() < 0.25 else {}
    return _stack(*services, pgbouncer=None if mode == "direct" else pooler, **slots)


def _drawn_service(dice: random.Random, user: str, servers: int | None, services: int) -> Tables:
    kind = dice.choice(["psycopg", "sqlalchemy", "asyncpg"] * 3 + ["hikari", "pgx", "node-postgres", "rails"])
    replicas, size = dice.randint(1, 4), dice.randint(3, 12)
    more: Tables = {"acquire_timeout": f"{dice.choice([0.5, 1, 2, 3])}s", "transactions": dice.choice([1, 1, 1, 2])}
    more |= {"max_idle" if kind == "sqlalchemy" else "min_size": dice.randint(1, size)}
    more |= {"distribution": dice.choice(["exponential", "constant", "lognormal"])}
    other_ms = dice.choice([0, 0, 50, 200])
    more |= {"other_time": f"{other_ms}ms", "hold": dice.choice(["transaction", "transaction", "request"])}
    if dice.random() < 0.15:
        more |= {"leak": dice.choice([0.005, 0.02])}
    if dice.random() < 0.2:
        more |= {"deadline": f"{dice.choice([1, 2, 4])}s", "retries": dice.choice([0, 1]), "retry_delay": "200ms"}

    utilisation = dice.uniform(*dice.choice([(0.3, 0.8), (0.85, 1.1), (1.2, 2)]))
    rate = dice.randint(24, 60) // services
    query_ms = round(1000 * utilisation * min(replicas * size, servers or 1000) / rate / more["transactions"])
    if more["distribution"] == "lognormal":
        more["query_p99"] = f"{query_ms * dice.randint(2, 6)}ms"
    load = dice.choice([
        {"rate": rate},
        {"rate": rate},
        _stages("rate", rate / 3, rate, rate, rate / 2, ramp=dice.random() < 0.5),
        {"users": round(rate * (1 + (query_ms * more["transactions"] + other_ms) / 1000)), "think_time": "1s"},
    ])  # fmt: skip
    return _service(kind, size, query_ms, load, replicas=replicas, user=user, **more)
