"""Moves: settings changed in the page, laid over the stack that it started from.

A move is a scenario key, such as `service[0].pool.max_size`, and the text in its control. Every value that was not
moved keeps its origin, and what was unknown stays unknown.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Final

import msgspec

from pgweir.stack import Basis, Component, InputError, Origin, Pooler, Stack, Value
from pgweir.stack.component import Scalar, Table, Tables
from pgweir.stack.forms import Names, Text

POOLER: Final = "pgbouncer"
"""The one move that is not a setting: `true` puts a pooler in front of each server, `false` takes them all out."""

MOVED: Final = "moved here"

_NOT_MOVABLE: Final = frozenset(
    # These are resolved while files are read, or say nothing about behaviour.
    {"format", "title", "description", "sources", "environment", "provider", "plan", "server", "ignores"}
)


def moved(stack: Stack, moves: Mapping[str, str]) -> Stack:
    """The stack after these moves. A bad one raises `InputError` with its key."""
    left = dict(moves)
    if POOLER in left:
        stack = _with_poolers(stack) if left.pop(POOLER) == "true" else _without_poolers(stack)
    stack = _moved(stack, "", left)
    for key in left:
        raise InputError("is not a setting of this stack", key=key[:200])
    for index, service in enumerate(stack.services):
        if (key := f"service[{index}].via") in moves and not stack.target_of(service):
            raise InputError(f"expected one of {', '.join(stack.targets)}", key=key)
    return stack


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


def _parse(setting: Scalar[Any], text: str) -> object:
    try:
        raw = text if isinstance(setting.form, Text | Names) else msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError:
        raw = text
    return setting.form.parse(raw)


def _moved[C: Component](component: C, prefix: str, left: dict[str, str]) -> C:
    """Apply the moves whose keys start with `prefix`, and take them out of `left`."""
    if not any(key.startswith(prefix) for key in left):
        return component
    changes: dict[str, Any] = {}
    for setting in settings_of(component):
        if (text := left.pop(prefix + setting.key, None)) is not None:
            given = component.given.get(setting.name)
            origin = Origin(Basis.GIVEN, key=given.origin.key if given else "", note=MOVED)
            try:
                changes[setting.name] = Value(_parse(setting, text), origin) if text.strip() else None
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


def _with_poolers(stack: Stack) -> Stack:
    if stack.poolers:
        return stack
    several = len(stack.servers) > 1
    mode = Value("transaction", Origin(Basis.GIVEN, note="added here"))
    poolers = {
        server.name: Pooler.of(f"{POOLER}-{server.name}", server=server.name) if several else Pooler.of()
        for server in stack.servers
    }
    services = [
        service.with_(via=poolers[server.name].name) if (server := stack.target_of(service)) else service
        for service in stack.services
    ]
    return stack.with_(poolers=[pooler.with_(pool_mode=mode) for pooler in poolers.values()], services=services)


def _without_poolers(stack: Stack) -> Stack:
    services = []
    for service in stack.services:
        if isinstance(pooler := stack.target_of(service), Pooler):
            rules = pooler.rules_for(service.database.value, service.user.value)
            server = stack.server_of(pooler, rules.entry if rules else None)
            service = service.with_(via=server and server.name)
        services.append(service)
    return stack.with_(poolers=None, services=services)
