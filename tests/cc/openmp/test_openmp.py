"""OpenMP's constructs, and random programs of them, against the serial program."""

import os
from pathlib import Path

import numpy as np
import pytest

from libdescriptor import ad
from libdescriptor.cc.openmp import libomp
from libdescriptor.errors import CompileError, InputError, MissingDependencyError, NotDifferentiableError
from tests.cc.openmp.threads import HERE, compare, needs_libomp
from tests.compiler.autodiff import random_programs

pytestmark = needs_libomp

SEEDS = range(*map(int, os.environ.get("LIBDESCRIPTOR_TEST_PARALLEL", "0-12").split("-")))
BATCH = 4


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("part", "level"), [(0, "-O2"), slow(1, "-O2"), slow(2, "-O2"), slow(3, "-O1"), slow(1, "-O0")]
)
def test_constructs(shop, part, level):
    compare(shop, HERE / "constructs.cpp", [level, "-fopenmp", "-fno-math-errno", f"-DPART={part}"], rounds=5)


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(len(SEEDS) // BATCH))
def test_random_programs(shop, batch):
    seeds = SEEDS[batch * BATCH :][:BATCH]
    programs = "".join(map(random_programs.parallel_program, seeds))
    checks = "".join(f"CHECK(random{seed}, {2 if seed % 8 == 1 else 1});" for seed in seeds)
    shop.write(
        random_cpp=f'#include "threads.hpp"\n{random_programs.SHARED}{programs}int main() {{ {checks} }}'
    )
    flags = [["-O2", "-march=native"], ["-O3"], ["-O0"]][seeds[0] // BATCH % 3]
    compare(shop, "random.cpp", ["-fopenmp", *flags], rounds=5)


@pytest.mark.parametrize("level", [slow("-O0"), "-O3"])
def test_plain_c(shop, level):
    shop.cc(f"-fopenmp -std=c11 -w {level} -c", HERE / "plain.c")
    shop.cc("-fopenmp plain.o -o program")
    for threads in range(1, 5):
        assert shop.run("env", f"OMP_NUM_THREADS={threads}", "./program").stdout == "done\n"
    for setting in ("OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=2"):
        assert shop.run("env", "OMP_NUM_THREADS=3", setting, "./program").stdout == "done\n"


def test_from_python(shop):
    shop.write(
        pairs_c="""double pairs(const double* x, int n) {
            double sum = 0;
            #pragma omp parallel for reduction(+ : sum) schedule(dynamic, 5) num_threads(3)
            for (int i = 0; i < n; ++i)
                for (int j = 0; j < n; ++j) sum += x[i] * x[j] * x[j];
            return sum;
        }"""
    )
    pairs, x = ad.load("pairs.c", flags="-fopenmp").pairs, np.linspace(-1, 2, 50)
    gradient, v = x @ x + 2 * x * x.sum(), np.cos(x)
    assert pairs(x, 50) == pytest.approx(x.sum() * (x @ x), rel=1e-13)
    np.testing.assert_allclose(ad.grad(pairs)(x, 50), gradient, rtol=1e-12)
    np.testing.assert_allclose(ad.hvp(pairs)(x, 50, v), 2 * (x @ v + v * x.sum() + x * v.sum()), rtol=1e-12)
    with pytest.raises(InputError, match=r"pairs\.c:5"):
        pairs(x, 51)


def test_an_index_from_a_product_that_overflows(shop):
    shop.write(
        hashed_c="""double hashed(const double* x, long n) {
            double sum = 0;
            #pragma omp parallel for reduction(+ : sum) num_threads(3)
            for (long i = 0; i < n; ++i) sum += x[i * 0x9E3779B97F4A7C15ul >> 54];
            return sum;
        }"""
    )
    gradient = ad.grad(ad.load("hashed.c", flags="-fopenmp").hashed)
    for n in range(20_000, 20_200):
        places = np.arange(n, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(54)
        np.testing.assert_array_equal(gradient(np.ones(1024), n), np.bincount(places.astype(int)))


def in_a_region(shop, lines, before=""):
    """The lines start at the fifth."""
    shop.write(
        case_c=f"""double __enzyme_autodiff(void*, ...); {before}
        void f(double* x) {{
        #pragma omp parallel num_threads(2)
        {{
        {lines}
        }} }}
        double x[9], dx[9];
        int main(void) {{ __enzyme_autodiff(f, x, dx); }}"""
    )
    shop.cc("case.c -O2 -fopenmp -o program")


REFUSED = {
    "tasks": "#pragma omp task\nx[0] *= x[1];",
    "'ordered'": "#pragma omp for ordered\nfor (int i = 1; i < 9; ++i)\n#pragma omp ordered\nx[0] *= x[i];",
    "'flush'": "#pragma omp flush\n",
    "'copyprivate'": "double y;\n#pragma omp single copyprivate(y)\ny = x[0];",
    "the levels of nested regions": "int omp_get_level(void); x[omp_get_level()] = 0;",
    "'cancel'": "#pragma omp cancel parallel\n",
    "a loop that waits for another thread": "static int flag; while (!__atomic_load_n(&flag, 5)) {}",
}


@pytest.mark.parametrize("name", [x if x == "tasks" else slow(x) for x in REFUSED])
def test_other_constructs_are_refused_by_name(shop, name):
    with pytest.raises(NotDifferentiableError, match=rf"^case\.c:[5-7]:.*OpenMP code that uses {name}\nfix"):
        in_a_region(shop, REFUSED[name])


@pytest.mark.slow
def test_threadprivate_is_refused(shop):
    with pytest.raises(NotDifferentiableError, match=r"^case\.c:7:.*'threadprivate'.*'own'"):
        in_a_region(shop, "own += x[0];", "static double own;\n#pragma omp threadprivate(own)\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "before", "message"),
    [
        ("if (omp_get_thread_num()) {\n#pragma omp barrier\n}", "int omp_get_thread_num(void);", "only some"),
        (
            "share(x, 3);",
            'void share(double* x, int n) { if (n) share(x, n - 1), share(x, n / 2); _Pragma("omp for") '
            "for (int i = 0; i < 9; ++i) x[i] *= x[i]; }",
            "whose region the derivative can't see",
        ),
        (
            '_Pragma("omp for") for (int i = 0; i < 9; ++i) x[i] *= x[i] * same[8 - i];',
            "extern double x[9]; static double* volatile same = x;",
            "reaches the same memory",
        ),
    ],
)
def test_what_only_a_run_can_tell_stops_it(shop, lines, before, message):
    in_a_region(shop, lines, before)
    done = shop.run("./program", check=False)
    assert done.returncode and message in done.stderr


def test_a_missing_libomp_is_named(shop, monkeypatch):
    found = Path(libomp.linking(["-fopenmp"])[0]).parent, libomp.header_flags(["-fopenmp"])[1]
    monkeypatch.setattr(libomp, "_folders", lambda words: [x[2:] for x in words if x.startswith("-L")])
    shop.write(main_c="#include <omp.h>\nint main(void) { return omp_get_thread_num(); }")
    with pytest.raises(CompileError, match="apt install libomp-dev"):
        ad.load("main.c", flags="-fopenmp")
    with pytest.raises(MissingDependencyError, match="apt install libomp-dev"):
        shop.cc(f"main.c -fopenmp -I{found[1]}")
    assert shop.output(f"main.c -fopenmp -I{found[1]} -L{found[0]}") == ""
