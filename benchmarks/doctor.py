"""The doctor on real servers: what a sample costs, how true its figures are, and how well its scenario predicts."""

import random
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean, quantiles

import psycopg

from benchmarks.doctor_traffic import Traffic
from benchmarks.rows import Row, process_seconds, seconds, show
from pgweir.doctor import Doctor
from pgweir.doctor.probes import ConsoleProbe, ServerProbe
from pgweir.lab.compare import MEASURES
from pgweir.lab.servers import PgBouncer, Postgres
from pgweir.readers.load import read_stack
from pgweir.readers.scenario_writer import to_toml
from pgweir.sim import simulate

SETTINGS = {"pool_mode": "transaction", "default_pool_size": 20, "max_client_conn": 6000, "listen_backlog": 1024}
WARM_UP = 1.0


def exponential(dice: random.Random) -> float:
    return dice.expovariate(1 / 0.02)


def cost(postgres: Postgres, pools: int, clients: int) -> Iterator[Row]:
    databases = {f"db{number}": "dbname=app" for number in range(pools)}
    with PgBouncer(postgres, SETTINGS, databases=databases) as pooler, ExitStack() as held:
        for number in range(clients):
            client = psycopg.connect(pooler.dsn(dbname=f"db{number % pools}", sslmode="disable"))
            held.callback(client.close)
        probes = [ConsoleProbe(pooler.admin_dsn, 5, 5), ServerProbe(postgres.admin_dsn, 5, 5)]
        for probe in probes:
            held.callback(probe.link.close)
        size = f"{clients:,} clients in {pools} pools"
        sample = 1000 * seconds(lambda: [probe.read() for probe in probes], 5)
        yield Row(f"doctor: one sample, {size}", sample, "ms", target="under 200 ms", met=sample < 200)
        doctor = Doctor(postgres.admin_dsn, [pooler.admin_dsn])
        doctor.examine()
        yield Row(f"doctor: diagnosing 5 s of samples, {size}", 1000 * seconds(doctor.diagnosis), "ms")
        addresses = ["--postgres", postgres.admin_dsn, "--pgbouncer", pooler.admin_dsn]
        whole = process_seconds([sys.executable, "-m", "pgweir", "doctor", *addresses, "--duration", "1ms"], 2)
        yield Row(f"doctor: the command, less its sampling time, {size}", 1000 * whole, "ms")


def accuracy(postgres: Postgres, case: str, clients: int, rate: float | None, timeout: float = 120) -> Iterator[Row]:
    """Five servers carry about 240 transactions a second."""
    settings = SETTINGS | {"default_pool_size": 5, "query_wait_timeout": timeout}
    with PgBouncer(postgres, settings) as pooler, Traffic(pooler.dsn(), clients, exponential, rate, True) as traffic:
        time.sleep(WARM_UP)
        with Doctor(postgres.admin_dsn, [pooler.admin_dsn], duration=6) as doctor:
            start = time.monotonic()
            time.sleep(5)
            end = time.monotonic()
    [pool] = doctor.diagnosis().live.pools
    held = fmean(request.held for request in traffic.requests if request.ended and start <= request.ended < end)
    for figure, ours, true in (
        ("rate", pool.arrivals_per_s, len(traffic.between(start, end)) / (end - start)),
        ("hold time", pool.hold_ms, 1000 * held),
    ):
        error = 100 * abs(ours / true - 1)
        yield Row(f"doctor: error of the {figure}, {case}", error, "%", target="within 5%", met=error <= 5)


def prediction(postgres: Postgres, case: str, hold: object, rate: float, size: int) -> Iterator[Row]:
    """Sample a load, and hold `simulate --scale 2` against the same application at twice that load."""
    with PgBouncer(postgres, SETTINGS | {"default_pool_size": size}) as pooler:
        with Traffic(pooler.dsn(), 100, hold, rate, True):
            time.sleep(WARM_UP)
            scenario = Doctor(postgres.admin_dsn, [pooler.admin_dsn], duration=10).examine().scenario
        with Traffic(pooler.dsn(), 100, hold, 2 * rate, True) as traffic:
            start = time.monotonic() + WARM_UP
            time.sleep(WARM_UP + 16)
        peak = len(pooler.console("SHOW SERVERS"))
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "live.toml")
        saved.write_text(to_toml(scenario))
        predicted = simulate(read_stack(saved).scaled(load=2)).summary
    requests = traffic.between(start, start + 15)
    latencies = quantiles([1000 * (one.ended - one.arrived) for one in requests if one.ended], n=100)
    real = {
        "served": sum(bool(one.ended) for one in requests) * 60 / 15,  # The scenario runs for 60 s.
        "p50_ms": latencies[49],
        "p99_ms": latencies[98],
        "peak_server_connections": peak,
    }
    for name, figure in real.items():
        measure = MEASURES[name]
        error = abs(measure.of(predicted) - figure)
        allowed = max(measure.share * figure, measure.least)
        row = f"doctor: error of {measure.title} predicted for twice the load, {case}"
        yield Row(row, 100 * error / figure, "%", target=f"within {allowed / figure:.0%}", met=error <= allowed)


def measure() -> list[Row]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16384), most_files))
    with Postgres({"max_connections": 300}) as postgres:
        return [
            *cost(postgres, 2, 20),
            *cost(postgres, 200, 5000),
            *accuracy(postgres, "a pool 40% busy", 50, 100),
            *accuracy(postgres, "a standing queue", 50, None),
            *accuracy(postgres, "a growing queue", 600, 300),
            *accuracy(postgres, "clients that time out", 400, 360, timeout=0.5),
            *prediction(postgres, "exponential holds", exponential, 400, 20),
            *prediction(postgres, "constant holds", 0.02, 400, 20),
        ]


if __name__ == "__main__":
    show(measure())
