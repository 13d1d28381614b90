"""The classic ways for a differentiator to be silently wrong, with answers worked by hand."""

import ctypes
from math import cos, exp, inf, log, pi, sin, sqrt, tanh

import numpy as np
import pytest

from libdescriptor.compiler.ir.nodes import CustomRule
from libdescriptor.errors import NotDifferentiableError
from tests.compiler.autodiff.programs import FIRST, SECOND, Pair, build, call, differentiate, link, translated

HEAD = """#include <algorithm>
#include <vector>
struct Mixed { double a; int n; double* p; };
struct Packed { float w; int k; };
double g;
static int runs;
volatile double zero = 0;
extern "C" int count_runs() { int found = runs; runs = 0; return found; }
APART static void count(const char* text) { char copy[16]; strcpy(copy, text); runs += strlen(copy); }
APART static void copy(void* to, const void* from, long size) { memcpy(to, from, size); }
APART static double write(double y) asm("write");
static double write(double y) { return y * y; }
APART static double weigh(Packed p) { return p.w * p.k; }
"""
# The body, the point, and the gradient there. n is 3.
CASES = {
    "zero_adjoint_times_infinity": (
        "return x[0] + zero * log(x[1] + 1e-320) + (x[0] > 9 ? 1 / x[1] : 0);",
        (2, 0),
        (1, 0),
    ),
    "infinite_slope_of_an_empty_sum": (
        "double z = 0; for (int i = 3; i < n; ++i) z += x[i]; return x[0] * pow(1 + pow(z, 0.7), -0.5);",
        (2,),
        (1,),
    ),
    "infinite_factor": ("double t[4] = {x[0] * x[1], x[0]}; return t[n - 2];", (2, inf), (1, 0)),
    "power_one_of_zero": ("return pow(x[0], x[1]);", (0, 1), (1, 0)),
    "power_two_of_zero": ("return pow(x[0], x[1]);", (0, 2), (0, 0)),
    "power_zero": ("return pow(x[0], zero);", (0,), (0,)),
    "negative_base": ("return pow(x[0], 3) + pow(x[1], n);", (-2, -2), (12, 12)),
    "root_of_zero": ("return x[0] + 0 * sqrt(x[0]);", (0,), (1,)),
    "bare_root_of_zero": ("return sqrt(x[0]);", (0,), (inf,)),
    "absolute_zero": ("return fabs(x[0]);", (0,), (0,)),
    "ties": ("return fmin(x[0], x[n - 3]) + 2 * fmax(x[0], x[n - 3]);", (1,), (3,)),
    "memset_in_a_loop": (
        """char* raw = (char*)malloc(8 * n); double *a = (double*)raw, s = 0;
        for (int i = 0; i < n; ++i) { memset(raw, 0, 8 * n); a[n - 3] += x[0]; s += a[0]; }
        free(raw); return s;""",
        (2,),
        (3,),
    ),
    "struct_copy": (
        "Mixed m{x[0], n, x + 1}, c; copy(&c, &m, sizeof m); return c.a * c.p[0];",
        (2, 5),
        (5, 2),
    ),
    "floats_in_an_integer": ("Packed p{(float)x[0], n}; return weigh(p);", (2,), (3,)),
    "untyped_detour": (
        "char b[16]; double y[2]; copy(b, x, 16); copy(y, b, 16); return y[0] * y[1];",
        (2, 5),
        (5, 2),
    ),
    "floats_where_pointers_were": (
        """union { float y[2]; double* p; } u[4]; double s = 0;
        for (int i = 0; i < n; ++i) u[i].y[0] = x[0];
        for (int i = 0; i < n; ++i) s += u[n - 1 - i].y[0];
        for (int i = 0; i < n; ++i) u[i].p = x;
        for (int i = 0; i < n; ++i) s += *u[n - 1 - i].p;
        for (int i = 0; i < n; ++i) u[i].y[0] = x[1];
        for (int i = 0; i < n; ++i) s += u[n - 1 - i].y[0];
        return s;""",
        (2, 5),
        (6, 3),
    ),
    "doubles_shuffled_as_ints": (
        """typedef int Ints __attribute__((vector_size(16), aligned(8)));
        typedef double Doubles __attribute__((vector_size(16)));
        Ints v = *(volatile Ints*)x;
        Doubles d = (Doubles)__builtin_shufflevector(v, v, 2, 3, 0, 1);
        return d[0] * d[0] + d[1] + x[n - 3];""",
        (2, 5),
        (2, 10),
    ),
    "named_like_the_library": ("return write(x[0]) * x[0];", (2,), (12,)),
    "push_back": (
        """std::vector<double> v; double s = 0;
        for (int i = 1; i <= 100; ++i) v.push_back(i * x[0]);
        for (double y : v) s += y;
        return s;""",
        (2,),
        (5050,),
    ),
    "sort": (
        "std::vector<double> v(x, x + n); std::sort(v.begin(), v.end()); return v[0] * 2 + v[2];",
        (5, 1, 3),
        (1, 2, 0),
    ),
    "complex_quotient": (
        "_Complex double z{x[0], x[1]}, w{x[1], 1}; return __real__(z * z / w);",
        (2, 1),
        (3, -1),
    ),
    "inactive_code": (
        'std::vector<int> k(n, 2); count("a"); printf("%s", ""); return x[0] * x[0] * k[n - 1];',
        (3,),
        (12,),
    ),
    "mutable_global": ('g = x[0] * x[0]; count(""); return *(volatile double*)&g * x[0];', (2,), (12,)),
    "global_read_before_it_changes": (
        """double s = x[0] * (1 + 0 * g);
        for (int i = 0; i < n; ++i) { s *= i ? g : 1; g = x[0]; count(""); }
        return s;""",
        (2,),
        (12,),
    ),
    "libm": (
        """double s, c; sincos(x[7], &s, &c);
        return acos(x[0]) + asin(x[1]) + atan2(x[2], 1) + tanh(x[3]) + erf(x[4]) + hypot(x[5], 1.2)
            + cbrt(x[6]) + s * 2 + c + log1p(x[8]) + expm1(x[9]) + __builtin_powi(x[10], n)
            + fma(x[11], x[11], 1) + exp2(x[12]) + exp10(x[13]);""",
        (0.5,) * 14,
        (
            *(-1.1547005383792515, 1.1547005383792515, 0.8, 1 - tanh(0.5) ** 2, 2 / sqrt(pi) * exp(-0.25)),
            *(5 / 13, 0.5 ** (-2 / 3) / 3, 2 * cos(0.5) - sin(0.5), 2 / 3, exp(0.5), 0.75, 1),
            *(sqrt(2) * log(2), sqrt(10) * log(10)),
        ),
    ),
}
MORE = """
PROGRAM(square) { return (x[0] - 1) * (x[0] - 1); }
PROGRAM(pairs) {
    double e = 0;
    for (int i = 0; i < n; ++i)
        for (int j = 0; j < n; ++j) e += exp(-x[i] * x[j]) / (1 + x[i]);
    return e;
}
"""
LEVELS = ["-O2", *(pytest.param(level, marks=pytest.mark.slow) for level in ("-O0", "-O3"))]


@pytest.fixture(scope="module", params=LEVELS)
def library(request, tmp_path_factory):
    source = HEAD + MORE + "".join(f"PROGRAM({name}_) {{ {body} }}\n" for name, (body, *_) in CASES.items())
    module = translated(source, request.param, ["count_runs"])
    wanted = [(f"{name}_", FIRST) for name in CASES] + [("square", SECOND), ("pairs", ["reverse"])]
    exports = {
        f"{name} {mode}": differentiate(module, name, mode) for name, modes in wanted for mode in modes
    }
    exports["runs_so_far"] = module.functions["count_runs"]
    return link(module, exports, tmp_path_factory.mktemp("pitfalls"), optimised=True)


def gradient(library, name, mode, point):
    x = np.array(point, dtype=float)
    if mode == "forward":
        return [call(library, f"{name} forward", x, 3, unit, result=Pair).tangent for unit in np.eye(len(x))]
    bar = np.zeros(len(x))
    call(library, f"{name} reverse", x, 3, bar, 1.0)
    return bar


@pytest.mark.parametrize("mode", FIRST)
@pytest.mark.parametrize("name", CASES)
def test_gradient_on_each_of_two_calls(name, mode, library):
    _, point, right = CASES[name]
    for _ in range(2):
        np.testing.assert_allclose(gradient(library, f"{name}_", mode, point), right, rtol=1e-14)


@pytest.mark.parametrize("mode", FIRST)
def test_inactive_code_runs_once(mode, library):
    library.runs_so_far()
    gradient(library, "inactive_code_", mode, (3,))
    assert library.runs_so_far() == 1


def test_a_zero_adjoint_still_has_a_tangent(library):
    found = np.zeros((2, 1))
    call(library, "square forward over reverse", np.ones(1), 0, np.zeros(1), 1.0, np.ones(1), found[0])
    call(library, "square reverse over reverse", np.ones(1), 0, np.zeros(1), 1.0, found[1], np.ones(1), 0.0)
    assert found.tolist() == [[2], [2]]


def test_the_tape_of_a_pair_sum_is_not_quadratic(library):
    peak = ctypes.c_long.in_dll(library, "arena_peak")
    peak.value = 0
    call(library, "pairs reverse", np.ones(400), 400, np.zeros(400), 1.0)
    assert peak.value <= 400 * 64


REFUSED = {
    "return embed(x[0]);": "'embed': its body is not visible",
    "return ns::hidden(x);": "'ns::hidden': its body is not visible",
    "scratch[n] = x[0] * x[0]; return scratch[0];": "active data from .* no shadow",
    "double* p; borrow(&p); p[n] = x[0]; return p[0];": "no shadow|'borrow'",
    "g = x[0]; return peek();": "'peek'",
    "*slot = x; return slot[n][0];": "no shadow",
    "return *next(x);": "'next'|no shadow",
    'double y = x[0]; asm("" : "+m"(y)); return y;': "inline assembly",
    "long b; memcpy(&b, x, 8); b = (3L << 61) - (b >> 1); double y; memcpy(&y, &b, 8); return y;": "bits",
    "double y; MPI_Allreduce(x, &y, 1); return y;": "no rule for this MPI call",
    "cudaDeviceSynchronize(); return x[0];": "uses CUDA",
    "__kmpc_barrier(0, n); return x[0];": "uses OpenMP",
    "for (int i = 0; i < n; ++i) ((char*)x)[i] = ((char*)x)[2 * i + n]; return x[0];": "type of the memory",
    "x[0] *= x[1]; for (int i = 0; i < n; ++i) ((char*)x)[i] = 0; return x[0];": "type of the memory",
    "extern double unsized[]; unsized[n] = x[0]; return unsized[0];": "'unsized', which has no shadow",
    "return callback(x[0]);": "the function that it reaches is unknown",
}
FOREIGN = """extern "C" { double embed(double), peek(), *scratch, **slot, g, (*callback)(double);
    double* next(double*) __attribute__((pure)); void borrow(double**), __kmpc_barrier(void*, int);
    int MPI_Allreduce(void*, void*, int), cudaDeviceSynchronize(); }
namespace ns { double hidden(const double*); }
"""


@pytest.fixture(scope="module")
def refused():
    source = FOREIGN + "".join(f"PROGRAM(f{i}) {{ {body} }}\n" for i, body in enumerate(REFUSED))
    return translated(source, keep=["scratch", "slot", "g", "callback"])


@pytest.mark.parametrize("mode", FIRST)
@pytest.mark.parametrize("index", range(len(REFUSED)))
def test_what_has_no_derivative_is_refused_with_its_line(index, mode, refused, tmp_path):
    message = list(REFUSED.values())[index]
    with pytest.raises(NotDifferentiableError, match=rf"(?s)^case.cpp:{5 + index}:.*({message}).*\nfix: "):
        build(refused, [f"f{index}"], [mode], tmp_path)


RULES = """
struct Two { double a, b; };
struct Taped { void* tape; double value; };
extern "C" {
double cube(double y, int k) __attribute__((weak));
double cube(double y, int k) { return y * y * y * k; }
Two cube_forward(double y, double dy, int k) { return {cube(y, k), 10 * dy}; }
Taped cube_augmented(double y, int k) { return {new double(20), cube(y, k)}; }
double cube_gradient(double y, int k, double bar, double* tape) { bar *= *tape; delete tape; return bar; }

__attribute__((weak)) void twice(const double* in, double* out) { *out = 2 * *in; }
void twice_forward(const double* in, const double* din, double* out, double* dout) {
    twice(in, out);
    *dout = 30 * *din;
}
void* twice_augmented(const double* in, double*, double* out, double*) { twice(in, out); return 0; }
void twice_gradient(const double*, double* din, double*, double* dout, void*) {
    *din += 40 * *dout;
    *dout = 0;
}

__attribute__((weak)) double frozen(double y) { return y; }
}
static const double constant = 1;
PROGRAM(ruled) {
    double s = frozen(x[2]) * x[2];
    for (int i = 0; i < n; ++i) { double t; twice(x + 1, &t); s += cube(x[0], i) + t; }
    return s;
}
PROGRAM(unshadowed) { twice(&constant, x); return x[0]; }
"""


def test_the_users_rules_replace_ours(tmp_path):
    rules = {f: CustomRule(f"{f}_forward", f"{f}_augmented", f"{f}_gradient") for f in ("cube", "twice")}
    module = translated(RULES, keep=["frozen", *rules, *(name for rule in rules.values() for name in rule)])
    module.custom, module.inactive = rules, {"frozen"}
    library = build(module, ["ruled"], FIRST, tmp_path)
    assert list(gradient(library, "ruled", "forward", (1, 2, 5))) == [30, 90, 5]
    assert list(gradient(library, "ruled", "reverse", (1, 2, 5))) == [60, 120, 5]
    assert call(library, "ruled reverse", np.array([1.0, 2, 5]), 3, np.zeros(3), 1.0) == 25 + 3 + 12
    for mode in FIRST:
        with pytest.raises(NotDifferentiableError, match="shadow of an argument that is constant"):
            differentiate(module, "unshadowed", mode)
