"""The Ruby in database.yml and puma.rb. Its simple expressions are rewritten as Python's, and read as those are."""

import ast
import re
import warnings
from typing import Final

from pgweir.readers.apps.python_evaluator import Evaluator
from pgweir.readers.apps.python_modules import Modules
from pgweir.readers.apps.python_values import External, Literal, Scope, keyed
from pgweir.readers.syntax.text import Env, Text, hole

_REWRITES: Final = tuple(
    (re.compile(old), new)
    for old, new in (
        (r"""ENV\.fetch\(\s*(["']\w+["'])\s*\)\s*\{([^{}]*)\}""", r"ENV.fetch(\1, \2)"),
        (r"""ENV\.fetch\(\s*(["']\w+["'])\s*\)""", r"environ[\1]"),
        (r"ENV\.fetch\(", "getenv("),
        (r"""ENV\[\s*(["']\w+["'])\s*\]""", r"getenv(\1)"),
        (r"\[([^][]+)\]\.(min|max)\b", r"\2(\1)"),
        (r"\.(?:present\?|presence)", ""),
        (r"\|\|", " or "),
        (r"&&", " and "),
        (r"&\.", "."),
        (r"\bnil\b", "None"),
        (r"\btrue\b(?![\"'])", "True"),
        (r"\bfalse\b(?![\"'])", "False"),
        (r"^([^?]+) \? (.+) : (.+)$", r"(\2) if (\1) else (\3)"),
    )
)


class Ruby:
    """Evaluates one file's expressions in order, keeping its local variables."""

    def __init__(self, modules: Modules, env: Env, file: str) -> None:
        self._evaluator = Evaluator(modules, env)
        self._scope = Scope(file, {"environ": External("os.environ")})

    def values(self, code: Text) -> list[Text]:
        """What a list of expressions comes to; nil is empty text."""
        python = code.value.strip()[:1000]
        for old, new in _REWRITES:
            python = old.sub(new, python)
        unknown = hole("it is computed by Ruby", code)
        try:
            with warnings.catch_warnings(action="ignore"):
                parsed = ast.increment_lineno(ast.parse(f"[{python.strip()}\n]", mode="eval"), code.line - 1)
        except SyntaxError, RecursionError, MemoryError:
            return [unknown]
        results = self._evaluator.value(parsed.body, self._scope)
        found = results if isinstance(results, list) else []
        return [each.text if isinstance(each, Literal) else unknown for each in found] or [unknown]

    def assign(self, statement: Text) -> None:
        if match := re.match(r"\s*(\w+) *=(?!=)(.*)", statement.value):
            text = self.values(statement.group(match, 2))[0]
            number = re.fullmatch(r"[0-9]{1,9}", text.value)
            self._scope.names[match[1]] = keyed(
                Literal(int(text.value) if number else text.value or None, text), match[1], "{} = {}"
            )
