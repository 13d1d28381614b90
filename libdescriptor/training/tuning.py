"""Fine-tuning a learned model, by L-BFGS on all the frames at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.errors import InputError, KernelError
from libdescriptor.support.arrays import Floats
from libdescriptor.training.curvature import InverseCurvature
from libdescriptor.training.frames import Frame
from libdescriptor.training.loss import predictions
from libdescriptor.training.residuals import Residuals
from libdescriptor.training.training import Settings
from libdescriptor.training.tunable import Tunable

_REMEMBERED = 30
_SHORTER, _TRIES, _SUFFICIENT = 0.3, 12, 1e-4
_NOISE = 1.15  # As in training.py.
_PERFECT = 1e-10  # A frame's loss, where the labels are the model's own but for a file's rounding.


class Tuning:
    """A fit that can stop after any epoch, which is one step. `state` then holds all that it needs to go on.

    The loss only falls, and `best` is never worse on the held-out frames than the model that it started from.
    """

    def __init__(
        self, calc: ModelCalculator, frames: Sequence[Frame], validation: Sequence[Frame], settings: Settings
    ) -> None:
        self._tunable, self._settings = Tunable(calc), settings
        model = self._model = self._tunable.model
        self._residuals = Residuals(model, frames, settings.weights)
        self._left = self._tunable.align(self._residuals)
        self.frames, self._validation = ([self._shifted(x) for x in part] for part in (frames, validation))
        self._typical_size = float(np.mean([len(frame.atoms) for frame in frames]))
        self._start = model.parameters.copy()
        self._first_loss, gradient = self._loss_and_gradient()

        # Weights that the frames say nothing of, such as other elements', keep their last bit.
        sizes, zeros = np.zeros(len(gradient)), list(self._tunable.zeros.values())
        for array in self._tunable.arrays:
            if len(own := np.setdiff1d(array[gradient[array] != 0], zeros)):
                sizes[own] = np.quantile(abs(self._start[own]), 0.9) or 1.0
        sizes[zeros] = gradient[zeros] != 0
        self._places = np.flatnonzero(sizes)
        self._sizes, count = sizes[self._places], len(self._places)
        self._first_held_out = self._held_out_loss()
        self.state: dict[str, Floats] = {
            "parameters": self._start[self._places],
            "best": self._start[self._places],
            "gradient": gradient[self._places],
            "loss": np.array(self._first_loss),
            "best_loss": np.array(self._first_held_out),
            **{name: np.zeros((_REMEMBERED, count)) for name in ("moves", "changes")},
            **{name: np.zeros(()) for name in ("epoch", "remembered")},
        }

    @property
    def epoch(self) -> int:
        return int(self.state["epoch"])

    @property
    def has_failed(self) -> bool:
        """Whether there was something to learn, and the held-out frames refused all of it."""
        is_start = np.array_equal(self.state["best"], self._start[self._places])
        return is_start and self._first_loss > _PERFECT * len(self.frames)

    def advance(self, pause: Callable[[], bool]) -> None:
        """Complete the next epoch, or all that are left where no step lowers the loss any more."""
        state = self.state
        if self.epoch >= self._settings.epochs:
            return
        if state["loss"] > _PERFECT * len(self.frames) and len(self._places) and self._step():
            loss, least = self._held_out_loss(), float(state["best_loss"])
            if loss <= min(_NOISE * least, self._first_held_out):
                state["best_loss"][...], state["best"][:] = min(loss, least), state["parameters"]
        elif state["remembered"]:
            state["remembered"][...] = 0
        else:
            state["epoch"][...] = self._settings.epochs - 1
        state["epoch"] += 1

    def best_model(self) -> Any:
        return self._tunable.calculator(self._flat(self.state["best"]))

    def doubts(self) -> Iterator[str]:
        """What a user must know of the result."""
        if self._left:
            listed = " and ".join(
                f"{offset:.4f} eV for each {symbol}" for symbol, offset in self._left.items()
            )
            yield f"this model can't hold each element's zero of energy. For the labels', add {listed}."
        if self.has_failed:
            yield "no step made the model better on the held-out frames: only its zeros of energy have moved."

    def _step(self) -> bool:
        state, length = self.state, 1.0
        direction = self._direction()
        slope = direction @ state["gradient"]
        for _ in range(_TRIES if slope < 0 else 0):
            try:
                self._model.set_parameters(self._flat(tried := state["parameters"] + length * direction))
                loss, gradient = self._loss_and_gradient()
            except (InputError, KernelError):  # A step so long that the model overflows.
                loss = np.inf
            if loss < state["loss"] + _SUFFICIENT * length * slope:
                move, change = length * direction, gradient[self._places] - state["gradient"]
                if move @ change > 1e-8 * abs(length * slope):
                    slot = int(state["remembered"]) % _REMEMBERED
                    state["moves"][slot], state["changes"][slot] = move, change
                    state["remembered"] += 1
                state["parameters"][:], state["gradient"][:] = tried, gradient[self._places]
                state["loss"][...] = loss
                return True
            length *= _SHORTER
        return False

    def _direction(self) -> Floats:
        """Nocedal's two loops."""
        state, count = self.state, int(self.state["remembered"])
        slots = [i % _REMEMBERED for i in range(max(0, count - _REMEMBERED), count)]
        pairs = [(state["moves"][i], state["changes"][i]) for i in slots]
        direction, shares = -state["gradient"], []
        for move, change in reversed(pairs):
            shares.append(move @ direction / (move @ change))
            direction -= shares[-1] * change
        direction = self._inverse(direction)
        for move, change in pairs[-1:]:
            direction *= move @ change / (change @ self._inverse(change))
        for (move, change), share in zip(pairs, reversed(shares), strict=True):
            direction += (share - change @ direction / (move @ change)) * move
        return direction

    @cached_property
    def _inverse(self) -> InverseCurvature:
        # This firmness keeps a step's change in a weight below the size of its array's larger ones.
        self._model.set_parameters(self._start)
        firmness = self._first_loss / self._sizes**2
        return InverseCurvature(self._residuals, self._places, firmness, self._settings.seed)

    def _flat(self, own: Floats) -> Floats:
        flat = self._start.copy()
        flat[self._places] = own
        return flat

    def _loss_and_gradient(self) -> tuple[float, Floats]:
        loss, gradient = 0.0, np.zeros(len(self._start))
        for part in predictions(self._model, self.frames):
            loss += part.loss(self._settings.weights, self._typical_size)
            gradient += part.gradient(self._settings.weights, self._typical_size)
        return loss, gradient

    def _held_out_loss(self) -> float:
        """With no such frames it is always 0, and the latest model counts as the best."""
        parts = list(predictions(self._model, self._validation))
        count = sum(frame.forces.size for frame in self._validation if frame.forces is not None)
        squares = sum(np.sum(part.force_errors**2) for part in parts)
        self.summary = f"held out: {np.sqrt(squares / count):.3f} eV/Å" if count else ""
        return sum(part.loss(self._settings.weights, self._typical_size) for part in parts)

    def _shifted(self, frame: Frame) -> Frame:
        if frame.energy is None or not self._left:
            return frame
        return frame._replace(energy=frame.energy - sum(self._left.get(x, 0.0) for x in frame.atoms.symbols))
