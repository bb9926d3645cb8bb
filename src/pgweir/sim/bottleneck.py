"""Which layer limits the flow, in one sentence."""

from collections import Counter
from typing import Final, NamedTuple

from pgweir.analysis.words import percent, plural
from pgweir.sim.result import Layer, Summary
from pgweir.stack import Pooler, Server, Service, Stack

_QUEUE_THAT_MATTERS: Final = 0.1
"""Waiters per busy connection. By Little's law this is also the time spent waiting, over the time spent working."""

_NOT_FROM_QUEUEING: Final = {
    "connect_refused": "PostgreSQL refuses new connections",
    "server_login_failing": "PostgreSQL refuses the pooler's logins",
    "max_client_conn": "the pooler's max_client_conn turns clients away",
    "max_db_client_connections": "the pooler's max_db_client_connections turns clients away",
    "max_user_client_connections": "the pooler's max_user_client_connections turns clients away",
}


class Reading(NamedTuple):
    part: Service | Pooler | Server
    layer: Layer
    queued_share: float
    """Of the time, in which it had a queue."""
    held_by: Counter[str]
    leaked: int


def bottleneck(stack: Stack, readings: list[Reading], summary: Summary) -> tuple[str | None, str]:
    """The name of the layer that binds, if one does, and the sentence."""
    queues = [each for each in readings if each.layer.waiting > _QUEUE_THAT_MATTERS * each.layer.busy]
    if queues:
        longest = max(queues, key=lambda each: each.layer.waiting)
        # A queue that forms behind a saturated layer is that layer's doing.
        below = _downstream(stack, longest.part)
        cause = next(
            (each for each in reversed(queues) if each.part.name in below and each.queued_share > 0.5), longest
        )
        name, why = _explain(stack, cause, readings)
        sentence = f"{why}: {_count(cause.layer.waiting)} wait {_where(cause)} on average"
        if cause is not longest:
            sentence += f", and {_count(longest.layer.waiting)} more {_where(longest)}"
        return name, f"{sentence}."
    if summary.failed:
        failure, count = next(iter(summary.failures.items()))
        share = f"{percent(count / summary.requests)} of requests"
        if failure not in _NOT_FROM_QUEUEING:
            return None, f"No queue lasts, but {share} fail with {failure}."
        kind = "pooler" if failure.startswith("max_") else "server"
        layers = [each.layer for each in readings if each.layer.kind == kind]
        return max(layers, key=lambda layer: layer.refused).name, f"{share} fail because {_NOT_FROM_QUEUEING[failure]}."
    return None, f"No layer limits the flow. {_calm([each.layer for each in readings])}"


def _calm(layers: list[Layer]) -> str:
    """What comes closest to trouble in a run that has none."""
    if full := next((layer for layer in layers if layer.kind == "server" and layer.refused), None):
        return f"But {full.name} refused {plural(full.refused, 'login')}, which no caller saw."
    fullest = max(layers, key=lambda layer: layer.busy / (layer.limit or float("inf")))
    of = f" of its {fullest.limit:,}" if fullest.limit else ""
    return f"The fullest is {fullest.name}, with {_count(fullest.busy)}{of} connections busy."


def _downstream(stack: Stack, part: Service | Pooler | Server) -> set[str]:
    target = stack.target_of(part) if isinstance(part, Service) else part
    if not isinstance(target, Pooler):
        return {target.name} if target else set()
    servers = (stack.server_of(target, entry) for entry in target.databases or (None,))
    return {target.name, *(server.name for server in servers if server)}


def _explain(stack: Stack, reading: Reading, readings: list[Reading]) -> tuple[str, str]:
    part, layer = reading.part, reading.layer
    if isinstance(part, Server):
        return part.name, f"{part.name}'s {part.cores.value if part.cores else 0} cores are saturated"
    obstacle = max(reading.held_by, key=reading.held_by.__getitem__, default="size")
    if reading.leaked and reading.leaked >= layer.open / 4:
        return part.name, f"A leak has taken {reading.leaked:,} connections of {part.name}"
    if obstacle in ("refused", "max_connections"):
        below = _downstream(stack, part)
        for other in readings:
            if isinstance(other.part, Server) and other.part.name in below and other.layer.refused:
                return (
                    other.part.name,
                    f"{other.part.name} is full at {other.layer.peak_open:,} and refuses {part.name}",
                )
        if isinstance(part, Service) and (target := stack.target_of(part)):
            return target.name, f"{target.name} turns away new connections from {part.name}"
        return part.name, f"{part.name} keeps to the server's usable slots"
    if obstacle == "connecting":
        return part.name, f"{part.name} cannot open connections fast enough"
    if isinstance(part, Service):
        if part.work.nested.value:
            return part.name, f"Requests in {part.name} hold one connection while they wait for a second"
        return part.name, f"The pool of {part.per_process.value:,} in each process of {part.name} limits the flow"
    if obstacle != "size":
        return part.name, f"{part.name}'s {obstacle} limits the flow"
    rules = [part.rules_of(client) for client in stack.clients_of(part)]
    least, most = (bound(each.pool_size.value for each in rules if each) for bound in (min, max))
    sizes = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    if all(each and each.pool_mode.value == "session" for each in rules):
        return part.name, f"In session mode, clients keep {part.name}'s {sizes} servers per pool even while idle"
    return part.name, f"{part.name}'s pool size of {sizes} limits the flow"


def _where(reading: Reading) -> str:
    places = {"service": "in the pools of {}", "pooler": "at {}", "server": "for a core"}
    return places[reading.layer.kind].format(reading.part.name)


def _count(mean: float) -> str:
    return f"{mean:,.0f}" if mean >= 10 else f"{mean:.1f}"
