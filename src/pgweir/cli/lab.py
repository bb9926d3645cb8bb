import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

import click

from pgweir.cli.options import (
    duration,
    format_option,
    save,
    scale_option,
    scenario_argument,
    seed_option,
    show,
    show_json,
)
from pgweir.readers.load import read_stack

_EXIT_STATUS: Final = {"agree": 0, "unvalidated": 0, "disagree": 1, "inconclusive": 2}
_PLACE: Final = click.Path(exists=True, path_type=Path)


@click.command(epilog="Example: pgweir lab fare-service.toml --duration 30s --html report.html")
@scenario_argument
@click.option("--duration", "seconds", type=duration, metavar="TIME", help="Fit the load's stages into this time.")
@scale_option
@seed_option
@format_option()
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a report with charts.")
@click.option("--postgres-bin", type=_PLACE, help="The `postgres` program, or its folder.")
@click.option("--pgbouncer-bin", type=_PLACE, help="The `pgbouncer` program, or its folder.")
def lab(
    scenario: tuple[Path, ...],
    seconds: float | None,
    scale: float,
    seed: int,
    output: str,
    html: Path | None,
    postgres_bin: Path | None,
    pgbouncer_bin: Path | None,
) -> None:
    """Hold the prediction against real, throwaway servers.

    Exit status: 0 they agree, 1 they disagree, 2 unusable input, or a machine that could not keep time.
    """
    # The drivers are slow to import, and `pgweir --help` loads every command.
    from pgweir.lab.trial import run_lab
    from pgweir.report import lab as report

    stack = read_stack(*scenario).scaled(scale)
    with _status_line() as say:
        trial = run_lab(
            stack,
            seed=seed,
            duration=seconds,
            postgres_bin=postgres_bin,
            pgbouncer_bin=pgbouncer_bin,
            progress=lambda status: say(report.status_line(status)),
        )
    if output == "json":
        show_json(report.document(trial))
    else:
        show(report.text(trial))
    if html:
        from pgweir.report.html import simulation_page

        save(html, simulation_page(trial.predicted, measured=trial.measured))
    raise SystemExit(_EXIT_STATUS[trial.verdict])


@contextmanager
def _status_line() -> Iterator[Callable[[str], None]]:
    """On a terminal, one line that keeps changing. In a log, a new one every ten seconds."""
    live = sys.stderr.isatty()
    erase, period = ("\r\x1b[K", 0.2) if live else ("", 10)
    next_at = time.monotonic() + period

    def say(text: str) -> None:
        nonlocal next_at
        if time.monotonic() >= next_at:
            next_at = time.monotonic() + period
            click.echo(erase + text, nl=not live, err=True)

    try:
        yield say
    finally:
        click.echo(erase, nl=False, err=True)
