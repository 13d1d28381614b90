"""Split mode, and several directions at once. The expected numbers are worked by hand."""

import platform

import pytest

from libdescriptor import NotDifferentiableError
from tests.cc.test_interface import HERE, LEVELS, check


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="counts bytes with mallinfo")
@pytest.mark.parametrize("level", LEVELS)
def test_tapes_belong_to_the_caller(shop, level):
    check(
        shop.output(f"{level} -pthread -w", HERE / "split.c"),
        flat=[6, 4, 3, 2, 4, 0, 0],
        any_order=[32, 10, 40, 120, 320, 800, 54, 27],
        both=[10, 10, 55, 0, 22, 7, 7],
        stiffness=[60, 20, 230, 20],
        pointer=[8, 60],
        width=[12, 24, 12, 120],
        memory=[2 * 19996 + 4 * 30001, 1, 0],
    )
    for how, message in {
        "other function": "is given no tape",
        "null": "is given no tape",
        "twice": "used up",
        "room": "less than the 8 bytes",
        "shadows": "needs the same shadows",
        "zero": "needs the same shadows",
    }.items():
        stopped = shop.run("./program", how, check=False)
        assert stopped.returncode < 0 and "split.c:" in stopped.stderr and message in stopped.stderr, how


@pytest.mark.parametrize("level", LEVELS)
def test_a_width_runs_the_function_once(shop, level):
    check(
        shop.output(level, HERE / "width.c"),
        once=[1, 2, 1, 1],
        heap=[9, 6, 60, 12, 120],
        rules=[16, 32, 320, 16, 32, 320, 4],
        nested=[40, 36, 40, 36],
    )


@pytest.mark.slow
def test_directions_and_halves_agree_with_single_derivatives(shop):
    lines = shop.output("-O2", HERE / "directions.cpp").splitlines()
    assert [line for line in lines if not line.startswith("right")] == [] and len(lines) == 72


@pytest.mark.slow
@pytest.mark.parametrize(
    "call, message",
    [
        ("__enzyme_augmentfwd_real(f, 1.0)", "tape of this call would be lost"),
        ("__enzyme_reverse(f, 1.0, enzyme_allocated, 4, enzyme_tape, x)", "less than the 8 bytes"),
        ("__enzyme_fwdsplit(f, enzyme_primal_return, 1.0, 1.0, x)", "enzyme_primal_return is not supported"),
        ("__enzyme_fwdsplit(ruled, x, x, x)", "does not support a rule that takes pointers"),
        ("__enzyme_augmentfwd(copy, x, x, 16)", "cannot tell the type of the active memory"),
        ("__enzyme_autodiff(inside, 1.0)", "cannot differentiate code that calls __enzyme_"),
    ],
)
def test_refusals(shop, call, message):
    shop.write(
        bad_c=f"""int enzyme_tape, enzyme_allocated, enzyme_primal_return;
        void* __enzyme_augmentfwd(void*, ...);
        double __enzyme_autodiff(void*, ...), __enzyme_reverse(void*, ...), __enzyme_fwdsplit(void*, ...);
        double __enzyme_augmentfwd_real(void*, ...), x[9]; double f(double x) {{ return x * x; }}
        void ruled(double* x) {{}} void rule(double* x, double* dx) {{}}
        void* __enzyme_register_derivative[] = {{ruled, rule}};
        double inside(double x) {{ return __enzyme_reverse(f, x, __enzyme_augmentfwd(f, x)); }}
        void* copy(void* p, long n) {{ return __builtin_memcpy(__builtin_malloc(n), p, n); }}
        int main(void) {{ {call}; }}"""
    )
    with pytest.raises(NotDifferentiableError, match=rf"^bad\.c:.*{message}"):
        shop.cc("bad.c")
