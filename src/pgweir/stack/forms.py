"""The forms that a setting's value takes in a scenario: how each is read, written and described by a schema."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Final

from pgweir.stack.findings import nearest
from pgweir.stack.values import NEVER, UNLIMITED

type Schema = dict[str, Any]

_UNITS: Final = {"d": 86400, "h": 3600, "min": 60, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6}
_DURATION: Final = rf"^\s*(\d+(?:\.\d*)?|\.\d+)\s*({'|'.join(_UNITS)})\s*$"
_LONGEST: Final = 366 * 86400
_CONTROL: Final = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_MAJOR: Final = r"^(\d\d)(?:\.\d+)?$"
_PERCENT: Final = r"^\s*(\d{1,4})\s*%\s*$"


class Form[T](ABC):
    @abstractmethod
    def parse(self, raw: object) -> T:
        """The value that `raw` spells, or ValueError with what was expected. Text is never echoed: it may be secret."""

    @abstractmethod
    def schema(self) -> Schema: ...

    def dump(self, value: T) -> object:
        return value


class Count(Form[int]):
    def __init__(self, least: int = 0, most: int = 1_000_000, *, unlimited: bool = False) -> None:
        self.least, self.most, self.unlimited = least, most, unlimited

    def parse(self, raw: object) -> int:
        if self.unlimited and _word(raw) == "unlimited":
            return UNLIMITED
        if type(raw) is int and self.least <= raw <= self.most:
            return raw
        other = ' or "unlimited"' if self.unlimited else ""
        raise ValueError(f"expected a whole number from {self.least} to {self.most:,}{other}, not {_describe(raw)}")

    def dump(self, value: int) -> object:
        return "unlimited" if self.unlimited and value >= UNLIMITED else value

    def schema(self) -> Schema:
        number = {"type": "integer", "minimum": self.least, "maximum": self.most}
        return {"anyOf": [number, {"const": "unlimited"}]} if self.unlimited else number


class Major(Count):
    """A PostgreSQL version. People also write "16" and 16.4, of which only the first number matters."""

    def parse(self, raw: object) -> int:
        match = re.fullmatch(_MAJOR, str(raw))
        return super().parse(int(match[1]) if match else raw)

    def schema(self) -> Schema:
        number = {"type": "number", "minimum": self.least, "exclusiveMaximum": self.most + 1}
        return {"anyOf": [number, {"type": "string", "pattern": _MAJOR}]}


class Number(Form[float]):
    def __init__(self, most: int) -> None:
        self.most = most

    def parse(self, raw: object) -> float:
        if isinstance(raw, int | float) and not isinstance(raw, bool) and 0 <= raw <= self.most:
            return float(raw)
        raise ValueError(f"expected a number from 0 to {self.most:,}, not {_describe(raw)}")

    def dump(self, value: float) -> object:
        return int(value) if value == int(value) else value

    def schema(self) -> Schema:
        return {"type": "number", "minimum": 0, "maximum": self.most}


class Duration(Form[float]):
    """Seconds, written with a unit. With `never`, there may be no limit."""

    def __init__(self, *, never: bool = False, positive: bool = False) -> None:
        self.never, self.positive = never, positive

    def parse(self, raw: object) -> float:
        if self.never and _word(raw) == "never":
            return NEVER
        if match := re.match(_DURATION, _word(raw)):
            seconds = round(float(match[1]) * _UNITS[match[2]], 6)
        elif raw in (0, "0") and raw is not False:
            seconds = 0.0
        else:
            other = ', or "never"' if self.never else ""
            raise ValueError(f'expected a duration with a unit, such as "45ms" or "5s"{other}, not {_describe(raw)}')
        if seconds > _LONGEST:
            raise ValueError("expected a duration of at most a year")
        if self.positive and not seconds:
            raise ValueError("expected a duration above zero" + (', or "never"' if self.never else ""))
        return seconds

    def dump(self, value: float) -> object:
        return duration_text(value)

    def schema(self) -> Schema:
        others = ([] if self.positive else [0, "0"]) + (["never"] if self.never else [])
        text = {"type": "string", "pattern": _DURATION}
        return {"anyOf": [text, {"enum": others}]} if others else text


class Pause(Form[float | tuple[float, float]]):
    """The mean of an exponential pause, or the two ends of a uniform one."""

    def parse(self, raw: object) -> float | tuple[float, float]:
        if not isinstance(raw, list):
            return Duration().parse(raw)
        ends = [Duration().parse(end) for end in raw]
        if len(ends) != 2 or ends[0] > ends[1]:
            raise ValueError('expected the shortest and the longest pause, such as ["0.5s", "1.5s"]')
        return ends[0], ends[1]

    def dump(self, value: float | tuple[float, float]) -> object:
        return [duration_text(end) for end in value] if isinstance(value, tuple) else duration_text(value)

    def schema(self) -> Schema:
        one = Duration().schema()
        return {"anyOf": [one, {"type": "array", "items": one, "minItems": 2, "maxItems": 2}]}


class Surge(Form[int | str]):
    """A number of replicas, or a share of them such as "25%"."""

    def parse(self, raw: object) -> int | str:
        if not isinstance(raw, str):
            return Count().parse(raw)
        if match := re.match(_PERCENT, raw):
            return f"{int(match[1])}%"
        raise ValueError('expected a number of replicas or a percentage, such as 1 or "25%"')

    def schema(self) -> Schema:
        return {"anyOf": [Count().schema(), {"type": "string", "pattern": _PERCENT}]}


class Release(Form[str]):
    """A PgBouncer version, of which only the first two numbers matter."""

    def __init__(self, oldest: int, newest: int) -> None:
        self.minors = range(oldest, newest + 1)

    def parse(self, raw: object) -> str:
        text = f"{raw:.2f}" if isinstance(raw, float) else _word(raw)  # Unquoted, 1.20 arrives as 1.2.
        if (match := re.fullmatch(r"1\.(\d\d)(\.\d+)?", text)) and int(match[1]) in self.minors:
            return text
        raise ValueError(f'expected a version from "1.{self.minors[0]}" to "1.{self.minors[-1]}"')

    def schema(self) -> Schema:
        return {"type": "string", "pattern": rf"^1\.({'|'.join(map(str, self.minors))})(\.\d+)?$"}


class Flag(Form[bool]):
    def parse(self, raw: object) -> bool:
        if raw in (0, 1):  # PgBouncer's own switches are written 0 and 1.
            return bool(raw)
        raise ValueError(f"expected true or false, not {_describe(raw)}")

    def schema(self) -> Schema:
        return {"enum": [True, False, 0, 1]}


class Text(Form[str]):
    def __init__(self, longest: int = 253) -> None:
        self.longest = longest

    def parse(self, raw: object) -> str:
        if not isinstance(raw, str) or len(raw) > self.longest:
            raise ValueError(f"expected text of at most {self.longest} characters, not {_describe(raw)}")
        if re.search(_CONTROL, raw):
            raise ValueError("expected text without control characters")
        return raw

    def schema(self) -> Schema:
        return {"type": "string", "maxLength": self.longest}


class Identifier(Text):
    """The name of a database or a user. Reports print it, so a connection string, with its password, is refused."""

    def parse(self, raw: object) -> str:
        name = super().parse(raw)
        if re.search(r"(?i)://|:.*@|password\s*=", name):
            raise ValueError("expected a name, not a connection string")
        return name


class Choice(Form[str]):
    def __init__(self, *words: str) -> None:
        self.words = words

    def parse(self, raw: object) -> str:
        if _word(raw) in self.words:
            return _word(raw)
        raise ValueError(f"expected one of {', '.join(self.words)}{nearest(_word(raw), self.words)}")

    def schema(self) -> Schema:
        return {"enum": list(self.words)}


class Names(Form[tuple[str, ...]]):
    def __init__(self, each: Form[str] | None = None) -> None:
        self.each = each or Text(4096)

    def parse(self, raw: object) -> tuple[str, ...]:
        if isinstance(raw, str):  # As pgbouncer.ini writes its lists.
            raw = [word.strip() for word in raw.split(",") if word.strip()]
        if not isinstance(raw, list):
            raise ValueError(f"expected a list, not {_describe(raw)}")
        return tuple(self.each.parse(item) for item in raw)

    def dump(self, value: tuple[str, ...]) -> object:
        return list(value)

    def schema(self) -> Schema:
        return {"anyOf": [{"type": "array", "items": self.each.schema()}, {"type": "string"}]}


class Limits(Form[Mapping[str, int]]):
    """A count for each of some names."""

    def parse(self, raw: object) -> Mapping[str, int]:
        if not isinstance(raw, dict):
            raise ValueError(f"expected a table such as {{ app = 50 }}, not {_describe(raw)}")
        return {Text().parse(name): Count().parse(limit) for name, limit in raw.items()}

    def schema(self) -> Schema:
        return {"type": "object", "additionalProperties": Count().schema()}


def duration_text(seconds: float) -> str:
    """A duration as a scenario writes it, exact to the microsecond."""
    if seconds == NEVER:
        return "never"
    number, unit = (seconds * 1000, "ms") if 0 < seconds < 1 else (seconds, "s")
    return f"{number:.6f}".rstrip("0").rstrip(".") + unit


def _word(raw: object) -> str:
    return raw.strip().lower() if isinstance(raw, str) else ""


def _describe(raw: object) -> str:
    match raw:
        case bool():
            return str(raw).lower()
        case int() | float():
            return "a number that large" if abs(raw) >= 1e18 else str(raw)
        case str():
            quantity = re.fullmatch(r"-?[\d.]{0,12} ?[a-z%]{0,7}", raw) and not raw.isalpha()
            return f'the text "{raw}"' if quantity else "that text"
        case list():
            return "a list"
        case dict():
            return "a table"
    return "nothing" if raw is None else "a date"
