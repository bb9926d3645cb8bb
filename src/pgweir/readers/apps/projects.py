"""Finds the applications in a repository, and the one that a container runs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Final

from pgweir.readers.apps import other_languages, spring_properties
from pgweir.readers.apps.model import SOURCE, Project
from pgweir.readers.deploy.model import Build, Container
from pgweir.readers.environments import environment_in, rank_of, tokens
from pgweir.readers.tree import Tree, folder_of, join, name_of, upwards

MARKER: Final = re.compile(
    r"pom\.xml|build\.gradle(?:\.kts)?|Gemfile|pyproject\.toml|requirements\.txt|setup\.py|manage\.py|Pipfile|Procfile|"
    + other_languages.MANIFESTS
)
_DOCKERFILE: Final = re.compile(r"(?:.*\.)?(?:[Dd]ocker|Container)file(?:[.-].*)?")
_FILLER: Final = frozenset(("service", "svc", "deployment", "deploy", "app", "srv", "prod", "latest", "image"))
_BACK_END: Final = frozenset(
    ("api", "backend", "server", "web", "worker", "celery", "beat", "sidekiq", "django", "app")
)
_SPRING_NAME: Final = re.compile(r"""(?:spring\.application\.|application:\s++)name *[=:] *["']?([\w-]+)""")
_COMMON: Final = 50
"""A word in the names of this many projects tells none of them apart."""


class Projects:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        roots = {folder for folder, names in tree.inside.items() if any(map(MARKER.fullmatch, names))}
        roots |= {*tree.roots, *_implied_roots(tree, roots)}
        self._by_folder = {folder: Project(tree, folder) for folder in sorted(roots)}
        for folder, names in tree.inside.items():
            project = self.around(folder) or self._by_folder.setdefault(folder, Project(tree, folder))
            project.files |= {join(folder, name): None for name in names}
        self._by_word: dict[str, list[Project]] = defaultdict(list)
        self._names = {project: _names(project) for project in self._by_folder.values()}
        for project in self:
            for word in set().union(*self._names[project]):
                self._by_word[word].append(project)
        self._builds: dict[str, Build] = {}

    def __iter__(self) -> Iterator[Project]:
        return (project for project in self._by_folder.values() if project.files)

    def around(self, folder: str) -> Project | None:
        return next((self._by_folder[above] for above in upwards(folder) if above in self._by_folder), None)

    def learn(self, containers: Iterable[Container]) -> None:
        """Remember which images Compose and Skaffold build, since Kubernetes knows them only by name."""
        for container in containers:
            if container.build and container.repository:
                self._builds.setdefault(name_of(container.repository), container.build)
        for file in (file for file in self._tree.files if name_of(file) == "skaffold.yaml"):
            for artifact in (one for config in self._tree.documents(file) for one in config.maps("build", "artifacts")):
                context = join(folder_of(file), artifact.word("jib", "project") or artifact.word("context"))
                dockerfile = join(context, artifact.word("docker", "dockerfile") or "Dockerfile")
                self._builds.setdefault(name_of(artifact.word("image")), Build(context, dockerfile))

    def known_build(self, container: Container) -> Build | None:
        return container.build or self._builds.get(name_of(container.repository))

    def built_from(self, container: Container, workload: str) -> Project | None:
        """By its Dockerfile's place, by what that copies or the container mounts, or by name."""
        assert container.build
        home, context = folder_of(container.build.dockerfile), container.build.context
        sources = (mount.source for mount in container.mounts if isinstance(mount.source, str))
        copied = list(dict.fromkeys(filter(None, map(self._source_of, sources))))
        beside = self._by_folder.get(home)
        if beside and self._has_code(beside) and (home != context or len(copied) < 2):
            inner = [one for one in self._inside(home) if one is not beside]
            only = inner[0] if len(inner) == 1 and not beside.has_source else None
            return self._best(inner, container, workload) or only or beside
        inside = self._inside(copied[0].folder) if len(copied) == 1 else copied or self._inside(context)
        with_source = [one for one in inside if one.has_source]
        if len(with_source) == 1:
            return with_source[0]
        return self._best(inside, container, workload) or self._source_of(context)

    def named_by(self, container: Container, workload: str) -> Project | None:
        words = _words(name_of(container.repository)) | _words(workload)
        lists = (self._by_word.get(word, []) for word in sorted(words))
        candidates = dict.fromkeys(one for some in lists if len(some) < _COMMON for one in some if one.has_source)
        return self._best(candidates, container, workload)

    def could_be(self, project: Project, container: Container, workload: str) -> bool:
        """Whether a container that no name ties to the repository's one application is still likely to run it."""
        image = set(tokens(name_of(container.repository)))
        ours = {word for root in self._tree.roots for word in _words(self._by_folder[root].name)} | _words(project.name)
        role = {*image, *tokens(workload), *(word.value for word in container.command[:1])}
        return not container.image.known or bool(image & ours or role & _BACK_END)

    def dockerfile_of(self, project: Project, container: Container) -> Build | None:
        words = _words(name_of(container.repository)) - _words(project.name)

        def unlikeliness(file: str) -> tuple[bool, int, int, int]:
            extra = _words(name_of(file)) - {"dockerfile", "containerfile"}
            return not extra & words, rank_of(environment_in(name_of(file))), file.count("/"), len(file)

        file = min(project.called(_DOCKERFILE.pattern), key=unlikeliness, default=None)
        return Build(project.folder, file) if file else None

    def _inside(self, folder: str) -> list[Project]:
        found = (self._by_folder.get(each) for each in self._tree.folders_beneath(folder))
        return [project for project in found if project and self._has_code(project)]

    def _has_code(self, project: Project) -> bool:
        return project.has_source or bool(project.called(MARKER.pattern))

    def _source_of(self, path: str) -> Project | None:
        """The project whose code, or built archive, is at this path. Its nginx.conf or its logs are neither."""
        project = self.around(path)
        if not project or not self._has_code(project):
            return None
        if path == project.folder or re.search(r"\.[jw]ar$|(?:^|/)(?:src|target|build|dist)(?:/|$)", path):
            return project
        files = chain([path], self._tree.beneath(path))
        return project if any(re.fullmatch(SOURCE, name_of(file)) for file in files) else None

    def _best(self, projects: Iterable[Project], container: Container, workload: str) -> Project | None:
        """The one whose whole name is in the image's or the workload's, and covers most of it."""
        wanted = (_words(name_of(container.repository)), _words(workload))

        def score(project: Project) -> tuple[float, int, str]:
            shares = (len(own) / len(name) for own in self._names[project] for name in wanted if own and own <= name)
            return max(shares, default=0), len(project.files), project.folder

        best = max(projects, key=score, default=None)
        return best if best and score(best)[0] else None


def _words(name: str) -> set[str]:
    return set(tokens(name)) - _FILLER or set(tokens(name))


def _names(project: Project) -> list[set[str]]:
    """The words of its folder's name, and of the name that a Spring application gives itself."""
    texts = project.texts(r"(?:application|bootstrap)\.(?:ya?ml|properties)")
    own = (match[1] for text in texts if (match := _SPRING_NAME.search(text.value)))
    return [_words(name) for name in (project.name, *own)]


def _is_an_overlay(folder: str, names: list[str]) -> bool:
    """Whether it holds one environment's settings for an application elsewhere, and nothing else."""
    return bool(environment_in(name_of(folder))) and all(re.fullmatch(SOURCE, name) for name in names)


def _implied_roots(tree: Tree, marked: set[str]) -> Iterator[str]:
    """Where configuration lies without a build file above it, as in a part of a repository."""
    is_spring = re.compile(spring_properties.FILE).fullmatch
    for folder, names in tree.inside.items():
        is_configured = "database.yml" in names or any(map(is_spring, names))
        if is_configured and (at := f"/{folder}/".find("/src/main/resources/")) >= 0:
            yield folder[: max(at - 1, 0)] or "."
        elif name_of(folder) == "config" and "database.yml" in names:
            yield folder_of(folder)
        elif is_configured and marked.isdisjoint(upwards(folder)) and not _is_an_overlay(folder, names):
            yield folder_of(folder) if name_of(folder) in ("config", "resources") else folder
        elif "Dockerfile" in names and any(name.endswith(".py") for name in names) and "__init__.py" not in names:
            yield folder
