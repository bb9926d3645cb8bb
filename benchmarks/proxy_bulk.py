"""The pooler's CPU for large results and COPY, in rows of 100 bytes. Tuned, PgBouncer has a `pkt_buf` of 64 kB."""

from functools import partial

from benchmarks.proxy_rig import LARGE_BUFFERS, compare, cpu_seconds, in_turns, pgbench, poolers, run_tool
from benchmarks.rows import Row, show
from pgweir.lab.servers import Daemon, Postgres

LINE, LINES_IN_MB, LARGE_MB, TURN_MB = "x" * 100, 10_000, 40, 80
SETUP = f"""
    CREATE TABLE small AS SELECT '{LINE}' AS line FROM generate_series(1, {LINES_IN_MB});
    CREATE TABLE large AS SELECT line FROM small, generate_series(1, {LARGE_MB});
    CREATE TABLE wide AS SELECT string_agg(line, '') AS line FROM small;
    CREATE TABLE sink (line text);
"""


def measure() -> list[Row]:
    with Postgres({"shared_buffers": "256MB"}) as postgres, poolers(postgres, 4, tuned=LARGE_BUFFERS) as daemons:
        run_tool(postgres, "psql", "-X", postgres.dsn(), text=SETUP)
        small, large = (postgres.sandbox.write(f"{size}", f"{LINE}\n" * LINES_IN_MB * size) for size in (1, LARGE_MB))

        def select(table: str, megabytes: int, clients: int, pooler: Daemon) -> tuple[float]:
            options = ("-c", clients, "-t", TURN_MB // megabytes // clients)
            return (pgbench(postgres, pooler, *options, script=f"TABLE {table}")[1] / megabytes,)

        def copy(command: str, megabytes: int, pooler: Daemon) -> tuple[float]:
            before = cpu_seconds(pooler)
            script = f"\\copy {command}\n" * (TURN_MB // megabytes)
            run_tool(postgres, "psql", "-X", "-v", "ON_ERROR_STOP=1", pooler.dsn(sslmode="disable"), text=script)
            return ((cpu_seconds(pooler) - before) * 1e6 / TURN_MB,)

        cases = {
            "1 MB results, one client": partial(select, "small", 1, 1),
            "1 MB results, four clients": partial(select, "small", 1, 4),
            "1 MB values, four clients": partial(select, "wide", 1, 4),
            "40 MB results": partial(select, "large", LARGE_MB, 1),
            "1 MB of COPY TO": partial(copy, "small TO '/dev/null'", 1),
            "40 MB of COPY TO": partial(copy, "large TO '/dev/null'", LARGE_MB),
            "1 MB of COPY FROM": partial(copy, f"sink FROM '{small}' WHERE false", 1),
            "40 MB of COPY FROM": partial(copy, f"sink FROM '{large}' WHERE false", LARGE_MB),
        }
        return [
            row
            for case, turn in cases.items()
            for row in compare(f"CPU for {case}", "us/MB", in_turns(daemons, turn, 3)[0], times=2)
        ]


if __name__ == "__main__":
    show(measure())
