"""Loops come out counted where they can be, and run exactly as often as the source says."""

import itertools

import numpy as np
import pytest

from libdescriptor.compiler.ir import ops

# The loop's head, and whether it must become a `for`. `a` and `n` vary, and may be negative.
LOOPS = [
    *(
        (f"{type} i = a; i {test} n; i += {step}", True)
        for type, (test, step) in itertools.product(
            ["int", "long"],
            [("<", 1), ("<", 3), ("<=", 1), ("<=", 4), (">", -1), (">", -5), (">=", -1), (">=", -2)],
        )
    ),
    ("int i = a; i != a + 3 * (n & 15); i += 3", True),
    ("unsigned i = a; i != unsigned(a) + (n & 15); ++i", True),
    ("unsigned long i = n & 31; i-- > 0;", True),
    ("unsigned long i = a & 7; i < (n & 63); i += 6", True),
    ("unsigned i = n & 63; i > 3; i -= 2", True),
    ("int i = 2147483647 - (n & 15); i < 2147483647; ++i", True),
    ("int i = -2147483647; i < 2000000000 + n; i += 1 << 23", True),
    ("unsigned i = 4294967295u - (n & 15); i < 4294967295u; ++i", True),
    ("double *p = x, *end = x + (n & 7), i = 0; p != end; i += *p++", True),
    ("double *p = x + (n & 7), i = 0; p > x; i += *--p", True),
    ("double *p = x + (a & 3), i = 0; p < x + (n & 7); i += *p, p += 2", True),
    # These wrap around before they end.
    ("unsigned char i = a; i != (unsigned char)n; i += 7", False),
    ("unsigned char i = a; i < 254; i += 7", False),
    ("unsigned i = n & 15; i < 100; --i", False),
    ("unsigned short i = a; i <= 65000; i += 1001", False),
    ("int i = a; i < n; i += 1 + (a & 3)", False),
]
NAMES = [f"f{i}" for i in range(len(LOOPS))]
SOURCE = "".join(
    f"""extern "C" double {name}(int n, double* x) {{
        int a = x[0]; long k = a; double sum = 0;
        for ({head}) {{ sum = 0.75 * sum + i + k; k += n; }}
        return sum + k;
    }}\n"""
    for name, (head, _) in zip(NAMES, LOOPS, strict=True)
)


@pytest.fixture(scope="module", params=[True, False], ids=["optimised", "plain"])
def trip(request, round_trip):
    trip = round_trip(SOURCE, NAMES, request.param)
    trip.optimised = request.param
    return trip


@pytest.mark.parametrize(("name", "case"), [*zip(NAMES, LOOPS, strict=True)], ids=[head for head, _ in LOOPS])
def test_loop(trip, name, case):
    for a, n in itertools.product([-9, -1, 0, 1, 2, 14], range(-10, 24)):
        x = [a, *range(1, 10)]
        np.testing.assert_array_equal(trip.ours(name, n, x), trip.theirs(name, n, x), err_msg=f"{a}, {n}")

    if trip.optimised and case[1]:
        (loop,) = (op for op in trip.module.functions[name].body.walk() if op.name in ops.LOOPS)
        assert loop.name == "for"
        assert all(value.type.is_float for value in ops.carried(loop))


def test_loops_of_two_are_counted(round_trip):
    source = """extern "C" double f(int n, double* x) {
        double sum = 0;
        _Pragma("nounroll") for (int a = 0; a < 2; ++a)
            _Pragma("nounroll") for (int b = a; b < 2; ++b)
                for (double* p = x + 3 * a; p < x + 3 * a + n; ++p) sum = 0.75 * sum + *p * x[b];
        return sum;
    }"""

    trip = round_trip(source, ["f"])

    loops = [op for op in trip.module.functions["f"].body.walk() if op.name in ops.LOOPS]
    assert [(op.name, len(op.results)) for op in loops] == [("for", 1)] * 3
    for n in range(4):
        np.testing.assert_array_equal(trip.ours("f", n, range(1, 9)), trip.theirs("f", n, range(1, 9)))
