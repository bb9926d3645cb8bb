from pathlib import Path

import click

from pgweir import sim
from pgweir.cli.options import (
    format_option,
    progress_line,
    save,
    scale_option,
    scenario_argument,
    seed_option,
    show,
    show_json,
)
from pgweir.readers.load import read_stack
from pgweir.report import simulation
from pgweir.sim.runs import MAX_RUNS


@click.command(epilog="Example: pgweir simulate fare-service.toml --runs 8 --html report.html")
@scenario_argument
@scale_option
@seed_option
@click.option("--runs", type=click.IntRange(1, MAX_RUNS), default=1, help="Repeat on all cores, and give intervals.")
@format_option()
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a report with charts.")
def simulate(scenario: tuple[Path, ...], scale: float, seed: int, runs: int, output: str, html: Path | None) -> None:
    """Show where the queue forms under load, and what callers see.

    SCENARIO is a scenario file, or a folder with a pgweir.toml. The default is the current folder.
    """
    stack = read_stack(*scenario).scaled(scale)
    with progress_line("simulating") as progress:
        result = sim.simulate(stack, seed=seed, runs=runs, progress=progress)
    if output == "json":
        show_json(result)
    else:
        show(simulation.text(result))
    if html:
        from pgweir.report.html import simulation_page

        save(html, simulation_page(result))
    if result.goal_met is False:
        raise SystemExit(1)
