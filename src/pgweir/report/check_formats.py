"""A check for machines and for pull requests: JSON, SARIF, GitHub's annotations and Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Final

import msgspec

from pgweir.analysis.records import Comparison, Report
from pgweir.analysis.rules import RULES
from pgweir.readers.load import STDIN
from pgweir.report import check
from pgweir.report.text import location, printable, tally
from pgweir.stack import Finding, Severity

FORMATS: Final = ("text", "json", "sarif", "github", "markdown")


def render(format: str, reports: Sequence[Report], verbose: bool = False, comparison: Comparison | None = None) -> str:
    match format:
        case "json":
            return _json(document(reports, comparison))
        case "sarif":
            return _json(sarif(reports))
        case "github":
            return "\n".join(_annotations(reports, comparison))
        case "markdown":
            return "\n\n".join(_markdown(reports, comparison))
    return check.text(reports, verbose, comparison)


def _json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()


def document(reports: Sequence[Report], comparison: Comparison | None = None) -> dict[str, Any]:
    """The first report, with the servers and findings of all, each marked with where it belongs."""
    whole = msgspec.structs.asdict(reports[0]) | {
        "servers": [budget for report in reports for budget in report.servers or report.budgets],
        "findings": [
            msgspec.structs.asdict(found) | {"environments": names} for found, names in check.distinct(reports).items()
        ],
        "suppressed": list(dict.fromkeys(entry for report in reports for entry in report.suppressed)),
        "notes": list(dict.fromkeys(note for report in reports for note in report.notes)),
        "environments": [report.environment for report in reports],
    }
    return whole | {"comparison": comparison} if comparison else whole


def _details(found: Finding) -> list[str]:
    lines = (*found.workings, *([("help", found.help)] if found.help else []))
    return [printable(f"{label}: {text}" if label else f"  {text}") for label, text in lines]


def _message(found: Finding, environments: Sequence[str], reports: Sequence[Report]) -> str:
    where = f" (in {', '.join(environments)})" if len(environments) < len(reports) else ""
    return printable(found.message + where)


def _in_a_file(found: Finding) -> bool:
    return found.file != STDIN


def sarif(reports: Sequence[Report]) -> dict[str, Any]:
    """SARIF 2.1.0."""
    from importlib.metadata import version  # Slow to import, and only this format needs it.

    results = [_result(found, _message(found, names, reports)) for found, names in check.distinct(reports).items()]
    for entry in dict.fromkeys(entry for report in reports for entry in report.suppressed):
        suppression = {"kind": "external", "justification": entry.reason}
        results.append(_result(entry.finding, entry.finding.message) | {"suppressions": [suppression]})
    rules = [
        {
            "id": rule.id,
            "shortDescription": {"text": rule.summary},
            "fullDescription": {"text": rule.paragraphs[1]},
            "help": {"text": "\n\n".join(rule.paragraphs[2:]), "markdown": "\n\n".join(rule.paragraphs[1:])},
            "defaultConfiguration": {"level": rule.severity},
        }
        for id in dict.fromkeys(result["ruleId"] for result in results)
        if (rule := RULES.get(id))
    ]
    driver = {"name": "pgweir", "version": version("pgweir"), "rules": rules}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results}],
    }


def _result(found: Finding, message: str) -> dict[str, Any]:
    result: dict[str, Any] = {
        "ruleId": found.rule,
        "level": found.severity,
        "message": {"text": "\n".join([message, *_details(found)])},
    }
    if found.file and _in_a_file(found):
        place = {"artifactLocation": {"uri": _uri(found.file)}, "region": {"startLine": found.line or 1}}
        result["locations"] = [{"physicalLocation": place}]
    return result


def _uri(file: str) -> str:
    from urllib.parse import quote  # Only this format pays for the import.

    path = _from_here(file)
    return path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")


def _from_here(file: str) -> Path:
    """A code host knows a file only by its path from the top of the checkout, where the check runs."""
    path = Path(file)
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _annotations(reports: Sequence[Report], comparison: Comparison | None) -> Iterator[str]:
    """GitHub Actions' workflow commands."""
    findings = check.distinct(reports)
    for found, names in findings.items():
        place = {"file": _from_here(found.file), "line": found.line} if found.file and _in_a_file(found) else {}
        level = "notice" if found.severity is Severity.NOTE else found.severity
        yield _command(level, [_message(found, names, reports), *_details(found)], **place, title=found.rule)
    for change in comparison.changes if comparison else ():
        name, *cells = check.change_cells(change)
        figures = ", ".join(f"{title} {cell}" for title, cell in zip(check.BUDGET_HEADER[1:], cells, strict=False))
        yield _command("notice", [printable(f"{name}: {figures}")], title="connection budget")
    yield f"pgweir: {tally(findings)}"


def _command(level: str, lines: Iterable[str], **properties: object) -> str:
    def escaped(text: str, special: str) -> str:
        return re.sub(f"[%\r\n{special}]", lambda match: f"%{ord(match[0]):02X}", text)

    named = ",".join(f"{key}={escaped(printable(str(value)), ':,')}" for key, value in properties.items() if value)
    return f"::{level} {named}::{escaped('\n'.join(lines), '')}"


def _escaped(text: str) -> str:
    """Text that stays text in GitHub's Markdown: no markup, link or mention."""
    return re.sub(r"[\\`*\[\]<|~&$]|(?<!\w)_|_(?!\w)|(?<=:)/|(?<=www)\.", r"\\\g<0>", printable(text)).replace(
        "@", "@\u200b"
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *("---:" if title else "---" for title in header[1:])]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *([*map(_escaped, row)] for row in rows)))


def _markdown(reports: Sequence[Report], comparison: Comparison | None) -> Iterator[str]:
    findings = check.distinct(reports)
    yield f"## pgweir: {tally(findings)}"
    for report in reports:
        if len(reports) > 1 and report.budgets:
            yield f"### Environment: {_escaped(report.environment)}"
        if report.budgets:
            yield _table(check.BUDGET_HEADER, map(check.budget_cells, report.budgets))
    if comparison:
        yield f"### Since {_escaped(comparison.base)}"
        changes = _table(check.BUDGET_HEADER[:-1], map(check.change_cells, comparison.changes))
        yield changes if comparison.changes else "No budget has changed."
        if lines := check.change_lines(comparison):
            yield "\n".join(f"- {_escaped(f'{label}: {text}')}" for label, text in lines)
    if findings:
        yield "### Findings"
    for found, names in findings.items():
        yield f"**{found.severity}** `{found.rule}`: {_escaped(_message(found, names, reports))}"
        details = [printable(location(found))] if found.file else []
        if details := details + _details(found):
            yield "\n".join(f"    {line}" for line in details)  # An indented block cannot be closed from inside.
