import numpy as np
import pytest

from libdescriptor import FileFormatError, InputError
from libdescriptor.learning.frames import read_labelled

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
        (f'energy=-3 free_energy=-3.1 stress="{NINE}" virial="{VIRIAL}"', "forces"),
        (f'TotEnergy=-3 energy_dft=-3 stress_dft="{NINE}" cutoff=-1', "F"),
        (f'energy_Ha=-0.11 energy_eV=-3 stress_GPa="{VIRIAL}" stress="{NINE}"', "forces_Au"),
    ],
)
def test_the_usual_names_are_found(read, info, column):
    ((atoms, energy, forces, stress, _),) = read(frame(info, column, "momenta"))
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
    with pytest.raises(InputError, match="did you mean 'dft_energy'"):
        read(text, energy="DFT_energy")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (frame("", "REF_forces"), "has no energy"),
        (frame("REF_energy=-3"), "has no forces"),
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
    with pytest.raises(FileFormatError, match=r"has no forces.*--forces-key none"):
        read(frame("energy=-3"))
    assert read(frame("energy=-3"), forces=None)[0].forces is None
