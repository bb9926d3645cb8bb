"""What a stack will do, by arithmetic alone: budgets, queueing formulas and rules."""

from pgweir.analysis.checking import budgets, cascade, check, check_all
from pgweir.analysis.records import Budget, Report, Sweep, Timeline

__all__ = ["Budget", "Report", "Sweep", "Timeline", "budgets", "cascade", "check", "check_all"]
