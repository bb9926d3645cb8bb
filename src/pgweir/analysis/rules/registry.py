"""What a rule is. Its docstring is its entry: a summary, the problem, `Fix:` and `Ignore it`, a paragraph each."""

from collections.abc import Callable, Iterable, Iterator
from typing import Final

from msgspec import Struct, structs

from pgweir.analysis.records import LayerId, Workings
from pgweir.analysis.survey import Survey
from pgweir.stack import Finding, Origin, Severity

type Test = Callable[[Survey], Iterable[Finding]]

RANK: Final = {severity: rank for rank, severity in enumerate(Severity)}


class Rule(Struct, frozen=True):
    id: str
    severity: Severity
    """The highest that it reports."""
    layer: LayerId | None
    """None for a fault in a file, which belongs to no layer of the cascade."""
    entry: str
    test: Test | None = None
    """None for what only the readers or `doctor` can see."""

    @property
    def paragraphs(self) -> list[str]:
        return [" ".join(paragraph.split()) for paragraph in self.entry.strip().split("\n\n")]

    @property
    def summary(self) -> str:
        return self.paragraphs[0]

    def findings(self, survey: Survey) -> Iterator[Finding]:
        for found in self.test(survey) if self.test else ():
            yield structs.replace(
                found, rule=self.id, severity=max(found.severity, self.severity, key=RANK.__getitem__)
            )


RULES: Final[dict[str, Rule]] = {}


def rule(id: str, severity: Severity, layer: LayerId | None = None) -> Callable[[Test], Test]:
    def register(test: Test) -> Test:
        RULES[id] = Rule(id, severity, layer, test.__doc__ or id, test)
        return test

    return register


def describe(id: str, severity: Severity, layer: LayerId | None, entry: str) -> None:
    """Give an entry to a rule whose findings arrive with the stack."""
    RULES[id] = Rule(id, severity, layer, entry)


def flag(
    subject: str,
    message: str,
    at: Origin,
    *,
    help: str,
    workings: Workings = (),
    sure: bool = True,
    minor: bool = False,
) -> Finding:
    """A finding of the rule that yields it: at most a warning unless `sure`, and only a note if `minor`."""
    return Finding(
        rule="",
        severity=Severity.NOTE if minor else Severity.ERROR if sure else Severity.WARNING,
        message=message,
        file=at.file,
        line=at.line,
        source=at.text,
        subject=subject,
        workings=workings,
        help=help,
    )
