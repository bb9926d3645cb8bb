"""How much load the lab can generate on time, and what a short run costs beyond its duration."""

from benchmarks.rows import Row, seconds, show
from pgweir.lab.trial import run_lab
from pgweir.readers.load import stack_from_tables
from pgweir.stack import Stack

RATE, CLIENTS, REPLICAS = 3000, 2000, 20


def _stack(kind: str, rate: int, clients: int, duration: str) -> Stack:
    size = clients // REPLICAS
    service = {
        "replicas": REPLICAS,
        "pool": {"kind": kind, "min_size": size, "max_size": size},
        "work": {"query_time": "20ms"},
        "load": {"rate": rate, "duration": duration},
    }
    pooler = {"pool_mode": "transaction", "default_pool_size": 90, "max_client_conn": clients}
    return stack_from_tables({"pgbouncer": pooler, "service": [service]})


def measure() -> list[Row]:
    rows = []
    for kind in ("psycopg", "asyncpg", "hikari"):
        trial = run_lab(_stack(kind, RATE, CLIENTS, "6s"))
        case, served = f"lab, {RATE:,} requests/s on {CLIENTS:,} {kind} connections", trial.measured.summary
        held = served.throughput_per_s >= 0.98 * trial.predicted.summary.throughput_per_s and not served.failed
        rows += [
            Row(f"{case}: served", served.throughput_per_s, "/s", higher_is_better=True, target="keeps up", met=held),
            Row(f"{case}: arrivals late by, on average", trial.late_arrivals.mean_ms, "ms"),
            Row(f"{case}: arrivals late by, at p99", trial.late_arrivals.p99_ms, "ms"),
        ]
    small = _stack("psycopg", 20, REPLICAS, "1s")
    return [*rows, Row("lab, a run of 1 s: starting and stopping", seconds(lambda: run_lab(small), 1) - 1, "s")]


if __name__ == "__main__":
    show(measure())
