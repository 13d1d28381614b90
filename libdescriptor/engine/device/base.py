"""What the engine needs of a device: memory, copies and launches. All other work is done by our kernels."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from libdescriptor.compiler.backend.threads import ThreadCode
from libdescriptor.compiler.kernels.device_code import compile_threads
from libdescriptor.support.memory import TooLargeError
from libdescriptor.support.shipped import RUNTIME

_ELEMENTS = {"double": "f8", "float": "f4", "long": "i8", "int": "i4"}  # Any other C type is bytes.
_HERE = Path(__file__).parent

# It takes the count of threads, then an Array, None or a NumPy scalar for each argument.
Launch = Callable[[int, Sequence[Any]], None]
Allocate = Callable[[tuple[int, ...], np.dtype[Any]], "Array"]


class Array:
    """Contiguous memory on a device. Only a kernel can compute with it, so NumPy refuses it.

    `owner` keeps the memory alive. On a GPU it is a `cupy.ndarray` of this shape, or another library's array.
    """

    __slots__ = ("address", "device", "dtype", "nbytes", "owner", "shape")

    def __init__(
        self, device: Device, address: int, shape: tuple[int, ...], dtype: DTypeLike, owner: Any
    ) -> None:
        self.device, self.address, self.owner = device, address, owner
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.nbytes = math.prod(shape) * self.dtype.itemsize

    def part(self, start: int, shape: tuple[int, ...]) -> Array:
        """The same memory, from this element on."""
        return Array(self.device, self.address + start * self.dtype.itemsize, shape, self.dtype, self.owner)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("this array is on a device: copy it with `download`")


class Device:
    """Work is queued, and done in order. Only `download` waits for it."""

    name: str
    workspace: int  # The bytes that one launch should take at most, where it can be cut into chunks.
    memory: int  # And those that it may take where it can't.

    def __init__(self) -> None:
        self._launches: dict[tuple[str, str], Launch] = {}
        self._guest = threading.local()

    @contextmanager
    def working_for(self, stream: int, allocate: Allocate) -> Iterator[None]:
        """Meanwhile, this thread's work joins another library's stream, and new arrays are that library's.

        `allocate` must give memory that is safe to use on that stream.
        """
        before, self._guest.allocate = getattr(self._guest, "allocate", None), allocate
        try:
            with self._on_stream(stream):
                yield
        finally:
            self._guest.allocate = before

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike = float) -> Array:
        """Aligned to 64 bytes at least."""
        shape = tuple(map(int, shape)) if isinstance(shape, tuple) else (int(shape),)
        try:
            return (getattr(self._guest, "allocate", None) or self._allocate)(shape, np.dtype(dtype))
        except MemoryError:
            size = math.prod(shape) * np.dtype(dtype).itemsize
            raise self.too_little_memory(f"{size / 2**20:,.0f} MiB more") from None

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike = float) -> Array:
        self.clear(array := self.empty(shape, dtype))
        return array

    def upload(self, values: ArrayLike, dtype: DTypeLike = float) -> Array:
        host = np.ascontiguousarray(values, dtype)
        array = self.empty(host.shape, host.dtype)
        if array.nbytes:
            self._copy_in(array, host)
        return array

    def download(self, array: Array) -> NDArray[Any]:
        host = np.empty(array.shape, array.dtype)
        if array.nbytes:
            self._copy_out(array, host)
        return host

    def clear(self, array: Array) -> None:
        if array.nbytes:
            self._clear(array)

    def launch(self, code: ThreadCode, name: str, threads: int, /, **arguments: Any) -> None:
        """Run a kernel on threads 0 to `threads` - 1. It takes the arguments that it names. None is null."""
        values = [self._checked(arguments[key], key, type) for key, type in code.signatures[name]]
        addresses = [x.address for x in values if isinstance(x, Array) and x.nbytes]
        if len(set(addresses)) < len(addresses):
            raise TypeError(f"{name} is given one array twice")
        if threads > 0:
            if (code.digest, name) not in self._launches:
                self._launches.update({(code.digest, key): x for key, x in self._load(code).items()})
            self._launches[code.digest, name](threads, values)

    def too_little_memory(self, what: str) -> TooLargeError:
        return TooLargeError(
            f"device {self.name!r} has too little free memory for {what}: take fewer atoms at a time, "
            "or free what other programs hold there"
        )

    def _checked(self, value: Any, name: str, type: str) -> Any:
        if (element := _element_of(type)) is None:
            return np.float64(value) if type == "double" else np.int64(value.__index__())
        if value is None or (isinstance(value, Array) and value.device is self and value.dtype == element):
            return value
        raise TypeError(f"'{name}' must be an array of {element} on device {self.name!r}")

    # What a kind of device gives.

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        raise NotImplementedError

    def _on_stream(self, stream: int) -> AbstractContextManager[Any]:
        return nullcontext()

    def _clear(self, array: Array) -> None:
        raise NotImplementedError

    def _copy_in(self, array: Array, host: NDArray[Any]) -> None:
        raise NotImplementedError

    def _copy_out(self, array: Array, host: NDArray[Any]) -> None:
        raise NotImplementedError

    def _load(self, code: ThreadCode) -> dict[str, Launch]:
        raise NotImplementedError


@cache
def _element_of(type: str) -> np.dtype[Any] | None:
    """None unless it is a pointer."""
    return np.dtype(_ELEMENTS.get(type.removeprefix("const ")[:-1], "u1")) if type.endswith("*") else None


@cache
def kernels_in(file: str) -> ThreadCode:
    """Those of a C++ file in this folder. `compile_threads` has the rules.

    It sees common.hpp, and may include those of the runtime's headers that include nothing.
    """

    def included(found: re.Match[str]) -> str:
        text = (RUNTIME / found[1]).read_text(encoding="utf-8").replace("#pragma once", "")
        line = found.string.count("\n", 0, found.start()) + 2
        return f'#line 1 "{found[1]}"\n{text}#line {line} "{file}"'

    common, own = ((_HERE / name).read_text(encoding="utf-8") for name in ("common.hpp", file))
    own = re.sub(r'^#include "(.*)"$', included, own, flags=re.MULTILINE)
    return compile_threads(f'{common}#line 1 "{file}"\n{own}', "common.hpp")
