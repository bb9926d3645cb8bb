"""From an application's container, or its code alone, to services: one for each pool."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Final

from msgspec import Struct, structs

from pgweir.readers.apps import (
    django,
    images,
    jvm,
    other_languages,
    python,
    rails,
    spring,
    spring_properties,
    urls,
    variables,
)
from pgweir.readers.apps.model import Client, Project, Start
from pgweir.readers.apps.projects import Projects
from pgweir.readers.apps.python_modules import Modules
from pgweir.readers.apps.workers import workers
from pgweir.readers.deploy import dockerfile
from pgweir.readers.deploy.launch import Launch
from pgweir.readers.deploy.model import Container, Workload
from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import Env, Text, hole
from pgweir.readers.tree import Tree, folder_of
from pgweir.stack import UNLIMITED, AppPool, Finding, Service, unknown

_MANIFESTS: Final = (
    rf"{other_languages.MANIFESTS}|{jvm.BUILD_FILES}|requirements.*|pyproject\.toml|composer\.json|mix\.exs"
)
_URL_VARIABLES: Final = ("DATABASE_URL", "DATABASE_URI", "DB_URL", "SQLALCHEMY_DATABASE_URI")
_MAY_CONNECT: Final = (
    r"(?i)postg|psycopg|\bpg\b|pgx|sql|prisma|jdbc|jpa|django|laravel"
    r'|orm\b|workspace:|"\*"|-r |project\('
)


class Connected(Struct, frozen=True):
    """A service, and the address that is still to be joined to a pooler or a server."""

    service: Service
    address: Address


class Running(Struct, frozen=True):
    """A container that may be an application."""

    workload: Workload
    container: Container
    linked: bool
    """It depends on a pooler or a server, whatever its variables show."""

    @property
    def may_connect(self) -> bool:
        return bool(self.linked or self.container.missing or variables.address_in(self.container.env))


class Applications:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._modules = Modules(tree)
        self.projects = Projects(tree)
        self.deployed: set[str] = set()
        """The folders of the projects that some container runs."""

    def in_containers(
        self, running: Sequence[Running], findings: list[Finding], *, is_published: bool
    ) -> Iterator[tuple[Connected, Workload]]:
        """`is_published` says that code outside the containers can connect to them too, through localhost."""
        projects = [self._project(one) for one in running]
        by_image = {_image(one): project for one, project in zip(running, projects, strict=True) if project}
        strangers = [
            one
            for one in running
            if not (one.container.build or _image(one) in by_image or images.is_a_product(one.container))
        ]
        by_image |= self._by_elimination(strangers, projects, is_published=is_published)
        for one, project in zip(running, projects, strict=True):
            project = project or (None if one.container.build else by_image.get(_image(one)))
            yield from ((connected, one.workload) for connected in self._in_container(one, project, findings))

    def _by_elimination(
        self, strangers: Sequence[Running], matched: Sequence[Project | None], *, is_published: bool
    ) -> dict[str, Project]:
        """The images that run the only application of the repository, or of their manifest's folder."""
        if strangers and len(self._connecting) == 1:
            only, address = self._connecting[0]
            found = [one for one in strangers if one.may_connect and self._could_be(only, one)]
            if is_published and address.hostname == "localhost":  # It is started outside the containers.
                strangers = [one for one in strangers if variables.address_in(one.container.env)]
            found += [] if only in matched else self._likeliest(only, strangers)
            return dict.fromkeys(map(_image, found), only)
        beside: dict[Project | None, list[Running]] = defaultdict(list)
        for one in strangers:
            beside[self.projects.around(folder_of(one.workload.origin.file or ""))].append(one)
        return {
            _image(one): project
            for project, some in beside.items()
            if project and project not in matched and project.folder not in self._tree.roots and project.has_source
            for one in self._likeliest(project, some)
        }

    def _likeliest(self, project: Project, candidates: Sequence[Running]) -> Sequence[Running]:
        """The containers of the one image that the clues leave, if they leave only one."""
        firsts = {one.workload.name: one for one in reversed(candidates)}  # Sidecars come later.
        clues: tuple[Callable[[Running], object], ...] = (
            lambda one: any(name.startswith(("SPRING_", "DJANGO_", "RAILS_")) for name in one.container.env),
            lambda one: self._could_be(project, one),
            lambda one: one is firsts[one.workload.name],
        )
        for clue in clues:
            candidates = list(filter(clue, candidates)) or candidates
        return candidates if len(set(map(_image, candidates))) == 1 else []

    def _could_be(self, project: Project, running: Running) -> bool:
        return self.projects.could_be(project, running.container, running.workload.name)

    def on_its_own(self, project: Project, env: Mapping[str, Text], findings: list[Finding]) -> list[Connected]:
        """An application that nothing here deploys. Its Dockerfile may still say how it is started."""
        bare = Container(name=project.name, origin=Text("", next(iter(project.files))).place, env=env)
        start = self._start(project, bare, findings)
        if not (clients := self._clients(start, []) or self._given_a_url(start, "its URL is not set in these files")):
            return []
        is_named = project.folder not in self._tree.roots and self._tree.roots
        name = project.name if is_named or project.called(_MANIFESTS + "|Gemfile") else "app"
        scale = {"replicas": unknown(1, "no manifest says how many copies run")}
        return self._services(Workload(name=name, origin=clients[0].pool.origin, scale=scale), start, clients)

    def _project(self, running: Running) -> Project | None:
        container, name = running.container, running.workload.name
        if container.build:
            return self.projects.built_from(container, name)
        if images.is_a_product(container):
            return None
        return self.projects.named_by(container, name) or self._with_module(container.command)

    def _with_module(self, command: Sequence[Text]) -> Project | None:
        """The project that has the one module that a command such as `python -m shop.worker` can mean."""
        dotted = (match[1] for word in command if (match := re.fullmatch(r"(\w+(?:\.\w+)+)(?::.*)?", word.value)))
        files = [file for name in dotted for file in self._modules.ending_in(name.replace(".", "/"))]
        return self.projects.around(folder_of(files[0])) if len(files) == 1 else None

    @cached_property
    def _connecting(self) -> list[tuple[Project, Address]]:
        """The projects that open a pool, as far as it takes to know whether there is just one."""
        found: list[tuple[Project, Address]] = []
        for project in self.projects:
            if len(found) > 1:
                break
            if services := self.on_its_own(project, {}, []):
                found.append((project, services[0].address))
            elif project.holding(spring_properties.FILE, "postgres"):  # Under some profile.
                found.append((project, Address(Text("localhost"))))
        return found

    def _start(self, project: Project | None, container: Container, findings: list[Finding]) -> Start:
        if project and not container.build:
            build = self.projects.dockerfile_of(project, container)
            container = dockerfile.built(self._tree, structs.replace(container, build=build))
        launch = Launch(self._tree, container)
        return Start(project or Project(self._tree, "."), launch.env, launch, findings)

    def _in_container(self, running: Running, project: Project | None, findings: list[Finding]) -> list[Connected]:
        tree, container, name = self._tree, running.container, running.workload.name
        file = container.origin.file or ""
        start = self._start(project, container, findings)
        if start.launch.calls("flower") and not start.launch.calls("worker"):
            return []
        clients = self._clients(start, spring_properties.mounted(start, container))
        if not clients and container.missing:
            clients = self._given_a_url(start, f"its URL may be set in {container.missing[0]}, which is not here")
        if project:
            self.deployed.add(project.folder)
        if not clients and not _is_ruled_out(start.project):
            clients = list(_unseen(start, container, running.linked))
        if not clients:
            return []
        if images.only_migrates(name, container, start.launch):
            tree.note("assumed", file, f"{name} runs migrations, and keeps no pool of connections")
            return []
        if project and not container.build:
            tree.note("assumed", file, f"{name} runs the code in {project.folder}")
        if gaps := " or ".join(container.missing):
            hidden = Address(hole(f"its host may be set in {gaps}, which is not in these files"))
            clients = [structs.replace(one, address=one.address.over(hidden)) for one in clients]
            if "ConfigMap" in gaps:  # Sizes are seldom kept in a Secret.
                clients = [_without_fallback(one, start.env, gaps) for one in clients]
            tree.note("assumed", file, f"{gaps}, which is not here, overrides no size of {name}")
        elif all(text.known for text in start.env.values()):  # Nothing is hidden, so a missing host is given nowhere.
            clients = [one if one.address.hostname else _without_host(one) for one in clients]
        return self._services(running.workload, start, clients)

    def _clients(self, start: Start, mounted: list[Text]) -> list[Client]:
        project, launch = start.project, start.launch
        spring_files = [*filter(None, map(self._tree.read, spring_properties.files_of(project))), *mounted]
        words = (word.value for command in launch.commands for word in command)
        if spring_files or any(re.match(r"(?i)(?:--|-D)?spring[_.]", name) for name in (*start.env, *words)):
            return spring.clients(start, spring_files)
        if files := rails.files_of(project):
            return rails.clients(start, self._modules, files[0])
        runs_node = launch.calls("node", "npm", "pnpm", "yarn", "bun") and not launch.calls("gunicorn", "uvicorn")
        found = [] if runs_node else django.clients(start, self._modules) or python.clients(start, self._modules)
        return found or jvm.clients(start) or other_languages.clients(start)

    def _given_a_url(self, start: Start, why: str) -> list[Client]:
        """Code that falls back on SQLite, but needs a driver for PostgreSQL, is given a URL by what is not seen."""
        if variables.address_in(start.env) or not start.project.holding(_MANIFESTS, "psycopg|asyncpg"):
            return []
        return self._clients(structs.replace(start, env={**start.env, **dict.fromkeys(_URL_VARIABLES, hole(why))}), [])

    def _services(self, workload: Workload, start: Start, clients: list[Client]) -> list[Connected]:
        started = workers(start, self._modules, clients[0].pool)
        services: dict[str, Connected] = {}
        for number, client in enumerate(clients, 1):
            name = workload.name if number == 1 else f"{workload.name}/{client.label or number}"
            name = f"{workload.name}/{number}" if name in services else name
            settings: dict[str, Any] = {**workload.scale, **client.traits, "processes": started.processes}
            pool, threads = client.pool, started.threads
            # A pool's own ceiling does not give way to the server's threads, since code can start more of its own.
            if pool.max_size.value >= UNLIMITED and (client.per_thread or pool.kind.value == "none"):
                settings["threads"] = threads
            where = _main_address(client.address, start) if number == 1 else client.address
            services[name] = Connected(Service.of(name, workload.origin, pool=pool, **settings), where)
        return list(services.values())


def _without_host(client: Client) -> Client:
    return structs.replace(client, address=structs.replace(client.address, host=None))


def _without_fallback(client: Client, env: Env, gaps: str) -> Client:
    """With its size unknown, if that is only the default for a variable that `gaps` may set."""
    at = client.pool.max_size.origin
    if not at.key.isupper() or at.key in env or at.text.startswith(f"{at.key} = "):
        return client
    why = f"{at.key} may be set in {gaps}, which is not in these files"
    size = Text("", at.file or "", at.line or 0).unknown(1, why)
    return structs.replace(client, pool=client.pool.with_(max_size=size))


def _image(running: Running) -> str:
    return running.container.repository


def _main_address(in_code: Address, start: Start) -> Address:
    """The container's variables stand in for an address that its code leaves open, or only has a fallback for."""
    in_env = variables.address_in(start.env)
    if not in_env or in_env.foreign:
        return in_code
    is_fallback = in_code.hostname == "localhost" and in_code.host and in_code.host.file.endswith(".py")
    if (in_env.hostname and is_fallback) or not in_code.hostname:
        return in_env.over(in_code)
    return in_code.over(in_env)


def _is_ruled_out(project: Project) -> bool:
    """Whether it has a manifest, and no word there of a database."""
    return bool(project.texts(_MANIFESTS)) and not project.holding(_MANIFESTS, _MAY_CONNECT)


def _unseen(start: Start, container: Container, linked: bool) -> Iterator[Client]:
    """The pool of a container whose code is not there, or says nothing, as far as its variables show it."""
    where = variables.address_in(start.env)
    by_name = variables.pool_in(start.env, container.origin)
    if where.foreign if where else not (linked or by_name):
        return
    where = where or Address()
    pool = urls.pool(where, kind, container.origin) if (kind := urls.kind_of(where)) else None
    if by_name and not (pool and "max_size" in pool.given):
        pool = pool.with_(max_size=by_name.max_size) if pool else by_name
    why = "no pool was found in its code" if start.project.files else "its code is not in these files"
    yield Client(where, pool or AppPool.of("", container.origin, max_size=unknown(1, why)))
