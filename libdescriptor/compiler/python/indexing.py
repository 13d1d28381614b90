"""`a[key]` and `a[key] = value`, by NumPy's rules for arrays and Python's for the rest."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.arrays import Array, array_of
from libdescriptor.compiler.python.code import Gone, refuse, throw
from libdescriptor.compiler.python.flow import first_of
from libdescriptor.compiler.python.formulas import (
    Formula,
    common_shape,
    computed,
    filled,
    same_length,
    shown,
    spread_at,
    where,
)
from libdescriptor.compiler.python.iteration import Range, Series, collected, described, series
from libdescriptor.compiler.python.lists import List
from libdescriptor.compiler.python.loops import Index, plain
from libdescriptor.compiler.python.scalars import ONE, ZERO, Scalar, constant
from libdescriptor.compiler.python.selections import where_true
from libdescriptor.compiler.python.values import fixed, formula_of, lift

_OUTSIDE = "an index is out of range"


def position(index: Any, length: Scalar) -> Scalar:
    """As in Python, an index that is out of range is an error only if the kernel gets there."""
    index = s.integer(index, "an index")
    if not index.is_natural:
        index = s.select(s.compare("<", index, ZERO), s.add(index, length), index)
    for test in (s.compare(">=", index, ZERO), s.compare("<", index, length)):
        if test.value is False:
            with suppress(Gone):
                throw(_OUTSIDE, "IndexError")
            return s.read("0", int)
        s.require(test, _OUTSIDE, "IndexError")
    return index


def _sliced(key: slice, length: Scalar) -> tuple[Scalar, Callable[[Scalar], Scalar]]:
    """The new length, and the old position of each new one."""
    step = 1 if key.step is None else fixed(key.step, "the step of a slice")
    if not isinstance(step, int) or not step:
        refuse("the step of a slice must be an integer other than 0")
    if key.start is None and key.stop is None and step == 1:
        return length, lambda i: i
    length = plain(length)
    least, most = (ZERO, length) if step > 0 else (constant(-1), s.subtract(length, ONE))

    def end(given: Any, default: Scalar) -> Scalar:
        if given is None:
            return default
        given = plain(s.integer(given, "the end of a slice"))
        below_zero = s.compare("<", given, ZERO)
        return s.choose(
            below_zero, lambda: s.larger(s.add(given, length), least), lambda: s.smaller(given, most)
        )

    first, last = (least, most) if step > 0 else (most, least)
    span = Range(end(key.start, first), end(key.stop, last), constant(step))
    return span.length(), lambda i: span.get(plain(i))


def _parts(key: Any, shape: Index) -> list[Any]:
    """With a formula of integers for each axis that an array indexes, and no `...`."""
    given = [
        formula_of(x) if isinstance(x, Array | List | tuple | Range) else x
        for x in (key if isinstance(key, tuple) else (key,))
    ]
    masks = [x for x in given if isinstance(x, Formula) and x.kind is bool]
    used = sum(x is not None and x is not ... for x in given) + sum(len(x.shape) - 1 for x in masks)
    if used > len(shape) or sum(x is ... for x in given) > 1:
        refuse(f"there are too many indices for the shape {shown(shape)}")
    parts: list[Any] = []
    for part in given if any(x is ... for x in given) else [*given, ...]:
        axis = sum(x is not None and x is not ... for x in parts)
        if part is ...:
            parts += [slice(None)] * (len(shape) - used) or [...]  # Even an empty one parts index arrays.
        elif isinstance(part, Formula) and part.kind is bool:
            for length, own in zip(part.shape, shape[axis:], strict=False):
                same_length(length, own, f"a mask of shape {shown(part.shape)} doesn't fit {shown(shape)}")
            parts += where_true(part).indices()
        elif isinstance(part, Formula):
            parts.append(_positions(part, shape[axis]))
        elif isinstance(part, Scalar) and part.kind is bool:
            refuse("a single True or False as an index adds an axis in NumPy", "convert it with int(...)")
        else:
            parts.append(part if part is None or isinstance(part, slice) else position(part, shape[axis]))
    return parts


def _positions(indices: Formula, length: Scalar) -> Formula:
    return Formula(indices.shape, int, lambda index: position(indices.at(index), length))


def located(key: Any, shape: Index) -> tuple[Index, Callable[[Index], Index], bool]:
    """The shape of `a[key]`, the index in `a` of each of its entries, and whether it is a view."""
    parts = _parts(key, shape)
    is_view = not any(isinstance(x, Formula) for x in parts)
    parts = [filled((), x) if isinstance(x, Scalar) else x for x in parts]
    places = [i for i, x in enumerate(parts) if isinstance(x, Formula)]
    joint = common_shape([parts[i].shape for i in places])
    # The axes of index arrays stay in place if those arrays stand together, and otherwise come first.
    are_together = bool(places) and places[-1] - places[0] == len(places) - 1
    start = sum(x is not ... for x in parts[: places[0]]) if are_together else 0
    lengths: list[Scalar] = []
    sources: list[Any] = []
    for part in parts:
        if part is None:
            lengths.append(ONE)
        elif isinstance(part, slice):
            length, source = _sliced(part, shape[len(sources)])
            sources.append((len(lengths), source))
            lengths.append(length)
        elif part is not ...:
            sources.append(part)

    def to_source(index: Index) -> Index:
        shared, rest = index[start : start + len(joint)], index[:start] + index[start + len(joint) :]
        return tuple(spread_at(x, shared) if isinstance(x, Formula) else x[1](rest[x[0]]) for x in sources)

    return (*lengths[:start], *joint, *lengths[start:]), to_source, is_view


def _looked_up(table: dict[Any, Any], key: Any) -> Any:
    def matches(given: Any, own: Any) -> Scalar:
        if isinstance(given, tuple) and isinstance(own, tuple) and len(given) == len(own):
            return reduce(s.both, map(matches, given, own), s.TRUE)
        if isinstance(given, Scalar) and isinstance(number := lift(own), Scalar):
            return s.compare("==", given, number)
        return constant(isinstance(given, str | None) and given == own)

    tests = [(matches(key, own), value) for own, value in table.items()]
    possible = [(test, value) for test, value in tests if test.value is not False]
    if not possible:
        refuse("the dictionary has no such key", "remember that a species is an integer, not a symbol")
    return first_of(possible, "the dictionary has no such key")


def get_item(value: Any, key: Any) -> Any:
    if isinstance(value, dict):
        return _looked_up(value, key)
    if isinstance(value, Scalar) and not isinstance(key, Scalar):
        shape, to_source, _ = located(key, ())
        return array_of(filled(shape, value))
    if isinstance(value, Array) and not (value.is_list and isinstance(key, slice)):
        shape, to_source, is_view = located(key, value.shape)
        if not is_view:
            gathered = value.formula().viewed(shape, to_source)
            # By position, entries lie at different places in each lane. That is slow, so it is done once.
            is_listed = any(not (x.is_constant or x.selection or x.code == "n") for x in shape)
            return array_of(computed(shape, value.kind, gathered.at) if is_listed else gathered)
        view = value.view(shape, to_source)
        return view if shape else view.formula().at(())
    if not isinstance(value, Array | List | tuple | Range):
        refuse(f"{described(value)} can't be indexed")
    if isinstance(value, tuple) and isinstance(key, slice):
        return value[
            slice(*(fixed(x, "the end of a tuple's slice") for x in (key.start, key.stop, key.step)))
        ]
    found = series(value)
    if isinstance(key, slice):
        length, source = _sliced(key, found.length)
        return collected(Series(length, lambda i: found.get(source(i)), found.differ))
    place = position(key, found.length)
    if found.length.is_constant and key.is_constant and not place.is_constant:
        raise Gone
    return found.get(place)


def set_item(target: Any, key: Any, value: Any) -> None:
    if isinstance(target, List) and not isinstance(key, slice):
        target.set(position(key, target.length()), value)
        return
    if not isinstance(target, Array) or (target.is_list and not isinstance(key, Scalar)):
        refuse(f"this assignment into {described(target)} isn't supported", "use a NumPy array")
    if target.is_list and len(target.shape) > 1:
        refuse("a list in a list can't be replaced", "assign to its entries")
    new = formula_of(value)
    if (
        target.is_replaceable
        and isinstance(key, Array)
        and key.kind is bool
        and len(key.shape) == len(target.shape)
    ):
        mask = key.formula()
        for length, own in zip(mask.shape, target.shape, strict=True):
            same_length(length, own, f"a mask of shape {shown(mask.shape)} doesn't fit {shown(target.shape)}")
        if through := _through(mask, new):
            target.assign(where(mask, through, target.formula()))
            return
    whole = key is ... or (isinstance(key, slice) and key == slice(None))
    (target if whole else target.view(*located(key, target.shape)[:2])).assign(new)


def _through(mask: Formula, new: Formula) -> Formula | None:
    """The value for each place that a mask picks, if that needs no count of the places before it."""
    if not new.shape:
        return new
    selection = new.shape[0].selection
    if len(new.shape) > 1 or not selection or selection is not where_true(mask):
        return None
    return Formula(mask.shape, new.kind, lambda index: new.at((selection.at_source(index),)))
