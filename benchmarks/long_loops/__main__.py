"""Times gradients through long loops, with checkpoints and with the whole tape, each in a fresh process."""

import math
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.adbench.ours import NATIVE
from benchmarks.common.report import Target, duration, figure, machine, print_table, print_verdicts
from libdescriptor.cc.driver import cc

LOOPS = {
    "pendulum": "Runge-Kutta on std::vectors, 1,000,000 steps",
    "heat": "Nonlinear heat equation, 256 x 256, 2,000 steps",
    "duffing": "Two variables in registers, 50,000,000 steps",
}
# What to compute, and the tape's budget.
RUNS = {"Function": ("function", ""), "Checkpoints": ("gradient", ""), "Whole tape": ("gradient", "1000000")}


def _run(program: Path, loop: str, what: str, budget: str) -> list[float]:
    environment = os.environ | {"LIBDESCRIPTOR_TAPE_BUDGET": budget}
    printed = subprocess.run([program, loop, what], env=environment, capture_output=True, check=True).stdout
    result, seconds, kilobytes = map(float, printed.split()[-3:])
    return [result, seconds, kilobytes * 1024 / 1e6]


def _measure(program: Path, loop: str) -> dict[str, list[float]]:
    rounds = [{name: _run(program, loop, *run) for name, run in RUNS.items()} for _ in range(3)]
    best = {name: min((each[name] for each in rounds), key=lambda x: x[1]) for name in RUNS}
    if not math.isclose(best["Checkpoints"][0], best["Whole tape"][0], rel_tol=1e-10):
        raise SystemExit(f"{loop}: the gradient differs with checkpoints")
    return best


def main() -> None:
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "loops")
        cc(["-O3", NATIVE, str(Path(__file__).with_name("loops.cpp")), "-o", str(program)])
        results = {loop: _measure(program, loop) for loop in LOOPS}
    rows = [
        [LOOPS[loop], *(f"{duration(seconds)}, {figure(memory)} MB" for _, seconds, memory in runs.values())]
        for loop, runs in results.items()
    ]
    print_table("Time and peak memory", ["Loop", *RUNS], rows)
    ours, whole = (results["pendulum"][name] for name in ("Checkpoints", "Whole tape"))
    targets = [
        Target("Runge-Kutta: peak memory", ours[2], 50, 40, " MB"),
        Target("Runge-Kutta: time against the whole tape's", ours[1] / whole[1], 2, 1),
    ]
    print_verdicts("Targets", targets)


if __name__ == "__main__":
    main()
