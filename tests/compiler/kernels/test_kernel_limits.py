"""What a kernel may not do, what keeps it from being widened, and what `explain` says."""

import numpy as np
import pytest

from libdescriptor.compiler.backend.target import host_target
from libdescriptor.compiler.kernels.code import compile_kernel
from libdescriptor.errors import CompileError, NotDifferentiableError
from tests.compiler.kernels.gangs import PARAMETERS, Failed, neighbourhoods, request, run, source

FORCES = request(["out", "r_bar"])
ATOMS = neighbourhoods()


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (
            'extern "C" double embed(double);\nENERGY { return embed(r[0]); }',
            NotDifferentiableError,
            r"(?s)case.cpp:2:\d+: cannot differentiate 'embed'.*fix: define",
        ),
        (
            'ENERGY { double x = r[0];\n asm("" : "+r"(x)); return x; }',
            NotDifferentiableError,
            r"case.cpp:2:\d+: cannot differentiate inline assembly",
        ),
        (
            "ENERGY { long bits; std::memcpy(&bits, r, 8); bits = 0x5fe6eb50c7b537a9 - (bits >> 1);\n"
            " double y; std::memcpy(&y, &bits, 8); return y; }",
            NotDifferentiableError,
            r"case.cpp:\d:\d+: cannot differentiate integer arithmetic on the bits",
        ),
        (
            "static double scratch[99];\nENERGY { scratch[n] = r[0]; return scratch[center]; }",
            CompileError,
            r"case.cpp:2:\d+: a kernel can't use '.*scratch'",
        ),
        (
            "ENERGY {\n const_cast<double*>(p)[n] = 1; return r[0]; }",
            CompileError,
            r"case.cpp:2:\d+: this writes to the input 'parameters'",
        ),
        (
            "ENERGY { double e;\n for (int j = 0; j < n; ++j) e += r[j]; return e; }",
            CompileError,
            r"case.cpp:2:\d+: error: variable 'e' is uninitialized",
        ),
        (
            "ENERGY { static int calls;\n return r[0] * ++calls; }",
            CompileError,
            r"case.cpp:2:\d+: a kernel can't use 'calls'",
        ),
        (
            "#include <cstdio>\n#include <cstdlib>\n"
            'ENERGY { char s[40]; snprintf(s, 40, "%g", r[0]); return atof(s); }',
            NotDifferentiableError,
            r"case.cpp:3:\d+: a number that is read from text",
        ),
    ],
    ids=["no body", "assembly", "bit trick", "static", "writes its input", "garbage", "counter", "text"],
)
def test_refusals_name_the_line(text, error, message):
    with pytest.raises(error, match=message):
        compile_kernel(source(text), FORCES)


def test_only_a_live_lane_can_throw():
    kernel = source('ENERGY { if (n == 0 || n > 6)\n throw std::domain_error("odd count"); return r[0]; }')
    fine = neighbourhoods([1, 6, 2])
    assert np.ravel(run(kernel, fine, FORCES.writes)["out"]).tolist() == [r[0, 0] for r, _ in fine]
    with pytest.raises(Failed, match=r"case.cpp:2.*domain_error: odd count"):
        run(kernel, neighbourhoods([1, 7, 2]), FORCES.writes)


def test_running_off_the_parameters_or_the_output_is_an_error():
    kernel = source(
        "DESCRIBE { for (int j = 0; j < n; ++j) {\n out[0] += p[5 + species[j]] * r[3 * j];\n"
        " if (n == 2) out[3] = r[j]; } }"
    )

    def atom(*species):
        return [(np.ones((len(species), 3)), np.array(species, np.int32))]

    assert run(kernel, atom(0), ["out"])["out"][0].tolist() == [PARAMETERS[5], 0, 0]
    with pytest.raises(Failed, match=r"case.cpp:2.*reads past the end of 'parameters', whose length is 6"):
        run(kernel, atom(1), ["out"])
    with pytest.raises(Failed, match=r"case.cpp:3.*writes past the end of 'out', whose length is 3"):
        run(kernel, atom(0, 0), ["out"])


def test_integer_division_by_zero_is_an_error():
    kernel = source("ENERGY {\n return p[0] * (7 / n); }")
    assert np.ravel(run(kernel, neighbourhoods([2, 7]), ["out"])["out"]).tolist() == [3 * 0.7, 0.7]
    with pytest.raises(Failed, match=r"case.cpp:2.*divides an integer by zero"):
        run(kernel, neighbourhoods([2, 0]), ["out"])


def test_printing_happens_once_an_atom(capfd):
    kernel = source(
        "#include <cstdio>\nENERGY { double e = 0; for (int j = 0; j < n; ++j) e += r[j];\n"
        ' std::fprintf(stderr, "n=%d ", n); return e * e; }'
    )
    run(kernel, neighbourhoods([2, 3]), FORCES.writes)
    assert capfd.readouterr().err == "n=2 n=3 "


def test_endless_recursion_is_an_error():
    kernel = source(
        "static double f(int k, double x) { return k == 0 ? x : std::sin(f(k - 2, x)); }\n"
        "ENERGY { if (n == 5) throw 0; return f(n, r[0]); }"
    )
    with pytest.raises(Failed, match="recurses too deeply"):
        run(kernel, neighbourhoods([3]), FORCES.writes)
    atoms = neighbourhoods([2])
    assert run(kernel, atoms, FORCES.writes)["out"][0] == pytest.approx(np.sin(atoms[0][0][0, 0]), rel=1e-14)


def test_code_that_cannot_be_widened_runs_at_width_one_and_says_why():
    kernel = source(
        "ENERGY { double e = 0; for (int j = 0; j < n; ++j) {\n"
        " const double* row = r[3 * j] > 0 ? p : r; e += row[j % 2] * row[j % 2 + 1] * r[3 * j]; }\n"
        " return e; }"
    )
    info = compile_kernel(kernel, FORCES).info
    assert info.width == 1
    assert "Not widened: case.cpp:2" in info.explanation
    r, _ = ATOMS[0]
    rows = [PARAMETERS if x > 0 else r.ravel() for x in r[:, 0]]
    expected = sum(row[j % 2] * row[j % 2 + 1] * r[j, 0] for j, row in enumerate(rows))
    assert run(kernel, ATOMS, FORCES.writes)["out"][0] == pytest.approx(expected, rel=1e-14)


def test_explanation_tells_the_tape_from_fused_loops():
    kernel = source(
        "ENERGY { double g[n], e = 0;\n"
        " for (int j = 0; j < n; ++j) g[j] = r[3 * j + 1] * std::exp(r[3 * j]);\n"
        " for (int j = 0; j < n; ++j) for (int k = 0; k < j; ++k) e += std::sin(g[j] * g[k]);\n"
        " return e; }"
    )
    text = compile_kernel(kernel, FORCES, host_target().with_width(4)).info.explanation
    assert "Lane width: 4" in text
    assert "need no tape:\n  case.cpp:3: loop x2\n" in text
    assert "stores, per iteration:\n  case.cpp:2: exp\n" in text


def test_zero_adjoints_stay_zero_in_wide_code():
    """Each term's slope is infinite or NaN somewhere that doesn't matter."""
    kernel = source(
        "ENERGY { double s[n], e = r[0] + 0 * std::sqrt(r[0]) + std::pow(r[1], p[2]) + std::fabs(r[2]);\n"
        " for (int j = 0; j < n; ++j) s[j] = r[3 * j + 1] * std::log(r[3 * j]);\n"
        " for (int j = 0; j < n; ++j) if (r[3 * j] > 0) e += s[j];\n"
        " return e + std::fmin(r[3], r[3]); }"
    )
    atoms = [(np.array([[0.0, 0, 0], [-1, 2, 0], [2, 3, 0]]), np.zeros(3, np.int32))] * 3
    found = run(kernel, atoms, ["r_bar", "parameters_bar"])
    np.testing.assert_allclose(found["r_bar"][2], [[1, 0, 0], [1, 0, 0], [1.5, np.log(2), 0]], rtol=1e-15)
    assert found["parameters_bar"].tolist() == [0] * 6


def test_a_sum_that_is_rounded_on_purpose_stays_rounded():
    kernel = source(
        "ENERGY { double e = 0; for (int j = 0; j < n; ++j) e += 9 * r[3 * j];\n"
        " return (e + 0x1.8p52) - 0x1.8p52; }"
    )
    expected = [np.rint(9 * r[:, 0].sum()) for r, _ in ATOMS]
    assert np.ravel(run(kernel, ATOMS, ["out"])["out"]).tolist() == expected
