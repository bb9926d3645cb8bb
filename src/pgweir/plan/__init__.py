"""The smallest settings that meet a goal and fit every server, and the edits that make them."""

from pgweir.plan.planner import plan
from pgweir.plan.records import Plan

__all__ = ["Plan", "plan"]
