"""Short digests of all that defines a descriptor or a potential, to tell whether two are the same."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from libdescriptor.descriptors.base import DescriptorBase


def form_of(model: Any) -> dict[str, Any]:
    """What defines it besides the values of its parameters, by name."""
    if isinstance(model, DescriptorBase):
        blank = object.__new__(type(model))
        zeros = model.parameters.updated(dict.fromkeys(model.parameters, 0.0))
        vars(blank).update(vars(model), _parameters=zeros)
        form = {"kind": model._KIND, **blank._arguments(), "labels": None}
    else:
        form = model.form()
    for name in [name for name in form if name.rpartition(".")[2] == "source"]:
        source = form[name]  # The same text under another file name is the same kernel.
        form[name] = [source["text"], dict(source["macros"]), dict(source["headers"])]
    return form


def digest(value: Any) -> str:
    return hashlib.sha256(_canonical(value)).hexdigest()[:12]


def _canonical(value: Any) -> bytes:
    if isinstance(value, Mapping):
        return _canonical([[str(key), value[key]] for key in sorted(value, key=str)])
    if isinstance(value, list | tuple):
        return b"[" + b",".join(map(_canonical, value)) + b"]"
    if isinstance(value, int | float | np.number | np.ndarray):
        # The last bits of a computed number may depend on the machine.
        fraction, exponent = np.frexp(np.asarray(value, float))
        return (np.ldexp(np.round(fraction * 2.0**36), exponent - 36) + 0.0).astype("<f8").tobytes()
    return repr(value).encode()
