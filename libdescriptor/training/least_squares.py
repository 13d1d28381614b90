"""The least-squares problem of `fit`: solved at once where it is linear, and otherwise by trust regions."""

from __future__ import annotations

import numpy as np
import scipy.linalg
import scipy.optimize

from libdescriptor.errors import InputError, KernelError
from libdescriptor.support.arrays import Floats
from libdescriptor.training.residuals import Residuals
from libdescriptor.training.unknowns import Unknowns

_ROUNDING, _NOISE = 1e-13, 1e-16  # Of the labels, and of the longest column.
_SINGULAR = 1e-10  # Of columns of length 1.
_PROBE, _STRAIGHT = 0.01, 1e-8
_OFF_THE_BOUND = 1e-3
_TOLERANCES = {"ftol": 1e-7, "xtol": 1e-12, "gtol": 1e-14}


class LeastSquares:
    """`best` is always the best x so far. Unknowns that are not `active` have no say, and keep their values.

    With `offsets`, each element's zero of energy is free, wherever the unknowns can't set it themselves.
    """

    def __init__(self, residuals: Residuals, unknowns: Unknowns, offsets: bool) -> None:
        self._residuals, self._unknowns = residuals, unknowns
        self.best, self.evaluations, self.is_linear = unknowns.start, 0, False
        residuals.model.set_parameters(unknowns.flat(self.best))
        first = residuals.values()
        self._first_jacobian = self._slopes(self.best, np.ones(len(self.best), bool))
        self.active = self._have_a_say(self._first_jacobian)
        zeros = scipy.linalg.orth(residuals.compositions(), 1e-9) if offsets else np.empty((len(first), 0))

        # This triangle has the same products of columns as the whole, with far fewer rows.
        slopes = self._first_jacobian[:, self.active]
        self._lengths = np.linalg.norm(slopes, axis=0)
        triangle = np.linalg.qr(np.column_stack([slopes / self._lengths, zeros, first]), mode="r")
        matrix, shifts, errors = np.split(triangle, [len(self._lengths), -1], axis=1)
        if shifts.size and matrix.size:
            beyond = shifts - matrix @ np.linalg.lstsq(matrix, shifts, rcond=_SINGULAR)[0]
            _, sizes, turns = np.linalg.svd(beyond, full_matrices=False)
            zeros, shifts = (x @ turns[sizes > 1e-6].T for x in (zeros, shifts))
        self._zeros = zeros
        self._matrix, self._target = _without(shifts, matrix), -_without(shifts, errors[:, 0])
        self._first = _without(zeros, first)
        self._least = self._first @ self._first

    @property
    def has_offsets(self) -> bool:
        return bool(self._zeros.size)

    def solve(self, steps: int) -> bool:
        """Whether it converged within this many evaluations."""
        if self._is_straight() and self._solve_directly():
            self.is_linear = True
            return True
        while self._descend(steps - self.evaluations):
            # Stillinger–Weber's gamma, say, has no say until lambda has left 0.
            woken = self.active.copy()
            woken[~self.active] = self._have_a_say(self._slopes(self.best, ~self.active))
            if np.array_equal(woken, self.active):
                return True
            self.active = woken
        return False

    def _is_straight(self) -> bool:
        """Whether a random move of all the unknowns does just what the Jacobian says."""
        start, low, high = self._unknowns.start, self._unknowns.low, self._unknowns.high
        move = _PROBE * np.random.default_rng(0).uniform(0.5, 1, len(start)) * np.where(start, abs(start), 1)
        return self._is_as_foreseen(
            np.clip(start + np.where(high - start < start - low, -move, move), low, high)
        )

    def _is_as_foreseen(self, x: Floats) -> bool:
        change = _without(self._zeros, self._first_jacobian @ (x - self._unknowns.start))
        gap = np.linalg.norm(self._errors(x) - self._first - change)
        return bool(gap <= _STRAIGHT * np.linalg.norm(change) + _ROUNDING * self._residuals.scale)

    def _solve_directly(self) -> bool:
        unknowns, active, x = self._unknowns, self.active, self._unknowns.start.copy()
        low, high = ((end - x)[active] * self._lengths for end in (unknowns.low, unknowns.high))
        step = np.linalg.lstsq(self._matrix, self._target, rcond=_SINGULAR)[0]
        if ((step < low) | (step > high)).any():
            # The added rows hold still whatever the data leaves open.
            matrix = np.vstack([self._matrix, 10 * _SINGULAR * np.eye(len(step))])
            target = np.concatenate([self._target, np.zeros(len(step))])
            found = scipy.optimize.lsq_linear(
                matrix, target, (low, high), "bvls", 1e-14, max_iter=10 * len(step)
            )
            if not found.success:
                return False
            step = found.x
        x[active] += step / self._lengths
        self.best, self._least = unknowns.start, self._first @ self._first  # The probe moved idle ones too.
        return self._is_as_foreseen(self._snapped(x))

    def _descend(self, steps: int) -> bool:
        active, whole = self.active, np.where(self.active, self.best, self._unknowns.start)
        low, high, start = self._unknowns.low[active], self._unknowns.high[active], whole[active]

        def filled(x: Floats) -> Floats:
            found = whole.copy()
            found[active] = x
            return found

        # From a bound, the first trust region would be next to empty.
        margin = _OFF_THE_BOUND * np.minimum(np.where(start, abs(start), 1), high - low)
        inside = np.clip(start, low + margin, high - margin)
        if steps < 1:
            return False
        found = scipy.optimize.least_squares(
            lambda x: self._errors(filled(x)),
            inside if np.isfinite(self._errors(filled(inside))).all() else start,
            lambda x: _without(self._zeros, self._slopes(filled(x), active)),
            (low, high),
            x_scale="jac",
            max_nfev=steps,
            **_TOLERANCES,
        )
        self._errors(self._snapped(self.best), slack=1e-9)
        return bool(found.success)

    def _snapped(self, x: Floats) -> Floats:
        """A descent stops just short of a bound."""
        for end in (self._unknowns.low, self._unknowns.high):
            x = np.where(self.active & np.isclose(x, end, rtol=1e-8, atol=1e-9), end, x)
        return x

    def _errors(self, x: Floats, slack: float = 0.0) -> Floats:
        """Infinite where the model refuses x, which makes SciPy take a shorter step."""
        self.evaluations += 1
        try:
            if self._unknowns.allows(x):
                self._residuals.model.set_parameters(self._unknowns.flat(x))
                errors = _without(self._zeros, self._residuals.values())
                with np.errstate(over="ignore"):
                    cost = errors @ errors
                is_still = np.array_equal(x[~self.active], self._unknowns.start[~self.active])
                if is_still and cost <= self._least * (1 + slack):
                    self.best, self._least = x.copy(), cost
                if np.isfinite(cost):
                    return errors
        except (InputError, KernelError):
            pass
        return np.full(self._residuals.count, np.inf)

    def _slopes(self, x: Floats, chosen: np.ndarray) -> Floats:
        self._residuals.model.set_parameters(self._unknowns.flat(x))
        return self._residuals.jacobian(self._unknowns.directions[:, chosen])

    def _have_a_say(self, slopes: Floats) -> np.ndarray:
        """Symmetry leaves rounding noise in a column that is truly 0."""
        return np.linalg.norm(slopes, axis=0) > _NOISE * np.linalg.norm(self._first_jacobian, axis=0).max()


def _without(basis: Floats, array: Floats) -> Floats:
    return array - basis @ (basis.T @ array)
