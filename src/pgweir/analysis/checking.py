"""A whole check: the budgets, every rule, the team's suppressions, and the cascade."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from pgweir.analysis.layers import LAYERS, Account
from pgweir.analysis.nodes import first_limit, nodes_of
from pgweir.analysis.overload import timeline_of
from pgweir.analysis.records import Budget, Layer, LayerId, Report, Sweep, Timeline
from pgweir.analysis.rules import RULES
from pgweir.analysis.rules.registry import RANK
from pgweir.analysis.sizes import sweep_of
from pgweir.analysis.suppression import stale, suppress
from pgweir.analysis.survey import Route, Survey
from pgweir.stack import Finding, Severity, Stack


def check(stack: Stack, service: str = "") -> Report:
    """What the stack will do. The layers follow `service`; by default, each follows the route that fares worst."""
    return check_all([stack], service)[0]


def check_all(stacks: Sequence[Stack], service: str = "") -> list[Report]:
    """A report for each alternative. A suppression is stale only if none of them needs it."""
    reports = [_report(Survey(stack), service) for stack in stacks]
    suppressed = [entry.finding for report in reports for entry in report.suppressed]
    for index, (stack, report) in enumerate(zip(stacks, reports, strict=True)):
        kept, more = suppress(stale(stack.ignores, suppressed), stack.ignores)
        findings = _in_order(report.findings + kept)
        reports[index] = structs.replace(report, findings=findings, suppressed=report.suppressed + more)
    return reports


def budgets(stack: Stack) -> list[Budget]:
    """Each server's budget, without the rest of a check."""
    return list(Survey(stack).budgets.values())


def sweep(stack: Stack, service: str = "") -> Sweep | None:
    """What the size of the pool that `service` uses moves; by default, of the one that is pressed hardest."""
    survey = Survey(stack)
    route = _focus(survey, service)
    return sweep_of(survey, route) if route else None


def timeline(stack: Stack, service: str = "") -> Timeline | None:
    """What happens to a request of `service` that finds no free connection."""
    survey = Survey(stack)
    route = _focus(survey, service)
    return timeline_of(survey, route) if route else None


def _focus(survey: Survey, service: str) -> Route | None:
    if service in survey.routes:
        return survey.routes[service]
    first = first_limit(survey)
    return first[1] if first else next(iter(survey.all_routes), None)


def _in_order(findings: Sequence[Finding]) -> list[Finding]:
    """Errors first, and each finding once: pools that share a setting share its fault."""
    return sorted(dict.fromkeys(findings), key=lambda found: RANK[found.severity])


def _report(survey: Survey, service: str) -> Report:
    stack = survey.stack
    service = service if service in survey.routes else ""
    found = [*stack.findings, *(found for rule in RULES.values() for found in rule.findings(survey))]
    findings, suppressed = suppress(_in_order(found), stack.ignores)
    first = first_limit(survey, service)
    return Report(
        title=stack.title.value if stack.title else "",
        environment=stack.name,
        servers=list(survey.budgets.values()),
        findings=findings,
        layers=list(_layers(survey, findings, first[1] if first else _focus(survey, service), bool(service))),
        nodes=nodes_of(survey),
        binds=first[0] if first else None,
        unplaced=survey.unplaced_terms,
        suppressed=suppressed,
        notes=list(stack.notes),
    )


def _layers(survey: Survey, findings: Sequence[Finding], focus: Route | None, chosen: bool) -> Iterator[Layer]:
    faults: dict[LayerId, list[Finding]] = {id: [] for id in LAYERS}
    for found in findings:
        if found.severity is not Severity.NOTE and not (chosen and focus and found.subject not in ("", *focus.names)):
            faults[RULES[found.rule].layer if found.rule in RULES else "stack"].append(found)
    for id, (title, write) in LAYERS.items():
        own, account = faults[id], Account()
        routes = [focus, *([] if chosen else survey.all_routes)] if focus else []
        route = next((route for route in routes if own and own[0].subject in route.names), focus)
        verdict = write(survey, route, account) if route else "No service or pooler is described."
        yield Layer(
            id=id,
            title=title,
            status="ok" if not own else "error" if own[0].severity is Severity.ERROR else "warning",
            verdict=verdict,
            workings=tuple(account.workings),
            figures=account.figures,
            rules=list(dict.fromkeys(found.rule for found in own)),
        )
