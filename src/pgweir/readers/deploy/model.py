"""What Compose and Kubernetes have in common: workloads of containers, and the names that lead to them."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import Text
from pgweir.readers.tree import Tree, join, name_of
from pgweir.stack import Finding, Origin, Pooler, Server, Value


class Mount(Struct, frozen=True):
    target: str
    source: str | Text | None
    """A file or folder of the repository, or a file's own text; None if it comes from somewhere else."""


class Build(Struct, frozen=True):
    context: str
    dockerfile: str
    stage: str = ""
    arguments: Mapping[str, Text] = {}


class Container(Struct, frozen=True, kw_only=True):
    name: str
    origin: Origin
    image: Text = Text("")
    build: Build | None = None
    env: Mapping[str, Text] = {}
    shared: frozenset[str] = frozenset()
    """The variables that came with a whole ConfigMap or Secret."""
    missing: tuple[str, ...] = ()
    """Sources of further variables that are not among the files, such as `Secret api`."""
    secrets: tuple[str, ...] = ()
    """Every Secret that its variables draw on, named in the same way."""
    entrypoint: list[Text] | None = None
    arguments: list[Text] | None = None
    workdir: str = "/"
    mounts: tuple[Mount, ...] = ()
    """Of two at one place, the later is seen."""
    file_limit: Value[int] | None = None
    ports: tuple[str, ...] = ()

    @property
    def command(self) -> list[Text]:
        return [*(self.entrypoint or ()), *(self.arguments or ())]

    @property
    def repository(self) -> str:
        """The image without its tag or digest."""
        return re.sub(r"(?::[^/]*)?(?:@.*)?$", "", self.image.value.lower(), count=1)

    @property
    def tag(self) -> Text:
        match = re.search(r":([^/@]*)(?:@|$)", self.image.value.partition("@")[0])
        return self.image.group(match, 1) if match else Text("")

    def file(self, tree: Tree, path: str) -> Text | None:
        """The file at a path in the container."""
        path = join(self.workdir, path)
        for mount in reversed(self.mounts):
            inside = mount.target.rstrip("/") + "/"
            if path == mount.target:
                return tree.read(mount.source) if isinstance(mount.source, str) else mount.source
            is_beneath = path.startswith(inside)
            if (
                is_beneath
                and isinstance(mount.source, str)
                and (found := tree.read(join(mount.source, path[len(inside) :])))
            ):
                return found
        return None

    def paths(self) -> Iterator[str]:
        """What is mounted, latest first: files, and those directly inside folders."""
        for mount in reversed(self.mounts):
            yield mount.target
            if isinstance(mount.source, str):
                yield from sorted(join(mount.target, child.name) for child in _children(mount.source))

    def file_called(self, tree: Tree, pattern: str) -> Text | None:
        """A mounted file by its name alone, for what a start-up script copies into place."""
        paths = (path for path in self.paths() if re.fullmatch(pattern, name_of(path)))
        return next(filter(None, (self.file(tree, path) for path in paths)), None)


class Workload(Struct, frozen=True, kw_only=True):
    name: str
    origin: Origin
    containers: tuple[Container, ...] = ()
    scale: Mapping[str, Value[Any]] = {}
    """`replicas`, `max_replicas` and `max_surge`."""
    namespace: str = ""
    depends_on: tuple[str, ...] = ()
    """The host names of what it waits for."""
    network: str = ""
    """The workload whose localhost it shares, or `localhost` for the machine's."""


class Route(Struct, frozen=True):
    """One way to a workload. Without a `port`, every port leads to the same one there."""

    workload: str
    port: int | None = None
    target: int | None = None


class Listener(Struct, frozen=True):
    """A server or a pooler, as a place to connect to."""

    component: Server | Pooler
    port: int
    upstream: Mapping[str, Address] = {}
    """For a pooler, where each database entry leads."""
    findings: tuple[Finding, ...] = ()
    on_demand: bool = False
    """It is left out of the stack unless something connects to it."""


class Deployment(Struct, kw_only=True):
    """Things that run together. Two deployments are alternatives, and are never added up."""

    name: str
    environment: str = ""
    weight: int = 0
    """Of two for one environment, the heavier is likelier to be production."""
    workloads: list[Workload] = []
    routes: dict[str, list[Route]] = {}
    """By host name. Kubernetes adds `name.namespace`, and Compose `localhost` for published ports."""
    guests: dict[str, list[str]] = {}
    """The workloads that share each one's `network`."""
    tunnels: dict[str, Text] = {}
    """For each workload with a proxy on its localhost, the host that the proxy leads to."""
    operated: dict[str, Listener] = {}
    """What an operator runs, by the name that routes know it by."""
    files: dict[str, Text] = {}
    """What its ConfigMaps hold, by key, whether or not a container mounts it."""
    findings: list[Finding] = []


def one_off(runs: Value[int]) -> dict[str, Value[int]]:
    """The scale of a job: nothing when steady, `runs` at the peak."""
    return {"replicas": Value(0, runs.origin), "max_replicas": runs}


def _children(folder: str) -> list[Path]:
    try:
        return list(Path(folder).iterdir())
    except OSError, ValueError:
        return []
