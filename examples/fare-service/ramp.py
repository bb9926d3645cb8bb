"""Ramp the fare service under Locust on throwaway servers: as it was, and after its leak is fixed and the plan applied.

Exit status: 0 if the second ramp meets the scenario's goal, 1 if it does not, 2 if something is missing.
"""

import argparse
import math
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

import click

from pgweir.lab.locustfile import locustfile
from pgweir.lab.programs import find_pgbouncer, find_postgres
from pgweir.lab.rig import Rig, plain
from pgweir.lab.sandbox import LabError
from pgweir.lab.servers import Daemon
from pgweir.planning import plan
from pgweir.readers.load import read_stack
from pgweir.report.simulation import latency
from pgweir.report.text import table
from pgweir.sim import simulate
from pgweir.stack import InputError

HERE = Path(__file__).resolve().parent


class Request(NamedTuple):
    start_s: float
    latency_ms: float
    failed: float


class FareService(Daemon):
    title = "The fare service"
    drops_root = False

    def __init__(self, service, database, expired):
        super().__init__()
        pool = service.pool
        self.options = ["--leaky"] if service.work.leak.value else []
        self.options += [
            f"--dsn={database.url(plain(service.user.value), plain(service.database.value))}",
            f"--expired={expired}",
            f"--query-time={service.work.query_time.value}",
            f"--pods={service.replicas.value}",
            f"--max-size={pool.max_size.value}",
            f"--min-idle={pool.min_size.value}",
            f"--acquire-timeout={pool.acquire_timeout.value}",
            f"--leak-threshold={pool.leak_threshold.value}",
        ]

    def _command(self):
        return [sys.executable, HERE / "service.py", f"--port={self.port}", *self.options]


def ramp(stack, expired):
    """Every request that Locust made, and the service's log."""
    locust = shutil.which("locust", path=sysconfig.get_path("scripts")) or shutil.which("locust")
    if not locust:
        raise LabError("Locust was not found. Install it with `pip install locust`")
    [service] = stack.services
    with Rig(stack, find_postgres(), find_pgbouncer() if stack.poolers else None) as rig:
        name = stack.target_of(service).name
        with FareService(service, rig.poolers[name][0] if name in rig.poolers else rig.servers[name], expired) as app:
            load = app.sandbox.write("locustfile.py", locustfile(stack, path="/fare"))
            command = [locust, "--headless", "--only-summary", f"--locustfile={load},{HERE / 'record.py'}"]
            command += [f"--host=http://{app.host}:{app.port}", "--stop-timeout=60", "--exit-code-on-error=0"]
            child = app.sandbox.spawn(command, server=False, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
            lines, complaints = child.communicate()
            if child.returncode:
                raise LabError(f"Locust failed:\n{complaints}")
            return [Request(*map(float, line.split())) for line in lines.splitlines()], app.log


def failure_share(requests):
    return sum(request.failed for request in requests) / max(1, len(requests))


def quantile_ms(requests, share):
    served = sorted(request.latency_ms for request in requests if not request.failed)
    return served[math.ceil(share * len(served)) - 1] if served else None


def show(title, stack, expired):
    """Run one ramp, print it beside its prediction, and say whether each stage met the goal."""
    steps = stack.services[0].load.steps
    print(f"{title} ({steps[-1].end:g} s; predicted figures are in brackets)", flush=True)
    requests, log = ramp(stack, expired)
    rows, met = [], True
    for step, stage in zip(steps, simulate(stack).stages, strict=True):
        sent, predicted = [each for each in requests if step.start <= each.start_s < step.end], stage.summary
        failed, p50, p99 = failure_share(sent), quantile_ms(sent, 0.5), quantile_ms(sent, 0.99)
        met &= failed <= stack.goal.max_failures.value and (p99 or math.inf) <= 1000 * stack.goal.p99.value
        seconds = step.end - step.start
        rows.append(
            [
                str(step.users),
                f"{len(sent) * (1 - failed) / seconds:.0f} ({predicted.served / seconds:.0f})",
                f"{failed:.1%} ({predicted.failure_share:.1%})",
                f"{latency(p50)} ({latency(predicted.p50_ms)})",
                f"{latency(p99)} ({latency(predicted.p99_ms)})",
            ]
        )
    click.echo(table(["users", "served/s", "failed", "p50", "p99"], rows, align=">>>>>"))
    leaks = re.findall("^leak in pool.*", log, re.MULTILINE)
    print(f"{len(leaks)} leak reports; the first:\n  {leaks[0]}" if leaks else "no leak reports")
    print(f"goal {'met' if met else 'missed'}\n")
    return met


def main(scenario):
    before = read_stack(scenario)
    [service] = before.services
    expired = service.work.leak.value
    show("Before", before, expired)
    planned = plan(before.replacing(service.with_(work=service.work.with_(leak=0))))
    print("The leak is fixed, and the plan is:")
    for change in planned.changes:
        print(f"  {change.subject}: {change.setting} {change.before} -> {change.after}")
    print()
    return 0 if show("After", planned.stack, expired) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", nargs="?", type=Path, default=HERE / "fares.toml")
    try:
        sys.exit(main(parser.parse_args().scenario))
    except InputError as error:
        parser.exit(2, f"error: {error}\n")
