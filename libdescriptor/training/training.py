"""Fitting a `NeuralPotential`, and its descriptor's weights, with gradients that the compiler generates."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from libdescriptor.calculators.neural import NeuralPotential
from libdescriptor.engine.neighbors import MAX_NEIGHBORS
from libdescriptor.support.arrays import Floats
from libdescriptor.training.anchors import Anchors
from libdescriptor.training.blocks import common_blocks, is_shared, own_blocks, trained_names
from libdescriptor.training.frames import Frame, heaviest
from libdescriptor.training.loss import Prediction, Weights, batches, predictions
from libdescriptor.training.optimizer import Block, Optimizer
from libdescriptor.training.scouts import Scouts

_WARM_UP_STEPS = 100
_OWN_RATE = 0.3  # An element's departure from the common weights learns at this share of their rate.
_LONGEST_STEP = 3.0  # A gradient is cut to this many times the recent ones' length.
_AVERAGED_STEPS = 200
# A few held-out frames give a noisy loss. A later model wins unless its loss is this much above the least.
_NOISE = 1.15


class Settings(NamedTuple):
    epochs: int
    batch_atoms: int
    learning_rate: float
    weights: Weights
    seed: int


def held_out(frames: Sequence[Frame], share: float, seed: int) -> tuple[list[Frame], list[Frame]]:
    """Frames to fit and frames to validate on. Rare sorts stay with the former, which can't do without."""
    sorts: dict[tuple[Any, ...], list[int]] = {}
    for index in np.random.default_rng([seed, 0]).permutation(len(frames)):
        numbers = frames[index].atoms.numbers
        sorts.setdefault((len(numbers), *np.unique(numbers)), []).append(int(index))
    spare = {index for indices in sorts.values() for index in indices[3:]}
    order = [index for index in np.random.default_rng([seed, 3]).permutation(len(frames)) if index in spare]
    chosen = set(order[: math.ceil(share * len(frames))])
    return [f for i, f in enumerate(frames) if i not in chosen], [frames[i] for i in sorted(chosen)]


class Training:
    """A fit that can stop after any step. `state` then holds all that it needs to go on, bit for bit.

    What is judged, and kept as `best`, is a running average of the parameters, which is free of the steps'
    noise. With no frames to validate on, the latest average counts as the best.

    With an embedding, the elements have `common` weights, and `parameters` holds their departures.
    """

    def __init__(
        self,
        model: NeuralPotential,
        frames: Sequence[Frame],
        validation: Sequence[Frame],
        settings: Settings,
        anchors: Anchors,
    ) -> None:
        self._potential, self._frames, self._validation, self._settings = model, frames, validation, settings
        self._anchors, self._scouts = anchors, Scouts(anchors.molecules, frames, settings.seed)
        descriptor = model.descriptor
        self._model = model.fitting_model(trained_names(descriptor))
        if self._model.max_neighbors < MAX_NEIGHBORS:  # The user's limit is not for made-up frames.
            for _ in predictions(self._model, [*frames, *validation]):
                pass
            self._model.max_neighbors = MAX_NEIGHBORS
        self._typical_size = float(np.mean([len(frame.atoms) for frame in frames]))
        self._places, common = np.zeros((1, 0), int), list[Block]()
        if is_shared(descriptor):
            self._places, common = common_blocks(model, self._model.named)
        self._optimizer = Optimizer(list(own_blocks(model, self._model.named)))
        self._common_optimizer = Optimizer(common)
        self.state: dict[str, Floats] = {
            **{name: self._model.parameters.copy() for name in ("parameters", "average", "best")},
            **{name: np.zeros(()) for name in ("epoch", "batch", "gradient_length")},
            "best_loss": np.array(np.inf),
            **self._optimizer.state,
            **{f"scouts.{name}": x for name, x in self._scouts.state.items()},
        }
        if common:
            self.state["common"] = self.state["parameters"][self._places].mean(axis=0)
            self.state["parameters"][self._places] -= self.state["common"]
            self.state |= {f"common.{name}": x for name, x in self._common_optimizer.state.items()}
        self.summary = ""  # Of the last validation.

    @property
    def epoch(self) -> int:
        """How many are complete."""
        return int(self.state["epoch"])

    def steps(self) -> Iterator[None]:
        """Train, pausing after each step."""
        state, settings = self.state, self._settings
        while self.epoch < settings.epochs:
            order = np.random.default_rng([settings.seed, 2, self.epoch]).permutation(len(self._frames))
            # Cutting at half a frame short makes the mean batch, not the least, as large as asked.
            groups = list(
                batches((self._frames[i] for i in order), settings.batch_atoms - self._typical_size / 2)
            )
            for index in range(int(state["batch"]), len(groups)):
                self._step(groups[index], (self.epoch + index / len(groups)) / settings.epochs)
                state["batch"] += 1
                if index + 1 < len(groups):
                    yield
            self._judge()
            state["epoch"] += 1
            state["batch"][...] = 0
            yield

    def _judge(self) -> None:
        """Keep the present average if it is the best so far."""
        state = self.state
        self._model.set_parameters(state["average"])
        loss, squares = 0.0, np.zeros(2)
        for part in predictions(self._model, self._validation):
            loss += part.loss(self._settings.weights, self._typical_size)
            squares += np.sum(part.energy_errors**2), np.sum(part.force_errors**2)
        if self._validation:
            energies = sum(frame.energy is not None for frame in self._validation)
            components = sum(frame.forces.size for frame in self._validation if frame.forces is not None)
            energy, forces = np.sqrt(squares / np.maximum([energies, components], 1))
            self.summary = f"one member, held out: {1e3 * energy:.1f} meV/atom, {forces:.3f} eV/Å"
        if loss <= _NOISE * state["best_loss"]:
            state["best_loss"][...], state["best"][:] = min(loss, float(state["best_loss"])), state["average"]

    def best_model(self) -> NeuralPotential:
        flat = self.state["best"] if np.isfinite(self.state["best_loss"]) else self.state["average"]
        return self._potential.with_flat(flat)

    def _step(self, frames: Sequence[Frame], progress: float) -> None:
        state, settings = self.state, self._settings
        self._model.set_parameters(self._whole())
        # Forces hold most of the information, so they shape the model first.
        weights = settings.weights._replace(energy=settings.weights.energy * (0.1 + 0.9 * progress))
        done = int(state["steps"])
        batch = [*frames, *self._anchors.beside(frames, done), *self._scouts.beside(self._model, done)]
        gradient = Prediction(self._model, batch).gradient(weights, self._typical_size)

        # A gradient that is long because its frames weigh much is no accident, and must not be cut.
        length = float(np.linalg.norm(gradient) / np.mean([heaviest(frame) for frame in frames]))
        recent = float(state["gradient_length"]) or length
        if length > _LONGEST_STEP * recent:
            gradient *= _LONGEST_STEP * recent / length
        state["gradient_length"][...] = 0.98 * recent + 0.02 * min(length, _LONGEST_STEP * recent)

        steps = done + 1
        rate = settings.learning_rate * min(steps / _WARM_UP_STEPS, 1 - progress)
        if "common" in state:
            self._common_optimizer.step(state["common"], gradient[self._places].sum(axis=0), rate)
            rate *= _OWN_RATE
        self._optimizer.step(state["parameters"], gradient, rate)
        state["average"] += (self._whole() - state["average"]) / min(1 + steps / 20, _AVERAGED_STEPS)

    def _whole(self) -> Floats:
        flat = self.state["parameters"].copy()
        flat[self._places] += self.state.get("common", 0.0)
        return flat
