"""Exported models, installed by KIM's own tool, in an unmodified LAMMPS and in ASE's KIM calculator."""

import shutil

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.io import write

from benchmarks.common import lammps
from benchmarks.common.kim import Collection
from benchmarks.common.peers import Missing
from benchmarks.common.worker import Worker, WorkerError
from libdescriptor import Tersoff
from libdescriptor.cli import main
from libdescriptor.compiler.backend.target import missing_features
from libdescriptor.export.contents import levels
from libdescriptor.export.names import identifiers
from tests.calculators.cases import DATA, MODELS, assert_close, attach, diamond, strained
from tests.export.cases import morse, neural

pytestmark = pytest.mark.slow

BUILDERS = {
    "sw": MODELS["sw"].build,
    "tersoff": MODELS["tersoff"].build,
    "eam": MODELS["eam/fs"].build,
    "snap": MODELS["snap"].build,
    "morse": morse,
    "neural": neural,
    "sum": lambda: MODELS["tersoff"].build() + morse() + MODELS["snap"].build(),
}
# Factors on parameters. Each set lengthens the cutoff, but for the network's, which is fixed.
CHANGES = {
    "sw": {"sigma": 1.2, "epsilon": 0.7, "tol": 0.5},
    "tersoff": {"R": 1.4, "A": 1.1},
    "eam": {"F": 1.3, "cutoff": 1.05},
    "snap": {"rcutfac": 1.3, "zbl.inner": 0.9, "beta": 2},
    "morse": {"cutoff": 1.5, "α": 0.8},
    "neural": {"Si.0.weight": 1.5, "repulsion": 1.2},
    "sum": {"0.R": 1.1, "1.cutoff": 1.6, "2.zbl.inner": 0.9},
}
BAR_PER_EV_PER_A3 = 1.6021765e6  # As LAMMPS rounds it.


def alloy(repeat=2):
    """Its cell is lower triangular, so LAMMPS keeps its axes."""
    shear = np.array([[0.01, 0, 0], [0.04, -0.02, 0], [-0.03, 0.05, 0.02]])
    return MODELS["sw"].decorate(strained(diamond(repeat, rattle=0.2), shear))


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    return Collection(tmp_path_factory.mktemp("kim"))


@pytest.fixture(scope="module")
def installed(collection):
    def install(name):
        if not (folder := collection.folder / "sources" / name).exists():
            BUILDERS[name]().export(folder)
            # Flags that clusters really set, and that would break the runtime if they reached it.
            flags = {"CXXFLAGS": "-march=native -mfma -ffast-math"}
            collection.install(folder, flags if name == "morse" else {})
        return name

    return install


@pytest.fixture(scope="module")
def simulator(collection):
    with Worker(
        lammps.python(), collection.variables | lammps.kim_environment(), collection.folder
    ) as worker:
        yield worker.create("tests.export.ase_kim:Simulator")


def script_for(collection, name, atoms, *, system="metal", before="", after="", plain=False, scale=1):
    """LAMMPS's types are in another order than any model's species, and one has no atoms."""
    atoms = Atoms(atoms.numbers, atoms.positions * scale, cell=atoms.cell * scale, pbc=True)
    atoms.wrap()
    rows = (
        f"{k} {1 if atom.symbol == 'Ge' else 3} {' '.join(map(repr, atom.position.tolist()))}"
        for k, atom in enumerate(atoms, 1)
    )
    (x, _, _), (xy, y, _), (xz, yz, z) = atoms.cell.array.tolist()
    box = f"0 {x} xlo xhi\n0 {y} ylo yhi\n0 {z} zlo zhi\n{xy} {xz} {yz} xy xz yz"
    (collection.folder / "atoms.data").write_text(
        f"\n{len(atoms)} atoms\n3 atom types\n{box}\n\nAtoms\n\n" + "\n".join(rows) + "\n"
    )
    pair = f"pair_style kim {name}\npair_coeff * *" if plain else "kim interactions"
    return f"""
        {f"units {system}" if plain else f"kim init {name} {system}"}
        {before}
        read_data atoms.data
        mass * 28
        {pair} Ge Si Si
        neighbor {scale} bin
        {after}
        compute e all pe/atom
        compute s all stress/atom NULL virial
        compute p all pressure NULL virial
        dump d all custom 1000000 atoms.dump x y z fx fy fz c_e c_s[1] c_s[2] c_s[3] c_s[6] c_s[5] c_s[4]
        dump_modify d sort id format float %.17g first yes
        thermo_style custom step pe c_p[*]
        run 0
        print "$(pe) $(c_p[1]) $(c_p[2]) $(c_p[3]) $(c_p[6]) $(c_p[5]) $(c_p[4])" file totals
    """


def results_of(collection, atoms):
    totals = np.loadtxt(collection.folder / "totals")
    table = np.loadtxt(collection.folder / "atoms.dump", skiprows=9, ndmin=2)
    return {
        "positions": table[:, :3],
        "energy": totals[0],
        "energies": table[:, 6],
        "forces": table[:, 3:6],
        "stress": -totals[1:] / BAR_PER_EV_PER_A3,
        "stresses": table[:, 7:] / (BAR_PER_EV_PER_A3 * atoms.get_volume()),
    }


def in_lammps(collection, name, atoms, ranks=1, variables=None, **options):
    output = collection.lmp(script_for(collection, name, atoms, **options), ranks, variables)
    return results_of(collection, atoms) | {"output": output}


def in_ase(simulator, name, atoms):
    return simulator.calculate(name, atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)


def assert_agrees(results, calculator, atoms):
    for key in results.keys() - {"positions", "output"}:
        assert_close(results[key], calculator.get_property(key, atoms), 1e-9)


def first_energy(output):
    return float(output.partition("Press")[2].split()[2])


def changed(name):
    """A calculator with CHANGES made, and the new values under the names that KIM knows."""
    calculator = BUILDERS[name]()
    before, names = calculator.cutoff, identifiers(calculator.parameters)
    new = {key: factor * calculator.parameters[key] for key, factor in CHANGES[name].items()}
    if "tol" in new:
        new["tol"] = new["tol"] + np.linspace(0, 0.02, 8).reshape(2, 2, 2)
    calculator.set(new)
    assert calculator.cutoff > before or name == "neural"
    return calculator, {names[key]: np.ravel(value).tolist() for key, value in new.items()}


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("name", BUILDERS)
def test_lammps_agrees_with_python(collection, installed, name, ranks):
    results = in_lammps(collection, installed(name), alloy(), ranks, plain=ranks == 1)
    assert f"on {ranks} procs" in results["output"]
    assert_agrees(results, BUILDERS[name](), alloy())


def test_dynamics_across_ranks_ends_with_the_right_forces(collection, installed):
    moving = "velocity all create 4000 1\nfix 1 all nve\nneigh_modify delay 0 every 1\nrun 300"
    results = in_lammps(collection, installed("sw"), atoms := alloy(3), 2, after=moving)
    assert "Neighbor list builds = 0" not in results["output"].split("Dangerous builds")[0]
    atoms.positions = results["positions"]
    assert_agrees(results, BUILDERS["sw"](), atoms)


@pytest.mark.parametrize("newton", ["on", "off"])
def test_a_rank_may_have_no_atoms(collection, installed, newton):
    atoms = alloy(1)
    atoms.set_cell([80, 20, 20])
    atoms.translate([10, 5, 5])
    results = in_lammps(collection, installed("eam"), atoms, 2, before=f"processors 2 1 1\nnewton {newton}")
    assert "8 max           0 min" in results["output"]
    assert_agrees(results, BUILDERS["eam"](), atoms)


def test_a_cell_may_be_smaller_than_the_cutoff(collection, installed):
    atoms = Atoms("SiGe", [[0, 0, 0], [1.2, 1.5, 1.4]], cell=[2.7, 2.9, 3.1], pbc=True)
    assert_agrees(in_lammps(collection, installed("morse"), atoms), morse(), atoms)


@pytest.mark.parametrize(
    ("system", "length", "energy"),
    [
        ("real", 1, units.mol / units.kcal),
        ("si", 1e-10, 1 / units.J),
        ("cgs", 1e-8, 1e7 / units.J),
        ("electron", 1 / 0.5291772109217171, 1 / units.Hartree),  # The bohr of KIM.
    ],
)
def test_units_are_converted(collection, installed, system, length, energy):
    atoms = attach(alloy(), morse())
    results = in_lammps(collection, installed("morse"), atoms, system=system, scale=length)
    # KIM's own constants are rounded, so take its factor from the energy.
    factor = results["energy"] / atoms.get_potential_energy()
    assert factor == pytest.approx(energy, rel=2e-6, abs=0)
    assert_close(results["forces"], atoms.get_forces() * factor / length, 1e-9)
    assert_close(results["energies"], atoms.get_potential_energies() * factor, 1e-9)
    assert_close(results["stresses"].sum(axis=0) * length**-3, results["stress"], 1e-9)


@pytest.mark.parametrize("system", ["lj", "micro", "nano"])
def test_units_that_kim_lacks_are_refused(collection, installed, system):
    with pytest.raises(RuntimeError, match=f"{system} not supported"):
        in_lammps(collection, installed("morse"), alloy(), system=system, plain=True)


@pytest.mark.parametrize("name", ["sw", "morse"])
def test_lammps_changes_parameters(collection, installed, name):
    calculator, changes = changed(name)
    words = [f"{key} 1:{len(new)} {' '.join(map(repr, new))}" for key, new in changes.items()]
    results = in_lammps(
        collection, installed(name), alloy(), 2, after=f"run 0\nkim param set {' '.join(words)}"
    )
    assert_agrees(results, calculator, alloy())


@pytest.mark.parametrize("name", BUILDERS)
def test_ase_agrees_reads_parameters_and_changes_them(installed, simulator, name):
    # Earlier models stay loaded, so this also shows that they share nothing.
    simulator.load(installed(name))
    calculator = BUILDERS[name]()
    assert_agrees(in_ase(simulator, name, alloy()), calculator, alloy())
    names = identifiers(calculator.parameters)
    expected = {names[key]: np.ravel(v).tolist() for key, v in calculator.parameters.items() if np.size(v)}
    assert simulator.parameters(name) == expected

    calculator, changes = changed(name)
    simulator.set(name, changes)
    assert_agrees(in_ase(simulator, name, alloy()), calculator, alloy())
    assert simulator.influence_distance(name) == pytest.approx(calculator.cutoff, rel=1e-15)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("sw", "sigma 1 -1", "sigma must not be negative"),
        ("tersoff", "m 3 2", "m must be 1 or 3"),
        ("snap", "zbl_inner 1 99", "zbl.inner must not exceed zbl.outer"),
        ("morse", "cutoff 1 0", "cutoff must be positive"),
        ("neural", "repulsion 2 9", "repulsion must be positive and within the descriptor's cutoff"),
    ],
)
def test_senseless_parameters_are_refused(collection, installed, name, change, message):
    with pytest.raises(RuntimeError, match=message):
        in_lammps(collection, installed(name), alloy(), after=f"kim param set {change}")


def test_a_refused_change_can_be_put_right(installed, simulator):
    simulator.load(installed("morse"))
    simulator.set("morse", {"cutoff": [float("nan")]})
    with pytest.raises(WorkerError, match="compute"):
        in_ase(simulator, "morse", alloy())
    simulator.set("morse", {"cutoff": [4.0]})
    assert_agrees(in_ase(simulator, "morse", alloy()), morse(), alloy())


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_failure_on_one_rank_stops_the_run_with_its_cause(collection, installed, ranks):
    atoms = Atoms("Si2", [[5, 5, 5], [5, 5, 5.2]], cell=[80, 20, 20], pbc=True)
    with pytest.raises(RuntimeError, match="KIM model morse: the kernel failed at atom") as caught:
        in_lammps(collection, installed("morse"), atoms, ranks)
    assert '"closer" than ${half} an \\' in str(caught.value)


def test_the_limit_on_neighbours_holds_but_leaves_out_the_skin(collection, installed):
    def cubic(a):
        return Atoms("Si", cell=[a, a, a], pbc=True)

    # Within 4 Å, a simple cubic lattice has 80 neighbours at 1.6 Å, and 92 at 1.4 Å.
    results = in_lammps(collection, installed("morse"), cubic(1.6))
    (unlimited := morse()).set(max_neighbors=1000)
    assert results["energy"] == pytest.approx(unlimited.get_potential_energy(cubic(1.6)), rel=1e-9)
    with pytest.raises(RuntimeError, match=r"atom 0 has 92 neighbours, but .* max_neighbors=80"):
        in_lammps(collection, "morse", cubic(1.4))


def test_a_combination_that_the_file_leaves_out_stops_the_run(collection):
    path = collection.folder / "apart.tersoff"
    path.write_text("\n".join((DATA / "SiGe.tersoff").read_text().splitlines()[:4]) + "\n")
    collection.install(Tersoff(path).export(collection.folder / "sources" / "apart"))
    (pure := alloy()).symbols[:] = "Ge"
    assert_agrees(in_lammps(collection, "apart", pure, 2), Tersoff(path), pure)
    with pytest.raises(RuntimeError, match="no entries for Si with Ge"):
        in_lammps(collection, "apart", alloy(), 2)


def test_results_that_are_not_finite_are_refused(collection, installed):
    with pytest.raises(RuntimeError, match="not finite"):
        in_lammps(collection, installed("morse"), alloy(), after="kim param set D 1 1e308")


@pytest.mark.parametrize("level", levels(), ids=lambda level: level.name)
def test_each_level_agrees(collection, installed, level):
    if missing_features(level):
        raise Missing(f"a processor with {level.name}", "run this on a newer one")
    variables = {"LIBDESCRIPTOR_TARGET": level.name, "LIBDESCRIPTOR_KIM_VERBOSE": "1"}
    results = in_lammps(collection, installed("tersoff"), alloy(), variables=variables)
    width = 8 if level.name == "x86-64-v3" else level.width  # Tersoff's short loops get two registers.
    assert f"level {level.name}, lanes {width}, threads 1" in results["output"]
    assert_agrees(results, BUILDERS["tersoff"](), alloy())


@pytest.mark.parametrize(
    ("processor", "level"),
    [("Conroe", "x86-64"), ("Nehalem", "x86-64-v2"), ("SandyBridge", "x86-64-v2"), ("Haswell", "x86-64-v3")],
)
def test_an_older_processor_gets_code_that_it_can_run(collection, installed, processor, level):
    if not shutil.which("qemu-x86_64") or levels()[0].name != "x86-64":
        raise Missing("qemu-x86_64", "apt install qemu-user")
    (collection.folder / "in.old").write_text(script_for(collection, installed("morse"), alloy()))
    command = ["qemu-x86_64", "-cpu", processor, lammps.prefix() / "bin" / "lmp", "-in", "in.old"]
    assert f"level {level}," in collection.run(command, {"LIBDESCRIPTOR_KIM_VERBOSE": "1"})
    assert_agrees(results_of(collection, alloy()), morse(), alloy())
    if processor == "Haswell":
        with pytest.raises(RuntimeError, match="runs only native, x86-64-v3, x86-64-v2, x86-64"):
            collection.run(command, {"LIBDESCRIPTOR_TARGET": "avx512"})


def test_threads_outlive_their_model(collection, installed):
    script = script_for(collection, installed("sw"), atoms := alloy(5))
    variables = {"LIBDESCRIPTOR_KIM_THREADS": "2", "LIBDESCRIPTOR_KIM_VERBOSE": "1"}
    assert "threads 2" in collection.lmp(f"{script}\nclear\n{script}", variables=variables)
    assert_agrees(results_of(collection, atoms), BUILDERS["sw"](), atoms)


def test_a_model_shows_only_kims_symbols_and_needs_no_python(collection, installed):
    (library,) = (collection.folder / "models" / installed("sw")).iterdir()
    symbols = collection.run(["nm", "-D", "--defined-only", library]).split()[2::3]
    assert symbols == ["kim_shared_library_schema", "kim_shared_library_schema_version"]
    needed = [line for line in collection.run(["readelf", "-d", library]).splitlines() if "NEEDED" in line]
    known = ("kim-api", "stdc++", "libm.", "libc.", "libdl.", "pthread", "gcc_s", "ld-linux")
    assert needed and all(any(name in line for name in known) for line in needed)


def test_the_included_input_runs(collection, installed):
    script = collection.folder / "sources" / installed("sw") / "in.lammps"
    assert "on 2 procs for 100 steps with 1000 atoms" in collection.lmp(script.read_text(), 2)
    output = collection.run(["lmp", "-in", script, "-var", "elements", "Ge", "-var", "steps", "0"])
    expected = 500 * BUILDERS["sw"]().get_potential_energy(bulk("Ge"))
    assert first_energy(output) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("elements", [["Si", "Ge"], ["Ge", "Si"]])
def test_the_included_input_never_guesses_the_types_of_a_data_file(collection, installed, elements):
    script = collection.folder / "mine.lammps"
    included = collection.folder / "sources" / installed("sw") / "in.lammps"
    script.write_text(included.read_text() + 'print "Mass $(mass(all))"\n')
    (atoms := alloy()).symbols[:20] = "Ge"
    write(collection.folder / "mine.data", atoms, format="lammps-data", specorder=elements)
    command = ["lmp", "-in", script, "-var", "data", "./mine.data", "-var", "steps", "10"]
    with pytest.raises(RuntimeError, match="name the element of each atom type"):
        collection.run(command)
    output = collection.run([*command, "-var", "elements", *elements])
    assert "for 10 steps with 64 atoms" in output
    assert first_energy(output) == pytest.approx(BUILDERS["sw"]().get_potential_energy(atoms), rel=1e-7)
    assert float(output.rpartition("Mass")[2].split()[0]) == pytest.approx(atoms.get_masses().sum())


@pytest.mark.parametrize("name", ["a b", 'it\'s "mine" #1', "$x ${steps} $(1) &"])
def test_the_included_input_takes_any_path(collection, installed, name):
    folder = shutil.copytree(collection.folder / "sources" / installed("sw"), collection.folder / name)
    write(folder / "mine.data", alloy(), format="lammps-data", specorder=["Si", "Ge"])
    data = (folder / "mine.data").rename(folder / name)
    variables = ["-var", "data", data, "-var", "elements", "Si", "Ge", "-var", "steps", "0"]
    output = collection.run(["lmp", "-in", folder / "in.lammps", *variables])
    assert first_energy(output) == pytest.approx(BUILDERS["sw"]().get_potential_energy(alloy()), rel=1e-7)


def test_the_printed_commands_replace_an_earlier_model(collection, installed, capsys):
    folder = collection.folder / 'it\'s "my" $models #1 &' / "Twice"
    (collection.folder / "models" / "Twice").mkdir()
    (library,) = (collection.folder / "models" / installed("sw")).iterdir()
    shutil.copy(library, collection.folder / "models" / "Twice")
    assert main(["export", str(DATA / "SiGe.sw"), "--parameters", "epsilon=1", "-o", str(folder)]) == 0
    commands = capsys.readouterr().out.replace(" user ", " environment ").splitlines()[1:]
    output = collection.run(["sh", "-c", " && ".join(commands)])
    calculator = BUILDERS["sw"]()
    calculator.set(epsilon=1)
    assert first_energy(output) == pytest.approx(500 * calculator.get_potential_energy(bulk("Si")), rel=1e-7)


def test_a_molecular_system_lends_one_buffer_for_all_its_lists(collection, installed):
    script = (collection.folder / "sources" / installed("sw") / "in.lammps").read_text() + 'print "$(pe)"\n'
    atomic, molecular = (
        collection.lmp(script.replace("boundary", f"atom_style {style}\nboundary")).splitlines()[-2]
        for style in ("atomic", "bond")
    )
    assert float(molecular) == pytest.approx(float(atomic), rel=1e-12)
