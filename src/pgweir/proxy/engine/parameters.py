"""Tracked parameters, such as `TimeZone`: each client's values are set on whichever server it gets.

A set of values is a dict by lower-case name that is never changed, and equal ones are shared,
so that one comparison of addresses shows that there is nothing to set.
"""

from typing import Final, final

type Values = dict[str, str]

UNKNOWN: Final = "\0"
"""A value that equals no client's."""

_MAX_SHARED: Final = 1024
_LISTS: Final = frozenset({"search_path", "temp_tablespaces", "local_preload_libraries", "session_preload_libraries"})


@final
class Shared:
    def __init__(self) -> None:
        self._known: dict[frozenset[tuple[str, str]], Values] = {}

    def of(self, values: Values) -> Values:
        if len(self._known) > _MAX_SHARED:
            self._known.clear()
        return self._known.setdefault(frozenset(values.items()), values)


def assignments(wanted: Values, present: Values) -> str:
    """The SQL that turns one set of values into another."""
    sql = [f"RESET {_identifier(name)};" for name in present if name not in wanted]
    for name, value in wanted.items():
        if present.get(name) == value:
            continue
        if name == "datestyle":  # A value may give the style alone, and would inherit the last client's order.
            sql.append("RESET datestyle;")
        if name in _LISTS:  # SET would take the whole list for one element.
            sql.append(f"SELECT pg_catalog.set_config({_literal(name)}, {_literal(value)}, false);")
        else:
            sql.append(f"SET {_identifier(name)}={_literal(value)};")
    return "".join(sql)


def _identifier(name: str) -> str:
    return name if name.isidentifier() else '"' + name.replace('"', '""') + '"'


def _literal(value: str) -> str:
    quoted = "'" + value.replace("'", "''") + "'"
    return "E" + quoted.replace("\\", "\\\\") if "\\" in value else quoted
