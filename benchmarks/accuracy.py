"""How close the simulator comes to real servers: `python -m benchmarks.accuracy`, about a quarter of an hour.

docs/accuracy.md describes the method. Measurements are kept in build/accuracy, so that a changed model can be judged
again in seconds; delete that folder to measure anew. `--publish` rewrites that page's table and plot.
"""

import argparse
import hashlib
import json
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.accuracy_plot import plot
from benchmarks.accuracy_scenarios import DESIGNED, Tables, drawn
from benchmarks.rows import Row, show
from pgweir.lab.compare import MEASURES
from pgweir.lab.trial import run_lab
from pgweir.readers.load import read_stack, stack_from_tables
from pgweir.readers.scenario_writer import to_toml
from pgweir.sim import simulate
from pgweir.sim.result import Summary

ROOT = Path(__file__).parents[1]
KEPT = ROOT / "build/accuracy"
DRAWN = 40
JOBS = 8
TRIES = 3
"""For each run that is wanted."""
TARGETS = {"served": 0.05, "failure_share": 0.02, "p50_ms": 0.10, "p99_ms": 0.15, "peak_server_connections": 0}


class Measured(msgspec.Struct):
    summary: Summary
    programs: list[str]
    disturbances: list[str]


@dataclass
class Case:
    name: str
    predicted: Summary
    runs: list[Measured]

    def values(self, figure: str) -> tuple[float, float, float]:
        """The prediction, and the lowest and highest measurement."""
        of = MEASURES[figure].of
        measured = [of(run.summary) or 0 for run in self.runs]
        return of(self.predicted) or 0, min(measured), max(measured)

    def error(self, figure: str) -> float:
        predicted, low, high = self.values(figure)
        nearest = min(max(predicted, low), high)
        return (predicted - nearest) / (max(nearest, 1e-9) if MEASURES[figure].share else 1)

    @property
    def misses(self) -> list[str]:
        seen = [set(run.summary.failures) for run in self.runs]
        same_causes = set.intersection(*seen) <= self.predicted.failures.keys() <= set.union(*seen)
        missed = [figure for figure, most in TARGETS.items() if abs(self.error(figure)) > most]
        return missed + ([] if same_causes else ["causes"])


@dataclass(frozen=True)
class Entry:
    """One scenario, and its folder of measurements."""

    name: str
    tables: Tables
    kept: Path

    @property
    def folder(self) -> Path:
        digest = hashlib.sha256(json.dumps(self.tables).encode()).hexdigest()[:6]
        return self.kept / f"{re.sub(r'\W+', '-', self.name)}-{digest}"

    def runs(self) -> list[Measured]:
        return [msgspec.json.decode(path.read_bytes(), type=Measured) for path in sorted(self.folder.glob("*.json"))]

    def lacks(self, runs: int) -> bool:
        made = self.runs()
        return len(made) < TRIES * runs and sum(not run.disturbances for run in made) < runs

    def run(self) -> None:
        trial = run_lab(stack_from_tables(self.tables))
        print(f"{self.name}: {'; '.join(trial.disturbances) or 'done'}", file=sys.stderr, flush=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "scenario.toml").write_text(to_toml(trial.stack))
        measured = Measured(trial.measured.summary, trial.programs, trial.disturbances)
        (self.folder / f"{len(self.runs()):02}.json").write_bytes(msgspec.json.encode(measured))

    def judge(self) -> Case:
        runs, predicted = self.runs(), simulate(read_stack(self.folder / "scenario.toml")).summary
        return Case(self.name, predicted, [run for run in runs if not run.disturbances] or runs[-1:])


def entries(first_seed: int, kept: Path) -> list[Entry]:
    scenarios = DESIGNED | {f"random {seed}": drawn(seed) for seed in range(first_seed, first_seed + DRAWN)}
    return [Entry(name, tables, kept) for name, tables in scenarios.items()]


def run_all(chosen: list[Entry], runs: int, jobs: int) -> list[Case]:
    with ProcessPoolExecutor(jobs) as workers:
        while to_do := [entry for entry in chosen if entry.lacks(runs)]:
            list(workers.map(Entry.run, to_do))
    return [entry.judge() for entry in chosen]


def table(cases: list[Case]) -> str:
    def cell(case: Case, figure: str) -> str:
        write = "{:.1%}".format if figure == "failure_share" else "{:,.0f}".format
        predicted, low, high = map(write, case.values(figure))
        text = f"{predicted} / {low if low == high else f'{low}-{high}'}"
        return f"**{text}**" if figure in case.misses else text

    def causes(case: Case) -> str:
        predicted = ", ".join(sorted(case.predicted.failures))
        measured = ", ".join(sorted({cause for run in case.runs for cause in run.summary.failures}))
        return f"**{predicted or 'none'} / {measured or 'none'}**" if "causes" in case.misses else predicted

    lines = ["| Scenario | Served | Failed | p50, ms | p99, ms | Peak servers | Causes |", "|---" * 7 + "|"]
    for case in cases:
        name = case.name + (" (disturbed)" if case.runs[0].disturbances else "")
        lines.append(f"| {' | '.join([name, *map(partial(cell, case), TARGETS), causes(case)])} |")
    return "\n".join(lines)


def rows(cases: list[Case]) -> list[Row]:
    def row(title: str, chosen: list[Case], target: str = "") -> Row:
        share = 100 * sum(not case.misses for case in chosen) / max(1, len(chosen))
        met = share >= 90 if target else None
        return Row(f"{title} ({len(chosen)}) within every tolerance", share, "%", target=target, met=met)

    return [
        row("Scenarios", cases, "at least 90%"),
        row("Designed scenarios", [case for case in cases if case.name in DESIGNED]),
        row("Random scenarios", [case for case in cases if case.name not in DESIGNED]),
    ]


def publish(cases: list[Case]) -> None:
    page = ROOT / "docs/accuracy.md"
    before, _, after = page.read_text().split("<!-- table -->")
    page.write_text(f"{before}<!-- table -->\n\n{table(cases)}\n\n<!-- table -->{after}")
    points = {
        title: [(case.name, *case.values(figure)) for case in cases]
        for figure, title in (("served", "Requests served"), ("p50_ms", "p50, ms"), ("p99_ms", "p99, ms"))
    }
    page.with_suffix(".svg").write_text(plot(points))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0, help="of the random scenarios")
    parser.add_argument("--runs", type=int, default=2, help="real runs of each scenario")
    parser.add_argument("--jobs", type=int, default=JOBS, help="runs at once")
    parser.add_argument("--only", default="", help="a pattern for the scenarios' names")
    parser.add_argument("--kept", type=Path, default=KEPT, help="the folder of measurements")
    parser.add_argument("--publish", action="store_true")
    options = parser.parse_args()
    chosen = [entry for entry in entries(options.first_seed, options.kept) if re.search(options.only, entry.name)]
    cases = run_all(chosen, options.runs, options.jobs)
    print(table(cases), end="\n\n")
    print("On", ", ".join(sorted({program for case in cases for run in case.runs for program in run.programs})), "\n")
    show(summary := rows(cases))
    if options.publish:
        publish(cases)
    sys.exit(0 if summary[0].met else 1)


if __name__ == "__main__":
    main()
