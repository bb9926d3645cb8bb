"""Runs on several cores."""

import signal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from multiprocessing.pool import Pool


def worker_pool(size: int | None = None) -> Pool:
    """Its processes leave Ctrl-C to their parent, which ends them as it leaves the pool's `with` block."""
    from multiprocessing import Pool  # Slow to import, and one run needs none.

    return Pool(size, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN))
