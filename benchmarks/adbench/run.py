"""Checking each gradient, timing it, and the verdicts."""

from __future__ import annotations

import argparse
import contextlib
import tempfile
from pathlib import Path
from statistics import geometric_mean

import llvmlite.binding as llvm
import numpy as np

from benchmarks.adbench.ours import Ours, added_build_time
from benchmarks.common.peers import enzyme_python, optional
from benchmarks.common.report import Target, duration, figure, print_table, print_verdicts
from benchmarks.common.timing import interleave, repeated
from benchmarks.common.worker import Worker


def require_agreement(title: str, rival: str, ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> None:
    error = np.max(np.abs(ours - theirs)) / np.max(np.abs(theirs))
    if not error <= tolerance:
        raise SystemExit(f"{title}: our gradient differs from {rival} by {error:.1e}")


def _check_by_differences(ours: Ours) -> None:
    first, step = ours.x.copy(), 1e-6
    directions = np.random.default_rng(1).normal(size=(3, len(first)))
    slopes = []
    for direction in directions:
        ends = []
        for sign in (1, -1):
            ours.x[:] = first + sign * step * direction
            ends.append(ours.value())
        slopes.append((ends[0] - ends[1]) / (2 * step))
    ours.x[:] = first
    require_agreement(ours.title, "finite differences", directions @ ours.gradient(), np.array(slopes), 1e-6)


def _measure(name: str, folder: Path, worker: Worker | None, before: bool) -> tuple[str, dict[str, float]]:
    ours = Ours(name, folder)
    _check_by_differences(ours)
    timers = {"function": repeated(ours.value), "ours": repeated(ours.gradient)}
    if worker is not None:
        rival = worker.create("benchmarks.adbench.enzyme:Rival", name, llvm.get_host_cpu_name())
        require_agreement(ours.title, "Enzyme's", ours.gradient(), rival.gradient(), 1e-10)
        timers["Enzyme"] = rival.timer
    if before:
        raw = Ours(name, folder, optimise_first=False)
        require_agreement(
            ours.title, "the one made before optimising", ours.gradient(), raw.gradient(), 1e-10
        )
        timers["before"] = repeated(raw.gradient)
    return ours.title, interleave(timers, rounds=15)


def run(options: argparse.Namespace) -> None:
    with contextlib.ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        worker = None
        if options.enzyme:
            with optional():
                worker = stack.enter_context(Worker(enzyme_python()))
        results = dict(_measure(name, folder.absolute(), worker, not options.quick) for name in options.only)
        build = None if options.quick else added_build_time(folder)

    columns = {"function": "Function", "ours": "Our gradient", "Enzyme": "Enzyme's"}
    columns["before"] = "Ours, made before optimising"
    shown = [key for key in columns if key in next(iter(results.values()))]
    rows = [[title, *(duration(times[key]) for key in shown)] for title, times in results.items()]
    print_table("Times", ["Objective", *(columns[key] for key in shown)], rows)

    def mean(top: str, bottom: str) -> float:
        return geometric_mean(times[top] / times[bottom] for times in results.values())

    if "before" in shown:
        gain = figure(mean("before", "ours"))
        print(f"\nOptimising first makes gradients {gain} times as fast (geometric mean).")
    targets = [
        Target(f"{title}: gradient against function", times["ours"] / times["function"], 6, 3)
        for title, times in results.items()
    ]
    if worker is not None:
        targets.append(Target("Gradient against Enzyme's, geometric mean", mean("ours", "Enzyme"), 1.3, 0.7))
    if build is not None:
        targets.append(Target(f"Time added to the build of {build[0]} lines", build[1], 10, 2, " s"))
    print_verdicts("Targets", targets)
