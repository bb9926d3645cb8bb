"""The part of `kustomize build` that changes a connection budget, done in place so that values keep their lines."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Final

from msgspec import structs

from pgweir.readers.deploy.env_files import variables_file
from pgweir.readers.syntax import shell
from pgweir.readers.syntax.text import Text
from pgweir.readers.syntax.yaml import Items, Map, Node, overlay
from pgweir.readers.tree import Tree, folder_of, include_loop, join, name_of
from pgweir.stack import InputError

NAMES: Final = ("kustomization.yaml", "kustomization.yml", "Kustomization")
ALIAS: Final = "pgweir:alias"
"""Where a resource keeps its name with prefixes and suffixes. References inside a build use the plain one."""

MAX_DEPTH: Final = 50
MAX_RESOURCES: Final = 200_000
"""What the kustomizations of one repository may handle in all. Bases can each list the next one twice."""

_TRANSFORMERS: Final = frozenset(("namespace", "namePrefix", "nameSuffix", "replicas", "images"))
_MERGE_KEYS: Final = ("mountPath", "name", "containerPort", "port")


class Builder:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.used: set[str] = set()
        """Every file that some kustomization refers to."""
        self._built: dict[str, list[Map]] = {}
        self._open: list[str] = []
        self._handled = 0

    def build(self, file: str) -> list[Map]:
        """The resources that it puts out; none if it is refused."""
        try:
            return self._build(file)
        except InputError as error:
            self._tree.refuse(error)
            self._built |= {opened: [] for opened in self._open}
            self._open.clear()
            return []

    def _build(self, file: str) -> list[Map]:
        if file not in self._built:
            self._built[file] = self._apply(file, [])
        return self._built[file]

    def _apply(self, file: str, resources: list[Map]) -> list[Map]:
        if file in self._open:
            raise include_loop([*self._open, file])
        if len(self._open) >= MAX_DEPTH:
            raise InputError(f"is more than {MAX_DEPTH} kustomizations deep", file)
        self._open.append(file)
        spec, folder = next(iter(self._tree.documents(file)), Map()), folder_of(file)
        for entry in (*spec.texts("resources"), *spec.texts("bases")):
            nested = self._kustomization(folder, entry)
            resources += self._counted(self._build(nested) if nested else self._documents(join(folder, entry.value)))
        for kind, key in (("ConfigMap", "configMapGenerator"), ("Secret", "secretGenerator")):
            for generator in spec.maps(key):
                resources = self._generated(resources, kind, generator, folder)
        for entry in spec.texts("components"):
            if nested := self._kustomization(folder, entry):
                resources = self._counted(self._apply(nested, resources))
        for target, patch in self._patches(spec, folder):
            patched = (_patched(resource, patch) if _selects(target, resource) else resource for resource in resources)
            resources = [resource for resource in patched if resource.word("$patch") != "delete"]
        self._open.pop()
        return [_transformed(resource, spec) for resource in resources]

    def _counted(self, resources: list[Map]) -> list[Map]:
        self._handled += len(resources) + 1
        if self._handled > MAX_RESOURCES:
            raise InputError(f"builds more than the limit of {MAX_RESOURCES:,} resources", self._open[0])
        return resources

    def _documents(self, file: str) -> list[Map]:
        self.used.add(file)
        return self._tree.documents(file)

    def _kustomization(self, folder: str, entry: Text) -> str | None:
        if entry.value.endswith((".yaml", ".yml")):
            return None
        found = next((file for name in NAMES if self._tree.read(file := join(folder, entry.value, name))), None)
        self.used.update([found] if found else ())
        return found

    def _generated(self, resources: list[Map], kind: str, generator: Map, folder: str) -> list[Map]:
        data: dict[str, Node] = {}
        for path in (*generator.texts("envs"), *generator.texts("env")):
            data |= variables_file(self._tree, join(folder, path.value))[0]
        for name, value in filter(None, map(shell.assignment, generator.texts("literals"))):
            data[name] = value[1:-1].named(name) if value.value.startswith(('"', "'")) else value
        for entry in generator.texts("files"):
            key, _, path_text = entry.value.rpartition("=")
            data[key or name_of(path_text)] = self._tree.read(join(folder, path_text))
            self.used.add(join(folder, path_text))
        field = "data" if kind == "ConfigMap" else "stringData"
        made = generator.with_({"kind": Text(kind), "metadata": generator, field: Map(data)})
        earlier = [resource for resource in resources if _selects(_own_target(made), resource)]
        if earlier and generator.word("behavior") == "merge":
            made = _patched(earlier[0], Map({field: made[field]}))
        return [*(resource for resource in resources if not any(resource is one for one in earlier)), made]

    def _patches(self, spec: Map, folder: str) -> Iterator[tuple[Map, Map | Items]]:
        plain = (*spec.texts("patchesStrategicMerge"), *spec.texts("patches"))
        entries = [Map({"patch" if "\n" in text.value else "path": text}) for text in plain]
        for entry in (*entries, *spec.maps("patches"), *spec.maps("patchesJson6902")):
            path = join(folder, entry.word("path"))
            self.used.add(path)
            text = entry.text("patch") or self._tree.read(path)
            for patch in self._tree.parse(text) if text else ():
                if isinstance(patch, Map):
                    yield entry.map("target") or _own_target(patch), patch
                elif isinstance(patch, Items) and entry.map("target"):
                    yield entry.map("target"), patch


def _own_target(resource: Map) -> Map:
    return Map({"kind": resource.get("kind"), "name": resource.find("metadata", "name")})


def _selects(target: Map, resource: Map) -> bool:
    if target.word("kind") not in ("", resource.word("kind")):
        return False
    labels = resource.map("metadata", "labels")
    wanted = (term.replace("==", "=").partition("=") for term in target.word("labelSelector").split(",") if term)
    if not all(labels.word(key.strip()) == value.strip() if equals else key in labels for key, equals, value in wanted):
        return False
    # A name is a regular expression. Only `.*` and `|` are honoured, so that no pattern can take long.
    patterns = target.word("name").strip("^$()").replace(".*", "*").split("|")
    names = (resource.word("metadata", "name"), resource.word(ALIAS))
    return not target.word("name") or any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _patched(resource: Map, patch: Map | Items) -> Map:
    node: Node = resource
    if isinstance(patch, Map):
        metadata = Map({key: value for key, value in patch.map("metadata").items() if key != "name"})
        node = overlay(resource, patch.with_({"metadata": metadata}), _lists)
    else:
        for step in (step for step in patch if isinstance(step, Map)):
            path = [part.replace("~1", "/").replace("~0", "~") for part in step.word("path").split("/")[1:100]]
            if path and step.word("op") in ("add", "replace", "remove"):
                node = _edited(node, path, step)
    return node if isinstance(node, Map) else resource


def _lists(key: str, under: Items, over: Items) -> Items:
    """Strategic merge: entries of most lists are matched by a key."""
    entries = [item for item in (*under, *over) if isinstance(item, Map)]
    by = next((name for name in _MERGE_KEYS if entries and all(name in entry for entry in entries)), None)
    if not by:
        return over
    merged: dict[str, Node] = {}
    for entry in entries:
        merged[entry.word(by)] = overlay(merged.get(entry.word(by)), entry, _lists)
    return Items(entry for entry in merged.values() if isinstance(entry, Map) and entry.word("$patch") != "delete")


def _edited(node: Node, path: list[str], step: Map) -> Node:
    """A copy with one operation of a JSON patch applied."""
    key, rest = path[0], path[1:]
    if isinstance(node, Items):
        items = Items(node)
        index = int(key) if re.fullmatch(r"[0-9]{1,6}", key) else len(items)
        if rest:
            items[index : index + 1] = [_edited(item, rest, step) for item in items[index : index + 1]]
        else:
            end = index if step.word("op") == "add" else index + 1
            items[index:end] = [] if step.word("op") == "remove" else [step.get("value")]
        return items
    parent = node if isinstance(node, Map) else Map()
    value = step.get("value")
    if isinstance(value, Text):
        value = structs.replace(value, key=key)
    return parent.with_({key: _edited(parent.get(key), rest, step) if rest else value})


def _transformed(resource: Map, spec: Map) -> Map:
    if _TRANSFORMERS.isdisjoint(spec):
        return resource
    name = resource.word("metadata", "name")
    changes: dict[str, Node] = {}
    if namespace := spec.text("namespace"):
        changes["metadata"] = resource.map("metadata").with_({"namespace": namespace})
    if "namePrefix" in spec or "nameSuffix" in spec:
        changes[ALIAS] = Text(spec.word("namePrefix") + (resource.word(ALIAS) or name) + spec.word("nameSuffix"))
    for entry in spec.maps("replicas"):
        if entry.word("name") in (name, resource.word(ALIAS)) and "template" in resource.map("spec"):
            changes["spec"] = resource.map("spec").with_({"replicas": entry.get("count")})
    resource = resource.with_(changes)
    for index, container in enumerate(resource.maps("spec", "template", "spec", "containers")):
        repository, _, tag = container.word("image").partition(":")
        for entry in spec.maps("images"):
            if entry.word("name") == repository and (new := entry.text("newTag") or entry.text("newName")):
                image = new.saying(f"{entry.word('newName') or repository}:{entry.word('newTag') or tag}")
                path = ["spec", "template", "spec", "containers", str(index), "image"]
                edited = _edited(resource, path, Map({"value": image}))
                resource = edited if isinstance(edited, Map) else resource
    return resource
