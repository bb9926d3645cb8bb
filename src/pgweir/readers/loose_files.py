"""Configuration and code that no container uses: a pgbouncer.ini, a postgresql.conf, an application on its own.

They complete a deployment that lacks just such a part. What is left over is joined with the rest of itself.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Final

from msgspec import Struct

from pgweir.readers import postgresql_conf
from pgweir.readers.apps import django, spring_properties
from pgweir.readers.apps.model import Project
from pgweir.readers.apps.services import Applications, Connected
from pgweir.readers.config_files import Disk
from pgweir.readers.deploy import compose, pgbouncer_images
from pgweir.readers.deploy.alternatives import Piece, choices
from pgweir.readers.deploy.model import Deployment, Listener, environment_in
from pgweir.readers.deploy.mounted import source
from pgweir.readers.join import Joiner
from pgweir.readers.pgbouncer_ini import Ini
from pgweir.readers.syntax.text import Env, Text
from pgweir.readers.tree import Tree, join, name_of
from pgweir.stack import Finding, InputError, Pooler

_INI_NAME: Final = re.compile(r".*\.ini|.*pgbouncer.*\.(?:conf|cfg|ini\.\w+)")
_INI: Final = re.compile(r"^\s*\[(?:pgbouncer|databases)\]", re.MULTILINE | re.IGNORECASE)
_CONF_NAME: Final = re.compile(r".*\.conf|postgresql\.conf\.\w+")
_CONF: Final = re.compile(
    r"^\s*(?:max_connections|shared_buffers|listen_addresses|superuser_reserved_connections|wal_level)\b[ \t=]",
    re.MULTILINE | re.IGNORECASE,
)


class _Application(Struct, frozen=True):
    services: list[Connected]
    findings: list[Finding]
    variant: str = ""


class LooseFiles:
    def __init__(self, tree: Tree, applications: Applications) -> None:
        self._tree, self._applications = tree, applications
        self._pieces: list[Piece[Listener | _Application]] = []

    @cached_property
    def _inis(self) -> list[Text]:
        named = [text for text in self._texts(_INI_NAME) if not text.file.endswith((".yaml", ".yml", ".py"))]
        is_called = re.compile(r"pgbouncer\.ini").fullmatch
        return [
            text
            for text in named
            if (
                "pgbouncer" in text.value.lower() + text.file
                and _INI.search(text.value)
                and "apiVersion" not in text.value
            )
            or (text.file in self._tree.named and (is_called(name_of(text.file)) or text.file.endswith(".ini")))
        ]

    @cached_property
    def _confs(self) -> list[Text]:
        def is_conf(text: Text) -> bool:
            name = name_of(text.file)
            if text.file in self._tree.named:
                return name.endswith(".conf") or (
                    bool(_CONF.search(text.value)) and not name.endswith(("yaml", "yml", ".py"))
                )
            is_called = bool(re.search(r"postgres|\bpg", self._tree.relative(text.file).lower()))
            return (
                is_called
                and name != "postgresql.auto.conf"
                and bool(_CONF.search(text.value))
                and "[" not in text.value[:1]
            )

        return [text for text in self._texts(_CONF_NAME) if text not in self._inis and is_conf(text)]

    def _texts(self, name: re.Pattern[str]) -> Iterator[Text]:
        files = (file for file in self._tree.files if file in self._tree.named or name.fullmatch(name_of(file)))
        return filter(None, map(self._tree.read, files))

    @property
    def only_ini(self) -> Text | None:
        return self._inis[0] if len(self._inis) == 1 else None

    def attach(self, joiners: Sequence[Joiner]) -> None:
        """Give each deployment the loose parts that it points at, or that the user named with it."""
        used = {note.file for note in self._tree.notes if note.action == "read"}
        joiners = [joiner for joiner in joiners if joiner.certain]
        for piece in (*self._listeners(used), *self._projects()):
            content, is_named = piece.content, piece.path in map(name_of, self._tree.named)
            takers = [one for one in joiners if piece.environment in ("", one.deployment.environment)]
            if isinstance(content, Listener):
                takers = [one for one in takers if one.lacks(type(content.component), is_named)]
                for joiner in takers:
                    joiner.listen(content, None)
            else:
                takers = [one for one in takers if one.would_take(content.services, is_named) and not content.variant]
                for joiner in takers:
                    _add(joiner, content)
            if not takers:
                self._pieces.append(piece)

    def joiners(self) -> Iterator[Joiner]:
        for choice in choices(self._pieces):
            variants = (one.variant for one in choice.contents if isinstance(one, _Application) and one.variant)
            joiner = Joiner(Deployment(name=next(variants, choice.name), environment=choice.environment))
            for content in choice.contents:
                if isinstance(content, Listener):
                    joiner.listen(content, None)
                else:
                    _add(joiner, content)
            if joiner.certain:
                yield joiner

    def _listeners(self, used: set[str]) -> Iterator[Piece[Listener | _Application]]:
        loaded: list[tuple[Text, Listener, set[str]]] = []
        for text in (*self._inis, *self._confs):
            try:
                if text.file not in used:
                    loaded.append((text, *self._load(text)))
            except InputError as error:
                self._tree.refuse(error)
        for text, listener, _ in loaded:
            # A file that another includes is part of that one. In a loop, the first is kept.
            includers = [other for other, _, included in loaded if other is not text and _real(text.file) in included]
            if not any(_real(other.file) not in _ for other in includers):
                path = self._tree.relative(text.file)
                role: Hashable = (type(listener.component), listener.port)
                defines = frozenset(
                    [text.file if text.file in self._tree.named and isinstance(listener.component, Pooler) else role]
                )
                yield Piece(listener, path, environment_in(path), defines)

    def _load(self, text: Text) -> tuple[Listener, set[str]]:
        if text in self._inis:
            ini = Ini(None, Disk()).load(source(text, {}))
            listener, notes = pgbouncer_images.listening(ini, ""), ini.notes
        else:
            on_disk = Path(text.file).is_file()
            conf = (
                postgresql_conf.read_conf(Path(text.file)) if on_disk else postgresql_conf.Conf().load(source(text, {}))
            )
            server = conf.server("", text.place)
            listener, notes = Listener(server, conf.port, {}, tuple(conf.findings)), conf.notes
        self._tree.notes.update(dict.fromkeys(notes))
        return listener, {_real(note.file) for note in notes if note.action == "read"}

    def _projects(self) -> Iterator[Piece[Listener | _Application]]:
        for project in self._applications.projects:
            if project.folder in self._applications.deployed or not project.has_source:
                continue
            text = self._tree.read(join(project.folder, ".env")) if self._tree.roots else None
            env = compose.variables_file(self._tree, text.file)[0] if text else {}
            seen = []
            for variant, chosen in _variants(project):
                findings: list[Finding] = []
                services = self._applications.on_its_own(project, {**env, **chosen}, findings)
                summary = [(one.service.pool.given, one.address.hostname) for one in services]
                if services and summary not in seen:
                    path = join(self._tree.relative(project.folder) if self._tree.roots else ".", variant or "_")
                    environment = environment_in(variant) if seen else ""
                    yield Piece(
                        _Application(services, findings, variant if seen else ""),
                        path,
                        environment,
                        frozenset([project.folder]),
                    )
                    seen.append(summary)


def _variants(project: Project) -> Iterator[tuple[str, Env]]:
    """Each way to start it, by name: as it is first, and then with each profile or settings module."""
    yield "", {}
    for profile in spring_properties.profiles_of(project):
        yield f"profile {profile}", {"SPRING_PROFILES_ACTIVE": Text(profile)}
    for file in django.settings_files(project):
        if environment_in(name_of(file)) != "test":
            yield name_of(file), {django.VARIABLE: Text(file)}


def _add(joiner: Joiner, application: _Application) -> None:
    joiner.findings += application.findings
    for connected in application.services:
        joiner.connect(connected, None)


def _real(file: str) -> str:
    return str(Path(file).resolve())
