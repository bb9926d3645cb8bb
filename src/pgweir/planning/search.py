"""Find the smallest size of each knob by simulation. All knobs of a layer are searched in the same runs."""

from collections.abc import Sequence

from pgweir.planning.draft import Draft
from pgweir.planning.knobs import Knob
from pgweir.planning.settings import apply
from pgweir.planning.trials import Trials
from pgweir.stack import Stack
from pgweir.stack.server import MOST_SLOTS


class _Bracket:
    """Steps outwards from the guess, twice as far each time, and halves the gap once it has both sides."""

    def __init__(self, knob: Knob) -> None:
        self.too_small = knob.least - 1
        self.enough = knob.ample
        self.size = knob.guess
        self._step = max(1, knob.guess // 50)

    @property
    def open(self) -> bool:
        return self.enough - self.too_small > 1

    def report(self, safe: bool) -> None:
        if safe:
            self.enough = self.size
            self.size = max(self.size - self._step, (self.too_small + self.enough) // 2)
        else:
            self.too_small = self.size
            self.size = min(self.size + self._step, (self.too_small + self.enough + 1) // 2)
        self._step *= 2


def smallest(layout: Draft, knobs: Sequence[Knob], trials: Trials) -> dict[Knob, int]:
    """Server connections are the scarce ones, so poolers are sized first, and then the pools in front of them."""
    sizes = {knob: knob.ample for knob in knobs}
    for in_application in (False, True):
        brackets = {knob: _Bracket(knob) for knob in knobs if (knob.address[0] == "pool") == in_application}
        while searched := {knob: bracket for knob, bracket in brackets.items() if bracket.open}:
            tried = {knob: min(bracket.size, bracket.enough - 1) for knob, bracket in searched.items()}
            candidate = unconstrained(apply(layout, sizes | tried, trials.goal).stack)
            unsafe = trials.unsafe(
                involving(candidate, {name for knob in tried for name in knob.services}, knobs),
                [knob.services for knob in tried],
            )
            for knob, bracket in searched.items():
                bracket.size = tried[knob]
                bracket.report(safe=unsafe.isdisjoint(knob.services))
                sizes[knob] = bracket.enough
    return sizes


def unconstrained(stack: Stack) -> Stack:
    """Whether sizes fit the servers is a matter of arithmetic, and must not disturb the search."""
    roomy = {"max_connections": MOST_SLOTS, "role_limits": None, "database_limits": None, "other_connections": None}
    return stack.replacing(*(server.with_(**roomy) for server in stack.servers))


def involving(stack: Stack, names: set[str], knobs: Sequence[Knob]) -> Stack:
    """Leave out the load of services that can make no difference to these."""
    if any(server.cores for server in stack.servers):
        return stack
    names = names.union(*(knob.services for knob in knobs if not names.isdisjoint(knob.services)))
    # The idle ones keep their places, on which the others' random numbers depend.
    idle = (service.with_(load=None, replicas=0) for service in stack.services if service.name not in names)
    return stack.replacing(*idle)
