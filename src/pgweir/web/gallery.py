"""Where the page can start: the user's own stacks, and the examples, each of which is an exercise."""

from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import Struct

from pgweir import examples
from pgweir.analysis import check
from pgweir.analysis.words import duration, percent
from pgweir.stack import Component, Stack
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
    focus: str = ""
    """The service, pooler or server to look at first."""
    layer: str | None = None
    """Only examples have one."""
    premises: list[str] = []
    """The keys that a solution leaves alone."""
    goal: str = ""
    """What a solution's simulation must show, if the example has a load."""


def starts(stacks: Sequence[Stack]) -> dict[str, tuple[Start, Stack]]:
    """By name. The page opens on the first."""
    found = []
    for stack in stacks:
        title = stack.title.value if stack.title else "Your files"
        start = Start(
            name=f"files:{stack.name}" if stack.name else "files",
            title=f"{title}: {stack.name}" if stack.name else title,
            description=stack.description.value if stack.description else "",
            focus=_most_pressing(stack),
        )
        found.append((start, stack))
    for example in examples.catalog():
        stack = examples.load(example.name)
        start = Start(
            name=example.name,
            title=example.title,
            description=example.description,
            focus=_most_pressing(stack),
            layer=example.layer,
            premises=list(_premises(stack)),
            goal=_goal(stack) if any(service.load.steps for service in stack.services) else "",
        )
        found.append((start, stack))
    return {start.name: (start, stack) for start, stack in found}


def _most_pressing(stack: Stack) -> str:
    report = check(stack)
    return next(
        (found.subject for found in report.findings if found.subject), report.binds.node if report.binds else ""
    )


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
