"""Descriptors, potentials and compiled functions in JAX: under `jit` and `vmap`, and differentiable twice."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from libdescriptor.bindings.binding import bind
from libdescriptor.bindings.jax_primitive import apply

__all__ = ["wrap"]


def wrap(thing: Any, **options: Any) -> Callable[..., Any]:
    """A descriptor, a potential or a function from `libdescriptor.ad`, on JAX's arrays.

    The first two give `f(positions, numbers, cell, pbc, batch=None, parameters=None)`, which returns each
    atom's values (N, width) or energy (N,). `parameters` is a dictionary that replaces some of theirs, and
    can be differentiated too. The options are `DescriptorModule`'s `keep` and `cache_jacobian`.
    """
    return bind(thing, apply, options)
