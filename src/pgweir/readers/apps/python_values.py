"""What a Python expression can come to without being run, and what the standard functions make of such values."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from msgspec import Struct, structs

from pgweir.readers.syntax.text import HOLE, Text, hole, joined


class Literal(Struct, frozen=True):
    """A string, number, boolean or None. One that is not known is a string with a hole."""

    value: str | float | None
    text: Text

    @property
    def known(self) -> bool:
        return not (isinstance(self.value, str) and HOLE in self.value)


class External(Struct, frozen=True):
    """Something from outside the repository, by its dotted name. `()` marks the result of a call."""

    name: str
    arguments: Mapping[str, Val] = {}

    @property
    def last(self) -> str:
        return self.name.rpartition(".")[2]


class Scope(Struct, eq=False):
    """A module, a class, an instance, or a function that is running."""

    file: str
    names: dict[str, Val] = {}
    outer: Scope | None = None
    bases: list[Val] = []
    """Where attributes are looked for next: an instance's class, a class's bases, a module's `import *`."""
    node: ast.ClassDef | None = None
    is_instance: bool = False


class Function(Struct, frozen=True):
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    outer: Scope
    receiver: Scope | None = None

    def decorated(self, *names: str) -> bool:
        return any(ast.unparse(each).endswith(names) for each in getattr(self.node, "decorator_list", ()))


class Import(Struct, frozen=True):
    """A name whose module is read only if the name is used."""

    module: str
    level: int = 0
    name: str = ""
    file: str = ""


type Val = Literal | External | Scope | Function | Import | dict[str, Val] | list[Val]

_ARITHMETIC: Final[Mapping[type, Callable[[Any, Any], Any]]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
_COMPARISONS: Final[Mapping[type, Callable[[Any, Any], Any]]] = {
    ast.Eq: operator.eq, ast.Is: operator.eq, ast.NotEq: operator.ne, ast.IsNot: operator.ne,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_TRANSPARENT: Final = frozenset((
    "str", "quote", "quote_plus", "SecretStr", "PostgresDsn", "make_url", "get_secret_value", "unicode_string",
    "render_as_string", "strip", "rstrip", "lstrip", "presence", "to_s", "to_json", "inspect", "resolve",
))  # fmt: skip


def literal(value: str | float | None, at: Text) -> Literal:
    return Literal(value, at.saying("" if value is None else str(value)))


def computed(value: str | float | None, at: Text) -> Literal:
    """A result that no line spells out, so it has no key."""
    return Literal(value, Text("" if value is None else str(value), at.file, at.line, doubt=at.doubt))


def string(text: Text) -> Literal:
    return Literal(text.value, text)


def gap(why: str, at: Text | None = None) -> Literal:
    return string(hole(why, at))


def text_of(value: Val | None, at: Text) -> Text:
    return value.text if isinstance(value, Literal) else hole("it is computed when the program runs", at)


def keyed(value: Val, key: str, form: str) -> Val:
    if isinstance(value, Literal) and not value.text.key:
        return Literal(value.value, value.text.named(key, form))
    return value


def is_none(value: Val | None) -> bool:
    return isinstance(value, Literal) and value.value is None


def truth(value: Val) -> bool | None:
    match value:
        case Literal() if not value.known:
            return True if str(value.value).strip(HOLE) else None
        case Literal():
            return bool(value.value)
        case dict() | list():
            return bool(value)
    return None if isinstance(value, External) else True


def arithmetic(kind: type, left: Val, right: Val, at: Text) -> Val:
    match left, right:
        case dict(), dict():
            return left | right
        case list(), list() if len(left) + len(right) < 1000:
            return left + right
        case Literal(int() | float() as one), Literal(int() | float() as other) if kind in _ARITHMETIC:
            if max(abs(one), abs(other)) < 1e12 and (other or kind in (ast.Add, ast.Sub, ast.Mult)):
                return computed(_ARITHMETIC[kind](one, other), at)
        case Literal(str()), _ if kind is ast.Add and truth(left):
            return string(joined([left.text, text_of(right, at)], at))
        case Literal(str()), Literal() | list() if kind is ast.Mod:
            return formatted(left.text, r"%[sd]", right if isinstance(right, list) else [right], {})
    return unknown_from([left, right], at)


def unknown_from(operands: Sequence[Val], at: Text) -> Literal:
    doubts = (each.text.doubt for each in operands if isinstance(each, Literal) and not each.known)
    return gap(next(doubts, "it is computed when the program runs"), at)


def compare(kind: type, left: Val, right: Val) -> bool | None:
    if kind in (ast.In, ast.NotIn):
        found = _contains(right, left)
        return found if found is None else found == (kind is ast.In)
    if is_none(right) and truth(left) is not None and not is_none(left):
        return kind in (ast.NotEq, ast.IsNot)
    if isinstance(left, Literal) and isinstance(right, Literal) and left.known and right.known:
        try:
            return bool(_COMPARISONS[kind](left.value, right.value))
        except TypeError:
            return None
    return None


def _contains(container: Val, item: Val) -> bool | None:
    if not isinstance(item, Literal) or not item.known:
        return None
    match container:
        case dict():
            return str(item.value) in container
        case list():
            equal = [compare(ast.Eq, item, each) for each in container]
            return True if any(equal) else None if None in equal else False
        case Literal(str() as text):
            return str(item.value) in text or (False if container.known else None)
    return None


def formatted(template: Text, field: str, positional: Sequence[Val], named: Mapping[str, Val]) -> Literal:
    rest = iter(positional)

    def fill(match: re.Match[str]) -> Text:
        name = match[0].strip("{}")
        by_number = positional[int(name)] if name.isdecimal() and int(name) < len(positional) else None
        return text_of(named.get(name) or by_number or next(rest, None), template)

    return string(template.substituted(re.compile(field), fill))


def converted(value: Val, kind: str, *, lenient: bool = False) -> Val:
    """`int(value)` and the like. Settings libraries are `lenient`: they read "false" as False."""
    if not isinstance(value, Literal) or not value.known or value.value is None:
        return value
    if kind == "bool":
        return literal(value.text.true if lenient else bool(value.value), value.text)
    if kind in ("int", "float") and re.fullmatch(r"\s*-?[0-9]{1,15}(\.[0-9]*)?\s*", value.text.value):
        number = float(value.text.value)
        return literal(int(number) if kind == "int" else number, value.text)
    return value


def function(name: str, arguments: list[Val], named: dict[str, Val], at: Text) -> Val | None:
    """The result of a call to a well-known function, by its last name."""
    match name, arguments:
        case "int" | "float" | "bool" | "Integer", [value]:
            return converted(value, "int" if name == "Integer" else name)
        case "strtobool", [value]:
            return converted(value, "bool", lenient=True)
        case "min" | "max", [_, _, *_]:
            return _extreme(name, arguments, at)
        case "dict", _:
            return {**(arguments[0] if arguments and isinstance(arguments[0], dict) else {}), **named}
        case "deepcopy" | "copy", [dict() as value]:
            return {key: dict(inner) if isinstance(inner, dict) else inner for key, inner in value.items()}
        case "cast", [_, value]:
            return value
        case "cpu_count" | "process_cpu_count" | "sched_getaffinity" | "processor_count", _:
            return gap("it follows the number of CPUs", at)
        case "create" | "build" | "URL", _ if "host" in named:
            scheme = named.get("drivername") or named.get("scheme") or next(iter(arguments), None)
            parts = [scheme, named.get("username"), named["host"], named.get("port") or literal(5432, at)]
            parts.append(named.get("database") or named.get("path"))
            return formatted(at.saying("{}://{}@{}:{}/{}"), r"\{\}", [string(text_of(part, at)) for part in parts], {})
        case _, [value, *_] if name in _TRANSPARENT:
            return value
    return None


def _extreme(name: str, values: list[Val], at: Text) -> Val:
    numbers = [each for each in values if isinstance(each, Literal) and isinstance(each.value, int | float)]
    if len(numbers) < len(values):
        return unknown_from(values, at)
    return (min if name == "min" else max)(numbers, key=lambda number: float(number.value or 0))


def method(receiver: Val, name: str, arguments: list[Val], named: dict[str, Val], at: Text) -> Val:
    match receiver, name, arguments:
        case dict(), "get" | "pop" | "setdefault", [Literal(key), *rest]:
            found = receiver.pop(str(key), None) if name == "pop" else receiver.get(str(key))
            if found is None and name == "setdefault" and rest:
                receiver[str(key)] = keyed(rest[0], str(key), '"{}", {}')
            return found if found is not None else rest[0] if rest else literal(None, at)
        case dict(), "update", _:
            receiver.update(arguments[0] if arguments and isinstance(arguments[0], dict) else {}, **named)
            return literal(None, at)
        case dict(), "copy", []:
            return dict(receiver)
        case Literal(), "to_i" | "to_f", []:
            return converted(receiver, "int" if name == "to_i" else "float")
        case Literal(), _, _ if name in _TRANSPARENT:
            return receiver
        case Literal(str() as value), "lower" | "upper", []:
            return literal(value.lower() if name == "lower" else value.upper(), receiver.text)
        case Literal(str()), "format", _:
            return formatted(receiver.text, r"\{\w{0,60}\}", arguments, named)
        case Literal(str()), "replace", [Literal(str() as old), Literal(str()) as new, *_] if old:
            return string(receiver.text.substituted(re.compile(re.escape(old)), lambda _: new.text))
        case Literal(str() as value), "startswith" | "endswith", [wanted]:
            ends = [
                each.value for each in (wanted if isinstance(wanted, list) else [wanted]) if isinstance(each, Literal)
            ]
            if HOLE not in (value[:8] if name == "startswith" else value[-8:]):
                return computed(any(getattr(value, name)(str(end)) for end in ends), at)
    return unknown_from([receiver], at)


def doubted(value: Literal, why: str) -> Literal:
    """A number that holds only if a condition that cannot be decided does."""
    if isinstance(value.value, bool) or not re.fullmatch(r"-?[0-9]+", value.text.value):
        return value
    return string(structs.replace(value.text, value=HOLE, doubt=why))
