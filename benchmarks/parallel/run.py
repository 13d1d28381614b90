"""Building each program, running it, and the verdicts."""

from __future__ import annotations

import argparse
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.common.report import Target, duration, print_table, print_verdicts
from libdescriptor.cc.driver import cc

# Each program's sizes. The function and its gradient get the same flags.
PROGRAMS = {"hydro": (256, 20), "docking": (938, 26, 512)}
FLAGS = ("-O3", "-march=native", "-fno-math-errno", "-fopenmp")


class Times(NamedTuple):
    function: float
    gradient: float


def build(name: str, output: Path, *flags: str) -> Path:
    cc([str(Path(__file__).with_name(f"{name}.cpp")), *FLAGS, *flags, "-o", str(output)])
    return output


def measure(command: Sequence[object]) -> dict[int, Times]:
    """By the count of threads, as harness.hpp prints them."""
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "KMP_"))}
    printed = subprocess.run(
        list(map(str, command)), env=plain, stdout=subprocess.PIPE, text=True, check=True
    )
    times = {}
    for count, function, gradient, error in map(str.split, printed.stdout.splitlines()):
        if not float(error) <= 1e-6:
            raise SystemExit(f"{command[0]}: the gradient differs from finite differences by {error}")
        times[int(count)] = Times(float(function), float(gradient))
    return times


def targets(name: str, times: dict[int, Times], workers: str) -> Iterator[Target]:
    yield Target(
        f"{name}: gradient over function, two {workers}", times[2].gradient / times[2].function, 4, 2.5
    )
    yield Target(
        f"{name}: gradient on two {workers}, against one", times[1].gradient / times[2].gradient, 1.6, 1.9
    )


def run(options: argparse.Namespace, folder: Path) -> None:
    results = {
        (name, "threads"): measure([build(name, folder / name), *PROGRAMS[name], options.rounds])
        for name in options.only
    }
    rows = [
        (f"{name}, {workers}: {count}", *map(duration, pair))
        for (name, workers), times in results.items()
        for count, pair in times.items()
    ]
    print_table("Times", ("Program", "Function", "Gradient"), rows)
    found = [each for (name, workers), times in results.items() for each in targets(name, times, workers)]
    print_verdicts("Verdicts", found)
