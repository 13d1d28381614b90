"""Time exported models against LAMMPS's own pair styles, by its whole loop time.

python -m benchmarks.scale [--only NAME ...] [--parts speed cost] [--rounds N]
"""

from __future__ import annotations

import argparse
import math
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from benchmarks.common import report
from benchmarks.common.kim import Collection
from benchmarks.common.peers import optional
from benchmarks.common.report import Target
from benchmarks.scale.cost import print_costs
from benchmarks.scale.runs import CASES, Case, run


def install(collection: Collection, cases: Mapping[str, Case]) -> None:
    rows = []
    for case in cases.values():
        start = time.perf_counter()
        folder = case.build().export(collection.folder / "sources" / case.model)
        exported = time.perf_counter()
        collection.install(folder)
        rows.append((case.title, *map(report.duration, (exported - start, time.perf_counter() - exported))))
    report.print_table("Making the models", ("Potential", "Export", "Install"), rows)


def print_speeds(collection: Collection, cases: Mapping[str, Case], rounds: int) -> None:
    rows, targets = [], []
    for case in cases.values():
        rivals = ({"ours": False}, {}, {"ranks": 2})
        turns = [[run(collection, case, case.steps, **rival) for rival in rivals] for _ in range(rounds)]
        stock, one, two = (min(runs, key=lambda each: each.seconds) for runs in zip(*turns, strict=True))
        if min(each.cpu_share for each in (stock, one, two)) < 0.9:
            print(f"\nThe machine is busy, so the times of {case.title} are too long")
        if not all(math.isclose(ours.energy, stock.energy, rel_tol=1e-9) for ours in (one, two)):
            raise SystemExit(
                f"{case.title} ends at {one.energy} and {two.energy} eV, but LAMMPS at {stock.energy}"
            )
        times = (report.duration(each.seconds / each.atoms) for each in (stock, one, two))
        rows.append((case.title, f"{one.atoms:,}", str(case.steps), *times, f"{one.pair_share:.0%}"))
        targets += [
            Target(
                f"{case.title}, against pair_style {case.style}",
                stock.seconds / one.seconds,
                case.floor,
                case.goal,
            ),
            Target(f"{case.title}, two ranks against one", one.seconds / two.seconds, 1.6, 1.9),
        ]
    header = ("Potential", "Atoms", "Steps", "LAMMPS's own", "Exported", "On two ranks", "In the model")
    report.print_table("The whole loop, for one atom and step", header, rows)
    report.print_verdicts("Times faster", targets)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--parts", nargs="+", choices=["speed", "cost"], default=["speed", "cost"])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    cases = {name: CASES[name] for name in arguments.only}
    print(report.machine())
    with optional(), tempfile.TemporaryDirectory() as folder:
        collection = Collection(Path(folder))
        install(collection, {"sw": CASES["sw"]} | cases if "cost" in arguments.parts else cases)
        if "speed" in arguments.parts:
            print_speeds(collection, cases, arguments.rounds)
        if "cost" in arguments.parts:
            print_costs(collection, cases, arguments.rounds)


main()
