"""What connections cost: storms of logins, TLS, and the memory of idle clients."""

import re
import resource
import socket
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.proxy_rig import MOST_CLIENTS, compare, in_turns, pgbench, poolers
from benchmarks.rows import Row, show
from pgweir.lab.servers import Daemon, Postgres
from pgweir.proxy.engine import wire

IDLE_CLIENTS, AT_ONCE = 10_000, 100
"""Clients come a hundred at a time, which is within every pooler's listen backlog."""


def crowd(pooler: Daemon) -> tuple[float, float]:
    """The seconds in which all the clients log in and run a query, and the pooler's resident megabytes afterwards."""
    requests = (wire.startup({"user": "app", "database": "app"}), wire.query("SELECT 1"))
    with ExitStack() as held:
        start = time.perf_counter()
        for _ in range(IDLE_CLIENTS // AT_ONCE):
            clients = [held.enter_context(socket.create_connection((pooler.host, pooler.port))) for _ in range(AT_ONCE)]
            for request in requests:
                for client in clients:
                    client.sendall(request)
                for client in clients:
                    _await_ready(client)
        seconds = time.perf_counter() - start
        (kilobytes,) = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pooler.pid}/status").read_text())
        return seconds, int(kilobytes) / 1024


def _await_ready(client: socket.socket) -> None:
    answer = b""
    while not answer.endswith(wire.READY):
        if not (more := client.recv(4096)):
            raise ConnectionError(answer)
        answer += more


def measure() -> list[Row]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (MOST_CLIENTS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    rows = []
    with Postgres() as postgres:

        def turn(options: list[object], sslmode: str, pooler: Daemon) -> tuple[float, float]:
            return pgbench(postgres, pooler, *options, script="SELECT 1", sslmode=sslmode)

        with poolers(postgres, 8) as daemons:
            seconds, megabytes = in_turns(daemons, crowd, 1)
            rows += compare("a storm of 10,000 logins", "s", seconds)
            rows += compare("memory with 10,000 idle clients", "MB", megabytes)
        with poolers(postgres, 8, auth="scram-sha-256", tls=True) as daemons:
            reconnecting = ["-C", "-c", 2, "-j", 2, "-t", 100]
            for case, options, sslmode in (
                ("a SCRAM login and a query", reconnecting, "disable"),
                ("a TLS and SCRAM login and a query", reconnecting, "require"),
                ("a small query over TLS", ["-c", 16, "-t", 1500], "require"),
            ):
                rate, cpu = in_turns(daemons, partial(turn, options, sslmode), 3)
                rows += compare(case, "/s", rate, higher_is_better=True)
                rows += compare(f"CPU for {case}", "us", cpu)
    return rows


if __name__ == "__main__":
    show(measure())
