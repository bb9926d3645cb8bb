"""Every setting of PostgreSQL 14 to 18, and how the server reads its value.

postgresql_conf_keys.tsv has a row for each name and each run of versions in which it is the same: `pg_settings` of
real servers, with the spellings that they accept and do not list. A choice that depends on the build counts as text.
"""

import math
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Final

from msgspec import Struct

VERSIONS: Final = range(14, 19)

RETIRED: Final = frozenset({
    "autocommit", "checkpoint_segments", "custom_variable_classes", "krb_srvname", "min_parallel_relation_size",
    "operator_precedence_warning", "replacement_sort_tuples", "silent_mode", "sql_inheritance", "unix_socket_directory",
    "vacuum_cleanup_index_scale_factor", "wal_keep_segments",
})  # fmt: skip
"""Settings of versions before 14, which a file of unknown version may be written for."""

_TIME: Final = {"d": 86400e6, "h": 3600e6, "min": 60e6, "s": 1e6, "ms": 1e3, "us": 1.0}
_MEMORY: Final = {"TB": 2.0**40, "GB": 2.0**30, "MB": 2.0**20, "kB": 2.0**10, "B": 1.0}
_REAL: Final = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_INTEGER: Final = re.compile(r"\s*+[+-]?(?:0[xX]([0-9a-fA-F]+)|(0[0-7]*)|[0-9]+)")


class Key(Struct, frozen=True):
    first: int
    last: int
    type: str
    unit: str
    limits: tuple[str, ...]
    """The least and the most of a number, or the words of a choice."""

    @property
    def expected(self) -> str:
        if self.type == "enum":
            return f"one of {', '.join(self.limits)}"
        if self.type == "bool":
            return "on or off"
        units = f" {self.unit}, or have a unit ({', '.join(reversed(self._units))})" if self.unit else ""
        return "a number from {} to {}".format(*self.limits) + units

    @property
    def _units(self) -> dict[str, float]:
        return _TIME if self.unit in _TIME else _MEMORY if self.unit else {}

    def parse(self, text: str) -> float | str | None:
        """The value in the setting's own unit, or None if the server refuses it."""
        word = text.lower()
        if self.type == "string":
            return text
        if self.type == "enum":
            return word if word in self.limits else None
        if self.type == "bool":
            spellings = {"on": ("true", "yes", "on", "1"), "off": ("false", "no", "off", "0")}
            matches = [value for value, words in spellings.items() if any(full.startswith(word) for full in words)]
            return matches[0] if len(matches) == 1 else None
        number = self._number(text) if len(text) < 200 else None
        if number is None or not math.isfinite(number):
            return None
        number = round(number) if self.type == "integer" else number
        return number if float(self.limits[0]) <= number <= float(self.limits[1]) else None

    def intended(self, text: str) -> float | str | None:
        """What was meant by text that the server refuses, where that is plain."""
        text = re.sub(r"(?<=\d)[,_](?=\d{3})", "", text.strip("'\";, "))
        number, unit = re.split(r"(?=[A-Za-z])|$", text[:200], maxsplit=1)
        for known in self._units:  # 5m, 5S, 30sec, 1G, 256mb.
            if unit and (unit.lower().startswith(known.lower()) or known.lower().startswith(unit.lower())):
                return self.parse(number + ("ms" if unit.lower().startswith(("ms", "mil")) else known))
        return self.parse(text)

    def _number(self, text: str) -> float | None:
        """As `parse_int` and `parse_real`."""
        whole, real = _INTEGER.match(text), re.match(rf"\s*+{_REAL}", text)
        if whole and (whole[1] or self.type == "integer") and not text.startswith((".", "e", "E"), whole.end()):
            number, end = float(int(whole[0], 16 if whole[1] else 8 if whole[2] else 10)), whole.end()
        elif real and (whole or self.type == "real" or text.startswith(".")):
            number, end = float(real[0]), real.end()
        else:
            return None
        if not (unit := text[end:].strip()):
            return number
        if unit not in self._units or not math.isfinite(number * _MEMORY["TB"]):
            return None
        base = 8192.0 if self.unit == "8kB" else self._units[self.unit]
        # A fraction is rounded to the next smaller unit first: 1.5001min is 90 s.
        step = next((size for size in self._units.values() if size < self._units[unit]), None)
        size = number * self._units[unit]
        return (round(size / step) * step if step else size) / base


@cache
def keys() -> Mapping[str, list[Key]]:
    """By name in lower case, oldest first."""
    table: dict[str, list[Key]] = {}
    for row in Path(__file__).with_suffix(".tsv").read_text(encoding="utf-8").splitlines():
        name, first, last, type, unit, *limits = row.split("\t")
        table.setdefault(name, []).append(Key(int(first), int(last), type, unit.strip("-"), tuple(limits)))
    return table
