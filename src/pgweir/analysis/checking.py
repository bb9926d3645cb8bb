"""A whole check: the budgets, every rule, the team's suppressions, and the cascade."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from pgweir.analysis.layers import LAYERS, Account
from pgweir.analysis.nodes import first_limit, nodes_of
from pgweir.analysis.overload import timeline_of
from pgweir.analysis.records import Binding, Budget, Layer, LayerId, Report, Sweep, Timeline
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
    """A report for each alternative."""
    return _reports([Survey(stack) for stack in stacks], service)


def budgets(stack: Stack) -> list[Budget]:
    """Each server's budget, without the rest of a check."""
    return list(Survey(stack).budgets.values())


def cascade(stack: Stack, service: str = "") -> tuple[Report, Sweep | None, Timeline | None]:
    """A check and, for the route that it follows, what the pool's size moves and what overload looks like."""
    survey = Survey(stack)
    (report,) = _reports([survey], service)
    route = _focus(survey, service)[0]
    return (report, sweep_of(survey, route), timeline_of(survey, route)) if route else (report, None, None)


def _reports(surveys: Sequence[Survey], service: str) -> list[Report]:
    """A suppression is stale only if no alternative needs it."""
    reports = [_report(survey, service) for survey in surveys]
    suppressed = [entry.finding for report in reports for entry in report.suppressed]
    for index, (survey, report) in enumerate(zip(surveys, reports, strict=True)):
        kept, more = suppress(stale(survey.stack.ignores, suppressed), survey.stack.ignores)
        findings = _in_order(report.findings + kept)
        reports[index] = structs.replace(report, findings=findings, suppressed=report.suppressed + more)
    return reports


def _focus(survey: Survey, service: str) -> tuple[Route | None, Binding | None]:
    """The route of `service`, or else the one that is pressed hardest, and the limit that binds first on it."""
    chosen = survey.routes.get(service)
    binding, route = first_limit(survey, service if chosen else "") or (None, None)
    return chosen or route or next(iter(survey.all_routes), None), binding


def _in_order(findings: Sequence[Finding]) -> list[Finding]:
    """Errors first, and each finding once: pools that share a setting share its fault."""
    return sorted(dict.fromkeys(findings), key=lambda found: RANK[found.severity])


def _report(survey: Survey, service: str) -> Report:
    stack = survey.stack
    found = [*stack.findings, *(found for rule in RULES.values() for found in rule.findings(survey))]
    findings, suppressed = suppress(_in_order(found), stack.ignores)
    route, binding = _focus(survey, service)
    return Report(
        title=stack.title.value if stack.title else "",
        environment=stack.name,
        servers=list(survey.budgets.values()),
        findings=findings,
        layers=list(_layers(survey, findings, route, service in survey.routes)),
        nodes=nodes_of(survey),
        binds=binding,
        unplaced=survey.unplaced_budget,
        suppressed=suppressed,
        notes=list(stack.notes),
    )


def _layers(survey: Survey, findings: Sequence[Finding], focus: Route | None, chosen: bool) -> Iterator[Layer]:
    faults: dict[LayerId, list[Finding]] = {id: [] for id in LAYERS}
    for found in findings:
        layer = RULES[found.rule].layer if found.rule in RULES else None
        elsewhere = chosen and focus and found.subject not in ("", *focus.names)
        if layer and found.severity is not Severity.NOTE and not elsewhere:
            faults[layer].append(found)
    for id, (title, write) in LAYERS.items():
        own, account = faults[id], Account()
        routes = [focus, *([] if chosen else survey.all_routes)] if focus else []
        route = next((route for route in routes if own and own[0].subject in route.names), focus)
        verdict = write(survey, route, account) if route else "No service or pooler is described."
        yield Layer(
            id=id,
            title=title,
            status="ok" if not own else "error" if own[0].severity is Severity.ERROR else "warning",
            judged=bool(route) and account.judged,
            verdict=verdict,
            workings=tuple(account.workings),
            figures=account.figures,
            rules=list(dict.fromkeys(found.rule for found in own)),
        )
