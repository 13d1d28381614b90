"""A function from `libdescriptor.ad` as a `Function` of all its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from libdescriptor import ad
from libdescriptor.ad.arguments import label
from libdescriptor.ad.julia import Generic
from libdescriptor.ad.plan import RETURN, Plan
from libdescriptor.bindings.functions import Arrays, ByInput
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats


class Compiled:
    """`out` chooses the result as in `ad.evaluate`. Arrays are converted to the types that C++ declares."""

    def __init__(self, function: ad.Function, *, out: int | str | None = None) -> None:
        if not isinstance(function, ad.Function):
            raise InputError(
                f"expected a descriptor, a potential or a function from ad.load, not {function!r:.80}"
            )
        if not isinstance(out, int | str | None):
            raise InputError(f"out must choose one result, not {out!r:.80}")
        self._signature = None if isinstance(function, Generic) else function._signature
        if self._signature is not None:
            (self._result,) = Plan(function, (), out, ()).out
        elif isinstance(out, int) and out >= 0:
            self._result = out
        elif out in (None, "return"):  # Its types aren't known yet, so nothing tells what it writes.
            self._result, out = RETURN, "return"
        else:
            raise InputError(f"for a function in Julia, out must be an argument's position, not {out!r:.80}")
        self._function, self._out = function, out
        self._evaluate = ad.evaluate(function, out)
        self._derivatives: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def inputs(self, arguments: Sequence[Any]) -> Sequence[Any]:
        if self._signature is not None and len(arguments) != len(self._signature.parameters):
            count = len(self._signature.parameters)
            raise InputError(f"{self._function!r} takes {count} arguments, but got {len(arguments)}")
        return arguments

    def shape(self, shapes: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        return () if self._result == RETURN else tuple(shapes[self._result])

    def value(self, inputs: Arrays) -> Floats:
        result = self._evaluate(*self._arguments(inputs))
        if isinstance(result, tuple):
            raise InputError(f"{self._function!r} returns a tuple: have it write to an array instead")
        return np.array(result)

    def vjp(self, inputs: Arrays, cotangent: NDArray[Any], wanted: Sequence[int]) -> list[Floats]:
        return list(self._derivative(ad.vjp, wanted)(*self._arguments(inputs), cotangent=cotangent))

    def jvp(self, inputs: Arrays, tangents: ByInput) -> Floats:
        varied = sorted(tangents)
        direction = tuple(tangents[i] for i in varied)
        return self._derivative(ad.jvp, varied)(*self._arguments(inputs), tangent=direction)

    def vjp_tangent(
        self, inputs: Arrays, cotangent: NDArray[Any], tangents: ByInput, wanted: Sequence[int]
    ) -> list[Floats]:
        arguments, varied = self._arguments(inputs), sorted({*wanted, *tangents})
        direction = tuple(tangents.get(i, np.zeros(inputs[i].shape)) for i in varied)
        products = self._derivative(ad.hvp, varied)(*arguments, tangent=direction, cotangent=cotangent)
        return [self.jvp(inputs, tangents), *(products[varied.index(i)] for i in wanted)]

    def _derivative(self, transform: Callable[..., Any], wrt: Sequence[int]) -> Callable[..., Any]:
        if (key := (transform, *wrt)) not in self._derivatives:
            self._derivatives[key] = transform(self._function, tuple(wrt), self._out)
        return self._derivatives[key]

    def _arguments(self, inputs: Arrays) -> list[Any]:
        if self._signature is None:
            return list(inputs)
        arguments = []
        for position, (parameter, array) in enumerate(zip(self._signature.parameters, inputs, strict=True)):
            declared = np.dtype(array.dtype if parameter.dtype in ("", "V") else parameter.dtype)
            with np.errstate(invalid="ignore"):
                converted = np.array(array, declared, order="F" if self._signature.fortran else "C")
            # A real array that became an integer one would lose its gradient.
            if declared.kind in "iub" and (array.dtype.kind == "f" or (converted != array).any()):
                raise InputError(
                    f"{label(self._signature, position)} must hold integers that fit in {declared}"
                )
            arguments.append(converted)
        return arguments
