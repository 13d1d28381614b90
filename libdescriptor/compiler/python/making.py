"""NumPy's functions that make arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.arrays import Array, Store, array_of
from libdescriptor.compiler.python.code import refuse
from libdescriptor.compiler.python.formulas import Formula, broadcast, filled
from libdescriptor.compiler.python.iteration import Range, items_of
from libdescriptor.compiler.python.loops import Index, size_of
from libdescriptor.compiler.python.maths import NUMPY
from libdescriptor.compiler.python.scalars import ONE, TRUE, ZERO, Scalar, constant
from libdescriptor.compiler.python.values import fixed, formula_of

_DTYPES = {np.dtype(float): float, np.dtype(int): int, np.dtype(np.int32): int, np.dtype(bool): bool}


def kind_of(dtype: Any, default: type) -> type:
    if dtype is None:
        return default
    try:
        return _DTYPES[np.dtype(dtype)]
    except (KeyError, TypeError):
        refuse("the dtype must be float, int or bool, and floats have 64 bits")


def integers_of(shape: Any) -> Index:
    given = [shape] if isinstance(shape, Scalar) else items_of(shape, "a shape")
    return tuple(s.integer(x, "a length") for x in given)


def lengths_of(shape: Any) -> Index:
    lengths = integers_of(shape)
    for length in lengths:
        s.require(s.compare(">=", length, ZERO), "a length is negative")
    return tuple(x if x.is_natural else s.larger(x, ZERO) for x in lengths)


def converted(formula: Formula, dtype: Any) -> Formula:
    kind = kind_of(dtype, formula.kind)
    return formula if kind is formula.kind else Formula(formula.shape, kind, formula.at)


def array(object: Any, dtype: Any = None, copy: Any = TRUE) -> Any:
    return array_of(converted(formula_of(object), dtype)) if fixed(copy, "copy") else asarray(object, dtype)


def asarray(a: Any, dtype: Any = None) -> Any:
    is_ready = isinstance(a, Array) and not a.is_list and kind_of(dtype, a.kind) is a.kind
    return a if is_ready else array(a, dtype)


def shape(a: Any) -> Index:
    return a.shape if isinstance(a, Array) else formula_of(a).shape


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return array_of(broadcast(converted(formula_of(fill_value), dtype), lengths_of(shape)))


def empty(shape: Any, dtype: Any = None) -> Any:
    zeros = filled(lengths_of(shape), s.cast(ZERO, kind_of(dtype, float)))
    return Array(Store(zeros, is_blank=True), zeros.shape) if zeros.shape else zeros.at(())


def kind_for(a: Any, dtype: Any) -> type:
    return kind_of(dtype, a.kind if isinstance(a, Array) else formula_of(a).kind)


def eye(N: Any, M: Any = None, k: Any = ZERO, dtype: Any = None) -> Any:
    def entry(index: Index) -> Scalar:
        return s.compare("==", s.add(index[0], s.integer(k, "k")), index[1])

    return array_of(Formula(lengths_of((N, M or N)), kind_of(dtype, float), entry))


def arange(start: Any, stop: Any = None, step: Any = ONE, dtype: Any = None) -> Any:
    start, stop = (ZERO, start) if stop is None else (start, stop)
    if not all(isinstance(x, Scalar) for x in (start, stop, step)):
        refuse("np.arange takes numbers")
    if (
        start.value == 0
        and step.value == 1
        and start.kind is step.kind is stop.kind is int
        and stop.is_natural
    ):
        return array_of(Formula((stop,), kind_of(dtype, int), lambda index: index[0]))
    if all(x.kind is not float or x.is_whole for x in (start, stop, step)):
        return array(Range(*(s.integer(x, "an argument of arange") for x in (start, stop, step))), dtype)
    if kind_of(dtype, float) is not float:
        refuse("np.arange of floats must give floats")
    count = s.larger(s.cast(NUMPY["ceil"](s.divide(s.subtract(stop, start), step)), int), ZERO)
    return array_of(Formula((count,), float, lambda index: s.add(s.multiply(index[0], step), start)))


def linspace(start: Any, stop: Any, num: Any = None, endpoint: Any = TRUE) -> Any:
    if not (isinstance(start, Scalar) and isinstance(stop, Scalar)):
        refuse("np.linspace takes numbers here")
    (count,), has_end = lengths_of(num or constant(50)), fixed(endpoint, "endpoint")
    steps = s.larger(s.subtract(count, ONE) if has_end else count, ONE)
    step = s.divide(s.subtract(stop, start), steps)

    def entry(index: Index) -> Scalar:
        return s.select(s.compare("==", index[0], steps), stop, s.add(s.multiply(index[0], step), start))

    return array_of(Formula((count,), float, entry))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{x.__name__: x for x in (array, asarray, shape, full, empty, eye, arange, linspace)},
    "copy": lambda a: array(a),
    "asanyarray": asarray,
    "astype": lambda x, dtype: array(x, dtype),
    "float64": lambda x: asarray(x, float),
    "int64": lambda x: asarray(x, int),
    "ndim": lambda a: constant(len(shape(a))),
    "size": lambda a: size_of(shape(a)),
    "isscalar": lambda element: constant(isinstance(element, Scalar)),
    "zeros": lambda shape, dtype=None: full(shape, ZERO, kind_of(dtype, float)),
    "ones": lambda shape, dtype=None: full(shape, ONE, kind_of(dtype, float)),
    "zeros_like": lambda a, dtype=None: full(shape(a), ZERO, kind_for(a, dtype)),
    "ones_like": lambda a, dtype=None: full(shape(a), ONE, kind_for(a, dtype)),
    "empty_like": lambda a, dtype=None: empty(shape(a), kind_for(a, dtype)),
    "full_like": lambda a, fill_value, dtype=None: full(shape(a), fill_value, kind_for(a, dtype)),
    "identity": lambda n, dtype=None: eye(n, dtype=dtype),
}
