"""NumPy's functions that arrange an array's entries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.arrays import Array, array_of
from libdescriptor.compiler.python.code import refuse
from libdescriptor.compiler.python.formulas import Formula, broadcast, same_length, shown
from libdescriptor.compiler.python.indexing import get_item
from libdescriptor.compiler.python.iteration import items_of
from libdescriptor.compiler.python.lists import List
from libdescriptor.compiler.python.loops import Index, offset, plain, size_of
from libdescriptor.compiler.python.making import (
    arange,
    array,
    asarray,
    converted,
    full,
    integers_of,
    kind_for,
    lengths_of,
    shape,
)
from libdescriptor.compiler.python.scalars import FALSE, ONE, ZERO, Scalar, constant
from libdescriptor.compiler.python.selections import triangle, where_true
from libdescriptor.compiler.python.sharing import share
from libdescriptor.compiler.python.values import concatenated, fixed, formula_of

_LAST = constant(-1)


def axis_of(axis: Any, count: int) -> int:
    number = fixed(axis, "an axis")
    if not isinstance(number, int) or not -count <= number < count:
        refuse(f"there is no axis {number} in an array with {count}")
    return number % count


def _view(a: Any, shape: Sequence[Scalar], to_source: Callable[[Index], Index]) -> Any:
    if isinstance(a, Scalar) or not shape:
        return array_of(formula_of(a).viewed(shape, to_source))
    return a.view(shape, to_source)


def perhaps_view(formula: Formula, source: Any) -> Any:
    """For where NumPy gives a view or a copy, depending on how the source lies in memory."""
    result = array_of(formula)
    if isinstance(result, Array) and isinstance(source, Array):
        share(result.store, source.store)
    return result


def transpose(a: Any, axes: Any = None) -> Any:
    a = asarray(a)
    count = len(shape(a))
    order = list(range(count))[::-1] if axes is None else [axis_of(x, count) for x in items_of(axes, "axes")]
    if sorted(order) != list(range(count)):
        refuse("the axes don't match the array")
    return _view(
        a, [a.shape[i] for i in order], lambda index: tuple(index[order.index(i)] for i in range(count))
    )


def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    order = list(range(len(shape(a))))
    i, j = (axis_of(x, len(order)) for x in (axis1, axis2))
    order[i], order[j] = j, i
    return transpose(a, tuple(map(constant, order)))


def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    order = list(range(len(shape(a))))
    place = axis_of(destination, len(order))
    order.insert(place, order.pop(axis_of(source, len(order))))
    return transpose(a, tuple(map(constant, order)))


def expand_dims(a: Any, axis: Any) -> Any:
    return get_item(asarray(a), (*[slice(None)] * axis_of(axis, len(shape(a)) + 1), None))


def squeeze(a: Any, axis: Any = None) -> Any:
    lengths = shape(a)
    if axis is None and not all(x.is_constant for x in lengths):
        refuse("squeeze would drop the neighbours' axis where there is one neighbour", "give axis=")
    axes = (
        [i for i, x in enumerate(lengths) if x.value == 1] if axis is None else [axis_of(axis, len(lengths))]
    )
    for i in axes:
        same_length(lengths[i], ONE, "only an axis of length 1 can be squeezed")
    return get_item(asarray(a), tuple(ZERO if i in axes else slice(None) for i in range(len(lengths))))


def reshape(a: Any, shape: Any) -> Any:
    a, wanted = asarray(a), list(integers_of(shape))
    old = a.shape if isinstance(a, Array) else ()
    long = [x for x in old if x.value != 1]
    problem = f"the shape {shown(old)} can't become {shown(wanted)}"
    for axis in [i for i, x in enumerate(wanted) if x.value == -1][:1]:
        others = [x for i, x in enumerate(wanted) if i != axis and x.value != 1]
        rest = list(long)
        for length in list(others):
            if match := next((x for x in rest if x.code == length.code), None):
                rest.remove(match)
                others.remove(length)
        wanted[axis] = s.floor_divide(size_of(rest), size_of(others)) if others else size_of(rest)
    new = lengths_of(tuple(wanted))
    if [x.code for x in new if x.value != 1] == [x.code for x in long]:

        def padded(index: Index) -> Index:
            kept = iter(i for i, x in zip(index, new, strict=True) if x.value != 1)
            return tuple(ZERO if x.value == 1 else next(kept) for x in old)

        return _view(a, new, padded)
    same_length(size_of(old), size_of(new), problem)

    def unravelled(index: Index) -> Index:
        rest, places = offset(new, index), []
        for length in old[:0:-1]:
            places.append(s.modulo(rest, length))
            rest = s.floor_divide(rest, length)
        return (rest, *reversed(places))

    if len(old) == 1:
        return _view(a, new, unravelled)
    return perhaps_view(formula_of(a).viewed(new, unravelled), a)


def ravel(a: Any) -> Any:
    flat = reshape(a, _LAST)
    return perhaps_view(flat.formula(), a) if isinstance(a, Array) and a.to_store else flat


def _at_least(count: int, a: Any) -> Any:
    return (
        get_item(asarray(a), (*[None] * (count - len(shape(a))), ...))
        if len(shape(a)) < count
        else asarray(a)
    )


def _is_in_memory(arrays: Any) -> bool:
    return isinstance(arrays, Array) or (isinstance(arrays, List) and arrays.items is None)


def concatenate(arrays: Any, axis: Any = ZERO) -> Any:
    if _is_in_memory(arrays) and len(lengths := shape(whole := array(arrays))) > 1:
        place = 0 if axis is None else axis_of(axis, len(lengths) - 1)
        joined = [*lengths[1 : place + 1], size_of((lengths[0], lengths[place + 1])), *lengths[place + 2 :]]
        return reshape(moveaxis(whole, ZERO, constant(place)), _LAST if axis is None else tuple(joined))
    parts = [formula_of(ravel(x) if axis is None else x) for x in items_of(arrays, "concatenate")]
    if not parts:
        refuse("there is nothing to concatenate")
    return array_of(concatenated(parts, axis_of(axis or ZERO, len(parts[0].shape))))


def stack(arrays: Any, axis: Any = ZERO) -> Any:
    return moveaxis(array(arrays), ZERO, axis)


def hstack(tup: Any) -> Any:
    if _is_in_memory(tup):
        count = len(shape(tup))
        return array(tup) if count == 1 else concatenate(tup, ZERO if count == 2 else ONE)
    parts = tuple(_at_least(1, x) for x in items_of(tup, "hstack"))
    return concatenate(parts, ONE if parts and len(parts[0].shape) > 1 else ZERO)


def vstack(tup: Any) -> Any:
    if _is_in_memory(tup):
        return (
            array(tup)
            if len(shape(tup)) == 2
            else concatenate(tup)
            if len(shape(tup)) > 2
            else expand_dims(tup, ONE)
        )
    return concatenate(tuple(_at_least(2, x) for x in items_of(tup, "vstack")))


def column_stack(tup: Any) -> Any:
    if _is_in_memory(tup) and len(shape(tup)) == 2:
        return transpose(array(tup))
    parts = items_of(tup, "column_stack")
    return concatenate(tuple(x if len(shape(x)) > 1 else transpose(_at_least(2, x)) for x in parts), ONE)


def _triangular(sign: str) -> Callable[..., Any]:
    def call(m: Any, k: Any = ZERO) -> Any:
        matrix, diagonal = formula_of(m), s.integer(k, "k")
        if len(matrix.shape) < 2:
            refuse("triu and tril take a matrix")

        def entry(index: Index) -> Scalar:
            i, j = index[-2:]
            if diagonal.value == (1 if sign == ">=" else -1):
                keep = s.compare(sign[0], j, i)
            else:
                keep = s.compare(sign, j, s.add(i, diagonal))
            return s.choose(keep, lambda: matrix.at(index), lambda: FALSE)

        return array_of(Formula(matrix.shape, matrix.kind, entry))

    return call


def _triangle_indices(is_upper: bool) -> Callable[..., Any]:
    def call(n: Any, k: Any = ZERO, m: Any = None) -> tuple[Any, ...]:
        rows, columns = lengths_of((n, m or n))
        return tuple(map(array_of, triangle(rows, columns, s.integer(k, "k"), is_upper).indices()))

    return call


def diagonal(a: Any, offset: Any = ZERO, axis1: Any = ZERO, axis2: Any = ONE) -> Any:
    source, k = formula_of(a), fixed(offset, "the offset")
    first, second = (axis_of(x, len(source.shape)) for x in (axis1, axis2))
    others = [i for i in range(len(source.shape)) if i not in (first, second)]
    skips = {first: constant(max(-k, 0)), second: constant(max(k, 0))}
    length = s.smaller(*(s.subtract(source.shape[i], skip) for i, skip in skips.items()))

    def to_source(index: Index) -> Index:
        places = dict(zip(others, index, strict=False)) | {i: s.add(index[-1], x) for i, x in skips.items()}
        return tuple(places[i] for i in range(len(places)))

    lengths = [*(source.shape[i] for i in others), length if length.is_natural else s.larger(length, ZERO)]
    return perhaps_view(source.viewed(lengths, to_source), a)


def diag(v: Any, k: Any = ZERO) -> Any:
    if len(shape(v)) != 1:
        return diagonal(v, k)
    source, skip = formula_of(v), fixed(k, "k")

    def entry(index: Index) -> Scalar:
        is_on = s.compare("==", s.add(index[0], constant(skip)), index[1])
        return s.choose(is_on, lambda: source.at((index[skip < 0],)), lambda: FALSE)

    return array_of(Formula([s.add(source.shape[0], constant(abs(skip)))] * 2, source.kind, entry))


def fill_diagonal(a: Any, val: Any) -> None:
    if not isinstance(a, Array) or len(a.shape) != 2:
        refuse("fill_diagonal takes a matrix")
    length = s.smaller(*a.shape)
    new = broadcast(formula_of(val), (length,))
    if not a.is_replaceable:
        a.view((length,), lambda index: index * 2).assign(new)
        return
    old = a.formula()

    def entry(index: Index) -> Scalar:
        return s.choose(s.compare("==", *index), lambda: new.at(index[:1]), lambda: old.at(index))

    a.assign(Formula(a.shape, a.kind, entry))


def nonzero(a: Any) -> tuple[Any, ...]:
    return tuple(map(array_of, where_true(converted(formula_of(a), bool)).indices()))


def flip(m: Any, axis: Any = None) -> Any:
    count = len(shape(m))
    axes = range(count) if axis is None else [axis_of(axis, count)]
    return get_item(asarray(m), tuple(slice(None, None, _LAST if i in axes else None) for i in range(count)))


def _along(
    a: Any, axis: Any, length: Callable[[Scalar], Scalar], source: Callable[[Scalar, Scalar], Scalar]
) -> Any:
    """A copy in which one axis has a new `length`, and each position a `source`. Both get the old length."""
    formula = formula_of(ravel(a) if axis is None else a)
    place = axis_of(axis or ZERO, len(formula.shape))
    old = plain(formula.shape[place])

    def to_source(index: Index) -> Index:
        return (*index[:place], source(plain(index[place]), old), *index[place + 1 :])

    return array_of(
        formula.viewed((*formula.shape[:place], length(old), *formula.shape[place + 1 :]), to_source)
    )


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    by = s.integer(shift, "the shift")
    rolled = _along(a, axis, lambda n: n, lambda i, n: s.modulo(s.subtract(i, by), n))
    return reshape(rolled, shape(a)) if axis is None else rolled


def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    (count,) = lengths_of(s.integer(repeats, "the number of repeats"))
    return _along(a, axis, lambda n: s.multiply(n, count), lambda i, _: s.floor_divide(i, count))


def tile(A: Any, reps: Any) -> Any:
    counts = lengths_of(reps)
    A = array(_at_least(len(counts), A))
    for axis, count in enumerate(counts, -len(counts)):
        A = _along(A, constant(axis), lambda n, count=count: s.multiply(n, count), s.modulo)  # type: ignore[misc]
    return A


def meshgrid(*xi: Any, indexing: str = "xy") -> tuple[Any, ...]:
    vectors, order = [formula_of(ravel(x)) for x in xi], list(range(len(xi)))
    if indexing == "xy":
        order[:2] = order[:2][::-1]
    lengths = [vectors[i].shape[0] for i in order]
    return tuple(
        array_of(x.viewed(lengths, lambda index, i=i: (index[i],)))  # type: ignore[misc]
        for x, i in zip(vectors, order, strict=True)
    )


def _ix(*args: Any) -> tuple[Any, ...]:
    vectors = [nonzero(x)[0] if kind_for(x, None) is bool else asarray(x) for x in args]
    return tuple(
        get_item(x, tuple(slice(None) if i == j else None for j in range(len(args))))
        for i, x in enumerate(vectors)
    )


_triu_indices, _tril_indices = _triangle_indices(True), _triangle_indices(False)

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        function.__name__: function
        for function in (
            *(transpose, swapaxes, moveaxis),
            *(expand_dims, squeeze, reshape, ravel, concatenate, stack, hstack, vstack, column_stack),
            *(diagonal, diag, fill_diagonal, nonzero, flip, roll, repeat, tile, meshgrid),
        )
    },
    "atleast_1d": lambda a: _at_least(1, a),
    "atleast_2d": lambda a: _at_least(2, a),
    "broadcast_to": lambda array, shape: perhaps_view(broadcast(formula_of(array), lengths_of(shape)), array),
    "append": lambda arr, values, axis=None: concatenate((arr, values), axis),
    "triu": _triangular(">="),
    "tril": _triangular("<="),
    "tri": lambda N, M=None, k=ZERO, dtype=None: _triangular("<=")(full((N, M or N), ONE, dtype or float), k),
    "triu_indices": _triu_indices,
    "tril_indices": _tril_indices,
    "triu_indices_from": lambda arr, k=ZERO: _triu_indices(shape(arr)[0], k, shape(arr)[1]),
    "tril_indices_from": lambda arr, k=ZERO: _tril_indices(shape(arr)[0], k, shape(arr)[1]),
    "diag_indices": lambda n: (arange(n),) * 2,
    "flatnonzero": lambda a: nonzero(ravel(a))[0],
    "ix_": _ix,
}
