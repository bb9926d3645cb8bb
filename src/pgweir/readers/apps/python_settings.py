"""How Python code reads its environment: `os`, django-environ, decouple, dj-database-url and pydantic-settings."""

import ast
import re
from collections.abc import Iterator
from typing import Final

from pgweir.readers.apps import python_values as values
from pgweir.readers.apps.python_values import External, Literal, Scope, Val, gap, keyed, literal, string
from pgweir.readers.syntax import address
from pgweir.readers.syntax.text import Env, Text

_GETTER: Final = re.compile(
    r"(?:.*\.)?(?:getenv|environ\.(?:get|setdefault))"
    r"|(?P<library>decouple\.(?:config|\w*Config\(\))|starlette\.config\.Config\(\)|environs?\.(?:\w*Env\(\)|env)|env)"
    r"(?:\.(?P<kind>\w+))?"
)
_AS_WRITTEN: Final = '"{}", {}'


class Variables:
    def __init__(self, env: Env) -> None:
        self._env = env
        self._any_case = {name.upper(): value for name, value in env.items()}

    def get(self, name: str, default: Val | None, at: Text) -> Val:
        """Without a default the variable is required, so it must be set somewhere that is not in these files."""
        if name in self._env:
            return string(self._env[name])
        return gap(f"{name} is not set in these files", at) if default is None else keyed(default, name, _AS_WRITTEN)

    def call(self, callee: External, arguments: list[Val], named: dict[str, Val], at: Text) -> Val | None:
        """The result, if this is a call that reads the environment."""
        name = named.get("env") or named.get("var") or next(iter(arguments), None)
        if callee.name.startswith("dj_database_url.") or callee.last in ("db", "db_url", "dj_db_url", "db_url_config"):
            if callee.last not in ("parse", "db_url_config"):
                variable = str(name.value) if isinstance(name, Literal) else "DATABASE_URL"
                name = self.get(variable, named.get("default") or next(iter(arguments[1:]), None), at)
            return _django_database(values.text_of(name, at), named)
        getter = _GETTER.fullmatch(callee.name)
        if not getter or not isinstance(name, Literal) or not isinstance(name.value, str):
            return None
        default = named.get("default", next(iter(arguments[1:]), None))
        if not getter["library"]:
            return self.get(name.value, literal(None, at) if default is None else default, at)
        kind = named.get("cast") or callee.arguments.get(name.value)
        if isinstance(kind, list) and len(kind) == 2:  # Env(DEBUG=(bool, False))
            kind, declared = kind
            default = default or declared
        elif isinstance(default, External) and default.name in ("int", "bool", "float", "str"):
            kind, default = default, next(iter(arguments[2:]), None)
        fallback = type(default.value).__name__ if isinstance(default, Literal) else ""
        cast = getter["kind"] or (kind.name if isinstance(kind, External) else fallback)
        return values.converted(self.get(name.value, default, at), cast, lenient=True)

    def is_settings(self, kind: Scope) -> bool:
        bases = (base for scope in _lineage(kind) for base in scope.bases)
        return any(isinstance(base, External) and base.last == "BaseSettings" for base in bases)

    def field(self, instance: Scope, name: str, declared: Val | None) -> Val | None:
        """An attribute that the class declares: a dataclass's or a model's default, or a setting's variable."""
        aliases: list[Val | None] = []
        if isinstance(declared, External) and declared.last in ("Field()", "field()"):
            options = declared.arguments
            aliases = [options.get(key) for key in ("validation_alias", "alias", "env")]
            declared = options.get("default", options.get("0"))
            declared = None if isinstance(declared, Literal) and not declared.known else declared
            declared = options.get("default_factory", declared)
        annotation = _annotation(instance, name)
        if not self.is_settings(instance) or (declared is None and not annotation):
            return declared
        choices = (alias.arguments.values() if isinstance(alias, External) else [alias] for alias in aliases)
        variables = [str(one.value) for several in choices for one in several if isinstance(one, Literal)]
        for variable in variables or [_prefix(instance) + name]:
            if text := self._any_case.get(variable.upper()):
                kind = re.search(r"int|bool|float", annotation.lower())
                return values.converted(string(text), kind[0] if kind else "", lenient=True)
        return gap(f"{name.upper()} is not set in these files") if declared is None else declared


def _lineage(scope: Scope) -> Iterator[Scope]:
    pending = [scope]
    for _ in range(50):
        if pending:
            yield (scope := pending.pop(0))
            pending += (base for base in scope.bases if isinstance(base, Scope))


def _annotation(instance: Scope, name: str) -> str:
    for scope in _lineage(instance):
        for statement in scope.node.body if scope.node else ():
            if isinstance(statement, ast.AnnAssign) and getattr(statement.target, "id", "") == name:
                return " ".join(part.id for part in ast.walk(statement.annotation) if isinstance(part, ast.Name))
    return ""


def _prefix(instance: Scope) -> str:
    for scope in _lineage(instance):
        config = scope.names.get("model_config") or scope.names.get("Config")
        options = (
            config.arguments if isinstance(config, External) else config.names if isinstance(config, Scope) else config
        )
        if isinstance(options, dict) and isinstance(prefix := options.get("env_prefix"), Literal):
            return str(prefix.value)
    return ""


def _django_database(url: Text, named: dict[str, Val]) -> dict[str, Val]:
    where = address.of(url)
    parts = {"HOST": where.host, "PORT": where.port, "NAME": where.database, "USER": where.user}
    engine = string(url.saying(where.scheme) if where.scheme else url)
    database: dict[str, Val] = {key: string(text) for key, text in parts.items() if text}
    database |= {key.upper(): value for key, value in named.items() if key.startswith(("conn_", "disable_"))}
    return database | {"ENGINE": engine, "OPTIONS": {key: string(text) for key, text in where.parameters.items()}}
