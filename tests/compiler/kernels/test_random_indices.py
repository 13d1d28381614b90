"""Random loops and indices: a kernel stops for exactly the atoms for which one of its accesses is wrong.

The oracle is the same text under g++, with each access spelt as a function that knows the length.
"""

import random

import numpy as np
import pytest

from tests.compiler.kernels.gangs import PARAMETERS, Failed, neighbourhoods, reference, run, source

ATOMS = neighbourhoods(range(9), seed=3)
TABLE = "static const int T[] = {2, 0, 5, 1, 3, 3};\n"
PLAIN = """#define READ(a, i, length) (a)[i]
#define GET(i) v[i]
#define SET(i, x) v[i] = x
#define BEGIN(length) double w[length], *v = w
#define END return e
"""
WATCHED = """#define READ(a, i, n) [&](long k) { return k < 0 || k >= n ? (bad = true, 0) : (a)[k]; }(i)
#define GET(i) [&](long k) { return k < 0 || k >= size || !set[k] ? (bad = true, 0) : v[k]; }(i)
#define SET(i, x) [&](long k) { if (k < 0 || k >= size) bad = true; else set[k] = true, v[k] = x; }(i)
#define BEGIN(length) bool bad = false, set[99] = {}; double v[99]; long size = length
#define END return bad ? NAN : e
"""


def program(seed):
    rng = random.Random(seed)
    length = rng.choice(["n + 1", "2 * n + 1", "6", "9"])

    def index(names, depth=2):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice([*names, *names, "n", "center", str(rng.randrange(3))])
        a, b, k = index(names, depth - 1), index(names, depth - 1), rng.randrange(1, 4)
        forms = [
            f"{a} + {k}",
            f"{a} - {k}",
            f"{a} + {b}",
            f"{a} - {b}",
            f"{k} * {a}",
            f"{a} / {k}",
            f"{a} % {k}",
        ]
        forms += [
            f"{a} & {2 * k + 1}",
            f"{a} >> 1",
            f"std::min({a}, {b})",
            f"std::max({a}, {b})",
            f"{a} * {b}",
        ]
        forms += [
            f"{a} < {b} ? {a} : {k}",
            f"int(unsigned({a}) * 1431655766u) >> 29",
            f"(unsigned char)({a}) / 9",
        ]
        forms += [f"int(READ(T, {a}, 6))", f"int(READ(species, {a}, n))"]
        return f"({rng.choice(forms)})"

    def loop(names):
        name, first = "ijk"[len(names)], rng.choice(["0", "0", "0", "1", *(f"{x} + 1" for x in names)])
        last = rng.choice(["n", "n", length, "3", "m", index(names, 1)])
        if rng.random() < 0.2:
            return name, f"for (int {name} = {last} - 1; {name} >= {first}; --{name})"
        return name, f"for (int {name} = {first}; {name} < {last}; {name} += {rng.choice('1112')})"

    def guard(names):
        tests = [f"{index(names, 1)} {rng.choice(['<', '<=', '!=', '>'])} {index(names, 1)}", "true", "true"]
        return f"if ({rng.choice(tests)})"

    fills = [
        f"for (int i = 0; i < {length}; ++i) SET(i, p[0] + i);",
        "for (int i = 0; i < n; ++i) if (r[3 * i] > 0) { SET(m, r[3 * i]); ++m; }",
        f"for (int i = 0; i < n; ++i) {guard(['i'])} SET({index(['i'], 1)}, r[3 * i]);",
    ]
    i, outer = loop([])
    j, inner = loop([i])
    at = index([i, j], rng.randrange(3))
    read = rng.choice([f"GET({at})", f"GET({at})", f"READ(r, {at}, 3 * n)", f"READ(p, {at}, 6)"])
    # LLVM may drop a read that the result doesn't depend on, such as one of v when nothing reads v.
    keep = "if (m) e += GET(0) * p[1]; if (p[0] < 0) e += GET(int(p[1]));"
    return f"""{TABLE}ENERGY {{ BEGIN({length}); double e = 0; int m = 0; {rng.choice(fills)} {keep}
        {outer} {inner} {guard([i, j])} e = 0.5 * e + {read}; END; }}"""


def check(seed, folder):
    """How many atoms stop it."""
    text = "#include <algorithm>\n" + program(seed)
    kernel, values = source(PLAIN + text), reference(source(WATCHED + text), folder)
    stops = 0
    for r, species in ATOMS:
        (expected,) = values(r, species, PARAMETERS)
        try:
            (found,) = run(kernel, [(r, species)], ["out"])["out"][0]
        except Failed as failure:
            assert np.isnan(expected), f"{failure}, with {len(r)} neighbours:\n{text}"
            stops += 1
        else:
            # An integer that was read from outside its table may have made no difference.
            idle = np.isnan(expected) and "int(READ" in text
            assert idle or found == pytest.approx(expected, rel=1e-12), f"with {len(r)} neighbours:\n{text}"
    return stops


@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 110), marks=pytest.mark.slow)], ids=str)
def test_a_kernel_stops_where_an_access_is_wrong(seeds, tmp_path_factory):
    stops = sum(check(seed, tmp_path_factory.mktemp("case")) for seed in seeds)
    assert 0.1 < stops / (len(seeds) * len(ATOMS)) < 0.9
