"""A `torch.nn.Sequential` as a list of layers. Modules are known by name, so PyTorch is never imported."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from libdescriptor.calculators.network import Layer
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _array(tensor: Any, otherwise: Any = None) -> Floats:
    return otherwise if tensor is None else tensor.detach().cpu().double().numpy()


def _linear(module: Any) -> Layer:
    return "linear", _array(module.weight), _array(module.bias, np.zeros(module.out_features))


def _batch_norm(module: Any) -> Layer:
    if module.running_var is None:
        raise InputError(
            "a BatchNorm1d with no running statistics makes an atom's energy depend on its batch"
        )
    weight = _array(module.weight, 1.0) / np.sqrt(_array(module.running_var) + module.eps)
    return "scale", weight, _array(module.bias, 0.0) - weight * _array(module.running_mean)


_LAYERS: dict[str, Callable[[Any], Layer | None]] = {
    "Linear": _linear,
    "BatchNorm1d": _batch_norm,
    "Identity": lambda module: None,
    "Dropout": lambda module: None,
    "Tanh": lambda module: ("tanh",),
    "Sigmoid": lambda module: ("sigmoid",),
    "SiLU": lambda module: ("silu",),
    "Mish": lambda module: ("mish",),
    "Softplus": lambda module: ("softplus", module.beta, module.threshold),
    "ReLU": lambda module: ("leaky_relu", 0.0),
    "LeakyReLU": lambda module: ("leaky_relu", module.negative_slope),
    "ELU": lambda module: ("elu", 1.0, module.alpha, 1.0),
    "CELU": lambda module: ("elu", 1.0, module.alpha, 1 / module.alpha),
    "SELU": lambda module: ("elu", _SELU_SCALE, _SELU_SCALE * _SELU_ALPHA, 1.0),
    "GELU": lambda module: ("gelu_tanh" if module.approximate == "tanh" else "gelu",),
}


def layers_of(module: Any, element: str) -> list[Layer]:
    # The class that defines `forward` says what a module computes: a subclass may keep it or replace it.
    owner = next((cls for cls in type(module).__mro__ if "forward" in vars(cls)), type(module))
    name = owner.__name__.replace("_BatchNorm", "BatchNorm1d")
    if not owner.__module__.startswith("torch.nn.modules.") or name not in {"Sequential", *_LAYERS}:
        raise InputError(
            f"the network of {element} holds a {type(module).__name__}, which can't be compiled. "
            f"Build it from Sequential, {', '.join(_LAYERS)}"
        )
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        raise InputError(f"a {name} in the network of {element} has a forward hook: remove it first")
    if name == "Sequential":
        return [layer for part in module for layer in layers_of(part, element)]
    layer = _LAYERS[name](module)
    return [] if layer is None else [layer]
