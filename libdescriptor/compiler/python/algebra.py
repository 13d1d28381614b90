"""NumPy's reductions and products."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from libdescriptor.compiler.python import formulas, making, maths, shapes
from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.arrays import array_of
from libdescriptor.compiler.python.code import refuse
from libdescriptor.compiler.python.formulas import (
    Formula,
    common_shape,
    computed,
    elementwise,
    filled,
    spread_at,
)
from libdescriptor.compiler.python.loops import Index, size_of
from libdescriptor.compiler.python.making import kind_of
from libdescriptor.compiler.python.reductions import Combine, contracted, extreme_start, fold, reduced
from libdescriptor.compiler.python.scalars import FALSE, ONE, ZERO, Scalar, constant
from libdescriptor.compiler.python.shapes import axis_of
from libdescriptor.compiler.python.values import fixed, formula_of


def _axes(axis: Any, formula: Formula) -> list[int]:
    count = len(formula.shape)
    axes = (
        range(count)
        if axis is None
        else [axis_of(x, count) for x in (axis if isinstance(axis, tuple) else [axis])]
    )
    if len(set(axes)) < len(axes):
        refuse("an axis is given twice")
    return sorted(axes)


def _kept(result: Formula, axes: Sequence[int], keepdims: Any) -> Any:
    if fixed(keepdims, "keepdims"):
        lengths = iter(result.shape)
        shape = [ONE if i in axes else next(lengths) for i in range(len(result.shape) + len(axes))]
        result = result.viewed(shape, lambda index: tuple(x for i, x in enumerate(index) if i not in axes))
    return array_of(result)


def _total(combine: Combine) -> Callable[..., Any]:
    def call(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = FALSE, where: Any = None) -> Any:
        source = formula_of(a)
        source = Formula(source.shape, kind_of(dtype, source.kind), source.at)
        if where is not None:
            source = formulas.where(formula_of(where), source, filled((), ZERO if combine is s.add else ONE))
        axes = _axes(axis, source)
        return _kept(reduced(source, axes, combine), axes, keepdims)

    return call


def _extreme(combine: Combine) -> Callable[..., Any]:
    def call(
        a: Any, axis: Any = None, *, keepdims: Any = FALSE, initial: Any = None, where: Any = None
    ) -> Any:
        source = formula_of(a)
        axes = _axes(axis, source)
        if initial is None and where is not None:
            refuse("where= needs initial=")
        if initial is None:
            return _kept(reduced(source, axes, combine), axes, keepdims)
        start = s.cast(formula_of(initial).at(()), source.kind)
        if where is not None:
            source = formulas.where(
                formula_of(where), source, filled((), extreme_start(source.kind, combine))
            )
        return _kept(fold(source, axes, combine, start), axes, keepdims)

    return call


def _logical(combine: Combine) -> Callable[..., Any]:
    return lambda a, axis=None, *, keepdims=FALSE: _total(combine)(a, axis, keepdims=keepdims)


total, largest, least = _total(s.add), _extreme(maths.maximum), _extreme(maths.minimum)


def mean(a: Any, axis: Any = None, *, keepdims: Any = FALSE) -> Any:
    source = formula_of(a)
    count = size_of([source.shape[i] for i in _axes(axis, source)])
    return array_of(
        elementwise(s.divide, formula_of(total(source, axis, keepdims=keepdims)), filled((), count))
    )


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = FALSE) -> Any:
    source, order = formula_of(x), fixed(ord, "the order of a norm")
    axes = _axes(axis, source)
    if order not in ((None, 1, 2, math.inf) if len(axes) == 1 else (None, "fro")):
        refuse(f"the norm of order {order} isn't supported", "write it as a sum")
    source = Formula(source.shape, float, source.at)
    if order in (1, math.inf):
        sizes = elementwise(maths.absolute, source, is_cheap=True)
        return (
            total(sizes, axis, keepdims=keepdims)
            if order == 1
            else largest(sizes, axis, keepdims=keepdims, initial=ZERO)
        )
    squares = reduced(elementwise(maths.NUMPY["square"], source, is_cheap=True), axes, s.add)
    return _kept(elementwise(maths.sqrt, squares), axes, keepdims)


def _product(a: Formula, b: Formula, first: Sequence[int], second: Sequence[int]) -> Any:
    """The sum over these pairs of axes."""
    left = list(range(len(a.shape)))
    right = [first[second.index(i)] if i in second else -1 - i for i in range(len(b.shape))]
    return array_of(contracted([a, b], [left, right], [x for x in left + right if x not in first], False))


def dot(a: Any, b: Any) -> Any:
    x, y = formula_of(a), formula_of(b)
    if not x.shape or not y.shape:
        return array_of(elementwise(s.multiply, x, y))
    return _product(x, y, [len(x.shape) - 1], [max(len(y.shape) - 2, 0)])


def inner(a: Any, b: Any) -> Any:
    x, y = formula_of(a), formula_of(b)
    return _product(x, y, [len(x.shape) - 1], [len(y.shape) - 1]) if x.shape and y.shape else dot(x, y)


def tensordot(a: Any, b: Any, axes: Any = None) -> Any:
    x, y, given = formula_of(a), formula_of(b), 2 if axes is None else fixed(axes, "axes")
    pairs = (range(-given, 0), range(given)) if isinstance(given, int) else given
    first, second = (
        [axis_of(constant(i), len(z.shape)) for i in ([own] if isinstance(own, int) else own)]
        for z, own in zip((x, y), pairs, strict=True)
    )
    if len(first) != len(second):
        refuse("tensordot needs as many axes of each array")
    return _product(x, y, first, second)


def matmul(a: Any, b: Any) -> Any:
    x, y = formula_of(a), formula_of(b)
    if not x.shape or not y.shape:
        refuse("@ takes arrays", "multiply by a number with *")
    left, right = "ij"[-len(x.shape) :], "jk"[: len(y.shape)]
    stacks = [range(2 - len(z.shape), 0) for z in (x, y)]
    result = [*max(stacks, key=len), *(left + right).replace("j", "")]
    return array_of(contracted([x, y], [[*stacks[0], *left], [*stacks[1], *right]], result, False))


def einsum(subscripts: Any, *operands: Any, optimize: Any = None) -> Any:
    term = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
    text = subscripts.replace(" ", "") if isinstance(subscripts, str) else "?"
    inputs, arrow, output = text.partition("->")
    if not re.fullmatch(rf"{term}(,{term})*(->{term})?", text) or inputs.count(",") + 1 != len(operands):
        refuse("einsum needs a string such as 'ja,ka->jk', with a part for each array")
    sources = [formula_of(x) for x in operands]

    def labelled(part: str, hidden: int) -> list[Any]:
        before, dots, after = part.partition("...")
        return [*before, *(range(-hidden, 0) if dots else ()), *after]

    parts = inputs.split(",")
    hidden = [
        len(x.shape) - len(part) + 3 if "." in part else 0 for x, part in zip(sources, parts, strict=True)
    ]
    counts = Counter(filter(str.isalpha, inputs))
    if not arrow:
        output = "..." + "".join(sorted(x for x in counts if counts[x] == 1))
    letters = output.replace(".", "")
    if len(set(letters)) < len(letters) or set(letters) - set(counts) or (max(hidden) and "." not in output):
        refuse(f"the result of {subscripts!r} doesn't follow from its inputs")
    labels, result = list(map(labelled, parts, hidden)), labelled(output, max(hidden))
    formula = contracted(sources, labels, result, True)
    is_view = len(sources) == 1 and set(labels[0]) == set(result)
    return shapes.perhaps_view(formula, operands[0]) if is_view else array_of(formula)


def outer_with(function: maths.Function, a: Any, b: Any) -> Any:
    x, y = formula_of(a), formula_of(b)
    padded = x.viewed((*x.shape, *[ONE] * len(y.shape)), lambda index: index[: len(x.shape)])
    return array_of(elementwise(function, padded, y))


def cross(a: Any, b: Any) -> Any:
    x, y = formula_of(a), formula_of(b)
    if any(not z.shape or z.shape[-1].value != 3 for z in (x, y)):
        refuse("np.cross takes vectors of length 3, along the last axis")

    def entry(index: Index) -> Scalar:
        def part(z: Formula, step: int) -> Scalar:
            return spread_at(z, (*index[:-1], s.modulo(s.add(index[-1], constant(step)), constant(3))))

        return s.subtract(s.multiply(part(x, 1), part(y, 2)), s.multiply(part(x, 2), part(y, 1)))

    return array_of(computed(common_shape([x.shape, y.shape]), s.widest(x.kind, y.kind, int), entry))


def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return shapes.nonzero(condition)
    return array_of(formulas.where(*map(formula_of, (condition, x, y))))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    result = formula_of(a)
    for function, limit in ((maths.maximum, a_min or min), (maths.minimum, a_max or max)):
        if limit is not None:
            result = elementwise(function, result, formula_of(limit))
    return array_of(result)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{x.__name__: x for x in (mean, dot, inner, tensordot, matmul, einsum, cross)},
    "sum": total,
    "prod": _total(s.multiply),
    "max": largest,
    "amax": largest,
    "min": least,
    "amin": least,
    "all": _logical(s.both),
    "any": _logical(s.either),
    "count_nonzero": lambda a, axis=None, *, keepdims=FALSE: total(a, axis, bool, keepdims=keepdims),
    "vdot": lambda a, b: dot(shapes.ravel(a), shapes.ravel(b)),
    "vecdot": lambda x1, x2: einsum("...i,...i->...", x1, x2),
    "outer": lambda a, b: outer_with(s.multiply, shapes.ravel(a), shapes.ravel(b)),
    "trace": lambda a, offset=ZERO, axis1=ZERO, axis2=ONE: total(
        shapes.diagonal(making.array(a), offset, axis1, axis2), constant(-1)
    ),
    "where": _where,
    "clip": _clip,
}
