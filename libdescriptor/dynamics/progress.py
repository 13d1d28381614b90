"""The progress of a long run, on a terminal."""

from __future__ import annotations

import contextlib
import sys
import time
from typing import Any

from ase import units
from ase.md.logger import MDLogger
from ase.md.md import MolecularDynamics
from ase.parallel import world

DELAY = 2.0  # Seconds. A shorter run shows nothing.


class Progress(contextlib.ExitStack):
    """A bar that is gone when the run ends. A log on the terminal takes its place."""

    def __init__(self, dynamics: MolecularDynamics) -> None:
        super().__init__()
        self._dynamics, self._first, self._due = dynamics, dynamics.nsteps, time.monotonic() + DELAY
        self._bar: Any = None
        logs = (function.logfile for function, *_ in dynamics.observers if isinstance(function, MDLogger))
        self._wanted = _is_terminal(sys.stderr) and world.rank == 0 and not any(map(_is_terminal, logs))

    def update(self) -> None:
        if not self._wanted or (now := time.monotonic()) < self._due:
            return
        self._due, dynamics = now + 0.2, self._dynamics
        done = dynamics.nsteps - self._first
        if self._bar is None:
            from tqdm import tqdm
            from tqdm.contrib import DummyTqdmFile

            name, total = type(dynamics).__name__, dynamics.max_steps - self._first
            self._bar = self.enter_context(tqdm(None, name, total, False, initial=done, unit=" steps"))
            if _is_terminal(sys.stdout):  # What observers print then goes above the bar.
                self.enter_context(contextlib.redirect_stdout(DummyTqdmFile(sys.stdout)))
        picoseconds = dynamics.get_time() / (1000 * units.fs)
        self._bar.set_postfix_str(
            f"{picoseconds:.1f} ps, {dynamics.atoms.get_temperature():.0f} K", refresh=False
        )
        self._bar.update(done - self._bar.n)


def _is_terminal(file: Any) -> bool:
    return hasattr(file, "isatty") and not getattr(file, "closed", False) and file.isatty()
