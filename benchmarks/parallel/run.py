"""Building each program, running it, and the verdicts."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.common.report import Target, duration, figure, print_table, print_verdicts
from libdescriptor.cc.driver import cc

# Each program's sizes. The function and its gradient get the same flags.
PROGRAMS = {"hydro": (256, 20), "docking": (938, 26, 512)}
FLAGS = ("-O3", "-march=native", "-fno-math-errno")
ALGEBRA = ("dgemm", "dgesv", "dpotrf and dpotrs")  # As in algebra.cpp.
IDIOMS = {  # As in idioms.cpp.
    "swapped buffers": (256**2, 20),
    "structs": (256**2, 20),
    "viscosity": (256**2, 20),
    "cutoff": (12_000, 1000),
}
WORKERS = ("threads", "ranks", "serial", "idioms", "blas")
PASSES = 5  # Over all programs, as a spell of noise may outlast one.


class Times(NamedTuple):
    function: float
    gradient: float


def build(name: str, output: Path, *flags: str) -> Path:
    cc([str(Path(__file__).with_name(f"{name}.cpp")), *FLAGS, *flags, "-o", str(output)])
    return output


def measure(command: Sequence[object]) -> dict[int, Times]:
    """By the count of workers, as harness.hpp prints them."""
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


def on_ranks(name: str, output: Path) -> list[object]:
    """The command, with the MPI that is first on the path."""
    if not (shutil.which("mpicc") and shutil.which("mpiexec")):
        raise SystemExit(
            "this needs mpicc and mpiexec: run `apt install mpich libmpich-dev`, or see --workers"
        )
    shown = subprocess.run(["mpicc", "-show"], capture_output=True, text=True, check=True).stdout.split()
    flags = [word for word in shown if word.startswith("-")]
    return ["mpiexec", "-n", 2, build(name, output, "-DWITH_MPI", "-fopenmp-simd", *flags)]


def program(name: str, workers: str, folder: Path) -> list[object]:
    """The command, less its arguments."""
    output = folder / f"{name}.{workers}"
    if workers == "ranks":
        return on_ranks(name, output)
    return [build(name, output, "-fopenmp" if workers == "threads" else "-fopenmp-simd")]


def best(runs: Sequence[dict[int, Times]]) -> dict[int, Times]:
    return {count: Times(*map(min, zip(*(x[count] for x in runs), strict=True))) for count in runs[0]}


def run(options: argparse.Namespace, folder: Path) -> None:
    commands = {
        (name, workers): [*program(name, workers, folder), *PROGRAMS[name], options.rounds]
        for name in options.only
        for workers in options.workers
        if workers not in ("idioms", "blas")
    }
    if "idioms" in options.workers:
        idioms = build("idioms", folder / "idioms", "-fopenmp")
        for position, (name, sizes) in enumerate(IDIOMS.items()):
            commands[name, "threads"] = [idioms, position, *sizes, options.rounds]
    passes = [{key: measure(command) for key, command in commands.items()} for _ in range(PASSES)]
    results = {key: best([each[key] for each in passes]) for key in commands}
    found = [
        each
        for (name, workers), times in results.items()
        if workers != "serial" and name in PROGRAMS
        for each in targets(name, times, workers)
    ]
    if "blas" in options.workers:
        algebra = build("algebra", folder / "algebra", "-DWITH_BLAS", "-lopenblas")
        for position, name in enumerate(ALGEBRA):
            results[f"{name}, n = 1,000", "threads"] = measure([algebra, position, 1000, options.rounds])
        function, gradient = results["dgemm, n = 1,000", "threads"][1]
        found.append(Target("dgemm: gradient over function, one thread", gradient / function, 3.5, 3))
    rows = [
        (f"{name}, {workers}: {count}", *map(duration, pair), f"{figure(pair.gradient / pair.function)}×")
        for (name, workers), times in results.items()
        for count, pair in times.items()
    ]
    print_table("Times", ("Program", "Function", "Gradient", "Ratio"), rows)
    print_verdicts("Verdicts", found)
