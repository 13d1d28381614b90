"""Descriptors, potentials and compiled functions in JAX: under `jit` and `vmap`, and `grad` twice."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from libdescriptor.errors import NotDifferentiableError
from libdescriptor.learning.binding import bind
from libdescriptor.learning.functions import THIRD_DERIVATIVE, Function, check_real, framework, like, numeric

jax = framework("jax")

__all__ = ["wrap"]


def wrap(thing: Any, **options: Any) -> Callable[..., Any]:
    """A descriptor, a potential or a function from `libdescriptor.ad`, on JAX's arrays.

    The first two give `f(positions, numbers, cell, pbc, batch=None, parameters=None)`, which returns each
    atom's values (N, width) or energy (N,). `parameters` is a dictionary that replaces some of theirs, and
    can be differentiated too. The options are those of `libdescriptor.torch.DescriptorModule`.
    """
    return bind(thing, _apply, options)


def _apply(function: Function, inputs: Sequence[Any]) -> Any:
    traced = [any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(x)) for x in inputs]
    arrays = [jax.numpy.asarray(x if known else numeric(x)) for x, known in zip(inputs, traced, strict=True)]
    return _value(function, *arrays)


def _on_host(call: Callable[[list[Any]], Sequence[Any]], models: Sequence[Any], arrays: Sequence[Any]) -> Any:
    shapes = [jax.ShapeDtypeStruct(model.shape, model.dtype) for model in models]
    if not any(isinstance(x, jax.core.Tracer) for x in arrays):
        # A callback would be compiled anew each time, and would turn our errors into JAX's.
        return [jax.numpy.asarray(x) for x in like(call([np.asarray(x) for x in arrays]), shapes)]

    def callback(*words: Any) -> list[Any]:
        results = like(call([_from_words(x, model) for x, model in zip(words, types, strict=True)]), shapes)
        return [x.reshape(*x.shape, 1).view(np.uint32) for x in results]

    # `jax.enable_x64` holds for one thread, and on a callback's own, doubles would be rounded to float32.
    types = [x.dtype for x in arrays]
    words = [jax.lax.bitcast_convert_type(x, np.uint32) if x.dtype.itemsize == 8 else x for x in arrays]
    wide = [jax.ShapeDtypeStruct((*x.shape, x.dtype.itemsize // 4), np.uint32) for x in shapes]
    results = jax.pure_callback(callback, wide, *words, vmap_method="sequential")
    return [
        jax.lax.bitcast_convert_type(x, model.dtype).reshape(model.shape)
        for x, model in zip(results, shapes, strict=True)
    ]


def _from_words(words: Any, dtype: np.dtype[Any]) -> Any:
    array = np.asarray(words)
    return np.ascontiguousarray(array).view(dtype)[..., 0] if dtype.itemsize == 8 else array


def _varied(arguments: Sequence[Any]) -> tuple[list[Any], dict[int, None]]:
    """The values of a forward rule's arguments, and which are differentiated: as keys, which stay static."""
    real = [x.perturbed and jax.numpy.issubdtype(x.value.dtype, np.floating) for x in arguments]
    return [x.value for x in arguments], dict.fromkeys(i for i, varied in enumerate(real) if varied)


def _spread(positions: Sequence[int], gradients: Sequence[Any], count: int) -> tuple[Any, ...]:
    found = dict(zip(positions, gradients, strict=True))
    return tuple(found.get(i) for i in range(count))


def _is_zero(cotangent: object) -> bool:
    return isinstance(cotangent, jax.custom_derivatives.SymbolicZero)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _value(function: Function, *inputs: Any) -> Any:
    reals = [x.dtype for x in inputs if jax.numpy.issubdtype(x.dtype, np.inexact)]
    for dtype in reals:
        check_real(dtype.name, "an array")
    dtype = reals[0] if reals else jax.numpy.result_type(float)
    model = jax.ShapeDtypeStruct(function.shape([x.shape for x in inputs]), dtype)
    return _on_host(lambda arrays: [function.value(arrays)], [model], inputs)[0]


def _value_forward(function: Function, *arguments: Any) -> tuple[Any, Any]:
    inputs, varied = _varied(arguments)
    return _value(function, *inputs), (inputs, varied)


def _value_backward(function: Function, saved: Any, cotangent: Any) -> tuple[Any, ...]:
    inputs, wanted = saved[0], tuple(saved[1])
    if _is_zero(cotangent):
        return (None,) * len(inputs)
    return _spread(wanted, _vjp(function, wanted, *inputs, cotangent), len(inputs))


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _vjp(function: Function, wanted: tuple[int, ...], *arrays: Any) -> Any:
    """`arrays` holds the inputs and then the cotangent."""
    return _on_host(lambda x: function.vjp(x[:-1], x[-1], wanted), [arrays[i] for i in wanted], arrays)


def _vjp_forward(function: Function, wanted: tuple[int, ...], *arguments: Any) -> tuple[Any, Any]:
    arrays, varied = _varied(arguments)
    return _vjp(function, wanted, *arrays), (arrays, varied)


def _vjp_backward(function: Function, first: tuple[int, ...], saved: Any, given: Any) -> tuple[Any, ...]:
    arrays, varied = saved
    count = len(arrays) - 1
    tangents = {i: tangent for i, tangent in zip(first, given, strict=True) if not _is_zero(tangent)}
    wanted = tuple(i for i in varied if i < count)
    gradients = _vjp_of_vjp(function, wanted, tuple(tangents), *arrays, *tangents.values())
    return _spread([count, *wanted], gradients, len(arrays))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _vjp_of_vjp(function: Function, wanted: tuple[int, ...], moved: tuple[int, ...], *arrays: Any) -> Any:
    """`arrays` holds the inputs, the cotangent, and the tangents of the `moved` inputs."""
    count = len(arrays) - len(moved) - 1

    def call(x: list[Any]) -> Sequence[Any]:
        return function.vjp_of_vjp(x[:count], x[count], dict(zip(moved, x[count + 1 :], strict=True)), wanted)

    return _on_host(call, [arrays[i] for i in (count, *wanted)], arrays)


@_vjp_of_vjp.defjvp
def _refuse(*arguments: object) -> None:
    raise NotDifferentiableError(THIRD_DERIVATIVE)


_value.defvjp(_value_forward, _value_backward, symbolic_zeros=True)
_vjp.defvjp(_vjp_forward, _vjp_backward, symbolic_zeros=True)
