"""Compose projects. Each file, over its base if it needs one, is a deployment; so is each profile."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Final

from msgspec import structs

from pgweir.readers.deploy.env_files import variables_file
from pgweir.readers.deploy.model import Build, Container, Deployment, Mount, Route, Workload
from pgweir.readers.environments import environment_in
from pgweir.readers.syntax import shell
from pgweir.readers.syntax.text import Text
from pgweir.readers.syntax.yaml import Items, Map, Node, overlay
from pgweir.readers.tree import Tree, folder_of, include_loop, join, name_of
from pgweir.stack import Basis, InputError, Origin, Value, rejected

_BASES: Final = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
_APPENDED: Final = frozenset(("volumes", "ports", "env_file", "configs", "secrets", "links"))
_MAX_EXTENDS: Final = 10
_MAX_INCLUDES: Final = 500


def looks_like(text: str) -> bool:
    return bool(re.search(r"""^["']?(?:services|include)["']? *:""", text, re.MULTILINE))


def deployments(tree: Tree, files: Sequence[str]) -> Iterator[Deployment]:
    files = [file for file in files if _is_compose(tree, file)]
    included = {path for file in files for path in _references(_document(tree, file), file) if path != file}
    try:
        TopologicalSorter({file: _included_by(_document(tree, file), file) for file in files}).prepare()
    except CycleError as error:
        tree.refuse(include_loop(error.args[1][::-1]))
    by_folder: dict[str, list[str]] = defaultdict(list)
    for file in files:
        if file not in included:
            by_folder[folder_of(file)].append(file)
    for siblings in by_folder.values():
        for layers in _combinations(tree, siblings):
            yield from _Project(tree, layers).deployments()


def _document(tree: Tree, file: str) -> Map:
    return next(iter(tree.documents(file)), Map())


def _services(document: Map) -> dict[str, Map]:
    return {name: service for name, service in document.map("services").items() if isinstance(service, Map)}


def _is_complete(service: Map) -> bool:
    return any(key in service for key in ("image", "build", "extends"))


def _is_compose(tree: Tree, file: str) -> bool:
    document = _document(tree, file)
    if "compose" in name_of(file):
        return bool(_services(document) or document.get("include"))
    # Other tools have `services` too, but keys beside it that Compose would refuse.
    known = ("version", "name", "services", "networks", "volumes", "configs", "secrets", "include")
    foreign = any(key not in known and not key.startswith("x-") for key in document)
    return not foreign and any(map(_is_complete, _services(document).values()))


def _included_by(document: Map, file: str) -> list[str]:
    paths = [*document.texts("include"), *(path for entry in document.maps("include") for path in entry.texts("path"))]
    return [join(folder_of(file), path.value) for path in paths]


def _references(document: Map, referrer: str) -> Iterator[str]:
    yield from _included_by(document, referrer)
    for service in _services(document).values():
        if (file := service.word("extends", "file")) and name_of(file) not in _BASES:
            yield join(folder_of(referrer), file)


def _combinations(tree: Tree, siblings: list[str]) -> Iterator[list[str]]:
    base = next((file for name in _BASES for file in siblings if name_of(file) == name), None)
    base = base or next((file for file in siblings if re.search(r"\b(?:base|common)\b", name_of(file))), None)
    if len(siblings) > 1 and tree.named.issuperset(siblings) and base and len({*map(environment_in, siblings)}) < 3:
        yield [base, *(file for file in siblings if file != base)]  # As if each had been given with -f.
        return
    overrides = [file for file in siblings if base and ".override." in name_of(file)][:1]
    if base:
        yield [base, *overrides]
    for file in siblings:
        if file != base and file not in overrides:
            under = base if base and _builds_on(tree, file, base) else None
            under = under or next((other for other in siblings if _needs(tree, file, other)), None)
            yield [under, file] if under else [file]


def _builds_on(tree: Tree, file: str, base: str) -> bool:
    text = tree.read(file)
    shown_together = rf"-f +\S*{re.escape(name_of(base))}[\s\\#]+-f +\S*{re.escape(name_of(file))}"
    return (
        not all(map(_is_complete, _services(_document(tree, file)).values()))
        or _needs(tree, file, base)
        or bool(text and re.search(shown_together, text.value))
    )


def _needs(tree: Tree, file: str, other: str) -> bool:
    """Whether it depends on a service that it lacks, and the other has."""
    own = _services(_document(tree, file))
    needed = {name for service in own.values() for name in _dependencies(service)}
    return bool((needed - own.keys()) & _services(_document(tree, other)).keys())


def _dependencies(service: Map) -> list[str]:
    return [*service.map("depends_on"), *(name.value for name in service.texts("depends_on"))]


def _lists(key: str, under: Items, over: Items) -> Items:
    return Items([*under, *over]) if key in _APPENDED else over


class _Project:
    def __init__(self, tree: Tree, layers: list[str]) -> None:
        self._tree, self._layers = tree, layers
        self._folder = folder_of(layers[0])
        self._variables, self._real = variables_file(tree, join(self._folder, ".env"))
        self._model = Map()
        self._included: set[str] = set()
        for file in layers:
            self._add(file, self._folder)

    def deployments(self) -> Iterator[Deployment]:
        services = {name: self._interpolated(service) for name, service in _services(self._model).items()}
        profiles = {name: {text.value for text in service.texts("profiles")} for name, service in services.items()}
        workloads = {name: self._workload(name, service) for name, service in services.items()}
        finish_first = {
            name
            for service in services.values()
            for name in service.map("depends_on")
            if service.word("depends_on", name, "condition") == "service_completed_successfully"
        }
        always = set(self._variables.get("COMPOSE_PROFILES", Text("")).value.split(","))
        last = self._layers[0] if ".override." in self._layers[-1] else self._layers[-1]
        title = self._tree.relative(last)
        for profile in ("", *sorted(set().union(*profiles.values()) - always)):
            deployment = Deployment(
                name=f"{title} --profile {profile}" if profile else title,
                environment=environment_in(profile) or environment_in(title),
            )
            for name, service in services.items():
                if name not in finish_first and (not profiles[name] or profiles[name] & {profile, *always}):
                    _add_service(deployment, workloads[name], service)
            yield deployment

    def _add(self, file: str, folder: str) -> None:
        if file in self._included or not self._tree.read(file):
            return
        self._included.add(file)
        self._tree.note("read", file, "Compose")
        document = _document(self._tree, file)
        for included in _included_by(document, file) if len(self._included) < _MAX_INCLUDES else ():
            self._add(included, folder_of(included))
        services: dict[str, Node] = {name: self._extended(file, name, folder, 0) for name in _services(document)}
        merged = overlay(self._model, document.with_({"services": Map(services)}), _lists)
        self._model = merged if isinstance(merged, Map) else self._model

    def _extended(self, file: str, name: str, folder: str, depth: int) -> Node:
        service = _normalised(_document(self._tree, file).map("services", name), folder)
        parent = service.word("extends", "service") or service.word("extends")
        if parent and depth > _MAX_EXTENDS:
            cause = f"has a service that extends itself, or more than {_MAX_EXTENDS} others in turn"
            self._tree.refuse(InputError(cause, file, _document(self._tree, file).map("services").at.line))
        if not parent or depth > _MAX_EXTENDS:
            return service
        if other := service.word("extends", "file"):
            file = join(folder_of(file), other)
            folder = folder_of(file)
        inherited = overlay(self._extended(file, parent, folder, depth + 1), service, _lists)
        if isinstance(inherited, Map):
            inherited.at = service.at
        return inherited

    def _lookup(self, name: str, has_default: bool) -> Text | None:
        # A sample often suits a developer's own machine, so the file's default is the better guide.
        return None if has_default and not self._real else self._variables.get(name)

    def _interpolated[N: Node](self, node: N) -> N:
        done: Any = node
        if isinstance(node, Text):
            filled = shell.interpolate(structs.replace(node, key="") if "$" in node.value else node, self._lookup)
            done = filled.named(node.key, node.form)
        elif isinstance(node, Map):
            done = node.with_({key: self._interpolated(value) for key, value in node.items()})
        elif isinstance(node, Items):
            done = Items(map(self._interpolated, node))
        return done  # type: ignore[no-any-return]

    def _workload(self, name: str, service: Map) -> Workload:
        env: dict[str, Text] = {}
        missing = []
        for entry in service.maps("env_file"):
            path = _on_host(entry.word("folder"), entry.word("path"))
            variables, real = variables_file(self._tree, path, self._variables) if path else ({}, False)
            env = env | variables if real else variables | env
            missing += [] if real else [name_of(entry.word("path"))]
        for key, value in service.map("environment").items():
            if given := value if isinstance(value, Text) else self._lookup(key, True):
                env[key] = given
        limit = service.text("ulimits", "nofile", "soft") or service.text("ulimits", "nofile")
        container = Container(
            name=name,
            origin=service.at.place,
            image=service.text("image") or Text(""),
            build=_build(service.map("build")),
            env=env,
            missing=tuple(missing),
            entrypoint=_command(service, "entrypoint"),
            arguments=_command(service, "command"),
            workdir=service.word("working_dir") or "/",
            mounts=(*_volumes(service), *self._configs(service, "configs", "/"), *self._configs(service, "secrets")),
            file_limit=limit.count(1, 1 << 31) if limit else None,
        )
        return Workload(
            name=name,
            origin=container.origin,
            containers=(container,),
            scale=_scale(service),
            depends_on=tuple(_dependencies(service)),
            network=_network(service),
        )

    def _configs(self, service: Map, kind: str, folder: str = "/run/secrets") -> Iterator[Mount]:
        for entry in (*(Map({"source": name}) for name in service.texts(kind)), *service.maps(kind)):
            defined = self._interpolated(self._model.map(kind, entry.word("source")))
            source = defined.text("content") or _on_host(self._folder, defined.word("file"))
            yield Mount(join(folder, entry.word("target") or entry.word("source")), source)


def _normalised(service: Map, folder: str) -> Map:
    """With long forms in place of short ones, so that files merge; entries with a path remember their folder."""
    home = Text(folder)
    changes: dict[str, Node] = {}

    def same_tag[N: (Map, Items)](key: str, node: N) -> N:
        node.tag = getattr(service[key], "tag", "")
        return node

    if "environment" in service:
        changes["environment"] = same_tag("environment", _pairs(service, "environment"))
    if service.get("build"):
        build = service.map("build") or Map({"context": service.text("build")})
        changes["build"] = build.with_({"folder": home, "args": _pairs(build, "args")})
    for key, short in (("env_file", "path"), ("volumes", "short")):
        if service.get(key):
            node = service[key]
            entries = (item if isinstance(item, Map) else Map({short: item}) for item in _listed(node))
            changes[key] = same_tag(key, Items(entry.with_({"folder": home}) for entry in entries))
    return service.with_(changes)


def _listed(node: Node) -> list[Node]:
    return node if isinstance(node, Items) else [node]


def _pairs(parent: Map, key: str) -> Map:
    pairs = Map(parent.map(key))
    for entry in parent.texts(key):
        name, value = shell.assignment(entry) or (entry.value, None)
        pairs[name] = value
    return pairs


def _on_host(folder: str, path: str) -> str | None:
    """A path in the repository; None for one elsewhere on the host, which is not ours to read."""
    path = re.sub(r"^\0/", "./", path)  # As in ${PWD}/pgbouncer.ini.
    if path.startswith(here := f"{Path.cwd().as_posix()}/"):  # As `docker compose config` writes it.
        return join(path.removeprefix(here))
    return join(folder, path) if path and not path.startswith(("/", "~")) and "\0" not in path else None


def _volumes(service: Map) -> Iterator[Mount]:
    for entry in service.maps("volumes"):
        source, _, rest = entry.word("short").partition(":")
        source, target = entry.word("source") or source, entry.word("target") or rest.partition(":")[0]
        if target and ("/" in source or "." in source):  # Otherwise a named volume.
            yield Mount(join("/", target), _on_host(entry.word("folder"), source))


def _build(build: Map) -> Build | None:
    context = _on_host(build.word("folder"), build.word("context") or ".")
    if not build or not context:
        return None
    dockerfile = _on_host(context, build.word("dockerfile") or "Dockerfile") or ""
    return Build(context, dockerfile, build.word("target"), build.strings("args"))


def _command(service: Map, key: str) -> list[Text] | None:
    if line := service.text(key):
        return shell.words(line)
    return service.texts(key) if service.get(key) is not None else None


def _network(service: Map) -> str:
    mode = service.word("network_mode")
    return "localhost" if mode == "host" else mode.removeprefix("service:") if mode.startswith("service:") else ""


def _scale(service: Map) -> Mapping[str, Value[Any]]:
    replicas = service.text("deploy", "replicas") or service.text("scale")
    default = Value(1, Origin(Basis.DEFAULT, note="Compose"))
    scale: dict[str, Value[Any]] = {"replicas": replicas.count(0, 100_000) if replicas else default}
    update = service.map("deploy", "update_config")
    if (order := update.text("order")) and order.value == "start-first":
        at_once = update.text("parallelism")
        surge = at_once.count() if at_once else Value(1, order.origin())
        scale["max_surge"] = surge if surge.value else Value("100%", surge.origin)
    return scale


def _add_service(deployment: Deployment, workload: Workload, service: Map) -> None:
    deployment.workloads.append(workload)
    if workload.network:
        deployment.guests.setdefault(workload.network, []).append(workload.name)
    aliases = (
        alias.value
        for network in service.map("networks")
        for key in ("aliases", "ipv4_address")
        for alias in service.texts("networks", network, key)
    )
    for host in {workload.name, service.word("container_name"), service.word("hostname"), *aliases} - {""}:
        deployment.routes.setdefault(host.lower(), []).append(Route(workload.name))
    for link in service.texts("links"):
        target, _, alias = link.value.partition(":")
        deployment.routes.setdefault(alias.lower() or target, [Route(target)])
    long = (f"{port.word('published')}:{port.word('target')}" for port in service.maps("ports"))
    for mapping in (*(port.value for port in service.texts("ports")), *long):
        if match := re.search(r"(?:^|:)([0-9]{1,5}):([0-9]{1,5})(?:/tcp)?$", mapping):
            deployment.routes.setdefault("localhost", []).append(Route(workload.name, int(match[1]), int(match[2])))
    replicas = workload.scale["replicas"]
    if replicas.value > 1 and service.word("container_name"):
        message = f"Compose does not start {replicas.value} replicas of {workload.name}, which has a container_name"
        deployment.findings.append(rejected(message, replicas.origin, "remove container_name"))
