"""What our integrators add to ASE's: the steps between two observers run in the runtime."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import ase
import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCom
from ase.md.md import MolecularDynamics

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.dynamics.progress import Progress
from libdescriptor.dynamics.records import HeatFluxRecord, Sampling
from libdescriptor.engine.motion import Run, Stretch
from libdescriptor.errors import InputError, KernelError
from libdescriptor.support.arrays import Floats
from libdescriptor.support.methods import inherits

_SECONDS_AT_A_TIME = 0.25  # Between two looks at the progress. Where they fall changes no result.
_SECONDS_ON_A_DEVICE = 2.0  # There each look costs a copy of all the atoms.
_UNWATCHED = contextlib.nullcontext()
_ATOMS_METHODS = ("get_forces", "get_stress", "set_positions", "set_momenta")


class Integrator(MolecularDynamics):
    """Comes before one of ASE's classes among the bases, and shares its state, so either can take a step."""

    nsteps: int
    stop_when_lost = True  # Whether an atom very far from a trained model's data ends a run in an error.
    _at_a_time = 16  # Steps.

    def step(self, *forces: Any, **named: Any) -> Any:
        """One step, which as in ASE calls no observer and isn't counted."""
        if any(given is not None for given in (*forces, *named.values())) or not self._is_compiled():
            return self._whole(lambda: self._step_of_ase(*forces, **named), 0)
        self._compiled_steps(1, counted=False)
        return self.atoms.get_forces(md=True)

    def run(self, steps: int = 50) -> bool:
        if not inherits(self, Integrator, ["irun"]):
            return super().run(steps)
        self._begin(steps)
        with Progress(self) as progress:
            while self.nsteps < self.max_steps:
                before, start = self.nsteps, time.perf_counter()
                self._advance(min(self._at_a_time, self._steps_unobserved()))
                pace = (self.nsteps - before) / (time.perf_counter() - start + 1e-9)
                self._at_a_time = math.ceil(pace * self._seconds_at_a_time())
                progress.update()
                self._observe()
        return bool(self.nsteps == self.max_steps)

    def irun(self, steps: int = 50) -> Iterator[bool]:
        """Like `run`, but yields at the start and after every step."""
        self._begin(steps)
        yield self.nsteps == self.max_steps
        while self.nsteps < self.max_steps:
            self._advance(1)
            self._observe()
            yield self.nsteps == self.max_steps

    def record_heat_flux(self, interval: int = 1, convective: bool = True) -> HeatFluxRecord:
        """Sample `calc.get_heat_flux` in the runtime, at the steps that `interval` divides."""
        self.attach(record := HeatFluxRecord(self, interval, convective), record.interval)
        return record

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_run"}

    @cached_property
    def _run(self) -> Run:
        return Run()

    def _begin(self, steps: int) -> None:
        """ASE's own, since its releases differ in what a restart writes."""
        next(super().irun(steps))
        if self.nsteps == 0 and ase.__version__.startswith("3.22."):  # It yields before its observers.
            self._observe()

    def _seconds_at_a_time(self) -> float:
        calc = getattr(self.atoms, "calc", None)
        is_on_device = isinstance(calc, ModelCalculator) and calc.device != "cpu"
        return _SECONDS_ON_A_DEVICE if is_on_device else _SECONDS_AT_A_TIME

    def _observe(self) -> None:
        self.log()
        self.call_observers()

    def _steps_unobserved(self) -> int:
        """How many can be taken before Python has something to do."""
        if not inherits(self, Integrator, ("log", "call_observers")):
            return 1
        now, count = self.nsteps, self.max_steps - self.nsteps
        for function, interval, *_ in self.observers:
            if isinstance(function, HeatFluxRecord) and function.is_served():
                continue
            if interval != interval // 1:  # Only some of its multiples are steps.
                return 1
            if interval > 0:
                count = min(count, interval - now % interval)
            elif -interval > now:
                count = min(count, -interval - now)
        return math.ceil(count)

    def _advance(self, most: int) -> None:
        """Take at least one step, and count them."""
        if inherits(self, Integrator, ["step"]) and self._is_compiled():
            self._compiled_steps(most, counted=True)
        else:
            self._whole(self.step, 1)
            self.atoms.get_forces()

    def _is_compiled(self) -> bool:
        atoms = self.atoms
        return (
            isinstance(atoms, Atoms)
            and isinstance(atoms.calc, ModelCalculator)
            and atoms.calc.can_advance()
            and len(atoms) > 1
            and inherits(atoms, Atoms, _ATOMS_METHODS)
            and all(type(constraint) in (FixAtoms, FixCom) for constraint in atoms.constraints)
        )

    def _compiled_steps(self, count: int, counted: bool) -> None:
        atoms, run, start = self.atoms, self._run, self._run.steps
        if not math.isfinite(self.dt):
            raise InputError(f"the time step must be finite, not {self.dt}")
        if "momenta" not in atoms.arrays:
            atoms.set_momenta(np.zeros((len(atoms), 3)))
        for name in ("positions", "momenta"):
            atoms.arrays[name] = in_place(atoms.arrays[name])
        atoms.cell.array = in_place(atoms.cell.array)
        sampling = Sampling(self.observers if counted and atoms.calc.can_sample() else (), self.nsteps, count)

        def remaining() -> Stretch:
            done = run.steps - start
            return Stretch(
                count - done,
                self.dt,
                atoms.arrays["positions"],
                atoms.arrays["momenta"],
                atoms.cell.array,
                atoms.numbers,
                atoms.pbc,
                self._masses(),
                [each.index if type(each) is FixAtoms else None for each in atoms.constraints],
                sampling.after(done),
                **self._surroundings(count - done),
            )

        try:
            with self._watching():
                atoms.calc.advance(atoms, run, remaining)
        except (InputError, KernelError) as error:
            # The message may speak of positions that the atoms never get.
            raise error.at(f"in step {self.nsteps + run.steps - start + 1}") from None
        finally:
            # This line makes no call, so Ctrl-C can't come between the atoms' step and its count.
            self.nsteps += (run.steps - start) * counted
            sampling.keep(self.nsteps)

    def _whole(self, step: Callable[[], Any], counted: int) -> Any:
        """Take a step in Python, or none of it."""
        count, saved = self.nsteps, [array.copy() for array in self._state()]
        try:
            with self._watching():
                result = step()
            self.nsteps += counted
        except BaseException as error:
            self.nsteps = count
            for array, before in zip(self._state(), saved, strict=True):
                if array.shape == before.shape:
                    array[...] = before
            if counted and isinstance(error, KernelError) and error.kind == "extrapolation":
                raise error.at(f"in step {count + 1}") from None
            raise
        return result

    def _watching(self) -> contextlib.AbstractContextManager[Any]:
        if not (self.stop_when_lost and (watched := _watched(getattr(self.atoms, "calc", None)))):
            return _UNWATCHED
        stack = contextlib.ExitStack()
        for calc in watched:
            stack.enter_context(calc.stopping_when_lost())
        return stack

    def _step_of_ase(self, *forces: Any, **named: Any) -> Any:
        return super().step(*forces, **named)

    def _state(self) -> list[Floats]:
        """The arrays that a step changes."""
        if not isinstance(atoms := self.atoms, Atoms):
            return []
        return [atoms.positions, atoms.cell.array, atoms.arrays.get("momenta", np.empty(0))]

    def _masses(self) -> Floats:
        if len(self.masses) != len(self.atoms):
            raise InputError(f"this integrator was made for {len(self.masses)} atoms: make a new one")
        return self.masses

    def _surroundings(self, steps: int) -> dict[str, Any]:
        """The further fields of a `Stretch`."""
        return {}


def _watched(calc: Any) -> list[ModelCalculator]:
    """What can tell that it is lost: the calculator itself, or parts of such as ASE's `SumCalculator`."""
    if isinstance(calc, ModelCalculator):
        return [calc] if calc.is_watched() else []
    return [own for part in getattr(getattr(calc, "mixer", calc), "calcs", ()) for own in _watched(part)]


def in_place(array: Any) -> Floats:
    """The array itself if the runtime can write to it, and otherwise a copy."""
    if type(array) is np.ndarray and array.dtype == np.float64 and array.flags.carray:
        return array
    return np.array(array, np.float64, order="C")
