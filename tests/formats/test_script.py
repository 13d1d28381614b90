"""Reading LAMMPS inputs: what is taken, what is passed over, and what is refused."""

import gzip
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from libdescriptor import Error, FileFormatError, InputError, from_lammps
from libdescriptor.calculators.lammps import from_script
from libdescriptor.formats.commands import Typed
from libdescriptor.formats.file_styles import files_of
from libdescriptor.formats.formulas import evaluate
from libdescriptor.formats.pair_coefficients import formula_values
from libdescriptor.formats.pair_table import read_table
from libdescriptor.formats.script import read_script, recognises

DATA = Path(__file__).parents[1] / "calculators" / "data"
TYPES = ["Ar", "Kr"]
PLAIN = "pair_style lj/cut 6\npair_coeff 1 1 0.01 3\npair_coeff 2 2 0.04 4 8\n"
CHARGED = PLAIN.replace("lj/cut", "lj/cut/coul/long")
LOOP = "{}\nlabel top\n" + PLAIN + "pair_coeff 1 2 $e 1\nrun 0\n{}\njump SELF top"
WHOLE = '''# A whole input
variable  depth index 0.01   # The first value counts.
variable  depth index 7
variable  size equal sqrt(4)^2
variable  side equal lx
variable  L equal ${side}
units     metal
atom_style atomic
bond_style none
lattice   fcc 5.3
region    box block 0 4 0 4 0 4
create_box 2 box
create_atoms 1 box
set       group all type/fraction 2 0.5 ${seed}
mass      * 40
print """a text that holds
pair_style morse 3
"""
if "${L} > 3" then "print 'large'" elif "1" "fix 9 all nve" else "shell mkdir out"
pair_style lj/cut/opt &
   $(v_size*(1+(1/(2))))
pair_coeff 1 1 ${depth} 3 # Argon's
pair_coeff 2 2 $(4*v_depth:%.3f) ${size} 8
pair_modify tail no table 0
neigh_modify every 1 exclude none
fix       1 all npt/omp temp 30 30 0.1 iso 0 0 1
minimize  0 0 10 10
label     again
variable  i loop 3
run       100 every 10 "print $i"
next      i
jump      SELF again
write_data out.data
'''
TABLE = "# A comment\n\nOTHER\nN 2\n\n1 1 0 0\n2 2 0 0\n\nLINE\nN 3 {}\n\n1 1 4 2\n2 2 2 2\n3 3 0 2\n"
SKIPPED = ("", "index r energy force\n", "0 0 6 2\n")


def values(text, types=TYPES):
    (part,) = read_script(Typed(text), len(types)).parts
    return {name: value.tolist() for name, value in formula_values(part, types, 1.0).items()}


def test_a_whole_input_is_its_potential(tmp_path):
    assert values(PLAIN) == {
        "epsilon": [[0.01, 0.02], [0.02, 0.04]],
        "sigma": [[3, 12**0.5], [12**0.5, 4]],
        "cutoff": [[6, 48**0.5], [48**0.5, 8]],
    }
    assert values(WHOLE) == values(WHOLE.replace("\n", "\r\n")) == values(PLAIN)
    assert recognises(WHOLE.splitlines()) and recognises(PLAIN.splitlines())
    for name in ("SiGe.sw", "SiGe.eam.alloy", "SiGe.snapparam"):
        assert not recognises((DATA / name).read_text().splitlines())


@pytest.mark.parametrize(
    "text",
    [
        "pair_style soft 1\npair_coeff * * 2\n" + PLAIN,
        PLAIN + "run 0\nclear\n" + PLAIN + "run 0\nclear",
        "shell rm -f log\n" + PLAIN + "shell cd out\nrun 0",
        'if "1" then quit\n' + PLAIN,
        "variable a loop 9\nlabel top\nclear\nunits metal\nlattice fcc $(5+v_a/9)\nvariable c equal 6\n"
        + PLAIN.replace("6", "$c # Not $a")
        + "run 0\nnext a\njump SELF top",
        PLAIN + "quit\npair_style morse 3",
        PLAIN + "write_restart a\nclear\nread_restart a\nrun 0",
        "read_data absent.data\n" + PLAIN + "set atom 1 charge 3\ndielectric 2",
        "labelmap atom 1 light 2 heavy\n" + PLAIN.replace("2 2", "heavy heavy"),
        PLAIN.replace("lj/cut 6", "lj/cut 5").replace("4 8", "4")
        + "pair_style lj/cut 6\npair_coeff 2 2 0.04 4 8",
        "pair_style hybrid lj/cut/kk 6\npair_coeff 1 1 lj/cut 0.01 3\npair_coeff 2 2 lj/cut/kk 0.04 4 8",
    ],
)
def test_scripts_that_mean_the_same(text):
    assert values(text) == values(PLAIN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "bond_style harmonic", "line 4: bond_style harmonic"),
        (PLAIN + "fix 1 all addforce 1 0 0", "line 4: fix addforce"),
        (PLAIN + "fix 1 all ${kind}", r"fix \$\{kind\}"),
        (PLAIN + 'run 9 every 3 "fix 1 all efield 1 0 0"', "fix efield"),
        (PLAIN + "pair_modify tail yes", "line 4: pair_modify tail"),
        (PLAIN + "pair_modify compute no", "pair_modify compute no"),
        (PLAIN + "neigh_modify delay 0 exclude type 1 2", "neigh_modify exclude"),
        (PLAIN + "frobnicate 3", "'frobnicate 3'"),
        ("shell cd elsewhere\n" + PLAIN, "line 1: shell is not supported before the pair_style of line 2"),
        (PLAIN + "shell ./refit\njump SELF", "line 4: shell is not supported"),
        (PLAIN + "python f invoke", "python is not supported"),
        (PLAIN + "kspace_style pppm 1e-4", "only with a coul/long"),
        (
            PLAIN + "run 0\npair_coeff 1 2 1 1",
            "line 1: the script runs with this potential, and then changes",
        ),
        (PLAIN + 'if "1" then "pair_coeff 1 2 1 1"', "line 4: this pair_coeff depends on an if"),
        (
            PLAIN + 'variable e equal 1\nif "1" then "variable e equal 2"\npair_coeff 1 2 $e 1',
            "variable e depends",
        ),
        (PLAIN + 'if "1" then "jump SELF end"\npair_modify shift yes\nlabel end', "line 5: .*a jump"),
        (LOOP.format("variable e index 1 2", "next e"), "loops over the pair_coeff of line 6 .* e changes"),
        (LOOP.format("variable e equal 1", "variable e equal $e*2"), "variable e changes"),
        (LOOP.format("variable e equal 1", 'if "1" then "variable e equal 2"'), "variable e changes"),
        (LOOP.format("variable f index 1 2\nvariable e equal 2*v_f", "next f"), "variable f changes"),
        (LOOP.format("variable f index 1 2\nvariable e equal 1", "variable e equal $f\nnext f"), "f changes"),
        (
            CHARGED + "variable t index 1 2\ngroup a type $t\nset group a charge 1\nnext t\njump SELF",
            "loops over the set of line 6",
        ),
        (
            f"variable f index {DATA}/SiGe.snap b\ninclude $f\nnext f\njump SELF",
            "loops over the include of line 2",
        ),
        (PLAIN + "jump in.other", "another file"),
        ("variable e index 1 2\nnext e\n" + PLAIN + "pair_coeff 1 2 $e 1", "changes in a loop"),
        ("variable e getenv HOME\n" + PLAIN + "pair_coeff 1 2 $e 1", "only variables of style"),
        (PLAIN + "pair_coeff 1 2 $(temp) 1", "cannot evaluate 'temp'"),
        (PLAIN + 'print """open', "line 4: the file ends inside"),
        ("units lj\n" + PLAIN, "units lj"),
        ("create_box 2 box\n" + PLAIN + "run 0", "lj units"),
        ("create_box 3 box\n" + PLAIN, "3 atom types, but species has 2"),
        ("read_restart a\n" + PLAIN, "read_restart"),
        ("pair_modify shift yes\n" + PLAIN, "before any pair_style"),
        ("units real\npair_style reaxff NULL\nfix 1 all qeq/shielded", "line 2: pair style 'reaxff'"),
        ("pair_style hybrid lj/cut 3 airebo 3", "pair style 'airebo'"),
        ("mass 1 1", "no pair_style"),
        ("pair_style lj/cut 6\npair_coeff 1 1 1 1", "atom types 2 2"),
        ("pair_style morse 6\npair_coeff 1 1 1 1 1\npair_coeff 2 2 1 1 1", "morse can't be mixed"),
        ("pair_style buck 6\npair_coeff * * 1 0 1", "rho must be positive"),
        (PLAIN + "pair_coeff 1 2 1", "takes epsilon, sigma"),
        (PLAIN + "pair_coeff 2* 1 1 1", "holds no pair"),
        (PLAIN + "pair_coeff 1 3 1 1", "from 1 to 2"),
        (PLAIN + "pair_coeff 1 1 -1 1", "can't be mixed"),
        ("pair_style hybrid zero 3 zero 4\npair_coeff * * zero", "which zero"),
        ("pair_style hybrid/scaled zero 3", "the factor of zero"),
        ("variable f equal ramp(0,1)\npair_style hybrid/scaled v_f zero 3", "cannot evaluate"),
        ("pair_style table linear 9 pppm\npair_coeff * * a b", "table with pppm"),
        ("pair_style sw threebody off\npair_coeff * * a Ar Kr", "threebody off"),
        ("pair_style tersoff shift 0.1\npair_coeff * * a Ar Kr", "shift 0.1"),
        ("pair_style sw\npair_coeff * * a Ar", "each of 2 atom types"),
        ("pair_style sw\npair_coeff * * a Kr Ar", "species makes Ar of the atom type that is Kr"),
        (f"units real\npair_style tersoff/zbl\npair_coeff * * {DATA}/Si.eam Si Ge", "states its UNITS"),
        ("units real\npair_style pace\npair_coeff * * a Si Ge", "pace is not supported in units real"),
        (CHARGED + "kspace_style msm 1e-4", "kspace_style msm"),
        (CHARGED + "kspace_modify slab 3", "slab"),
        (CHARGED + "dielectric 2", "dielectric"),
        (CHARGED + "set region top charge 1", "line 4: this set selects atoms by more"),
        (CHARGED + "group a type 1\ngroup a region top\nset group a charge 1", "selects atoms by more"),
        (CHARGED + "set type 1 charge 1\nset atom 3 type 2", "changes the types"),
        (CHARGED + "set type 1 type 2 charge 1", "changes the types"),
        (CHARGED + "group a type 1\nset atom 3 type 2\nset group a charge 1", "selects atoms by more"),
        (CHARGED + "set type 1 charge 1\nread_dump a 0 x y z q", "line 5: this read_dump replaces"),
        ("pair_style hybrid/scaled 0.5 coul/long 6\npair_coeff * * coul/long", "counts 0.5 times"),
        (
            "pair_style hybrid coul/long 6\npair_coeff * * coul/long\npair_coeff 1 2 none\n"
            "set type * charge 1",
            "counts 0 times",
        ),
    ],
)
def test_what_would_change_the_energy_is_refused_by_name(text, message):
    with pytest.raises(FileFormatError, match=message):
        from_lammps(text, TYPES)


def test_two_types_of_one_element_must_agree():
    assert values("pair_style lj/cut 6\npair_coeff 1 1 0.03 3.3\npair_coeff 2 2 0.03 3.3", ["Ar"] * 2)[
        "sigma"
    ] == [[3.3]]
    for text, message in [
        (PLAIN, "lj/cut differs between the atom types 1 1 and 1 2"),
        ("pair_style coul/dsf 0.2 6\npair_coeff * *\nset type 1 charge 1", "different charges"),
        ("pair_style sw\npair_coeff * * a Ar(A) Ar(B)", "differ in sw"),
        ("pair_style hybrid sw\npair_coeff * * sw a Ar Ar\npair_coeff 1 2 none", "sw differs"),
    ]:
        with pytest.raises(FileFormatError, match=message):
            from_lammps(text, ["Ar", "Ar"])


def test_bad_arguments_are_named():
    for arguments, message in [
        ((Path("in.lmp"), TYPES), "use load"),
        ((PLAIN, ["Ar", "Xx"]), "'Xx'"),
        ((PLAIN, set(TYPES)), "species must be a list"),
        ((PLAIN, []), "each of 1 to"),
        ((PLAIN,), "give species"),
    ]:
        with pytest.raises(InputError, match=message):
            from_lammps(*arguments)
    with pytest.raises(InputError, match="did you mean 'threads'"):
        from_lammps(PLAIN, TYPES, thread=1)


def test_charges_come_from_types_and_groups_of_them():
    text = "variable q equal -1.5\ngroup anion type 2\nset type * charge 3\nset group anion charge v_q"
    assert read_script(Typed(CHARGED + text), 2).charges == {0: 3, 1: -1.5}


def test_files_are_found_from_the_scripts_folder(tmp_path):
    (tmp_path / "field").mkdir()
    (tmp_path / "field" / "a b.sw").write_bytes((DATA / "SiGe.sw").read_bytes())
    (tmp_path / "field" / "pair").write_text("pair_style sw\npair_coeff * * '${folder}/a b.sw' Ge Si Ge")
    (tmp_path / "in").write_text("variable folder string field\n" + "include ${folder}/pair\n" * 20)
    calc = from_script(tmp_path / "in", skin=0.5)
    assert (calc.name, calc.species, calc.skin) == ("enzymesw", ["Ge", "Si"], 0.5)
    (tmp_path / "field" / "a b.sw").unlink()
    with pytest.raises(FileFormatError, match=r"pair, line 2: cannot read"):
        from_script(tmp_path / "in")


def test_a_data_file_gives_coefficients_and_tells_of_bonds(tmp_path):
    head = "A title with 3 bonds\n\n2 atoms\n{} bonds\n2 atom types\n0 9 xlo xhi\n\nMasses\n\n1 40\n2 80\n\n"
    body = "Atoms # atomic\n\n1 1 0 0 0\n2 2 1 1 1\n\nPair Coeffs # lj/cut\n\n1 0.01 3\n2 0.04 4 8\n"
    (tmp_path / "a.gz").write_bytes(gzip.compress((head.format(0) + body).encode()))
    (tmp_path / "b").write_text(head.format(1) + body)
    assert values(f"pair_style lj/cut 6\nread_data {tmp_path}/a.gz") == values(PLAIN)
    with pytest.raises(FileFormatError, match="has bonds"):
        values(f"read_data {tmp_path}/b\n" + PLAIN)


def test_the_commands_of_file_styles(tmp_path):
    def files(text, types=("Si", "C")):
        return files_of(read_script(Typed(text), len(types)).parts[0], types, "metal")

    meam = files("pair_style meam/c\npair_coeff * * library.meam C Si NULL Si NULL")
    assert meam[:4] == ("meam", [Path("library.meam")], {"Si": "Si"}, ["C", "Si"])
    net = files("pair_style hybrid hdnnp 6 dir sw cflength 2 showew no\npair_coeff * * hdnnp Si C")
    assert (net.paths, net.units) == ([Path("sw")], (0.5, 1))
    (tmp_path / "mlip.ini").write_text("mtp-filename  a.mtp\nselect FALSE\n")
    for argument in ("load_from=a.mtp", tmp_path / "mlip.ini"):
        assert files(f"pair_style mlip {argument}\npair_coeff * *").paths == [Path("a.mtp")]
    (tmp_path / "nep.txt").write_text("nep4 3 Si C O\n")
    for text in ("pair_style nep {}\npair_coeff * *", "pair_style nep\npair_coeff * * {} Si C"):
        assert files(text.format(tmp_path / "nep.txt"))[1:3] == (
            [tmp_path / "nep.txt"],
            {"Si": "Si", "C": "C"},
        )


def test_formulas_follow_lammps():
    for formula, value in {
        "-2^2": 4,
        "2^3^2": 64,
        "1-2-3": -4,
        "2*-v_a%4": -2,
        "log(100)+ln(1)": 2,
        "cos(PI)": -1,
    }.items():
        assert evaluate(formula, {"a": 3}.get) == value


def test_tables(tmp_path):
    def read(text, keyword="LINE"):
        (tmp_path / "t").write_text(text)
        return read_table(tmp_path / "t", keyword, 1.0)

    assert np.array_equal(read(TABLE.format("FPRIME 0 0")), [[1, 2, 3], [4, 2, 0], [2, 2, 2]])
    assert read(TABLE.format("R 2 4")).r.tolist() == [2, 3, 4]
    assert read(TABLE.format("RSQ 99 101")).r[1] == math.sqrt(10001)
    # LAMMPS looks for the keyword alone, and skips one line after the header.
    for start in ("Some words\n" + TABLE, *(TABLE.replace("{}\n\n", "{}\n" + x) for x in SKIPPED)):
        assert read(start.format("R 1 3")).energy.tolist() == [4, 2, 0]
    assert read("# UNITS: real\n" + TABLE.format("")).energy[0] == pytest.approx(4 / 23.060549, rel=1e-15)
    for text, message in [
        (TABLE.format("BITMAP 1 3"), "line 10: a BITMAP"),
        (TABLE.format("R 3"), "line 10: expected N"),
        (TABLE.format("").replace("N 3", "N 999999"), "line 14: the file ends before row 4"),
        (TABLE.format("").replace("N 3", "N 1e12"), "line 10: the number of rows"),
        (TABLE.format("").replace("3 3 0 2", "3 3 0"), "line 14: expected an index"),
        (TABLE.format("").replace("3 3 0", "3 2 0"), "line 14: distances must rise"),
        (TABLE.format("").replace("2 2 2 2", "2 2 nan 2"), "line 13: expected a number"),
        (TABLE.format("R 1 30"), "not minus the slopes"),
        (TABLE.format("").replace("LINE", "line"), "It has: OTHER, line"),
    ]:
        with pytest.raises(InputError, match=message):
            read(text)


WORDS = st.sampled_from(
    sorted({*WHOLE.split(), *"hybrid hybrid/scaled none NULL eam zbl 1e999 -1 ٣ $ $( charge".split()})
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 10**4), st.lists(WORDS, max_size=2)), min_size=1, max_size=3))
def test_a_damaged_script_is_read_or_refused(edits):
    words = WHOLE.replace("\n", " \n ").split(" ")
    for place, new in edits:
        words[place % len(words) : place % len(words) + 1] = new
    try:
        found = values(" ".join(words))
    except Error as error:
        assert str(error).startswith("commands, line ")
    else:
        assert all(np.array_equal(x, np.transpose(x)) and np.isfinite(x).all() for x in found.values())
