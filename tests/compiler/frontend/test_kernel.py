"""Kernels: what compiles, what it becomes, and what a mistake is told."""

import struct

import pytest

from libdescriptor.compiler.frontend.expose import UNSET
from libdescriptor.compiler.frontend.kernel import kernel_llvm
from libdescriptor.compiler.frontend.translate import translate
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import F64, I32, Location, number
from libdescriptor.compiler.ir.verify import verify
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.errors import CompileError, MissingDependencyError

ENERGY = "double energy(int n, const double* r, const int* species, int center, const double* p)"
PREPARE = "void prepare(const double* p, double* derived) { derived[0] = p[0]; }"


def kernel(body):
    return f'extern "C" {ENERGY} {{ {body} }}\n'


def build(text, name="mine.cpp", include=None, **fields):
    llvm = kernel_llvm(KernelSource(name, text, "energy", 2, 1, 5, **fields), include)
    module = translate(llvm, ["energy", "prepare", "derived_size"])
    for function in module.functions.values():
        verify(function)
    return module


def named(module, *names):
    return [op for op in module.functions["energy"].body.walk() if op.name in names]


def test_shapes_macros_and_headers_are_in_reach(tmp_path):
    (tmp_path / "shipped.hpp").write_text("const int shipped = 10000;")
    headers = (("sub/a.hpp", '\ufeff#include "../../b.hpp"\r\n'), ("../b.hpp", "const int b = 100000;"))
    text = '\ufeff#include "sub/a.hpp"\n#include <shipped.hpp>\n'
    text += kernel("return LD_SPECIES + 10 * LD_OUTPUTS + 100 * LD_PARAMETERS + MORE + shipped + b;")

    module = build(text, include=tmp_path, headers=headers, macros=(("MORE", "(500 + 500)"),))

    assert number(module.functions["energy"].body.yields[0]) == 111512


@pytest.mark.parametrize("spelling", ['extern "C" const int', "constexpr int"])
def test_prepare_and_its_size_are_kept(spelling):
    module = build(kernel("return 0;") + f'extern "C" {PREPARE} {spelling} derived_size = 7;')

    assert module.globals["derived_size"].data == struct.pack("i", 7)
    assert module.functions["prepare"].distinct == {0, 1}
    assert module.functions["energy"].distinct == {1, 2, 4}


def test_a_users_kernel_is_inlined_whole_with_its_own_lines():
    name = 'my "é" folder/mine.cpp'
    module = build(
        """#include <algorithm>
        #include <cmath>
        #include <complex>
        #include <stdexcept>
        #include <vector>
        struct Bond { double r; int kind; };
        __attribute__((noinline)) static double decay(double r) { return std::exp(-r); }
        """
        + kernel("""
            std::vector<Bond> a(n);
            std::vector<double> d(n);
            int m = 0;
            for (int j = 0; j < n; ++j) {
                if (r[j] == 0) throw std::runtime_error("atoms overlap");
                if (r[j] < p[0]) a[m++] = {r[j], species[j]};
                d[j] = std::real(std::complex<double>(r[j], 1) / std::complex<double>(p[0], r[j]));
            }
            std::sort(d.begin(), d.end());
            double e = d.at(0);
            for (const Bond& b : a) e += decay(b.r);
            return e;"""),
        name,
    )

    assert list(module.functions) == ["energy"]
    failures = {op.attrs["message"]: op.location.line for op in named(module, "fail")}
    assert failures["throws std::runtime_error: atoms overlap"] == 13
    assert failures["throws std::out_of_range: vector"] == 18
    failing = [b for b in module.functions["energy"].body.blocks() if b.ops and b.ops[-1].name == "fail"]
    calls = {op for op in named(module, "call", "opaque") if not op.args[0].name.startswith(UNSET)}
    assert {op for block in failing for op in block.ops} >= calls
    assert [op.location[:2] for op in named(module, "exp")] == [(name, 7)]
    assert {op.location.file for op in module.functions["energy"].body.walk()} == {name}
    assert [op.attrs["space"] for op in named(module, "alloc")] == ["heap", "heap"]


def test_only_short_or_marked_loops_are_unrolled():
    def loops(body):
        module = build(kernel(f"double e = 0, t[3];\n{body}\nreturn e;"))
        assert not named(module, "alloc")
        return len(named(module, *ops.LOOPS)), len(named(module, "exp"))

    term = "e += __builtin_exp(r[j]);"
    assert loops("for (int c = 0; c < 3; ++c) t[c] = r[c]; for (int c = 0; c < 3; ++c) e += t[2 - c];") == (
        0,
        0,
    )
    assert loops(f"for (int j = 0; j < 24; ++j) {term}") == (1, 1)
    assert loops(f"#pragma unroll\nfor (int j = 0; j < 24; ++j) {term}") == (0, 24)
    assert loops(f"#pragma unroll 4\nfor (int j = 0; j < n; ++j) {term}") == (1, 1)
    assert loops(f"#pragma unroll\nfor (int j = 0; j < n; ++j) {term}") == (1, 1)
    assert loops(f"for (int j = 0; j < n; ++j) {{ if (j == 0) e += p[1]; {term} }}") == (1, 1)


def test_scratch_is_allocated_in_the_loop_that_declares_it():
    module = build(
        "struct Bond { double r; int kind; };"
        + kernel("""
            double e = 0, outer[50];
            for (int j = 0; j < n; ++j) {
                Bond fixed[40];
                double sized[n];
                for (int k = 0; k < n; ++k) fixed[k] = {sized[k] = outer[k] = r[k] * j, k};
                e += fixed[species[j]].r + sized[center] + fixed[center].kind;
            }
            return e + outer[center];""")
    )

    (body,) = named(module, "for")[0].blocks
    inside = [op for op in body.walk() if op.name == "alloc"]
    assert [number(op.args[0]) for op in named(module, "alloc")] == [400, 640, None]
    assert [number(op.args[0]) for op in inside] == [640, None]
    assert [op.attrs["space"] for op in inside] == ["stack", "stack"]
    assert inside[0].attrs["layout"] == ((0, F64, 16, 40), (8, I32, 16, 40))


def test_computed_constants_are_folded():
    module = build(
        "#include <cmath>\nconst double outer = std::sqrt(4.0);\n"
        + kernel("static const double inner = std::sqrt(9.0); return outer * inner;")
    )

    assert number(module.functions["energy"].body.yields[0]) == 6
    assert not module.globals


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n" + kernel("return oops;"), r"mine\.cpp:2:\d+: error: .*'oops'"),
        ('#include "bad.hpp"', r"bad\.hpp:2:\d+: error"),
        ('#include "absent.hpp"', r"mine\.cpp:1:\d+: .*'absent\.hpp' file not found"),
        (kernel("if (n) return 1;"), r"mine\.cpp:1:\d+: error: non-void function"),
        ("", "mine.cpp: there is no function 'energy'"),
        (f"\n{ENERGY} {{ return 0; }}", "mine.cpp:2: 'energy' is not extern \"C\""),
        (kernel("return 0;") + PREPARE, "mine.cpp:2: 'prepare' is not extern \"C\""),
        ('extern "C" double energy(int n) { return n; }', "mine.cpp:1: 'energy' has the wrong arguments"),
        (kernel("return 0;").replace("double energy", "float energy"), "wrong arguments or result"),
        (kernel("return r[0];").replace("double* r", "float* r"), "wrong arguments or result"),
        (
            "double f(); double table[] = {f(), 2};" + kernel("return table[n];"),
            "'table' is initialised at run",
        ),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(CompileError, match=message) as caught:
        build(text, headers=(("bad.hpp", "\nint x = ;"),))

    assert "libdescriptor-" not in str(caught.value)


def test_an_absolute_name_is_kept_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = str(tmp_path.parent / "other" / "mine.cpp")

    assert build(kernel("return 0;"), name).functions["energy"].location == Location(name, 1)


def test_no_home_folder_is_needed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)

    assert "energy" in build(kernel("return 0;")).functions
    assert not list(tmp_path.iterdir())


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBDESCRIPTOR_CLANG", str(tmp_path / "clang"))

    with pytest.raises(MissingDependencyError, match="LIBDESCRIPTOR_CLANG"):
        build(kernel("return 0;"))
