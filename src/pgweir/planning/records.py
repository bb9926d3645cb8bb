"""What the planner answers."""

from msgspec import Struct

from pgweir.analysis import Budget
from pgweir.sim.result import Summary
from pgweir.stack import Finding, Stack


class Change(Struct, frozen=True, kw_only=True):
    """One number of the plan. `before` equals `after` where the present setting is right."""

    key: str
    """As in a scenario, such as `service[0].pool.max_size`."""
    subject: str
    setting: str
    before: object
    """As a scenario writes it; None for a setting of a pooler that the plan adds."""
    after: object
    reason: str


class Obstacle(Struct, frozen=True):
    """Why no setting can meet the goal, and what would."""

    why: str
    remedy: str


class Outcome(Struct, frozen=True, kw_only=True):
    summary: Summary
    goal_met: bool
    servers: list[Budget]


class Breaking(Struct, frozen=True, kw_only=True):
    """The lowest load found at which the plan misses its goal."""

    factor: float
    """Times the given load."""
    requests_per_s: float
    bottleneck: str


class Plan(Struct, frozen=True, kw_only=True):
    stack: Stack
    """The recommended stack; the given one if there are obstacles."""
    goal: str
    before: Outcome
    obstacles: list[Obstacle] = []
    after: Outcome | None = None
    changes: list[Change] = []
    pooler: str = ""
    """Whether a pooler is needed, and why."""
    confirmed_runs: int = 0
    """Runs on random numbers that the search never saw, in each of which the goal was met."""
    lengthened: float = 1
    """Those runs, and `after`, lasted this many times the given load, which has too few requests to judge."""
    breaks_at: Breaking | None = None
    findings: list[Finding] = []
    """Errors that remain, and that no size can mend."""

    @property
    def feasible(self) -> bool:
        return not self.obstacles


class Snippet(Struct, frozen=True):
    """Settings in a component's own syntax, for where there is no line to change."""

    subject: str
    where: str
    text: str


class Patch(Struct, frozen=True):
    diff: str
    root: str
    """The folder that the diff's paths start from."""
    snippets: list[Snippet]
