"""The rules. Importing a module registers its rules, in the order in which the documentation lists them."""

from pgweir.analysis.rules import capacity, holding, live, poolers, sessions, settings, slots, timeouts  # noqa: F401
from pgweir.analysis.rules.registry import RULES, Rule

__all__ = ["RULES", "Rule"]
