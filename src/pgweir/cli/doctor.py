import os
import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from pgweir.cli import options
from pgweir.doctor import Diagnosis, Doctor
from pgweir.doctor.doctor import DURATION, TIMEOUT
from pgweir.readers.load import read_stacks
from pgweir.readers.scenario_writer import to_toml
from pgweir.report.check_formats import FORMATS
from pgweir.report.doctor import render, screen
from pgweir.stack import InputError, duration_text


@click.command(
    epilog='Example: pgweir doctor --pgbouncer "host=pool port=6432 user=stats" --postgres "host=db user=monitor"'
)
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path, allow_dash=True))
@click.option("--postgres", metavar="DSN", help="PostgreSQL's address. The role needs pg_monitor.")
@click.option(
    "--pgbouncer",
    metavar="DSN",
    multiple=True,
    help="PgBouncer's, as one of its stats_users. Repeat it for each instance.",
)
@click.option(
    "--duration", type=options.duration, default=duration_text(DURATION), show_default=True, help="How long to sample."
)
@click.option(
    "--timeout",
    type=options.duration,
    metavar="DURATION",
    default=duration_text(TIMEOUT),
    show_default=True,
    help="Longest wait for a login or an answer.",
)
@click.option(
    "--cores", type=click.IntRange(1, 4096), metavar="N", help="The server's cores, to tell whether it is saturated."
)
@click.option("--show-queries", is_flag=True, help="Quote the queries of blockers and idle holders.")
@click.option("--watch", is_flag=True, help="Keep a live view of the last DURATION until Ctrl-C.")
@click.option(
    "--save", type=click.Path(path_type=Path, dir_okay=False), help="Write a scenario with the measured load."
)
@click.option("--verbose", "-v", is_flag=True, help="Add the budget and the five layers; shorten nothing.")
@options.format_option(*FORMATS)
def doctor(
    paths: Sequence[Path],
    postgres: str | None,
    pgbouncer: Sequence[str],
    duration: float,
    timeout: float,
    cores: int | None,
    show_queries: bool,
    watch: bool,
    save: Path | None,
    verbose: bool,
    output: str,
) -> None:
    """Diagnose a running stack, read-only.

    Addresses are libpq connection strings or URLs; the PG* variables and the service and password files apply. With
    neither address, PGHOST or PGSERVICE names PostgreSQL. With PATHS, live settings are compared with those files.
    """
    if postgres is None and not pgbouncer and os.environ.keys() & {"PGHOST", "PGHOSTADDR", "PGSERVICE"}:
        postgres = ""
    if any(":/" in str(path) or "password=" in str(path) for path in paths):
        raise InputError("an address goes after --postgres or --pgbouncer, in quotes")
    if watch and (output != "text" or not sys.stdout.isatty()):
        raise InputError("--watch needs a terminal, and the text format")
    files = read_stacks(paths) if paths else []
    session = Doctor(
        postgres, pgbouncer, duration=duration, timeout=timeout, files=files, cores=cores, queries=show_queries
    )
    if watch:
        diagnosis = _watch(session)
    else:
        with options.progress_line("sampling") as progress:
            diagnosis = session.examine(progress)
    options.show(render(output, diagnosis, verbose))
    if save:
        _save(diagnosis, save)
    if diagnosis.report.failed:
        raise SystemExit(1)


def _save(diagnosis: Diagnosis, path: Path) -> None:
    if not diagnosis.scenario:
        why = "too few transactions were counted, so there is no load to save; try a longer --duration"
        raise InputError(f"was not written: {why}", str(path))
    options.save(path, to_toml(diagnosis.scenario))
    options.show(f"for five times this load: pgweir simulate {shlex.quote(str(path))} --scale 5", err=True)


def _watch(session: Doctor) -> Diagnosis:
    from rich.console import Console
    from rich.text import Text

    with suppress(KeyboardInterrupt), session, Console().screen() as view:
        while True:
            frame = screen(session.diagnosis(), shutil.get_terminal_size().lines)
            view.update(Text.from_ansi(frame, no_wrap=True))
            time.sleep(1)
    return session.diagnosis()
