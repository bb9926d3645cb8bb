"""A lab run, as text and as a JSON document."""

from typing import Final

import click

from pgweir.lab.compare import MEASURES, Comparison, Figure
from pgweir.lab.run import Status
from pgweir.lab.trial import Trial
from pgweir.report.simulation import latency
from pgweir.report.text import blocks, duration, heading, labelled, number, percent, table, wrap

_MARKS: Final = {"yes": "", "sensitive": click.style("sensitive", fg="yellow"), "no": click.style("differs", fg="red")}
_VERDICTS: Final = {
    "agree": ("green", "real servers did what the model predicted"),
    "unvalidated": ("yellow", "the figures agree, but the pooler was `pgweir proxy`, so that is no test of the model"),
    "disagree": ("red", "real servers did not do what the model predicted"),
    "inconclusive": (
        "yellow",
        "the figures differ, but this machine did not keep time, so that says nothing about the stack or the model."
        " Run it on a quieter machine, or with a lower rate and a longer query_time",
    ),
}


def document(trial: Trial) -> dict[str, object]:
    return {
        "title": trial.predicted.title,
        "seed": trial.predicted.seed,
        "duration_s": trial.predicted.duration_s,
        "verdict": trial.verdict,
        "validates": trial.validates,
        "predicted": trial.whole.predicted,
        "measured": trial.whole.measured,
        "figures": trial.whole.figures,
        "unshared_causes": trial.whole.unshared_causes,
        "stages": trial.stages,
        "errors": {"predicted": trial.predicted.errors, "measured": trial.measured.errors},
        "programs": trial.programs,
        "notes": trial.notes,
        "late_arrivals": trial.late_arrivals,
        "late_wakeups": trial.late_wakeups,
        "disturbances": trial.disturbances,
    }


def status_line(status: Status) -> str:
    counts = f"{status.served:,} served, {status.failed:,} failed, {status.in_flight:,} in flight"
    return status.phase if status.phase == "opening pools" else f"{status.phase} {status.share:4.0%}: {counts}"


def text(trial: Trial) -> str:
    result, (colour, meaning) = trial.predicted, _VERDICTS[trial.verdict]
    run = f"{duration(result.duration_s)} of load, seed {result.seed}"
    periods = [(f"{number(stage.start_s)}-{number(stage.end_s)} s", stage) for stage in trial.stages]
    periods = [*(periods if len(periods) > 1 else ()), ("whole run", trial.whole)]
    remarks = [("note", note) for note in trial.notes] + [("disturbed", each) for each in trial.disturbances]
    if any(figure.agrees == "sensitive" for _, period in periods for figure in period.figures):
        remarks.append(("sensitive", "within tolerance if query_time is up to 1% off, or a login takes twice as long"))
    return blocks(
        heading(f"{result.title} ({run})" if result.title else run) + "\n" + wrap(f"on {', '.join(trial.programs)}"),
        wrap(result.bottleneck, "predicted: "),
        _comparisons(periods),
        _errors(trial),
        labelled(remarks, indent=0),
        wrap(meaning, click.style(f"{trial.verdict}: ", fg=colour, bold=True)),
    )


def _comparisons(periods: list[tuple[str, Comparison]]) -> str:
    rows = []
    for title, period in periods:
        if len(periods) > 1:
            rows.append([click.style(title, bold=True), *[""] * 5])
        rows += [_row(figure) for figure in period.figures[:2]]
        for cause in period.measured.failures | period.predicted.failures:
            counts = (f"{side.failures.get(cause, 0):,}" for side in (period.predicted, period.measured))
            rows.append([f"    {cause}", *counts, "", "", _MARKS["no"] if cause in period.unshared_causes else ""])
        rows += [_row(figure) for figure in period.figures[2:]]
    return table(["", "predicted", "measured", "error", "allowed", ""], rows, align="<>>>><")


def _row(figure: Figure) -> list[str]:
    measure, values = MEASURES[figure.name], (figure.predicted, figure.measured)
    if figure.name == "failure_share":
        shown = [f"{value or 0:.1%}" for value in values]
        error, allowed = f"{100 * (figure.error or 0):+.1f} pt", f"{100 * measure.least:g} pt"
    else:
        show = latency if figure.name.endswith("_ms") else lambda count: f"{count:,}"
        shown = [show(value) for value in values]
        error = "" if figure.error is None else f"{figure.error:+.1%}"
        allowed = percent(measure.share) if measure.share * (values[1] or 0) >= measure.least else show(measure.least)
    return [f"  {measure.title}", *shown, error, allowed, _MARKS[figure.agrees]]


def _errors(trial: Trial) -> str:
    errors = labelled(trial.measured.errors.items())
    return errors and f"{heading('What callers saw')}\n{errors}"
