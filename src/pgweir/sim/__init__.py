"""A discrete-event simulation of a whole stack: the core's pools on a virtual clock."""

from pgweir.sim.result import Result
from pgweir.sim.runs import simulate

__all__ = ["Result", "simulate"]
