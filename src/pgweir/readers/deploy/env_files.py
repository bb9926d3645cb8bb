"""`.env` files, which are seldom committed, and the samples that stand in for them."""

import re
from itertools import product
from typing import Final

from pgweir.readers.syntax import shell
from pgweir.readers.syntax.text import Env, Text
from pgweir.readers.tree import Tree, folder_of, join, name_of

_SAMPLES: Final = (".example", ".sample", ".template", ".dist", "-example", "-sample")
_TO_FILL_IN: Final = re.compile(r"|(?:change|replace)[-_ ]?(?:me|this)\w*|your[-_ ][\w -]*|x{3,}|todo", re.IGNORECASE)


def variables_file(tree: Tree, path: str, outer: Env | None = None) -> tuple[dict[str, Text], bool]:
    """A `.env` file and True or, if it is not there, what a sample beside it suggests and False."""
    if text := tree.read(path):
        tree.note("read", path, "variables")
        return shell.dotenv(text, outer), True
    stems = (path, join(folder_of(path), name_of(path).removeprefix(".")))
    for stem, suffix in product(stems, _SAMPLES):
        if sample := tree.read(stem + suffix):
            tree.note("assumed", sample.file, f"stands in for {name_of(path)}, which is not here")
            return suggested(shell.dotenv(sample, outer)), False
    return {}, False


def suggested(sample: Env) -> dict[str, Text]:
    """A sample's values, as assumptions. Those that are there only to be replaced are left out."""
    return {
        name: text.assumed(f"as in {name_of(text.file)}")
        for name, text in sample.items()
        if not _TO_FILL_IN.fullmatch(text.value)
    }
