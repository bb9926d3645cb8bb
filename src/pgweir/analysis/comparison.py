"""What a change does to each budget: two sets of reports, side by side."""

from collections import Counter
from collections.abc import Sequence

from msgspec import structs

from pgweir.analysis.records import Budget, Change, Comparison, Report
from pgweir.stack import Finding


def compare(base: str, before: Sequence[Report], after: Sequence[Report], unreadable: str = "") -> Comparison:
    if len(before) == 1 and before[0].environment not in (report.environment for report in after):
        before = [structs.replace(before[0], environment=after[0].environment)]  # A lone one has been renamed.
    old, new = _budgets(before), _budgets(after)
    several = max(len(before), len(after)) > 1
    changes = [_change(key[0] if several else "", key[1], old.get(key), new.get(key)) for key in new | old]
    return Comparison(
        base=base,
        changes=[one for one in changes if one.terms or len({*one.claim}) > 1 or len({*one.usable}) > 1],
        introduced=_only_in(after, before),
        resolved=_only_in(before, after),
        unreadable=unreadable,
    )


def _budgets(reports: Sequence[Report]) -> dict[tuple[str, str], Budget]:
    return {(report.environment, budget.name): budget for report in reports for budget in report.budgets}


def _change(environment: str, name: str, old: Budget | None, new: Budget | None) -> Change:
    was, now = _parts(old), _parts(new)
    return Change(
        environment=environment,
        name=name,
        usable=(old.known_usable if old else None, new.known_usable if new else None),
        claim=(old.claim if old else None, new.claim if new else None),
        terms=[(label, was[label], now[label]) for label in now | was if was[label] != now[label]],
    )


def _parts(budget: Budget | None) -> Counter[str]:
    parts: Counter[str] = Counter()
    for term in budget.terms.rollout if budget else ():
        parts[term.label] += term.connections
    return parts


def _only_in(these: Sequence[Report], those: Sequence[Report]) -> list[Finding]:
    """Lines and figures move, so a finding is known by its rule, its severity and what it is about."""

    def key(report: Report, found: Finding) -> tuple[str, ...]:
        return report.environment, found.rule, found.severity, found.subject or found.message

    known = {key(report, found) for report in those for found in report.findings}
    fresh = (found for report in these for found in report.findings if key(report, found) not in known)
    return list(dict.fromkeys(fresh))
