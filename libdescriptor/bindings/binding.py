"""`wrap` for the frameworks whose layers are plain functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from libdescriptor.bindings.atomistic import Atomistic, Model, is_model, structure_inputs
from libdescriptor.bindings.functions import Function
from libdescriptor.support.parameters import named_values

# Converts a function's inputs to the framework's arrays, and gives its value as one.
Apply: TypeAlias = Callable[[Function, Sequence[Any]], Any]


def bind(thing: Any, apply: Apply, options: Mapping[str, Any]) -> Callable[..., Any]:
    if not is_model(thing):
        from libdescriptor.bindings.compiled import Compiled  # It loads LLVM.

        compiled = Compiled(thing, **options)
        return lambda *arguments: apply(compiled, compiled.inputs(arguments))
    return partial(_per_atom, apply, Model(thing, **options))


def _per_atom(
    apply: Apply,
    model: Model,
    positions: Any,
    numbers: Any,
    cell: Any = None,
    pbc: Any = None,
    batch: Any = None,
    parameters: Mapping[str, Any] | None = None,
) -> Any:
    named = named_values(parameters, "parameters")
    inputs = structure_inputs(positions, numbers, cell, pbc, batch)
    return apply(Atomistic(model, named), [*inputs, *named.values()])
