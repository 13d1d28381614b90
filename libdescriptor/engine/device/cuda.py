"""An NVIDIA GPU, through CuPy. This is all the code that only a GPU can run.

None of these calls makes CuPy compile anything, so the driver is all that they need. All go to CuPy's current
stream, which also orders the reuse of its pool's memory.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from libdescriptor.compiler.backend.nvidia import INSTALL
from libdescriptor.compiler.backend.threads import ThreadCode
from libdescriptor.compiler.ir.warps import BLOCK
from libdescriptor.compiler.kernels.device_code import OLDEST_GPU, gpu_image
from libdescriptor.engine.device.base import Array, Device, Launch
from libdescriptor.errors import DeviceError, MissingDependencyError

_OUT_OF_MEMORY, _STUB_LIBRARY, _OLD_DRIVER, _NO_DEVICE = 2, 34, 35, 100  # CUDA's statuses.
_MOST_WORKSPACE = 16 << 30
_NO_FALLBACK = 'Use device="cpu" on this machine'


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise MissingDependencyError(f'device="cuda" needs CuPy ({error}): {INSTALL}') from None
    return cupy


def count_gpus() -> int:
    """At least one, or else an error that says what is missing."""
    runtime = import_cupy().cuda.runtime
    try:
        if count := runtime.getDeviceCount():
            return int(count)
    except runtime.CUDARuntimeError as error:
        if error.status == _OLD_DRIVER and (version := runtime.driverGetVersion()):
            cuda = f"{version // 1000}.{version % 1000 // 10}"
            raise DeviceError(f"the NVIDIA driver is for CUDA {cuda}, too old for CuPy: update it") from None
        if error.status in (_OLD_DRIVER, _STUB_LIBRARY):
            raise DeviceError(f'device="cuda" found no NVIDIA driver. {_NO_FALLBACK}') from None
        if error.status != _NO_DEVICE:
            raise DeviceError(f"CUDA could not start: {error}") from None
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
    hint = "" if hidden is None else f" (CUDA_VISIBLE_DEVICES is {hidden!r})"
    raise DeviceError(f'device="cuda" found the NVIDIA driver, but no GPU{hint}. {_NO_FALLBACK}')


def describe_gpu(index: int) -> str:
    """It opens no context there, so it takes none of that GPU's memory."""
    found = import_cupy().cuda.runtime.getDeviceProperties(index)
    name, capability = found["name"].decode(errors="replace"), 10 * found["major"] + found["minor"]
    too_old = ", which is too old" * (capability < OLDEST_GPU)
    return f"{name}, {found['totalGlobalMem'] / 2**30:.0f} GiB, sm_{capability}{too_old}"


class Cuda(Device):
    def __init__(self, index: int) -> None:
        super().__init__()
        self.name, self.index = f"cuda:{index}", index
        if index >= (count := count_gpus()):
            raise DeviceError(
                f"there is no GPU {self.name!r}: the last that CUDA finds is 'cuda:{count - 1}'"
            )
        self._cupy, self._process = import_cupy(), os.getpid()
        with self._current() as gpu:
            self.arch = f"sm_{gpu.compute_capability}"
            if int(gpu.compute_capability) < OLDEST_GPU:
                raise DeviceError(
                    f"GPU {self.name!r} is {self.arch}, and the oldest that works is sm_{OLDEST_GPU}"
                )
            free = gpu.mem_info[0] + self._cupy.get_default_memory_pool().free_bytes()
        self.workspace, self.memory = min(free // 4, _MOST_WORKSPACE), free // 2

    @contextmanager
    def _current(self) -> Iterator[Any]:
        if os.getpid() != self._process:
            raise DeviceError("CUDA doesn't survive a fork: start the workers with multiprocessing's 'spawn'")
        cuda = self._cupy.cuda
        try:
            with cuda.Device(self.index) as gpu:
                yield gpu
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
            if error.status == _OUT_OF_MEMORY:
                raise self.too_little_memory("a kernel") from None
            raise DeviceError(f"GPU {self.name!r} failed: {error}") from None

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        with self._current():
            owner = self._cupy.empty(shape, dtype)
        return Array(self, owner.data.ptr, shape, dtype, owner)

    @contextmanager
    def _on_stream(self, stream: int) -> Iterator[None]:
        cuda = self._cupy.cuda
        with self._current():
            if hasattr(cuda.Stream, "from_external"):  # From CuPy 14 on.
                joined = cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))
            else:
                joined = cuda.ExternalStream(stream, self.index)
            with joined:
                yield

    def _clear(self, array: Array) -> None:
        with self._current():
            self._cupy.cuda.runtime.memsetAsync(array.address, 0, array.nbytes, self._stream().ptr)

    def _copy_in(self, array: Array, host: NDArray[Any]) -> None:
        # From pageable memory, CUDA returns only once it has read the source.
        with self._current():
            self._copy(array.address, host.ctypes.data, host.nbytes, "memcpyHostToDevice")

    def _copy_out(self, array: Array, host: NDArray[Any]) -> None:
        with self._current():
            self._copy(host.ctypes.data, array.address, host.nbytes, "memcpyDeviceToHost")
            self._stream().synchronize()

    def _copy(self, to: int, source: int, size: int, kind: str) -> None:
        runtime = self._cupy.cuda.runtime
        runtime.memcpyAsync(to, source, size, getattr(runtime, kind), self._stream().ptr)

    def _stream(self) -> Any:
        return self._cupy.cuda.get_current_stream()

    def _load(self, code: ThreadCode) -> dict[str, Launch]:
        image = gpu_image(code, self.arch)
        with self._current():
            module = self._cupy.cuda.Module()
            module.load(image)
            return {name: partial(self._run, module.get_function(name)) for name in code.signatures}

    def _run(self, function: Any, threads: int, values: Sequence[Any]) -> None:
        words = [np.uint64(x.address if x else 0) if x is None or isinstance(x, Array) else x for x in values]
        launch = partial(function, (-(-threads // BLOCK),), (BLOCK,), (np.int64(threads), *words))
        with self._current():
            try:
                launch()
            except self._cupy.cuda.driver.CUDADriverError as error:
                if error.status != _OUT_OF_MEMORY:
                    raise
                # The threads' frames come from outside the pool, which may hold memory that is not in use.
                self._cupy.get_default_memory_pool().free_all_blocks()
                launch()
