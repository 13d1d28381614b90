"""Descriptors, potentials and compiled functions in TensorFlow: under `tf.function` and two nested tapes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from libdescriptor.bindings.binding import bind
from libdescriptor.bindings.tensorflow_gradient import apply

__all__ = ["wrap"]


def wrap(thing: Any, **options: Any) -> Callable[..., Any]:
    """As `libdescriptor.jax.wrap`, on TensorFlow's tensors: `f(positions, numbers, cell, pbc, ...)`."""
    return bind(thing, apply, options)
