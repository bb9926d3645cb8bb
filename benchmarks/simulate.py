"""The simulator as a whole process, start-up and report included.

The scenario is 6 pools of 12 in front of a pooler of 50, with 45 ms queries at 1,000 requests/s. pgweir simulates an
hour and SimPy a minute, so that each runs for seconds; the rates are compared. Memory is the peak resident size.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.rows import Row, process_seconds, show

SCENARIO = """
[postgres]
max_connections = 100

[pgbouncer]
pool_mode = "transaction"
default_pool_size = 50
max_client_conn = 1000000

[[service]]
replicas = {replicas}
pool = {{ kind = "psycopg", max_size = 12, min_size = {least}, acquire_timeout = "5s" }}
work = {{ query_time = "45ms" }}
load = {{ rate = 1000, duration = "{seconds}s" }}
"""


def peak_megabytes(command: list[object]) -> float:
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    return os.wait4(process.pid, 0)[2].ru_maxrss / 1024


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:

        def command(seconds: int, replicas: int = 6, least: int = 12) -> list[object]:
            path = Path(folder, f"{seconds}-{replicas}.toml")
            path.write_text(SCENARIO.format(seconds=seconds, replicas=replicas, least=least))
            return [sys.executable, "-m", "pgweir", "simulate", path]

        ours = 3600e3 / process_seconds(command(3600))
        minute = 60e3 / process_seconds(command(60))
        simpy = 60e3 / process_seconds([sys.executable, Path(__file__).with_name("simpy_model.py"), 60])
        short, long = peak_megabytes(command(600)), peak_megabytes(command(6000))
        few, many = (process_seconds(command(3600, replicas, 1), 2) / 3.6e-3 for replicas in (10, 10_000))
    return [
        Row("simulate, an hour", ours, "requests/s", "SimPy", simpy, True, "50x", ours >= 50 * simpy),
        Row("simulate, a minute", minute, "requests/s", "SimPy", simpy, True),
        Row("simulate 6,000 s, memory", long, "MB", "600 s", short, target="flat", met=long < 1.05 * short),
        Row(
            "simulate 10,000 replicas",
            many,
            "ns/request",
            "10 replicas",
            few,
            target="barely grows",
            met=many < 1.5 * few,
        ),
    ]


if __name__ == "__main__":
    show(measure())
