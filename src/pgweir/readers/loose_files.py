"""Configuration and code that no container uses: a pgbouncer.ini, a postgresql.conf, an application on its own.

They complete a deployment that lacks just such a part. What is left over is joined with the rest of itself.
"""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Final

from msgspec import Struct, structs

from pgweir.readers import postgresql_conf
from pgweir.readers.apps import django, spring_properties
from pgweir.readers.apps.model import Project
from pgweir.readers.apps.projects import MARKER
from pgweir.readers.apps.services import Applications, Connected
from pgweir.readers.config_files import Disk
from pgweir.readers.deploy import compose, pgbouncer_images
from pgweir.readers.deploy.alternatives import Piece, choices
from pgweir.readers.deploy.env_files import variables_file
from pgweir.readers.deploy.model import Deployment, Listener
from pgweir.readers.deploy.mounted import source
from pgweir.readers.environments import environment_in, is_sample
from pgweir.readers.join import Joiner
from pgweir.readers.pgbouncer_ini import Ini
from pgweir.readers.syntax.text import Env, Text
from pgweir.readers.tree import Tree, join, name_of
from pgweir.stack import Finding, InputError, Note, Pooler, Server

_INI_NAME: Final = re.compile(r".*\.ini|.*pgbouncer.*\.(?:conf|cfg|ini\.\w+)")
_INI: Final = re.compile(r"^[ \t]*+\[(?:pgbouncer|databases)\]", re.MULTILINE | re.IGNORECASE)
_CONF_NAME: Final = re.compile(r".*\.conf|postgresql\.conf\.\w+")
_CONF: Final = re.compile(
    r"^[ \t]*+(?:max_connections|shared_buffers|listen_addresses|superuser_reserved_connections|wal_level)\b[ \t=]",
    re.MULTILINE | re.IGNORECASE,
)
_AS_IT_IS: Final = "default"
_LEFT_OVER: Final = (".bak", ".backup", ".orig", ".old", "postgresql.auto.conf")

type _Loaded = tuple[Listener | None, Sequence[Note]]


class _Application(Struct, frozen=True):
    services: list[Connected]
    findings: list[Finding]
    variant: str
    is_named: bool
    can_join: bool
    """Whether it may complete a deployment. Only one way to start a project may."""


class LooseFiles:
    def __init__(self, tree: Tree, applications: Applications) -> None:
        self._tree, self._applications = tree, applications
        self._pieces: list[Piece[Listener | _Application]] = []

    @cached_property
    def _inis(self) -> list[Text]:
        def is_ini(text: Text) -> bool:
            has_sections = _INI.search(text.value) and "pgbouncer" in text.value.lower() + text.file
            return bool(has_sections) or (text.file in self._tree.named and text.file.endswith(".ini"))

        return list(filter(is_ini, self._texts(_INI_NAME)))

    @cached_property
    def _confs(self) -> list[Text]:
        def is_conf(text: Text) -> bool:
            if text.file in self._tree.named:
                return text.file.endswith(".conf") or bool(_CONF.search(text.value))
            if name_of(text.file) == "postgresql.conf":
                return True
            is_called = re.search(r"postgres|\bpg", self._tree.relative(text.file).lower())
            return bool(is_called and _CONF.search(text.value)) and not text.value.startswith("[")

        return [text for text in self._texts(_CONF_NAME) if is_conf(text) and text not in self._inis]

    def _texts(self, name: re.Pattern[str]) -> Iterator[Text]:
        """The files so called, and those that the user named unless they are plainly in another format."""
        tree = self._tree
        found = (file for file in tree.files if name.fullmatch(name_of(file)) and not file.endswith(_LEFT_OVER))
        found = (file for file in found if not (is_sample(file) and tree.read(file.rpartition(".")[0])))
        named = (file for file in tree.files if file in tree.named and not file.endswith((".yaml", ".yml", ".py")))
        texts = filter(None, map(tree.read, dict.fromkeys([*named, *found])))
        return (text for text in texts if "apiVersion" not in text.value and not compose.looks_like(text.value))

    @property
    def only_ini(self) -> Text | None:
        return self._inis[0] if len(self._inis) == 1 else None

    def add_unmounted(self, joiner: Joiner) -> None:
        """A file in a ConfigMap describes a pooler or a server whose own manifest is not here."""
        for name, kind, load in (("pgbouncer.ini", Pooler, _load_ini), ("postgresql.conf", Server, _load_conf)):
            if (text := joiner.deployment.files.get(name)) and joiner.lacks(kind, is_named=True):
                listener, _ = self._loaded(load, text)
                if listener:
                    joiner.listen(listener, None)

    def attach(self, joiners: Sequence[Joiner]) -> None:
        """Give each deployment the loose parts that it points at, or that the user named with it."""
        used = {note.file for note in self._tree.notes if note.action != "assumed"}
        for piece in (*self._projects(used), *self._listeners(used)):
            content = piece.content
            takers = [one for one in joiners if one.certain and _suits(piece, one.deployment.environment)]
            if isinstance(content, Listener):
                file = content.component.origin.file or ""
                is_named = file in self._tree.named
                takers = [one for one in takers if one.lacks(type(content.component), is_named=is_named)]
                if takers and not is_named:
                    self._tree.note("assumed", file, "describes what the deployment connects to, but does not run")
            else:
                takers = [one for one in takers if one.would_take(content.services, is_named=content.is_named)]
                takers = takers if content.can_join else []
            for joiner in takers:
                _add(joiner, content)
            if not takers or (isinstance(content, Listener) and isinstance(content.component, Server)):
                self._pieces.append(piece)

    def joiners(self) -> Iterator[Joiner]:
        for choice in choices(self._tree, self._pieces):
            variants = (one.variant for one in choice.contents if isinstance(one, _Application) and one.variant)
            name = next(variants, choice.name.removesuffix(_AS_IT_IS).rstrip("/") or _AS_IT_IS)
            joiner = Joiner(Deployment(name=name, environment=choice.environment))
            for content in choice.contents:
                _add(joiner, content)
            if joiner.certain:
                yield joiner

    def _loaded(self, load: Callable[[Text], _Loaded], text: Text) -> _Loaded:
        try:
            listener, notes = load(text)
        except InputError as error:
            self._tree.refuse(error)
            return None, ()
        self._tree.notes.update(dict.fromkeys(notes))
        return listener, notes

    def _listeners(self, used: set[str]) -> Iterator[Piece[Listener | _Application]]:
        loaded: dict[str, tuple[Text, Listener]] = {}
        reads: dict[str, set[str]] = {}
        for load, texts in ((_load_ini, self._inis), (_load_conf, self._confs)):
            for text in (text for text in texts if text.file not in used):
                listener, notes = self._loaded(load, text)
                if listener:
                    loaded[_real(text.file)] = text, listener
                    reads[_real(text.file)] = {_real(note.file) for note in notes if note.action == "read"}
        # A file that another includes is part of that one, unless each includes the other.
        included = {part for file, parts in reads.items() for part in parts if file not in reads.get(part, ())}
        for text, listener in (pair for file, pair in loaded.items() if file not in included):
            path, kind = self._tree.relative(text.file), type(listener.component)
            # Poolers that the user names together run together, even on one port.
            role = text.file if text.file in self._tree.named and kind is Pooler else (kind, listener.port)
            yield Piece(listener, path, environment_in(path), frozenset([role]))

    def _projects(self, used: set[str]) -> Iterator[Piece[Listener | _Application]]:
        for project in self._applications.projects:
            if not project.has_source:
                continue
            applications = self._ways_to_start(project) if self._is_open(project, used) else []
            if project.folder in self._applications.deployed:  # Its containers may all be for development.
                sizes = [_sizes(one) for one in applications]
                applications = [
                    structs.replace(one, can_join=False)
                    for one, own in zip(applications, sizes, strict=True)
                    if environment_in(one.variant) == "prod" and own != sizes[0]
                ]
            folder = self._tree.relative(project.folder) if self._tree.roots else "."
            # A project with a build file is named for what it does, even if that is `demo`.
            by_folder = "" if project.called(MARKER.pattern) else environment_in(folder)
            for index, application in enumerate(applications):
                environment = environment_in(application.variant) if index or not application.can_join else ""
                path = join(folder, _AS_IT_IS, application.variant if index else "")
                yield Piece(application, path, environment or by_folder, frozenset([project.folder]))

    def _is_open(self, project: Project, used: set[str]) -> bool:
        """Whether no container runs it, or none with its settings for production."""
        if project.folder not in self._applications.deployed:
            return True
        files = [*spring_properties.files_of(project), *django.settings_files(project)]
        return any(environment_in(name_of(file)) == "prod" and file not in used for file in files)

    def _ways_to_start(self, project: Project) -> list[_Application]:
        """Those that differ in their pools or hosts. One that is the same as production's takes its name."""
        text = self._tree.read(join(project.folder, ".env")) if self._tree.roots else None
        env = variables_file(self._tree, text.file)[0] if text else {}
        found: dict[Hashable, _Application] = {}
        for variant, chosen in _variants(project):
            findings: list[Finding] = []
            services = self._applications.on_its_own(project, {**env, **chosen}, findings)
            application = _Application(services, findings, variant, bool(project.named), can_join=not found)
            summary = _sizes(application), tuple(one.address.hostname for one in services)
            if services and (first := found.setdefault(summary, application)) and environment_in(variant) == "prod":
                found[summary] = structs.replace(application, can_join=first.can_join)
        return list(found.values())


def _suits(piece: Piece[Listener | _Application], environment: str) -> bool:
    """Manifests that name no environment are joined to production's pooler and server."""
    is_production = isinstance(piece.content, Listener) and piece.environment == "prod"
    return piece.environment in ("", environment) or (is_production and not environment)


def _load_ini(text: Text) -> _Loaded:
    ini = Ini(None, Disk()).load(source(text, {}))
    return pgbouncer_images.listening(ini, ""), ini.notes


def _load_conf(text: Text) -> _Loaded:
    path = Path(text.file)
    is_a_file = path.is_file() and not text.key  # A ConfigMap's entry has one.
    conf = postgresql_conf.read_conf(path) if is_a_file else postgresql_conf.Conf().load(source(text, {}))
    return Listener(conf.server("", text.place), conf.port, {}, tuple(conf.findings)), conf.notes


def _sizes(application: _Application) -> Hashable:
    pools = (one.service.pool for one in application.services)
    return tuple(frozenset((name, value.value) for name, value in pool.given.items()) for pool in pools)


def _variants(project: Project) -> Iterator[tuple[str, Env]]:
    """Each way to start it, by name: as it is first, and then with each profile or settings module."""
    yield "", {}
    for profile in spring_properties.profiles_of(project):
        yield f"profile {profile}", {"SPRING_PROFILES_ACTIVE": Text(profile)}
    for file in django.settings_files(project):
        if environment_in(name_of(file)) != "test":
            yield name_of(file), {django.VARIABLE: Text(file)}


def _add(joiner: Joiner, content: Listener | _Application) -> None:
    if isinstance(content, Listener):
        joiner.listen(content, None)
    else:
        joiner.findings += content.findings
        for connected in content.services:
            joiner.connect(connected, None)


def _real(file: str) -> str:
    return str(Path(file).resolve())
