"""Check, simulate, prove and enforce a PostgreSQL connection stack.

Names are imported on first use, so that `import pgweir` costs an application nothing.
"""

TYPE_CHECKING = False  # As `typing` has it, without that import.
if TYPE_CHECKING:
    from pgweir.analysis import Report, check
    from pgweir.client.errors import PoolClosed, PoolError, PoolFull, PoolTimeout, ReleaseError
    from pgweir.client.pool import AsyncPool, Pool
    from pgweir.client.tracker import Watch
    from pgweir.client.watching import watch
    from pgweir.planning import Plan, plan
    from pgweir.readers.load import read_stack, read_stacks, stack_from_tables
    from pgweir.readers.scenario_writer import to_toml
    from pgweir.sim import Result, simulate
    from pgweir.stack import Finding, InputError, Stack

_MODULES = {
    "analysis": ("Report", "check"),
    "client.errors": ("PoolClosed", "PoolError", "PoolFull", "PoolTimeout", "ReleaseError"),
    "client.pool": ("AsyncPool", "Pool"),
    "client.tracker": ("Watch",),
    "client.watching": ("watch",),
    "planning": ("Plan", "plan"),
    "readers.load": ("read_stack", "read_stacks", "stack_from_tables"),
    "readers.scenario_writer": ("to_toml",),
    "sim": ("Result", "simulate"),
    "stack": ("Finding", "InputError", "Stack"),
}

__all__ = [
    "AsyncPool", "Finding", "InputError", "Plan", "Pool", "PoolClosed", "PoolError", "PoolFull", "PoolTimeout",
    "ReleaseError", "Report", "Result", "Stack", "Watch", "check", "plan", "read_stack", "read_stacks", "simulate",
    "stack_from_tables", "to_toml", "watch",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _MODULES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"pgweir.{module}"), name)
                return value
        raise AttributeError(f"module 'pgweir' has no attribute {name!r}")
