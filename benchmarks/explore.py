"""The explorer's answers over HTTP, from request sent to body read, on the fare service and on 50 services.

A drag is 60 moves of the pool size, as the page sends them. Each example is simulated as the page asks for it.
"""

import re
import signal
import statistics
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.rows import Row, seconds, show
from pgweir import examples

FIFTY = """
postgres = { max_connections = 500 }
pgbouncer = { pool_mode = "transaction", default_pool_size = 10, max_client_conn = 5000 }
goal = { p99 = "500ms" }
""" + "".join(
    f"""
[[service]]
name = "service-{index}"
user = "user-{index}"
replicas = {2 + index % 4}
max_replicas = {5 + index % 7}
pool = {{ kind = "{("hikari", "pgx", "sqlalchemy")[index % 3]}", max_size = 10 }}
work = {{ query_time = "{5 + 6 * (index % 9)}ms" }}
load = {{ rate = {20 + 4 * index}, duration = "30s" }}
"""
    for index in range(50)
)


@contextmanager
def explorer(scenario: str) -> Iterator[httpx.Client]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "stack.toml").write_text(scenario)
        command = [sys.executable, "-m", "pgweir", "explore", "stack.toml", "--port", "0", "--no-browser"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            try:
                url = re.search(r"http://\S+", process.stdout.readline())[0]
                with httpx.Client(base_url=f"{url}api/", trust_env=False, timeout=90) as client:
                    yield client
            finally:
                process.send_signal(signal.SIGINT)


def within(case: str, taken: float, most: int) -> Row:
    return Row(f"explore, {case}", taken, "ms", target=f"{most:,} ms", met=taken < most)


def measure() -> list[Row]:
    fares = examples.files("fare-service")[0].read_text()
    with explorer(FIFTY) as client:

        def ms(route: str, body: object, repeats: int = 3, **query: str) -> float:
            return 1000 * seconds(lambda: client.post(route, params=query, json=body).raise_for_status(), repeats)

        def drag(start: str) -> float:
            moves = ({"pgbouncer[0].default_pool_size": str(size)} for size in range(1, 61))
            return statistics.quantiles([ms("evaluate", move, 1, start=start) for move in moves], n=20)[-1]

        simulations = [ms("simulate", {}, start=example.name, quick="") for example in examples.catalog()]
        return [
            within("a drag on the fare service, p95", drag("fare-service"), 30),
            within("a drag on 50 services, p95", drag("files"), 30),
            within("evaluate the fare service as JSON", ms("evaluate", tomllib.loads(fares)), 30),
            within("evaluate 50 services as JSON", ms("evaluate", tomllib.loads(FIFTY)), 30),
            within("simulate the fare service", ms("simulate", tomllib.loads(fares)), 300),
            within(f"simulate the slowest of {len(simulations)} examples", max(simulations), 300),
            Row("explore, simulate 50 services", ms("simulate", tomllib.loads(FIFTY)), "ms"),
            within("plan the fare service", ms("plan", {}, start="fare-service"), 5000),
            Row("explore, plan 50 services", ms("plan", {}, 1, start="files"), "ms"),
        ]


if __name__ == "__main__":
    show(measure())
