"""HikariCP's settings, after the corrections that `HikariConfig.validate` makes with no more than a log line."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import structs

from pgweir.readers.apps.model import seconds
from pgweir.readers.syntax.text import Text, ignored
from pgweir.stack import KINDS, NEVER, AppPool, Finding, Origin, Value, duration_text, rejected
from pgweir.stack.app_pool import HIKARI_SHORTEST_TIMEOUT

SPELLINGS = KINDS["hikari"].spellings
_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000}


def pool(get: Callable[[str], Text | None], origin: Origin, findings: list[Finding]) -> AppPool:
    """`get` looks up one of HikariCP's properties."""
    given: dict[str, Value[Any]] = {}
    for setting, spelling in SPELLINGS.items():
        if (text := get(spelling)) and text.value.strip():
            text = _plain(text, spelling, findings)
            if setting == "min_size" and not text.known:
                given[setting] = text.unknown(0)
            elif setting.endswith("_size"):
                given[setting] = text.count()
            else:
                given[setting] = seconds(text, 0.001)
    if (size := given.get("max_size")) and not size.value:
        findings.append(rejected("HikariCP does not start: maximum-pool-size cannot be less than 1", size.origin))
        given["max_size"] = Value(1, size.origin)
    if (wait := given.get("acquire_timeout")) and wait.value < HIKARI_SHORTEST_TIMEOUT:
        message = "HikariCP does not start: connection-timeout cannot be less than 250 ms"
        findings.append(rejected(message, wait.origin, "the unit is milliseconds"))
    return _corrected(AppPool.of("", origin, kind=Value("hikari", origin), **given), findings)


def _plain(text: Text, spelling: str, findings: list[Finding]) -> Text:
    """The number that was meant. These keys bind to setters that take an `int` or a `long`, and nothing else."""
    if not text.known or re.fullmatch(r"\s*\+?[0-9]+\s*|#\{.*", text.value):
        return text
    match = re.match(r"""\s*["']?-?([0-9]{1,9}) ?(ms|s|m|h)?["']?""", text.value)
    meant = text.saying(str(int(match[1]) * _UNITS[match[2] or "ms"])) if match else text
    origin = text.origin(quote=bool(match and match[0] == text.value))
    help = f"write {meant.value}" if match else ""
    if text.value.startswith("-") and "${" in text.form:
        help = "a placeholder's default follows a bare colon: remove the -"
    elif match and match[0].startswith(("'", '"')):
        help = "in a .properties file quotes are part of the value: remove them"
    elif "#" in text.value:
        help = "move the comment to a line of its own"
    what = "a whole number" if "size" in spelling or "minimum" in spelling else "a whole number of milliseconds"
    findings.append(rejected(f"the application does not start: {spelling} must be {what}", origin, help))
    return meant


def _corrected(pool: AppPool, findings: list[Finding]) -> AppPool:
    def correct(setting: str, value: float, why: str, help: str) -> AppPool:
        if not (given := pool.given.get(setting)) or not given.known:
            return pool
        shown = value if setting == "min_size" else duration_text(value)
        outcome = "switches it off" if value == NEVER else f"uses {shown}"
        findings.append(ignored(f"{SPELLINGS[setting]} is {why}, so HikariCP {outcome}", given.origin, help))
        return pool.with_(**{setting: Value(value, structs.replace(given.origin, note="corrected by HikariCP"))})

    if pool.max_lifetime.value < 30:
        pool = correct("max_lifetime", pool.traits.max_lifetime, "under 30 s", "the unit is milliseconds")
    if pool.leak_threshold.value < 2:
        pool = correct("leak_threshold", NEVER, "under 2 s", "set it to 2000 or more")
    elif pool.max_lifetime.value < pool.leak_threshold.value < NEVER:
        pool = correct("leak_threshold", NEVER, "above max-lifetime", "set it below max-lifetime")
    if pool.max_size.known and pool.min_size.value > pool.max_size.value:
        pool = correct("min_size", pool.max_size.value, "above maximum-pool-size", "lower it, or remove it")
    if pool.min_size.value < pool.max_size.value and pool.idle_timeout.value < NEVER:
        if pool.idle_timeout.value + 1 > pool.max_lifetime.value:
            pool = correct("idle_timeout", NEVER, "not below max-lifetime", "set it a second or more below")
        elif pool.idle_timeout.value < 10:
            pool = correct("idle_timeout", pool.traits.idle_timeout, "under 10 s", "the unit is milliseconds")
    return pool
