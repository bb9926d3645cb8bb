import os
from pathlib import Path

import click

from pgweir import planning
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
from pgweir.planning.patches import patch
from pgweir.readers.load import read_stack
from pgweir.readers.scenario_writer import to_toml
from pgweir.report import plan as report


def share(text: str) -> float:
    percent = float(text.removesuffix("%"))
    if not (text.endswith("%") and 0 <= percent <= 1000):
        raise ValueError("expected a percentage from 0% to 1000%")
    return percent / 100


@click.command(epilog="Example: pgweir plan fare-service.toml --headroom 20% --format diff | git apply")
@scenario_argument
@click.option("--headroom", type=share, default="0%", metavar="N%", help="Plan for this much more than the load.")
@scale_option
@seed_option
@format_option("text", "json", "diff")
@click.option("--save", "saved", type=click.Path(dir_okay=False, path_type=Path), help="Write the planned scenario.")
def plan(scenario: tuple[Path, ...], headroom: float, scale: float, seed: int, output: str, saved: Path | None) -> None:
    """Find the smallest settings that meet the goal, as a diff.

    SCENARIO is a scenario file, or a folder with a pgweir.toml. The default is the current folder. It changes none
    of your files.
    """
    stack = read_stack(*scenario).scaled(scale)
    with progress_line("planning") as progress:
        planned = planning.plan(
            stack, seed=seed, headroom=headroom, workers=os.process_cpu_count() or 1, progress=progress
        )
    edits = patch(stack, planned.stack)
    if saved and planned.feasible:  # First, as a reader of the output may hang up.
        save(saved, to_toml(planned.stack))
    if output == "json":
        show_json(report.document(planned, edits))
    else:
        if output == "text" or not planned.feasible:
            show(report.text(planned, edits), err=output == "diff")
        elif edits.snippets:  # Without these, the diff is only a part of the plan.
            show(report.by_hand(edits), err=True)
        click.echo(edits.diff.encode(errors="surrogateescape"), nl=False)
    if not planned.feasible:
        raise SystemExit(1)
