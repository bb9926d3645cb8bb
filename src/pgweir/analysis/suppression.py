"""Findings that a team has accepted, and acceptances that have outlived their finding."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import structs

from pgweir.analysis.records import Suppressed
from pgweir.analysis.rules import RULES
from pgweir.analysis.rules.registry import flag
from pgweir.stack import Finding, Ignore, nearest


def _key(ignore: Ignore) -> tuple[str, str | None]:
    return ignore.rule.value if ignore.rule else "", ignore.subject.value if ignore.subject else None


def suppress(findings: Iterable[Finding], ignores: Sequence[Ignore]) -> tuple[list[Finding], list[Suppressed]]:
    reasons = {_key(ignore): ignore.reason.value for ignore in ignores if ignore.reason}
    kept, suppressed = [], []
    for found in findings:
        if reason := reasons.get((found.rule, found.subject)) or reasons.get((found.rule, None)):
            suppressed.append(Suppressed(found, reason))
        else:
            kept.append(found)
    return kept, suppressed


def stale(ignores: Sequence[Ignore], suppressed: Sequence[Finding]) -> Iterator[Finding]:
    used = {(found.rule, subject) for found in suppressed for subject in (found.subject, None)}
    for ignore in ignores:
        rule, subject = _key(ignore)
        if (rule, subject) in used or rule == "ignore-unused":
            continue
        if rule in RULES:
            message = f"there is no {rule} finding{f' about {subject}' if subject else ''} to ignore"
        else:
            message = f"there is no rule called {rule}{nearest(rule, RULES)}"
        at = ignore.rule.origin if ignore.rule else ignore.origin
        found = flag("", message, at, help="remove this [[ignore]], or correct it", sure=False)
        yield structs.replace(found, rule="ignore-unused")
