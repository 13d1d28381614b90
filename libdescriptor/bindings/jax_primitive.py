"""Any `Function`, and its derivatives, as a primitive of JAX."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from libdescriptor.bindings.derivatives import Derivative
from libdescriptor.bindings.functions import Function, check_real, framework, numeric

jax = framework("jax")
_ad, _batching, _mlir = (framework(f"jax.interpreters.{name}") for name in ("ad", "batching", "mlir"))


def apply(function: Function, inputs: Sequence[Any]) -> Any:
    traced = [any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(x)) for x in inputs]
    arrays = [jax.numpy.asarray(x if known else numeric(x)) for x, known in zip(inputs, traced, strict=True)]
    return _call(function, Derivative(), arrays)[0]


def _call(function: Function, operation: Derivative, arrays: Sequence[Any]) -> Any:
    return _primitive.bind(*arrays, function=function, operation=operation)


def _outputs(*arrays: Any, function: Function, operation: Derivative) -> list[Any]:
    inputs = operation.split(arrays)[0]
    reals = [x.dtype for x in inputs if jax.numpy.issubdtype(x.dtype, np.inexact)]
    for dtype in reals:
        check_real(dtype.name, "an array")
    value = function.shape([x.shape for x in inputs]), reals[0] if reals else jax.numpy.result_type(float)
    gradients = [(inputs[i].shape, inputs[i].dtype) for i in operation.wanted]
    return [jax.core.ShapedArray(*each) for each in [value] * operation.has_value + gradients]


def _on_host(function: Function, operation: Derivative, arrays: Sequence[Any], models: Sequence[Any]) -> Any:
    results = operation.evaluate(function, arrays)
    return [np.asarray(x, model.dtype).reshape(model.shape) for x, model in zip(results, models, strict=True)]


def _eager(*arrays: Any, function: Function, operation: Derivative) -> list[Any]:
    # A callback would be compiled anew each time, and would turn our errors into JAX's.
    models = _outputs(*arrays, function=function, operation=operation)
    return list(map(jax.numpy.asarray, _on_host(function, operation, list(map(np.asarray, arrays)), models)))


def _staged(*arrays: Any, function: Function, operation: Derivative) -> list[Any]:
    def callback(*words: Any) -> list[Any]:
        results = _on_host(function, operation, list(map(_from_words, words, types)), models)
        return [x.reshape(*x.shape, 1).view(np.uint32) for x in results]

    models = _outputs(*arrays, function=function, operation=operation)
    # `jax.enable_x64` holds for one thread, and on a callback's own, doubles would be rounded to float32.
    types = [x.dtype for x in arrays]
    words = [jax.lax.bitcast_convert_type(x, np.uint32) if x.dtype.itemsize == 8 else x for x in arrays]
    wide = [jax.ShapeDtypeStruct((*x.shape, x.dtype.itemsize // 4), np.uint32) for x in models]
    return [
        jax.lax.bitcast_convert_type(x, model.dtype).reshape(model.shape)
        for x, model in zip(jax.pure_callback(callback, wide, *words), models, strict=True)
    ]


def _from_words(words: Any, dtype: np.dtype[Any]) -> Any:
    array = np.asarray(words)
    return np.ascontiguousarray(array).view(dtype)[..., 0] if dtype.itemsize == 8 else array


def _nonzero(arrays: Sequence[Any]) -> dict[int, Any]:
    return {i: x for i, x in enumerate(arrays) if not isinstance(x, _ad.Zero) and x.dtype != jax.float0}


def _jvp(arrays: Sequence[Any], changes: Sequence[Any], *, function: Function, operation: Derivative) -> Any:
    results = _call(function, operation, arrays)
    found = operation.forward(partial(_call, function), arrays, _nonzero(changes))
    return results, [found.get(i, _ad.Zero(jax.typeof(x).to_tangent_aval())) for i, x in enumerate(results)]


def _transpose(given: Sequence[Any], *arrays: Any, function: Function, operation: Derivative) -> list[Any]:
    needed = [i for i, x in enumerate(arrays) if _ad.is_undefined_primal(x)]
    found = operation.reverse(partial(_call, function), arrays, _nonzero(given), needed)
    return [found.get(i) for i in range(len(arrays))]


def _vmap(arrays: Sequence[Any], axes: Sequence[Any], *, function: Function, operation: Derivative) -> Any:
    def row(own: dict[int, Any]) -> Any:
        return _call(function, operation, [own.get(i, x) for i, x in enumerate(arrays)])

    mapped = {i: jax.numpy.moveaxis(arrays[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}
    results = jax.lax.map(row, mapped)
    return results, [0] * len(results)


_primitive = framework("jax.extend.core").Primitive("libdescriptor")
_primitive.multiple_results = True
_primitive.def_impl(_eager)
_primitive.def_abstract_eval(_outputs)
_mlir.register_lowering(_primitive, _mlir.lower_fun(_staged, multiple_results=True))
_ad.primitive_jvps[_primitive] = _jvp
_ad.primitive_transposes[_primitive] = _transpose
_batching.primitive_batchers[_primitive] = _vmap
