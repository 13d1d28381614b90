"""A program whose derivative would be lost stops, and one that only resembles it doesn't."""

import re
import subprocess
from pathlib import Path

import pytest

from libdescriptor import NotDifferentiableError
from libdescriptor.cc.driver import cc
from libdescriptor.errors import CompileError

STOPPED = {
    "the same memory": "written_then_viewed forward overwritten inside_structs overlapping_ends "
    "global_pointer global_array",
    "its gradient": "deleted_input",
    "holds a seed": "deleted_seed",
    "reads back": "binary same_file piped text string own_format string_stream file_stream",
}
RIGHT = {"neighbours": "240", "interleaved": "240", "partial": "2", "other_pointer": "2", "other_field": "6"}
RIGHT |= {"deleted_scratch": "3", "other_file": "[2] 5", "label": "[2] 5", "prints_and_reads": "[2] 5"}


@pytest.fixture(scope="module")
def detour(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detours")
    (folder / "five").write_text("5")
    cc(["-O2", str(Path(__file__).with_name("detours.cpp")), "-o", str(folder / "program")])
    return lambda name: subprocess.run([folder / "program", name], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(("name", "cause"), [(x, cause) for cause, xs in STOPPED.items() for x in xs.split()])
def test_it_stops(detour, name, cause):
    done = detour(name)
    assert done.returncode < 0
    assert re.search(rf"detours\.cpp:\d+.*{cause}", done.stderr)


@pytest.mark.parametrize("name", RIGHT)
def test_it_goes_on(detour, name):
    done = detour(name)
    assert (done.returncode, done.stdout, done.stderr) == (0, RIGHT[name], "")


def test_a_librarys_own_memory_is_refused(shop):
    shop.write(
        handle_c="""double __enzyme_autodiff(void*, double), *data_of(int), sum_of(int);
        double f(double x) { data_of(1)[0] = x * x; return sum_of(1); }
        int main(void) { return __enzyme_autodiff(f, 1); }"""
    )
    with pytest.raises(NotDifferentiableError, match=r"^handle\.c:2:.*'(data|sum)_of'"):
        shop.cc("handle.c")


IR = """{0}
define double @g(double %x) {1} {{ ret double %x }}
define double @unused(double %x) "enzyme_math"="cos" {{ ret double %x }}
define double @f(double %x) {{
  %k = load double, ptr @k
  %y = call double @g(double %x) {2}
  %z = fmul double %y, %k
  ret double %z
}}
declare double @__enzyme_autodiff(ptr, double)
define i32 @main() {{
  %d = call double @__enzyme_autodiff(ptr @f, double 1.0)
  %i = fptosi double %d to i32
  ret i32 %i
}}
!0 = !{{ptr @f}}
"""
K = "@k = global double 3.0"


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("enzyme_gradient", (K, "!enzyme_gradient !0", "")),
        ("enzyme_augment", (K, "!enzyme_augment !0", "")),
        ("enzyme_derivative", (K, "!enzyme_derivative !0", "")),
        ("enzyme_shadow", (K + ", !enzyme_shadow !0", "", "")),
        ("enzyme_inactive", (K, '"enzyme_inactive"', "")),
        ("enzyme_inactive", (K, "", '"enzyme_inactive"')),
        ("enzyme_inactive", (K, "", ", !enzyme_inactive !0")),
        ("enzyme_math", (K, '"enzyme_math"="sin"', "")),
    ],
)
def test_a_directive_in_ir_is_refused_by_name(shop, name, parts):
    shop.write(told_ll=IR.format(*parts))
    with pytest.raises(NotDifferentiableError, match=f"directive {name} of"):
        shop.cc("told.ll")


def test_a_hint_is_harmless(shop):
    shop.write(told_ll=IR.format(K, '"enzyme_shouldrecompute"', ""))
    shop.cc("told.ll")
    assert shop.run("./a.out", check=False).returncode == 3


@pytest.mark.parametrize(
    ("header", "named"),
    [
        (
            '__attribute__((enzyme_function_like("pow"))) double g(double x) { return x; }',
            "like 'pow', which is no function of <math.h> with its arguments",
        ),
        ("[[enzyme_inactive]] double g(double x) { return x; }", "unknown attribute"),
        (
            "double g(double x) { __attribute__((enzyme_inactive)) double y = x; return y; }",
            "enzyme_inactive",
        ),
        ("[[enzyme::inactive]] double g(double x) { return x; }", "enzyme::inactive"),
    ],
)
def test_an_attribute_in_a_header_is_refused_by_name(shop, capfd, header, named):
    shop.write(
        told_hpp=header,
        told_cpp="""#include "told.hpp"
        double __enzyme_autodiff(void*, double); double f(double x) { return 2 * g(x); }
        int main() { return __enzyme_autodiff((void*)f, 1); }""",
    )
    with pytest.raises(CompileError) as error:
        shop.cc("told.cpp")
    assert named in str(error.value) + capfd.readouterr().err


def test_the_slope_of_a_root_at_zero_is_enzymes(shop):
    shop.write(
        root_c="""#include <math.h>
        #include <stdio.h>
        double __enzyme_autodiff(void*, ...), __enzyme_fwddiff(void*, ...);
        double f(double* p) { return sqrt(p[0] * p[0] + p[1] * p[1]) + 2 * p[1]; }
        int main(void) { double p[2] = {0, 0}, d[2] = {0, 0}; __enzyme_autodiff(f, p, d);
          printf("%g %g %g %g", d[0], d[1],
                 __enzyme_fwddiff(sqrt, 0.0, 1.0), __enzyme_fwddiff(sqrt, 4.0, 1.0)); }"""
    )
    assert shop.output("-O2 root.c") == "0 2 0 0.25"


def test_a_function_that_fits_the_stack_has_a_derivative_that_does(shop):
    shop.write(
        deep_cpp="""#include <cmath>
        #include <cstdio>
        #include <thread>
        double __enzyme_autodiff(void*, ...), __enzyme_fwddiff(void*, ...); int count = 800000;
        double sum(double* u, int n, double k) { double s = 0; if (k < 0) throw 7;
          for (int i = 0; i < n; i++) u[i] = k * (i % 2 + 1);
          for (int i = 0; i < n; i++) s += u[i] * u[n - 1 - i];
          return s; }
        double fixed(double k) { double u[800000]; return sum(u, 800000, k); }
        double varying(double k) { double u[count]; return sum(u, count, k); }
        double deep(double k, int n) { double u[8]; if (!n) return 0;
          double s = sum(u, count / 100000, k); return std::fabs(deep(k, n - 1)) + s + u[n % 8] * 0; }
        int main() {
          std::printf("%g %g ", __enzyme_autodiff((void*)fixed, 1.0),
                      __enzyme_fwddiff((void*)varying, 1.0, 1.0));
          try { __enzyme_autodiff((void*)fixed, -1.0); } catch (int k) { std::printf("%d ", k); }
          std::thread([] { std::printf("%g %g", deep(1, 50000),
                                       __enzyme_fwddiff((void*)deep, 1.0, 1.0, 50000)); }).join(); }"""
    )
    shop.cc("-O2 -w deep.cpp")
    assert shop.run("sh", "-c", "ulimit -s 8192 && ./a.out").stdout == "3.2e+06 3.2e+06 7 800000 1.6e+06"
