"""The files of a repository: which there are, their text, and a record of what was done with each.

Paths are normalised strings with `/`, relative if the user's were, so they can be shown as they are.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Final, Literal

from pathspec import GitIgnoreSpec

from pgweir.readers.environments import environment_in
from pgweir.readers.files import read_text
from pgweir.readers.syntax import shell, yaml
from pgweir.readers.syntax.text import Text
from pgweir.stack import Finding, InputError, Note, Severity

MAX_FILE_BYTES: Final = 8 << 20

_NEVER: Final = frozenset((
    ".git", ".hg", ".venv", ".tox", ".terraform", ".gradle", ".next", ".idea", "__pycache__", "node_modules",
    "site-packages", "vendor", "venv", "target",
))  # fmt: skip
_ASIDE: Final = re.compile(
    r"[._]*(?:.*[-_])?(?:tests?|e2e|testdata|fixtures?|examples?|samples?|archived?)_*"
    r"|[._]*(?:docs?|spec|old|legacy|deprecated|benchmarks?|tutorials?|devcontainer|github|claude|agents|cursor)",
    re.IGNORECASE,
)
_USEFUL: Final = re.compile(
    r".*\.(?:ya?ml|py|properties|ini|conf|csproj|go|[cm]?[jt]s|prisma)|.*(?:pgbouncer|postgresql\.conf|ockerfile).*"
    r"|Procfile|Gemfile|Pipfile|pom\.xml|build\.gradle(?:\.kts)?|package\.json|go\.mod|(?:pyproject|Cargo)\.toml"
    r"|composer\.json|mix\.exs|requirements.*\.txt|Containerfile|Kustomization|appsettings.*\.json"
    r"|.*(?:Config|Data[Ss]ource|Database|D[bB]|Pool|Hikari|Connection|Persistence|Jdbc|App).*\.(?:java|kt)"
)

type Ignores = tuple[tuple[int, GitIgnoreSpec], ...]
"""Each `.gitignore` in force, innermost first, after the length of its folder's absolute path."""


def join(folder: str, *names: str) -> str:
    return posixpath.normpath(posixpath.join(folder, *names))


def folder_of(path: str) -> str:
    return posixpath.dirname(path) or "."


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def upwards(folder: str) -> Iterator[str]:
    """The folder and each one above it, as far as its path spells them out."""
    yield folder
    while folder not in (".", "/") and name_of(folder) != "..":
        folder = folder_of(folder)
        yield folder


def include_loop(chain: Sequence[str]) -> InputError:
    """For a chain of files whose last is also an earlier one."""
    return InputError(f"includes itself: {' -> '.join(chain[chain.index(chain[-1]) :])}", chain[-1])


class Tree:
    def __init__(self, folders: Sequence[Path], texts: Mapping[str, str], *, aside: bool = False) -> None:
        """With `aside`, folders of tests, examples and documentation are searched too."""
        self._texts: dict[str, Text | None] = {join(name): Text(text, join(name), 1) for name, text in texts.items()}
        self.named = set(self._texts)
        """Files that the user named. They are read whatever they are called, and refused if they are broken."""
        self.roots = [join(folder.as_posix()) for folder in folders]
        self.set_aside: list[str] = []
        self.notes: dict[Note, None] = {}
        self.findings: dict[Finding, None] = {}
        self._documents: dict[str, list[yaml.Map]] = {}
        self._aside = aside
        found = sorted(file for root in self.roots for file in self._walk(root))
        self.files = list(dict.fromkeys([*self._texts, *found]))
        self.inside: dict[str, list[str]] = defaultdict(list)
        """The names of the files in each folder."""
        for file in self.files:
            self.inside[folder_of(file)].append(name_of(file))
        self._children: dict[str, dict[str, None]] = defaultdict(dict)
        for folder in self.inside:
            for child, parent in pairwise(upwards(folder)):
                self._children[parent][child] = None

    def _walk(self, root: str) -> Iterator[str]:
        start = Path(root).resolve()
        pending = [("" if root == "." else root.rstrip("/") + "/", start.as_posix() + "/", _ignores_above(start))]
        while pending:
            prefix, absolute, ignores = pending.pop()
            try:
                entries = {entry.name: entry for entry in os.scandir(prefix or ".")}
            except OSError as error:
                self.refuse(InputError(f"cannot be read: {error.strerror}", prefix))
                continue
            if "pyvenv.cfg" in entries:
                continue
            if ".gitignore" in entries:
                ignores = (*_ignore_file(absolute), *ignores)
            for name, entry in sorted(entries.items()):
                if entry.is_dir(follow_symlinks=False):
                    if name in _NEVER or _is_ignored(f"{absolute}{name}/", ignores):
                        continue
                    if not self._aside and _ASIDE.fullmatch(name) and "/src/main/" not in absolute:
                        self.set_aside.append(prefix + name)
                    else:
                        pending.append((f"{prefix}{name}/", f"{absolute}{name}/", ignores))
                elif _USEFUL.fullmatch(name) and name.isprintable() and not _is_ignored(absolute + name, ignores):
                    yield prefix + name

    def relative(self, path: str) -> str:
        """A path from the folder that the user gave, whose own name matters only if it tells it from another."""
        root = next((root for root in self.roots if path == root or path.startswith(root + "/")), None)
        if root is None and path in self.named:
            root = folder_of(path)
        if root is None:
            return path
        return join(
            name_of(root) if root in self._environments else "", path.removeprefix(root + "/") if path != root else ""
        )

    @cached_property
    def _environments(self) -> set[str]:
        folders = {*self.roots, *map(folder_of, self.named)}
        found = {folder for folder in folders if name_of(folder).isalpha() and environment_in(name_of(folder))}
        return found if len(found) > 1 else set()

    def folders_beneath(self, folder: str) -> list[str]:
        """The folder itself, and all those below it."""
        found = [folder]
        for here in found:
            found += self._children.get(here, ())
        return found

    def beneath(self, folder: str) -> Iterator[str]:
        return (join(here, name) for here in self.folders_beneath(folder) for name in self.inside.get(here, ()))

    def read(self, path: str, *, is_needed: bool = True) -> Text | None:
        """A file that was found or that another refers to. None if it is not there, or is refused.

        One that is only searched for hints is not needed, and its refusal is a note instead of a finding.
        """
        if path not in self._texts:
            self._texts[path] = None
            if os.path.isfile(path):  # noqa: PTH113 (It is false, not an error, for a name too long or with a hole.)
                try:
                    self._texts[path] = Text(read_text(Path(path), MAX_FILE_BYTES), path, 1)
                except InputError as error:
                    if is_needed:
                        self.refuse(error)
                    else:
                        self.note("skipped", path, error.cause)
        return self._texts[path]

    def script(self, text: Text | None) -> Text | None:
        """The text, unless it is too long for something that is followed word by word."""
        if text and len(text.value) > shell.MAX_LENGTH:
            self.refuse(
                InputError(f"has a script past the limit of {shell.MAX_LENGTH >> 10} KiB", text.file, text.line)
            )
            return None
        return text

    def documents(self, path: str) -> list[yaml.Map]:
        """The maps in a YAML file; none if it is missing or broken."""
        if path not in self._documents:
            text = self.read(path)
            nodes = self.parse(text) if text else []
            self._documents[path] = [node for node in nodes if isinstance(node, yaml.Map)]
        return self._documents[path]

    def parse(self, text: Text, duplicates: list[Text] | None = None) -> list[yaml.Node]:
        try:
            return yaml.documents(text, duplicates)
        except InputError as error:
            if re.search(r"^[^#\n]*\{[{%]", text.value, re.MULTILINE) and "valid" in error.cause:
                render = "helm template CHART" if re.search(r"\.(?:Values|Release)\b", text.value) else "RENDER"
                self.note("skipped", text.file, f"is a template; render it first: `{render} | pgweir check -`")
            else:
                self.refuse(error)
            return []

    def refuse(self, error: InputError) -> None:
        """One broken file must not hide the rest, unless it is the only one."""
        if not self.roots and self.named == {error.file}:
            raise error
        self.report(
            Finding(
                rule="file-unreadable",
                severity=Severity.WARNING,
                message=f"{error.file} {error.cause}",
                file=error.file,
                line=error.line,
                help="whatever it sets is missing from this report",
            )
        )

    def report(self, *findings: Finding) -> None:
        self.findings.update(dict.fromkeys(findings))

    def note(self, action: Literal["read", "skipped", "assumed"], file: str, detail: str) -> None:
        self.notes[Note(action, file, detail)] = None


def _ignore_file(folder: str) -> Ignores:
    path = Path(folder, ".gitignore")
    try:
        lines = read_text(path, 1 << 20).splitlines() if path.is_file() else []
        return ((len(folder), GitIgnoreSpec.from_lines(lines)),) if lines else ()
    except InputError, ValueError, re.error:  # Git too goes on without a file or a pattern that it cannot use.
        return ()


def _ignores_above(root: Path) -> Ignores:
    """Those of the repository that the folder is in, unless they ignore the very folder that the user named."""
    ignores: Ignores = ()
    for folder in (root, *root.parents):
        if folder != root:
            ignores += _ignore_file(folder.as_posix().rstrip("/") + "/")
        if (folder / ".git").exists():
            return () if _is_ignored(root.as_posix() + "/", ignores) else ignores
    return ()


def _is_ignored(path: str, ignores: Ignores) -> bool:
    for length, spec in ignores:
        if (verdict := spec.check_file(path[length:]).include) is not None:
            return verdict
    return False
