"""Who is calling, and from where. This runs on every acquire, so it formats nothing.

It keeps no frame, thread or task alive either: their variables may be the last thing that refers to a connection.
"""

import asyncio
import sys
import threading
import weakref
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
_RUNNERS: Final = ("asyncio.events.", "asyncio.runners.", "uvloop.", "_pytest.")
"""What lies beyond these started the loop or the test run, and says nothing about one acquire."""

# Compiled code reaches a final name directly, and any other through a dictionary or two.
running_loop: Final[Any] = asyncio._get_running_loop
weak_ref: Final[Any] = weakref.ref
_current_task: Final[Any] = asyncio.current_task
_local: Final[Any] = threading.local()
_roles: Final[dict[str, int]] = {}


@final
class Owner:
    """A thread or a task. Owners of the same one share their `ref`, also after it has gone."""

    def __init__(self, runner: object, name: str) -> None:
        self.ref: Any = weak_ref(runner)
        self.name = name
        self.last_task: Owner | None = None
        """Of a thread. A task that acquires once is likely to do so again."""


def this_thread() -> Owner:
    try:
        owner: Owner = _local.owner
    except AttributeError:
        thread = threading.current_thread()
        owner = _local.owner = Owner(thread, thread.name)
    return owner


def this_task(thread: Owner) -> Owner | None:
    loop = running_loop()
    task = None if loop is None else _current_task(loop)
    if task is None:
        return None
    owner = thread.last_task
    if owner is None or owner.ref is not weak_ref(task):
        owner = thread.last_task = Owner(task, task.get_name())
    return owner


def trail(frame: FrameType | None, depth: i64) -> list[Any]:
    """Code object and offset, in turn, of up to `depth` of the application's frames, from `frame` outwards.

    Plumbing is told by its module, never by counting: compiled functions have no frame, and uncompiled ones do.
    """
    steps: list[Any] = []
    searching = _SEARCH_DEPTH if depth > 1 else 0
    while frame is not None:
        code = frame.f_code
        role = _roles.get(code.co_filename)
        if role is None:
            role = _learn_role(frame)
        if role == _ROOT:
            break
        if role != _PLUMBING:
            steps.append(code)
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


def _learn_role(frame: FrameType) -> int:
    file, module = frame.f_code.co_filename, f"{frame.f_globals.get('__name__')}."
    if module.startswith(_RUNNERS):
        role = _ROOT
    elif module.startswith(_LIBRARIES) or module.partition(".")[0] in sys.stdlib_module_names:
        role = _PLUMBING
    else:
        role = _INSTALLED if is_installed(file) else _USER
    if file != "<string>":  # Both `python -c` and libraries that generate code use that name.
        _roles[file] = role
    return role
