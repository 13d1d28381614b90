"""What all descriptors share: lists, hyperparameters, and bad input."""

import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from libdescriptor import SOAP, Bispectrum, Descriptor, InputError, SymmetryFunctions, Xi
from tests.descriptors.cases import assert_close, custom, mixed
from tests.descriptors.formulas import surroundings


@pytest.fixture
def descriptor(tmp_path):
    return custom(tmp_path)


def by_hand(atoms, scale=1.5, eta=(0.1, 0.2), cutoff=4.0):
    values = np.zeros((len(atoms), 3))
    for row, (center, symbols, d) in zip(values, surroundings(atoms, cutoff), strict=True):
        codes, r2 = (symbols == "C").astype(int), (d**2).sum(axis=1)
        terms = np.exp(-np.array(eta)[codes] * r2) * (1 - r2 / cutoff**2) ** 2
        row[:] = *np.bincount(codes, terms, 2), scale * (2 + (center == "C")) * terms @ terms
    return values


def test_a_users_kernel_gets_its_species_parameters_and_macros(descriptor):
    assert_close(descriptor.compute(mixed()), by_hand(mixed()), 1e-13)
    assert (descriptor.width, descriptor.labels) == (3, ["out[0]", "out[1]", "out[2]"])
    assert descriptor.parameters == {"scale": 1.5, "eta": [0.1, 0.2], "cutoff": 4.0}
    assert "lane" in descriptor.explain().lower()


def test_a_list_equals_its_structures_one_by_one(descriptor):
    structures = [mixed(), Atoms(), Atoms("CSi", [[0, 0, 0], [1, 1, 1]]), bulk("Si"), Atoms("C")] * 3
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(len(atoms), 3)) for atoms in structures]
    values, tangents = descriptor.compute(iter(structures)), descriptor.jvp(structures, arrays)
    jacobians = descriptor.jacobian(structures)
    gradients, strains, summed = descriptor.vjp(structures, arrays, ("positions", "strain", "parameters"))
    total = 0
    for i, (atoms, array) in enumerate(zip(structures, arrays, strict=True)):
        parameters, strain, gradient = descriptor.vjp(atoms, array, ("parameters", "strain", "positions"))
        total += parameters["eta"]
        for together, alone in [
            (values[i], descriptor.compute(atoms)),
            (tangents[i], descriptor.jvp(atoms, array)),
            (jacobians[i].toarray(), descriptor.jacobian(atoms).toarray()),
            (gradients[i], gradient),
            (strains[i], strain),
        ]:
            assert together.shape == alone.shape
            np.testing.assert_allclose(together, alone, rtol=0, atol=1e-12)
    assert_close(summed["eta"], total, 1e-12)
    assert descriptor.compute([]) == descriptor.vjp([], []) == descriptor.jacobian([]) == []
    assert descriptor.compute(Atoms()).shape == (0, 3)


def test_one_strain_serves_a_whole_list(descriptor):
    structures, strain = [mixed(), bulk("Si")], np.arange(9.0).reshape(3, 3)
    for actual, atoms in zip(descriptor.jvp(structures, strain=strain), structures, strict=True):
        assert_close(actual, descriptor.jvp(atoms, strain=strain), 1e-14)


def test_vjp_makes_no_array_of_the_cotangents_shape():
    descriptor, atoms = SymmetryFunctions(["Si"], 3.0), bulk("Si").repeat(10)
    cotangent = np.ones((len(atoms), descriptor.width))
    descriptor.vjp(atoms, cotangent)
    kernel, neighbors = descriptor._kernel(), descriptor._kernel().neighbors_of([atoms])
    tracemalloc.start()
    kernel.vjp(neighbors, cotangent)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cotangent.size  # A byte for each entry. The gradient takes half as much.


def test_no_result_is_stale(descriptor):
    atoms = mixed()
    first = descriptor.compute(atoms)
    for change in (
        lambda: atoms.positions.__setitem__(0, atoms.positions[0] + 0.3),
        lambda: atoms.numbers.__setitem__(1, 14),
        lambda: atoms.cell.array.__setitem__((0, 0), 5.9),
        lambda: atoms.pbc.__setitem__(2, False),
    ):
        change()
        assert_close(descriptor.compute(atoms), by_hand(atoms), 1e-13)
    descriptor.set({"eta": [0.3, 0.05]}, cutoff=6.5)
    assert_close(descriptor.compute(atoms), by_hand(atoms, eta=(0.3, 0.05), cutoff=6.5), 1e-13)
    assert_close(first, by_hand(mixed()), 1e-13)


def test_any_kind_of_array_serves(descriptor):
    cotangent = np.arange(24.0).reshape(8, 3)
    expected = descriptor.vjp(mixed(), cotangent)
    strided = np.repeat(cotangent, 2, axis=0)[::2]
    for same in (cotangent.tolist(), cotangent.astype(np.float32), np.asfortranarray(cotangent), strided):
        np.testing.assert_array_equal(descriptor.vjp(mixed(), same), expected)
    np.testing.assert_array_equal(cotangent.ravel(), np.arange(24.0))


def test_threads_share_a_descriptor(descriptor):
    structures = [mixed().repeat((1 + i % 3, 2, 2)) for i in range(12)]
    descriptor.threads = 1
    expected = [descriptor.compute(atoms) for atoms in structures]
    descriptor.threads = 2
    with ThreadPoolExecutor(3) as pool:
        for actual, values in zip(pool.map(descriptor.compute, structures), expected, strict=True):
            assert_close(actual, values, 1e-14)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_used_descriptor_works_in_other_processes(descriptor, tmp_path, method):
    expected = descriptor.compute(mixed())
    (tmp_path / "smooth.hpp").unlink()
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(descriptor.compute, [mixed()]).get(120), expected)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda d: d.vjp(mixed(), np.ones((8, 4))), r"cotangent must have shape \(8, 3\), not \(8, 4\)"),
        (lambda d: d.vjp(mixed(), np.ones(24)), "cotangent must have shape"),
        (lambda d: d.vjp(mixed(), None), "cotangent"),
        (lambda d: d.vjp(mixed(), np.full((8, 3), np.nan)), "cotangent must be finite"),
        (lambda d: d.vjp(mixed(), [[0, -np.inf, 1]] * 8), "cotangent must be finite"),
        (lambda d: d.vjp([mixed()] * 2, [np.ones((8, 3))]), "list of 2 arrays"),
        (lambda d: d.vjp([mixed()] * 2, [np.ones((8, 3)), np.ones((7, 3))]), "of structure 1"),
        (lambda d: d.vjp(mixed(), np.ones((8, 3)), wrt="position"), "did you mean 'positions'"),
        (lambda d: d.jvp(mixed(), np.ones((3, 8))), "tangent must have shape"),
        (lambda d: d.jvp(mixed(), strain=[[1], [1, 2]]), "strain must be a real number or a regular array"),
        (lambda d: d.vjp([mixed()], np.array(1.0)), "cotangent of structure 0"),
        (lambda d: d.vjp(mixed(), np.ones((8, 3)), wrt=np.ones((2, 2))), "unknown variable"),
        (lambda d: d.compute(np.array(1.0)), "expected an ase.Atoms"),
        (lambda d: d.jvp(mixed(), parameters={"etta": 1}), "did you mean 'eta'"),
        (lambda d: d.compute(Atoms("Ge")), "Ge"),
        (lambda d: d.compute([mixed(), Atoms("Si2")]), "structure 1"),
        (lambda d: d.compute(Atoms("Si", [[np.nan, 0, 0]])), "finite|NaN"),
        (lambda d: d.compute("Si.xyz"), "expected an ase.Atoms"),
        (lambda d: d.compute(np.zeros((2, 3))), "expected an ase.Atoms"),
        (lambda d: d.set(scale=2, cutof=3), "did you mean 'cutoff'"),
        (lambda d: d.set(scale=2, cutoff=-3), "cutoff must be positive"),
        (lambda d: d.set(eta=[1, 2, 3]), r"'eta' must have shape \(2,\)"),
        (lambda d: setattr(d, "threads", 0), "threads"),
    ],
)
def test_a_bad_call_names_its_cause_and_changes_nothing(descriptor, call, message):
    with pytest.raises(InputError, match=message):
        call(descriptor)
    assert_close(descriptor.compute(mixed()), by_hand(mixed()), 1e-13)


POLY = {"function": "poly", "r0": 4, "c": 1, "m": 1}


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: SymmetryFunctions(["Si"], -5.0), "cutoff must be positive"),
        (lambda: SymmetryFunctions(["Si"], 0), "cutoff must be positive"),
        (lambda: SymmetryFunctions(["Si"], np.inf), "cutoff must be finite"),
        (lambda: SymmetryFunctions(["Si", "C"], [[4, 3], [2, 4]]), "symmetric"),
        (lambda: SymmetryFunctions(["Si", "C"], [4, 3]), "2 × 2 matrix"),
        (lambda: SymmetryFunctions(["Sx"], 5), "'Sx', which is not a chemical symbol"),
        (lambda: SymmetryFunctions(["Si", 14], 5), "Si twice"),
        (lambda: SymmetryFunctions([], 5), "one or more chemical symbols"),
        (lambda: SymmetryFunctions([True], 5), "True, which is not a chemical symbol"),
        (lambda: SymmetryFunctions(np.array("Si"), 5), "not a chemical symbol"),
        (lambda: SymmetryFunctions(["Si"], 5, "set15"), "did you mean 'set5"),
        (lambda: SymmetryFunctions(["Si"], 5, {}), "at least one"),
        (lambda: SymmetryFunctions(["Si"], 5, {"g6": []}), "unknown symmetry function 'g6'"),
        (lambda: SymmetryFunctions(["Si"], 5, {"g2": [{"eta": 1, "rs": 0}]}), "did you mean 'Rs'"),
        (lambda: SymmetryFunctions(["Si"], 5, {"g2": [{"eta": 1}]}), r"g2\[0\] lacks Rs"),
        (lambda: SymmetryFunctions(["Si"], 5, {"g2": [[1, 0]]}), r"g2\[0\] must be a dictionary"),
        (lambda: SymmetryFunctions(["Si"], 5, {"g4": [{"zeta": -1, "lambda": 1, "eta": 0}]}), "g4.zeta"),
        (lambda: SymmetryFunctions(["Si"], 5, resolve_specis=True), "did you mean 'resolve_species'"),
        (lambda: Bispectrum(["Si"], 5, 21), "twojmax must be a whole number from 0 to 20"),
        (lambda: Bispectrum(["Si"], 5, 2.5), "twojmax"),
        (lambda: Bispectrum(["Si"], 5, 2, rmin0=5), "rmin0"),
        (lambda: Bispectrum(["Si"], 5, 2, radii=-1), "radii must be positive"),
        (lambda: Bispectrum(["Si"], 5, 2, bzero="no"), "bzero must be True or False"),
        (lambda: Bispectrum(["Si"], 5, 2, bzeroflag=0), "did you mean 'bzero'"),
        (lambda: Bispectrum(["Si", "C"], 5, 2, weights=[1]), "one number for each"),
        (lambda: Bispectrum(["Si", "C"], 5, 2, weights={"Si": 1}), "must have the keys"),
        (lambda: Bispectrum(range(1, 9), 5, 8, resolve_species=True), "limit"),
        (lambda: SOAP(["Si"], 0.5, 4, 4), "cutoff above 1"),
        (lambda: SOAP(["Si"], 5, 0, 4), "n_max"),
        (lambda: SOAP(["Si"], 2, 16, 4), "lower n_max"),
        (lambda: SOAP(["Si"], 5, 4, 4, sigma=0), "sigma must be positive"),
        (lambda: SOAP(range(1, 100), 5, 8, 6), "limit"),
        (lambda: SOAP(["Si"], 5, 4, 4, weighting={"function": "polly"}), "did you mean 'poly'"),
        (lambda: SOAP(["Si"], 5, 4, 4, weighting={"function": np.ones(2)}), "unknown weighting function"),
        (lambda: SOAP(["Si"], 5, 4, 4, weighting={"function": "poly", "r0": 4}), "needs c, m"),
        (lambda: SOAP(["Si"], 5, 4, 4, weighting=POLY | {"d": 1}), "unknown key of the weighting 'd'"),
        (lambda: SOAP(["Si"], 5, 4, 4, weighting=POLY | {"function": "pow", "d": 0}), "give w0"),
        (lambda: Xi(["Si"], 5, 16), "q must be"),
        (lambda: Descriptor("absent.cpp", 5, ["Si"], 2), "absent.cpp"),
        (lambda: Descriptor("absent.cpp", 5, ["Si"], 0), "width"),
        (lambda: Descriptor("absent.cpp", 5, ["Si"], 2, {"cutoff": 4}), "cutoff="),
        (lambda: Descriptor("absent.cpp", 5, ["Si"], 2, labels=["a"]), "2 strings"),
    ],
)
def test_bad_arguments_name_their_cause(make, message):
    with pytest.raises(InputError, match=message):
        make()
