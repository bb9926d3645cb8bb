"""The reference page of the scenario's keys, drawn from the components' declarations."""

import json
from collections.abc import Iterator
from typing import Any

from pgweir.report.text import blocks
from pgweir.stack import KINDS, UNLIMITED, AppPool, Basis, Component, Stack
from pgweir.stack.component import Scalar, Setting, Table, Tables
from pgweir.stack.forms import Choice, Names

_BY_KIND = ("max_size", "min_size", "acquire_timeout", "max_lifetime", "idle_timeout", "prepared_statements")


def page() -> str:
    """docs/scenario-keys.md."""
    return blocks(
        "# Scenario keys",
        "<!-- Generated from the declarations in stack/: pgweir schema --format markdown > docs/scenario-keys.md -->",
        "[scenario.md](scenario.md) introduces the format. Defaults are those of the newest version; `version` selects"
        " those of an older one. A default in *italics* is pgweir's assumption, and not the program's own.",
        "## Top level",
        *_sections(Stack, ""),
        "## Pool kinds",
        "The defaults of `[service.pool]`, by `kind`.",
        _table(["kind", "Library", *_BY_KIND], [_kind_row(kind) for kind in KINDS]),
    )


def _sections(kind: type[Component], prefix: str) -> Iterator[str]:
    declarations = kind.declarations().values()
    rows = [_row(kind, declared) for declared in declarations if isinstance(declared, Scalar)]
    name = [["`name`", f'*`"{kind.default_name}"`*', "Required when there are several."]] if kind.default_name else []
    yield _table(["Key", "Default", "Meaning"], name + rows)
    for declared in declarations:
        if isinstance(declared, Table | Tables):
            path = prefix + declared.key
            header = (
                f"[{path}]" if isinstance(declared, Table) else f"[{path}.NAME]" if declared.keyed else f"[[{path}]]"
            )
            yield from (f"## `{header}`", declared.doc, *_sections(declared.kind, f"{path}."))


def _row(kind: type[Component], declared: Scalar[Any]) -> list[str]:
    form = declared.form.each if isinstance(declared.form, Names) else declared.form
    words = f" Values: {', '.join(f'`{word}`' for word in form.words)}." if isinstance(form, Choice) else ""
    since = f" Since {'.'.join(map(str, declared.since))}." if declared.since else ""
    return [f"`{declared.key}`", _default(kind(), declared), declared.doc + words + since]


def _default(component: Component, declared: Scalar[Any]) -> str:
    if not isinstance(declared, Setting) or "Default: " in declared.doc:
        return ""
    if declared.default is None:
        return "[by kind](#pool-kinds)"
    value = component.default_of(declared)
    text = f"`{json.dumps(declared.form.dump(value.value))}`"
    return {Basis.UNKNOWN: "unknown", Basis.ASSUMED: f"*{text}*"}.get(value.origin.basis, text)


def _kind_row(kind: str) -> list[str]:
    pool = AppPool.of(kind=kind)

    def cell(name: str) -> str:
        declared, value = pool.declarations()[name], getattr(pool, name)
        assert isinstance(declared, Scalar)
        if name == "min_size" and pool.traits.min_size >= UNLIMITED:
            return "`max_size`"
        return str(declared.form.dump(value.value)).lower() + ("" if value.known else " or more")

    return [f"`{kind}`", pool.traits.title, *map(cell, _BY_KIND)]


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
