"""Check, simulate, prove and enforce a PostgreSQL connection stack.

Names are imported on first use, so that `import pgweir` costs an application nothing.
"""

from importlib import import_module

_HOMES: dict[str, str] = {
    "InputError": "stack",
    "Stack": "stack",
    "AsyncPool": "client",
    "Pool": "client",
    "PoolTimeout": "client",
    "watch": "client",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'pgweir' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"pgweir.{_HOMES[name]}"), name)
    return value
