"""Start from formulas, search with the simulator, and confirm on fresh random numbers."""

import math
from collections.abc import Callable, Sequence
from itertools import count
from typing import Final

from msgspec import structs

from pgweir.analysis import budgets, check
from pgweir.analysis.words import listed
from pgweir.planning import layouts, obstacles
from pgweir.planning.draft import Draft
from pgweir.planning.knobs import Knob, application_knobs, pooler_knobs
from pgweir.planning.records import Breaking, Obstacle, Outcome, Plan
from pgweir.planning.search import involving, smallest, unconstrained
from pgweir.planning.settings import apply, goal_text
from pgweir.planning.trials import Trials
from pgweir.sim.inputs import require_runnable
from pgweir.stack import UNLIMITED, Goal, Server, Severity, Stack, assumed

_USUAL_FAILURES: Final = 0.001
"""For a goal that names only a latency, which dropping the slow requests would otherwise meet."""
_USUAL_RUNS: Final = 50
_MOST_LOAD: Final = 64
_LIMIT_RULES: Final = ("role-limit-exceeded", "database-limit-exceeded")


def plan(
    stack: Stack,
    *,
    seed: int = 1,
    headroom: float = 0,
    workers: int = 1,
    progress: Callable[[float], object] | None = None,
) -> Plan:
    """The smallest settings that meet the stack's goal at its load, plus a share of `headroom`, and fit its servers.

    The result does not depend on the number of `workers`, the processes that simulate.
    """
    require_runnable(stack)
    runs = count(1)

    def on_run() -> None:
        if progress:
            progress(1 - 0.1 ** (next(runs) / _USUAL_RUNS))

    with Trials(stack, _goal(stack), seed, headroom, workers, on_run) as trials:
        return _plan(stack, trials, seed)


def _plan(stack: Stack, trials: Trials, seed: int) -> Plan:
    given = Plan(stack=stack, goal=goal_text(trials.goal), before=_outcome(stack, trials, seed))
    found = [*obstacles.in_the_code(stack), *obstacles.in_the_load(stack)] or _choose(stack, trials)
    if isinstance(found, list):
        return structs.replace(given, obstacles=found)
    return structs.replace(
        given,
        stack=found.stack,
        after=_outcome(found.stack, trials, seed),
        changes=found.changes(),
        pooler=_pooler_verdict(stack, found.stack, trials),
        confirmed_runs=trials.confirmations,
        lengthened=round(trials.lengthened, 1),
        breaks_at=_breaking_point(found.stack, trials),
        findings=[finding for finding in check(found.stack).findings if finding.severity is Severity.ERROR],
    )


def _goal(stack: Stack) -> Goal:
    """With none given, waiting may at most double the p99 of the slowest service."""
    goal = stack.goal
    if not goal.given:
        slowest = max(service.work.slow_request_time for service in stack.services if service.load.steps)
        goal = goal.with_(p99=assumed(float(f"{2 * slowest:.2g}"), "twice the slowest service's own"))
    return goal.with_(max_failures=goal.max_failures or _USUAL_FAILURES)


def _outcome(stack: Stack, trials: Trials, seed: int) -> Outcome:
    result = trials.run(stack, seed, load=1)
    return Outcome(summary=result.summary, goal_met=bool(result.goal_met), servers=budgets(stack))


def _knobs(layout: Draft, trials: Trials) -> list[Knob]:
    stack = layout.stack.scaled(1 + trials.headroom)
    return [*application_knobs(stack, trials.goal), *pooler_knobs(stack, trials.goal)]


def _at_least(layout: Draft, trials: Trials) -> Draft:
    """Sizes that nothing smaller can match, found without a simulation."""
    return apply(layout, {knob: knob.least for knob in _knobs(layout, trials)}, trials.goal)


def _overfull(stack: Stack) -> set[str]:
    """Servers that can be asked for more than they admit, in all or for one role or database."""
    report = check(stack)
    full = {budget.name for budget in report.servers if not budget.fits}
    full |= {finding.subject for finding in report.findings if finding.rule in _LIMIT_RULES}
    unbounded = (each for each in stack.services if each.load.steps and each.per_process.value >= UNLIMITED)
    return full | {target.name for target in map(stack.target_of, unbounded) if isinstance(target, Server)}


def _choose(stack: Stack, trials: Trials) -> Draft | list[Obstacle]:
    """The first layout whose smallest sizes fit."""
    layout = layouts.as_given(stack)
    while True:
        overfull = _overfull(_at_least(layout, trials).stack)
        following = next(layouts.leaner(layout, overfull), None)
        if following is None:
            sized = _size(layout, trials)
            if isinstance(sized, list) or not (overfull := _overfull(sized.stack)):
                return sized
            following = next(layouts.leaner(layout, overfull), None)
            if following is None:
                return _no_room(sized.stack, overfull)
        layout = following


def _no_room(stack: Stack, overfull: set[str]) -> list[Obstacle]:
    report = check(stack)
    found = [obstacles.too_few_slots(stack, budget) for budget in report.servers if not budget.fits]
    found += [
        Obstacle(f"With the smallest pools that meet the goal, {finding.message}.", finding.help)
        for finding in report.findings
        if finding.rule in (*_LIMIT_RULES, "pool-unbounded")
    ]
    unbounded = Obstacle(f"Nothing bounds the connections to {listed(sorted(overfull))}.", "Give each service a pool.")
    return found or [unbounded]


def _size(layout: Draft, trials: Trials) -> Draft | list[Obstacle]:
    """A service with a few hundred requests misses any goal now and then, so longer runs have the last word."""
    found = _search(layout, trials)
    return _search(layout, trials) if isinstance(found, list) and trials.lengthen(layout.stack) else found


def _search(layout: Draft, trials: Trials) -> Draft | list[Obstacle]:
    knobs = _knobs(layout, trials)

    def hopeless(seed: int | None) -> list[Obstacle]:
        ample = apply(layout, {knob: knob.ample for knob in knobs}, trials.goal)
        result = trials.run(unconstrained(ample.stack), seed)
        return list(obstacles.with_ample_pools(ample.stack, result, trials.misses(result.services), trials.goal))

    if found := hopeless(None):
        return found
    sizes = smallest(layout, knobs, trials)
    doubtful = {service.name for service in layout.stack.services}
    while True:
        draft = apply(layout, sizes, trials.goal)
        # A plan that does not fit will be set aside, but its sizes still say how much room is needed.
        candidate = unconstrained(draft.stack) if _overfull(draft.stack) else draft.stack
        missed = trials.confirm(involving(candidate, doubtful, knobs))
        if not (doubtful := set(missed)):
            return draft
        if not (larger := _enlarged(sizes, doubtful)):
            unmet = Obstacle(f"{listed(sorted(doubtful))} cannot meet the goal.", "Relax the goal.")
            return hopeless(missed[min(doubtful)]) or [unmet]
        sizes |= larger


def _enlarged(sizes: dict[Knob, int], names: set[str]) -> dict[Knob, int]:
    involved: Sequence[Knob] = [knob for knob in sizes if not names.isdisjoint(knob.services)]
    return {knob: math.ceil(sizes[knob] * 1.02) for knob in involved if sizes[knob] < knob.ample}


def _pooler_verdict(given: Stack, planned: Stack, trials: Trials) -> str:
    if not planned.poolers:
        return "No pooler is needed: the application pools fit by themselves."
    direct = layouts.without_poolers(given)
    draft = _at_least(direct, trials)
    if not _overfull(draft.stack):
        draft = apply(direct, smallest(direct, _knobs(direct, trials), trials), trials.goal)
    worst = max(budgets(draft.stack), key=lambda budget: budget.claim.rollout - budget.usable)
    claim = f"{worst.claim.rollout:,} connections of {worst.name} in a rollout, and it admits {worst.usable:,}"
    if not worst.fits:
        return f"A pooler is needed: without one, pools that meet the goal claim at least {claim}."
    if _overfull(draft.stack):
        return "A pooler is needed: without one, the connections pass a role's or database's limit, or have no bound."
    return f"These services do not need a pooler: without one, pools that meet the goal claim {claim}."


def _breaking_point(stack: Stack, trials: Trials) -> Breaking | None:
    """To within about 2%. Small plans are tight, so the search starts close to the given load."""
    holds, step = 1 + trials.headroom, 0.08
    while (result := trials.run(stack, load=holds * (1 + step))).goal_met:
        holds, step = holds * (1 + step), min(1.0, 2 * step)
        if holds > _MOST_LOAD:
            return None
    breaks = holds * (1 + step)
    while breaks / holds > 1.025:
        middle = math.sqrt(holds * breaks)
        if (tried := trials.run(stack, load=middle)).goal_met:
            holds = middle
        else:
            breaks, result = middle, tried
    rate = breaks * sum(service.peak_rate for service in stack.services)
    return Breaking(factor=round(breaks, 2), requests_per_s=round(rate, 1), bottleneck=result.bottleneck)
