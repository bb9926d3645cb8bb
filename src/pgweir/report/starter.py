"""The pgweir.toml that `pgweir init` writes. Every gap in it is a comment, so as written it changes no result."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

import msgspec

from pgweir.analysis.records import Budget
from pgweir.stack import Component, Pooler, Service, Stack

_NEEDED: Final[Mapping[str, str]] = {
    "max_connections": "N",
    "default_pool_size": "N",
    "max_client_conn": "N",
    "pool_mode": '"MODE"',
    "replicas": "N",
    "max_replicas": "N",
    "max_surge": "N",
    "processes": "N",
    "via": '"NAME"',
    "pool.max_size": "N",
}
"""The settings that a budget depends on, each with the shape of its value."""


def starter(stack: Stack, budgets: Sequence[Budget], environments: Sequence[str], *, is_chosen: bool) -> str:
    head = [
        *_comment("pgweir reads these sources as they are. The tables below add what they do not say, by name."),
        "format = 1",
        'sources = ["."]',
    ]
    if is_chosen:
        head.append(f"environment = {_quoted(stack.name)}")
    elif len(environments) > 1:
        others = ", ".join(map(_quoted, environments[1:]))
        head += _comment(f"The tables are for this alternative. Name it to stop checking the others: {others}.")
        head.append(f"# environment = {_quoted(stack.name)}")
    bounds: dict[str, dict[str, str]] = {}
    for gap in (gap for budget in budgets for gap in budget.gaps):
        bounds.setdefault(gap.subject, {})[gap.key] = gap.break_even
    tables = [
        [f"[[{table}]]", f"name = {_quoted(part.name)}", *lines]
        for table, parts in (("postgres", stack.servers), ("pgbouncer", stack.poolers), ("service", stack.services))
        for part in parts
        if (lines := list(_gaps(part, bounds.get(part.name, {}))))
    ]
    if not stack.servers:
        server = ["# [[postgres]]", '# name = "postgres"', "# max_connections = N"]
        tables.insert(0, [*_comment("The sources show no server."), *server])
    return "\n\n".join("\n".join(lines) for lines in (head, *tables)) + "\n"


def _gaps(part: Component, bounds: Mapping[str, str]) -> Iterator[str]:
    given = dict(part.given)
    if isinstance(part, Service):
        given["pool.max_size"] = part.pool.max_size
    reasons = {key: given[key].origin.note for key in _NEEDED if key in given and not given[key].known}
    if isinstance(part, Pooler) and part.sidecar.value:
        reasons.pop("replicas", None)
    for key in reasons | dict(bounds):
        yield from _comment("; ".join(filter(None, (reasons.get(key), bounds.get(key)))))
        yield f"# {key} = {_NEEDED.get(key, 'N')}"


def _comment(text: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.wrap(printable, 80, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)


def _quoted(text: str) -> str:
    """TOML escapes a string as JSON does, and DEL too."""
    return msgspec.json.encode(text).decode().replace("\x7f", "\\u007f")
