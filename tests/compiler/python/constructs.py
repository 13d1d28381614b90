"""Small kernels, each with a few constructs. CPython running the same function is their oracle.

They get r, species, center and the parameters of test_constructs.py, and must work with no neighbours too.
"""

# Much here is written as users write, and not as a linter would have it.
# ruff: noqa: B007, B008, B905, E731, SIM

import functools
import itertools
import math
import operator
from collections import namedtuple
from dataclasses import dataclass
from itertools import combinations
from math import exp, pi, sqrt

import numpy
import numpy as np
import scipy.special
from numpy.linalg import norm
from scipy.special import erfc

GROUPS = {}
WEIGHTS = np.array([[0.5, -1.25], [2.0, 0.75]])
GRID = np.linspace(0.5, 3.0, 40)
SERIES = [0.3, -0.2, 0.7]
RADII = [[1, 2.5], [0.5, 3]]
BY_PAIR = {(0, 0): (1, 2.0), (0, 1): (3, 0.5), (1, 0): (2, 2), (1, 1): (0.1, 4)}
TABLE = {"scale": 1.5, "powers": (1, 3)}
Bond = namedtuple("Bond", "index length")


def case(group):
    def add(function):
        GROUPS.setdefault(group, []).append(function)
        return function

    return add


def fade(x, start=1.0, *, end=2.5):
    if x < start:
        return 1.0
    elif x > end:
        return 0
    return 0.5 + 0.5 * math.cos(pi * (x - start) / (end - start))


def polar(v):
    d = sqrt(v[0] ** 2 + v[1] ** 2 + v[2] ** 2)
    return d, v / d


def legendre(l, x):
    if l < 2:
        return x if l else 1.0
    return ((2 * l - 1) * x * legendre(l - 1, x) - (l - 1) * legendre(l - 2, x)) / l


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        return 2 * function(*args, **keywords)

    return wrapper


@doubled
def bump(x, width=2.0, centres=np.array([1.0, 2.0])):
    return np.sum(np.exp(-width * (x - centres) ** 2))


@dataclass
class Spring:
    k: float

    def __call__(self, x):
        return self.k * self.stretch(x) ** 2

    def stretch(self, x):
        return x - 1


SPRING = Spring(3.0)
SHORT = functools.partial(fade, end=2.0)


@case("numbers")
def integer_arithmetic(r, species, center, **_):
    n = len(r) - 3
    return [
        n / 2,
        n // 2,
        n % 2,
        n // -2,
        n % -3,
        -n % 4,
        2**n,
        n**2,
        (-1) ** len(r),
        7 // 2,
        abs(n),
        *divmod(n, 4),
    ]


@case("numbers")
def float_arithmetic(r, species, center, **_):
    x = np.sum(r) + 0.3
    return [
        x // 0.7,
        x % 0.7,
        x % -0.7,
        x**-2,
        abs(x) ** 0.5,
        abs(x) ** -1.5,
        2**x,
        int(x),
        round(x),
        -(x**2),
        x**0,
    ]


@case("numbers")
def bits_and_truth(r, species, center, **_):
    n = len(r)
    return [
        n & 3,
        n | 4,
        n ^ 5,
        n << 2,
        n >> 1,
        ~n,
        n and 2.5,
        n or 7,
        not n,
        1 < n <= 4 != center,
        n in (1, 2),
    ]


@case("numbers")
def math_module(r, species, center, **_):
    x = 0.3 + 0.2 * math.tanh(r.sum())
    return [
        *(
            f(x)
            for f in (math.sin, math.acos, math.atan, math.erf, math.log1p, math.expm1, math.cosh, math.log10)
        ),
        math.log(x, 3),
        math.hypot(x, 2, 3),
        math.atan2(x, -1),
        math.floor(-9 * x),
        math.ceil(9 * x),
        math.pow(x, 2.5),
        math.copysign(x, -1),
        math.factorial(len(r)),
        math.comb(len(r), 2),
        math.dist((x, 1), (2, 3)),
        min(x, 0.3, 1),
        max(x, float("-inf")),
    ]


@case("numbers")
def helpers(r, species, center, **_):
    scale = lambda x, by=center + 2: x * by
    total = 0

    def add(x):
        nonlocal total
        total += scale(x)

    for v in r:
        d, u = polar(v)
        add(fade(d) + fade(end=3, x=d) + legendre(3, u[2]) + bump(d, width=1.5) + SPRING(d) + SHORT(d))
    return total * TABLE["scale"] + SERIES[center] + WEIGHTS[center, -1] + sum(TABLE["powers"])


@case("numbers")
def parameters_as_integers(r, species, center, count, A, **_):
    e = 0
    for k in range(count + 1):
        e += (k + np.sum(r)) ** count + A[center][k % 2]
    return e + np.zeros(count).size


@case("loops")
def jumps(r, species, center, **_):
    e, seen = 0, 0
    for j in range(len(r)):
        if species[j] == center:
            continue
        for k in range(len(r) - 1, -1, -2):
            if r[k][0] > 1:
                break
            e += r[k, -1] * r[-1 - j, 1]
        else:
            e -= 1
        seen += 1
        if seen == 3:
            break
    return e, seen


@case("loops")
def newton(r, species, center, **_):
    target = 2 + np.sum(r**2)
    x, steps = 1, 0
    while abs(x * x - target) > 1e-3:
        x = (x + target / x) / 2
        steps += 1
    while True:
        steps -= 2
        if steps < 0:
            break
    return x, steps


@case("loops")
def iterators(r, species, center, **_):
    e = 0.0
    for j, ((x, y, z), s) in enumerate(zip(r, species), start=1):
        e += j * x + s * y * z
    for a, b in zip(r[1:], reversed(r)):
        e += a @ b
    for a, b in combinations(r, 2):
        e += a[0] * b[1]
    for j, k in itertools.permutations(range(len(r)), 2):
        e += r[j, 0] * k
    for j, c in itertools.product(range(len(r)), (1, 2.5)):
        e += r[j, 1] * c
    return e


@case("loops")
def generators(r, species, center, **_):
    def close(limit):
        for v in r:
            if (d := norm(v)) < limit:
                yield d

    return [
        sum(exp(-d) for d in close(2.0)),
        sum(a[0] * b[1] for a in r if a[0] > 0 for b in r),
        max((v[0] for v in r), default=0.0),
        min([3.0] + [abs(v[1]) for v in r]),
        any(v[0] > 1 for v in r),
        all(s == center for s in species),
        math.prod(1 + v[2] for v in r),
        functools.reduce(operator.add, map(norm, r), 0.0),
    ]


@case("loops")
def tables_by_species(r, species, center, **_):
    e, w = 0, np.ones(len(r) + 1)
    for j, s in enumerate(species):
        a, b = BY_PAIR[center, s]
        e += RADII[center][s] * a + b * r[j] @ (r[0], np.ones(3))[s] + {0: 2, 1: -1}[s]
    for j, x in enumerate(w[k] for k in range(len(r))):
        w[j + 1] = x * 2
    for v, x, s in zip(r, (y * 2 for y in w), species):
        e += v[0] * x * s
    return e


@case("loops")
def set_on_some_paths(r, species, center, **_):
    e, a, b = 0, 0, 1
    if len(r) == 0:
        return -1
    for j in range(len(r)):
        if j > 0:
            e += previous * r[j, 0]  # noqa: F821
        previous = r[j, 1]
        a, b = b, a + b
        if species[j] == 0:
            w = 1
        elif species[j] == 1:
            w = 0.5
        e += w
    return e + previous + j + a


@case("lists")
def growing(r, species, center, **_):
    bonds, lengths = [], []
    for j, v in enumerate(r):
        d = norm(v)
        if d < 2.2:
            bonds.append((j, d, v / d))
            lengths += [d]
    e = len(bonds)
    for m, (j, d, u) in enumerate(bonds):
        for k, _, w in bonds[:m]:
            e += (u @ w) * d * species[k] * lengths[-1]
    return e + np.sum(np.array(lengths) ** 2)


@case("lists")
def nested(r, species, center, **_):
    n = len(r)
    d = [sqrt(sum(x * x for x in v)) for v in r]
    u = [[x / d[j] for x in r[j]] for j in range(n)]
    moments = [[0] * 3 for _ in range(3)]
    table = [[0] * n for _ in range(n)]
    by_species = [0] * 2
    for j in range(n):
        by_species[species[j]] += d[j]
        table[j][n - 1 - j] = d[j]
        for a in range(3):
            for b in range(3):
                moments[a][b] += u[j][a] * u[j][b]
    return [
        *by_species,
        moments[0][1],
        np.sum(np.array(moments) ** 2),
        sum(sum(row) * row[0] for row in table),
    ]


@case("lists")
def all_pairs_and_order(r, species, center, **_):
    dots = [a @ b for a, b in combinations(r, 2)]
    bonds = [Bond(j, norm(v)) for j, v in enumerate(r)]
    nearest = sorted(bonds, key=lambda bond: bond.length)
    first = min(bonds, key=lambda bond: bond.length).index if bonds else -1
    return [first] + dots + [bond.index for bond in nearest[:3]]


@case("lists")
def one_list_under_two_names(r, species, center, **_):
    a = [1.0]
    b = a
    seen = []
    for v in r:
        b.append(v[0])
        if len(seen) > 0:
            a[0] += seen[-1]
        seen.append(v[1])
    return a


@case("changes")
def scratch(r, species, center, **_):
    n = len(r)
    d, u, total = np.zeros(n), np.empty((n, 3)), np.zeros(3)
    for j in range(n):
        d[j] = norm(r[j])
        u[j] = r[j] / d[j]
        u[j, :2] *= 2
        total += u[j]
    d[1:] += d[:-1]
    d[::2] = 1
    return np.concatenate([d, total, u.ravel()])


@case("changes")
def snapshots(r, species, center, **_):
    a = r[:, 0] * 1
    before, view, same = a * 2, a[1:], a
    same += 1
    view *= 3
    e = 0
    twice = a * 2
    for j in range(len(a)):
        e += twice[-1]
        a[-1] += 1
    a[:] = a[::-1]
    return np.append(before + a, e)


@case("changes")
def through_masks(r, species, center, **_):
    d = norm(r, axis=1)
    g, inside = np.zeros_like(d), d < 2
    g[inside] = np.exp(1 / (d[inside] - 2))
    g[d > 2.3] = -1
    g[species == 1] += 2
    h = np.ones(len(r))
    h[inside] = np.arange(np.count_nonzero(inside))
    u = r.copy()
    u[~inside] = 0
    u[inside, 0] *= 2
    return g + h + u.sum(1)


@case("changes")
def scattered(r, species, center, **_):
    once, each, whole = np.zeros(2), np.zeros(2), np.zeros(2, dtype=int)
    once[species] += r[:, 0]
    np.add.at(each, species, r[:, 0])
    whole[0] = 2.9 + len(r)
    return np.hstack([once, each, whole, np.bincount(species, weights=r[:, 1], minlength=2)])


def clear_first(a):
    if len(a) == 0:
        return
    a[0] = 0


@case("changes")
def rebound_arrays(r, species, center, **_):
    v, moment = np.zeros(3), 0
    for x in r:
        v = 0.5 * v + x
        moment += np.outer(x, x)
    v /= 2
    d = norm(r, axis=1)
    if center == 1:
        d = d[d < 2]
    before, current = np.ones_like(d), d
    for l in range(2, 12):
        before, current = current, (d * current - before) / l
    w = current * 1
    clear_first(w)
    r *= 2
    return np.concatenate([v, w, [np.sum(moment**2), r.sum()]])


@case("arrays")
def broadcasting(r, species, center, A, L, **_):
    d = numpy.sqrt((r * r).sum(axis=-1, keepdims=True))
    u = r / d
    c = u @ u.T
    between = ((r[:, np.newaxis, :] - r[None]) ** 2).sum(2)
    weights = L[center, species[:, None], species[None, :]] * A[center, species] * A[center][species][:, None]
    return (weights * c * d + between).sum(axis=0) + WEIGHTS[species, center] + L[:, species, 0].sum(0)


@case("arrays")
def reductions(r, species, center, **_):
    if not len(r):
        return np.zeros(1)
    x = r[:, 0]
    numbers = [
        x.max(),
        np.min(r),
        x.mean(),
        np.prod(x),
        x.var(),
        x.argmin(),
        np.argmax(x),
        (x > 0).sum(),
        (x > 1).any(),
    ]
    more = [
        np.max(x[x > 5], initial=-1),
        np.sum(x, where=x > 0),
        norm(r),
        norm(x, 1),
        np.average(x, weights=x**2),
    ]
    return np.concatenate([numbers, more, r.max(axis=1), r.mean(0), np.cumsum(x), np.sort(x), np.diff(x)])


@case("arrays")
def pairs_of_neighbours(r, species, center, **_):
    n, c = len(r), r @ r.T
    lopsided = c * r[:, 0]
    j, k = np.triu_indices(n, k=1)
    hollow = np.cos(c)
    np.fill_diagonal(hollow, 0)
    return [
        np.sum(np.triu(lopsided, 1)),
        np.tril(lopsided).sum(),
        np.sum(lopsided * (1 - np.eye(n))),
        lopsided[~np.eye(n, dtype=bool)].sum(),
        np.sum(lopsided[j, k] * r[k, 1]),
        np.sum(lopsided[np.tril_indices(n, -1)] ** 2),
        np.sum(hollow * hollow.T),
        np.trace(lopsided),
        np.diag(c) @ np.diag(r[:, 0]) @ r[:, 1],
        np.where(np.arange(n)[:, None] < np.arange(n), lopsided, 0).sum(),
        np.sum(np.subtract.outer(r[:, 0], r[:, 1]) ** 3),
    ]


@case("products")
def products(r, species, center, **_):
    w = np.exp(-norm(r, axis=1))
    Q = np.einsum("j,ja,jb->ab", w, r, r) - np.eye(3) * w.sum() / 3
    return np.concatenate(
        [
            [np.trace(Q @ Q), np.linalg.det(Q), np.einsum("aa", Q), np.einsum("ja,ka,j,k->", r, r, w, w**2)],
            np.dot(w, r),
            (r.T * w).dot(r)[0],
            np.cross(r, Q[0]).sum(axis=0),
            np.einsum("...a,...a->...", r, r),
            np.tensordot(Q, r, axes=(1, 1)).ravel(),
        ]
    )


@case("products")
def selections(r, species, center, **_):
    d = norm(r, axis=1)
    near, lengths = r[d < 2.2], d[d < 2.2]
    u, g = near / lengths[:, None], np.exp(-lengths)
    e = np.sum(np.outer(g, g) * (u @ u.T) ** 2 * (1 - np.eye(len(g)))) + g[lengths > 1.5].sum()
    j, k = np.triu_indices(len(g), 1)
    return e + np.sum(g[j] * lengths[k])


@case("products")
def selections_by_position(r, species, center, **_):
    keep = (r[:, 0] > -1) & ~(species == center) | (r[:, 1] > 1)
    x, e = r[keep], 0
    for j in range(len(x)):
        e += j * x[j, 0]
    for j in np.where(r[:, 2] > 0)[0]:
        e += r[j, 1]
    return np.append(x[::-1, 1], e)


@case("products")
def bases(r, species, center, A, **_):
    d = norm(r, axis=1)
    radial = np.exp(-((d[:, None] - GRID) ** 2)).sum(axis=0)
    waves = np.array([np.sum(np.cos(k * d)) for k in range(12)])
    stacked = np.stack([d**k for k in range(10)], axis=1)
    nodes, weights = np.polynomial.legendre.leggauss(3)
    return np.concatenate([radial, waves, stacked.sum(0) / 1e3, np.linspace(0, A[0, 1], 4), nodes * weights])


@case("functions")
def ufuncs(r, species, center, **_):
    x = np.tanh(r[:, 0]) / 2
    functions = np.sin, np.tan, np.arcsin, np.arctan, np.sinh, np.arctanh, np.abs, np.sign, np.square, np.sinc
    return (
        sum((k + 1) * f(x) for k, f in enumerate(functions))
        + np.floor(5 * x) * np.log(1 + x) * np.power(1 + x, x) * np.cbrt(x)
        + np.clip(x, -0.1, 0.2) * np.minimum(x, r[:, 1]) * np.maximum(0, x) * np.heaviside(x, 0.5)
        + erfc(x) * scipy.special.erf(x) * np.hypot(x, 1) * np.arctan2(x, 2) * np.logaddexp(x, 1)
        + ((x > 0) + (x > 0.2))
        + species / 2
        + (species - 1) // 2
        + np.mod(x, 0.3)
    )


@case("functions")
def unused_sides(r, species, center, **_):
    d = norm(r, axis=1)
    with np.errstate(all="ignore"):
        root, steep = np.sqrt(2 - d), np.exp(1e3 / (d - 2))
        between = norm(r[:, None] - r, axis=-1)
        pairs = np.where(between > 0, 1 / between, 0.0).sum() + np.exp(-between).sum(axis=0)
        return np.where(d < 2, root + steep, 0) + np.where(d < 2, root * np.log(2 - d), d) + pairs


@case("functions")
def arranging(r, species, center, **_):
    x, y, z = r.T
    flat = r.reshape(-1)
    a, b = np.meshgrid(x, y)
    parts = [
        flat[1::4],
        flat.reshape(3, -1)[1],
        np.column_stack([x, y * z]).flatten(),
        np.vstack([x, z])[::-1].T.ravel(),
        np.roll(x, 1) * np.tile(y, 2)[: len(r)],
        np.repeat(z, 2),
        r[-3:, [2, 0]].ravel(),
        (a * b**2).sum(1),
        np.arange(1, len(r), 2),
        np.arange(0, 1, 0.3),
    ]
    return np.concatenate(parts)


@case("functions")
def polynomials(r, species, center, **_):
    x = r[:, 0] / 3
    return (
        np.polyval(SERIES, x)
        + np.polynomial.chebyshev.chebval(x, SERIES)
        + np.polynomial.legendre.legval(x, SERIES) ** 2
        + scipy.special.eval_legendre(3, x) * scipy.special.eval_chebyt(len(r), x)
        + np.interp(x, [-0.5, 0, 0.4], SERIES)
        + np.select([x < 0, x < 0.3], [x, 2 * x], 1)
    )
