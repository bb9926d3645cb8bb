"""The page's controls, drawn from what the components declare."""

from collections.abc import Iterator, Sequence
from typing import Any, Final

from msgspec import Struct, structs

from pgweir.stack import KINDS, AppPool, Component, Goal, Pooler, Server, Service, Stack, Value, assumed, unknown
from pgweir.stack.component import Scalar, Setting
from pgweir.stack.forms import Choice, Flag
from pgweir.web.moves import links, parts_of, settings_of, text_of


class Control(Struct, frozen=True, kw_only=True, omit_defaults=True):
    key: str
    name: str
    """The setting, as the user's own program spells it."""
    doc: str
    text: str
    """Its present value; empty if it has none."""
    basis: str = ""
    origin: str = ""
    default: str = ""
    choices: dict[str, str] = {}
    label: str = ""
    """Only the controls that are always at hand have one."""
    stops: list[str] = []
    """The values along its slider."""
    stop: int | None = None
    """The one nearest to its present value."""
    swept: bool = False
    """It is a pool's size. The last such one on the path is what the sweep's chart varies."""


class Group(Struct, frozen=True):
    kind: str
    name: str
    controls: list[Control]


class Focus(Struct, frozen=True):
    """The path through the stack whose settings the page shows."""

    service: Service | None
    pooler: Pooler | None
    server: Server | None


def _ladder(least: float, most: float, fine: bool = True) -> list[float]:
    """Round numbers that grow by a few percent each, so that one slider covers several orders of magnitude."""
    decade = [*range(10, 30, 1 if fine else 5), *range(30, 60, 2 if fine else 10), *range(60, 100, 5 if fine else 20)]
    rungs = (round(step * 10.0**power, 6) for power in range(-6, 6) for step in decade)
    return [rung for rung in rungs if least <= rung <= most]


def _counts(least: int, most: int) -> list[float]:
    return [int(rung) for rung in _ladder(least, most) if rung.is_integer()]


_SLIDERS: Final[dict[str, list[float]]] = {
    "rate": _counts(1, 20_000),
    "users": _counts(1, 5000),
    "query_time": _ladder(0.001, 10),
    "leak": [0, *_ladder(0.0001, 1, fine=False)],
    "replicas": _counts(1, 100),
    "processes": _counts(1, 100),
    "max_size": _counts(1, 200),
    "default_pool_size": _counts(1, 500),
    "pool_size": _counts(1, 500),
    "reserve_pool_size": [0, *_counts(1, 100)],
    "max_client_conn": _counts(10, 20_000),
    "pairs": _counts(1, 100),
    "max_prepared_statements": [0, *map(int, _ladder(10, 5000, fine=False))],
    "query_wait_timeout": _ladder(0.1, 600, fine=False),
    "max_connections": _counts(10, 5000),
    "p99": _ladder(0.01, 60, fine=False),
    "max_failures": [0, *_ladder(0.0001, 0.1, fine=False)],
}


def focus_on(stack: Stack, chosen: str) -> Focus:
    """The path through the service, pooler or server of this name, or else through the first loaded service."""
    paths = []
    for service in sorted(stack.services, key=lambda service: not service.load.steps):
        target = stack.target_of(service)
        if isinstance(target, Pooler):
            rules = target.rules_of(service)
            paths.append(Focus(service, target, stack.server_of(target, rules.entry if rules else None)))
        else:
            paths.append(Focus(service, None, target))
    paths += [Focus(None, pooler, stack.server_of(pooler)) for pooler in stack.poolers]
    paths += [Focus(None, None, server) for server in stack.servers]
    through = (path for path in paths if any(part and part.name == chosen for part in structs.astuple(path)))
    return next(through, paths[0] if paths else Focus(None, None, None))


def controls(stack: Stack, focus: Focus) -> list[Group]:
    """Every setting along the path and of the goal. Those at hand come first in their group, in order."""
    prefixes = {id(part): prefix for _, prefix, part in parts_of(stack)}
    groups = []
    for kind, component in (*structs.asdict(focus).items(), ("goal", stack.goal)):
        if component:
            prefix = prefixes[id(component)]
            labels = {prefix + key: label for key, label in _at_hand(stack, component, focus)}
            every = {control.key: control for control in _controls(stack, component, prefix, labels)}
            first = [every.pop(key) for key in labels if key in every]
            groups.append(Group(kind, component.name, [*first, *every.values()]))
    return groups


def _at_hand(stack: Stack, component: Component, focus: Focus) -> Iterator[tuple[str, str]]:
    match component:
        case Service(load=load):
            measure = "users" if load.closed else "rate"
            given = {at: stage.given[measure].value for at, stage in enumerate(load.stages) if measure in stage.given}
            label = "Users" if load.closed else "Requests per second"
            if given:
                yield f"load.stages[{max(given, key=given.__getitem__)}].{measure}", f"{label} at the peak"
            else:
                yield f"load.{measure}", label
            yield "work.query_time", "Service time"
            yield "replicas", "Replicas"
            if "processes" in component.given:
                yield "processes", "Processes per replica"
            yield "pool.kind", "Pool library"
            yield "pool.max_size", "Pool per process"
            yield "work.leak", "Share that leaks"
            if stack.targets and not (focus.pooler or focus.server):
                yield "via", "Connects to"
        case Pooler():
            yield _in_force(component, focus.service, "pool_mode"), "Pool mode"
            yield _in_force(component, focus.service, "pool_size", "default_pool_size"), "Pool size"
            yield _in_force(component, focus.service, "reserve_pool_size"), "Reserve"
            yield "max_client_conn", "Client cap"
            yield "pairs", "(database, user) pairs"
            yield "max_prepared_statements", "Prepared-statement cap"
            yield _in_force(component, focus.service, "query_wait_timeout"), "Queue timeout"
        case Server():
            yield "max_connections", "max_connections"
        case Goal():
            yield "p99", "p99 latency"
            yield "max_failures", "Share that may fail"


def _in_force(pooler: Pooler, service: Service | None, name: str, general: str = "") -> str:
    """The key that decides a setting for this service: moving one that is overridden would change nothing."""
    if service and (rules := pooler.rules_of(service)):
        if any(user.name == rules.user and name in user.given for user in pooler.users):
            return f"users.{rules.user}.{name}"
        if name in rules.entry.given:
            return f"databases.{rules.entry.name}.{name}"
    elif pooler.databases and name in pooler.databases[0].given:
        return f"databases.{pooler.databases[0].name}.{name}"
    return general or name


def _controls(stack: Stack, component: Component, prefix: str, labels: dict[str, str]) -> Iterator[Control]:
    for setting in settings_of(component):
        key = prefix + setting.key
        default = _default(stack, component, setting)
        value: Value[Any] | None = getattr(component, setting.name) or default
        stops = _SLIDERS.get(setting.name, []) if key in labels else []
        spelled = component.spelling(setting.name) if isinstance(component, AppPool) else setting.key
        yield Control(
            key=key,
            name=spelled,
            doc=setting.doc + _missing(component, setting),
            text=text_of(setting, value.value) if value and value.known else "",
            basis=value.origin.basis if value else "",
            origin=str(value.origin) if value else "",
            default=text_of(setting, default.value) if default and default.known else "",
            choices=_choices(stack, setting),
            label=labels.get(key, ""),
            stops=[text_of(setting, stop) for stop in stops],
            stop=_nearest(stops, value.value) if stops and value and value.known else None,
            swept=key in labels and setting.name in ("max_size", "pool_size", "default_pool_size"),
        )
    for _, inner, part in parts_of(component, prefix):
        yield from _controls(stack, part, inner, labels)


def _default(stack: Stack, component: Component, setting: Scalar[Any]) -> Value[Any] | None:
    if setting is Pooler.pairs and isinstance(component, Pooler):
        return _pairs_in_use(stack.clients_of(component), component)
    return component.default_of(setting) if isinstance(setting, Setting) else None


def _pairs_in_use(services: Sequence[Service], pooler: Pooler) -> Value[int]:
    pairs = {(rules.database, rules.user) for rules in map(pooler.rules_of, services) if rules}
    if pairs and all(service.database.known and service.user.known for service in services):
        return assumed(len(pairs), "as listed")
    return unknown(len(pairs), "the files do not name every database and user")


def _missing(component: Component, setting: Scalar[Any]) -> str:
    return f" {component.program} does not have it." if component.release and not component.has(setting.name) else ""


def _choices(stack: Stack, setting: Scalar[Any]) -> dict[str, str]:
    if setting is AppPool.kind:
        return {kind: traits.title for kind, traits in KINDS.items()}
    if names := links(stack, setting.name):
        return {name: name for name in names}
    if isinstance(setting.form, Choice):
        return {word: word for word in setting.form.words}
    return {"true": "true", "false": "false"} if isinstance(setting.form, Flag) else {}


def _nearest(stops: list[float], value: float) -> int:
    return min(range(len(stops)), key=lambda at: abs(stops[at] - value))
