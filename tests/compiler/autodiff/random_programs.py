"""Seeded random programs and kernels, in terms of a type `real`.

Every value stays bounded, every index is in range, and no expression has a side effect, so that
two compilers must agree on what a program computes. `zero` and `one` are inputs that often have
those very values, and the oracle takes no branch that is marked `SHORTCUT`.
"""

import random

SHARED = """
struct Cell { real a; int k; real* p; real b; };
static real shared[4];
static inline real soft(real y) { return y / sqrt(1 + y * y); }
"""


class Scope:
    """What a statement may name. Each array has at least four elements."""

    def __init__(self, reals, counts, arrays, inputs=(), cells=(), in_loop=False):
        self.reals, self.counts, self.arrays = list(reals), list(counts), list(arrays)
        self.inputs, self.cells, self.in_loop = list(inputs), list(cells), in_loop

    def inner(self, counts=(), in_loop=False):
        counts = [*self.counts, *counts]
        return Scope(self.reals, counts, self.arrays, self.inputs, self.cells, in_loop or self.in_loop)


class Writer:
    def __init__(self, seed, is_kernel=False):
        self.rng, self.seed, self.is_kernel = random.Random(seed), seed, is_kernel
        self.names, self.helpers, self.label = 0, [], None

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.seed}_{self.names}"

    def pick(self, *options):
        chosen = self.rng.choice(options)
        return chosen() if callable(chosen) else chosen

    def count(self, s):
        """An integer from 0 to about 20."""
        a, b, k = self.rng.choice(s.counts), self.rng.choice(s.counts), self.rng.randrange(4)
        return self.pick(a, a, str(k), f"({a} + {k})", f"({a} + {b})", lambda: f"({a} + {self.test(s, 0)})")

    def element(self, s):
        return f"{self.rng.choice(s.arrays)}[{self.count(s)} % 4]"

    def place(self, s):
        if s.cells and self.rng.random() < 0.25:
            cell = self.rng.choice(s.cells)
            return self.pick(f"{cell}.a", f"{cell}.b", f"{cell}.p[{cell}.k]")
        return self.pick(self.rng.choice(s.reals), lambda: self.element(s))

    def test(self, s, depth=1):
        # The odd threshold keeps ties, where rounding could decide, out of reach.
        limit = round(self.rng.uniform(-0.6, 0.6), 5)
        if depth == 0:
            return f"({self.rng.choice(s.reals)} > {limit})"
        return self.pick(
            lambda: f"({self.value(s, 1)} < {limit})",
            lambda: f"({self.count(s)} % 3 == 1)",
            lambda: f"({self.test(s, 0)} {self.pick('&&', '||')} {self.place(s)} > {limit})",
        )

    def value(self, s, depth=2):
        if depth == 0:
            constant = f"real({round(self.rng.uniform(-1, 1), 3)})"
            return self.pick(constant, *[lambda: self.place(s)] * 4, *s.inputs)

        def part():
            return self.value(s, self.rng.randrange(depth))

        return self.pick(
            *[lambda: f"({part()} {self.pick('+', '-', '*', '*')} {part()})"] * 5,
            lambda: f"{self.pick('sin', 'cos', 'soft')}({part()})",
            lambda: f"({part()} / (2 + sin({part()})))",
            lambda: f"exp(soft({part()}))",
            lambda: f"({self.test(s, 0)} ? {part()} : {part()})",
            lambda: self.at_equality(s, part()),
        )

    def at_equality(self, s, x):
        """A shortcut in a smooth expression, or a guard against a singularity."""
        z = self.pick("zero", "zero", "(one - 1)", lambda: self.place(s))
        return self.pick(
            f"(SHORTCUT({z} == 0) ? real(0) : {z} * {x})",
            f"(SHORTCUT({z} * {z} <= 2.3e-308) ? {x} : {x} * exp(soft({z})))",
            f"(SHORTCUT(one == 1) ? {x} : {x} / one)",
            f"({z} * (SHORTCUT({z} == 0) ? real(0) : cos({x})))",
            f"(zero == 0 ? 1 + zero * {x} : sin(zero) / zero)",
            f"(zero != 0 ? sqrt(fabs(zero)) : zero * {x})",
        )

    def skip(self, s, depth, ends):
        """Work that changes nothing at equality."""
        z, i, array = self.fresh("z"), self.fresh("i"), self.rng.choice(s.arrays)
        first = self.pick("zero", "zero", "one - 1", "one - 1 - zero", lambda: self.place(s))
        each = f"for (int {i} = 0; {i} < {self.count(s)} % 5; ++{i})"
        term = self.bounded(s.inner([i]))
        work = self.pick(
            f"if (!SHORTCUT({z} == 0)) {each} {array}[{i}] += {z} * {term};",
            f"{each} {{ if (SHORTCUT({z} == 0 || zero == 0)) continue; "
            f"{self.place(s)} -= {z} * zero * {term}; }}",
            f"{each} {{ if (SHORTCUT({z} == 0)) break; {array}[{i}] *= cos({z}) + {z} * {term} / 4; }}",
            f"if (SHORTCUT(fabs({z}) < 2.2250738585072014e-308)) {array}[1] = 0; else {array}[1] *= {z};",
            # Mirrored twice, or not at all.
            f"""real {z}s = 1;
            if (!SHORTCUT({z} * {z} <= 2.3e-308)) {{ {z}s = -1; {array}[2] = {z} - {array}[2]; }}
            {array}[2] *= {z}s;""",
        )
        return f"{{ const real {z} = soft({first}); {work} }}"

    def bounded(self, s):
        return f"{self.pick('sin', 'soft')}({self.value(s)})"

    def block(self, s, depth):
        ends = []
        lines = [self.statement(s, depth, ends) for _ in range(self.rng.randint(1, 3) + (depth > 2))]
        return "{\n" + "\n".join(lines + ends) + "\n}"

    def statement(self, s, depth, ends):
        kinds = [self.assign] * 4 + [self.declare, self.declare, self.move, self.leave]
        kinds += [self.loop] * 4 + [self.choose] * 2 if depth else []
        kinds += [self.skip] * 2
        kinds += [self.call] * 2 if self.helpers else []
        return self.rng.choice(kinds)(s, depth - 1, ends)

    def assign(self, s, depth, ends):
        return f"{self.place(s)} {self.pick('=', '=', '+=', '+=', '-=', '*=')} {self.bounded(s)};"

    def declare(self, s, depth, ends):
        name, kind = self.fresh("v"), self.rng.randrange(6)
        if kind == 0:
            text = f"real {name} = {self.bounded(s)};"
            s.reals.append(name)
        elif kind == 1:
            fields = (
                f"{self.bounded(s)}, {self.count(s)} % 4, {self.rng.choice(s.arrays)}, {self.value(s, 0)}"
            )
            text = f"Cell {name}[2] = {{{{{fields}}}}}; {name}[1] = {name}[0];"
            s.cells.append(f"{name}[{self.rng.choice(s.counts)} % 2]")
        elif kind == 2:
            text = (
                f"real* {name} = {self.test(s)} ? {self.rng.choice(s.arrays)} : {self.rng.choice(s.arrays)};"
            )
            s.arrays.append(name)
        else:
            size, i = self.pick("4", "12", f"4 + {self.count(s)}"), self.fresh("i")
            text = f"const int {name}n = {size}; real {name}[{name}n];"
            if kind == 3:
                text = f"const int {name}n = {size}; real* {name} = (real*)malloc({name}n * sizeof(real));"
                ends.append(f"free({name});")
            text += f" for (int {i} = 0; {i} < {name}n; ++{i}) {name}[{i}] = {self.bounded(s.inner([i]))};"
            s.arrays.append(name)
        return text

    def move(self, s, depth, ends):
        to, source, size = self.rng.choice(s.arrays), self.rng.choice(s.arrays), f"{self.count(s)} % 4"
        return self.pick(
            f"memset({to} + 1, 0, {size} * sizeof(real));",
            f"memmove({to} + 1, {source}, {size} * sizeof(real));",
            f"memmove({to}, {source} + 1, {self.rng.randint(1, 3)} * sizeof(real));",
        )

    def leave(self, s, depth, ends):
        exits = [f"return {self.bounded(s)};", f"goto {self.label};"] + [
            "break;",
            "continue;",
        ] * 2 * s.in_loop
        return f"if ({self.test(s)}) {self.rng.choice(exits)}"

    def loop(self, s, depth, ends):
        i, top = self.fresh("i"), f"{self.count(s)} % 5"
        inner = s.inner([i], True)
        if "center" in s.counts and self.rng.random() < 0.5:
            inner.inputs += [f"r[3 * {i} + {k}]" for k in range(3)] + [f"p[species[{i}]]"]
            inner.counts.append(f"species[{i}]")
            return f"for (int {i} = 0; {i} < n; ++{i}) {self.block(inner, depth)}"
        head = self.pick(
            f"for (int {i} = 0, {i}n = {top}; {i} < {i}n; ++{i})",
            f"for (int {i} = {top}; {i} >= 0; {i} -= {self.rng.randint(1, 2)})",
            lambda: f"for (int {i} = 0; {i} < 4 && {self.test(inner)}; ++{i})",
        )
        return f"{head} {self.block(inner, depth)}"

    def choose(self, s, depth, ends):
        a, b = self.block(s.inner(), depth), self.block(s.inner(), depth)
        last = self.assign(s, depth, ends)
        return self.pick(
            f"if ({self.test(s)}) {a}",
            f"if ({self.test(s)}) {a} else {b}",
            f"switch ({self.count(s)} % 4) {{ case 0: {a} case 1: {last} break; case 3: {b} }}",
        )

    def call(self, s, depth, ends):
        name, first, second = self.fresh("t"), self.rng.choice(self.helpers), self.rng.choice(self.helpers)
        callee = self.pick(first, first, f"({self.test(s)} ? {first} : {second})")
        arrays = ", ".join(self.rng.choice(s.arrays) for _ in range(2))
        result = f"{callee}({arrays}, {self.bounded(s)}, {self.count(s)} % 3, zero, one)"
        return f"{{ real {name} = {result}; {self.place(s)} += soft({name}); }}"

    def body(self, s, depth):
        self.label = self.fresh("end")
        total = " + ".join(f"{x} * {self.value(s, 1)}" for x in s.reals)
        return f"{self.block(s.inner(), depth)}\n{self.label}: return {total};"

    def helper(self):
        name = self.fresh("f")
        s = Scope(["y"], ["k"], ["a", "b"] + ["shared"] * (not self.is_kernel), ["zero", "one"])
        again = (
            f"if (k) {{ real t = {name}(b, a, {self.bounded(s)}, k - 1, zero, one); a[k] += soft(t) * y; }}"
        )
        recursion = again if self.rng.random() < (0.1 if self.is_kernel else 0.4) else ""
        text = f"{self.pick('APART', '')} static real {name}"
        text += "(real* a, real* b, real y, int k, real zero, real one) {\n"
        text += f"{self.assign(s, 0, [])} {recursion}\n{self.body(s, 1)}\n}}\n"
        self.helpers.append(name)
        return text

    def helpers_text(self):
        return "".join(self.helper() for _ in range(self.rng.randrange(3)))


def program(seed):
    writer = Writer(seed)
    # The volatile read says what x holds, where a program only copies it.
    start = "real u = x[0], w = x[5], zero = x[6], one = x[7]; double seen = *(volatile double*)(x + n);\n"
    start += "for (int i = 0; i < 4; ++i) shared[i] = i * 0.25;"
    helpers = writer.helpers_text()
    body = writer.body(Scope(["u", "w"], ["n"], ["x", "(x + 2)", "(x + 4)", "shared"], ["zero", "one"]), 3)
    return f"{helpers}PROGRAM(random{seed}) {{\n{start}\n{body}\n}}\n"


def kernel(seed):
    """The body of an energy, after its helpers."""
    writer = Writer(seed, is_kernel=True)
    start = """real u = p[0], w = n ? r[1] : p[1], h[6] = {p[2], 0.5, p[3], 0, 0, 0};
        const real zero = n % 3 ? r[0] : p[3], one = n % 2 ? r[2] : p[0] * p[0] + 0.5;
        for (int j = 0; j < n; ++j) h[j % 6] += r[3 * j] * r[3 * j + 2];"""
    helpers = writer.helpers_text()
    body = writer.body(Scope(["u", "w"], ["n", "center"], ["h", "(h + 2)"], ["p[4]", "zero", "one"]), 3)
    return helpers, f"{{\n{start}\n{body}\n}}\n"


class ParallelWriter(Writer):
    """OpenMP regions without races, on the arrays a and b of 88 numbers and c of 40. n is at most 20."""

    def __init__(self, seed):
        super().__init__(seed, is_kernel=True)  # Its helpers then leave the global alone.
        self.has_shortcuts = seed % 4 == 3

    def at_equality(self, s, x):
        return super().at_equality(s, x) if self.has_shortcuts else x

    def skip(self, s, depth, ends):
        return (super().skip if self.has_shortcuts else self.assign)(s, depth, ends)

    def reads(self, source, i):
        """Where other threads read too: mostly at places that can be foreseen."""
        near = [f"{i} + {self.rng.randrange(4)}" for _ in range(4)]
        far = [
            f"({i} + 1) % n",
            f"{i} ? {i} - 1 : n",
            f"n - {i}",
            f"{i} / 2",
            f"places[{i}]",
            "n",
            f"2 * {i}",
        ]
        return [f"{source}[{x}]" for x in near + self.rng.sample(far, self.rng.randrange(3))] + ["u", "w"]

    def formula(self, reads, depth=2):
        """Without libm, so that its loop can run on SIMD lanes."""
        if depth == 0:
            return self.rng.choice(reads)
        x, y = (self.formula(reads, self.rng.randrange(depth)) for _ in range(2))
        return self.pick(f"({x} - {y})", f"({x} * {y})", f"soft({x} + {y})", f"({x} / (2 + {y} * {y}))")

    def work(self, source, target, spare, i):
        """A loop's body, and the clauses that it needs."""
        reads, j, term = self.reads(source, i), self.fresh("j"), self.fresh("t")
        kind = self.rng.randrange(5)
        if kind == 0 and target != "c":
            s = Scope([term], [i, "n"], [f"({target} + 4 * {i})"], [*reads, "zero", "one"])
            return f"real {term} = u; sum += [&]() -> real {{ {self.body(s, 2)} }}();", "reduction(+ : sum)"
        text = f"real {term} = soft({self.formula([*reads, f'{target}[{i}]'], 3)});"
        if kind == 1:
            pairs = [f"{source}[{j}]", f"{source}[2 * {j}] * {source}[2 * {j} + 1]", *reads[:2]]
            text += (
                f" for (int {j} = 0; {j} < {self.pick('n', i)}; ++{j}) {term} += {self.formula(pairs)} / 8;"
            )
        text += f" {target}[{i}] {self.pick('=', '=', '+=', '*=')} soft({term});"
        place = f"{spare}[{self.pick(f'places[{i}]', '1', f'{i} / 3')}]"
        return self.pick(
            *[(text, "")] * 3,
            (f"{text} sum += {term} * {self.rng.choice(reads)};", "reduction(+ : sum)"),
            (f"{text}\n#pragma omp atomic\n{place} += {term};", ""),
            (f"{text}\n#pragma omp critical\n{place} *= 1 + soft({term}) / 4;", ""),
        )

    def shared_loop(self, directive):
        i, k = self.fresh("i"), self.fresh("k")
        schedule = self.pick("static", "static", "static", "static, 2", "dynamic", "dynamic, 9", "guided")
        body, clauses = self.work(*self.rng.sample("abc", 3), i)
        head = self.pick(
            f"for (int {i} = 0; {i} < n; ++{i}) {{",
            f"for (long {i} = n - 1; {i} >= 0; --{i}) {{",
            f"for (int {k} = 0; {k} < n / 3; ++{k}) for (int {k}k = 0; {k}k < 3; ++{k}k) "
            f"{{ int {i} = 3 * {k} + {k}k;",
        )
        clauses += " collapse(2)" * (k in head)
        waits = self.pick("", " nowait") if directive == "for" else ""
        return f"#pragma omp {directive} schedule({schedule}) {clauses}{waits}\n{head} {body} }}\n" + (
            "#pragma omp barrier\n" if waits else ""
        )

    def steps(self, parts, depth):
        """All threads must take the same way through these."""
        step, text = self.fresh("s"), "".join(self.pick(*parts) for _ in range(self.rng.randint(1, 2)))
        text += self.steps(parts, depth - 1) if depth and self.rng.random() < 0.5 else ""
        return self.pick(
            text,
            f"for (int {step} = 0; {step} < 2 + n % 2; ++{step}) {{\n{text}}}\n",
            f"if (n > 3) {{\n{text}}}\n",
        )

    def region(self):
        def shared():
            return self.shared_loop("for")

        once = "#pragma omp single\nw = soft(w + sum * a[1]);\n"
        own = "u = soft(u + b[2]);\n#pragma omp barrier\n"
        text = self.steps([shared, shared, once, own], 1)
        copy = "const real first = u; real u = first;"  # Which the serial program changes.
        return f"{{ {copy}\n#pragma omp parallel firstprivate(u)\n{{\n{text}}}}}\n"


def parallel_program(seed):
    """For tests/cc/openmp/threads.hpp."""
    writer = ParallelWriter(seed)
    helpers = writer.helpers_text()
    parts = [writer.region, lambda: writer.shared_loop("parallel for")] * 2 + ["u = soft(u * w + sum);\n"]
    return f"""{helpers}static real random{seed}(real* x, int n) {{
        real u = x[0], w = x[5], zero = x[6], one = x[7], sum = 0, a[88], *c = x + 8;
        real* b = (real*)malloc(88 * sizeof(real));
        int places[20];
        for (int i = 0; i < 88; ++i) a[i] = x[i % 6] * x[8 + i % 40], b[i] = x[8 + 3 * i % 40];
        for (int i = 0; i < n; ++i) places[i] = i * i % 7;
        {writer.steps(parts, 1)}
        for (int i = 0; i < 88; ++i) sum += (a[i] - b[i]) * sin(1.0 + i);
        free(b);
        return sum * w;
    }}\n"""
