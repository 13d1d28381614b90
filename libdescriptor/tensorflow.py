"""Descriptors, potentials and compiled functions in TensorFlow: under `tf.function` and two nested tapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from libdescriptor.errors import NotDifferentiableError
from libdescriptor.learning.binding import bind
from libdescriptor.learning.functions import THIRD_DERIVATIVE, Function, check_real, framework, numeric

tf = framework("tensorflow")

__all__ = ["wrap"]


def wrap(thing: Any, **options: Any) -> Callable[..., Any]:
    """A descriptor, a potential or a function from `libdescriptor.ad`, on TensorFlow's tensors.

    The first two give `f(positions, numbers, cell, pbc, batch=None, parameters=None)`, which returns each
    atom's values (N, width) or energy (N,). `parameters` is a dictionary that replaces some of theirs, and
    can be differentiated too. The options are those of `libdescriptor.torch.DescriptorModule`.
    """
    return bind(thing, _apply, options)


def _apply(function: Function, given: Sequence[Any]) -> Any:
    # A tape doesn't say which gradients it wants, so every tensor gets one. NumPy's arrays need none.
    tensors = [any(map(tf.is_tensor, tf.nest.flatten(x))) for x in given]
    inputs = [
        tf.convert_to_tensor(x if is_tensor else numeric(x))
        for x, is_tensor in zip(given, tensors, strict=True)
    ]
    reals = [x.dtype for x in inputs if x.dtype.is_floating or x.dtype.is_complex]
    for dtype in reals:
        check_real(dtype.name, "a tensor")
    wanted = [i for i, x in enumerate(inputs) if tensors[i] and x.dtype.is_floating]
    shapes = [x.shape for x in inputs]
    result = tf.TensorSpec(function.shape(shapes), reals[0] if reals else tf.float64)
    models = [inputs[i] for i in wanted]
    count = len(inputs)

    @tf.custom_gradient
    def value(*varied: Any) -> Any:
        def backward(cotangent: Any) -> Any:
            return vjp(tf.convert_to_tensor(cotangent), *varied)

        return _on_host(lambda x: [function.value(x)], [result], joined(varied))[0], backward

    @tf.custom_gradient
    def vjp(cotangent: Any, *varied: Any) -> Any:
        arrays = [*joined(varied), cotangent]
        if not tf.executing_eagerly():
            # The graph of the next derivative can reach this one's tensors, but not those of the value's.
            arrays = [tf.identity(x) for x in arrays]

        def backward(*tangents: Any) -> Any:
            dense = [
                tf.zeros_like(arrays[i]) if tangent is None else tf.convert_to_tensor(tangent)
                for i, tangent in zip(wanted, tangents, strict=True)
            ]
            return vjp_of_vjp(*arrays, *dense)

        return _on_host(lambda x: function.vjp(x[:count], x[count], wanted), models, arrays), backward

    @tf.custom_gradient
    def vjp_of_vjp(*arrays: Any) -> Any:
        def call(x: list[Any]) -> Sequence[Any]:
            tangents = dict(zip(wanted, x[count + 1 :], strict=True))
            return function.vjp_of_vjp(x[:count], x[count], tangents, wanted)

        return _on_host(call, [result, *models], arrays), _refuse

    def joined(varied: Sequence[Any]) -> list[Any]:
        replaced = dict(zip(wanted, varied, strict=True))
        return [replaced.get(i, x) for i, x in enumerate(inputs)]

    return value(*models)


def _refuse(*gradients: object) -> None:
    raise NotDifferentiableError(THIRD_DERIVATIVE)


def _on_host(
    call: Callable[[list[Any]], Sequence[Any]], models: Sequence[Any], tensors: Sequence[Any]
) -> Any:
    types = [model.dtype for model in models]

    def callback(*arrays: Any) -> list[Any]:
        results = call([np.asarray(x) for x in arrays])
        return [np.asarray(x, dtype.as_numpy_dtype) for x, dtype in zip(results, types, strict=True)]

    if tf.executing_eagerly():  # So that our errors reach the caller as they are.
        return [tf.convert_to_tensor(x) for x in callback(*tensors)]
    results = tf.numpy_function(callback, tensors, types, stateful=False)
    for result, model in zip(tf.nest.flatten(results), models, strict=True):
        result.set_shape(model.shape)
    return tf.nest.flatten(results)
