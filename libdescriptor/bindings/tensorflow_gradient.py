"""Any `Function` on TensorFlow's tensors, with a custom gradient to second order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from libdescriptor.bindings.derivatives import Derivative, sparse
from libdescriptor.bindings.functions import Function, check_real, framework, numeric
from libdescriptor.errors import InputError

tf = framework("tensorflow")


_NO_GRADIENT = (
    "TensorFlow loses libdescriptor's gradient in tf.vectorized_map, in a vectorised tape.jacobian, and in "
    "forward mode inside tf.function. Use tf.map_fn or batch=, and tape.gradient"
)


def apply(function: Function, given: Sequence[Any]) -> Any:
    # A tape doesn't say which gradients it wants, so every tensor gets one. NumPy's arrays need none.
    tensors = [any(map(tf.is_tensor, tf.nest.flatten(x))) for x in given]
    inputs = [
        tf.convert_to_tensor(x if is_tensor else numeric(x))
        for x, is_tensor in zip(given, tensors, strict=True)
    ]
    if any(x.shape.rank is None for x in inputs):
        raise InputError("each tensor needs a known rank: give it a shape such as (None, 3)")
    reals = [x.dtype for x in inputs if x.dtype.is_floating or x.dtype.is_complex]
    for dtype in reals:
        check_real(dtype.name, "a tensor")
    fixed = {i for i, x in enumerate(inputs) if not (tensors[i] and x.dtype.is_floating)}
    value = tf.TensorSpec(function.shape([x.shape for x in inputs]), reals[0] if reals else tf.float64)

    def call(operation: Derivative, arguments: list[Any]) -> Any:
        varied = [i for i in range(len(arguments)) if i not in fixed]
        models = [value] * operation.has_value + [inputs[i] for i in operation.wanted]

        @tf.custom_gradient
        def differentiable(*own: Any) -> Any:
            replaced = dict(zip(varied, own, strict=True))
            arrays = [replaced.get(i, x) for i, x in enumerate(arguments)]
            if not tf.executing_eagerly():
                # The graph of the next derivative can reach this one's tensors, but not an earlier one's.
                arrays = [tf.identity(x) for x in arrays]

            def backward(*gradients: Any) -> list[Any]:
                dense = {i: tf.convert_to_tensor(x) for i, x in sparse(gradients).items()}
                found = operation.reverse(call, arrays, dense, varied)
                return [found.get(i) for i in varied]

            return _on_host(function, operation, arrays, models), backward

        return differentiable(*(arguments[i] for i in varied))

    return call(Derivative(), inputs)[0]


def _on_host(function: Function, operation: Derivative, tensors: Sequence[Any], models: Sequence[Any]) -> Any:
    types = [model.dtype for model in models]

    def callback(*arrays: Any) -> list[Any]:
        results = operation.evaluate(function, [np.asarray(x) for x in arrays])
        return [np.asarray(x, dtype.as_numpy_dtype) for x, dtype in zip(results, types, strict=True)]

    if tf.executing_eagerly():  # So that our errors reach the caller as they are.
        return [tf.convert_to_tensor(x) for x in callback(*tensors)]
    results = tf.nest.flatten(tf.numpy_function(callback, _guarded(tensors), types, stateful=False))
    for result, model in zip(results, models, strict=True):
        result.set_shape(model.shape)
    return _guarded(results)


def _guarded(tensors: Sequence[Any]) -> list[Any]:
    """Where a transform bypasses the custom gradient, in either direction, the callback's own would be 0."""
    return [
        tf.raw_ops.PreventGradient(input=x, message=_NO_GRADIENT) if x.dtype.is_floating else x
        for x in tensors
    ]
