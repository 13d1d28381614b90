"""Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., arXiv:2409.11321).

Descriptor columns are strongly correlated. Turning each weight matrix's gradient into the basis in which
its rows and its columns are not lets a fit converge in far fewer epochs than with plain Adam.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from libdescriptor.support.arrays import Floats

_MOMENTUM, _MEMORY = 0.95, 0.99
_STEPS_PER_BASIS = 40
# A longer side keeps its own axes: its eigenvectors would cost more than they save.
_LONGEST_TURNED = 600


class Block(NamedTuple):
    """Parameters from `start` on that form a stack of matrices."""

    start: int
    shape: tuple[int, int, int]
    decay: float  # Weight decay per unit of learning rate.


class Optimizer:
    """Changes the blocks of a flat vector, and nothing else. `state` is all that it remembers."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.state: dict[str, Floats] = {"steps": np.zeros(())}
        for i, (_, shape, _) in enumerate(blocks):
            self.state |= {f"{i}.mean": np.zeros(shape), f"{i}.square": np.zeros(shape)}
            for side in _sides(shape):
                self.state[f"{i}.covariance{side}"] = np.zeros((shape[0], shape[side], shape[side]))
                self.state[f"{i}.basis{side}"] = np.tile(np.eye(shape[side]), (shape[0], 1, 1))

    def step(self, parameters: Floats, gradient: Floats, rate: float) -> None:
        """Update `parameters` in place."""
        state = self.state
        state["steps"] += 1
        steps = int(state["steps"])
        unbiased = math.sqrt(1 - _MEMORY**steps) / (1 - _MOMENTUM**steps)
        for i, block in enumerate(self.blocks):
            span = slice(block.start, block.start + math.prod(block.shape))
            slope = gradient[span].reshape(block.shape)
            bases = {side: state[f"{i}.basis{side}"] for side in _sides(block.shape)}
            mean, square = state[f"{i}.mean"], state[f"{i}.square"]
            for side in bases:
                outer = slope @ _transposed(slope) if side == 1 else _transposed(slope) @ slope
                covariance = state[f"{i}.covariance{side}"]
                covariance *= _MEMORY
                covariance += outer
            if steps % _STEPS_PER_BASIS == 0 or steps & (steps - 1) == 0:
                self._turn(i, bases)
            turned = _into(bases, slope)
            mean += (1 - _MOMENTUM) * (turned - mean)
            square += (1 - _MEMORY) * (turned**2 - square)
            change = _out_of(bases, mean / (np.sqrt(square) + 1e-12))
            parameters[span] *= 1 - rate * block.decay
            parameters[span] -= rate * unbiased * change.ravel()

    def _turn(self, i: int, bases: Mapping[int, Floats]) -> None:
        """Take the covariances' eigenvectors as the bases, and carry both averages over."""
        turns = {}
        for side, basis in bases.items():
            vectors = np.linalg.eigh(self.state[f"{i}.covariance{side}"])[1]
            turns[side] = _transposed(basis) @ vectors
            basis[:] = vectors
        mean, square = self.state[f"{i}.mean"], self.state[f"{i}.square"]
        mean[:] = _into(turns, mean)
        square[:] = _into({side: turn**2 for side, turn in turns.items()}, square)


def state_size(shape: tuple[int, int, int]) -> int:
    """How many numbers an `Optimizer` keeps for a block."""
    return 2 * math.prod(shape) + 2 * sum(shape[0] * shape[side] ** 2 for side in _sides(shape))


def scratch_size(shape: tuple[int, int, int]) -> int:
    """How many more it needs while it turns the block's bases."""
    return 3 * sum(shape[0] * shape[side] ** 2 for side in _sides(shape))


def _sides(shape: tuple[int, int, int]) -> list[int]:
    return [side for side in (1, 2) if 1 < shape[side] <= _LONGEST_TURNED]


def _transposed(stack: Floats) -> Floats:
    return stack.swapaxes(1, 2)


def _into(bases: Mapping[int, Floats], stack: Floats) -> Floats:
    if 1 in bases:
        stack = _transposed(bases[1]) @ stack
    return stack @ bases[2] if 2 in bases else stack


def _out_of(bases: Mapping[int, Floats], stack: Floats) -> Floats:
    return _into({side: _transposed(basis) for side, basis in bases.items()}, stack)
