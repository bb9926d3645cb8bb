"""The answers that take a worker process. Each returns JSON."""

from bisect import bisect_right
from typing import Final

import msgspec
from msgspec import structs

from pgweir.planning import plan
from pgweir.planning.differences import differences
from pgweir.planning.patches import patch
from pgweir.planning.records import Patch
from pgweir.planning.snippets import snippets
from pgweir.report.plan import document
from pgweir.sim import simulate
from pgweir.stack import Service, Stack
from pgweir.web.moves import moves_between

MAX_EVENTS: Final = 40_000_000
QUICK_TRANSACTIONS: Final = 500_000
"""What the page simulates after each move, unless it is asked for the whole run."""


def simulation(stack: Stack, seed: int, quick: bool) -> bytes:
    """A simulation's result. If `quick` cut the run short, `cut_from_s` is its whole length."""
    length = max((step.end for service in stack.services for step in service.load.steps), default=0)
    end = _affordable_seconds(stack, length) if quick else length
    if end < length:
        stack = stack.replacing(*(_ending_at(end, service) for service in stack.services))
    result = structs.asdict(simulate(stack, seed=seed, max_events=MAX_EVENTS))
    return msgspec.json.encode(result | ({"cut_from_s": length} if end < length else {}))


def planning(stack: Stack, seed: int, headroom: float, files: Stack | None) -> bytes:
    """A plan, and the moves that make it. If the stack came from the user's `files`, the diff starts from those."""
    planned = plan(stack, seed=seed, headroom=headroom)
    if files and planned.feasible:
        edits = patch(files, planned.stack)
    else:  # An example cites files too, but any of that name in this folder are not it.
        edits = Patch("", ".", snippets(list(differences(stack, planned.stack)), planned.stack))
    return msgspec.json.encode(document(planned, edits) | {"moves": moves_between(stack, planned.stack)})


def _affordable_seconds(stack: Stack, length: float) -> float:
    def transactions_until(end: float) -> int:
        each = (
            service.rate_in(step) * service.work.transactions.value * max(0, min(end, step.end) - step.start)
            for service in stack.services
            for step in service.load.steps
        )
        return round(sum(each))

    if transactions_until(length) <= QUICK_TRANSACTIONS:
        return length
    return max(1, bisect_right(range(1, int(length) + 1), QUICK_TRANSACTIONS, key=transactions_until))


def _ending_at(end: float, service: Service) -> Service:
    load = service.load
    if not load.steps or load.steps[-1].end <= end:
        return service
    if load.rollout_at and load.rollout_at.value >= end:
        load = load.with_(rollout_at=None)
    if not load.stages:
        return service.with_(load=load.with_(duration=end))
    *whole, (last, step) = (pair for pair in zip(load.stages, service.load.steps, strict=True) if pair[1].start < end)
    last = last.with_(duration=end - step.start)
    if last.ramp.value:  # Keep its slope.
        last = last.with_(
            rate=step.first_rate + (step.rate - step.first_rate) * (end - step.start) / (step.end - step.start)
        )
    return service.with_(load=load.with_(stages=[*(stage for stage, _ in whole), last]))
