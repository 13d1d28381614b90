"""Calling the derivative of a compiled function."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from libdescriptor.ad.arguments import c_type, c_value, checked, label, python_number
from libdescriptor.ad.module import Function
from libdescriptor.cc import library
from libdescriptor.cc.signatures import Parameter
from libdescriptor.errors import InputError

# An argument's position or name, or several. Several give a tuple of results.
Choice = int | str | Sequence[int | str]
RETURN = -1  # The position of the returned value, among outputs.


class Plan:
    """One derivative of a function: which arguments have shadows, and what goes in and comes out.

    Only the first `visible` arguments are the user's to choose, if that is given.
    """

    def __init__(
        self,
        function: Function,
        wrt: Choice,
        out: Choice | None,
        modes: tuple[str, ...],
        visible: int | None = None,
    ) -> None:
        if not isinstance(function, Function):
            raise InputError(f"expected a function of a module from ad.load, not {type(function).__name__}")
        self.signature = signature = function._signature
        self.function, self.lengths, self.visible = function, function._lengths, visible
        self.modes, self.name = modes, function.__name__
        parameters = signature.parameters
        self.written = [i for i, parameter in enumerate(parameters) if parameter.written]
        scratch = [i for i in self.written if parameters[i].dtype[:1] in ("f", "c", "")]
        self.wrt, self.several_inputs = self._positions(wrt, "wrt")
        self.out, self.several_outputs = self._positions(
            self._default(scratch) if out is None else out, "out"
        )
        if modes and not self.wrt:
            raise InputError("wrt is empty: choose an argument")
        self.inputs = sorted({*self.wrt, *self.out, *scratch} - {RETURN})
        self.arrays = [i for i in self.inputs if parameters[i].pointer]
        self.scalars = [i for i in self.inputs if not parameters[i].pointer]
        if modes:
            self._compile(function._code)

    def _default(self, written: list[int]) -> int | str:
        if self.signature.result[0] == "f":
            return "return"
        if len(written) == 1:
            return written[0]
        if not written:
            raise InputError(f"{self.name} neither returns nor writes a floating-point number")
        names = ", ".join(self.signature.parameters[i].name or str(i) for i in written)
        raise InputError(f"{self.name} writes to several arrays ({names}): choose with out=")

    def _positions(self, choice: Choice, keyword: str) -> tuple[list[int], bool]:
        several = isinstance(choice, Sequence) and not isinstance(choice, str)
        positions = [self._position(each, keyword) for each in (choice if several else [choice])]  # type: ignore[union-attr]
        if len(set(positions)) < len(positions):
            raise InputError(f"{keyword}={choice!r} names an argument twice")
        return positions, several

    def _position(self, choice: Any, keyword: str) -> int:
        parameters = self.signature.parameters
        names = [parameter.name for parameter in parameters[: self.visible]]
        if keyword == "out" and choice == "return" and self.signature.result[0] == "f":
            return RETURN
        if keyword == "out" and choice == "return" and parameters and parameters[-1].name == "return":
            position = len(parameters) - 1  # It returns several numbers, through this.
        elif isinstance(choice, str) and choice and choice in names:
            position = names.index(choice)
        elif isinstance(choice, int | np.integer) and -len(names) <= choice < len(names):
            position = int(choice) % len(names)
        else:
            raise InputError(f"{keyword}={choice!r} is not an argument of {self.name}({', '.join(names)})")
        if parameters[position].dtype[:1] not in ("f", "c", ""):
            raise InputError(f"{keyword}: {label(self.signature, position)} holds no floating-point numbers")
        if keyword == "out" and not parameters[position].written:
            raise InputError(f"out: {label(self.signature, position)} is never written to")
        return position

    def _compile(self, code: library.Library) -> None:
        parameters, result = self.signature.parameters, self.signature.result
        # Arrays that are written never overlap others here, but a struct might lead to any of them.
        plain = all(parameter.dtype != "V" for parameter in parameters)
        distinct = tuple(i for i, parameter in enumerate(parameters) if parameter.pointer and plain)
        self.entry = code.derivative(
            library.Derivative(self.signature.symbol, self.modes, tuple(self.inputs), distinct)
        )
        types = [c_type(parameter) for parameter in parameters]
        # What each result is the value or the derivative of, and its type.
        self.results = [] if result == "void" else [(("value", RETURN), result)]
        if "reverse" in self.modes:
            types += [ctypes.c_void_p] * len(self.arrays)
            types += [c_type(Parameter("", result))] if result[0] == "f" else []
            self.results += [(("bar", i), parameters[i].dtype) for i in self.scalars]
        if "forward" in self.modes:
            types += [c_type(parameters[i]) for i in self.inputs]
            types += [ctypes.c_void_p] * len(self.arrays) * ("reverse" in self.modes)
            self.results += [((kind + " dot", i), code) for (kind, i), code in self.results if code[0] == "f"]
        self.entry.argtypes, self.entry.restype = [*types, ctypes.c_void_p], None
        self.entry = self.function._guarded(self.entry)

    def split(self, arguments: tuple[Any, ...], named: Any, keyword: str) -> tuple[tuple[Any, ...], Any]:
        """A seed is given by its keyword, or after the arguments."""
        if named is not None:
            return arguments, named
        if len(arguments) != len(self.signature.parameters) + 1:
            raise InputError(
                f"expected the {len(self.signature.parameters)} arguments of {self.name} and then the "
                f"{keyword}, but got {len(arguments)} values"
            )
        return arguments[:-1], arguments[-1]

    def private(self, arguments: Sequence[Any]) -> list[Any]:
        """The checked arguments, with copies of the arrays that are written."""
        values = checked(self.signature, arguments)
        for i in (*self.wrt, *self.out):
            if i in self.arrays and not (isinstance(values[i], np.ndarray) and values[i].dtype.kind in "fc"):
                raise InputError(
                    f"{label(self.signature, i)} must be a NumPy array of floating-point numbers"
                )
        arrays = {i: value for i, value in enumerate(values) if isinstance(value, np.ndarray)}
        for i in self.written:
            if i in arrays:
                for j, other in arrays.items():
                    if j != i and np.may_share_memory(arrays[i], other):
                        raise InputError(
                            f"{label(self.signature, i)} is written to and overlaps argument {j}: copy it"
                        )
                values[i] = arrays[i].copy(order="K")
            elif i in self.arrays:
                raise InputError(f"{label(self.signature, i)} is written to, so it must be a NumPy array")
        return values

    def evaluate(self, arguments: Sequence[Any]) -> Any:
        values = self.private(arguments)
        return self.outputs(dict(enumerate(values)) | {RETURN: self.function(*values)})

    def outputs(self, found: dict[int, Any]) -> Any:
        return tuple(found[i] for i in self.out) if self.several_outputs else found[self.out[0]]

    def _scalar_type(self, position: int) -> str:
        code = self.signature.result if position == RETURN else self.signature.parameters[position].dtype
        return "f16" if code == "f16" else "f8"

    def _seeds(
        self, values: list[Any], positions: list[int], several: bool, given: Any, what: str
    ) -> dict[int, Any]:
        """A shadow for every input and for the result. It is zero, except at these positions."""
        seeds: dict[int, Any] = dict.fromkeys([*self.scalars, RETURN], 0.0)
        seeds |= {i: np.zeros_like(values[i], subok=False) for i in self.arrays}
        if several and (not isinstance(given, tuple | list) or len(given) != len(positions)):
            raise InputError(f"the {what} must be a tuple of {len(positions)}, one for each choice")
        for i, seed in zip(positions, given if several else [given], strict=False):
            target = seeds[i] if i in self.arrays else np.zeros((), self._scalar_type(i))
            try:
                seed = np.asarray(seed)
            except ValueError:
                raise InputError(f"the {what} must be an array, but its rows differ in length") from None
            if not np.can_cast(seed.dtype, target.dtype, "same_kind"):
                raise InputError(f"the {what} must hold real numbers, not {seed.dtype}")
            if seed.shape != target.shape and not seed.size == target.size == 1:
                owner = f"the result of {self.name}" if i == RETURN else label(self.signature, i)
                raise InputError(f"the {what} has shape {seed.shape}, but {owner} has shape {target.shape}")
            target[...] = seed.reshape(target.shape)
            seeds[i] = target if i in self.arrays else python_number(target)
        return seeds

    def run(self, arguments: Sequence[Any], cotangent: Any, tangent: Any) -> tuple[Any, Any]:
        """The outputs, and the derivative."""
        values = self.private(arguments)
        self.lengths.check(values)
        passed = list(values)
        found: dict[str, dict[int, Any]] = {"value": dict(enumerate(values))}
        if "reverse" in self.modes:
            if cotangent is None and (
                self.several_outputs or (self.out[0] != RETURN and values[self.out[0]].size != 1)
            ):
                raise InputError(f"{self.name} gives several numbers, so it needs a cotangent: see ad.vjp")
            seed = 1.0 if cotangent is None else cotangent
            bars = found["bar"] = self._seeds(values, self.out, self.several_outputs, seed, "cotangent")
            passed += [bars[i] for i in self.arrays] + [bars[RETURN]] * (self.signature.result[0] == "f")
        if "forward" in self.modes:
            dots = found["value dot"] = self._seeds(values, self.wrt, self.several_inputs, tangent, "tangent")
            passed += [dots[i] for i in self.inputs]
            if "reverse" in self.modes:
                found["bar dot"] = self._seeds(values, [], False, None, "")
                passed += [found["bar dot"][i] for i in self.arrays]
        memory = (ctypes.c_longdouble * len(self.results))()
        self.entry(*map(c_value, passed), memory)
        for slot, ((kind, i), code) in enumerate(self.results):
            if code[0] == "f":
                found[kind][i] = python_number(np.frombuffer(bytes(memory), code, 1, 16 * slot))
        if self.modes == ("forward",):
            return self.outputs(found["value"]), self.outputs(found["value dot"])
        gradients = found["bar dot" if "forward" in self.modes else "bar"]
        # A number that was passed by its address gets a number back.
        wanted = [
            gradients[i] if isinstance(arguments[i], np.ndarray) else python_number(gradients[i])
            for i in self.wrt
        ]
        return self.outputs(found["value"]), tuple(wanted) if self.several_inputs else wanted[0]
