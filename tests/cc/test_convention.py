"""Programs written for Enzyme. The expected numbers are worked by hand, or are finite differences."""

import os
from pathlib import Path

import pytest

from libdescriptor import NotDifferentiableError

HERE = Path(__file__).parent


def levels(quick):
    return [pytest.param(x, marks=[] if x == quick else [pytest.mark.slow]) for x in ("-O0", "-O2", "-O3")]


def table(output):
    return {name: [float(x) for x in numbers] for name, *numbers in map(str.split, output.splitlines())}


@pytest.mark.parametrize("level", levels("-O0"))
def test_from_c(shop, level):
    output = shop.output(level, HERE / "convention.c")
    assert output.count("stepped") == 2  # Once a call, whatever its width.
    assert table(output) == {
        "plain": [12, 6],
        "addresses": [12],
        "variables": [12],
        "float": [12, 12, 12],
        "floats": [9, 12, 9, 12],
        "structs": [9, 12, 9, 12, 54],
        "primal": [8, 12, 8, 12],
        "small_struct": [9, 12, 12],
        "spilled": [12],
        "large_struct": [36, 48, 18, 48, 2],
        "returned": [1, 4, 12],
        "callback": [24],
        "defaults": [41, 60, 13],
        "noneed": [15, 10, 0],
        "stepped": [],
        "width": [9, 12, 6, 9, 3, 3, 2, 3, 1],
        "reverse_width": [6, 9, 3, 2, 3, 3, 2],
        "global": [28],
        "nested": [12, 12, 12, 12, 6],
        "hessian": [36, 54, 6, 12],
        "custom": [201, 401, 100, 150, 18],
        "inactive": [3, 3],
    }


@pytest.mark.parametrize("level", levels("-O0"))
def test_from_cpp(shop, level):
    assert table(shop.output(f"{level} -g", HERE / "convention.cpp")) == {
        "templates": [6, 12],
        "wrapper": [12, 9],
        "lambda": [12, 5],
        "pair": [9, 12],
        "virtual": [4, 12],
        "state": [70],
        "caught": [6],
    }


def check_against_differences(output, count):
    rows = table(output)
    assert len(rows) == count
    for name, (reverse, forward, differences) in rows.items():
        assert reverse == pytest.approx(forward, rel=1e-12), name
        assert reverse == pytest.approx(differences, rel=1e-7), name


@pytest.mark.slow
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_the_standard_library(shop, level):
    check_against_differences(shop.output(level, HERE / "real.cpp"), 10)


@pytest.mark.slow
@pytest.mark.skipif(not os.path.isdir("/usr/include/eigen3"), reason="apt install libeigen3-dev")
@pytest.mark.parametrize("flags", ["", "-march=x86-64-v3"])
def test_eigen(shop, flags):
    if flags and " avx2 " not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs AVX2")
    check_against_differences(shop.output(f"-O2 -DWITH_EIGEN {flags}", HERE / "real.cpp"), 4)


PRELUDE = """int enzyme_const, enzyme_dup, enzyme_out, enzyme_width, enzyme_tape;
double __enzyme_autodiff(void*, ...), __enzyme_fwddiff(void*, ...), __enzyme_reverse(void*, ...);
struct Three { double a, b, c; } __enzyme_autodiff3(void*, ...), t; double hidden(double);
double sum(double* x, int n) { return x[0] + x[n]; }
double square(double y) { return y * y; } struct P { float a; int n; } p;
float packed(struct P s) { return s.a; }
double by_value(struct Three s) { return s.a * s.b; }
double blind(double y) { return hidden(y); } double first(int n, ...) { __builtin_va_list a; \
__builtin_va_start(a, n); return __builtin_va_arg(a, double); }
double assembly(double y) { __asm__("" : "+g"(y)); return y; }
int MPI_Bcast(void*); double parallel(double y) { MPI_Bcast(&y); return y; }
double x[2], dx[2], (*chosen)(double) = square; double listed(double y) { return first(1, y); }
int main(int n, char** words) {
"""


@pytest.mark.parametrize(
    "call, line, message",
    [
        ("__enzyme_autodiff(sum, x, 1)", 13, r"the shadow of argument 1 \('x'\) of 'sum' must be a pointer"),
        ("__enzyme_autodiff(sum, x, enzyme_const, 1)", 13, r"the shadow of argument 1 .* is missing"),
        ("__enzyme_fwddiff(square, 1.0)", 13, r"the shadow of argument 1 .* is missing"),
        ("__enzyme_autodiff(square, 1.0, 2.0)", 13, "too many arguments for 'square'"),
        ("__enzyme_autodiff(square, 3)", 13, "must be a floating-point number, but .* an integer"),
        ("__enzyme_autodiff(square, enzyme_dup, 1.0, 1.0)", 13, "passed by value"),
        ("__enzyme_autodiff(by_value, t, t)", 13, "passed by value"),
        ("__enzyme_autodiff(sum, t, t, 1)", 13, "would go to a copy"),
        ("__enzyme_fwddiff(packed, enzyme_dup, p, p)", 13, "floats are passed as integers"),
        ("__enzyme_autodiff(sum, enzyme_out, x, 1)", 13, "cannot be enzyme_out"),
        ("__enzyme_autodiff3(square, 1.0)", 13, "gives 1 floating-point number,"),
        ("__enzyme_autodiff(chosen, 1.0)", 13, "not known at compile time"),
        ("__enzyme_autodiff(hidden, 1.0)", 13, "'hidden': its body is not visible"),
        ("__enzyme_fwddiff(square, enzyme_width, n, 1.0, 1.0)", 13, "enzyme_width needs a constant"),
        ("__enzyme_autodiff(square, enzyme_tape, x, 1.0)", 13, "enzyme_tape is not supported in"),
        ("__enzyme_reverse(square, 1.0)", 13, "the tape is missing"),
        ("__enzyme_autodiff(blind, 1.0)", 8, "'hidden': its body is not visible"),
        ("__enzyme_autodiff(listed, 1.0)", 11, "'first', which takes a variable number"),
        ("__enzyme_autodiff(assembly, 1.0)", 9, "inline assembly"),
        ("__enzyme_autodiff(parallel, 1.0)", 10, "MPI"),
    ],
)
def test_a_refusal_names_the_line_and_the_fix(shop, call, line, message):
    shop.write(bad_c=f"{PRELUDE}{call};\n}}\n")
    with pytest.raises(NotDifferentiableError, match=rf"^bad\.c:{line}:\d+: .*{message}.*\nfix: \w"):
        shop.cc("bad.c -o bad")
    assert not Path("bad").exists()


def test_a_vector_that_is_copied_into_the_call_is_refused(shop):
    shop.write(
        copy_cpp="""#include <vector>
        template <class... T> void __enzyme_autodiff(void*, T...);
        double first(const std::vector<double>& v) { return v[0]; }
        int main() { std::vector<double> v(1), d(1); __enzyme_autodiff((void*)first, v, d); }"""
    )
    with pytest.raises(NotDifferentiableError, match=r"^copy\.cpp:4:.*would go to a copy"):
        shop.cc("copy.cpp")


def test_an_output_that_is_replaced_is_refused(shop):
    shop.write(
        moved_cpp="""#include <vector>
        using V = std::vector<double>; void __enzyme_autodiff(void*, ...);
        void square(V& in, V& out) { out = V(1, in[0] * in[0]); }
        int main() { V x{3}, dx{0}, y{0}, dy{1}; __enzyme_autodiff((void*)square, &x, &dx, &y, &dy); }"""
    )
    with pytest.raises(NotDifferentiableError, match=r"^moved\.cpp:3:.*shadow holds the seed"):
        shop.cc("moved.cpp")


def test_a_seed_that_would_be_lost_stops_the_program(shop):
    shop.write(
        lost_cpp="""#include <cstdio>
        #include <vector>
        using V = std::vector<double>; void __enzyme_autodiff(void*, ...);
        double both(V& in, V& out) { out = V(1, in[0] * in[0]); return 5 * in[0]; }
        int main(int argc, char**) { V x{3}, dx{0}, y{0}, dy{argc - 1.0};
          __enzyme_autodiff((void*)both, &x, &dx, &y, &dy); std::printf("%g %g", y[0], dx[0]); }"""
    )
    shop.cc("lost.cpp", "-O2")
    assert shop.run("./a.out").stdout == "9 5"
    stopped = shop.run("./a.out", "seeded", check=False)
    assert stopped.returncode < 0
    assert "lost.cpp:4" in stopped.stderr
    assert "holds a seed" in stopped.stderr


@pytest.mark.parametrize("level", [*levels("-O2"), "-ffast-math"])
def test_a_function_of_libm_itself(shop, level):
    shop.write(
        maths_c="""#include <math.h>
        #include <stdio.h>
        double __enzyme_autodiff(void*, ...); double __enzyme_fwddiff(void*, ...);
        float __enzyme_autodiff_float(void*, float);
        int main(void) {
          printf("%g %g %g", __enzyme_autodiff((void*)log, 4.0),
                 __enzyme_fwddiff((void*)pow, 2.0, 1.0, 3.0, 0.0),
                 __enzyme_autodiff_float((void*)sqrtf, 4)); }"""
    )
    shop.cc("maths.c", level, "-lm")
    assert shop.run("./a.out").stdout == "0.25 12 0.25"


REPLACED_INPUTS = {
    "assigned": ("using V = std::vector<double>;", "x = V(2, x[0] * w);"),
    "grown": ("using V = std::vector<double>;", "x[0] *= w; x.resize(99);"),
    "reallocated": (
        "struct V { double* p; V(int, double v) : p((double*)malloc(8)) { *p = v; }"
        " double& operator[](int i) { return p[i]; } };",
        "x[0] *= w; x.p = (double*)realloc(x.p, 800);",
    ),
}


@pytest.mark.parametrize("name", REPLACED_INPUTS)
def test_a_gradient_that_would_be_lost_stops_the_program(name, shop):
    container, step = REPLACED_INPUTS[name]
    shop.write(
        lost_cpp=f"""#include <cstdio>
        #include <cstdlib>
        #include <vector>
        {container} double __enzyme_autodiff(void*, ...);
        double f(V& x, double w) {{ {step} return x[0] + w; }}
        int main(int argc, char**) {{ V x(1, 3.0), dx(1, 0.0);
          std::printf("%g", __enzyme_autodiff((void*)f, &x, &dx, argc - 1.0)); }}"""
    )
    shop.cc("lost.cpp", "-O2")
    assert shop.run("./a.out").stdout == "4"  # With w = 0, the gradient by x is zero.
    stopped = shop.run("./a.out", "w = 1", check=False)
    assert stopped.returncode < 0
    assert "lost.cpp:5" in stopped.stderr
    assert "its gradient" in stopped.stderr


@pytest.mark.parametrize("level", levels("-O0"))
def test_old_habits(shop, level):
    check_against_differences(shop.output(level, HERE / "habits.cpp"), 4)


def test_a_workspace_behind_a_global_is_refused(shop):
    shop.write(
        work_c="""#include <stdlib.h>
        double __enzyme_autodiff(void*, double), *work;
        double f(double x) { work = realloc(work, 64); work[1] = x; return work[rand() % 2]; }
        int main(void) { return __enzyme_autodiff(f, 1); }"""
    )
    with pytest.raises(NotDifferentiableError, match=r"^work\.c:3:.*behind a global"):
        shop.cc("work.c")


def test_a_handler_is_refused(shop):
    shop.write(
        handler_cpp="""double __enzyme_autodiff(double (*)(double), double);
        double root(double x) { if (x < 0) throw 1; return __builtin_sqrt(x); }
        double safe(double x) { try { return root(x); } catch (int) { return x; } }
        int main() { return __enzyme_autodiff(safe, -1); }"""
    )
    with pytest.raises(NotDifferentiableError, match=r"^handler\.cpp:3:.*catches exceptions"):
        shop.cc("handler.cpp")


def test_a_call_that_has_no_derivative_at_run_time_says_so(shop):
    shop.write(
        late_c="""double __enzyme_autodiff(void*, ...); double twice(double x) { return 2 * x; }
        double (*chosen)(double) = twice; double use(double x) { return chosen(x); }
        int main(void) { extern void choose(void); choose(); return __enzyme_autodiff(use, 1.0) != 2; }""",
        other_c="extern double (*chosen)(double); static double f(double x) { return x; }\n"
        "void choose(void) { chosen = f; }",
    )
    shop.cc("-S other.c")
    shop.cc("late.c other.s -o late")
    done = shop.run("./late", check=False)
    assert done.returncode < 0
    assert "late.c:2:" in done.stderr and "derivative is unknown" in done.stderr
