"""Finds Kubernetes resources in loose manifests and kustomizations, and sorts them into alternatives."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Final

from msgspec import structs

from pgweir.readers.deploy import kubernetes, kustomize
from pgweir.readers.deploy.alternatives import Piece, choices
from pgweir.readers.deploy.model import Deployment
from pgweir.readers.environments import environment_in
from pgweir.readers.syntax.text import Text
from pgweir.readers.syntax.yaml import Map
from pgweir.readers.tree import Tree, folder_of, name_of

_KIND: Final = re.compile(rf"""\bkind["']? *: *["']?(?:{"|".join(kubernetes.KINDS)}|List)\b""")
_UNREAD: Final = re.compile(
    r"^kind: *(HelmRelease|PostgresCluster|postgresql|SGCluster|PerconaPGCluster)\s", re.MULTILINE
)
_DATA: Final = ("ConfigMap", "Secret")


def looks_like(text: str) -> bool:
    return "apiVersion" in text and bool(_KIND.search(text))


def note_unread(tree: Tree, text: Text) -> None:
    """Say so if the file has a chart's values, or a server that some other operator runs."""
    if "postg" in text.value and (match := _UNREAD.search(text.value)):
        advice = "render it for `pgweir check -`" if match[1] == "HelmRelease" else "describe it in pgweir.toml"
        tree.note("skipped", text.file, f"has a {match[1]} resource, which is not read; {advice}")


def deployments(tree: Tree, files: Sequence[str], kustomizations: Sequence[str]) -> Iterator[Deployment]:
    builder = kustomize.Builder(tree)
    builds = {file: builder.build(file) for file in kustomizations if not _is_component(tree, file)}
    pieces = [
        piece for root, built in builds.items() if root not in builder.used for piece in _pieces(tree, root, built)
    ]
    kustomized = set(map(folder_of, kustomizations))
    for file in files:
        if file in builder.used:
            continue
        resources = tree.documents(file)
        if folder_of(file) in kustomized and file not in tree.named:
            if any(resource.word("kind") in kubernetes.WORKLOADS for resource in resources):
                tree.note("assumed", file, "is not deployed, since no kustomization lists it")
            resources = [resource for resource in resources if resource.word("kind") in _DATA]
        pieces += _pieces(tree, file, resources)
    for choice in choices(tree, sorted(_in_any_namespace(pieces), key=lambda piece: piece.path)):
        deployment = Deployment(name=choice.name or "Kubernetes", environment=choice.environment, weight=1)
        kubernetes.Cluster(tree, [resource for content in choice.contents for resource in content]).fill(deployment)
        yield deployment


def _in_any_namespace(pieces: list[Piece[list[Map]]]) -> Iterator[Piece[list[Map]]]:
    """A workload without a namespace can be applied to any, so it is an alternative to each of its namesakes."""
    namesakes: dict[tuple[str, str, str], set[Hashable]] = defaultdict(set)
    for resource in (one for piece in pieces for one in piece.content if one.word("kind") in kubernetes.WORKLOADS):
        kind, name, namespace = kubernetes.identity(resource)
        namesakes[kind, name, ""].add((kind, name, namespace))
    for piece in pieces:
        others = (namesakes.get(kubernetes.identity(resource), ()) for resource in piece.content)
        yield structs.replace(piece, defines=piece.defines.union(*others))


def _is_component(tree: Tree, file: str) -> bool:
    return any(document.word("kind") == "Component" for document in tree.documents(file))


def _pieces(tree: Tree, file: str, documents: list[Map]) -> Iterator[Piece[list[Map]]]:
    path = tree.relative(file)
    by_environment: dict[str, list[Map]] = defaultdict(list)
    for document in documents:
        for resource in document.maps("items") if document.word("kind").endswith("List") else [document]:
            if resource.word("kind") in kubernetes.KINDS:
                # What one named file holds, as from `kubectl get -A`, is one cluster.
                namespace = "" if file in tree.named else resource.word("metadata", "namespace")
                by_environment[environment_in(path) or environment_in(namespace)].append(resource)
    for environment, resources in by_environment.items():
        tree.note("read", file, "kustomization" if name_of(file) in kustomize.NAMES else "Kubernetes")
        defines: set[Hashable] = set()
        for resource in resources:
            if resource.word("kind") in kubernetes.WORKLOADS:
                defines |= {kubernetes.identity(resource), (resource.at.file, resource.at.line)}
        yield Piece(resources, path, environment, frozenset(defines))
