"""Every kind of descriptor: derivatives against finite differences, invariances, and awkward geometry."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from libdescriptor import Bispectrum, SymmetryFunctions, Xi
from libdescriptor.engine.results import Tangents
from libdescriptor.errors import InputError
from tests.descriptors.cases import assert_close, custom, mixed, reference, slope
from tests.descriptors.make_references import FUNCTIONS

PAIR_CUTOFFS = [[4.3, 3.5], [3.5, 0.0]]
MAKERS = {
    "symmetry": lambda folder: reference("SymmetryFunctions-resolved")[0],
    "bispectrum": lambda folder: reference("Bispectrum-two-species")[0],
    "soap": lambda folder: reference("SOAP-poly")[0],
    "xi": lambda folder: Xi(["Si", "C"], 4.0, 2),
    "custom": custom,
    "pair-cutoffs": lambda folder: SymmetryFunctions(["Si", "C"], PAIR_CUTOFFS, FUNCTIONS),
    "set51": lambda folder: SymmetryFunctions(["Si", "C"], 5.0),
    "bispectrum-14": lambda folder: Bispectrum(["Si", "C"], [[4.4, 4.0], [4.0, 3.9]], 14),
    "soap-pow": lambda folder: reference("SOAP-pow", n_max=8, l_max=6)[0],
}
QUICK = ("symmetry", "bispectrum", "soap", "xi", "custom")


def kinds(*quick, slow=MAKERS):
    """The descriptors for a test. Each needs its own compile, so the default run takes few."""
    names = [*quick, *(pytest.param(name, marks=pytest.mark.slow) for name in slow if name not in quick)]
    return pytest.mark.parametrize("descriptor", names, indirect=True)


@pytest.fixture
def descriptor(request, tmp_path):
    return MAKERS[request.param](tmp_path)


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def moved(atoms, shift=0.0, strain=0.0):
    matrix = np.eye(3) + strain
    return Atoms(atoms.numbers, (atoms.positions + shift) @ matrix, cell=atoms.cell @ matrix, pbc=atoms.pbc)


def check_vjp(descriptor, atoms):
    cotangent = random(len(atoms), descriptor.width)
    by_position, by_strain = descriptor.vjp(atoms, cotangent, wrt=("positions", "strain"))
    for seed in (1, 2):
        shift, strain = random(len(atoms), 3, seed=seed), 0.2 * random(3, 3, seed=seed)
        change = slope(lambda h: descriptor.compute(moved(atoms, h * shift, h * strain)), 2e-5)  # noqa: B023
        actual = np.vdot(by_position, shift) + np.vdot(by_strain, strain)
        assert actual == pytest.approx(np.vdot(cotangent, change), abs=1e-7 * np.linalg.norm(change) + 1e-10)


@kinds(*QUICK)
def test_vjp_equals_finite_differences(descriptor):
    check_vjp(descriptor, mixed())


AWKWARD = {
    "collinear": Atoms("Si3C", np.outer([0, 1, -1, 1.9], [1.1, 1.1, 1.1])),
    "on the axes": Atoms("Si3C2", [[0, 0, 0], [0, 0, 2], [0, 0, -1.7], [2.1, 0, 0], [0, -1.8, 0]]),
    "own images": bulk("Si", "fcc", a=3.55),
    "one far away": Atoms("SiCSi", [[0, 0, 0], [1, 1, 1], [30, 0, 0]]),
    "alone": Atoms("C"),
}


@kinds(*QUICK)
def test_awkward_geometry(descriptor):
    for atoms in AWKWARD.values():
        # A rotation takes it off the axes, and must change nothing.
        turned = atoms.copy()
        turned.rotate(37, (1, 2, 3), rotate_cell=True)
        assert_close(descriptor.compute(atoms), descriptor.compute(turned), 1e-10)
        check_vjp(descriptor, atoms)


@kinds(*QUICK)
def test_values_are_invariant(descriptor):
    atoms = mixed()
    values = descriptor.compute(atoms)
    order = np.random.default_rng(0).permutation(len(atoms))
    turned = moved(atoms, [7.0, -31.0, 0.4])[order]
    turned.rotate(71, (3, -1, 2), rotate_cell=True)
    assert_close(descriptor.compute(turned), values[order], 1e-10)
    assert_close(descriptor.compute(atoms.repeat((2, 1, 3))), np.tile(values, (6, 1)), 1e-10)


@kinds("custom", slow=(*QUICK, "set51"))
def test_jvp_and_jacobian_agree_with_vjp(descriptor):
    atoms = mixed()
    cotangent, shift, strain = random(8, descriptor.width), random(8, 3), random(3, 3)
    by_position, by_strain = descriptor.vjp(atoms, cotangent, wrt=("positions", "strain"))
    change = descriptor.jvp(atoms, shift, strain=strain)
    expected = np.vdot(by_position, shift) + np.vdot(by_strain, strain)
    assert np.vdot(cotangent, change) == pytest.approx(expected, abs=1e-12 * np.linalg.norm(change))
    jacobian = descriptor.jacobian(atoms)
    assert_close(jacobian @ shift.ravel(), descriptor.jvp(atoms, shift).ravel(), 1e-12)
    assert_close(jacobian.T @ cotangent.ravel(), by_position.ravel(), 1e-12)


@kinds("custom", "symmetry", slow=(*QUICK, "pair-cutoffs", "soap-pow"))
def test_each_hyperparameter_has_its_own_gradient(descriptor):
    atoms = mixed()
    cotangent = random(8, descriptor.width)
    gradient = descriptor.vjp(atoms, cotangent, wrt="parameters")
    start = descriptor.parameters
    assert list(gradient) == list(start)

    def values(name, value):
        descriptor.set({**start, name: value})
        return descriptor.compute(atoms)

    for name, value in start.items():
        assert np.shape(gradient[name]) == np.shape(value)
        direction = random(*np.shape(value)) * ((value != 0) if name == "cutoff" else 1)
        direction = (direction + direction.T) / 2  # A matrix of cutoffs must stay symmetric.
        change = slope(lambda h: values(name, value + h * direction))  # noqa: B023
        expected = pytest.approx(np.vdot(cotangent, change), abs=1e-6 * np.linalg.norm(change) + 1e-10)
        assert np.vdot(gradient[name], direction) == expected, name


@kinds("custom", slow=("symmetry", "soap"))
def test_a_tangent_of_the_hyperparameters(descriptor):
    atoms = mixed()
    cotangent = random(8, descriptor.width)
    gradient = descriptor.vjp(atoms, cotangent, wrt="parameters")
    change = descriptor.jvp(atoms, parameters={"cutoff": 0.7})
    expected = pytest.approx(0.7 * np.sum(gradient["cutoff"]), abs=1e-9 * np.linalg.norm(change))
    assert np.vdot(cotangent, change) == expected


@pytest.mark.slow
def test_a_collinear_triplet_keeps_its_curvature():
    rows = [{"zeta": 1, "lambda": 1, "eta": 0.01}, {"zeta": 1, "lambda": -1, "eta": 0.01}]
    descriptor = SymmetryFunctions(["Si", "C"], 5.0, {"g5": rows})
    atoms = AWKWARD["collinear"]
    cotangent, shift = random(4, 2), random(4, 3)
    kernel = descriptor._kernel()
    _, adjoints = kernel.vjp_tangent(kernel.neighbors_of([atoms]), Tangents(shift), cotangent)
    assert_close(
        adjoints.positions, slope(lambda h: descriptor.vjp(moved(atoms, h * shift), cotangent)), 1e-8
    )


def test_set_can_end_the_sharing_of_factors_between_columns():
    descriptor, atoms, expected = reference("SymmetryFunctions-resolved")
    start = descriptor.parameters
    descriptor.set({"g4.eta": [0.01, 0.02, 0.05]})
    changed = np.abs(descriptor.compute(atoms)[:2] - expected).max(axis=0) > 1e-9
    assert {label.partition(":")[0] for label in np.array(descriptor.labels)[changed]} == {"g4[0]"}
    descriptor.set({**start, "g5.zeta": [1, 4]})
    changed = np.abs(descriptor.compute(atoms)[:2] - expected).max(axis=0) > 1e-9
    assert {label.partition(":")[0] for label in np.array(descriptor.labels)[changed]} == {"g5[1]"}
    check_vjp(descriptor, atoms)
    descriptor.set(start)
    assert_close(descriptor.compute(atoms)[:2], expected, 1e-11)
    assert len(descriptor._kernels) == 1  # Nothing was compiled anew.


@pytest.mark.parametrize(
    "frozen",
    [
        ["g4.zeta", "g4.lambda", "g4.eta", "g5.eta"],
        pytest.param(["g4.zeta", "cutoff"], marks=pytest.mark.slow),
        pytest.param(None, marks=pytest.mark.slow),
    ],
)
def test_rows_with_equal_numbers_have_their_own_derivatives_or_none(frozen):
    rows = [{"zeta": 2, "lambda": sign, "eta": 0.02} for sign in (0.8, -0.8)]
    descriptor, atoms = SymmetryFunctions(["Si", "C"], 4.0, {"g4": rows, "g5": rows}), mixed()
    cotangent, start = random(8, 4), descriptor.parameters
    kernel = descriptor._kernel(frozen)
    gradient = kernel.vjp(kernel.neighbors_of([atoms]), cotangent, parameters=True).parameters

    def total(flat):
        descriptor.set(start.unflatten(flat))
        return np.vdot(cotangent, descriptor.compute(atoms))

    slopes = [slope(lambda h: total(start.flat + h * unit)) for unit in np.eye(len(gradient))]  # noqa: B023
    for name, expected in start.unflatten(slopes).items():
        is_free = frozen is not None and name not in frozen
        np.testing.assert_allclose(start.unflatten(gradient)[name], expected * is_free, rtol=1e-6)


def test_the_two_entries_of_a_pair_cutoff_are_one_number():
    descriptor, atoms = SymmetryFunctions(["Si", "C"], PAIR_CUTOFFS, {"g1": None}), mixed()
    cotangent, pair = random(8, 1), np.array([[0, 1], [1, 0]])
    gradient = descriptor.vjp(atoms, cotangent, wrt="parameters")["cutoff"]
    one_sided = descriptor.jvp(atoms, parameters={"cutoff": [[0, 2], [0, 0]]})

    def values(step):
        descriptor.set(cutoff=PAIR_CUTOFFS + step * pair)
        return descriptor.compute(atoms)

    change = slope(values)
    assert gradient[0, 1] == gradient[1, 0] == pytest.approx(np.vdot(cotangent, change) / 2, rel=1e-8)
    assert_close(one_sided, change, 1e-8)
    with pytest.raises(InputError, match="symmetric"):
        descriptor.set(cutoff=[[4, 3], [2, 4]])
