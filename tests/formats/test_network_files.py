"""NEP's and n2p2's files: damaged ones, variants that we lack, and those that we write."""

import contextlib
import random

import numpy as np
import pytest
from ase.data import chemical_symbols

import libdescriptor as ld
from libdescriptor.formats.n2p2 import read_n2p2
from libdescriptor.formats.nep import read_nep
from tests.calculators.networks import MODELS, UNITS, Nep, behler

NEP_FILES = [("flexible", "nep.txt"), ("factors", "nep.txt")]
N2P2_FILES = [("sigma", name) for name in ("input.nn", "scaling.data", "weights.014.data")]


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
    return path


def numbers(model, path):
    """All that bears on the results."""
    read = (read_nep if isinstance(model, Nep) else read_n2p2)(path)
    values = {name: np.ravel(value).tolist() for name, value in read.values.items()}
    return values, {name: value for name, value in read.settings.items() if name != "texts"}


@pytest.mark.parametrize("name", MODELS)
def test_what_is_written_reads_back_exactly(tmp_path, name):
    model, rng = MODELS[name], np.random.default_rng(0)
    calc = model.load(path := model.save(tmp_path))
    calc.set({key: rng.normal(size=np.shape(value)) for key, value in calc.parameters.items()})
    calc.write(tmp_path / "new")
    assert model.load(tmp_path / "new").named() == calc.named()
    assert numbers(model, tmp_path / "new")[1] == numbers(model, path)[1]


def test_picked_elements_are_written_alone_for_nep_and_with_the_others_for_n2p2(tmp_path):
    calc = ld.NEP(MODELS["flexible"].save(tmp_path), ["Si", "Ge"])
    calc.write(tmp_path / "two.txt")
    again = ld.NEP(tmp_path / "two.txt")
    assert (again.named(), again.form()) == (calc.named(), calc.form())

    model = MODELS["range"]
    model.load(model.save(tmp_path), elements=["Ge"]).write(tmp_path / "both")
    assert numbers(model, tmp_path / "both") == numbers(model, tmp_path)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("nep4_charge1", "with charges"),
        ("nep4_zbl_charge2", "with charges"),
        ("nep3_dipole", "dipole model"),
        ("nep4_polarizability", "polarizability model"),
        ("nep4_zbl_temperature", "temperature"),
        ("nep4_spin", "spins"),
        ("nep4_vdw", "van der Waals"),
        ("nep", "version 2"),
        ("nep6", "another version"),
    ],
)
def test_other_kinds_of_nep_are_refused_by_name(tmp_path, kind, message):
    with pytest.raises(ld.FileFormatError, match=f"line 1: .*{message}"):
        ld.load(edit(Nep().save(tmp_path), "nep4_zbl", kind))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nnp_type 4G-HDNNP", "fourth-generation"),
        ("nn_type 4", "fourth-generation"),
        ("nnp_type Q-HDNNP", "has charges"),
        ("committee_mode prediction", "committee"),
        ("use_electrostatics", "RuNNer's model with electrostatics"),
    ],
)
def test_other_kinds_of_n2p2_are_refused_by_name(tmp_path, line, message):
    with pytest.raises(ld.FileFormatError, match=rf"input.nn, line 8: .*{message}"):
        ld.load(behler(line).save(tmp_path), **UNITS)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3 Ge", "4 Ge", "line 1: expected 4 elements"),
        ("3 Ge", "1000000000 Ge", "line 1: the number of elements"),
        ("Ge C", "Ge Ge", "line 1: Ge is listed twice"),
        ("Ge C", "Ge Xx", "line 1: 'Xx' is not an element"),
        ("zbl 1.1 2.4\n", "", "line 2: expected the line 'zbl'"),
        ("zbl 1.1", "zbl 3", "line 2: the inner cutoff"),
        ("cutoff 5 4", "cutoff 4 5", "line 3: an angular cutoff"),
        ("cutoff 5 4", "cutoff nan 4", "line 3: expected a number"),
        ("cutoff 5 4", "cutoff", "line 3: 'cutoff' takes"),
        ("n_max 1", "n_max 1000000000", "line 4: n_max must be"),
        ("n_max 1", "n_max 0", r"line \d+: the file goes on"),
        ("l_max 2", "l_max 1", "line 6: .*need an l_max of 2"),
        ("ANN 3 0", "ANN 1000 1000", r"line \d+: the file ends before"),
        ("ANN 3 0\n", "ANN 3 0\ninf\n", "line 8: expected a number"),
    ],
)
def test_a_fault_in_a_nep_names_its_line(tmp_path, old, new, message):
    with pytest.raises(ld.FileFormatError, match=message):
        ld.NEP(edit(Nep().save(tmp_path), old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("elements Ge Si", "elements Ge", "line 3: number_of_elements is 2"),
        ("cutoff_type 3", "cutoff_type 9", "line 4: cutoff_type must be"),
        ("cutoff_type 3", "cutoff_type 1 1", "line 4: the cutoff's alpha"),
        ("cutoff_type 3", "cutoff_type 3\ncutoff_type 1", "line 5: cutoff_type is already set"),
        ("short 3 2", "short 3 1000000000", "line 6: the number of nodes"),
        ("short 3 2", "short 4096 4096", r"weights.014.data, line \d+: the file ends before"),
        ("short 3 2", "short 3 1", r"weights.014.data, line \d+: the file goes on"),
        ("t p l", "t x l", "line 7: unknown activation 'x'"),
        ("conv_length 1.7", "", "no line conv_length"),
        ("Ge 2 Ge", "Ge 4 Ge", "line 16: n2p2 has no symmetry function of type 4"),
        ("Ge 2 Ge", "Ge 2 C", "line 16: expected one of the elements"),
        ("2.5 6.5", "2.5 -6.5", "line 16: the cutoff rc"),
        ("symfunction_short Ge 2 Ge", "#", r"scaling.data, line 10: the file goes on"),
    ],
)
def test_a_fault_in_an_n2p2_names_its_line(tmp_path, old, new, message):
    edit(MODELS["range"].save(tmp_path) / "input.nn", old, new)
    with pytest.raises(ld.FileFormatError, match=message):
        ld.N2P2(tmp_path, **UNITS)


def test_an_element_may_have_a_network_of_its_own(tmp_path):
    own = "element_hidden_layers_short Ge 1; element_nodes_short Ge 4; element_activation_short Ge s l"
    networks = read_n2p2(behler(own)._replace(layers={"Ge": (4,), "Si": (3, 2)}).save(tmp_path))[2][
        "networks"
    ]
    assert [(x["sizes"], x["activations"]) for x in networks.values()] == [
        ([6, 3, 2, 1], "tpl"),
        ([4, 4, 1], "sl"),
    ]
    # Here the count of weights doesn't show that training heeded the line.
    with pytest.warns(UserWarning, match="line 8: using Ge's own activations"):
        model = read_n2p2(behler("element_activation_short Ge s g l").save(tmp_path))
    assert model.settings["networks"]["Ge"]["activations"] == "sgl"


@pytest.mark.parametrize("name", ["input.nn", "scaling.data", "weights.032.data"])
def test_a_missing_file_is_named(tmp_path, name):
    (MODELS["range"].save(tmp_path) / name).unlink()
    with pytest.raises(ld.InputError, match=name):
        ld.load(tmp_path, **UNITS)


@pytest.mark.parametrize("unit", [None, 0, -1, float("nan"), "bohr", [1, 2]])
def test_n2p2_needs_its_units(tmp_path, unit):
    with pytest.raises(ld.InputError, match="length_unit"):
        ld.load(MODELS["range"].save(tmp_path), length_unit=unit, energy_unit=1)


@pytest.mark.parametrize(("name", "file"), [*NEP_FILES, *N2P2_FILES[1:]])
def test_a_truncated_or_lengthened_file_names_a_line(tmp_path, name, file):
    model = MODELS[name]
    path, text = model.save(tmp_path), (tmp_path / file).read_text()
    ends = [*random.Random(0).sample(range(len(text) - 1), 15), *range(len(text) - 20, len(text) - 1)]
    for damaged in (*(text[:end] for end in ends), text + text.splitlines(keepends=True)[-1]):
        (tmp_path / file).write_text(damaged)
        with pytest.raises(ld.FileFormatError, match=rf"{file}, line \d+"):
            numbers(model, path)


@pytest.mark.parametrize(("name", "file"), [*NEP_FILES, *N2P2_FILES])
def test_the_way_of_saving_changes_nothing(tmp_path, name, file):
    model = MODELS[name]
    path, text = model.save(tmp_path), (tmp_path / file).read_text()
    expected = numbers(model, path)
    for other in (text.rstrip(), text.replace(" ", "\t"), "\ufeff" + text.replace("\n", " # x\r\n\r\n")):
        (tmp_path / file).write_bytes(other.encode())
        assert numbers(model, path) == expected


@pytest.mark.parametrize(("name", "file"), [*NEP_FILES, *N2P2_FILES, ("every type", "input.nn")])
def test_random_damage_gives_a_model_or_our_own_error(tmp_path, name, file):
    model, rng = MODELS[name], random.Random(0)
    path, lines = model.save(tmp_path), (tmp_path / file).read_text().splitlines()
    for _ in range(40):
        rows = [line.split() for line in lines]
        row = rng.choice(rows[: 8 if isinstance(model, Nep) else None])
        row[rng.randrange(len(row))] = rng.choice(["", "0", "-1", "1", "2.5", "1e300", "1e-320", "Si", "1 1"])
        (tmp_path / file).write_text("".join(" ".join(row) + "\n" for row in rows))
        with contextlib.suppress(ld.Error):
            assert np.isfinite(model.load(path)._model.parameters).all()


def test_a_large_models_elements_get_their_own_numbers(tmp_path):
    symbols, count = chemical_symbols[1:90], 89
    networks, radial, angular = count * (6 + 2) * 2, count**2 * 2 * 3, count**2 * 2 * 2
    header = f"nep4 89 {' '.join(symbols)}\ncutoff 6 5 9 9\nn_max 1 1\nbasis_size 2 1\nl_max 2 0 0\nANN 2 0\n"
    (tmp_path / "nep.txt").write_text(header + "\n".join(map(str, range(networks + radial + angular + 7))))
    values = ld.load(tmp_path / "nep.txt", ["Cu", "H"]).parameters
    assert values["w0"][:, 0, 0].tolist() == [28 * 16, 0]
    assert values["c_radial"][0, 1, 1, 2] == networks + 1 + (1 * 3 + 2) * count**2 + 28 * count
    assert values["c_angular"][1, 0, 1, 0] == networks + 1 + radial + 2 * count**2 + 28
