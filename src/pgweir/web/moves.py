"""Moves: settings changed in the page, laid over the stack that it started from.

A move is a scenario key, such as `service[0].pool.max_size`, and the text in its control. Every value that was not
moved keeps its origin, and what was unknown stays unknown.

Some moves add to the stack. `service`, `postgres` and `pgbouncer` switch a whole tier on, and the last also off.
A plan also names a new pooler (`pgbouncer[1].name`), and sets things for a database or user that has no entry yet.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Final

import msgspec

from pgweir.planning.differences import differences
from pgweir.planning.draft import holder, put
from pgweir.planning.layouts import without_poolers
from pgweir.stack import Basis, Component, InputError, Origin, Pooler, Stack, Value
from pgweir.stack.component import Scalar, Table, Tables
from pgweir.stack.forms import Form, Names, Text
from pgweir.web import tiers

_SWITCHES: Final = {"service": tiers.with_service, "postgres": tiers.with_server, "pgbouncer": tiers.with_poolers}
_ENTRY: Final = re.compile(r"pgbouncer\[([0-9]{1,4})\]\.(databases|users)\.([^\x00-\x1f]{1,200})\.(\w+)")
_NOT_MOVABLE: Final = frozenset(
    # These are resolved while files are read, or say nothing about behaviour.
    {"format", "title", "description", "sources", "environment", "provider", "plan", "ignores"}
)


def moved(stack: Stack, moves: Mapping[str, str]) -> Stack:
    """The stack after these moves. A bad one raises `InputError` with its key."""
    left = dict(moves)
    stack = _moved(_with_new_poolers(_switched(stack, left), left), "", left)
    stack = _moved(_with_new_entries(stack, left), "", left)
    for key in left:
        raise InputError("is not a setting of this stack", key=key[:200])
    for key, text in moves.items():
        names = links(stack, key.rpartition(".")[2])
        if names is not None and text and text not in names:
            raise InputError(f"expected one of {', '.join(names[:10])}", key=key)
    return stack


def moves_between(before: Stack, after: Stack) -> dict[str, str]:
    """The moves that turn a stack into its plan."""
    prefixes = {id(part): prefix for _, prefix, part in parts_of(after)}
    moves = {}
    for change in differences(before, after):
        prefix = prefixes[id(change.part)]
        if not change.was:
            moves[f"{prefix}name"] = change.part.name
        setting = holder(change.part, change.address).declarations()[change.address[-1]]
        assert isinstance(setting, Scalar)
        moves[prefix + ".".join(change.address)] = text_of(setting, change.value)
    return moves


def links(stack: Stack, setting: str) -> list[str] | None:
    """The names that a setting may hold, if it is one that joins two parts of the stack."""
    if setting == "via":
        return list(stack.targets)
    return [server.name for server in stack.servers] if setting == "server" else None


def settings_of(component: Component) -> Iterator[Scalar[Any]]:
    for name, declared in component.declarations().items():
        if isinstance(declared, Scalar) and name not in _NOT_MOVABLE:
            yield declared


def parts_of(component: Component, prefix: str = "") -> Iterator[tuple[str, str, Component]]:
    """Each component directly inside this one: the attribute that holds it, the start of its keys, and itself."""
    for name, declared in component.declarations().items():
        if isinstance(declared, Table):
            yield name, f"{prefix}{declared.key}.", getattr(component, name)
        elif isinstance(declared, Tables) and name not in _NOT_MOVABLE:
            for index, part in enumerate(getattr(component, name)):
                yield name, f"{prefix}{declared.key}{f'.{part.name}' if declared.keyed else f'[{index}]'}.", part


def text_of(setting: Scalar[Any], value: object) -> str:
    """A value as its control shows it, and as a move spells it."""
    raw = setting.form.dump(value)
    if isinstance(setting.form, Names) and isinstance(raw, list):
        return ", ".join(raw)
    return raw if isinstance(raw, str) else msgspec.json.encode(raw).decode()


def parsed[T](form: Form[T], text: str) -> T:
    try:
        raw = text if isinstance(form, Text | Names) else msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError:
        raw = text
    return form.parse(raw)


def _moved[C: Component](component: C, prefix: str, left: dict[str, str]) -> C:
    """Apply the moves whose keys start with `prefix`, and take them out of `left`."""
    if not any(key.startswith(prefix) for key in left):
        return component
    changes: dict[str, Any] = {}
    for setting in settings_of(component):
        if (text := left.pop(prefix + setting.key, None)) is not None:
            given = component.given.get(setting.name)
            origin = Origin(Basis.GIVEN, key=given.origin.key if given else "", note="moved here")
            try:
                changes[setting.name] = Value(parsed(setting.form, text), origin) if text.strip() else None
            except ValueError as error:
                raise InputError(str(error), key=prefix + setting.key) from None
    for name, inner, part in parts_of(component, prefix):
        after = _moved(part, inner, left)
        if isinstance(component.declarations()[name], Table):
            changes[name] = after
        else:
            changes.setdefault(name, []).append(after)
    result = component.with_(**changes)
    result = result.with_(**{name: value for name, value in _followers(component, result) if name not in changes})
    # One that the user's files already had is a finding, and must not stop them from exploring.
    known = dict(component.contradictions())
    for key, cause in result.contradictions():
        if key not in known:
            raise InputError(cause, key=prefix + key)
    return result


def _followers(before: Component, after: Component) -> Iterator[tuple[str, Value[Any]]]:
    """Settings that a slider takes along, so that it does not stop at a contradiction."""

    def follow(name: str, leader: str, value: object) -> tuple[str, Value[Any]]:
        return name, Value(value, Origin(Basis.GIVEN, key=after.given[name].origin.key, note=f"follows {leader}"))

    given = {name: value.value for name, value in after.given.items()}
    changed = {name for name in given if after.given[name] is not before.given.get(name)}
    if "replicas" in changed and given.get("max_replicas", given["replicas"]) < given["replicas"]:
        yield follow("max_replicas", "replicas", given["replicas"])
    if "max_size" in changed and given.get("min_size", 0) > given["max_size"]:
        yield follow("min_size", "max_size", given["max_size"])
    if "query_time" in changed and (mean := before.given.get("query_time")) and mean.value:
        for name in given.keys() & {"query_p99", "cpu_time"}:
            yield follow(name, "query_time", round(given[name] * given["query_time"] / mean.value, 6))


def _switched(stack: Stack, left: dict[str, str]) -> Stack:
    for key, with_tier in _SWITCHES.items():
        match key, left.pop(key, None):
            case _, "true":
                stack = with_tier(stack)
            case "pgbouncer", "false":
                stack = without_poolers(stack).stack
            case _, str():
                raise InputError("expected true or, to take the poolers out, false", key=key)
    return stack


def _with_new_poolers(stack: Stack, left: dict[str, str]) -> Stack:
    poolers, taken = list(stack.poolers), set(stack.targets)
    while name := left.pop(key := f"pgbouncer[{len(poolers)}].name", None):
        if name in taken or not name.isprintable():
            raise InputError("expected a name that no pooler or server has", key=key)
        taken.add(name)
        poolers.append(Pooler.of(name, tiers.ADDED))
    return stack.with_(poolers=poolers)


def _with_new_entries(stack: Stack, left: Mapping[str, str]) -> Stack:
    """Entries for the moves that have found none. Their values are set afterwards, like any other."""
    poolers = list(stack.poolers)
    for found in filter(None, map(_ENTRY.fullmatch, left)):
        index, address = int(found[1]), found.groups()[1:]
        if index < len(poolers) and address[-1] in holder(poolers[index], address).declarations():
            poolers[index] = put(poolers[index], address, None)
    return stack.with_(poolers=poolers)
