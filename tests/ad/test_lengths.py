"""`ad` knows how long each array is, and stops a call that would reach outside one."""

import numpy as np
import pytest

from libdescriptor import InputError, ad

SOURCE = """#include <cmath>
#include <cstdio>
#include <vector>
double squares(const double* x, int n) { double s = 0; for (int i = 0; i < n; i++) s += x[i]*x[i]; return s; }
void twice(const double* x, double* y, long n) { while (n--) *y++ = 2 * *x++; }
double picked(const double* x, const int* k, int n) { double s = 0; while (n--) s += x[k[n]]; return s; }
double tree(const double* x, int n) { return n == 1 ? *x : sin(tree(x, n/2)) * tree(x + n/2, n - n/2); }
double search(double* x, float bar) { int i = 0; while (x[i] < bar) x[i + 1] += x[i], ++i; return x[i]; }
double listed(const double* x, int n) { std::vector<double> v(x, x + n); return v.empty() ? 0 : v[n / 2]; }
int calls;
double counted(const double* x, int n) { std::printf("%d;", ++calls); std::fflush(stdout); return x[n]; }
double sparing(const double* x, int n) { double s = 0;
    for (int i = 0; i < n; ++i) { s += x[i]; if (s > 2) break; } return s; }
double stateful(const double* x) { return x[calls - 1]; }
"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    path = tmp_path_factory.mktemp("lengths") / "short.cpp"
    path.write_text(SOURCE)
    return ad.load(path)


def three():
    return np.array([1.0, 2.0, 3.0])


def test_a_gradient_stops_before_it_reads_too_far(module):
    assert ad.grad(module.squares)(three(), 3).tolist() == [2, 4, 6]
    message = r"short.cpp:4:\d+: reads .* argument 0 \(x\) of squares, whose length is 3"
    for call in (module.squares, ad.grad(module.squares), ad.evaluate(module.squares)):
        with pytest.raises(InputError, match=message):
            call(three(), 4)


@pytest.mark.parametrize(
    ("name", "fits", "result", "too_far", "line"),
    [
        ("twice", (np.zeros(3), 3), None, (np.zeros(2), 3), 5),
        ("picked", (np.int32([2, 0]), 2), 4, (np.int32([2, -1]), 2), 6),
        ("tree", (2,), 2 * np.sin(1), (4,), 7),
        ("search", (5.0,), 6, (7.0,), 8),
        ("listed", (3,), 2, (5,), 9),
    ],
)
def test_nothing_is_touched_by_a_call_that_would_reach_outside(module, name, fits, result, too_far, line):
    assert module[name](three(), *fits) == result
    x = three()
    with pytest.raises(InputError, match=rf"short.cpp:{line}:.*whose length is [23]"):
        module[name](x, *too_far)
    assert x.tolist() == [1, 2, 3] and not np.any(too_far[0] if name == "twice" else 0)


def test_the_test_has_no_effect_and_refuses_no_sound_call(module, capfd):
    assert [module.counted(three(), 2), module.counted(three(), 0)] == [3, 1]
    with pytest.raises(InputError, match="whose length is 3"):
        module.counted(three(), 3)
    assert capfd.readouterr().out == "1;2;"
    assert module.stateful(three()) == 2
    assert module.sparing(three(), 99) == 3
