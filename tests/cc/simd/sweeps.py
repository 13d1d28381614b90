"""Seeded programs for threads.hpp that take steps over arrays: stencils, recurrences and sums over pairs."""

import random

ARRAYS = "abcdefghijk"
OFFSETS = [0, 0, 1, 1, -1, -1, 2, -2, 3, -4, 8, -9, "m", "-m", "near"]
EDGES = [
    "(z > 0 ? z - 1 : z)",
    "(z + 1 < w ? z + 1 : z)",
    "std::max(z - 2, 0)",
    "std::min(z + 3, w - 1)",
    "(z + 1) % w",
    "(z + w - 1) % w",
    "(z + 7) % w",
    "(z == 0 ? w - 1 : z - 1)",
    "(z + 2 >= w ? z + 2 - w : z + 2)",
    "(z > near ? z - 1 : z)",
    "((z + 1) & 63) % w",
    "unsigned(z + 1) % unsigned(w)",
]
TESTS = ["z > 0 && z < w - 1", "z != 0 && z != w - 1 && y != 2", "z >= 2", "z != 5 * y", "z < 3"]
PRELUDE = """#include "threads.hpp"
static real squashed(real v) { return v / (1 + v * v); }
static real ramp(real v) { return v > 0 ? v * sqrt(v) : real(0); }  // Its slope is NaN where it isn't taken.
"""


class Writer:
    """`p` is one of two arrays, and `near` a small number, which only a run can tell."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.swapping = self.rng.choice([0, 0.2, 1])

    def term(self, read, depth=2):
        if not depth:
            return read()
        a, b = self.term(read, depth - 1), self.term(read, self.rng.randrange(depth))
        forms = [
            "{} + {}",
            "{} - 0.7 * {}",
            "{} * {}",
            "{} * {}",
            "{} / sqrt(2 + squashed({}))",
            "{} + ramp({})",
            f"{self.test(read)} ? {{}} : 0.5 * {{}}",
        ]
        return "(" + self.rng.choice(forms).format(a, b) + ")"

    def test(self, read):
        """One that the data decide."""
        a, b, table = read(), read(), "marks[z]"
        return self.rng.choice([f"{a} > 0.1", f"{a} < {b} - 0.01", f"{a} > -0.2 && {b} < 0.3", table, "near"])

    def sometimes(self, line, read):
        """Perhaps under tests."""
        while self.rng.random() < 0.25:
            line = f"if ({self.test(read)}) {{ {line} }}"
        return line

    def stencil(self):
        rng = self.rng
        names = rng.sample(ARRAYS, len(ARRAYS))
        outputs, inputs = names[: rng.choice([1, 1, 2, 5])], names[5 : 5 + rng.choice([1, 2, 4])]
        kind = rng.choice(["apart"] * 4 + ["recurrence", "alias", "scatter"])
        inputs += {"recurrence": outputs[:1], "alias": ["p"]}.get(kind, [])
        outputs += ["a"] * (kind == "alias")

        edges = [f"{x} - z" for x in rng.sample(EDGES, rng.choice([0, 0, 2, 3]))]

        def read():
            place = f"at + int({rng.choice(OFFSETS + 4 * edges)})"
            place = rng.choice([place] * 20 + ["near", "at + marks[z]"])
            return f"{rng.choice(inputs)}[{place}]"

        targets = [f"{name}[at]" for name in outputs]
        targets += [f"{outputs[0]}[at + {rng.choice(OFFSETS)}]"] * (kind == "scatter")
        lines = "".join(
            self.sometimes(f"{x} {rng.choice(['=', '=', '+=', '-='])} squashed({self.term(read)});\n", read)
            for x in targets
        )
        lines = f"if ({rng.choice(TESTS)}) {{ {lines} }}" if rng.random() < 0.2 else lines
        team = "#pragma omp parallel for\n" * (kind == "apart")
        swaps = "".join(
            f"std::swap({a}, {b});"
            for a, b in zip(names, names[5:], strict=False)
            if rng.random() < self.swapping
        )
        return f"""{team}for (int y = 1; y < 4; ++y)
            for (int z = 0; z < w; ++z) {{ const int at = 10 + y * m + z; {lines} }} {swaps}\n"""

    def structs(self):
        rng = self.rng
        width, (source, other) = rng.randint(2, 4), rng.sample(ARRAYS, 2)
        kind = rng.choice(["apart"] * 3 + ["in place", "recurrence", "alias"])
        source, output = ("p", "a") if kind == "alias" else (source, other if kind == "apart" else source)
        cells = [0] if kind == "in place" else rng.sample([-1, 0, 1, 2], 2)
        fields = [f"{width} * z + {k}" for k in range(width)]
        places = [f"{source}[{field} + {width * cell}]" for cell in cells for field in fields]
        unread = rng.sample(places, len(places))

        def read():
            return unread.pop() if unread else rng.choice(places)

        written = rng.sample(fields, width - (rng.random() < 0.2)) + [f"{fields[-1]} + 1"] * (
            kind == "recurrence"
        )
        lines = "".join(
            self.sometimes(
                f"{output}[{x}] {rng.choice(['=', '=', '+='])} squashed({self.term(read)});\n", read
            )
            for x in written
        )
        team = "#pragma omp parallel for\n" * (kind in ("apart", "in place"))
        swap = f"std::swap({source}, {output});" * (kind == "apart" and rng.random() < self.swapping)
        return f"{team}for (int z = 1; z < m; ++z) {{ {lines} }} {swap}\n"

    def pairs(self):
        rng = self.rng
        width, (source, other) = rng.randint(2, 5), rng.sample(ARRAYS, 2)
        kind = rng.choice(["apart"] * 3 + ["itself", "alias", "forces"])
        output = {"itself": source, "alias": "p"}.get(kind, other)
        source = "a" if kind == "alias" else source

        def read():
            field = rng.randrange(width)
            return rng.choice([f"{source}[{width} * z + {field}]"] * 3 + [f"{source}[{width} * y + {field}]"])

        force = f"{other}[{width} * z] += 0.1 * term;" * (kind == "forces")
        line = f"const real term = squashed({self.term(read, 3)}); sum += term; {force}"
        team = "#pragma omp parallel for\n" * (kind == "apart")
        return f"""{team}for (int y = 0; y < 17; ++y) {{
            real sum = 0;
            {"#pragma omp simd reduction(+ : sum)" * (rng.random() < 0.5)}
            for (int z = {rng.choice(["0", "0", "y + 1"])}; z < m; ++z) {{ {self.sometimes(line, read)} }}
            {output}[3 * y] = squashed(sum);
        }}\n"""


def program(seed):
    writer = Writer(seed)
    rng = writer.rng
    sweeps = "".join(
        rng.choice([writer.stencil, writer.stencil, writer.structs, writer.pairs])() for _ in range(3)
    )
    return f"""static real random{seed}(real* x, int n) {{
        const int m = 3 * n + {rng.randint(2, 9)}, w = m - 1, size = 5 * m + 100, near = n % 3;
        {"".join(f"std::vector<real> {name}_(size); real* {name} = {name}_.data();" for name in ARRAYS)}
        real* p = n % 3 == {rng.choice([0, 2])} ? a + 1 : b;
        std::vector<int> marks(size);
        for (int z = 0; z < size; ++z) {{
            marks[z] = z * z % 7 % 3;
            {"".join(f"{name}[z] = x[(z * {k + 1} + {k}) % SIZE] + 0.01;" for k, name in enumerate(ARRAYS))}
        }}
        for (int step = 0; step < 2 + n / 5; ++step) {{\n{sweeps}}}
        real total = 0;
        for (int z = 0; z < size; ++z) total += weight(z) * ({" + ".join(f"{name}[z]" for name in ARRAYS)});
        return total;
    }}\n"""
