"""How figures are written in messages and workings."""

from collections.abc import Iterable, Sequence
from typing import Any, Final

from pgweir.stack import NEVER, UNLIMITED, Basis, Value

WHEN: Final = {"steady": "", "scaled": " at full scale", "rollout": " during a rollout"}


def number(value: float) -> str:
    """About three digits, never in exponent form: 0.25, 9.38, 45, 1,000."""
    if value >= UNLIMITED:
        return "unlimited"
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{float(f'{value:.3g}'):.9f}".rstrip("0").rstrip(".")


def duration(seconds: float) -> str:
    """45 ms, 120 s, or never."""
    if seconds == NEVER:
        return "never"
    return f"{number(seconds * 1000)} ms" if 0 < seconds < 1 else f"{number(seconds)} s"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{number(round(share * 100, 3))}%"


def plural(count: float, noun: str) -> str:
    return f"{number(count)} {noun if count == 1 else _several(noun)}"


def _several(noun: str) -> str:
    return noun + ("es" if noun.endswith("s") else "s")


def at_least(known: bool) -> str:
    """What goes before a figure that may be only a lower bound."""
    return "" if known else "at least "


def listed(names: Iterable[str], most: int = 4) -> str:
    """`a, b and c`; a long list ends in a count."""
    words: Sequence[str] = list(dict.fromkeys(names))
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def factor(count: Value[int], noun: str) -> str:
    """A count with its origin. One that is not known is written as the lower bound that it is."""
    if count.known:
        return cited(plural(count.value, noun), count)
    return cited(f"{number(count.value)}+ {_several(noun)}", count)


def cited(text: str, value: Value[Any]) -> str:
    """`text`, followed by where its value came from, if there is anything to say."""
    origin = value.origin
    if origin.basis is Basis.UNKNOWN:
        return f"{text} (not known)"
    return text if origin.basis is Basis.GIVEN and not (origin.file or origin.note) else f"{text} ({origin})"
