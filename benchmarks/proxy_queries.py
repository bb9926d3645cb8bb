"""Small queries through the proxy: `pgbench -S` with 32 clients on 8 servers, in each protocol."""

from functools import partial

from benchmarks.proxy_rig import LARGE_BUFFERS, compare, in_turns, pgbench, poolers, run_tool
from benchmarks.rows import Row, show
from pgweir.lab.servers import Postgres


def measure() -> list[Row]:
    rows = []
    with Postgres({"shared_buffers": "64MB"}) as postgres, poolers(postgres, 8, tuned=LARGE_BUFFERS) as daemons:
        run_tool(postgres, "pgbench", "-i", postgres.dsn())

        def turn(protocol, pooler):
            return pgbench(postgres, pooler, "-S", "-M", protocol, "-c", 32, "-t", 400)

        in_turns(daemons, partial(turn, "simple"), 1)
        for protocol in ("simple", "extended", "prepared"):
            rate, cpu = in_turns(daemons, partial(turn, protocol), 11)
            rows += compare(f"small {protocol} queries", "/s", rate, higher_is_better=True, times=1)
            rows += compare(f"CPU for a small {protocol} query", "us", cpu)
    return rows


if __name__ == "__main__":
    show(measure())
