"""Any control flow keeps its meaning, and structured flow stays plain."""

import random

import numpy as np
import pytest

from libdescriptor.compiler.frontend.clang import compile_text
from libdescriptor.compiler.frontend.optimise import optimise
from libdescriptor.compiler.frontend.translate import translate
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import F64, I1, is_undef
from libdescriptor.compiler.ir.verify import verify

HEAD = 'extern "C" double {}(int n, double* x) {{\n'


def statement(rng):
    a, b, c = (rng.choice("abc") for _ in range(3))
    u, v = rng.choice("uv"), rng.choice("uv")
    return rng.choice(
        [
            f"{a} += x[{u} % 8];",
            f"{a} = 0.5 * {b} - 0.25 * {c} + 1;",
            f"x[{u} % 8] = 0.5 * {a};",
            f"{u} = {v} * 1103515245u + {rng.randrange(999)}u;",
            f"{u} += {rng.randrange(1, 5)};",
            "{ double t = a; a = b; b = t; }",
            "if (a > 1e200) __builtin_abort();",
            f"{{ double t[12]; for (int q = 0; q < 12; ++q) t[q] = x[q % 8] + q; {a} += t[{u} % 12]; }}",
        ]
    )


def condition(rng):
    return rng.choice(["a < b", "c > x[1]", "u >> 4 & 1", "v % 3 == 0", "(u ^ v) & 8", "n & 1", "b < 0.5"])


def tangled(rng):
    """Blocks that jump anywhere. Jumps back burn fuel."""
    size, lines = rng.randrange(2, 16), ["int fuel = 40;"]

    def jump(here):
        there = rng.randrange(size + 1)
        return f"goto L{there};" if there > here else f"if (--fuel > 0) goto L{there};"

    for i in range(size):
        lines.append(f"L{i}: " + " ".join(statement(rng) for _ in range(rng.randrange(3))))
        lines.append(
            rng.choice(
                [
                    f"if ({condition(rng)}) {{ {jump(i)} }}",
                    f"if ({condition(rng)}) {{ {jump(i)} }} else {{ {jump(i)} }}",
                    f"switch (u % 5) {{ case 0: case 3: {jump(i)} case 1: {jump(i)} break; case 2: v++; }}",
                    f"if (({condition(rng)}) && ({condition(rng)})) return a + {i};",
                ]
            )
        )
    return "\n".join([*lines, f"L{size}:;"])


def nested(rng, depth=0, loops=0):
    """Loops and branches, with breaks and continues over several levels."""
    parts = []
    for _ in range(rng.randrange(1, 4)):
        kind, i, label = rng.randrange(8 if depth < 3 else 3), f"i{loops}", rng.getrandbits(40)
        if kind < 2:
            parts.append(statement(rng))
        elif kind == 2:
            exits = ["return b + u;", *(["break;", "continue;", "goto NEXT;", "goto OUT;"] if loops else [])]
            parts.append(f"if ({condition(rng)}) {{ {statement(rng)} {rng.choice(exits)} }}")
        elif kind < 5:
            test = f"({condition(rng)}) {rng.choice(['&&', '||'])} ({condition(rng)})"
            arms = [nested(rng, depth + 1, loops) for _ in range(2)]
            parts.append(f"if ({test}) {{ {arms[0]} }} else {{ {arms[1]} }}")
        else:
            start = f"i{loops - 1} + 1" if loops else "0"
            head = rng.choice([f"{start}; {i} < n; ++{i}", f"n; {i} >= 0; {i} -= 2", f"0; {i} != n; ++{i}"])
            body = nested(rng, depth + 1, loops + 1)
            if not loops or rng.random() < 0.5:
                body = body.replace("NEXT", f"N{label}").replace("OUT", f"O{label}")
            parts.append(f"for (int {i} = {head}) {{ {{ u += {i}; {body} }} N{label}:; }} O{label}:;")
    return "\n".join(parts)


def check_random_programs(round_trip, seeds, optimised):
    source = ""
    for seed in seeds:
        source += HEAD.format(f"f{seed}") + "double a = x[0], b = x[1], c = 0; unsigned u = n, v = 7 * n;\n"
        source += (tangled if seed % 2 else nested)(random.Random(seed))
        source += "\nreturn a + 2 * b + 3 * c + u % 64 + v % 16; }\n"
    trip = round_trip(source, [f"f{seed}" for seed in seeds], optimised)
    for seed in seeds:
        for n, x in enumerate(np.random.default_rng(seed).normal(size=(12, 8))):
            name = f"f{seed}"
            np.testing.assert_array_equal(trip.ours(name, n, x), trip.theirs(name, n, x), err_msg=name)


@pytest.mark.parametrize("optimised", [False, True])
def test_random_control_flow_matches_gcc(round_trip, optimised):
    check_random_programs(round_trip, range(30), optimised)


@pytest.mark.slow
@pytest.mark.parametrize("optimised", [False, True])
def test_more_random_control_flow_matches_gcc(round_trip, optimised):
    check_random_programs(round_trip, range(30, 200), optimised)


def translated(body):
    text = optimise(compile_text(HEAD.format("f") + body + "}", "case.cpp"), ["f"])
    function = translate(text, ["f"]).functions["f"]
    verify(function)
    return function


def named(function, *names):
    return [op for op in function.body.walk() if op.name in names]


def flags(function):
    return [x for op in named(function, *ops.CONTROL) for x in op.results if x.type == I1]


def depth(block):
    return max((1 + depth(inner) for op in block.ops for inner in op.blocks), default=0)


def test_structured_source_needs_no_flags():
    function = translated("""
        double e = 0;
        for (int j = 0; j < n; ++j) {
            if (x[j] > 3) continue;
            if (x[j] > 1) x[j] = __builtin_exp(e); else if (x[j + 1] > 0) x[0] = __builtin_sin(e);
            for (int k = j + 1; k < n; ++k) e += x[j] * x[k];
        }
        return e;""")

    assert not flags(function)
    assert [[x.type for x in op.results] for op in named(function, *ops.LOOPS)] == [[F64], [F64]]
    assert not named(function, "while")


@pytest.mark.parametrize(
    "loop",
    [
        "for (int j = 0; j < n; ++j) { e += x[j]; if (x[j] < 0) break; e += __builtin_exp(x[j]); }",
        "for (int j = 0; j < n; ++j) { if (x[j] < 0) break; e += __builtin_exp(x[j]); }",
        "for (int j = 0;; ++j) { e += x[j]; if (x[j] < 0) break; e += __builtin_exp(x[j]); }",
        """for (int j = 0; j < n; ++j)
            for (int k = 0; k < n; ++k) { if (x[k] > j) return e; e += __builtin_exp(x[j + k]); }
        x[0] = e;""",
    ],
)
def test_a_sum_leaves_a_loop_in_its_own_slot(loop):
    loops = named(translated(f"double e = 0; {loop} return e;"), *ops.LOOPS)

    # A slot made only to take a value out would start undefined.
    starts = [x for op in loops for x in ops.initial(op) if x.type == F64]
    assert starts and not any(map(is_undef, starts))


def test_a_check_that_aborts_leaves_its_loop_counted():
    function = translated("""
        double e = 0;
        for (int j = 0; j < n; ++j) { if (x[j] < 0) __builtin_abort(); e += x[j]; }
        for (int j = 0; j < n; ++j) { if (x[j] > e) __builtin_abort(); e *= x[j]; }
        return e;""")

    assert [op.name for op in named(function, *ops.LOOPS)] == ["for", "for"]
    assert [op.attrs["message"] for op in named(function, "fail")] == ["calls abort"] * 2
    assert not flags(function)


def test_long_chains_stay_shallow_and_small(round_trip):
    returns = "".join(
        f"if (x[{i % 8}] > {600 - i}) return x[0] = n + {i}; x[1] += 0.25;\n" for i in range(600)
    )
    cases = "".join(f"case {i}: x[{i % 8}] += {i}; {'break;' if i % 3 else ''}\n" for i in range(150))
    source = (
        HEAD.format("f")
        + returns
        + "return 0; }"
        + HEAD.format("g")
        + f"switch (n) {{ {cases} }} return 0; }}"
    )

    trip = round_trip(source, ["f", "g"], optimised=False)

    for name, function in trip.module.functions.items():
        assert depth(function.body) <= 25
        assert len(list(function.body.walk())) < 20 * 600
        for n in (-1, 0, 77, 149, 590):
            np.testing.assert_array_equal(trip.ours(name, n, [n] * 8), trip.theirs(name, n, [n] * 8))
