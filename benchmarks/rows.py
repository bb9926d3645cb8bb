"""What every benchmark returns. Each module here has `measure() -> list[Row]`, and prints its rows when run alone."""

import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    case: str
    ours: float
    unit: str
    peer: str = ""
    theirs: float | None = None
    higher_is_better: bool = False
    target: str = ""
    met: bool | None = None

    @property
    def ratio(self) -> float | None:
        """How many times better than the peer."""
        if not self.theirs or not self.ours:
            return None
        return self.ours / self.theirs if self.higher_is_better else self.theirs / self.ours


def seconds(job: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of a few runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def process_seconds(command: Sequence[object], repeats: int = 3) -> float:
    """The same for a whole process, which may exit 1: that is a finding, not a fault."""

    def run() -> None:
        done = subprocess.run([str(word) for word in command], stdout=subprocess.DEVNULL, check=False)
        if done.returncode not in (0, 1):
            done.check_returncode()

    return seconds(run, repeats)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def show(rows: Iterable[Row], header: bool = True) -> None:
    """Print a Markdown table."""
    if header:
        print("| Case | pgweir | Peer | Times better | Target |\n|---|---|---|---|---|")
    for row in rows:
        peer = "" if row.theirs is None else f"{row.peer}: {_figure(row.theirs)} {row.unit}"
        ratio = "" if row.ratio is None else f"{row.ratio:.2f}"
        verdict = {True: " (met)", False: " (**missed**)", None: ""}[row.met]
        print(f"| {row.case} | {_figure(row.ours)} {row.unit} | {peer} | {ratio} | {row.target}{verdict} |", flush=True)
