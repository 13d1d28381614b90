"""General programs mean the same after a trip through the structured IR."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from libdescriptor.compiler.frontend.clang import compile_text
from libdescriptor.compiler.frontend.optimise import optimise
from libdescriptor.compiler.frontend.translate import translate
from libdescriptor.compiler.ir.nodes import F64, I32, PTR, Field
from libdescriptor.errors import CompileError

PROGRAMS = Path(__file__).with_name("programs.cpp").read_text()
CASES = re.findall(r"^CASE\((\w+)\)", PROGRAMS, re.MULTILINE)
POINTS = np.random.default_rng(0).uniform(-2, 2, size=(16, 16))


@pytest.fixture(scope="module")
def programs(round_trip):
    return round_trip(PROGRAMS, CASES)


def check(trip, name):
    # The two compilers may call different but equally good library routines, as for a complex quotient.
    tolerance = 1e-6 if "float" in name else 1e-13
    for n, x in enumerate(POINTS):
        np.testing.assert_allclose(trip.ours(name, n, x), trip.theirs(name, n, x), tolerance, equal_nan=False)


def operations(function, *names):
    return [op for op in function.body.walk() if op.name in names]


@pytest.mark.parametrize("name", CASES)
def test_matches_gcc(programs, name):
    check(programs, name)


@pytest.mark.parametrize("name", ["cmath_in_double", "cmath_in_float", "complex_numbers"])
def test_maths_leaves_no_foreign_call(programs, name):
    called, pending = set(), [name]
    while pending:
        function = programs.module.functions[pending.pop()]
        assert not operations(function, "opaque")
        fresh = {op.args[0].name for op in operations(function, "call")} - called
        called |= fresh
        pending += fresh & programs.module.functions.keys()

    assert called <= programs.module.functions.keys()


def test_allocators_are_recognised(programs):
    heap = programs.module.functions["heap"]

    assert [op.args[0].name for op in operations(heap, "call")] == ["realloc"]
    allocators = [op.attrs["via"] for op in operations(heap, "alloc") if op.attrs["space"] == "heap"]
    assert allocators == ["malloc", "aligned_alloc", "aligned_alloc"]
    assert len(operations(heap, "free")) == 3


def test_only_what_the_roots_reach_is_translated():
    text = compile_text(
        """struct Mixed { double a; int n; double* p; };
        double unused(double x) { return x; }
        static double inner(double x) { return -x; }
        double (*table[])(double) = {0, inner};
        double read(const double*) __attribute__((pure));
        double f(struct Mixed* to, struct Mixed* from, int i) {
            *to = *from; return table[i](read(to->p)); }""",
        "case.c",
        language="c",
    )

    module = translate(optimise(text), ["f", "absent"])

    assert list(module.functions) == ["f", "inner"]
    assert module.globals["table"].pointers == {8: ("inner", 0)}
    (copy,) = operations(module.functions["f"], "memcpy")
    assert copy.attrs["layout"] == (Field(0, F64), Field(8, I32), Field(16, PTR))
    assert [op.attrs.get("effects") for op in operations(module.functions["f"], "call")] == ["reads", None]


def test_modules_are_linked_and_optimised_even_from_o0():
    first = compile_text("double g(double); double f(double x) { return g(x); }", "a.c", ["-O0"], "c")
    second = compile_text("double g(double x) { return x * x; }", "b.c", ["-O0"], "c")

    module = translate(optimise([first, second.encode()], ["f"]), ["f"])

    assert [(op.name, op.location.file) for op in module.functions["f"].body.ops] == [("fmul", "b.c")]


def test_text_that_is_not_llvm_is_refused():
    with pytest.raises(CompileError, match="LLVM cannot read"):
        optimise("int main() {}")


def test_a_computed_goto_is_refused_only_in_a_root():
    source = """__attribute__((noinline)) int g(int n, int* out) {
        static void* to[] = {&&a, &&b, &&c}; goto *to[n]; a: ++*out; b: *out *= 2; c: return 2; }
        int f(int* out) { return g(*out, out); }"""
    text = optimise(compile_text(source, "case.c", language="c"))

    assert list(translate(text, ["f"]).functions) == ["f"]
    with pytest.raises(CompileError, match=r"case\.c:1: 'g' uses"):
        translate(text, ["g"])


@pytest.mark.slow
@pytest.mark.skipif(not Path("/usr/include/eigen3").is_dir(), reason="Eigen is not installed")
def test_eigen(round_trip):
    source = """#include <Eigen/Dense>
    extern "C" double f(int n, double* x) {
        Eigen::Map<Eigen::Matrix4d> m(x);
        Eigen::Matrix3d a = m.topLeftCorner<3, 3>();
        Eigen::MatrixXd b = Eigen::MatrixXd::Identity(4, 4) * (n + 9) + m;
        return (a * a.transpose()).determinant() + m.cwiseAbs().maxCoeff() + b.lu().solve(m.col(0)).norm();
    }"""

    check(round_trip(source, ["f"], flags=["-I/usr/include/eigen3"]), "f")


RUST = """
#[no_mangle]
pub unsafe extern "C" fn f(n: i32, x: *mut f64) -> f64 {
    let x = std::slice::from_raw_parts(x, 16);
    let mut squares = [0.0; 16];
    for (to, from) in squares.iter_mut().zip(x.iter().rev()) { *to = from.powi(2); }
    x.iter().take(n as usize).map(|v| v.sin()).sum::<f64>() + squares[n as usize % 16] + (x[0] as i32) as f64
}
#[no_mangle]
pub fn g(x: &[f64], i: usize) -> f64 {
    let mut v = vec![0.0; x.len()];
    for (j, y) in x.iter().enumerate() { v[j] = y.exp(); v.push(*y); }
    v[i]
}
"""
FORTRAN = """
function f(n, x) bind(c) result(s)
  use iso_c_binding
  integer(c_int), value :: n
  real(c_double) :: x(16), s, squares(16)
  integer :: i
  squares = x(16:1:-1)**2
  s = 0
  do i = 1, n
    s = s + sin(x(i))
  end do
  s = s + squares(n + 1) + int(x(1))
end function
"""


@pytest.mark.parametrize(
    ("compilers", "file", "source", "flags"),
    [
        (["rustc"], "f.rs", RUST, ["--emit=llvm-ir", "--crate-type=cdylib", "-O", "-Cdebuginfo=1"]),
        (["flang", "flang-new", "flang-new-19"], "f.f90", FORTRAN, ["-S", "-emit-llvm", "-O1", "-g"]),
    ],
    ids=["rust", "fortran"],
)
def test_other_languages(rebuild, tmp_path, compilers, file, source, flags):
    compiler = next(filter(shutil.which, compilers), None)
    if compiler is None:
        pytest.skip(f"{compilers[0]} is not installed")
    (tmp_path / file).write_text(source)
    subprocess.run([compiler, *flags, file, "-o", "f.ll"], cwd=tmp_path, check=True)
    text = optimise((tmp_path / "f.ll").read_text(), ["f", "g"])

    trip = rebuild(text, ["f"])

    for n, x in enumerate(POINTS):
        assert trip.ours("f", n, x)[0] == pytest.approx(
            np.sin(x[:n]).sum() + x[15 - n] ** 2 + int(x[0]), 1e-14
        )
    assert {op.location.file for op in operations(trip.module.functions["f"], "sin")} == {file}
    if file == "f.rs":
        g = translate(text, ["g"]).functions["g"]
        assert "heap" in {op.attrs["space"] for op in operations(g, "alloc")}
        assert operations(g, "free") and operations(g, "fail") and not operations(g, "opaque")
