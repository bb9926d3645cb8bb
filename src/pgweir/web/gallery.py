"""Where the page can start: the user's own stacks, and the examples, each of which is an exercise."""

from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import Struct

from pgweir import examples
from pgweir.analysis import check
from pgweir.analysis.survey import Route, Survey
from pgweir.analysis.words import duration, listed, percent
from pgweir.stack import Component, Severity, Stack
from pgweir.web.moves import parts_of, settings_of

_PREMISES: Final = frozenset(
    {"replicas", "max_replicas", "processes", "pairs", "query_time", "distribution", "query_p99", "cpu_time"}
    | {"transactions", "other_time", "deadline", "max_connections", "superuser_reserved_connections"}
    | {"reserved_connections", "other_connections", "cores"}
)
"""With the load and the goal, what makes an incident what it is. Moving one is exploring, but not a solution."""


class Start(Struct, frozen=True, kw_only=True):
    name: str
    title: str
    description: str
    focus: str
    """The service, pooler or server to look at first."""
    tiers: list[str]
    """Which of `service`, `pgbouncer` and `postgres` it has."""
    layer: str | None = None
    """Only examples have one."""
    premises: list[str] = []
    """The keys that a solution leaves alone."""
    goal: str = ""
    """What a solution's simulation must show, if the example has a load."""


def starts(stacks: Sequence[Stack]) -> dict[str, tuple[Start, Stack]]:
    """By name. The page opens on the first."""
    found = []
    for number, stack in enumerate(stacks, 1):
        names = [stack.title.value if stack.title else "", stack.name if len(stacks) > 1 else ""]
        read = dict.fromkeys(note.file for note in stack.notes if note.action == "read")
        start = Start(
            name="files" if number == 1 else f"files-{number}",
            title=": ".join(filter(None, names)) or "Your files",
            description=stack.description.value if stack.description else f"From {listed(read)}." if read else "",
            focus=_most_pressing(stack),
            tiers=_tiers(stack),
        )
        found.append((start, stack))
    for example in examples.catalog():
        stack = examples.load(example.name)
        start = Start(
            name=example.name,
            title=example.title,
            description=example.description,
            focus=_most_pressing(stack),
            tiers=_tiers(stack),
            layer=example.layer,
            premises=list(_premises(stack)),
            goal=_goal(stack) if any(service.load.steps for service in stack.services) else "",
        )
        found.append((start, stack))
    return {start.name: (start, stack) for start, stack in found}


def _tiers(stack: Stack) -> list[str]:
    return list(dict.fromkeys(stack.declarations()[name].key for name, *_ in parts_of(stack) if name != "goal"))


def _most_pressing(stack: Stack) -> str:
    """Of the routes that the worst finding is about, the one whose pool is fullest, or else that opens the most."""
    survey = Survey(stack)
    subject = next((found.subject for found in check(stack).findings if found.severity is not Severity.NOTE), "")
    fullness = {
        client.name: station.utilisation
        for station in sorted(survey.stations, key=lambda station: station.utilisation)
        for client in station.clients
    }

    def pressure(route: Route) -> tuple[bool, float, int]:
        opens = route.client.opens.rollout if route.client else 0
        return subject in route.names, fullness.get(route.names[0], 0), opens

    return max(survey.all_routes, key=pressure).names[0] if survey.all_routes else ""


def _goal(stack: Stack) -> str:
    p99, failures = stack.goal.p99, stack.goal.max_failures
    wanted = [f"p99 within {duration(p99.value)}"] if p99 else []
    if failures and failures.value:
        wanted.append(f"at most {percent(failures.value)} failing")
    elif failures or not p99:
        wanted.append("no request failing")
    return f"Simulated with {' and '.join(wanted)}"


def _premises(component: Component, prefix: str = "", every: bool = False) -> Iterator[str]:
    yield from (prefix + setting.key for setting in settings_of(component) if every or setting.name in _PREMISES)
    for name, inner, part in parts_of(component, prefix):
        yield from _premises(part, inner, every or name in ("load", "goal"))
