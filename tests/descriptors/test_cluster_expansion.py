import itertools
import json

import numpy as np
import pytest
from ase.data import chemical_symbols
from ase.neighborlist import neighbor_list
from numpy.polynomial import chebyshev, legendre
from scipy.spatial.transform import Rotation

from libdescriptor import ClusterExpansion, Descriptor, InputError
from tests.descriptors.cases import DATA, assert_close, mixed, slope

INNER = np.array([[0.5, 1.9], [1.0, 0.0]])


@pytest.fixture
def descriptor():
    return ClusterExpansion(["Si", "C"], 3.0, 2, 3, 3, l_product=2, groups=2, inner=INNER)


def by_quadrature(descriptor, atoms, group):
    """The kernel's formulas with no harmonics and no coupling table: on functions over a sphere's grid."""
    z, weights = legendre.leggauss(6)
    grid = np.array(
        [
            [np.sqrt(1 - c * c) * np.cos(a), np.sqrt(1 - c * c) * np.sin(a), c]
            for c in z
            for a in np.arange(12) * np.pi / 6
        ]
    )
    mean = np.repeat(weights / 24, 12)
    P = [legendre.Legendre.basis(l) for l in range(4)]
    paths = [
        p
        for p in itertools.product(range(3), repeat=3)
        if p[1] >= p[0] and sum(p) % 2 == 0 and 2 * max(p) <= sum(p)
    ]
    p, kinds = (
        {name: descriptor.parameters[name][group] for name in descriptor.weight_names},
        (atoms.numbers == 6).astype(int),
    )
    first, second, vectors = neighbor_list("ijD", atoms, 3.0)
    for i, center in enumerate(kinds):
        d, others = vectors[first == i], kinds[second[first == i]]
        r, inner = np.linalg.norm(d, axis=1), INNER[center, others]
        v = 1 - (np.maximum(r - inner, 0) / (3.0 - inner)) ** 2
        R, cosines = v[:, None] ** 3 * chebyshev.chebvander(2 * v**2 - 1, 2), (d / r[:, None]) @ grid.T
        # Σ_m x_lm Y_lm on the grid, as [l][n, point].
        c, a = (
            [
                np.einsum("njk,jk,jg->ng", w[:, others], R, P[l](cosines))
                for l, w in enumerate(p[name][center])
            ]
            for name in ("radial", "factor")
        )
        for (l1, l2, l), coupling in zip(paths, p["coupling"][center], strict=True):
            share = (P[l1] * P[l2]).coef[l]  # The square of a Clebsch-Gordan coefficient with every m zero.
            part = (2 * l + 1) * (a[l1] * a[l2] * mean) @ P[l](grid @ grid.T)
            c[l] = c[l] + p["mixing"][center, l] @ (coupling[:, None] * part) / np.sqrt(share)
        spectra = [(2 * l + 1) * (c[l] * mean) @ c[l].T for l in range(4)]
        yield [*c[0][:, 0], *(s[n, n2] for s in spectra for n in range(2) for n2 in range(n + 1))]


def test_values_follow_the_formulas(descriptor):
    expected = np.hstack([list(by_quadrature(descriptor, mixed(), group)) for group in range(2)])
    assert_close(descriptor.compute(mixed()), expected, 1e-12)
    assert descriptor.labels[13:19] == [
        "p(1,1,3):0",
        "c(0):1",
        "c(1):1",
        "p(0,0,0):1",
        "p(1,0,0):1",
        "p(1,1,0):1",
    ]
    assert len(descriptor.labels) == descriptor.width == 28


def test_a_rotation_with_a_reflection_changes_nothing(descriptor):
    atoms = mixed()
    atoms.set_cell(-atoms.cell.array @ Rotation.from_rotvec([0.3, 1.0, -0.7]).as_matrix(), scale_atoms=True)
    assert_close(descriptor.compute(atoms), descriptor.compute(mixed()), 1e-13)


@pytest.fixture
def embedded():
    return ClusterExpansion(["Si", "C"], 3.0, 2, 3, 3, l_product=2, groups=2, embedding=3, inner=INNER)


def test_an_embedding_factors_the_weights_by_the_neighbours_species(descriptor, embedded):
    own = embedded.parameters
    folded = {x: np.einsum("gclnek,gbe->gclnbk", own[x], own["vectors"]) for x in ("radial", "factor")}
    descriptor.set(folded, coupling=own["coupling"], mixing=own["mixing"])
    for atoms in (mixed(), mixed()[mixed().numbers == 6]):
        expected = np.hstack([list(by_quadrature(descriptor, atoms, group)) for group in range(2)])
        assert_close(embedded.compute(atoms), expected, 1e-12)
    assert Descriptor.from_dict(json.loads(json.dumps(embedded.to_dict()))).parameters == own


def test_with_an_embedding_each_element_adds_as_many_weights():
    def count(elements):
        made = ClusterExpansion(chemical_symbols[1 : 1 + elements], 5.0, embedding=4)
        return sum(made.parameters[name].size for name in made.weight_names)

    assert count(88) == 11 * count(8)


@pytest.mark.parametrize("kind", ["descriptor", pytest.param("embedded", marks=pytest.mark.slow)])
def test_gradients_match_differences(kind, request):
    descriptor = request.getfixturevalue(kind)
    generator, start = np.random.default_rng(0), descriptor.parameters
    cotangent, v = generator.normal(size=(8, 28)), generator.normal(size=(8, 3))
    direction = {name: generator.random(np.shape(value)) * np.sign(value) for name, value in start.items()}
    positions, parameters = descriptor.vjp(mixed(), cotangent, wrt=("positions", "parameters"))

    def value(h):
        atoms = mixed()
        atoms.positions += h * v
        descriptor.set({name: start[name] + h * direction[name] for name in start})
        return np.sum(cotangent * descriptor.compute(atoms))

    expected = np.sum(positions * v) + sum(np.sum(parameters[name] * direction[name]) for name in start)
    assert slope(value, 1e-5) == pytest.approx(expected, rel=1e-8)


def test_the_stored_form_holds_the_weights(descriptor):
    stored = Descriptor.load(DATA / "version1-ClusterExpansion.json")
    assert stored.parameters == descriptor.parameters
    descriptor.set(mixing=0.5)
    assert (
        Descriptor.from_dict(json.loads(json.dumps(descriptor.to_dict()))).parameters == descriptor.parameters
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inner": 4.0}, "below the cutoff"),
        ({"l_max": 1, "l_product": 2}, "l_product must be a whole number from 0 to 1"),
        ({"weights": {"radials": 1.0}}, "did you mean 'radial'"),
        ({"weights": {"radial": [1.0, 2.0]}}, "must have shape"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        ClusterExpansion(["Si"], 4.0, **arguments)
