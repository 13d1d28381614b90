"""A kernel's mistakes stop it, with the line at fault, and code that only looks like one runs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from libdescriptor.compiler.autodiff import shortcuts
from libdescriptor.compiler.backend.target import host_target
from libdescriptor.compiler.ir.build import emit, into
from libdescriptor.compiler.ir.nodes import I1, Value
from libdescriptor.compiler.ir.symbols import SYSTEM_HEADERS
from libdescriptor.compiler.kernels import pipeline
from libdescriptor.compiler.kernels.code import compile_kernel
from libdescriptor.compiler.kernels.safety.ranges import conjuncts
from tests.compiler.kernels.gangs import (
    PARAMETERS,
    Failed,
    neighbourhoods,
    reference,
    request,
    run,
    slope,
    source,
)

ATOMS = neighbourhoods()
FORCES = ["out", "r_bar"]
OUTSIDE, UNSET = "(past the end|before the start|outside|out.of.bounds)", "never set"
DEAD = "after it was freed"
EACH = "for (int j = 0; j < n; ++j)"

# Each fault is on line 2.
FAULTS = {
    "one past n": (
        "ENERGY { double e = 0; for (int j = 0; j <= n; ++j)\n e += r[3 * j]; return e; }",
        "of 'r'",
    ),
    "before r": (
        f"ENERGY {{ double e = 0; {EACH}\n e += r[3 * j - 1]; return e; }}",
        "before the start of 'r'",
    ),
    "no neighbours": ("ENERGY {\n return r[0]; }", "past the end of 'r'"),
    "species": (f"ENERGY {{ double e = 0; {EACH}\n e += r[j] * species[j + 1]; return e; }}", "of 'species'"),
    "our helper": (
        '#include "kernel.hpp"\nENERGY { return ld::norm(ld::neighbor(r, n)); }',
        "past the end of 'r'",
    ),
    "table": (f"ENERGY {{ double e = 0; {EACH}\n e += p[int(9 * r[j] * r[j])]; return e; }}", "'parameters'"),
    "histogram": (f"DESCRIBE {{ {EACH}\n out[int(r[j] + 2) + 1] += r[j]; }}", "'out', whose length is 3"),
    "fixed scratch": (
        f"ENERGY {{ double d[6], e = 0; {EACH}\n d[j] = r[j];\n {EACH} e += d[j] * d[j / 2]; return e; }}",
        OUTSIDE,
    ),
    "variable length": (
        f"ENERGY {{ double d[n], e = 0, *at = d; {EACH} d[j] = r[j]; {EACH}\n e += at[j + 1]; return e; }}",
        OUTSIDE,
    ),
    "unrolled": (
        "ENERGY { double v[3]; for (int c = 0; c <= 3; ++c)\n v[c] = p[c];\n return v[0] * v[1] * v[2]; }",
        OUTSIDE,
    ),
    "unrolled helper": (
        "static void copy(double* a, const double* b) { for (int c = 0; c <= 3; ++c)\n a[c] = b[c]; }\n"
        "ENERGY { double v[3]; copy(v, p); return v[0] * v[1] * v[2]; }",
        OUTSIDE,
    ),
    "constant table": (
        "static const double T[] = {1, 2, 3}; static double at(const double* t, int i) {\n return t[i]; }\n"
        "ENERGY { return at(T, 3) * p[0]; }",
        OUTSIDE,
    ),
    "field of a struct": (
        "struct P { double a[2], b[4]; }; ENERGY {\n return ((const P*)p)->a[center + 1]; }",
        OUTSIDE,
    ),
    "std::array": ("ENERGY { std::array<double, 3> v{p[0], p[1], p[2]};\n return v[n]; }", OUTSIDE),
    "vector": (
        f"ENERGY {{ std::vector<double> v; v.reserve(99); {EACH} v.push_back(r[j]);\n return v[n]; }}",
        OUTSIDE,
    ),
    "empty vector": ("ENERGY { std::vector<double> v(n, 1.0);\n return v.back() * p[0]; }", "empty vector"),
    "iterator": (
        f"ENERGY {{ std::vector<double> v; v.reserve(9); {EACH} v.push_back(r[j]);\n return *v.end(); }}",
        UNSET,
    ),
    "heap": (
        f"ENERGY {{ double* v = new double[n]; {EACH}\n v[j + 1] = r[j];\n return n > 1 ? v[1] : 0; }}",
        OUTSIDE,
    ),
    "rows": (
        "ENERGY { std::vector<std::vector<double>> v(n + 1, std::vector<double>(n + 1, p[0]));\n"
        " return v[n].data()[n + 1]; }",
        OUTSIDE,
    ),
    "copy": ("ENERGY { double v[30] = {};\n std::memcpy(v, r, 32 * n);\n return v[n]; }", "'r'"),
    "recursion": (
        "static double f(const double* x, int k) { return k < 0 ? 0 : std::sin(f(x, k - 1)) * f(x, k - 2) +\n"
        " x[k]; }\nENERGY { return f(r, 3 * n); }",
        OUTSIDE,
    ),
    "address from a number": ("ENERGY {\n return p[0] * *(int*)(4096L * (n + 1)); }", OUTSIDE),
    "wrapping index": (f"ENERGY {{ double e = 0; {EACH}\n e += r[j * 1431655766]; return e; }}", OUTSIDE),
    "one branch": (
        f"ENERGY {{ double e = 0; {EACH} {{ double f; if (r[j] < 0) f = 1; else if (r[j] < 1) f = r[j];\n"
        " e += f * r[j]; }\n return e; }",
        UNSET,
    ),
    "unset index": (f"ENERGY {{ int k; {EACH} if (r[j] > 1) k = j;\n return p[k % 2]; }}", UNSET),
    "unset flag": (
        f"ENERGY {{ bool far; {EACH} if (r[j] > 1) far = r[j] > 1.2;\n return far ? p[0] : 0; }}",
        UNSET,
    ),
    "unset sums": (
        f"ENERGY {{ double s[2]; {EACH}\n s[species[j]] += r[j];\n return n ? s[0] : 0; }}",
        UNSET,
    ),
    "skipped entries": (
        f"ENERGY {{ double d[n], e = 0; {EACH} if (r[j] > 0) d[j] = r[j]; {EACH}\n"
        " e += d[j] * r[j];\n return e; }",
        UNSET,
    ),
    "unset field": (
        f"ENERGY {{ struct {{ double x, y; }} d[n]; double e = 0; {EACH} d[j].x = r[j]; {EACH}\n"
        " e += d[j].x * d[j].y;\n return e; }",
        UNSET,
    ),
    "unset heap": ("ENERGY { double* v = new double[2]; v[0] = p[0];\n return v[0] * v[1]; }", UNSET),
    "unset copied": (
        f"ENERGY {{ double a[n], b[n], e = 0; {EACH} if (j) a[j] = r[j]; {EACH} b[j] = a[n - 1 - j]; {EACH}\n"
        " e += b[j] * r[j];\n return e; }",
        UNSET,
    ),
    "unset output": (
        f"DESCRIBE {{ double v[3]; {EACH} v[j % 3] = r[j];\n std::memcpy(out, v, 24); }}",
        UNSET,
    ),
    "unset counts": (
        f"ENERGY {{ int c[2]; {EACH}\n ++c[species[j]];\n return n ? p[0] * c[0] : 0; }}",
        UNSET,
    ),
    "unset pointer": (f"ENERGY {{ const double* x; {EACH} if (r[j] > 9) x = r + j;\n return *x; }}", UNSET),
    "last field": (
        f"struct A {{ double w, x[2]; }}; ENERGY {{ A a[n + 1]; {EACH}"
        " a[j] = a[j + 1] = {r[j], {1, 2}};\n"
        " return n ? a[0].x[1 + species[0]] * a[0].x[2 - species[0]] : 0; }",
        OUTSIDE,
    ),
    "reference into a growing vector": (
        "ENERGY { std::vector<double> v{1}; double& sum = v[0]; for (int j = 0; j < 3 * n; ++j) {"
        " v.push_back(r[j]);\n sum = r[j]; }\n return v[0] * v[n]; }",
        DEAD,
    ),
    "deleted": (
        f"ENERGY {{ double *v = new double[n], e = 0; {EACH} v[j] = r[j]; delete[] v; {EACH}\n"
        " e += v[j];\n return e; }",
        DEAD,
    ),
    "last iteration's vector": (
        f"ENERGY {{ double e = 0, *last = 0; {EACH} {{ std::vector<double> t(n, r[j]); if (last)\n"
        " e += last[j] * t[0];\n last = t.data(); } return e; }",
        DEAD,
    ),
    "returned array": (
        "static double* f(const double* p) { double u[40], *at = u; for (int c = 0; c < 40; ++c)"
        " u[c] = c * p[0]; return at; } ENERGY { double* u = f(p);\n return u[n]; }",
        DEAD,
    ),
    "returned short array": (
        "static double* f(const double* p) { double u[3], *at = u; for (int c = 0; c < 3; ++c)"
        " u[c] = p[c]; return at; } ENERGY { double* u = f(p);\n return u[1] * p[0]; }",
        UNSET,
    ),
    "a sum of choices": (
        "ENERGY { double e = 0; int m = 0; if (n) for (int j = 0; j < 40; ++j) { int s = r[j % n] > 0;\n"
        " e += p[m * (1 - s)];\n m += s; } return e; }",
        "'parameters'",
    ),
    "endless recursion": (
        "static double f(int l, double x) { return l == 0 ? x :\n f(l - 2, x) + std::sin(f(l - 4, x)); }\n"
        "ENERGY { return f(2 * n + 1, p[0]); }",
        "recurses",
    ),
    "no way out": (
        "ENERGY { double e = 0; int j = 0;\n while (j < n) e += r[j];\n return e; }",
        "never leaves",
    ),
    "overflow": ("ENERGY {\n return p[0] * ((-2147483647 - (n == 7)) / (n - 8)); }", "most negative"),
}

SOUND = {
    "nearest": f"""ENERGY {{ double best; int k; {EACH} if (j == 0 || r[3 * j] < best) best = r[3 * j], k = j;
        return n ? best * r[3 * k + 1] : 0; }}""",
    "marked entries": f"""ENERGY {{ double d[n], e = 0; bool has[n];
        {EACH} {{ has[j] = r[j] > 0; if (has[j]) d[j] = std::sqrt(r[j]); }}
        {EACH} for (int k = 0; k < j; ++k) e += has[j] && has[k] && d[j] > d[k] ? d[j] * d[k] : 0;
        return e; }}""",
    "half-filled records": f"""struct B {{ char kind; double x, spare; int j; }};
        ENERGY {{ std::vector<B> v; {EACH} {{ B b; b.kind = 126; b.x = r[j]; b.j = j; v.push_back(b); }}
        std::sort(v.begin(), v.end(), [](B a, B b) {{ return a.x < b.x; }});
        double e = 0; for (B b : v) e = 0.5 * e + b.kind * b.x * r[3 * b.j]; return e; }}""",
    "half-filled result": f"""struct R {{ float a; int k; bool ok; }};
        static R g(double x) {{ R y; y.ok = x > 0; if (y.ok) y.k = 1 + int(x), y.a = 2; return y; }}
        ENERGY {{ R v[n]; double e = 0; {EACH} v[j] = g(r[j]);
        {EACH} {{ R y = v[n - 1 - j]; if (y.ok) e += y.a * y.k * r[j]; }} return e; }}""",
    "bit fields": f"""ENERGY {{ struct {{ unsigned a : 3, b : 9; }} f[n]; double e = 0;
        {EACH} f[j].a = j; {EACH} e += f[n - 1 - j].a * r[j]; return e; }}""",
    "guarded reach": f"""ENERGY {{ double e = 0; {EACH} {{ if (j + 1 < n) e += r[3 * j + 3] * r[j];
        if (r[j] * r[j] < 0.6) e += p[int(10 * r[j] * r[j])] * r[j]; }} return e; }}""",
    "one past the end": """ENERGY { double e = 0;
        for (const double* x = r + 3 * n; x != r;) e = 0.5 * e + *--x; return e * e; }""",
    "rows": f"""ENERGY {{ std::vector<std::vector<double>> v(2);
        {EACH} v[species[j]].push_back(r[j]);
        double e = 0; for (auto& row : v) for (double x : row) e += x * x * row.size(); return e; }}""",
    "table of tables": f"""static const double A[] = {{1, 2}}, B[] = {{3, 4, 5}}, *const T[] = {{A, B}};
        ENERGY {{ double e = 0; {EACH} e += T[species[j]][1 + species[j]] * r[j] * r[j]; return e; }}""",
    "by value": """struct V { double x[5]; };
        static double f(V v, int k) { v.x[k % 5] *= v.x[1];
            return k ? f(v, k - 1) * f(v, k / 3) + v.x[0] : 1; }
        ENERGY { V v{{p[0], n ? r[0] : 0, 1, 1, 1}}; return f(v, n % 4) + v.x[0]; }""",
    "counting from one": """static double f(const double* a, int m) {
            double s = 0; for (int i = 1; i <= m; ++i) s += a[i] * a[i]; return s; }
        ENERGY { double v[3] = {p[0], n ? r[0] : 0, 1}; return f(v - 1, 3) * f(v - 1, n % 4); }""",
    "replaced vectors": f"""ENERGY {{ std::vector<double> a(r, r + n); double e = 0;
        for (int k = 0; k < n; ++k) {{ std::vector<double> b; {EACH} b.push_back(a[j] * r[k]); a = b;
            b.push_back(1); a.swap(b); e += a[k]; }} return e; }}""",
    "variables that start again": f"""static void f(double** x, int k) {{
            if (k) f(x, k - 1), **x *= **x, f(x, k / 4); }}
        ENERGY {{ double e = 0; {EACH} {{ double v = r[j] / 2, *at = &v; f(&at, j % 3);
            if (v > 0.6) break; e += v; }}
        return e; }}""",
    "aligned by hand": f"""ENERGY {{ char raw[8 * n + 64];
        double* d = (double*)(((long)raw + 31) & -32L), e = 0;
        {EACH} d[j] = r[j]; {EACH} e += d[j] * d[n - 1 - j]; return e; }}""",
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_mistake_stops_the_kernel_at_its_line(name):
    text, message = FAULTS[name]
    with pytest.raises(Failed, match=rf"^case.cpp:2\b.*{message}"):
        run(source(text), ATOMS, FORCES)


@pytest.mark.parametrize("name", ["one past n", "histogram", "one branch"])
@pytest.mark.parametrize("wants", [["out"], ["r_bar", "parameters_bar"], ["out_dot"]], ids=str)
def test_every_mode_checks(name, wants):
    given = {"r_dot": [r for r, _ in ATOMS]} if "out_dot" in wants else {}
    with pytest.raises(Failed, match=rf"^case.cpp:2\b.*{FAULTS[name][1]}"):
        run(source(FAULTS[name][0]), ATOMS, wants, given)


@pytest.mark.parametrize("name", SOUND)
def test_sound_code_runs_as_gcc_has_it(name, tmp_path):
    kernel = source(SOUND[name])
    values, found = reference(kernel, tmp_path), run(kernel, ATOMS, FORCES)
    for (r, species), out, gradient in zip(ATOMS, found["out"], found["r_bar"], strict=True):
        assert out == pytest.approx(values(r, species, PARAMETERS), rel=1e-12)
        v = np.random.default_rng(1).normal(size=r.shape)
        expected = slope(lambda h: values(r + h * v, species, PARAMETERS), 1e-6)  # noqa: B023
        assert np.sum(gradient * v) == pytest.approx(expected[0], rel=1e-6, abs=1e-6)


def test_what_loops_prove_is_not_tested():
    kernel = source(
        f"""static const int FIRST[] = {{0, 1, 4}}, WHICH[] = {{3, 0, 2, 1}};
        DESCRIBE {{ double d[n], s[4] = {{}}; int m = 0;
        {EACH} if (r[3 * j] > 0) d[m++] = r[3 * j + 2] * p[2 * center + species[j]];
        for (int j = 0; j < m; ++j) for (int k = j + 1; k < m; ++k) s[(j + k) % 4] += d[j] * d[k];
        for (int t = FIRST[center]; t < FIRST[center + 1]; ++t) out[t - center] += s[WHICH[t]]; }}"""
    )
    assert [x for x in compile_kernel(kernel, request(FORCES)).info.kinds if x != "endless"] == []


def test_a_condition_that_many_paths_lead_to_is_visited_once():
    a, b = Value(I1), Value(I1)
    condition = a
    with into([]):
        for _ in range(20):
            left, right = (emit("and", [condition, x], I1) for x in (a, b))
            condition = emit("and", [left, right], I1)
    assert conjuncts(condition, True) == [(a, True), (b, True)]


def test_a_sort_of_pairs_has_no_shortcut_to_try(monkeypatch):
    """Trials of its many ties would take minutes to compile."""
    monkeypatch.setattr(shortcuts, "_Rewriter", lambda *_: pytest.fail("a tie was taken for a shortcut"))
    text = f"""#include <utility>
        ENERGY {{ std::pair<double, int> v[n + 1]; {EACH} v[j] = {{r[j], species[j]}};
        {EACH} for (int k = j; k && v[k] < v[k - 1]; --k) std::swap(v[k], v[k - 1]);
        return v[0].first * v[n / 2].first; }}"""
    pipeline.build(source(text), request(FORCES), host_target(), lambda *_: None)


@pytest.mark.skipif(not Path("/usr/include/eigen3").is_dir(), reason="apt install libeigen3-dev")
def test_installed_headers_serve_only_a_source_that_carries_none():
    header = "eigen3/Eigen/src/Core/util/Macros.h"
    bare = source(f"#include <{header}>\nENERGY {{ return EIGEN_WORLD_VERSION; }}")
    carrying = replace(bare, headers=((SYSTEM_HEADERS + header, "#define EIGEN_WORLD_VERSION 77\n"),))
    assert [run(kernel, ATOMS, ["out"])["out"][0][0] for kernel in (bare, carrying)] == [3, 77]
