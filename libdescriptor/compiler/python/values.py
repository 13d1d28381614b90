"""Between Python's objects and their stand-ins. What has no stand-in, such as a module, is itself."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.arrays import Array, array_of
from libdescriptor.compiler.python.buffers import Buffer
from libdescriptor.compiler.python.code import out, refuse
from libdescriptor.compiler.python.formulas import Formula, filled, listed, same_length, shown
from libdescriptor.compiler.python.iteration import Range, described
from libdescriptor.compiler.python.lists import List
from libdescriptor.compiler.python.loops import FEW, Index, fixed_size, for_each, plain
from libdescriptor.compiler.python.scalars import ONE, ZERO, Scalar, constant
from libdescriptor.compiler.python.slots import Transient

_KINDS = {"b": bool, "i": int, "u": int, "f": float}
_OUTSIDE = "an array or list from outside the function"


class Varies(Exception):
    """A value is known only when the kernel runs."""


def lift(value: Any, origin: str = _OUTSIDE) -> Any:
    """With an `origin`, arrays and lists are read-only."""
    if isinstance(value, complex | np.complexfloating):
        refuse("complex numbers aren't supported", "keep the real and the imaginary part in two variables")
    if isinstance(value, np.ndarray | np.number | np.bool_):
        array = np.asarray(value)
        if array.dtype.kind not in _KINDS or isinstance(value, np.matrix | np.ma.MaskedArray):
            refuse(
                f"this {type(value).__name__} of {array.dtype} isn't supported",
                "use plain floats or integers",
            )
        if not array.ndim:
            return constant(_KINDS[array.dtype.kind](array))
    elif isinstance(value, bool | int | float):
        return constant(next(kind for kind in s.KINDS if isinstance(value, kind))(value))
    elif isinstance(value, range):
        return Range(*map(constant, (value.start, value.stop, value.step)))
    elif isinstance(value, tuple):
        return tuple.__new__(type(value), [lift(x, origin) for x in value])
    elif isinstance(value, slice):
        return slice(*map(lift, (value.start, value.stop, value.step)))
    elif isinstance(value, dict):
        return {key: lift(x, origin) for key, x in value.items()}
    elif not isinstance(value, list):
        return value
    if not origin:
        return _container(value, origin)
    if id(value) not in out.lifted:
        with out.inside(out.top):
            out.lifted[id(value)] = value, _container(value, origin)
    return out.lifted[id(value)][1]


def _container(value: Any, origin: str) -> Any:
    if isinstance(value, list):
        return List([lift(x, origin) for x in value], origin)
    kind = _KINDS[value.dtype.kind]
    entries = [constant(kind(x)) for x in value.ravel().tolist()]
    return array_of(listed([constant(x) for x in value.shape], kind, entries), origin)


def lower(value: Any) -> Any:
    if isinstance(value, Scalar):
        if not value.is_constant:
            raise Varies
        return value.value
    if isinstance(value, Array):
        if fixed_size(value.shape) is None:
            raise Varies
        with out.trial():
            entries = [lower(x) for x in value.formula().entries()]
        return np.array(entries, value.kind).reshape([x.value for x in value.shape])
    if isinstance(value, List):
        if (items := value.items) is None:
            raise Varies
        return [lower(x) for x in items]
    if isinstance(value, tuple):
        return tuple(map(lower, value))
    if isinstance(value, Range):
        return range(*map(lower, (value.start, value.stop, value.step)))
    if isinstance(value, Transient):
        raise Varies
    return value


def fixed(value: Any, what: str) -> Any:
    try:
        return lower(value)
    except Varies:
        refuse(f"{what} must be a constant", "write it out, or give it a name outside the function")


def formula_of(value: Any) -> Formula:
    """As `np.array` reads it."""
    if isinstance(value, Formula):
        return value
    if isinstance(value, Scalar):
        return filled((), value)
    if isinstance(value, Array):
        return value.formula()
    if isinstance(value, Range):
        return Formula((value.length(),), int, lambda index: value.get(plain(index[0])))
    if isinstance(value, List) and (column := value.column()):
        return column.formula()
    if isinstance(value, List) and value.items is None:
        return _table(value)
    if not isinstance(value, List | tuple):
        fix = "put it in a list" if isinstance(value, Transient) else None
        refuse(f"a number or an array is needed here, not {described(value)}", fix)
    parts = [formula_of(x) for x in (value if isinstance(value, tuple) else value.items or ())]
    if not any(x.shape for x in parts):
        kind = s.widest(*(x.kind for x in parts)) if parts else float
        return listed((constant(len(parts)),), kind, [x.at(()) for x in parts])
    return concatenated([x.viewed((ONE, *x.shape), lambda index: index[1:]) for x in parts], 0)


def _table(rows: List) -> Formula:
    """A list of tuples."""
    with out.trial():
        sample = formula_of(rows.get(s.unknown("row", int)))
    length = rows.length()
    buffer = Buffer((length, *sample.shape), sample.kind)

    def copy(place: Index) -> None:
        one = formula_of(rows.get(place[0]))
        for_each(one.shape, lambda index: buffer.store((*place, *index), one.at(index)))

    for_each((length,), copy)
    return Formula(buffer.shape, sample.kind, lambda index: buffer.load(index, "fixed"))


def concatenated(parts: Sequence[Formula], axis: int) -> Formula:
    problem = f"arrays of the shapes {' and '.join(shown(x.shape) for x in parts[:4])} can't be joined"
    shape, starts = list(parts[0].shape), [ZERO]
    for part in parts:
        if len(part.shape) != len(shape):
            refuse(problem)
        for other in (i for i in range(len(shape)) if i != axis):
            shape[other] = same_length(shape[other], part.shape[other], problem)
        starts.append(s.add(starts[-1], plain(part.shape[axis])))
    shape[axis], kind = starts[-1], s.widest(*(x.kind for x in parts))

    def moved(index: Index, position: Scalar) -> Index:
        return (*index[:axis], position, *index[axis + 1 :])

    def entry(index: Index, first: int = 0) -> Scalar:
        def own() -> Scalar:
            return parts[first].at(moved(index, s.subtract(index[axis], starts[first])))

        if first == len(parts) - 1:
            return own()
        return s.choose(s.compare("<", index[axis], starts[first + 1]), own, lambda: entry(index, first + 1))

    if shape[axis].is_constant and shape[axis].value <= FEW:
        return Formula(shape, kind, entry)
    buffer = Buffer(tuple(shape), kind)

    def copy(part: Formula, start: Scalar, index: Index) -> None:
        buffer.store(moved(index, s.add(plain(index[axis]), start)), part.at(index))

    for part, start in zip(parts, starts, strict=False):
        for_each(part.shape, partial(copy, part, start))
    return Formula(shape, kind, lambda index: buffer.load(index, "fixed"))
