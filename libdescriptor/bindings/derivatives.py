"""A `Function`'s value and derivatives as one family of operations, and the chain rule among them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from libdescriptor.bindings.functions import Arrays, Function
from libdescriptor.errors import NotDifferentiableError
from libdescriptor.support.arrays import Floats

# A framework's arrays, by their position among an operation's arguments or results. One that is absent is 0.
Sparse: TypeAlias = Mapping[int, Any]
# Applies an operation to a framework's arrays, in a way that the framework can differentiate.
Call: TypeAlias = Callable[["Derivative", list[Any]], Sequence[Any]]

_TOO_DEEP = (
    "libdescriptor's functions can be differentiated twice, the first time in reverse mode. "
    "This asks for a third time, or for a derivative of forward mode"
)


@dataclass(frozen=True)
class Derivative:
    """The `value` of a function, its `vjp` by the `wanted` inputs, its `jvp` along the `moved`, or both.

    The arguments are the inputs, then a cotangent if any is wanted, then a tangent for each that is moved.
    The results are the value or its change, which a plain `vjp` lacks, and then one for each that is wanted.
    """

    wanted: tuple[int, ...] = ()
    moved: tuple[int, ...] = ()

    @property
    def has_value(self) -> bool:
        return bool(self.moved) or not self.wanted

    def split(self, arguments: Sequence[Any]) -> tuple[list[Any], Any, dict[int, Any]]:
        """The inputs, the cotangent or None, and the tangents by input."""
        start = len(arguments) - len(self.moved)
        tangents = dict(zip(self.moved, arguments[start:], strict=True))
        if self.wanted:
            return list(arguments[: start - 1]), arguments[start - 1], tangents
        return list(arguments[:start]), None, tangents

    def evaluate(self, function: Function, arrays: Arrays) -> list[Floats]:
        inputs, cotangent, tangents = self.split(arrays)
        if not self.wanted:
            return [function.jvp(inputs, tangents) if tangents else function.value(inputs)]
        if tangents:
            return function.vjp_tangent(inputs, cotangent, tangents, self.wanted)
        return function.vjp(inputs, cotangent, self.wanted)

    def reverse(self, call: Call, arguments: Sequence[Any], given: Sparse, needed: Collection[int]) -> Sparse:
        """The gradients by the `needed` arguments, from those by the results."""
        inputs, cotangent, tangents = self.split(arguments)
        count, first = len(inputs), len(arguments) - len(self.moved)
        by_inputs = [i for i in range(count) if i in needed]
        by_tangents = {place: i for place, i in enumerate(self.moved, first) if place in needed}
        by_cotangent = bool(self.wanted) and count in needed
        found: dict[int, Any] = {}

        def add(places: Collection[int], wanted: Collection[int], weights: Any, along: Sparse) -> None:
            if places:
                results = _apply(call, inputs, wanted, weights, along)
                _accumulate(found, places, results[-len(places) :])

        if self.has_value and 0 in given:
            add(by_inputs, by_inputs, given[0], tangents)
            add(by_tangents, by_tangents.values(), given[0], {})
        along = {i: given[place] for place, i in enumerate(self.wanted, self.has_value) if place in given}
        if along and self.moved:
            if by_inputs or by_cotangent:
                raise NotDifferentiableError(_TOO_DEEP)
            add(by_tangents, by_tangents.values(), cotangent, along)  # A Hessian is symmetric.
        elif along:
            add([count] * by_cotangent + by_inputs, by_inputs, cotangent, along)
        return found

    def forward(self, call: Call, arguments: Sequence[Any], changes: Sparse) -> Sparse:
        """The changes of the results, from those of the arguments."""
        inputs, cotangent, tangents = self.split(arguments)
        of_inputs, of_cotangent, of_tangents = self.split([changes.get(i) for i in range(len(arguments))])
        gradients = range(self.has_value, self.has_value + len(self.wanted))
        found: dict[int, Any] = {}
        if along := {i: change for i, change in enumerate(of_inputs) if change is not None}:
            if self.moved:
                raise NotDifferentiableError(_TOO_DEEP)
        else:
            along = {i: change for i, change in of_tangents.items() if change is not None}
        if along:
            results = _apply(call, inputs, self.wanted, cotangent, along)
            _accumulate(found, range(gradients.stop), results[-gradients.stop :])
        if of_cotangent is not None:
            results = _apply(call, inputs, self.wanted, of_cotangent, tangents)
            _accumulate(found, gradients, results[gradients.start :])
        return found


def sparse(arrays: Sequence[Any]) -> Sparse:
    return {i: array for i, array in enumerate(arrays) if array is not None}


def _apply(
    call: Call, inputs: list[Any], wanted: Collection[int], cotangent: Any, tangents: Sparse
) -> Sequence[Any]:
    weights = [cotangent] if wanted else []
    return call(Derivative(tuple(wanted), tuple(tangents)), [*inputs, *weights, *tangents.values()])


def _accumulate(sums: dict[int, Any], places: Collection[int], terms: Sequence[Any]) -> None:
    for place, term in zip(places, terms, strict=True):
        sums[place] = sums[place] + term if place in sums else term
