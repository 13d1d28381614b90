"""Functions of Python and NumPy that are simplest to write as kernels are. They are translated, never run.

A name's first part says whose function it stands for.
"""

from __future__ import annotations

from collections.abc import Iterator
from types import GeneratorType
from typing import Any

import numpy as np


def builtins_sum(iterable: Any, start: Any = 0) -> Any:
    for term in iterable:
        start = start + term
    return start


def math_fsum(iterable: Any) -> Any:
    return sum(iterable, 0.0)


def math_prod(iterable: Any, *, start: Any = 1) -> Any:
    for factor in iterable:
        start = start * factor
    return start


def math_dist(p: Any, q: Any) -> Any:
    return np.sqrt(sum((a - b) ** 2 for a, b in zip(p, q, strict=True)))


def math_comb(n: Any, k: Any) -> Any:
    result = int(k <= n)
    for i in range(min(k, n - k)):
        result = result * (n - i) // (i + 1)
    return result


def builtins_any(iterable: Any) -> Any:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


def builtins_all(iterable: Any) -> Any:
    return not any(not item for item in iterable)


def _precedes(a: Any, b: Any) -> Any:
    if not isinstance(a, tuple):
        return a < b
    return len(a) > 0 and (_precedes(a[0], b[0]) or (a[0] == b[0] and _precedes(a[1:], b[1:])))


def _best(args: Any, key: Any, default: Any, is_least: bool) -> Any:
    items = list(args[0] if len(args) == 1 else args)
    if not items:
        if default is ...:
            raise ValueError("min or max is given nothing: give default=")
        return default
    best = items[0]
    score = best if key is None else key(best)
    for item in items[1:] if len(args) > 1 else items:
        own = item if key is None else key(item)
        if _precedes(own, score) if is_least else _precedes(score, own):
            best, score = item, own
    return best


def builtins_min(*args: Any, key: Any = None, default: Any = ...) -> Any:
    return _best(args, key, default, True)


def builtins_max(*args: Any, key: Any = None, default: Any = ...) -> Any:
    return _best(args, key, default, False)


def _order(keys: Any, reverse: Any = False) -> Any:
    order = np.zeros(len(keys), dtype=int)
    for j, own in enumerate(keys):
        rank = 0
        for k, other in enumerate(keys):
            first, second = (own, other) if reverse else (other, own)
            if _precedes(first, second) or (k < j and not _precedes(second, first)):
                rank += 1
        order[rank] = j
    return order


def builtins_sorted(iterable: Any, *, key: Any = None, reverse: Any = False) -> Any:
    items = list(iterable)
    return [items[j] for j in _order(items if key is None else [key(x) for x in items], reverse)]


def builtins_enumerate(iterable: Any, start: Any = 0) -> Iterator[Any]:
    for item in iterable:
        yield start, item
        start += 1


def builtins_zip(*iterables: Any, strict: bool = False) -> Iterator[Any]:
    """For where one of them is a generator."""
    place = [isinstance(x, GeneratorType) for x in iterables]
    pools = tuple(None if is_lazy else _pool(x) for x, is_lazy in zip(iterables, place))  # noqa: B905
    count = 0
    for item in iterables[sum(j * is_lazy for j, is_lazy in enumerate(place))]:
        if any(count >= len(pool) for pool in pools if pool is not None):
            assert not strict
            return
        yield tuple(item if pool is None else pool[count] for pool in pools)
        count += 1
    assert not strict or all(count == len(pool) for pool in pools if pool is not None)


def builtins_map(function: Any, *iterables: Any) -> Iterator[Any]:
    for items in zip(*iterables):  # noqa: B905
        yield function(*items)


def builtins_filter(function: Any, iterable: Any) -> Iterator[Any]:
    for item in iterable:
        if item if function is None else function(item):
            yield item


def builtins_divmod(a: Any, b: Any) -> Any:
    return a // b, a % b


def functools_reduce(function: Any, iterable: Any, initial: Any = ...) -> Any:
    if initial is ...:
        items = list(iterable)
        initial, iterable = items[0], items[1:]
    for item in iterable:
        initial = function(initial, item)
    return initial


def _pool(iterable: Any) -> Any:
    """The items as they are now, with a length and positions. The rows of a matrix are views anyway."""
    if isinstance(iterable, np.ndarray):
        return iterable if iterable.ndim > 1 else iterable.copy()
    return iterable if isinstance(iterable, (range, tuple)) else list(iterable)


def _rising(pool: Any, count: int, first: Any, step: int) -> Iterator[Any]:
    if count == 0:
        yield ()
    else:
        for j in range(first, len(pool)):
            item = pool[j]
            for rest in _rising(pool, count - 1, j + step, step):
                yield (item, *rest)


def itertools_combinations(iterable: Any, r: int) -> Iterator[Any]:
    return _rising(_pool(iterable), r, 0, 1)


def itertools_combinations_with_replacement(iterable: Any, r: int) -> Iterator[Any]:
    return _rising(_pool(iterable), r, 0, 0)


def _tuples(pools: Any) -> Iterator[Any]:
    if not pools:
        yield ()
    else:
        for item in pools[0]:
            for rest in _tuples(pools[1:]):
                yield (item, *rest)


def itertools_product(*iterables: Any, repeat: int = 1) -> Iterator[Any]:
    return _tuples(tuple(map(_pool, iterables)) * repeat)


def _arrangements(pool: Any, count: int, taken: Any) -> Iterator[Any]:
    if count == 0:
        yield ()
    else:
        for j in range(len(pool)):
            if j not in taken:
                for rest in _arrangements(pool, count - 1, (*taken, j)):
                    yield (pool[j], *rest)


def itertools_permutations(iterable: Any, r: Any = None) -> Iterator[Any]:
    pool = _pool(iterable)
    return _arrangements(pool, len(pool) if r is None else r, ())


def itertools_chain(*iterables: Any) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


def itertools_pairwise(iterable: Any) -> Iterator[Any]:
    pool = _pool(iterable)
    for j in range(1, len(pool)):
        yield pool[j - 1], pool[j]


def numpy_fromiter(iter: Any, dtype: Any) -> Any:
    return np.array(list(iter), dtype)


def _vector(a: Any) -> Any:
    if np.ndim(a) != 1:
        raise TypeError("in a kernel, this function takes only an array with one axis")
    return np.asarray(a)


def numpy_apply_along_axis(func1d: Any, axis: int, arr: Any) -> Any:
    a = np.asarray(arr)
    if a.ndim == 1:
        return func1d(a)
    rows = np.moveaxis(a, axis, -1)
    result = np.array([np.apply_along_axis(func1d, -1, row) for row in rows])
    return np.moveaxis(result, -1, axis) if result.ndim == a.ndim else result


def _along(function: Any, a: Any, axis: Any) -> Any:
    return function(np.ravel(a)) if axis is None else np.apply_along_axis(function, axis, a)


def numpy_argsort(a: Any, axis: Any = -1, kind: Any = None) -> Any:
    return _along(_order, a, axis)


def numpy_sort(a: Any, axis: Any = -1, kind: Any = None) -> Any:
    return _along(lambda row: row[_order(row)], a, axis)


def numpy_argmin(a: Any, axis: Any = None) -> Any:
    return _along(lambda row: min(range(len(row)), key=lambda j: (not np.isnan(row[j]), row[j])), a, axis)


def numpy_argmax(a: Any, axis: Any = None) -> Any:
    return np.argmin(-1.0 * np.asarray(a), axis)


def numpy_delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    a = np.ravel(arr) if axis is None else np.moveaxis(arr, axis, 0)
    keep = np.ones(len(a), dtype=bool)
    keep[obj] = False
    return a[keep] if axis is None else np.moveaxis(a[keep], 0, axis)


def _running(a: Any, start: int, combine: Any) -> Any:
    result = start + 0 * np.zeros_like(a)
    for j, entry in enumerate(a):
        result[j] = start = combine(start, entry)
    return result


def numpy_cumsum(a: Any, axis: Any = None) -> Any:
    return _along(lambda row: _running(row, 0, np.add), a, axis)


def numpy_cumprod(a: Any, axis: Any = None) -> Any:
    return _along(lambda row: _running(row, 1, np.multiply), a, axis)


def numpy_diff(a: Any, *, axis: int = -1) -> Any:
    last = np.swapaxes(a, axis, -1)
    return np.swapaxes(last[..., 1:] - last[..., :-1], axis, -1)


def numpy_var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    squares = (np.asarray(a) - np.mean(a, axis, keepdims=True)) ** 2
    count = np.sum(np.ones_like(squares), axis, keepdims=keepdims)
    return np.sum(squares, axis, keepdims=keepdims) / np.maximum(count - ddof, 0)


def numpy_std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return np.sqrt(np.var(a, axis, ddof=ddof, keepdims=keepdims))


def numpy_average(a: Any, *, weights: Any = None) -> Any:
    return np.mean(a) if weights is None else np.sum(np.multiply(a, weights)) / np.sum(weights)


def numpy_bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    if np.any(np.asarray(x) < 0):
        raise ValueError("bincount is given a negative number")
    counts = np.zeros(max(minlength, np.max(x, initial=-1) + 1), dtype=int if weights is None else float)
    np.add.at(counts, x, 1 if weights is None else weights)
    return counts


def numpy_take(a: Any, indices: Any) -> Any:
    return np.ravel(a)[indices]


def numpy_select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


def numpy_round(a: Any, decimals: int = 0) -> Any:
    return np.rint(np.multiply(a, 10.0**decimals)) / 10.0**decimals


numpy_around = numpy_round


def numpy_nan_to_num(x: Any, *, nan: Any = 0.0) -> Any:
    return np.where(np.isnan(x), nan, np.clip(x, -1.7976931348623157e308, 1.7976931348623157e308))


def numpy_isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return np.equal(a, b) | (np.isfinite(b) & (np.abs(np.subtract(a, b)) <= atol + rtol * np.abs(b)))


def math_isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    return a == b or (np.isfinite(a - b) and abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


def numpy_polyval(p: Any, x: Any) -> Any:
    result = np.zeros_like(x)
    for coefficient in p:
        result = result * x + coefficient
    return result


def polynomial_polyval(x: Any, c: Any) -> Any:
    return np.polyval(_vector(c)[::-1], x)


def chebyshev_chebval(x: Any, c: Any) -> Any:
    x, result = np.asarray(x), np.zeros_like(x, dtype=float)
    before, current = x, np.ones_like(x, dtype=float)
    for coefficient in _vector(c):
        result = result + coefficient * current
        before, current = current, 2 * x * current - before
    return result


def legendre_legval(x: Any, c: Any) -> Any:
    x, result = np.asarray(x), np.zeros_like(x, dtype=float)
    before, current = np.zeros_like(x, dtype=float), np.ones_like(x, dtype=float)
    for l, coefficient in enumerate(_vector(c)):
        result = result + coefficient * current
        before, current = current, ((2 * l + 1) * x * current - l * before) / (l + 1)
    return result


def _orthogonal(degree: Any, x: Any, is_legendre: bool) -> Any:
    if np.ndim(degree):
        raise TypeError("in a kernel, this function takes one degree at a time")
    if degree < 0:
        raise ValueError("a polynomial's degree is negative")
    x = np.asarray(x, dtype=float)
    before, current = x, np.ones_like(x)
    for l in range(degree):
        a, b = ((2 * l + 1) / (l + 1), l / (l + 1)) if is_legendre else (2, 1)
        before, current = current, a * x * current - b * before
    return current


def special_eval_legendre(n: Any, x: Any) -> Any:
    return _orthogonal(n, x, True)


def special_eval_chebyt(n: Any, x: Any) -> Any:
    return _orthogonal(n, x, False)


def numpy_interp(x: Any, xp: Any, fp: Any) -> Any:
    xp, fp = _vector(xp), _vector(fp)
    inside = np.clip(x, xp[0], xp[-1])
    j = np.sum(np.expand_dims(inside, -1) >= xp[1:-1], axis=-1)
    return fp[j] + (fp[j + 1] - fp[j]) / (xp[j + 1] - xp[j]) * (inside - xp[j])


def linalg_det(a: Any) -> Any:
    m = np.asarray(a, dtype=float)
    if m.shape[-2:] == (2, 2):
        return m[..., 0, 0] * m[..., 1, 1] - m[..., 0, 1] * m[..., 1, 0]
    if m.shape[-2:] != (3, 3):
        raise TypeError("in a kernel, det takes only a 2 × 2 or 3 × 3 matrix")
    return np.sum(m[..., 0, :] * np.cross(m[..., 1, :], m[..., 2, :]), axis=-1)


def linalg_matrix_power(a: Any, n: int) -> Any:
    if n < 0:
        raise TypeError("in a kernel, matrix_power takes no negative power")
    result = np.eye(len(a), dtype=a.dtype)
    for _ in range(n):
        result = result @ a
    return result
