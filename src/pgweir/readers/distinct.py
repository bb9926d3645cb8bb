"""Which of a repository's alternatives are worth reporting."""

from collections.abc import Hashable, Iterator, Sequence

from msgspec import structs

from pgweir.readers.join import fresh
from pgweir.stack import Component, Stack


def distinct(stacks: Sequence[Stack]) -> list[Stack]:
    """Under names of their own, and without those that say nothing new.

    That is one that repeats an earlier one, one with no service whose every part another has too, and one that is
    only a server as it comes, such as a developer runs.
    """
    stacks = [stack for stack in stacks if _says_something(stack)] or stacks
    stacks = sorted(stacks, key=lambda stack: not (stack.services or stack.poolers))
    parts = [frozenset(_parts(stack)) for stack in stacks]
    kept: dict[str, Stack] = {}
    for index, (stack, own) in enumerate(zip(stacks, parts, strict=True)):
        is_inside_another = not stack.services and any(own < other for other in parts)
        if own and own not in parts[:index] and not is_inside_another:
            name = fresh(stack.name, kept)
            kept[name] = structs.replace(stack, name=name)
    return list(kept.values())


def _says_something(stack: Stack) -> bool:
    is_tuned = any(server.given.keys() - {"version"} for server in stack.servers)
    return bool(stack.services or stack.poolers or stack.findings or is_tuned)


def _parts(stack: Stack) -> Iterator[Hashable]:
    """A server that nothing is known to reach counts only where nothing reaches any."""
    targets = [stack.target_of(service) for service in stack.services]
    targets += (stack.server_of(pooler, entry) for pooler in stack.poolers for entry in pooler.databases or [None])
    reached = {target.name for target in targets if target}
    servers = [server for server in stack.servers if server.name in reached] or stack.servers
    yield from ((part.default_name, part.name, _content(part)) for part in (*servers, *stack.poolers, *stack.services))
    yield from stack.findings


def _content(component: Component) -> Hashable:
    """All that it says, apart from where it says it."""
    given = frozenset((name, repr(value.value), value.known) for name, value in component.given.items())
    inner = (part for parts in component.parts.values() for part in (parts if isinstance(parts, tuple) else [parts]))
    return given, tuple((part.name, _content(part)) for part in inner)
