"""Makes a private folder, and clears up once its input closes: that happens however its parent ends, SIGKILL included.

It is run as a script, and leads the process group of everything in one `Sandbox`. Its argument is a pipe that all of
those processes hold open, and their children too, so the pipe's end says that the last one has gone.
"""

import os
import select
import shutil
import signal
import sys
import tempfile

GRACE_S = 2

if __name__ == "__main__":
    for ignored in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(ignored, signal.SIG_IGN)
    folder = tempfile.mkdtemp(prefix="pgweir-lab-")
    try:
        print(folder, flush=True)
        sys.stdin.read()
    finally:
        # Unlike SIGKILL, this lets PostgreSQL end its backends and free its shared memory.
        os.killpg(0, signal.SIGQUIT)
        select.select([int(sys.argv[1])], [], [], GRACE_S)
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)
