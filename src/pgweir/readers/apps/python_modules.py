"""A repository's Python modules: where an import leads, and which modules a program can reach."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Final

from pgweir.readers.tree import Tree, folder_of, join, name_of, upwards
from pgweir.stack import InputError

MAX_BYTES: Final = 1 << 20

_IMPORT: Final = re.compile(
    r"^[ \t]*+(?:from (\.*+)([\w.]*+) import (\([^)]*+\)|.*+)|import ([\w., ]++))", re.MULTILINE
)


class Modules:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._parsed: dict[str, ast.Module | None] = {}
        self._imports: dict[str, list[str]] = {}
        self._found: dict[tuple[str, int, str], str | None] = {}

    def parse(self, file: str) -> ast.Module | None:
        if file not in self._parsed:
            self._parsed[file] = None
            text = self.tree.read(file)
            try:
                if text and len(text.value) > MAX_BYTES:
                    raise InputError(f"is larger than the limit of {MAX_BYTES >> 20} MiB for Python", file)
                with warnings.catch_warnings(action="ignore"):
                    self._parsed[file] = ast.parse(text.value) if text else None
            except SyntaxError as error:
                self.tree.refuse(InputError("is not valid Python 3", file, error.lineno))
            except RecursionError, MemoryError:
                self.tree.refuse(InputError("is nested too deeply", file))
            except InputError as error:
                self.tree.refuse(error)
        return self._parsed[file]

    def find(self, module: str, level: int, importer: str) -> str | None:
        """The file of a module, or the folder of a package that has no `__init__.py`."""
        key = module, level, folder_of(importer)
        if key not in self._found:
            self._found[key] = next(self._candidates(*key), None)
        return self._found[key]

    def reachable(self, entries: Iterable[str]) -> list[str]:
        reached = list(dict.fromkeys(entries))
        seen = set(reached)
        for file in reached:
            fresh = [module for module in self._imported_by(file) if module not in seen]
            seen.update(fresh)
            reached += fresh
        return reached

    def _candidates(self, module: str, level: int, folder: str) -> Iterator[str]:
        path = module.replace(".", "/")
        owners = []
        if level:
            roots = [join(folder, *[".."] * (level - 1))]
        else:  # A folder with `__init__.py` is a package, and so seldom on the path.
            plain = [root for root in upwards(folder) if "__init__.py" not in self.tree.inside.get(root, ())]
            roots = [*plain, *(join(root, "src") for root in plain), *upwards(folder)]
            top = path.partition("/")[0]
            # The first package of that name hides the others, as two services' `app` packages hide each other.
            owners = [root for root in roots if join(root, top, "__init__.py") in self._files]
            roots = owners[:1] or roots
        for root in roots:
            for file in (join(root, path) + ".py", join(root, path, "__init__.py")):
                # Beside a file that was named alone, the folder has not been listed.
                if file in self._files or (self.tree.named and self.tree.read(file)):
                    yield file
        if not (level or owners) and "/" in path and len(elsewhere := self.ending_in(path)) == 1:
            yield elsewhere[0]  # A library of the same repository.
        yield from (join(root, path) for root in roots if join(root, path) in self.tree.inside)

    def ending_in(self, path: str) -> list[str]:
        ends = (f"/{path}.py", f"/{path}/__init__.py")
        return [file for file in self._by_name.get(name_of(path), ()) if f"/{file}".endswith(ends)]

    @cached_property
    def _files(self) -> set[str]:
        return {file for file in self.tree.files if file.endswith(".py")}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for file in sorted(self._files):
            found[name_of(file.removesuffix(".py").removesuffix("/__init__"))].append(file)
        return found

    def _imported_by(self, file: str) -> list[str]:
        if file not in self._imports:
            text = self.tree.read(file)
            found: list[str | None] = [join(folder_of(file), "__init__.py")]
            for dots, module, members, plain in _IMPORT.findall(text.value if text else ""):
                modules = re.findall(r"[\w.]+", plain) or [module]
                found += (self.find(name, len(dots), file) for name in modules)
                if found[-1] and (found[-1].endswith("__init__.py") or not found[-1].endswith(".py")):
                    package = found[-1].removesuffix("__init__.py")
                    for member in re.findall(r"\w+", members):
                        found += (join(package, f"{member}.py"), join(package, member, "__init__.py"))
            self._imports[file] = [module for module in dict.fromkeys(found) if module and module in self._files]
        return self._imports[file]
