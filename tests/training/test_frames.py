import ase.db
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.emt import EMT

from libdescriptor import FileFormatError, InputError
from libdescriptor.training.frames import read_labelled

STRESS = np.array([[1.0, 6, 5], [6, 2, 4], [5, 4, 3]])
NINE = " ".join(map(str, STRESS.ravel()))
VIRIAL = " ".join(map(str, -8 * STRESS.ravel()))


def frame(info, *columns, cell='Lattice="2 0 0 0 2 0 0 0 2"'):
    """Two atoms, whose k-th column of vectors holds ±(k, 0, 0), from 1."""
    properties = "".join(f":{name}:R:3" for name in columns)
    rows = ("".join(f" {sign * k} 0 0" for k in range(1, len(columns) + 1)) for sign in (1, -1))
    comment = f"{cell} Properties=species:S:1:pos:R:3{properties} {info}"
    return f"2\n{comment}\nH 0 0 0{next(rows)}\nO 1 0 0{next(rows)}\n"


@pytest.fixture
def read(tmp_path):
    def read(*frames, ask=None, usual=None, **keys):
        (tmp_path / "data.xyz").write_text("".join(frames))
        return read_labelled(tmp_path / "data.xyz", keys, ask, usual=usual)[0]

    return read


@pytest.mark.parametrize(
    ("info", "column"),
    [
        (f'energy=-3 stress="{NINE}"', "forces"),
        ('REF_energy=-3.0 REF_stress="1 2 3 4 5 6" config_energy_weight=2', "REF_forces"),
        (f'dft_energy=-3.0 dft_virial="{VIRIAL}" fermi_energy=5 energy_unit=eV', "dft_force"),
        (f'Energy=-3.0 Virial="{VIRIAL}" energy_per_atom=-1.5', "force"),
        (f'energy=-2.9 free_energy=-3 stress="{NINE}" virial="{VIRIAL}"', "forces"),
        (f'TotEnergy=-3 energy_dft=-3 stress_dft="{NINE}" cutoff=-1', "F"),
        (f'energy_Ha=-0.11 energy_eV=-3 stress_GPa="{VIRIAL}" stress="{NINE}"', "forces_Au"),
    ],
)
def test_the_usual_names_are_found(read, info, column):
    ((atoms, energy, forces, stress, *_),) = read(frame(info, column, "momenta"))
    assert (atoms.numbers.tolist(), energy, forces.tolist()) == ([1, 8], -3, [[1, 0, 0], [-1, 0, 0]])
    np.testing.assert_allclose(stress, STRESS, rtol=1e-14)


def test_doubt_is_settled_by_the_user(read):
    text = frame("energy=-3 dft_energy=-4", "forces", "dft_forces")
    with pytest.raises(InputError, match=r"energy could be any of .*dft_energy.*--energy-key"):
        read(text)
    (asked,) = read(text, ask=lambda quantity, names: f"dft_{quantity}")
    (told,) = read(text, energy="dft_energy", forces="dft_forces")
    (as_usual,) = read(text, usual={"energy": "dft_energy", "forces": "dft_forces", "stress": "stress"})
    assert {(each.energy, each.forces[0, 0]) for each in (asked, told, as_usual)} == {(-4, 2)}
    assert read(text, energy="DFT_Energy", forces="forces")[0].energy == -4
    with pytest.raises(InputError, match="did you mean 'dft_energy'"):
        read(text, energy="dtf_energy")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (frame(""), "has no energy and no forces"),
        ("1\n\nH 0 0 0\n", "has no energy and no forces"),
        (frame("REF_energy=nan", "REF_forces"), "must be finite"),
        (frame("REF_energy=-3,5eV", "REF_forces"), "must be a real number"),
        (frame('REF_energy=-3 REF_stress="1 2 3"', "REF_forces"), "has shape"),
    ],
)
def test_a_bad_frame_is_named(read, bad, message):
    good = frame(f'REF_energy=-3 REF_stress="{NINE}"', "REF_forces")
    with pytest.raises(FileFormatError, match=rf"data\.xyz, frame 2 \(counting from 0\): .*{message}"):
        read(good, good, bad, good)


@pytest.mark.parametrize(
    ("info", "column", "unit"),
    [
        ("energy_hartree=-3", "forces", "hartree"),
        ("energy=-3", "forces_kcal_mol", "kcal"),
        (f'energy=-3 stress_GPa="{NINE}"', "forces", "GPa"),
        (f'energy=-3 dft_stress_kB="{NINE}"', "forces", "kB"),
    ],
)
def test_a_name_with_another_unit_is_refused(read, info, column, unit):
    with pytest.raises(FileFormatError, match=f"names the unit '{unit}'.*eV and Å"):
        read(frame(info, column))


def test_energies_of_each_atom_are_not_mistaken_after_a_lone_atom(read):
    header = "Properties=species:S:1:pos:R:3:local_energy:R:1 energy=-3"
    frames = read(f"1\n{header}\nH 0 0 0 -3\n", f"2\n{header}\nH 0 0 0 -1\nH 1 0 0 -2\n", forces=None)
    assert [each.energy for each in frames] == [-3, -3]


def test_what_may_be_left_out(read):
    with_stress, molecule = (frame(f'energy=-3 stress="{NINE}"', "forces", **x) for x in ({}, {"cell": ""}))
    frames = read(with_stress, molecule, frame("energy=-3", "forces"), "1\nenergy=-1\nH 0 0 0\n")
    assert [each.stress is None for each in frames] == [False, True, True, True]
    assert frames[3].forces.tolist() == [[0, 0, 0]]
    frames = read(frame("energy=-3", "momenta"), frame("", "forces"), frame(f'stress="{NINE}"'))
    assert [[x is not None for x in each[1:4]] for each in frames] == np.eye(3, dtype=bool).tolist()
    assert len(read(frame("energy=-3"), frame("", "forces"), forces=None)) == 1
    assert read(frame("energy=-3", "momenta"))[0].forces is None
    assert read(frame("step=3 weight=0.5", "forces"))[0].energy is None


def test_a_label_under_an_unknown_name_is_not_dropped_in_silence(read):
    with pytest.raises(FileFormatError, match=r"has no forces, only pull.*--forces-key none"):
        read(frame("energy=-3", "pull"))
    with pytest.raises(FileFormatError, match=r"has no energy, only U0.*--energy-key none"):
        read(frame("U0=-3.0", "forces"))
    assert read(frame("energy=-3", "pull"), forces=None)[0].forces is None
    assert read(frame("U0=-3.0", "forces"), energy=None)[0].energy is None


def test_several_files_are_read_as_if_joined(tmp_path):
    paths = [tmp_path / name for name in ("a.xyz", "b.xyz")]
    paths[0].write_text(frame("energy_pbe=-3 weight=2 config_type=bulk", "forces") * 2)
    paths[1].write_text(frame("energy_pbe=-4 weight=6"))
    frames = read_labelled(paths, {})[0]
    assert [(x.energy, x.weights.energy, x.config_type) for x in frames[1:]] == [(-3, 1, "bulk"), (-4, 3, "")]
    assert frames[2].origin == f"{paths[1]}, frame 0 (counting from 0)"
    paths[1].write_text(frame("energy_xtb=-4"))
    with pytest.raises(InputError, match=r"a\.xyz \+ .*b\.xyz: the energy could be any of"):
        read_labelled(paths, {})
    with pytest.raises(InputError, match=r"a\.xyz' is given twice"):
        read_labelled([paths[0], f"{tmp_path}/./a.xyz"], {})


def test_atoms_bring_the_results_that_are_their_own():
    near, far = (Atoms("Cu2", [[0, 0, 0], [0, 0, z]], calculator=EMT()) for z in (2.2, 2.6))
    energies = [atoms.get_potential_energy() for atoms in (near, far)]
    assert [each.energy for each in read_labelled(iter([near, far]), {})[0]] == energies
    assert read_labelled(far, {})[0][0].forces.tolist() == far.get_forces().tolist()
    far.calc = near.calc
    for bad, message in (
        ([near, far], r"frame 1 .*results are those of another structure"),
        ([near, near.copy()], "frame 1 .*has no energy"),
        ([], "no frames"),
        ([near, 3], "not int"),
        (None, "not NoneType"),
    ):
        with pytest.raises(InputError, match=message):
            read_labelled(bad, {})


@pytest.mark.parametrize("keys", [{}, {"forces": "force"}, {"forces": "forces", "energy": "Energy"}])
def test_names_may_change_from_frame_to_frame(read, keys):
    frames = read(
        frame(f'energy=-3 stress="{NINE}"', "forces"),
        frame(f'ENERGY=-3 Virial="{VIRIAL}"', "force"),
        frame('REF_energy=-3 REF_stress="1 2 3 4 5 6"', "REF_forces"),
        frame(f'free_energy=-3 stress=[[1, 6, 5], [6, 2, 4], [5, 4, 3]] virial="{VIRIAL}"', "Forces"),
        **keys,
    )
    assert [(each.energy, each.forces[0, 0], each.stress.round(13).tolist()) for each in frames] == [
        (-3, 1, STRESS.tolist())
    ] * 4


def test_labels_of_two_methods_are_mixed_only_on_request(read):
    pbe, xtb = (frame(f"energy_{method}=-3", "forces") for method in ("pbe", "xtb"))
    with pytest.raises(InputError, match="could be any of energy_pbe, energy_xtb"):
        read(pbe, xtb)
    with pytest.raises(InputError, match=r"frame 1 .*--energy-key energy_pbe,energy_xtb"):
        read(pbe, xtb, energy="energy_pbe")
    both, one = frame("energy=-1 REF_energy=-3", "forces"), frame("energy=-2", "forces")
    with pytest.raises(InputError, match=r"frame 1 .*--energy-key REF_energy,energy"):
        read(both, one, energy="REF_energy")
    assert [each.energy for each in read(both, one, energy="REF_energy,energy")] == [-3, -2]


@pytest.mark.parametrize(
    "info",
    [
        "energy=-2 free_energy=-3",
        "DFT_Free_Energy=-3 dft_energy=-2",
        "energy=-2 REF_energy=-2 free_energy=-3",
    ],
)
def test_the_free_energy_is_the_one_that_goes_with_the_forces(read, info):
    assert read(frame(info, "forces"))[0].energy == -3
    assert read(frame("energy=-2 free_energy=-3", "forces"), energy="energy")[0].energy == -2


def test_a_name_that_could_be_stress_or_virial_is_asked_about(read):
    stress, virial = (frame(f'energy=-3 virial_stress="{x}"', "forces") for x in (NINE, VIRIAL))
    with pytest.raises(InputError, match="--stress-key virial_stress, or --virial-key virial_stress"):
        read(stress)
    for (each,) in (
        read(stress, stress="virial_stress"),
        read(virial, virial="virial_stress"),
        read(stress, ask=lambda *_: "stress"),
        read(virial, ask=lambda *_: "virial"),
    ):
        assert each.stress.round(13).tolist() == STRESS.tolist()


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ("weight=2", (2, 2, 2)),
        ("Config_Weight=2 config_energy_weight=3 config_forces_weight=0.5", (6, 1, 2)),
        ("eweight=2 fweight=3 vweight=4", (2, 3, 4)),
        ("w_energy=2 force_weight=3 config_stress_weight=4 config_virials_weight=0", (2, 3, 4)),
        ("molecular_weight=17 atomic_weight=9 config_dipole_weight=0 lost weight", (1, 1, 1)),
    ],
)
def test_weights_are_read(read, stated, expected):
    texts = [frame(f'energy=-3 stress="{NINE}" {x}', "forces") for x in (stated, "", "")]
    assert [each.weights for each in read(*texts)] == [expected, (1, 1, 1), (1, 1, 1)]
    assert read(*texts, weight=None)[0].weights == (1, 1, 1)


def test_a_label_that_weighs_nothing_may_be_anything(read):
    zeros = " ".join("0" * 9)
    no_energy, no_forces, by_virial = read(
        frame("energy=nan weight=0"),
        frame("energy=None config_energy_weight=0", "forces"),
        frame(f'energy=-3 force_weight=0 stress="{zeros}" virial_weight=0'),
        frame(f'energy=-3 stress="{zeros}" stress_weight=0 virial="{VIRIAL}"', "forces"),
    )
    assert (no_energy.energy, no_forces.forces, no_forces.stress) == (None, None, None)
    assert "frame 1" in no_energy.origin and by_virial.stress.round(13).tolist() == STRESS.tolist()


def test_each_atom_may_have_a_weight(read):
    header = "Properties=species:S:1:pos:R:3:forces:R:3:force_weight:R:1 energy=-3"
    (each,) = read(f"2\n{header}\nH 0 0 0 1 0 0 0\nH 1 0 0 1 0 0 2\n")
    assert each.weights.forces.tolist() == [[0], [2]]


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ("weight=-1", "must not be negative"),
        ("weight=heavy", "'weight' must be a real number"),
        ("weight=0", "every frame has the weight 0"),
        ("weight=2 config_weight=3", "differ.*--weight-key"),
        ("energy_unit=Hartree", "says energy_unit=Hartree"),
    ],
)
def test_what_a_frame_says_of_its_labels_must_make_sense(read, stated, message):
    with pytest.raises(FileFormatError, match=message):
        read(frame(f"energy=-3 {stated}", "forces"))


@pytest.mark.parametrize("name", ["data.db", "data.json"])
@pytest.mark.parametrize("keys", [{}, {"energy": "dft_energy"}])
def test_a_database_gives_its_pairs_and_data(tmp_path, name, keys):
    atoms, forces = Atoms("HO", [[0, 0, 0], [1, 0, 0]], cell=[2, 2, 2], pbc=True), [[1, 0, 0], [-1, 0, 0]]
    for weight in (0, 1):
        data = {"forces": forces, "stress": STRESS}
        ase.db.connect(tmp_path / name).write(atoms, dft_energy=-3.0, weight=weight, data=data)
    (each,) = read_labelled(tmp_path / name, keys)[0]
    assert (each.energy, each.forces.tolist(), each.stress.tolist()) == (-3, forces, STRESS.tolist())
