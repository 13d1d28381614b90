"""Every built-in kernel equals the CPU's on a device, and NVIDIA's assembler accepts its PTX."""

import re

import numpy as np
import pytest

import libdescriptor as ld
from libdescriptor.compiler.backend import nvidia
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.kernels.device_code import ptx_of
from libdescriptor.compiler.kernels.request import POSITIONS, Request
from libdescriptor.engine.device.base import kernels_in
from libdescriptor.support.shipped import POTENTIALS
from tests.calculators import expansions, networks
from tests.calculators.cases import MODELS
from tests.descriptors.cases import reference
from tests.engine.device.test_kernels import LENGTH as HELPER
from tests.engine.device.test_kernels import MEMORY, kernels
from tests.engine.device.twins import SHAPES, assert_same, assert_same_results, mixed, noise, on

needs_ptxas = pytest.mark.skipif(nvidia.ptxas() is None, reason="needs ptxas: pip install '.[cuda]'")
PAIR = ["Si", "Ge"]
FUNCTIONS = {"g2": [{"eta": 0.3, "Rs": 0.5}], "g4": [{"eta": 0.1, "lambda": -1, "zeta": 2.5}]}


def styled(*commands):
    return lambda folder: ld.from_lammps(commands, PAIR)


def tabulated(folder):
    rows = "\n".join(f"{k + 1} {r} {np.exp(-r)} {np.exp(-r)}" for k, r in enumerate(np.linspace(0.5, 5, 60)))
    (folder / "pair.table").write_text(f"M\nN 60\n\n{rows}\n")
    return styled("pair_style table spline 200", f"pair_coeff * * '{folder / 'pair.table'}' M")(folder)


def neural(folder):
    descriptor = ld.ClusterExpansion(PAIR, 4.0, n_max=2, l_max=1, k_max=3)
    layers = [("linear", noise(3, descriptor.width), noise(3)), "tanh", ("linear", noise(1, 3), noise(1))]
    return ld.NeuralPotential(descriptor, dict.fromkeys(PAIR, layers), repulsion=2.4)


def modelled(name):
    return lambda folder: MODELS[name].build()


def expansion(name, **options):
    return lambda folder: ld.load(expansions.saved(folder, name), **options)


def network(name):
    return lambda folder: networks.MODELS[name].load(networks.MODELS[name].save(folder))


# By the names of their files in potentials/.
CALCULATORS = {
    **{name: modelled(name) for name in ("sw", "tersoff", "vashishta", "edip", "meam")},
    "tersoff_mod": modelled("tersoff/mod"),
    "eam": modelled("eam/alloy"),
    "snap zbl": modelled("snap"),
    "pair_formulas": styled("pair_style lj/cut 5", "pair_coeff * * 0.1 2"),
    "pair_table": tabulated,
    "damped": styled(
        "pair_style coul/dsf 0.2 5", "pair_coeff * *", "set type 1 charge 1", "set type 2 charge -1"
    ),
    "real_space": lambda folder: ld.Coulomb({"Si": 1, "Ge": -1}),
    "ace": expansion("plain.ace"),
    "ace_jl": expansion("julia.yace"),
    "mtp": expansion("ours.mtp", species=PAIR),
    "nep": network("universal"),
    "n2p2": network("small"),
    "neural": neural,
}
DESCRIPTORS = {
    "bispectrum": lambda: reference("Bispectrum-inside-rmin0")[0],
    "soap": lambda: ld.SOAP(PAIR, 4.0, n_max=2, l_max=2, sigma=0.6),
    "symmetry_functions": lambda: ld.SymmetryFunctions(PAIR, 4.0, FUNCTIONS),
    "xi": lambda: ld.Xi(["Si"], 4.0, 1),
    "cluster_expansion": lambda: ld.ClusterExpansion(PAIR, 4.0, n_max=2, l_max=1, k_max=3),
}


def structures(species):
    return [mixed(SHAPES[name], species) for name in ("crystal", "melt", "slab", "tiny", "lone", "empty")]


def assemble(make_ptx):
    for arch in ("sm_80", "sm_90"):
        ptx = make_ptx(arch)
        assert f".target {arch}" in ptx and ".extern" not in ptx
        assembled = nvidia.assemble(ptx, arch)
        assert assembled.cubin.startswith(b"\x7fELF")
        assert 0 < assembled.most("registers") <= 255
        assert assembled.most("stack frame") < 32768  # The driver sets that aside for every possible thread.


def test_none_is_left_out():
    listed = {word for name in (*CALCULATORS, *DESCRIPTORS) for word in name.split()}
    assert {path.stem for path in POTENTIALS.glob("*/*.cpp")} - listed == {"long_range"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the periodic cell has a net charge")
@pytest.mark.parametrize("name", CALCULATORS)
def test_a_potential_equals_the_cpu(device, name, tmp_path):
    calc = CALCULATORS[name](tmp_path)
    assert_same_results(calc, device, structures(calc.species))


@pytest.mark.slow
@pytest.mark.parametrize("name", DESCRIPTORS)
def test_a_descriptor_equals_the_cpu(device, name):
    descriptor = DESCRIPTORS[name]()
    twin, batch = on(device, descriptor), structures(descriptor.species)
    weights = [noise(len(atoms), descriptor.width) for atoms in batch]
    assert_same(*(np.concatenate(x.compute(batch)) for x in (twin, descriptor)))
    assert_same(*(x.vjp(batch, weights, ("positions", "strain")) for x in (twin, descriptor)))


@needs_ptxas
@pytest.mark.slow
@pytest.mark.parametrize("name", CALCULATORS)
def test_a_potential_assembles(name, tmp_path):
    calc = CALCULATORS[name](tmp_path)
    assemble(calc.ptx)
    sources = {kernel.source.name for kernel in calc._model.kernels} | {
        x.source.name for x in calc._model.terms
    }
    assert {word + ".cpp" for word in name.split()} <= sources


@needs_ptxas
@pytest.mark.slow
@pytest.mark.parametrize("name", DESCRIPTORS)
def test_a_descriptor_assembles(name):
    term = DESCRIPTORS[name]()._kernel().on_device
    codes = [term.kernel(x).code for x in (Request(values=True), Request(by=POSITIONS, weighted=True))]
    assemble(lambda arch: ptx_of(codes, arch))


@needs_ptxas
@pytest.mark.slow
def test_the_helpers_and_all_of_cmath_assemble():
    """LLVM ends the process where it meets a function that a GPU lacks."""
    two = "pow hypot atan2 copysign fmin fmax fdim fmod remainder nextafter".split()
    one = ops.MATHS - ops.WITH_INTEGER - {*two, "ftrunc", "fma", "fminimum", "fmaximum"}
    calls = [f"__builtin_{name}@(x)" for name in sorted(one - {"j0", "j1", "y0", "y1"})]
    calls += [f"__builtin_{name}@(x, y)" for name in two] + [
        f"{name}@(x)" for name in ("j0", "j1", "y0", "y1")
    ]
    calls += ["jn@(n, x)", "yn@(n, x)", "ldexp@(x, n)", "__builtin_powi@(x, n)", "lround@(x)"]
    calls += ["__builtin_popcount(n)"]
    lines = [
        f"{{ {type} x = p[0], y = p[1]; sum += {' + '.join(calls).replace('@', suffix)}; }}"
        for type, suffix in (("double", ""), ("float", "f"))
    ]
    texts = f"ENERGY {{ double sum = 0; {' '.join(lines)} return sum; }}", HELPER + MEMORY
    requests = Request(values=True), Request(by=POSITIONS._replace(parameters=True), weighted=True)
    codes = [kernels(x, "cpu")[0].on_device.kernel(y).code for x, y in zip(texts, requests, strict=True)]
    codes += map(kernels_in, ("search.cpp", "sweep.cpp", "steps.cpp", "descent.cpp"))
    assemble(lambda arch: ptx_of(codes, arch))


@needs_ptxas
def test_ptx_needs_no_gpu():
    ptx = ld.EnzymeSW(device="cuda:1").ptx(arch="sm_90")
    assert len(re.findall(r"\.entry ", ptx)) == 1 and ".target sm_90" in ptx
    assert ptx == ld.EnzymeSW().ptx() != ld.EnzymeSW(precision="mixed").ptx()
    assert nvidia.assemble(ptx, "sm_90").most("spill stores") == 0
    assert nvidia.assemble(ptx, "sm_990") is None
    for arch in ("sm_35", "90", "sm_90 -o x", None):
        with pytest.raises(ld.InputError, match="arch must be sm_70 or later"):
            ld.EnzymeSW().ptx(arch)
