import copy
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms

import libdescriptor as lds
from tests.compat.calls import BLOCKS, CUTOFFS, Kinds, Padded, symmetry_functions
from tests.descriptors import formulas
from tests.descriptors.cases import assert_close, mixed, reference, slope

init = lds.DescriptorKind.init_descriptor
ROOT = Path(__file__).parents[2]
# Outputs of openkim/libdescriptor itself, which are not ours to ship.
OUTPUTS = Path(os.environ.get("LIBDESCRIPTOR_REFERENCES", ROOT.parent / "shared" / "reference"))
UPSTREAM = sorted(OUTPUTS.glob("*.json"))
SPECIES = ["C", "Si"]


@pytest.fixture
def padded():
    return Padded(mixed(), SPECIES, 4.8)  # The list reaches past every cutoff.


def random(*shape):
    return np.random.default_rng(0).normal(size=shape)


def test_the_names_are_there_without_a_further_import():
    script = """
import sys
before = list(sys.path)
import libdescriptor as lds
assert len(lds.libdescriptor.__all__) == 14
assert all(getattr(lds, name) is getattr(lds.libdescriptor, name) for name in lds.libdescriptor.__all__)
assert lds.neighbor.NeighborList and sys.path == before
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_kinds_count_up_as_kliff_counts_them():
    assert [Kinds(i).name for i in range(5)] == ["SymmetryFunctions", "Bispectrum", "SOAP", "Xi", "???"]
    assert list(Kinds.__members__) == ["SymmetryFunctions", "Bispectrum", "SOAP", "Xi"]
    assert (Kinds.SOAP == 2, int(Kinds(-7)), Kinds(9).value, {Kinds(1): "b"}[1]) == (True, -7, 9, "b")
    assert pickle.loads(pickle.dumps(Kinds(4))).name == "???"


def test_an_empty_descriptor_knows_its_kind(padded):
    empty = init(Kinds.Xi)
    assert (empty.width, empty.kind, empty.param_file, lds.DescriptorKind().width) == (-1, Kinds.Xi, "", -1)
    with pytest.raises(RuntimeError, match="empty"):
        lds.compute(empty, *padded.arguments)


def test_symmetry_functions_equal_the_definition(padded):
    descriptor = symmetry_functions()
    expected = formulas.symmetry_functions(mixed(), SPECIES, CUTOFFS, BLOCKS)
    assert (descriptor.width, descriptor.kind) == (6, Kinds.SymmetryFunctions)
    assert_close(lds.compute(descriptor, *padded.arguments), expected, 1e-13)
    assert_close(lds.compute_single_atom(descriptor, *padded.of_atom(3)), expected[3], 1e-13)
    as_lists = [np.asarray(argument).tolist() for argument in padded.of_atom(1)]
    assert_close(descriptor.compute(*as_lists), expected[1], 1e-13)


def check_gradients(descriptor, padded):
    cotangent, shift = random(padded.n, descriptor.width), random(*padded.coords.shape)
    kept = copy.deepcopy((cotangent, padded.arguments))
    gradient = lds.gradient(descriptor, *padded.arguments, np.zeros_like(cotangent), cotangent)
    change = slope(lambda h: lds.compute(descriptor, *padded.arguments[:-1], padded.coords + h * shift), 2e-5)
    assert np.vdot(gradient, shift) == pytest.approx(np.vdot(cotangent, change), rel=1e-7)
    rows = [
        lds.gradient_single_atom(descriptor, *padded.of_atom(i), 0, cotangent[i]) for i in range(padded.n)
    ]
    assert_close(sum(rows), gradient, 1e-12)
    own = lds.num_gradient_single_atom(descriptor, *padded.of_atom(2), cotangent[2])
    np.testing.assert_array_equal(own, rows[2][2])
    assert_close(lds.jacobian(descriptor, *padded.arguments) @ shift.ravel(), change.ravel(), 1e-7)
    np.testing.assert_equal((cotangent, padded.arguments), kept)


def test_gradients_equal_finite_differences(padded):
    check_gradients(symmetry_functions(), padded)


def test_a_batch_equals_its_structures(padded):
    descriptor = symmetry_functions()
    parts = [padded, Padded(Atoms("Si"), SPECIES, 4.3), Padded(mixed()[:5], SPECIES, 4.3)]
    starts = np.cumsum([0] + [len(part.coords) for part in parts[:-1]])
    batch = (
        [part.n for part in parts],
        starts,
        np.concatenate([part.species for part in parts]),
        np.concatenate([part.neighbors + start for part, start in zip(parts, starts, strict=True)]),
        np.concatenate([part.counts for part in parts]),
        np.concatenate([part.coords for part in parts]),
    )
    values = [lds.compute(descriptor, *part.arguments) for part in parts]
    assert_close(lds.compute_batch(descriptor, *batch), np.vstack(values), 1e-13)
    gradients = [
        lds.gradient(descriptor, *part.arguments, v, v) for part, v in zip(parts, values, strict=True)
    ]
    assert_close(lds.gradient_batch(descriptor, *batch, None, np.vstack(values)), np.vstack(gradients), 1e-13)
    assert not values[1].any() and not gradients[1].any()


def test_xi_ignores_listed_atoms_beyond_its_cutoff_and_takes_hundreds():
    descriptor = init(Kinds.Xi, 2, np.full((2, 2), 4.0), SPECIES, "bessel")
    coords = np.vstack([np.zeros(3), 1.5 * random(3000, 3)])
    inside = coords[1:][np.linalg.norm(coords[1:], axis=1) < 4.0]
    values = descriptor.compute(0, np.zeros(3001), np.arange(1, 3001), coords)
    assert_close(values[:3], formulas.xi(inside, 4.0, [(0,) * 6, (0, 0, 0, 1, 1, 0), (1,) + (0,) * 5]), 1e-12)


@pytest.mark.slow
def test_the_bispectrum_equals_lammps():
    _, atoms, expected = reference("Bispectrum-defaults")
    descriptor = init(Kinds.Bispectrum, 0.99363, 8, 3, 1, 0, 1, 1, np.array([[4.9]]), ["Si"], np.ones(1))
    assert_close(lds.compute(descriptor, *Padded(atoms, ["Si"], 4.9).arguments)[:2], expected, 1e-11)
    np.testing.assert_allclose(descriptor.compute(0, [0], [], [[0, 0, 0]]), 0, atol=1e-13)


@pytest.mark.slow
def test_the_bispectrums_other_columns_and_the_centres_own_cutoffs(padded):
    def values(style, cutoff):
        return lds.compute(
            init(Kinds(1), 0.9, 3, style, 0, 0, 1, 0, cutoff, SPECIES, [1, 0.5]), *padded.arguments
        )

    # Each centre's row has one value for its own species, and they share the other.
    every, diagonal = values(0, [[4.0, 4.0], [4.0, 3.0]]), values(2, 4.0)
    triples = [(a, b, j) for a in range(4) for b in range(a + 1) for j in range(a - b, min(3, a + b) + 1, 2)]
    column = dict(zip(triples, every.T, strict=True))
    assert_close(column[2, 1, 1] / 2, column[1, 1, 2] / 3, 1e-13)
    carbon = padded.species[:8] == 0
    assert_close(diagonal[carbon, 2], column[2, 2, 2][carbon], 1e-13)
    assert not np.isclose(diagonal[~carbon, 2], column[2, 2, 2][~carbon]).any()
    assert not diagonal[:, 1::2].any()


def test_soap_warns_once():
    script = """
import warnings, libdescriptor as lds
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for n in (7, 9, 10):
        kind = lds.AvailableDescriptors(2)
        d = lds.DescriptorKind.init_descriptor(kind, n, 4, 4.0, ["a", "b"], "polynomial", 0.5)
        assert d.width == 3 * n * (n + 1) // 2 * 5
assert len([w for w in caught if "refitting" in str(w.message)]) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:SOAP's values")
def test_soap_is_ours_in_kliffs_order():
    descriptor = init(Kinds.SOAP, 3, 3, 4.0, ["Si", "C"], "polynomial", 2.0)
    ours = lds.SOAP(["Si", "C"], 4.0, 3, 3, 0.5, weighting={"function": "poly", "r0": 4.0, "c": 1, "m": 1})
    column = dict(zip(ours.labels, ours.compute(mixed()).T, strict=True))
    expected = [
        column[label.format(n=n, m=m, l=l)]
        for label in ("p({n},{m},{l}):Si-Si", "p({m},{n},{l}):C-Si", "p({n},{m},{l}):C-C")
        for n in range(3)
        for m in range(n, 3)
        for l in range(4)
    ]
    padded = Padded(mixed(), ["Si", "C"], 4.0)
    assert_close(lds.compute(descriptor, *padded.arguments), np.transpose(expected), 1e-12)
    check_gradients(descriptor, padded)


@pytest.mark.slow
@pytest.mark.parametrize("path", UPSTREAM or [None], ids=lambda path: path and path.stem)
def test_outputs_of_openkim_libdescriptor(path, tmp_path):
    if path is None:
        pytest.skip("LIBDESCRIPTOR_REFERENCES names no folder of openkim/libdescriptor's outputs")
    case = json.loads(path.read_text())
    kind = Kinds[case["kind"]]
    if "file" in case:
        (tmp_path / "descriptor.params").write_text(case["file"])
    descriptor = (
        init(str(tmp_path / "descriptor.params"), kind) if "file" in case else init(kind, *case["arguments"])
    )
    atoms = Atoms(case["symbols"], case["positions"], cell=case["cell"], pbc=case["pbc"])
    padded = Padded(atoms, case["species"], case["cutoff"])
    assert_close(lds.compute(descriptor, *padded.arguments), case["values"], 1e-11)
    gradient = lds.gradient(descriptor, *padded.arguments, case["values"], case["cotangent"])
    assert_close(padded.folded(gradient), case["gradient"], 1e-10)


def test_pickles(padded):
    descriptor = symmetry_functions()
    stored, lists = pickle.loads((Path(__file__).parent / "data" / "version1.pickle").read_bytes())
    for twin in (stored, pickle.loads(pickle.dumps(descriptor)), copy.deepcopy(descriptor)):
        assert (twin.width, twin.kind) == (6, Kinds.SymmetryFunctions)
        np.testing.assert_array_equal(
            twin.compute(*padded.of_atom(0)), descriptor.compute(*padded.of_atom(0))
        )
    assert lists.get_neigh([3.0], 0, 0)[1].tolist() == [1]


PAIR = [[0, 0, 0], [0, 0, 2]]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda d: init(Kinds(0), ["Si"], "tanh", 4, ["g1"], [1, 1], [0]), "cutoff function 'tanh'"),
        (lambda d: init(Kinds(0), ["Si"], "cos", 4, ["g7"], [1, 1], [0]), "g7"),
        (lambda d: init(Kinds(0), ["Si"], "cos", 4, ["g2"], [1, 3], [0, 0, 0]), "2 columns"),
        (lambda d: init(Kinds(0), ["Si"], "cos", 4, ["g2"], [2, 2], [0, 0, 0]), "4 parameters"),
        (lambda d: init(Kinds(0), "Si", "cos", 4, ["g1"], [1, 1], [0]), "list of strings"),
        (lambda d: init(Kinds(0), SPECIES, "cos", [[4, 3], [2, 4]], ["g1"], [1, 1], [0]), "symmetric"),
        (lambda d: init(Kinds(1), 0.99, 8, 4, 0, 0, 1, 0, 4, ["Si"], [1]), "diagonalstyle"),
        (lambda d: init(Kinds(1), 0.99, 8, 3, 0, 0, 1, 0, 4, SPECIES, [1]), "weights"),
        (lambda d: init(Kinds(2), 4, 4, 4.0, ["Si"], "polynomial", 0), "eta"),
        (lambda d: init(Kinds(3), 16, 4.0, ["Si"], "bessel"), "q must be"),
        (lambda d: init(Kinds(3), 2, 4.0), "Xi takes kind, q, cutoff, species, radial_basis"),
        (lambda d: init(Kinds(4), 2, 4.0), "no descriptor of kind 4"),
        (lambda d: d.compute(0, [0, 2], [1], PAIR), "species"),
        (lambda d: d.compute(0, [0, -1], [1], PAIR), "species"),
        (lambda d: d.compute(0, [0], [1], PAIR), "species"),
        (lambda d: d.compute(2, [0, 1], [1], PAIR), "2"),
        (lambda d: d.compute(0, [0, 1], [5], PAIR), "5"),
        (lambda d: lds.compute(d, 3, [0, 1], [1, 0], [1, 1], PAIR), "don't fit"),
        (lambda d: lds.compute(d, 2, [0, 1], [1, 0], [1, 2], PAIR), "count"),
        (lambda d: lds.compute(None, 2, [0, 1], [1, 0], [1, 1], PAIR), "init_descriptor"),
        (lambda d: lds.gradient_single_atom(d, 0, [0, 1], [1], PAIR, 0, np.ones(5)), r"shape \(6,\)"),
        (lambda d: lds.get_neigh_kim(), "kimpy"),
    ],
)
def test_bad_input_raises_our_error_and_theirs(call, message):
    with pytest.raises(lds.Error, match=message) as caught:
        call(symmetry_functions())
    assert isinstance(caught.value, RuntimeError)
