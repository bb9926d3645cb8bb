"""Finds the applications in a repository, and the one that a container runs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Final

from pgweir.readers.apps import other_languages, spring_properties
from pgweir.readers.apps.model import Project
from pgweir.readers.deploy.model import Build, Container, environment_in, rank_of, tokens
from pgweir.readers.tree import Tree, folder_of, join, name_of, upwards

_MARKER: Final = re.compile(
    r"pom\.xml|build\.gradle(?:\.kts)?|Gemfile|pyproject\.toml|requirements\.txt|setup\.py|manage\.py|Pipfile|Procfile|"
    + other_languages.MANIFESTS
)
_DOCKERFILE: Final = re.compile(r"(?:.*\.)?(?:[Dd]ocker|Container)file(?:[.-].*)?")
_FILLER: Final = frozenset(("service", "svc", "deployment", "deploy", "app", "srv", "prod", "latest", "image"))
_BACK_END: Final = frozenset(
    ("api", "backend", "server", "web", "worker", "celery", "beat", "sidekiq", "django", "app")
)


class Projects:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        roots = {folder for folder, names in tree.inside.items() if any(map(_MARKER.fullmatch, names))}
        roots |= {*tree.roots, *_implied_roots(tree)}
        self._by_folder = {folder: Project(tree, folder) for folder in sorted(roots)}
        for folder, names in tree.inside.items():
            project = self._around(folder) or self._by_folder.setdefault(folder, Project(tree, folder))
            project.files += (join(folder, name) for name in names)
        self._by_word: dict[str, list[Project]] = defaultdict(list)
        for project in self:
            for word in _words(project.name):
                self._by_word[word].append(project)
        self._builds: dict[str, Build] = {}

    def __iter__(self) -> Iterator[Project]:
        return (project for project in self._by_folder.values() if project.files)

    def _around(self, folder: str) -> Project | None:
        return next((self._by_folder[above] for above in upwards(folder) if above in self._by_folder), None)

    def learn(self, containers: Iterable[Container]) -> None:
        """Remember which images Compose and Skaffold build, since Kubernetes knows them only by name."""
        for container in containers:
            if container.build and container.repository:
                self._builds.setdefault(name_of(container.repository), container.build)
        for file in (file for file in self._tree.files if name_of(file) == "skaffold.yaml"):
            for artifact in (one for config in self._tree.documents(file) for one in config.maps("build", "artifacts")):
                context = join(folder_of(file), (artifact.word("jib", "project") and ".") or artifact.word("context"))
                dockerfile = join(context, artifact.word("docker", "dockerfile") or "Dockerfile")
                self._builds.setdefault(name_of(artifact.word("image")), Build(context, dockerfile))

    def known_build(self, container: Container) -> Build | None:
        return container.build or self._builds.get(name_of(container.repository))

    def built_from(self, container: Container, workload: str) -> Project | None:
        """By its Dockerfile's place, by what that copies or the container mounts, or by name."""
        sources = [mount.source for mount in container.mounts if isinstance(mount.source, str)]
        folders = [folder_of(container.build.dockerfile), container.build.context] if container.build else []
        copied = {id(one): one for source in sources if (one := self._around(source)) and self._has_code(one)}
        beside = self._by_folder.get(folders[0]) if folders else None
        if beside and self._has_code(beside) and (folders[0] != folders[1] or len(copied) < 2):
            inner = [one for one in self._inside(folders[0]) if one is not beside]
            named = self._best(inner, container, workload)
            only = inner[0] if len(inner) == 1 and not beside.has_source else None
            return named or only or beside
        inside = list(copied.values()) or (self._inside(folders[1]) if folders else [])
        inside = [one for project in inside for one in self._inside(project.folder)] if len(inside) == 1 else inside
        with_source = [one for one in inside if one.has_source]
        if len(with_source) == 1:
            return with_source[0]
        return self._best(inside, container, workload) or (self._around(folders[0]) if folders else None)

    def named_by(self, container: Container, workload: str) -> Project | None:
        words = _words(name_of(container.repository)) | _words(workload)
        candidates = {
            id(one): one
            for word in words
            if len(self._by_word.get(word, ())) < 50
            for one in self._by_word.get(word, ())
        }
        return self._best([one for one in candidates.values() if one.has_source], container, workload)

    def could_be(self, project: Project, container: Container, workload: str) -> bool:
        """Whether a container that no name ties to the repository's one application is still likely to run it."""
        image = set(tokens(name_of(container.repository)))
        ours = {word for root in self._tree.roots for word in _words(self._by_folder[root].name)} | _words(project.name)
        return not container.image.known or bool(image & (ours | _BACK_END)) or bool(_BACK_END & set(tokens(workload)))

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
        return project.has_source or bool(project.called(_MARKER.pattern))

    def _best(self, projects: Iterable[Project], container: Container, workload: str) -> Project | None:
        """The one whose whole name is in the image's or the workload's, and covers most of it."""
        names = (_words(name_of(container.repository)), _words(workload))
        scored = sorted(
            (
                (
                    max(len(own) / len(name) if own and own <= name else 0 for name in names),
                    len(project.files),
                    project.folder,
                )
            )
            for project in projects
            for own in [_words(project.name)]
        )
        return self._by_folder[scored[-1][2]] if scored and scored[-1][0] else None


def _words(name: str) -> set[str]:
    return set(tokens(name)) - _FILLER or set(tokens(name))


def _implied_roots(tree: Tree) -> Iterator[str]:
    """Where configuration lies without a build file above it, as in a part of a repository."""
    is_spring = re.compile(spring_properties.FILE).fullmatch
    for folder, names in tree.inside.items():
        if (at := f"/{folder}/".find("/src/main/resources/")) >= 0 and any(map(is_spring, names)):
            yield folder[: max(at - 1, 0)] or "."
        elif name_of(folder) == "config" and "database.yml" in names:
            yield folder_of(folder)
        elif "Dockerfile" in names and any(name.endswith(".py") for name in names) and "__init__.py" not in names:
            yield folder
