"""Stacks from a scenario's tables, written as Python."""

from pgweir.readers.load import stack_from_tables


def service(name="app", *, pool=None, work=None, load=None, **settings):
    """By default, 100 requests/s of 10 ms for 20 s, on a psycopg pool of 10 that names no statements."""
    closed = bool(load) and ("users" in load or "stages" in load)
    return {
        "name": name,
        "pool": {"kind": "psycopg", "max_size": 10, "prepared_statements": False} | (pool or {}),
        "work": {"query_time": "10ms", "distribution": "constant"} | (work or {}),
        "load": ({} if closed else {"rate": 100})
        | ({} if "stages" in (load or {}) else {"duration": "20s"})
        | (load or {}),
        **settings,
    }


def pooler(**settings):
    return {"pool_mode": "transaction", "max_client_conn": 10_000} | settings


def stack(*services, **tables):
    return stack_from_tables({"service": list(services), **tables})
