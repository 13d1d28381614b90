"""The energy in array operations, differentiated by PyTorch and JAX. They get their neighbour list free."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.common.peers import require
from benchmarks.si64.silicon import CUTOFF, PARAMETERS, Pairs

Forces = Callable[[np.ndarray], np.ndarray]


def energy(xp: ModuleType, positions: Any, other: Any, shift: Any) -> Any:
    epsilon, sigma, _, strength, gamma, cos0, A, B = PARAMETERS.values()
    vectors = positions[other] + shift - positions[:, None]
    r = xp.sqrt((vectors * vectors).sum(-1))
    # Outside the cutoff the exponent is about -200, so those terms vanish with no mask.
    exponent = sigma / xp.clip(r - CUTOFF, None, -0.01)
    pairs = 0.5 * A * ((B * (sigma / r) ** 4 - 1) * xp.exp(exponent)).sum()
    g, u = xp.exp(gamma * exponent), vectors / r[..., None]
    angular = (u @ xp.swapaxes(u, 1, 2) - cos0) ** 2
    # The sum over all j and k, less its terms with j = k.
    triplets = (g[:, None] @ angular @ g[..., None]).sum() - (1 - cos0) ** 2 * (g * g).sum()
    return epsilon * (pairs + 0.5 * strength * triplets)


def pytorch(pairs: Pairs, scripted: bool) -> Forces:
    """With `scripted`, the first call also turns the energy into TorchScript."""
    torch = require("torch")
    torch.set_num_threads(1)
    other, shift = map(torch.from_numpy, pairs.padded())

    def eager(positions: Any) -> Any:
        return energy(torch, positions, other, shift)

    @functools.cache
    def traced() -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # TorchScript is deprecated.
            return torch.jit.trace(eager, torch.zeros(len(other), 3).double(), check_trace=False)

    def forces(positions: np.ndarray) -> np.ndarray:
        x = torch.from_numpy(positions).requires_grad_()
        return -torch.autograd.grad((traced() if scripted else eager)(x), x)[0].numpy()

    return forces


def jax_jit(pairs: Pairs) -> Forces:
    jax = require("jax")
    jax.config.update("jax_enable_x64", True)
    other, shift = map(jax.numpy.asarray, pairs.padded())
    forces = jax.jit(jax.grad(lambda *arrays: -energy(jax.numpy, *arrays)))
    return lambda positions: np.asarray(forces(positions, other, shift))
