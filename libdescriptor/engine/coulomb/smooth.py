"""The smooth part of Coulomb's law on one structure: compiled routines, joined by the chain rule."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from libdescriptor.cc.routines import routine
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.engine.coulomb.cloud import SPECTRUM_TERMS, cloud
from libdescriptor.engine.coulomb.modes import Modes
from libdescriptor.errors import KernelError
from libdescriptor.support.arrays import Floats

STRAIN = 9  # The entries with which every routine's input starts.


class _Stage:
    """A routine with its constant arguments, and with `size` outputs."""

    def __init__(self, source: KernelSource, name: str, constants: tuple[np.ndarray, ...], size: int) -> None:
        self.source, self.name, self.constants, self.size = source, name, constants, size

    def _run(self, modes: tuple[str, ...], *arrays: Floats) -> None:
        routine(self.source, self.name, modes)(*self.constants, *arrays)

    def value(self, x: Floats, out: Floats) -> Floats:
        """`out` holds zeros."""
        self._run((), x, out)
        return out

    def jvp(self, x: Floats, x_dot: Floats) -> Floats:
        self._run(("forward",), x, np.zeros(self.size), x_dot, out_dot := np.zeros(self.size))
        return out_dot

    def vjp(self, x: Floats, out_bar: Floats) -> Floats:
        """It may overwrite `out_bar`."""
        self._run(("reverse",), x, np.empty(self.size), x_bar := np.zeros(len(x)), out_bar)
        return x_bar

    def vjp_tangent(self, x: Floats, x_dot: Floats, out_bar: Floats, out_bar_dot: Floats) -> Floats:
        (x_bar, x_bar_dot), (out, out_dot) = np.zeros((2, len(x))), np.zeros((2, self.size))
        self._run(("reverse", "forward"), x, out, x_bar, out_bar, x_dot, out_dot, x_bar_dot, out_bar_dot)
        return x_bar_dot


class Smooth:
    """The energy as a function of `point`: the strain, the charges and the positions, in one flat array.

    With no `modes` it is the whole of a molecule's energy, summed directly.
    """

    def __init__(
        self, source: KernelSource, point: Floats, strength: float, modes: Modes | None, workers: int
    ) -> None:
        self._point, self._modes, self._workers = point, modes, workers
        sizes, setting = np.zeros(6, np.int64), np.zeros(15 + SPECTRUM_TERMS)
        sizes[0], setting[10] = (len(point) - STRAIN) // 4, strength
        if modes is None:
            self._energy = _Stage(source, "direct", (sizes, setting, setting), 1)
            return
        split, box = modes.split, modes.box
        sizes[1:] = box.periodic, modes.table.shape[1], *modes.grid
        shape = cloud(split.beta)
        setting[:10] = *np.ravel(box.vectors), box.width
        setting[11:15] = (
            shape.center / split.cutoff,
            (shape.beta / split.cutoff) ** 2,
            split.last**2,
            split.cutoff,
        )
        setting[15:] = shape.spectrum
        self._density = _Stage(source, modes.routine, (sizes, setting, modes.splines), modes.size)
        self._energy = _Stage(source, "reciprocal", (sizes, setting, modes.table), 1)

    @cached_property
    def gradient(self) -> Floats:
        if self._modes is None:
            return _checked(self._energy.vjp(self._point, np.ones(1)))
        outer = self._outer_gradient
        inner = self._density.vjp(self._point, self._modes.transposed(outer[STRAIN:], self._workers))
        inner[:STRAIN] += outer[:STRAIN]
        return _checked(inner)

    def gradient_tangent(self, direction: Floats) -> Floats:
        """The Hessian times a direction."""
        if self._modes is None:
            return _checked(self._energy.vjp_tangent(self._point, direction, np.ones(1), np.zeros(1)))
        change = self._modes.forward(self._density.jvp(self._point, direction), self._workers)
        moved = np.concatenate([direction[:STRAIN], change])
        outer = self._energy.vjp_tangent(self._spectrum, moved, np.ones(1), np.zeros(1))
        potential = self._potential.copy()
        potential_dot = self._modes.transposed(outer[STRAIN:], self._workers)
        inner = self._density.vjp_tangent(self._point, direction, potential, potential_dot)
        inner[:STRAIN] += outer[:STRAIN]
        return _checked(inner)

    @cached_property
    def _spectrum(self) -> Floats:
        assert self._modes is not None
        modes = self._modes.forward(
            self._density.value(self._point, self._modes.empty_density()), self._workers
        )
        return np.concatenate([self._point[:STRAIN], modes])

    @cached_property
    def _outer_gradient(self) -> Floats:
        return self._energy.vjp(self._spectrum, np.ones(1))

    @cached_property
    def _potential(self) -> Floats:
        assert self._modes is not None
        return self._modes.transposed(self._outer_gradient[STRAIN:], self._workers).copy()


def _checked(derivative: Floats) -> Floats:
    if not np.isfinite(derivative).all():
        raise KernelError("Coulomb's law gave a result that is not finite (NaN or infinity)", "value")
    return derivative
