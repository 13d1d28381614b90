"""The rest of Enzyme's interface. The expected numbers are worked by hand, or are finite differences."""

from math import cos, sin
from pathlib import Path

import pytest

from libdescriptor import CompileError, InputError, NotDifferentiableError

HERE = Path(__file__).parent
LEVELS = ["-O0", pytest.param("-O2", marks=pytest.mark.slow)]


def check(output, **expected):
    rows = {name: [float(x) for x in numbers] for name, *numbers in map(str.split, output.splitlines())}
    assert rows == {name: pytest.approx(numbers, rel=1e-14) for name, numbers in expected.items()}


@pytest.mark.parametrize("level", LEVELS)
def test_the_rarer_calls_and_registrations(shop, level):
    check(
        shop.output(level, HERE / "interface.c"),
        batch=[9, 18, 10, 20, 8, 9, 5, 14, 1, 24],
        like=[10, 5 * cos(2) + 24, 5 * cos(2) + 24, -sin(2), cos(2)],
        pool=[228, 228, 12, 4],
        iter=[8.5] * 4,
        virtual=[12],
        void_rule=[12, 1, 3],
        interleave=[15],
        byref=[12],
        hook=[6, 6],
        untyped=[2, 3, 7, 20, 30, 4, 40],
        pointer=[9, 6],
    )


@pytest.mark.parametrize("level", LEVELS)
def test_the_header(shop, level):
    check(
        shop.output(f"{level} -Wall -Wextra -Werror -Wno-missing-braces", HERE / "header.cpp"),
        reverse=[18, 9, 12, 12],
        arguments=[10, 6, 2, 12, 8, 60, 18],
        callables=[20, 4, -1, 3, 18],
        forward=[20, 20, 8, 2, 4, 20],
        vectors=[4, 9, 4, 60, 2, 10],
        tuples=[9, 12, 2.5, 4, 3],
    )


def test_the_header_refuses_a_gradient_that_would_be_lost(shop, capfd):
    shop.write(
        lost_cpp="""#include <enzyme/enzyme>
        double f(double x) { return x; }
        int main() { enzyme::autodiff<enzyme::Reverse>(f, enzyme::Duplicated{1.0, 0.0}); }"""
    )
    with pytest.raises(CompileError):
        shop.cc("-fsyntax-only lost.cpp")
    assert "would go to a copy" in capfd.readouterr().err


@pytest.mark.slow
def test_a_refusal_through_the_header_names_the_callers_line(shop):
    shop.write(
        blind_cpp="""#include <enzyme/enzyme>
        double hidden(double);
        int main() { enzyme::autodiff<enzyme::Reverse>(hidden, enzyme::Active{1.0}); }"""
    )
    with pytest.raises(NotDifferentiableError, match=r"^blind\.cpp:3:.*'hidden'"):
        shop.cc("blind.cpp")


@pytest.mark.slow
@pytest.mark.parametrize(
    "source, message",
    [
        ('void* __enzyme_function_like[] = {g, "nothing"};', "like 'nothing'"),
        ("void* __enzyme_function_like[] = {g};", "cannot read the registration"),
        ('void* __enzyme_allocation_like[] = {g, 0, "-1", 0};', "must return a pointer"),
        ("long __enzyme_iter(long); long n() { return __enzyme_iter(1); }", "two integers"),
        (
            "void* __enzyme_todense(void*); void* d() { return __enzyme_todense(g); }",
            "__enzyme_todense is not",
        ),
        (
            "void __enzyme_truncate_op_func(void*); void t() { __enzyme_truncate_op_func(g); }",
            "_truncate is not",
        ),
        (
            """void early(double x, double* y, double* dy) { *y += x; }
            double late(double x, double* y, double* dy, double bar) { return bar; }
            void* __enzyme_register_gradient[] = {h, early, late};""",
            "'early' writes through its arguments",
        ),
    ],
)
def test_refusals(shop, source, message):
    shop.write(
        bad_c=f"""double __enzyme_autodiff(void*, double), g(double x), h(double x, double* y);
        double g(double x) {{ return x; }} double h(double x, double* y) {{ return *y += x; }}
        double f(double x) {{ double y = x; return g(x) * h(x, &y); }}
        int main(void) {{ return __enzyme_autodiff(f, 1); }} {source}"""
    )
    with pytest.raises(NotDifferentiableError, match=message):
        shop.cc("bad.c")


def test_a_flag_that_would_change_the_numbers_is_refused(shop):
    with pytest.raises(InputError, match="-enzyme-truncate-all is not supported"):
        shop.cc("any.c -mllvm --enzyme-truncate-all=64to32")
