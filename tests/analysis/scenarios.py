"""Short ways to write the stacks that these tests check."""

from pgweir.analysis import cascade, check
from pgweir.readers.scenario import Scenario


def stack_of(text):
    """A scenario, in which `;` may stand for a line break."""
    return Scenario.parse(text.replace("; ", "\n"), "stack.toml").resolve()


def claim_of(stack):
    (budget,) = check(stack).servers
    return budget.claim.steady, budget.claim.scaled, budget.claim.rollout


def sweep(stack):
    return cascade(stack)[1]


def timeline(stack):
    return cascade(stack)[2]


def found(stack, rule):
    return [finding for finding in check(stack).findings if finding.rule == rule]


def said(finding):
    """Everything that a finding tells its reader."""
    return " ".join([finding.message, *(text for _, text in finding.workings), finding.help])
