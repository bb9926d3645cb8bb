"""The smallest settings that meet a goal and fit every server, and the edits that make them."""

from pgweir.planning.planner import plan
from pgweir.planning.records import Plan

__all__ = ["Plan", "plan"]
