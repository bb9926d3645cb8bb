"""`pgweir plan` as a whole process, on the fare service and on 50 services that share one pooler and one server."""

import random
import sys
import tempfile
from pathlib import Path

import pgweir
from benchmarks.rows import Row, process_seconds, show
from pgweir import examples


def fleet(services: int) -> pgweir.Stack:
    dice = random.Random(services)
    tables = [
        {
            "name": f"service-{index}",
            "database": f"db{index}",
            "replicas": (replicas := dice.randint(2, 6)),
            "max_replicas": 3 * replicas,
            "max_surge": "25%",
            "pool": {"kind": dice.choice(["hikari", "pgx", "sqlalchemy"]), "max_size": 10},
            "work": {"query_time": f"{dice.randint(5, 50)}ms"},
            "load": {"rate": dice.randint(20, 200)},
        }
        for index in range(services)
    ]
    layers = {"postgres": {"max_connections": 8 * services}, "pgbouncer": {"pool_mode": "transaction"}}
    return pgweir.stack_from_tables({**layers, "service": tables, "goal": {"p99": "500ms"}})


def measure() -> list[Row]:
    command = [sys.executable, "-m", "pgweir", "plan"]
    small = process_seconds([*command, examples.files("fare-service")[0]])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fleet.toml")
        path.write_text(pgweir.to_toml(fleet(50)))
        large = process_seconds([*command, path], repeats=1)
    return [
        Row("plan, the fare service", small, "s", target="under 5 s", met=small < 5),
        Row("plan, 50 services", large, "s"),
    ]


if __name__ == "__main__":
    show(measure())
