"""Seeded random functions that alias, change and rebind arrays and lists, under branches and in loops."""

import random

START = """
    n = len(r)
    x, y, m = 0, 0.5, 1
    a, b, c = r[:, 0] * 1, np.zeros(n), np.cos(r[:, 1])
    u, v = np.zeros(3), np.array([1.0, 2.0, 3.0])
    p, q = [0.5], [1, 2]
    M = np.outer(c, a)
"""
STATEMENTS = """\
{x} = {X}; {x} += {X}; m += 1; m = 1 - m; {a} = np.sin({A}); {a} = {A} * 0.5; {a} += {A}; {a} *= 0.5
{a}[:] = {A}; {a}[{A} > 0.2] = {X}; {a}[1:] = ({A})[:-1]; {u} = {U} * 0.5; {u} += {U}
{u}[m % 3] = {X}; {p}.append({X}); {p}[-1] = {X}; {x} = sum(z for z in {p} if z > 0.3)
M = np.outer({A}, {A}); M *= 0.5; M[M > 0.3] = {X}; np.fill_diagonal(M, {X})
{x} = np.sum(M[{A} > 0] ** 2); {a} = {a}; {u} = {u}; {p} = {p}; a, b = b, a; {u} = {u} if {T} else {u}
{u}[0] += 1; {x} = np.sum(np.sin(M) * ({A})[:, None] * {A}); {a} = {a}[::-1]; M = M.T"""
END = "    return np.concatenate([[x, y, m, np.sum(M * a)], a, b, c, u, v, p, q])\n"


class Writer:
    def __init__(self, seed):
        self.pick = random.Random(seed).choice

    def fill(self, text, counters, depth=0):
        """Each {letter} becomes something of that kind."""
        j = counters[-1] if counters else None
        simple = {
            "x": ["x", "y"],
            "a": ["a", "b", "c"],
            "u": ["u", "v"],
            "p": ["p", "q"],
            "X": ["x", "y", "m", "0.25", "2", "{u}[m % 3]", "{p}[-1]", "len({p})"]
            + ["{a}[J]", "{a}[-1 - J]", "r[J, 2]", "M[J, -1]"] * bool(j),
            "A": ["{a}", "{a}", "{a}[::-1]", "r[:, 2]", "species"],
            "U": ["{u}", "{u}", "{u}[::-1]"] + ["r[J]"] * bool(j),
            "T": ["{X} > {X}", "m % 2", "center == 1", "not 0 < {X} < 1", "n > 2 and {X} < 1"],
        }
        compound = {
            "X": [
                "math.sin({X} * {X})",
                "({X} - {X})",
                "np.sum({A})",
                "({U} @ {U})",
                "({X} if {T} else {X})",
            ],
            "A": [
                "np.sin({A} * {X})",
                "({A} + {A})",
                "np.where({A} > 0.3, {A}, {X})",
                "(r @ {U})",
                "(np.sin(M) @ {A})",
            ],
            "U": ["np.sin({U} + {X})", "({U} - {U})", "np.sin({A} @ r)"],
        }
        parts = text.replace("J", j or "").replace("}", "{").split("{")
        for i in range(1, len(parts), 2):
            choices = simple[parts[i]] + (compound.get(parts[i], []) if depth < 2 else [])
            parts[i] = self.fill(self.pick(choices), counters, depth + 1)
        return "".join(parts)

    def block(self, count, counters=(), depth=1):
        choices = [x.strip() for x in STATEMENTS.replace("\n", ";").split(";")]
        choices += ["{a}[J] += {X}", "M[J] += {A}", "if {T}: continue", "if {T}: break"] * 2 * bool(counters)
        choices += ["if", "for"] * 4 * (depth < 4)
        text, indent = "", "    " * depth
        for _ in range(count):
            line = self.pick(choices)
            if line == "if":
                text += f"{indent}if {self.fill('{T}', counters)}:\n" + self.block(2, counters, depth + 1)
                text += self.pick(["", f"{indent}else:\n" + self.block(1, counters, depth + 1)])
            elif line == "for":
                j = f"j{depth}"
                span = self.pick(["n", "1, n, 2", "n - 1, -1, -1", *counters])
                text += f"{indent}for {j} in range({span}):\n" + self.block(3, (*counters, j), depth + 1)
            else:
                text += f"{indent}{self.fill(line, counters)}\n"
        return text


def module(seeds, statements=6):
    """The text of a module, with a function `kernel_<seed>` for each seed."""
    head = "def kernel_{}(r, species, center, **_):"
    functions = (head.format(seed) + START + Writer(seed).block(statements) + END for seed in seeds)
    return "import math\nimport numpy as np\n\n" + "\n".join(functions)
