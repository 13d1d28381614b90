"""Seeded kernels in the shapes that the passes look for, and in shapes that nearly are."""

import random

PREAMBLE = """
static double length(const double* v) { return std::sqrt(v[0]*v[0] + v[1]*v[1] + v[2]*v[2]); }
static double dot(const double* u, const double* v) { return u[0]*v[0] + u[1]*v[1] + u[2]*v[2]; }
static double series(double x) {
    double s = 0, t = 1;
    for (int i = 0; i < 12; ++i) s += t *= x / (i + 3);
    return s;
}
"""
LISTS = [  # Each fills a list, and then says how to get entry # from it, and how long it is.
    ("", "", "#", "n"),
    ("int near[n + 1], m = 0;", "near[m++] = j;", "near[#]", "m"),
    ("std::vector<int> near;", "near.push_back(j);", "near[#]", "(int)near.size()"),
    ("std::vector<int> near; near.reserve(n);", "near.emplace_back(j);", "near.at(#)", "(int)near.size()"),
    (
        "std::vector<int> near;",
        "{ near.push_back(j); if (species[j]) near.push_back(j); }",
        "near[#]",
        "(int)near.size()",
    ),
    (
        "struct E { double d; int j; }; std::vector<E> near;",
        "near.push_back({r[3 * j], j});",
        "near[#].j",
        "(int)near.size()",
    ),
    (
        "std::vector<int> near;",
        "{ if (j == 3) near.clear(); near.push_back(j); }",
        "near[#]",
        "(int)near.size()",
    ),
    (
        "std::vector<int> near;",
        "{ near.push_back(j); if (j == 2) near.pop_back(); }",
        "near[#]",
        "(int)near.size()",
    ),
]
BODIES = [
    "if ({1}) z += {term};",
    "if (a != b && {0} && {1}) z += {term};",
    "z += ({1}) ? {term} : 0.1;",
    "if (!({1})) continue; z += {term}; ++hits;",
]


def constant(rng, keys):
    """Positive, and made of parameters alone."""
    a, b = (rng.choice([*keys, "center", "2", "4"]) for _ in range(2))
    return rng.choice(
        [
            f"p[{a}]",
            f"std::sqrt(p[{a}] * p[{b} + 1])",
            f"(1 / p[{a}])",
            f"std::exp(-p[{a}] / p[{b}])",
            f"(p[{a}] > 1 ? std::log(p[{a}] + p[{b}]) : p[5])",
            f"series(p[{b}])",
            f"({a} == {b} ? p[3] : std::pow(p[{a}], p[3]))",
        ]
    )


def radial(rng, x):
    d, c = f"length(r + 3 * {x})", constant(rng, [f"species[{x}]"])
    return rng.choice(
        [
            f"std::exp(-{c} * {d})",
            f"({c} / {d})",
            f"std::cos({d})",
            f"r[3 * {x} + 1]",
            f"({d} < 1.4 ? 1.0 : 1.4 / {d})",
        ]
    )


def guard(rng, x):
    d = f"length(r + 3 * {x})"
    return rng.choice(
        [
            "true",
            f"{d} < 1.7",
            f"{d} < p[2] - 0.3 * species[{x}]",
            f"dot(r + 3 * {x}, r + 3 * {x}) < 3",
            f"r[3 * {x}] > -0.5",
        ]
    )


def kernel_text(seed):
    rng = random.Random(seed)
    declaration, push, entry, count = rng.choice(LISTS)
    shared, function = rng.random(), rng.random()
    tests = [guard(random.Random(shared if rng.random() < 0.7 else x), x) for x in "jk"]
    legs = [radial(random.Random(function if rng.random() < 0.7 else x), x) for x in "jk"]
    inner = rng.choice(
        ["int b = a + 1; b < m", "int b = 0; b < a", "int b = 0; b < m", "int b = a; b < m - 1"]
    )
    cosine = "dot(r + 3 * j, r + 3 * k) / (length(r + 3 * j) * length(r + 3 * k))"
    both = rng.choice(["{} * {}", "{} * {}", "std::exp({} + {})", "std::exp(-p[0] * ({} + {}))"]).format(
        *legs
    )
    term = f"{both} * ({cosine} + {constant(rng, ['species[j]', 'species[k]'])})"
    body = rng.choice(BODIES).format(*tests, term=term)
    return f"""{PREAMBLE}
ENERGY {{
    {declaration}
    {f"for (int j = 0; j < n; ++j) if ({guard(rng, 'j')}) {push}" if push else ""}
    const int m = {count};
    double e = {constant(rng, [])};
    int hits = 0;
    {rng.choice(["", "", "for (int l = 0; l < 10; ++l)"])}
    for (int a = 0; a < m; ++a) {{
        const int j = {entry.replace("#", "a")};
        {rng.choice(["", f"e += {radial(rng, 'j')};"])}
        {rng.choice(["", f"if (!({tests[0]})) continue;"])}
        double z = 0;
        for ({inner}; ++b) {{
            const int k = {entry.replace("#", "b")};
            {body}
        }}
        e += {rng.choice(["z", "z", "std::sqrt(1 + z * z)"])};
    }}
    return {rng.choice(["e", "p[1] * e", "e / p[center] + hits", "e * e"])};
}}"""
