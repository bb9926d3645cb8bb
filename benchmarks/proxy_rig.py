"""What the proxy's benchmarks share: the poolers, started alike, and how their turns become rows. Linux only."""

import re
import shutil
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.rows import Row
from pgweir.lab.servers import Daemon, PgBouncer, Postgres, Settings, password_of

OURS, DEFAULT, TUNED, ODYSSEY = "pgweir", "PgBouncer", "PgBouncer, tuned", "Odyssey"
LARGE_BUFFERS = {"pkt_buf": 1 << 16}
MOST_CLIENTS = 12_000

type Figures = dict[str, float]
"""One measure, by pooler."""


class Odyssey(Daemon):
    """With one worker, since the other two have one thread."""

    title = ODYSSEY
    stop_signal = signal.SIGKILL

    def __init__(self, postgres: Postgres, pool_size: int, auth: str, tls: bool) -> None:
        super().__init__()
        self.postgres, self.pool_size, self.auth, self.tls = postgres, pool_size, auth, tls

    def _command(self) -> list[str | Path]:
        tls = ""
        if self.tls:
            self._make_certificate()
            tls = f'tls "allow"\ntls_cert_file "{self.certificate}"\ntls_key_file "{self.key}"'
        config = f"""
            log_format "%p %t %l %m\\n"
            log_to_stdout yes
            log_session yes
            locks_dir "{self.folder}"
            workers 1
            listen {{
                host "{self.host}"
                port {self.port}
                {tls}
            }}
            storage "server" {{
                type "remote"
                host "[{self.postgres.host}]:{self.postgres.port}"
            }}
            database "app" {{
                user "app" {{
                    authentication "{"none" if self.auth == "trust" else self.auth}"
                    password "{password_of("app")}"
                    storage "server"
                    pool "transaction"
                    pool_size {self.pool_size}
                    pool_discard no
                    pool_reserve_prepared_statement yes
                }}
            }}
        """
        return ["odyssey", self.sandbox.write("odyssey.conf", config)]


def proxy(postgres: Postgres, pool_size: int, settings: Settings | None = None, **options) -> PgBouncer:
    return _bouncer(postgres, pool_size, settings, command=[sys.executable, "-m", "pgweir", "proxy"], **options)


def _bouncer(postgres: Postgres, pool_size: int, settings: Settings | None, **options) -> PgBouncer:
    common = {"pool_mode": "transaction", "default_pool_size": pool_size, "max_client_conn": MOST_CLIENTS}
    return PgBouncer(postgres, {**common, **(settings or {})}, **options)


@contextmanager
def poolers(
    postgres: Postgres,
    pool_size: int,
    *,
    ours: Settings | None = None,
    tuned: Settings | None = None,
    auth: str = "trust",
    tls: bool = False,
) -> Iterator[dict[str, Daemon]]:
    """Each in transaction mode, and otherwise at its defaults. Odyssey takes part if it is on PATH."""
    daemons: dict[str, Daemon] = {
        OURS: proxy(postgres, pool_size, ours, auth=auth, tls=tls),
        DEFAULT: _bouncer(postgres, pool_size, None, auth=auth, tls=tls),
    }
    if tuned:
        daemons[TUNED] = _bouncer(postgres, pool_size, tuned, auth=auth, tls=tls)
    if shutil.which("odyssey"):
        daemons[ODYSSEY] = Odyssey(postgres, pool_size, auth, tls)
    with ExitStack() as started:
        yield {name: started.enter_context(daemon) for name, daemon in daemons.items()}


def cpu_seconds(daemon: Daemon) -> float:
    """User and system time, of all threads."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{daemon.pid}/task").glob("*/schedstat")) / 1e9


def run_tool(postgres: Postgres, name: str, *arguments: object, text: str = "") -> str:
    """One of PostgreSQL's client programs."""
    command = [postgres.program.path.with_name(name), *map(str, arguments)]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def pgbench(postgres: Postgres, pooler: Daemon, *options: object, script: str = "", **dsn: str) -> tuple[float, float]:
    """Transactions per second, and the pooler's CPU microseconds for each."""
    before = cpu_seconds(pooler)
    source = ["-f", "-"] if script else []
    said = run_tool(
        postgres, "pgbench", "-n", *source, *options, pooler.dsn(**{"sslmode": "disable", **dsn}), text=script
    )
    count, rate = re.findall(r"(?:actually processed: |tps = )([\d.]+)", said)
    return float(rate), (cpu_seconds(pooler) - before) * 1e6 / int(count)


def in_turns(daemons: Mapping[str, Daemon], job: Callable[[Daemon], tuple[float, ...]], rounds: int) -> list[Figures]:
    """The medians of each figure that `job` returns. Short turns spread the machine's moods over all poolers."""
    results: dict[str, list[tuple[float, ...]]] = {name: [] for name in daemons}
    for _ in range(rounds):
        for name, daemon in daemons.items():
            results[name].append(job(daemon))
    medians = (map(statistics.median, zip(*turns, strict=True)) for turns in results.values())
    return [dict(zip(daemons, figures, strict=True)) for figures in zip(*medians, strict=True)]


def compare(case: str, unit: str, figures: Figures, *, higher_is_better: bool = False, times: float = 0) -> list[Row]:
    """A row for each peer. The target is to be `times` as good as PgBouncer at its defaults."""
    rows = []
    for peer, theirs in figures.items():
        if peer != OURS:
            ours = figures[OURS]
            met = ours >= times * theirs if higher_is_better else times * ours <= theirs
            target = {"target": f"{times:g}x", "met": met} if times and peer == DEFAULT else {}
            rows.append(Row(f"proxy: {case}", ours, unit, peer, theirs, higher_is_better, **target))
    return rows
