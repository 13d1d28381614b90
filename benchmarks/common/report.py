"""Markdown tables of times and of verdicts, and log-scale bar charts."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common.peers import require

IMAGES = Path(__file__).resolve().parents[2] / "docs" / "images"


@dataclass(frozen=True)
class Target:
    """A measured value, the least that we accept, and what we aim for. Better is from floor to goal."""

    measure: str
    value: float
    floor: float
    goal: float
    unit: str = "×"

    @property
    def verdict(self) -> str:
        better = 1 if self.goal > self.floor else -1
        if better * self.value >= better * self.goal:
            return "goal met"
        return "floor met" if better * self.value >= better * self.floor else "MISSES THE FLOOR"


def figure(value: float) -> str:
    """Three significant digits, with no exponent for large numbers."""
    return f"{float(f'{value:.3g}'):,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 0.01 else (1e6, "µs")
    return f"{figure(seconds * scale)} {unit}"


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is text, and the others are aligned as numbers."""
    body = [header, *rows]
    first, *widths = (max(3, *map(len, column)) for column in zip(*body, strict=True))
    body.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    print(f"\n{title}\n")
    for name, *cells in body:
        print("|", " | ".join([name.ljust(first), *map(str.rjust, cells, widths)]), "|", flush=True)


def print_times(title: str, times: Mapping[str, float], reference: str) -> None:
    rows = [(name, duration(time), f"{figure(time / times[reference])}×") for name, time in times.items()]
    print_table(title, ("Code", "Time", "Ratio"), rows)


def print_verdicts(title: str, targets: Iterable[Target]) -> None:
    rows = [
        (each.measure, *(figure(x) + each.unit for x in (each.value, each.floor, each.goal)), each.verdict)
        for each in targets
    ]
    print_table(title, ("Measure", "Measured", "Floor", "Goal", "Verdict"), rows)


def bar_chart(
    path: Path, title: str, panels: Mapping[str, Mapping[str, float]], ours: Collection[str]
) -> None:
    """Draw seconds on a log scale, fastest first, with one panel under another. `ours` stand out."""
    bars = [len(times) for times in panels.values()]
    size = (9, 0.9 + 0.55 * len(bars) + 0.27 * sum(bars))
    chart = require("matplotlib.figure", "matplotlib").Figure(figsize=size, dpi=110, layout="constrained")
    grid = chart.subplots(len(bars), 1, sharex=True, squeeze=False, height_ratios=bars)[:, 0]
    every = [time * 1e6 for times in panels.values() for time in times.values()]
    for axes, (heading, times) in zip(grid, panels.items(), strict=True):
        names = sorted(times, key=times.__getitem__, reverse=True)
        colours = ["#d9590b" if name in ours else "#8a99a8" for name in names]
        drawn = axes.barh(names, [times[name] * 1e6 for name in names], color=colours, log=True)
        axes.bar_label(drawn, [duration(times[name]) for name in names], padding=3, fontsize=9)
        axes.set_title(heading, loc="left", fontsize=10, fontweight="bold")
        axes.set_xlim(min(every) / 3, max(every) * 4)
        axes.set_ylim(-0.6, len(names) - 0.4)
        axes.set_axisbelow(True)
        axes.grid(axis="x", color="#e3e6e9")
        axes.tick_params(axis="y", length=0, labelsize=9)
        axes.spines[["top", "right"]].set_visible(False)
    grid[-1].set_xlabel(f"µs, on a log scale: shorter is faster ({machine()})")
    chart.suptitle(title)
    path.parent.mkdir(parents=True, exist_ok=True)
    chart.savefig(path)
    print(f"\nWrote {path}")
