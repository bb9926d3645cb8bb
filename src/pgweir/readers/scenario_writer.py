"""A stack written back as a scenario, and the JSON Schema of that format."""

from typing import Any

from pgweir.stack import Basis, Component, Stack
from pgweir.stack.component import Scalar, Table, Tables
from pgweir.stack.forms import Schema, Text

_UNSTATED = (Basis.UNKNOWN, Basis.ASSUMED)


def to_tables(stack: Stack) -> dict[str, Any]:
    """Everything that the stack was given, as a scenario that needs no `sources`. What is unknown is left out."""
    return _tables(stack.with_(sources=None, environment=None))


def to_toml(stack: Stack) -> str:
    import tomlkit  # Slow to import, and few commands write.

    tables = to_tables(stack.with_(format=stack.format.value))
    for key in ("postgres", "pgbouncer"):
        if len(tables.get(key, ())) == 1:
            tables[key] = tables[key][0]
    return tomlkit.dumps(tables)


def json_schema() -> Schema:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "pgweir scenario", **_schema(Stack)}


def _tables(component: Component) -> dict[str, Any]:
    tables: dict[str, Any] = {"name": component.name} if component.default_name else {}
    for name, declared in component.declarations().items():
        value, part = component.given.get(name), component.parts.get(name)
        match declared:
            case Scalar() if value and value.origin.basis not in _UNSTATED:
                tables[declared.key] = declared.form.dump(value.value)
            case Table() if part and (inner := _tables(part)):
                tables[declared.key] = inner
            case Tables(keyed=True) if part:
                tables[declared.key] = {each.name: _tables(each) for each in part}
            case Tables() if part:
                tables[declared.key] = [_tables(each) for each in part]
    return tables


def _schema(kind: type[Component]) -> Schema:
    properties = {"name": Text().schema()} if kind.default_name else {}
    for declared in kind.declarations().values():
        match declared:
            case Scalar():
                schema = declared.form.schema()
            case Table():
                schema = _schema(declared.kind)
            case Tables(keyed=True):
                schema = {"type": "object", "additionalProperties": _schema(declared.kind)}
            case Tables():
                one = _schema(declared.kind)
                schema = {"anyOf": [one, {"type": "array", "items": one}]}
        properties[declared.key] = {"description": declared.doc, **schema}
    return {"type": "object", "properties": properties, "additionalProperties": False}
