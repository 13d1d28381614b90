"""Users' kernels on a device: their memory, their errors, and what a device can't do."""

import re

import numpy as np
import pytest
from ase import Atoms

from libdescriptor import CompileError, KernelError, Potential
from libdescriptor.compiler.kernels.execution import Execution
from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.neighbors import Neighbors
from tests.calculators.cases import dimer
from tests.compiler.kernels.gangs import PARAMETERS, source
from tests.compiler.kernels.test_kernels_differentiate import CASES, LENGTH
from tests.engine.device.twins import SHAPES, assert_same, assert_same_results, mixed, noise

BATCH = [mixed(SHAPES[name], ["Si", "C"]) for name in ("melt", "cluster", "lone", "tiny", "several bins")]
GAS = Atoms("SiC" * 150, 5 * noise(300, 3))  # From no neighbours to a dozen.

# Pointers to the frame, the arena or the parameters; small types; copies; the C library; a virtual call.
MEMORY = """
extern "C" const int derived_size = 6;
extern "C" void prepare(const double* p, double* q) { for (int k = 0; k < 6; ++k) q[k] = p[k] * p[5 - k]; }
struct Entry { double length; int index; char kind; };
struct Shape { virtual double at(double x) const { return x; } };
struct Wave : Shape { double at(double x) const override { return std::sin(x); } };
ENERGY {
    std::vector<Entry> found;
    double small[3] = {p[0], p[1] * n, p[2]}, large[2500], sum = 0;
    for (int k = 0; k < 2500; k += 100) large[k] = p[k % 6] + k;
    for (int j = 0; j < n; ++j)
        for (int k = 0; k < 3 * species[j] + 1; ++k) found.push_back({length(r + 3 * j) + k, j, char(k)});
    char text[4 * n + 9];
    std::memset(text, 1, 4 * n + 9);
    for (int k = 0; k < n; ++k) text[k] = char(n - k);
    std::memmove(text + 3, text, n + 2);
    for (const Entry& x : found) {
        const double* choices[] = {small, p + x.kind, r + 3 * x.index, large + 100 * x.kind};
        const double* chosen = choices[int(7 * x.length) % 4];
        sum += *chosen * *chosen * text[x.kind + 2] / (1 + x.length * x.length);
    }
    const Shape plain;
    const Wave wave;
    sum += (n % 2 ? plain : (const Shape&)wave).at(sum) * (std::memcmp(text, text + 3, n) > 0);
    const int* const first = (const int*)__builtin_wmemchr((const wchar_t*)species, 1, n);
    return first ? sum * r[first - species] : sum;
}
"""
FAULTS = """#include <cmath>
#include <stdexcept>
extern "C" double energy(int n, const double* r, const int*, int, const double* p) {
    double sum = 0, x = n ? r[2] : 0, scratch[long(p[1])];
    if (x > 0 && p[0] == 1) throw std::runtime_error("on purpose");
    if (x > 0 && p[0] == 2) return r[3 * n];
    if (x > 0 && p[0] == 3) return std::log(-x);
    if (x > 0 && p[0] == 4) return std::sqrt(x - 2);
    if (x > 0 && p[0] == 5) while (sum < x) sum = std::fabs(sum - 1);
    for (long k = 0; k < long(p[1]); ++k) scratch[k] = x * k;
    return sum + scratch[long(p[1]) / 2] * scratch[long(p[1]) / 3] + 0 * std::sqrt(std::fabs(r[0] * n));
}
"""


def kernels(text, device):
    return [Kernel(source(text), ["Si", "C"], PARAMETERS, execution=Execution(x)) for x in (device, "cpu")]


def rows_of(neighbors):
    """Each atom's neighbours in the device's order, on which these kernels depend."""
    listed = neighbors._resident.listed
    links, points, centers, counts = (
        listed.device.download(listed.arrays[name]) for name in ("links", "points", "centers", "counts")
    )
    atom_in = points.view(np.int32)[7::8]
    return [atom_in[links[k // 32, : counts[k], k % 32] % 2**30] for k in np.argsort(atom_in[centers])]


def in_the_same_order(neighbors, atoms):
    rows, species = rows_of(neighbors), 1 * (atoms.numbers == 6)
    return Neighbors.given(
        atoms.positions, species, range(len(atoms)), [*map(len, rows)], np.concatenate(rows)
    )


def check_gradients(text, device):
    kernel, cpu = kernels(LENGTH + text, device)
    neighbors, weights = kernel.neighbors_of([GAS]), noise(len(GAS), kernel.outputs)
    found = kernel.vjp(neighbors, weights, parameters=True)
    assert_same(found, cpu.vjp(in_the_same_order(neighbors, GAS), weights, parameters=True))


def test_memory_of_every_kind(device):
    check_gradients(MEMORY, device)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vector_that_outgrows_other_lanes", "mixed_sizes"])
def test_kernels_as_users_write_them(device, name):
    check_gradients(CASES[name], device)


@pytest.mark.slow
def test_the_librarys_sorts(device):
    text = """ENERGY {
        std::vector<double> x(r, r + 3 * n);
        std::vector<int> order(n);
        for (int j = 0; j < n; ++j) order[j] = j;
        std::sort(x.begin(), x.end(), [](double a, double b) { return a > b; });
        std::stable_sort(order.begin(), order.end(), [&](int j, int k) { return species[j] < species[k]; });
        double sum = 0;
        for (int j = 0; j < 3 * n; ++j) sum += p[0] * j * j * x[j] * order[j / 3];
        return sum;
    }"""
    kernel, expected = kernels(text, device)[0], []
    found = kernel.forces(neighbors := kernel.neighbors_of([GAS]))
    for center, row in zip(GAS.positions, rows_of(neighbors), strict=True):
        x, order = (
            -np.sort(center - GAS.positions[row], None),
            np.argsort(GAS.numbers[row] == 6, kind="stable"),
        )
        expected.append(PARAMETERS[0] * np.arange(len(x)) ** 2 * x @ np.repeat(order, 3))
    assert_same(found.energies, np.array(expected))
    assert np.trace(found.virial[0]) == pytest.approx(sum(expected), rel=1e-10)  # The energy is of degree 1.


def test_a_kernel_in_python(device):
    def energy(r, A):
        d = np.sort(np.linalg.norm(r, axis=1))
        return A * np.sum(np.exp(-d) * np.arange(len(d))) + np.sum((r @ r.T) ** 2) / 1e3

    assert_same_results(Potential(energy, 3.5, ["Si", "C"], {"A": 1.5}), device, BATCH)


@pytest.fixture
def faulty(tmp_path):
    (tmp_path / "faulty.cpp").write_text(FAULTS)
    return lambda device: Potential(
        tmp_path / "faulty.cpp", 3.0, ["Si"], {"fault": 0, "size": 6}, device=device
    )


@pytest.mark.parametrize(("fault", "kind"), [(1, "thrown"), (2, "bounds"), (3, "value"), (4, "derivative")])
def test_an_error_is_the_same_as_on_the_cpu(device, faulty, fault, kind):
    errors = []
    for calc in (faulty(device), faulty("cpu")):
        calc.set(fault=fault)
        with pytest.raises(KernelError) as caught:
            calc.compute([dimer(9.0)[:0], dimer(2.0)])
        errors.append((caught.value.kind, str(caught.value)))
        calc.set(fault=0)
        assert calc.get_potential_energy(dimer(2.0)) == 48
    assert errors[0] == errors[1]
    assert errors[0][0] == kind and (fault > 2 or f"faulty.cpp:{fault + 4}:" in errors[0][1])


def test_scratch_grows_up_to_a_limit_and_loops_end(device, faulty):
    calc = faulty(device)
    calc.set(size=6000)
    assert calc.get_potential_energy(dimer(2.0)) == 48e6
    calc.set(size=1e12)
    calc._model.kernels[0].on_device.max_scratch = 1 << 20
    with pytest.raises(KernelError, match="ran out of scratch memory"):
        calc.get_forces(dimer(2.0))
    calc.set(size=6, fault=5)
    with pytest.raises(KernelError, match=r"atom 0: faulty.cpp:9:.* still loops after") as caught:
        calc.get_forces(dimer(2.0))
    assert caught.value.kind == "endless"
    calc.set(fault=0)
    assert calc.get_potential_energy(dimer(2.0)) == 48


def test_a_number_out_of_line_is_an_error(device):
    text = "ENERGY {\n return *(const double*)((const char*)p + n); }"
    kernel = kernels(text, device)[0]
    assert kernel.values(kernel.neighbors_of([dimer(9.0)]))[0] == PARAMETERS[0]
    with pytest.raises(KernelError, match=r"case.cpp:2:.*isn't aligned"):
        kernel.values(kernel.neighbors_of([dimer(2.0)]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('ENERGY {\n __builtin_printf("%d", n); return 0; }', "can't call 'printf' on a device"),
        (
            "ENERGY {\n long double x = p[0]; for (int j = 0; j < n; ++j) x *= r[j]; return x; }",
            "long double",
        ),
        (
            "static double f(double x, int k) {\n return k < 1 ? x : f(x, k - 1) / f(x + 1, k - 2); }\n"
            "ENERGY { return f(p[0], n); }",
            "calls itself",
        ),
    ],
)
def test_what_a_device_lacks_is_refused_with_its_line(text, message):
    kernel = kernels(text, "emulated")[0]
    with pytest.raises(CompileError, match=rf'(?s)case.cpp:2:.*{re.escape(message)}.*device="cpu"'):
        kernel.values(kernel.neighbors_of(BATCH))
