"""From an application's container, or its code alone, to services: one for each pool."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Final

from msgspec import Struct, structs

from pgweir.readers.apps import django, other_languages, python, rails, spring, spring_properties, urls, variables
from pgweir.readers.apps.model import Client, Project, Start
from pgweir.readers.apps.projects import Projects
from pgweir.readers.apps.python_modules import Modules
from pgweir.readers.apps.workers import Workers, puma, workers
from pgweir.readers.deploy import dockerfile
from pgweir.readers.deploy.launch import Launch
from pgweir.readers.deploy.model import Container, Workload, tokens
from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import Text, first
from pgweir.readers.tree import Tree, name_of
from pgweir.stack import AppPool, Finding, Service, unknown

_NO_POOL: Final = frozenset((
    "nginx", "redis", "valkey", "rabbitmq", "kafka", "zookeeper", "traefik", "caddy", "haproxy", "envoy", "minio",
    "memcached", "mongo", "mysql", "mariadb", "elasticsearch", "opensearch", "prometheus", "loki", "certbot",
    "busybox", "alpine", "curl", "kubectl", "mailhog", "mailpit", "flower", "frontend", "ui",
    # These do connect, but only once or now and then.
    "exporter", "pgadmin", "pgadmin4", "adminer", "pgweb", "pghero", "backup", "backups", "flyway", "liquibase",
    "migrate", "dbmate", "postgres", "postgresql", "studio",
))  # fmt: skip
_MIGRATION: Final = re.compile(r"\b(?:migrat(?:e|ions?|or)|db[-_]?(?:init|setup)|init[-_]?db|seed(?:er)?)\b")
_ONE_PROCESS: Final = frozenset((
    "hikari", "r2dbc", "pgx", "database-sql", "npgsql", "node-postgres", "prisma", "prisma-6", "knex", "sequelize",
))  # fmt: skip


class Connected(Struct, frozen=True):
    """A service, and the address that is still to be joined to a pooler or a server."""

    service: Service
    address: Address


class Applications:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._modules = Modules(tree)
        self.projects = Projects(tree)
        self.deployed: set[str] = set()
        """The folders of the projects that some container runs."""

    def in_container(
        self, name: str, workload: Workload, container: Container, findings: list[Finding], *, linked: bool
    ) -> list[Connected]:
        """`linked` says that it depends on a pooler or a server, whatever its variables show."""
        words = {*tokens(name_of(container.repository)), *tokens(container.name)[-1:]}
        where = variables.address_in(container.env)
        if _NO_POOL & words and not (container.build and not _NO_POOL & set(tokens(container.name)[-1:])):
            if where and not where.foreign:
                self._tree.note("assumed", container.origin.file or "", f"{name} keeps no pool of connections")
            return []
        project = self._project(name, container, connects=bool(where or linked or container.missing))
        if project and not container.build:
            build = self.projects.dockerfile_of(project, container)
            container = dockerfile.built(self._tree, structs.replace(container, build=build))
        launch = Launch(self._tree, container)
        start = Start(project or Project(self._tree, "."), launch.env, launch, findings)
        if launch.calls("flower") and not launch.calls("worker"):
            return []
        mounted = (container.file(self._tree, path) for path in container.paths() if _is_spring_file(path))
        clients = self._clients(start, [text for text in mounted if text and text.file not in start.project.files])
        if project:
            self.deployed.add(project.folder)
        if not clients and not (project and self._is_ruled_out(project)):
            clients = list(_unseen(start, container, linked))
        if clients and container.missing:
            gaps = " or ".join(container.missing)
            self._tree.note(
                "assumed", container.origin.file or "", f"{gaps}, which is not here, resizes no pool of {name}"
            )
        scale = workload.scale
        if _MIGRATION.search(name.replace("_", "-")) and not workers_serve(launch):
            return []
        return self._services(name, structs.replace(workload, scale=scale), start, clients)

    def on_its_own(self, project: Project, env: Mapping[str, Text], findings: list[Finding]) -> list[Connected]:
        """An application that nothing here deploys. Its Dockerfile may still say how it is started."""
        origin = Text("", project.files[0]).place
        bare = Container(name=project.name, origin=origin, env=env)
        container = structs.replace(bare, build=self.projects.dockerfile_of(project, bare))
        launch = Launch(self._tree, dockerfile.built(self._tree, container))
        start = Start(project, launch.env, launch, findings)
        clients = self._clients(start, [])
        name = (
            project.name
            if project.called(r"pom\.xml|.*\.gradle.*|Gemfile|.*\.toml|.*\.json|.*\.txt|go\.mod")
            else "app"
        )
        scale = {"replicas": unknown(1, "no manifest says how many copies run")}
        origin = clients[0].pool.origin if clients else origin
        return self._services(name, Workload(name=name, origin=origin, containers=(), scale=scale), start, clients)

    def _project(self, name: str, container: Container, *, connects: bool) -> Project | None:
        projects = self.projects
        if container.build:
            return projects.built_from(container, name)
        project = projects.named_by(container, name)
        if (
            not project
            and connects
            and len(self._connecting) == 1
            and projects.could_be(self._connecting[0], container, name)
        ):
            project = self._connecting[0]
        if project:
            self._tree.note("assumed", container.origin.file or "", f"{name} runs the code in {project.folder}")
        return project

    @cached_property
    def _connecting(self) -> list[Project]:
        return [project for project in self.projects if self.on_its_own(project, {}, [])]

    def _is_ruled_out(self, project: Project) -> bool:
        """Whether it has a manifest, and no word there of a database."""
        manifests = project.texts(
            other_languages.MANIFESTS + r"|pom\.xml|build\.gradle.*|requirements.*|pyproject\.toml"
        )
        mentions = r"postg|psycopg|\bpg\b|pgx|sql|prisma|jdbc|jpa|django|orm\b|workspace:|\"\*\"|-r "
        return bool(manifests) and not any(re.search(mentions, text.value, re.IGNORECASE) for text in manifests)

    def _clients(self, start: Start, mounted: list[Text]) -> list[Client]:
        project = start.project
        spring_files = [*filter(None, map(self._tree.read, spring_properties.files_of(project))), *mounted]
        if spring_files or any(name.startswith("SPRING_") for name in start.env):
            return spring.clients(start, spring_files)
        if files := rails.files_of(project):
            return rails.clients(start, self._modules, files[0])
        runs_node = start.launch.calls("node", "npm", "pnpm", "yarn", "bun") and not start.launch.calls(
            "gunicorn", "uvicorn"
        )
        found = [] if runs_node else django.clients(start, self._modules) or python.clients(start, self._modules)
        return found or other_languages.clients(start)

    def _services(self, name: str, workload: Workload, start: Start, clients: list[Client]) -> list[Connected]:
        if not clients:
            return []
        started = workers(start, self._modules) or self._usual_workers(start, clients[0].pool)
        in_env = variables.address_in(start.env)
        services: dict[str, Connected] = {}
        for number, client in enumerate(clients, 1):
            where = client.address
            if (
                in_env
                and not in_env.foreign
                and (
                    not where.hostname
                    or (
                        where.hostname == "localhost"
                        and in_env.hostname
                        and where.host
                        and where.host.file.endswith(".py")
                    )
                )
            ):
                where = in_env.over(where) if in_env.hostname else where
            title = name if number == 1 else f"{name}/{client.label or number}"
            title = f"{name}/{number}" if title in services else title
            settings: dict[str, Any] = {**workload.scale, **client.traits, "processes": started.processes}
            pool = client.pool
            if client.per_thread or (pool.kind.known and pool.kind.value == "none"):
                settings["threads"] = started.threads
            services[title] = Connected(Service.of(title, workload.origin, pool=pool, **settings), where)
        return list(services.values())

    def _usual_workers(self, start: Start, pool: AppPool) -> Workers:
        if (
            pool.kind.value == "rails"
            and not start.launch.commands
            and self._tree.read(f"{start.project.folder}/config/puma.rb")
        ):
            return puma(start, self._modules)
        if count := first(
            start.env, "WEB_CONCURRENCY", "GUNICORN_WORKERS", "UVICORN_WORKERS", "WORKERS", "API_WORKERS"
        ):
            return Workers(count.count(1, 4096))
        if pool.kind.value in _ONE_PROCESS or other_languages.library(start.project):
            return Workers(Service().processes)
        return Workers(unknown(1, "the command that starts its workers is not in these files"))


def workers_serve(launch: Launch) -> bool:
    return bool(launch.calls("gunicorn", "uvicorn", "puma", "celery"))


def _is_spring_file(path: str) -> bool:
    return bool(re.fullmatch(spring_properties.FILE, name_of(path)))


def _unseen(start: Start, container: Container, linked: bool) -> Iterator[Client]:
    """The pool of a container whose code is not there, or says nothing, as far as its variables show it."""
    where = variables.address_in(start.env)
    if where.foreign if where else not linked:
        return
    where = where or Address()
    kind = urls.kind_of(where)
    pool = urls.pool(where, kind, container.origin) if kind else variables.pool_in(start.env, container.origin)
    why = "its code is not in these files" if not start.project.files else "no pool was found in its code"
    yield Client(where, pool or AppPool.of("", container.origin, max_size=unknown(1, why)))
