"""Timing that stands up to a busy machine: rivals take turns, and each keeps its best round."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

# Does its job this many times, and returns the seconds that took. It may leave its set-up out.
Timer = Callable[[int], float]
Name = TypeVar("Name")


def repeated(call: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> Timer:
    def timer(count: int) -> float:
        start = clock()
        for _ in range(count):
            call()
        return clock() - start

    return timer


def interleave(timers: Mapping[Name, Timer], rounds: int = 9, seconds: float = 0.03) -> dict[Name, float]:
    """Seconds per call, in each timer's best round. A round lasts about `seconds`, or one call.

    Compare only times from one such call: they met the same clock speeds and the same other load.
    """
    counts = {name: _calibrate(timer, seconds) for name, timer in timers.items()}
    best = dict.fromkeys(timers, math.inf)
    gc.disable()
    try:
        for _ in range(rounds):
            for name, timer in timers.items():
                if counts[name] > 1:
                    timer(1)  # The previous rival has emptied the caches.
                best[name] = min(best[name], timer(counts[name]) / counts[name])
    finally:
        gc.enable()
    return best


def _calibrate(timer: Timer, seconds: float) -> int:
    timer(1)  # The first call may compile, or build a neighbour list.
    count = 1
    while (taken := timer(count)) < seconds / 4:
        count *= 4
    return max(1, round(count * seconds / taken))
