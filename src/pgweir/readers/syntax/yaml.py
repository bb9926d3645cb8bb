"""YAML as maps, lists and `Text`, with anchors and merges resolved and nothing constructed.

It is built from libyaml's events, because its composer recurses in C and crashes on deep nesting.
"""

from collections.abc import Callable, Iterator
from typing import Final

import yaml
from msgspec import Struct

from pgweir.readers.syntax.text import Text, hole
from pgweir.stack import InputError

MAX_DEPTH: Final = 100
MAX_REPEATED: Final = 1_000_000
"""Nodes that aliases may stand for in one file."""

_NULLS: Final = frozenset(("", "~", "null", "Null", "NULL"))

type Node = Map | Items | Text | None


class Items(list[Node]):
    tag = ""


class Map(dict[str, Node]):
    """Its accessors follow a path of keys, and treat a node of the wrong shape as a missing one."""

    tag = ""
    at = Text("")
    """Where its key stands or, if it has none, where it starts."""

    def find(self, *path: str) -> Node:
        node: Node = self
        for key in path:
            node = node.get(key) if isinstance(node, Map) else None
        return node

    def map(self, *path: str) -> Map:
        return node if isinstance(node := self.find(*path), Map) else Map()

    def maps(self, *path: str) -> list[Map]:
        node = self.find(*path)
        return [item for item in node if isinstance(item, Map)] if isinstance(node, Items) else []

    def text(self, *path: str) -> Text | None:
        return node if isinstance(node := self.find(*path), Text) else None

    def word(self, *path: str) -> str:
        return node.value if isinstance(node := self.find(*path), Text) else ""

    def texts(self, *path: str) -> list[Text]:
        """The strings of a list, or a lone one."""
        node = self.find(*path)
        return [item for item in (node if isinstance(node, Items) else [node]) if isinstance(item, Text)]

    def strings(self, *path: str) -> dict[str, Text]:
        return {key: node for key, node in self.map(*path).items() if isinstance(node, Text)}

    def with_(self, entries: dict[str, Node]) -> Map:
        changed = Map({**self, **entries})
        changed.at = self.at
        return changed


def overlay(under: Node, over: Node, lists: Callable[[str, Items, Items], Items], key: str = "") -> Node:
    """`over` laid on `under`, map by map. `lists` joins two lists, given their key."""
    if isinstance(over, Map | Items) and over.tag in ("!override", "!reset"):
        return over
    if isinstance(under, Map) and isinstance(over, Map):
        return under.with_({name: overlay(under.get(name), node, lists, name) for name, node in over.items()})
    return lists(key, under, over) if isinstance(under, Items) and isinstance(over, Items) else over


class _Open(Struct):
    """A collection whose end has not come yet."""

    node: Map | Items
    anchor: str | None
    size_before: int
    key: Text | None = None
    merges: list[Map] = []
    templated: bool = False


def documents(text: Text, duplicates: list[Text] | None = None) -> list[Node]:
    """Every document. Keys that a map has twice are added to `duplicates`; the last one counts."""
    try:
        return list(_build(text, [] if duplicates is None else duplicates))
    except yaml.MarkedYAMLError as error:
        line = text.line + error.problem_mark.line if error.problem_mark else None
        raise InputError(f"is not valid YAML: {_plainly(error, text)}", text.file, line) from None
    except yaml.YAMLError:
        raise InputError("is not valid YAML: it holds a control character", text.file) from None


def _plainly(error: yaml.MarkedYAMLError, text: Text) -> str:
    """libyaml does not name the characters that cannot be seen."""
    lines = text.value.split("\n")
    at = error.problem_mark.line if error.problem_mark else len(lines)
    if at < len(lines) and lines[at].lstrip(" ").startswith("\t"):
        return "this line is indented with a tab"
    if any(":\xa0" in line for line in lines[max(0, at - 1) : at + 1]):
        return "a colon here or just above is followed by a no-break space"
    return error.problem or ""


def _build(text: Text, duplicates: list[Text]) -> Iterator[Node]:
    file, first_line = text.file, text.line
    stack: list[_Open] = []
    anchors: dict[str | None, tuple[Node, int]] = {}
    size = repeated = 0
    node: Node
    for event in yaml.parse(text.value, yaml.CSafeLoader):
        assert event.start_mark
        assert event.end_mark
        top = stack[-1] if stack else None
        line = first_line + event.start_mark.line
        if isinstance(event, yaml.ScalarEvent):
            size += 1
            key = top.key.value if top and top.key else ""
            if not event.style and event.value in _NULLS:
                node = None
            elif event.end_mark.line == event.start_mark.line and "\n" not in event.value:
                node = Text(event.value, file, line, key, "{}: {}")
            else:
                node = _several_lines(event, text, key)
            if event.tag == "!reset":  # Compose: remove what an earlier file set.
                node = None
            if event.anchor:
                anchors[event.anchor] = node, 1
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) >= MAX_DEPTH:
                raise InputError(f"is nested more than {MAX_DEPTH} deep", file, line)
            opened = Map() if isinstance(event, yaml.MappingStartEvent) else Items()
            if isinstance(opened, Map):
                opened.at = top.key if top and top.key else Text("", file, line)
            if event.tag:
                opened.tag = event.tag
            stack.append(_Open(opened, event.anchor, size))
            size += 1
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            node, top = _finished(closed), stack[-1] if stack else None
            if closed.anchor:
                anchors[closed.anchor] = node, size - closed.size_before
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InputError("is not valid YAML: an alias has no finished anchor before it", file, line)
            node, more = anchors[event.anchor]
            size, repeated = size + more, repeated + more
            if repeated > MAX_REPEATED:
                raise InputError(f"has aliases that expand to more than {MAX_REPEATED:,} values", file, line)
        else:
            continue

        if top is None:
            yield node
        elif isinstance(top.node, Items):
            top.node.append(node)
        elif top.key is None:
            top.key = node if isinstance(node, Text) else Text("", file, line)
            top.templated |= isinstance(node, Map)
        else:
            if top.key.value == "<<":
                top.merges += [one for one in (node if isinstance(node, Items) else [node]) if isinstance(one, Map)]
            else:
                if top.key.value in top.node:
                    duplicates.append(top.key)
                top.node[top.key.value] = node
            top.key = None


def _several_lines(event: yaml.ScalarEvent, text: Text, key: str) -> Text:
    assert event.start_mark
    assert event.end_mark
    line = text.line + event.start_mark.line
    if event.style == "|":
        return Text(event.value, text.file, line + 1, key, "{}: {}")
    source = text.value[event.start_mark.index : event.end_mark.index]
    return Text(event.value, text.file, line, key, "{}: {}", source=source)


def _finished(closed: _Open) -> Node:
    node = closed.node
    if isinstance(node, Map):
        if closed.templated:  # `{{ name }}` happens to be YAML: a map whose key is a map.
            return hole("it is filled in by a template", node.at.named(node.at.value))
        for merged in closed.merges:
            for key, value in merged.items():
                node.setdefault(key, value)
    return node
