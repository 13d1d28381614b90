"""A device on the host: the same code, with its threads in shuffled order on two of the host's.

It is strict, since it stands in for a GPU in tests. New memory holds NaN, and a write just outside an array
is noticed.
"""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from libdescriptor.compiler.backend.threads import ThreadCode
from libdescriptor.compiler.kernels.device_code import host_library
from libdescriptor.engine.device.base import Array, Device, Launch

_GUARD = 256  # Bytes on either side of an array.
_UNSET = b"\xff"
_FEWEST_TO_SHARE = 256  # Threads.


class Emulated(Device):
    name = "emulated"
    workspace = 32 << 20
    memory = 1 << 30

    def __init__(self) -> None:
        super().__init__()
        self._random = np.random.default_rng(0)

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size > 2 * self.memory:
            raise MemoryError
        block = np.full(size + 3 * _GUARD, _UNSET[0], np.uint8)
        start = -block.ctypes.data % _GUARD
        guarded = block[start : start + size + 2 * _GUARD]
        return Array(self, guarded.ctypes.data + _GUARD, shape, dtype, guarded)

    def _clear(self, array: Array) -> None:
        ctypes.memset(array.address, 0, array.nbytes)

    def _copy_in(self, array: Array, host: NDArray[Any]) -> None:
        ctypes.memmove(array.address, host.ctypes.data, array.nbytes)

    def _copy_out(self, array: Array, host: NDArray[Any]) -> None:
        ctypes.memmove(host.ctypes.data, array.address, array.nbytes)

    def _load(self, code: ThreadCode) -> dict[str, Launch]:
        library = host_library(code)
        return {name: partial(self._run, library[name]) for name in code.signatures}

    def _run(self, function: Any, threads: int, values: Sequence[Any]) -> None:
        words = (x.address if isinstance(x, Array) else 0 if x is None else x.view(np.int64) for x in values)
        arguments, order = np.fromiter(words, np.int64), self._random.permutation(threads)

        def run(part: NDArray[np.int64]) -> None:
            function(*map(ctypes.c_void_p, (part.ctypes.data, len(part), arguments.ctypes.data)))

        if threads < _FEWEST_TO_SHARE:
            run(order)
        else:
            # It holds the arrays itself, in case Ctrl-C ends the wait for it.
            other = threading.Thread(target=lambda _: run(order[: threads // 2]), args=[values])
            other.start()
            try:
                run(order[threads // 2 :])
            finally:
                other.join()
        for array in values:
            if isinstance(array, Array) and isinstance(array.owner, np.ndarray):
                guards = array.owner[:_GUARD].tobytes() + array.owner[-_GUARD:].tobytes()
                assert not guards.strip(_UNSET), f"{function.__name__} wrote outside an array"
