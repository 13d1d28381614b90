"""Checking Python values against the parameters of a compiled function."""

from __future__ import annotations

import ctypes
import numbers
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from libdescriptor.cc.library import Library
from libdescriptor.cc.signatures import Parameter, Signature
from libdescriptor.errors import InputError

# ctypes has no public name for the base of its types.
_CTYPES = (ctypes.c_int.__mro__[-2], type(ctypes.byref(ctypes.c_int())))
_ARGUMENT = re.compile(r"argument (\d+)")
_ARENA_FULL, _LARGEST_ARENA = 1, 1 << 28


class LongDouble(ctypes.c_longdouble):
    """As a subclass, ctypes hands it back whole, and not rounded to a Python float."""


def label(signature: Signature, position: int) -> str:
    name = signature.parameters[position].name
    return f"argument {position}{f' ({name})' if name else ''} of {signature.names[0]}"


def c_type(parameter: Parameter) -> Any:
    if parameter.dtype == "f16" and not parameter.pointer:
        return LongDouble
    return ctypes.c_void_p if parameter.pointer else np.ctypeslib.as_ctypes_type(np.dtype(parameter.dtype))


def c_value(value: Any) -> Any:
    if isinstance(value, np.longdouble):
        return LongDouble.from_buffer_copy(value.tobytes())
    return value.ctypes.data if isinstance(value, np.ndarray) else value


def python_number(value: Any) -> Any:
    """A float, unless NumPy's or ctypes's value is a long double. Anything else is left as it is."""
    if isinstance(value, LongDouble):
        return np.frombuffer(bytes(value), np.longdouble)[0]
    if isinstance(value, np.ndarray | np.floating):
        return value.flat[0] if value.dtype == np.longdouble else value.item()
    return value


def checked(signature: Signature, arguments: Sequence[Any]) -> list[Any]:
    """The arguments, with an array around each number that is passed by its address."""
    parameters = signature.parameters
    if len(arguments) != len(parameters):
        names = ", ".join(parameter.name or "_" for parameter in parameters)
        raise InputError(
            f"{signature.names[0]}({names}) takes {len(parameters)} argument{'s' * (len(parameters) != 1)}, "
            f"but got {len(arguments)}"
        )
    values = []
    for position, (parameter, value) in enumerate(zip(parameters, arguments, strict=True)):
        try:
            values.append(
                _pointer(parameter, value, signature.fortran)
                if parameter.pointer
                else _number(parameter.dtype, value)
            )
        except InputError as error:
            raise InputError(f"{label(signature, position)} {error}") from None
    return values


class Lengths:
    """Stops a call that would reach outside one of its arrays."""

    def __init__(self, code: Library, signature: Signature) -> None:
        self.code, self.signature = code, signature
        self.probes: dict[tuple[int, ...], tuple[Any, list[str]] | None] = {}
        self.slots = [ctypes.c_uint64 if x.pointer else c_type(x) for x in signature.parameters]

    def check(self, values: Sequence[Any]) -> None:
        if LongDouble in self.slots:  # It fits no slot of the probe's.
            return
        arrays = tuple(i for i, value in enumerate(values) if isinstance(value, np.ndarray))
        if arrays not in self.probes:
            self.probes[arrays] = self.code.probe(self.signature.symbol, arrays) if arrays else None
        if (probe := self.probes[arrays]) is None:
            return
        block = (ctypes.c_int64 * (len(values) + len(arrays) + 2))()
        for position, (slot, value) in enumerate(zip(self.slots, values, strict=True)):
            if not self.signature.parameters[position].pointer:
                slot.from_buffer(block, 8 * position).value = value
            elif position in arrays:
                block[position] = value.ctypes.data
            else:
                block[position] = ctypes.cast(value, ctypes.c_void_p).value or 0
        block[len(values) : -2] = [values[i].nbytes for i in arrays]
        status, size = probe[0](block), 1 << 16
        while status == _ARENA_FULL and size <= _LARGEST_ARENA + 2 * sum(block[len(values) : -2]):
            arena = np.empty(size + 64, np.uint8)
            block[-2:] = [arena.ctypes.data + -arena.ctypes.data % 64, size]
            status, size = probe[0](block), 4 * size
        if status > _ARENA_FULL and (message := probe[1][status - 2]):
            raise InputError(_ARGUMENT.sub(lambda found: self._describe(int(found[1]), values), message))

    def _describe(self, position: int, values: Sequence[Any]) -> str:
        return f"{label(self.signature, position)}, whose length is {values[position].size}"


def _number(dtype: str, value: Any) -> int | float | np.longdouble:
    if isinstance(value, np.ndarray | np.bool_) and value.ndim == 0:
        value = value.item()
    if dtype[0] == "f":
        if not isinstance(value, float | numbers.Real):
            raise InputError(f"must be a real number, not {type(value).__name__}")
        try:
            return np.longdouble(value) if dtype == "f16" else float(value)
        except OverflowError:
            raise InputError("is too large for a floating-point number") from None
    if not isinstance(value, int | numbers.Integral):
        raise InputError(f"must be an integer, not {type(value).__name__}")
    bits = 1 if dtype == "b1" else 8 * int(dtype[1:])
    low = -(1 << bits - 1) if dtype[0] == "i" else 0
    if not low <= int(value) < low + (1 << bits):
        raise InputError(f"is {value}, which does not fit in {np.dtype(dtype)}")
    return int(value)


def _pointer(parameter: Parameter, value: Any, fortran: bool) -> Any:
    dtype = parameter.dtype
    if isinstance(value, np.ndarray):
        return _array(parameter, value, fortran)
    if isinstance(value, _CTYPES):
        return ctypes.byref(value) if isinstance(value, ctypes.Structure | ctypes.Union) else value
    if isinstance(value, str | bytes) and dtype in ("i1", "u1") and not parameter.written:
        return value.encode() if isinstance(value, str) else value
    if parameter.reference and dtype[:1] in ("f", "i", "u", "b") and not parameter.written:
        return np.array(_number(dtype, value), dtype)
    raise InputError(f"must be {_wanted(parameter)}, not {type(value).__name__}")


def _wanted(parameter: Parameter) -> str:
    if parameter.dtype != "V":
        return "a NumPy array" + (f" of {np.dtype(parameter.dtype)}" if parameter.dtype else "")
    target = parameter.spelling or "a struct or a pointer"
    return f"a ctypes object or a structured array, as it addresses {target}"


def _array(parameter: Parameter, array: np.ndarray, fortran: bool) -> np.ndarray:
    if array.dtype.hasobject or (parameter.dtype == "V" and array.dtype.names is None):
        raise InputError(f"must be {_wanted(parameter)}, not an array of {array.dtype}")
    if parameter.dtype not in ("", "V") and array.dtype != parameter.dtype:
        # Without debug information, an integer's sign is unknown.
        alike = not parameter.spelling and array.dtype.str[1:].replace("u", "i") == parameter.dtype
        if not (alike and array.dtype.isnative):
            wanted = np.dtype(parameter.dtype)
            raise InputError(f"must be an array of {wanted}, not {array.dtype}: use .astype(np.{wanted})")
    flags = array.flags
    if not (flags.f_contiguous if fortran else flags.c_contiguous) or not flags.aligned:
        order, fix = ("Fortran", "asfortranarray") if fortran else ("C", "ascontiguousarray")
        raise InputError(f"must be aligned and contiguous in {order} order: use np.{fix}")
    return array
