"""A network as a list of layers, and the kernel that fuses one for each element with a descriptor."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.compiler.kernels.sources import read_source
from libdescriptor.descriptors import tables
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats
from libdescriptor.support.parameters import real_array, unknown_name
from libdescriptor.support.shipped import POTENTIALS

# (kind, *arrays) for a layer with weights, and (kind, *numbers) for an activation.
Layer: TypeAlias = tuple[Any, ...]
# The same with no weights: (kind, *shape of the bias), or the activation as it was.
Outline: TypeAlias = tuple[tuple[Any, ...], ...]

WEIGHTED = ("linear", "blocks", "scale")
# The functions of potentials/include/network.hpp, with the count of numbers that each takes after x.
ACTIVATIONS = {
    "tanh": 0,
    "sigmoid": 0,
    "silu": 0,
    "softplus": 2,
    "mish": 0,
    "leaky_relu": 1,
    "elu": 3,
    "gelu": 0,
    "gelu_tanh": 0,
}
MAX_LAYERS = 100


def checked_network(layers: Any, width: int, element: str) -> tuple[Outline, dict[str, Floats]]:
    """The outline of a network of `width` inputs, and its weights by name, in the kernel's order."""
    if not isinstance(layers, list | tuple) or len(layers) > MAX_LAYERS:
        raise InputError(f"the network of {element} must be a list of at most {MAX_LAYERS} layers")
    outline: list[tuple[Any, ...]] = []
    weights: dict[str, Floats] = {}
    for index, layer in enumerate(layers):
        where = f"layer {index} of {element}"
        kind, *given = layer if isinstance(layer, list | tuple) and layer else (layer,)
        if not isinstance(kind, str) or kind not in (*WEIGHTED, *ACTIVATIONS):
            raise unknown_name(kind, [*WEIGHTED, *ACTIVATIONS], f"kind of {where}:")
        arrays = [real_array(item, f"each number of {where}") for item in given]
        shapes = [array.shape for array in arrays]
        if kind in ACTIVATIONS:
            if shapes != [()] * ACTIVATIONS[kind]:
                raise InputError(f"{where}, {kind}, takes {ACTIVATIONS[kind]} numbers")
            if kind == "softplus" and arrays[0] == 0:
                raise InputError(f"{where}, softplus, must have a beta other than 0")
            outline.append((kind, *map(float, arrays)))
            continue
        wanted = _shapes(kind, width, shapes[0] if shapes else ())
        if shapes != wanted or (kind == "blocks" and width % wanted[1][0]):
            raise InputError(
                f"{where} gets {width} inputs, so its weight and bias must have the shapes {wanted}, "
                f"not {shapes}"
            )
        outline.append((kind, *wanted[1]))
        weights[f"{element}.{index}.weight"], weights[f"{element}.{index}.bias"] = arrays
        width = arrays[1].size
    if width != 1:
        raise InputError(f"the network of {element} must end in one output, the energy, not {width}")
    return tuple(outline), weights


def _shapes(kind: str, width: int, given: Sequence[int]) -> list[tuple[int, ...]]:
    """Those of a layer's weight and bias, for `width` inputs and the free sizes that `given` starts with."""
    first, second = (max(size, 1) for size in (*given, 1, 1)[:2])
    if kind == "blocks":
        return [(first, second, width // first), (first, second)]
    return [(first, width), (first,)] if kind == "linear" else [(width,), (width,)]


def filled(outline: Sequence[Sequence[Any]], weights: Mapping[str, Any], element: str) -> list[Layer]:
    """The layers that `checked_network` took apart."""
    return [
        (kind, *(np.array(weights[f"{element}.{index}.{name}"]) for name in ("weight", "bias")))
        if kind in WEIGHTED
        else (kind, *numbers)
        for index, (kind, *numbers) in enumerate(outline)
    ]


def fused_source(
    descriptor: KernelSource, outlines: Mapping[str, Outline], parameters: int, envelope: int
) -> KernelSource:
    """potentials/learned/neural.cpp for this descriptor. `outlines` is in the order of its species.

    So many of its `parameters` as `envelope` says lie between the weights and the descriptor's.
    """
    text, weights = _networks(list(outlines.values()), descriptor.outputs)
    text += tables.constants(WEIGHTS=weights, ENVELOPE=envelope, DESCRIPTOR_WIDTH=descriptor.outputs)

    # The descriptor's files get a folder of their own, and the macros that they would have on their own.
    files = {
        posixpath.normpath(f"descriptor/{name}"): content
        for name, content in (*descriptor.headers, (descriptor.name, descriptor.text))
    }
    counts = (("LD_OUTPUTS", descriptor.outputs), ("LD_PARAMETERS", descriptor.parameters))
    include = "".join(
        f"#undef {name.partition('(')[0]}\n#define {name} {value}\n"
        for name, value in (*counts, *descriptor.macros)
    )
    # Its file may define an `energy` too, which is not this one.
    include += f'#define energy ld_energy\n#include "descriptor/{descriptor.name}"\n#undef energy\n'
    source = read_source(
        POTENTIALS / "learned" / "neural.cpp",
        entry="energy",
        species=len(outlines),
        outputs=1,
        parameters=parameters,
        headers=files | {"neural_tables.hpp": text, "neural_descriptor.hpp": include},
    )
    own = weights + envelope
    return replace(
        source,
        frozen=(*[(weights, own)] * (envelope > 0), *((own + a, own + b) for a, b in descriptor.frozen)),
        same=tuple((own + a, own + b) for a, b in descriptor.same),
        whole=tuple((own + a, n) for a, n in descriptor.whole),
        unprepared=own,
    )


def _networks(outlines: list[Outline], width: int) -> tuple[str, int]:
    """C++ for `network_of`, and the count of weights. Elements of one outline share their code."""
    distinct = list(dict.fromkeys(outlines))
    bodies, sizes = zip(*(_chain(outline, width) for outline in distinct), strict=True)
    which = [distinct.index(outline) for outline in outlines]
    starts = np.cumsum([0, *(sizes[i] for i in which)]).tolist()
    text = tables.array("int", "OUTLINE", which) + tables.array("int", "FIRST_WEIGHT", starts)
    text += "inline double network_of(int center, const double* weights, const double* x0) {\n"
    text += "const double* w = weights + FIRST_WEIGHT[center];\n"
    text += "".join(f"if (OUTLINE[center] == {i}) {{\n{body}}}\n" for i, body in enumerate(bodies[:-1]))
    return text + bodies[-1] + "}\n", starts[-1]


def _chain(outline: Outline, width: int) -> tuple[str, int]:
    text, used = "", 0
    for i, (kind, *numbers) in enumerate(outline):
        x, y = f"x{i}", f"x{i + 1}"
        if kind in WEIGHTED:
            weight, bias = _shapes(kind, width, numbers)
            step = f"network::{kind}<{', '.join(map(str, weight))}>(w + {used}, {x}, {y});"
            width = math.prod(bias)
            used += math.prod(weight) + width
        else:
            given = ", ".join([f"{x}[i]", *map(repr, numbers)])
            step = f"for (int i = 0; i < {width}; ++i) {y}[i] = network::{kind}({given});"
        text += f"double {y}[{width}];\n{step}\n"
    return text + f"return x{len(outline)}[0];\n", used
