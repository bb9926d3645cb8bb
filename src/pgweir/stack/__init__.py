"""What a deployment is: an immutable graph of services, poolers and servers, in which every value knows its origin."""

from pgweir.stack.app_pool import AppPool
from pgweir.stack.component import Component
from pgweir.stack.findings import Finding, InputError, Note, Severity, nearest, rejected
from pgweir.stack.forms import duration_text
from pgweir.stack.model import Goal, Ignore, Stack
from pgweir.stack.pool_kinds import KINDS, PoolKind
from pgweir.stack.pooler import TICK, Database, Pooler, PoolRules, User
from pgweir.stack.server import Server
from pgweir.stack.service import Autoscaler, Service
from pgweir.stack.values import NEVER, UNLIMITED, Basis, Origin, Value, assumed, unknown
from pgweir.stack.workload import Load, Stage, Step, Work

__all__ = [
    "KINDS", "NEVER", "TICK", "UNLIMITED", "AppPool", "Autoscaler", "Basis", "Component", "Database", "Finding", "Goal",
    "Ignore", "InputError", "Load", "Note", "Origin", "PoolKind", "PoolRules", "Pooler", "Server", "Service",
    "Severity", "Stack", "Stage", "Step", "User", "Value", "Work", "assumed", "duration_text", "nearest", "rejected",
    "unknown",
]  # fmt: skip
