"""Real Enzyme as a rival. This runs in a worker."""

from __future__ import annotations

import time

import jax
import numpy as np
from enzyme_ad.jax import cpp_call

from benchmarks.adbench.problems import problem, source

_ENTRY = """
template <std::size_t N, std::size_t D, std::size_t S>
void repeat(enzyme::tensor<double, N>& out, const enzyme::tensor<double, N>& x,
            const enzyme::tensor<double, D>& data, const enzyme::tensor<int32_t, S>& sizes,
            const enzyme::tensor<int32_t, 1>& times) {
    out[0] = 0.0;
    for (int i = 0; i < times[0]; ++i) NAME_gradient(&x[0], &data[0], &sizes[0], &out[0], N);
}
"""


class Rival:
    def __init__(self, name: str, cpu: str) -> None:
        jax.config.update("jax_enable_x64", True)
        _, *arrays = problem(name)
        text = source(name) + _ENTRY.replace("NAME", name)
        # These are clang -cc1's, which vectorises only when it is told to.
        flags = ("-O3", "-ffp-contract=fast", "-vectorize-loops", "-vectorize-slp", "-target-cpu", cpu)
        shapes = [jax.core.ShapedArray(arrays[0].shape, np.float64)]
        self._call = jax.jit(
            lambda *values: cpp_call(*values, out_shapes=shapes, source=text, fn="repeat", argv=flags)[0]
        )
        self._arrays = [jax.numpy.asarray(array) for array in arrays]

    def gradient(self, times: int = 1) -> np.ndarray:
        return np.asarray(self._call(*self._arrays, np.int32([times])))

    def timer(self, count: int) -> float:
        """The loop is in C++, so JAX dispatches once a round."""
        start = time.perf_counter()
        self.gradient(count)
        return time.perf_counter() - start
