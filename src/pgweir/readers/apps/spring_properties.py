"""Spring Boot's externalised configuration: files, profiles, the environment and placeholders, in its order."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Final

from msgspec import Struct

from pgweir.readers.apps.model import Project, Start
from pgweir.readers.deploy.model import Container
from pgweir.readers.environments import environment_in, rank_of
from pgweir.readers.syntax import shell
from pgweir.readers.syntax.text import Text, hole
from pgweir.readers.syntax.yaml import Items, Map, Node
from pgweir.readers.tree import Tree, folder_of, join, name_of

FILE: Final = r"(?:application|bootstrap)(?:-([\w.-]+))?\.(?:ya?ml|properties)|hikari\w*\.properties"

_PLACEHOLDER: Final = re.compile(rf"\$\{{([^:{{}}]+)(?::({shell.nested('{', '}')}))?\}}")
_PROPERTY: Final = re.compile(r"^[ \t]*+([^\s#!=:][^\s=:]*+)[ \t]*+[=:]?[ \t]*+((?:\\\n|.)*+)|^[#!]---$", re.MULTILINE)
_MAX_FILLS: Final = 10_000

type Document = dict[str, Text]


class _Layer(Struct, frozen=True):
    profile: str
    """From the file's name."""
    document: Document

    @property
    def condition(self) -> str:
        gate = self.document.get("spring.config.activate.onprofile") or self.document.get("spring.profiles")
        return gate.value if gate else ""


def canonical(key: str) -> str:
    """Relaxed binding: `maximum-pool-size`, `maximumPoolSize` and `maximum_pool_size` are one name."""
    return key.lower().replace("-", "").replace("_", "")


def files_of(project: Project) -> list[str]:
    tree = project.tree
    named = (file for file in project.named if (text := tree.read(file)) and looks_like(text))
    found = [file for file in dict.fromkeys([*project.called(FILE), *named]) if not _is_a_manifest(tree, file)]
    # Folders for several environments are alternatives. The likeliest to be production is read.
    environments = {file: environment_in(name_of(folder_of(file.removeprefix(project.folder + "/")))) for file in found}
    likeliest = min(filter(None, environments.values()), key=rank_of, default="")
    found = [file for file in found if environments[file] in ("", likeliest)]
    return sorted(found, key=lambda file: (_location(file), "bootstrap" not in file, file.endswith(".properties")))


def mounted(start: Start, container: Container) -> list[Text]:
    """The files that a container is given: under Spring's own names, or under one that it is told to read."""
    told = " ".join(text.value for key, text in _outside(start) if re.match(r"(?i)spring[._]config", key))
    paths = (path for path in container.paths() if re.fullmatch(FILE, name_of(path)) or "/" + name_of(path) in told)
    texts = (container.file(start.tree, path) for path in paths)
    return [text for text in texts if text and text.file not in start.project.called(FILE)]


def looks_like(text: Text) -> bool:
    return bool(re.search(r"^spring[.:]|^(?:maximumPoolSize|jdbcUrl) *=", text.value, re.MULTILINE))


def profiles_of(project: Project) -> list[str]:
    """Every profile that some file or document is for."""
    layers = [layer for file in files_of(project) for layer in _layers(project.tree, project.tree.read(file))]
    mentioned = (name for layer in layers for name in re.findall(r"[\w.-]+", f"{layer.profile} {layer.condition}"))
    return sorted(set(mentioned) - {"default"})


class Properties:
    def __init__(self, start: Start, files: Sequence[Text]) -> None:
        self._tree = start.tree
        self._fills = 0
        groups = (group for _, group in groupby(files, _is_packaged))
        places = [[layer for text in group for layer in self._with_imports(text)] for group in groups]
        layers = list(chain(*places))
        self._outside = {canonical(key).replace(".", ""): value for key, value in _outside(start)}
        self.keys: Document = {}
        """What the files in force set, by canonical name, with placeholders still in."""
        self.in_force: dict[str, None] = {}
        """The files that those come from."""
        self._apply(layer for layer in layers if not layer.profile and not layer.condition)
        active = self._active()
        if not active and len(files) == 1:  # A profile's file that was named alone.
            active = [layer.profile for layer in layers[:1] if layer.profile and files[0].file in self._tree.named]
        for place in places:  # A file outside the jar beats even a profile's file inside it.
            self._activate(place, active or ["default"])
        uses_server = "configserver:" in self.word("spring.config.import") or self.get("spring.cloud.config.uri")
        served = self._served() if uses_server else []
        self.is_partial = bool(uses_server) and not served
        """Whether a configuration server, whose files are not here, may override these."""
        self._activate(served, active or ["default"])

    def get(self, key: str) -> Text | None:
        self._fills = 0
        return self._resolved(canonical(key), 0)

    def filled(self, text: Text) -> Text:
        self._fills = 0
        return self._filled(text, 0)

    def word(self, key: str) -> str:
        text = self.get(key)
        return text.value.strip() if text else ""

    def _resolved(self, key: str, depth: int) -> Text | None:
        text = self._outside.get(key.replace(".", "")) or self.keys.get(key)
        return text and self._filled(text, depth).named(text.key, text.form)

    def _filled(self, text: Text, depth: int) -> Text:
        def fill(match: re.Match[str]) -> Text:
            self._fills += 1
            if depth > 20 or self._fills > _MAX_FILLS:
                return hole(f"{match[1][:80]} refers to itself", text)
            if value := self._resolved(canonical(match[1].strip()), depth + 1):
                return value
            if match[2] is None:
                return hole(f"{match[1][:80]} is not set in these files", text)
            return self._filled(text.group(match, 2), depth + 1).named(match[1], "${{{}:{}}}")

        return text.substituted(_PLACEHOLDER, fill)

    def _apply(self, layers: Iterable[_Layer]) -> None:
        for layer in layers:
            self.keys |= layer.document
            self.in_force |= {text.file: None for text in layer.document.values()}

    def _activate(self, layers: Sequence[_Layer], active: Sequence[str]) -> None:
        for profile in ("", *active):
            self._apply(layer for layer in layers if layer.profile == profile and _holds(layer.condition, active))

    def _served(self) -> list[_Layer]:
        """What Spring Cloud Config would serve from this repository: `NAME.yml` and `NAME-PROFILE.yml`."""
        name = self.word("spring.application.name")
        called = re.compile(rf"{re.escape(name)}(?:-([\w-]+))?\.(?:ya?ml|properties)").fullmatch
        found = ((called(name_of(file)), file) for file in self._tree.files if name and name in file)
        texts = ((match[1] or "", self._tree.read(file)) for match, file in found if match)
        return [
            _Layer(profile, layer.document)
            for profile, text in texts
            if text and looks_like(text)
            for layer in _layers(self._tree, text)
        ]

    def _active(self) -> list[str]:
        def listed(key: str) -> list[str]:
            return re.findall(r"[\w.-]+", text.value) if (text := self.get(key)) and text.known else []

        named = listed("spring.profiles.active") or listed("spring.profiles.default")
        named = [*listed("spring.profiles.include"), *named]
        return [member for name in named for member in (name, *listed(f"spring.profiles.group.{name}"))]

    def _with_imports(self, text: Text) -> Iterator[_Layer]:
        for layer in _layers(self._tree, text):
            yield layer
            imports = layer.document.get("spring.config.import", Text("")).value
            for path in re.findall(r"(?:classpath|file):/?([\w./-]+\.(?:ya?ml|properties))", imports):
                gate = {key: value for key, value in layer.document.items() if key.endswith(".onprofile")}
                for imported in _layers(self._tree, self._tree.read(join(folder_of(text.file), path))):
                    yield _Layer(layer.profile, gate | imported.document)


def _outside(start: Start) -> Iterator[tuple[str, Text]]:
    """Weakest first: variables, `-D` properties, SPRING_APPLICATION_JSON, and `--key=value`."""
    yield from start.env.items()
    options = (start.env[name] for name in ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "JAVA_OPTS") if name in start.env)
    words = [word for text in options for word in shell.words(text)]
    words += [word for command in start.launch.commands for word in command]
    yield from filter(None, (shell.assignment(word[2:]) for word in words if word.value.startswith("-D")))
    if (inline := start.env.get("SPRING_APPLICATION_JSON")) and inline.known:
        for document in start.tree.parse(inline):
            yield from _flattened("", document)
    yield from filter(None, (shell.assignment(word[2:]) for word in words if word.value.startswith("--")))


def _is_a_manifest(tree: Tree, file: str) -> bool:
    """Argo CD's Application is often in an application.yaml."""
    text = tree.read(file)
    return not text or bool(re.search(r"^apiVersion:", text.value, re.MULTILINE))


def _is_packaged(text: Text) -> bool:
    return "/resources/" in text.file


def _location(file: str) -> tuple[bool, bool]:
    return "/resources/" not in file, name_of(folder_of(file)) == "config"


def _layers(tree: Tree, text: Text | None) -> list[_Layer]:
    if not text:
        return []
    name = text.key or name_of(text.file)  # A ConfigMap's key stands for the file's name.
    match = re.fullmatch(FILE, name)
    if name.endswith(".properties") or re.search(r"^spring\.[\w.-]+ *=", text.value, re.MULTILINE):
        prefix = "spring.datasource.hikari." if re.search(r"(?m)^(?:maximumPoolSize|jdbcUrl)\b", text.value) else ""
        documents = list(_properties(text, prefix))
    else:
        # Maven fills in @name@ before Spring sees it, and YAML would refuse the bare @.
        plain = re.sub(r"(?m)(?<=[:-] )@([\w.-]+)@ *$", r'"@\1@"', text.value)
        nodes = tree.parse(text.saying(plain))
        documents = [{canonical(key): value for key, value in _flattened("", node)} for node in nodes]
    return [_Layer((match and match[1]) or "", document) for document in documents]


def _properties(text: Text, prefix: str) -> Iterator[Document]:
    document: Document = {}
    line, done = text.line, 0
    for match in _PROPERTY.finditer(text.value):
        line, done = line + text.value.count("\n", done, match.start()), match.start()
        if not match[1]:
            yield document
            document = {}
        elif not match[1].startswith("%") or match[1].startswith("%prod."):  # Quarkus' profiles.
            value = re.sub(r"\\\n\s*|\\(?=[:=#!])", "", match[2])
            key = canonical(prefix + match[1].removeprefix("%prod."))
            document[key] = Text(value, text.file, line, match[1].rpartition(".")[2])
    yield document


def _flattened(key: str, node: Node) -> Iterator[tuple[str, Text]]:
    if isinstance(node, Map):
        for name, child in node.items():
            yield from _flattened(f"{key}.{name}" if key else name, child)
    elif isinstance(node, Items) and (texts := [item for item in node if isinstance(item, Text)]):
        yield key, texts[0].saying(",".join(text.value for text in texts))
    elif isinstance(node, Text):
        yield key, node.saying(node.value.replace("_", "")) if re.fullmatch(r"[0-9_]+", node.value) else node


def _holds(expression: str, active: Sequence[str]) -> bool:
    """A profile expression, such as `prod & !cloud`; a comma is `|`."""
    text = re.sub(r"[\w.-]+", lambda name: str(int(name[0] in active)), expression[:1000]).replace(" ", "")
    text = text.replace(",", "|")
    rules = ((r"\(([01])\)", r"\1"), ("!0", "1"), ("!1", "0"), ("1&1", "1"), ("[01]&[01]", "0"), (r"0\|0", "0"))
    while len(text) > 1:
        simpler = (re.sub(old, new, text, count=1) for old, new in (*rules, (r"[01]\|[01]", "1")))
        text = next((step for step in simpler if step != text), "0")
    return text != "0"
