"""A plan as text and as JSON."""

import click
from msgspec import structs

from pgweir.planning.records import Change, Outcome, Patch, Plan
from pgweir.readers.scenario_writer import to_tables
from pgweir.report.simulation import latency
from pgweir.report.text import blocks, finding, heading, number, percent, printable, table, wrap


def document(plan: Plan, patch: Patch) -> dict[str, object]:
    fields = {name: value for name, value in structs.asdict(plan).items() if name != "stack"}
    scenario = to_tables(plan.stack) if plan.feasible else None
    # JSON cannot carry the bytes of a file that is not UTF-8; `--format diff` does.
    edits = structs.replace(patch, diff=patch.diff.encode(errors="replace").decode())
    return {"feasible": plan.feasible, **fields, "scenario": scenario, **structs.asdict(edits)}


def text(plan: Plan, patch: Patch) -> str:
    """All but the diff, which must not be wrapped or styled."""
    if plan.after is None:
        title = click.style(wrap(f"No setting can meet the goal: {plan.goal}"), fg="red", bold=True)
        remedy = click.style("  what would: ", fg="green")
        obstacles = (f"{wrap(each.why)}\n{wrap(each.remedy, remedy, '    ')}" for each in plan.obstacles)
        return blocks(title, *obstacles, _comparison({"now": plan.before}))
    where = "" if patch.root == "." else f" in {patch.root}"
    return blocks(
        heading(f"The smallest settings for {plan.goal}"),
        wrap(plan.pooler),
        "\n".join(map(_change, plan.changes)),
        _comparison({"before": plan.before, "after": plan.after}),
        _confidence(plan),
        *map(finding, plan.findings),
        by_hand(patch),
        heading(f"To change your files, pipe this to `git apply`{where}:") if patch.diff else "",
    )


def by_hand(patch: Patch) -> str:
    """The changes that the diff does not make in a component's own file."""
    found = (
        f"{heading(f'By hand, for {each.subject}, in {each.where}:')}\n{_indented(each.text)}"
        for each in patch.snippets
    )
    return blocks(*found)


def _indented(code: str) -> str:
    return "\n".join(f"    {printable(line)}" for line in code.splitlines())


def _written(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else printable(str(value))


def _change(change: Change) -> str:
    after = click.style(_written(change.after), bold=True)
    if change.before == change.after:
        after += " (as it is)"
    elif change.before is not None:
        after = f"{_written(change.before)} -> {after}"
    reason = click.style(wrap(change.reason, "    "), dim=True)
    return f"{printable(change.subject)}: {printable(change.setting)} {after}\n{reason}"


def _comparison(outcomes: dict[str, Outcome]) -> str:
    def column(outcome: Outcome) -> dict[str, str]:
        summary = outcome.summary
        cells = {
            "served/s": number(summary.throughput_per_s),
            "p50": latency(summary.p50_ms),
            "p99": latency(summary.p99_ms),
            "failed": percent(summary.failure_share),
            "goal": _marked("met" if outcome.goal_met else "missed", outcome.goal_met),
        }
        for budget in outcome.servers:
            claim = f"{'' if budget.complete else 'at least '}{budget.claim.rollout:,} of {budget.usable:,}"
            cells[f"{budget.name} in a rollout"] = _marked(claim, budget.fits)
        return cells

    columns = [column(outcome) for outcome in outcomes.values()]
    return table(["", *outcomes], ([name, *(each.get(name, "") for each in columns)] for name in columns[-1]))


def _marked(cell: str, good: bool) -> str:
    return click.style(cell, fg="green" if good else "red")


def _confidence(plan: Plan) -> str:
    confirmed = f"The goal held in {plan.confirmed_runs} further runs on fresh random numbers."
    if plan.lengthened > 1:
        confirmed += (
            f" Each lasted {number(plan.lengthened)} times the given load, as a run that short can miss by chance."
        )
    if not (breaks := plan.breaks_at):
        return wrap(f"{confirmed} No load that was tried breaks it.")
    at = f"{number(breaks.factor)} times this load ({number(breaks.requests_per_s)} requests/s)"
    return wrap(f"{confirmed} It breaks at {at}; --headroom plans for more. There: {breaks.bottleneck}")
