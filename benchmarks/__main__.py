"""Every benchmark, or those named, in one table: `python -m benchmarks [NAME...]`."""

import os
import platform
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.rows import show

FIRST = ("check", "repository", "simulate", "plan", "explore")


def names() -> list[str]:
    found = {path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if "\ndef measure()" in path.read_text()}
    return [*FIRST, *sorted(found.difference(FIRST))]


version = subprocess.check_output([sys.executable, "-m", "pgweir", "--version"], text=True).strip()
print(f"{version}, Python {platform.python_version()}, {os.process_cpu_count()} {platform.machine()} cores\n")
show(row for name in sys.argv[1:] or names() for row in import_module(f"benchmarks.{name}").measure())
