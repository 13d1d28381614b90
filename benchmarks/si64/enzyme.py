"""Real Enzyme as a rival. This runs in a worker, in an environment that may lack ASE."""

from __future__ import annotations

from pathlib import Path

import jax
import numpy as np
from enzyme_ad.jax import cpp_call

from benchmarks.si64.moving import Moving


def rival(
    parameters: dict[str, float], other: np.ndarray, shift: np.ndarray, frames: np.ndarray, cpu: str
) -> Moving:
    jax.config.update("jax_enable_x64", True)
    macros = {"MOST": other.shape[1]} | {f"SW_{name}": value for name, value in parameters.items()}
    source = "".join(f"#define {name} ({value!r})\n" for name, value in macros.items())
    source += Path(__file__).with_suffix(".cpp").read_text()
    result = jax.core.ShapedArray(frames[0].shape, np.float64)
    # These are clang -cc1's. Our kernels too may fuse products, reorder sums and multiply by a reciprocal.
    flags = ("-O3", "-vectorize-loops", "-vectorize-slp", "-target-cpu", cpu)
    flags += ("-ffp-contract=fast", "-mreassociate", "-freciprocal-math")
    forces = jax.jit(
        lambda *arrays: cpp_call(*arrays, out_shapes=[result], source=source, fn="forces", argv=flags)[0]
    )
    pairs = jax.numpy.asarray(other, np.int32), jax.numpy.asarray(shift)
    return Moving(lambda positions: np.asarray(forces(positions, *pairs)), frames)
