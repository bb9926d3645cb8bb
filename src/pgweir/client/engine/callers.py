"""Who is calling, and from where. This runs on every acquire, so it formats nothing.

It keeps no frame, thread or task alive either: their variables may be the last thing that refers to a connection.
"""

import sys
import threading
import weakref
from asyncio import _get_running_loop, current_task
from types import FrameType
from typing import Any, Final, final

from mypy_extensions import i64

_USER: Final = 0
_INSTALLED: Final = 1
_PLUMBING: Final = 2
_ROOT: Final = 3
_SEARCH_DEPTH: Final = 20
"""How many frames of installed packages, such as pandas, are passed in search of one that the user wrote."""

_LIBRARIES: Final = (
    "asyncpg.", "django.db.", "django.utils.", "flask_sqlalchemy.", "opentelemetry.", "pgweir.client.", "psycopg.",
    "psycopg_pool.", "sqlalchemy.", "sqlmodel.",
)  # fmt: skip
_RUNNERS: Final = ("asyncio.events.", "asyncio.runners.", "_pytest.")
"""What lies beyond these started the loop or the test run, and says nothing about one acquire."""

_roles: Final[dict[object, int]] = {}
_local: Final = threading.local()


@final
class Owner:
    """A thread or a task. Owners of the same one share their `ref`, also after it has gone."""

    def __init__(self, runner: object, name: str) -> None:
        self.ref: Any = weakref.ref(runner)
        self.name = name


def this_thread() -> Owner:
    owner: Owner | None = getattr(_local, "owner", None)
    if owner is None:
        thread = threading.current_thread()
        owner = _local.owner = Owner(thread, thread.name)
    return owner


def this_task() -> Owner | None:
    task = None if _get_running_loop() is None else current_task()
    return None if task is None else Owner(task, task.get_name())


def trail(frame: FrameType | None, depth: i64) -> list[Any]:
    """Code object and offset, in turn, of up to `depth` of the application's frames, from `frame` outwards.

    Plumbing is told by its module, never by counting: compiled functions have no frame, and uncompiled ones do.
    """
    steps: list[Any] = []
    searching = _SEARCH_DEPTH if depth > 1 else 0
    while frame is not None:
        role = _role(frame)
        if role == _ROOT:
            break
        if role != _PLUMBING:
            steps.append(frame.f_code)
            steps.append(frame.f_lasti)
            searching = searching - 1 if role == _INSTALLED else 0
            if searching <= 0:
                depth -= 1
                if depth == 0:
                    break
        frame = frame.f_back
    return steps


def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def _role(frame: FrameType) -> int:
    module = frame.f_globals.get("__name__")
    role = _roles.get(module)
    if role is None:
        dotted = f"{module}."
        if dotted.startswith(_RUNNERS):
            role = _ROOT
        elif dotted.startswith(_LIBRARIES) or dotted.partition(".")[0] in sys.stdlib_module_names:
            role = _PLUMBING
        else:
            role = _INSTALLED if is_installed(frame.f_code.co_filename) else _USER
        _roles[module] = role
    return role
