"""Print libdescriptor/compiler/lanes/maths/coefficients.py.

Each polynomial interpolates at Chebyshev's nodes, which is within a small factor of the best fit.
"""

from functools import cache

import mpmath as mp


def fit(function, low, high, terms):
    coefficients, error = mp.chebyfit(function, [low, high], terms, error=True)
    return coefficients[::-1], f"within {mp.nstr(error, 2)}"


def fit_ratio(function, weight, nodes, terms):
    """P / Q with P(0) = Q(0) = 1, where P has so many terms and Q one more.

    Least squares on P - function Q is linear. Each round divides that by the last round's Q.
    """
    rows = [
        [x**k for k in range(1, terms)] + [-function(x) * x**k for k in range(1, terms + 1)] for x in nodes
    ]
    values, weights = [function(x) for x in nodes], [weight(x) for x in nodes]
    q = [1]
    for _ in range(4):
        scales = [w / mp.polyval(q[::-1], x) for x, w in zip(nodes, weights, strict=True)]
        matrix = mp.matrix([[a * scale for a in row] for row, scale in zip(rows, scales, strict=True)])
        found = list(mp.lu_solve(matrix, [(y - 1) * scale for y, scale in zip(values, scales, strict=True)]))
        p, q = [1, *found[: terms - 1]], [1, *found[terms - 1 :]]
    error = max(
        abs(mp.polyval(p[::-1], x) / mp.polyval(q[::-1], x) - y) * w
        for x, y, w in zip(nodes, values, weights, strict=True)
    )
    return p, q, f"within {mp.nstr(error, 2)}"


def pieces(value, *bits):
    """A sum of positive doubles, all but the last cut to so many bits."""
    parts = []
    for count in bits:
        unit = mp.ldexp(1, mp.frexp(value)[1] - count)
        parts.append(mp.floor(value / unit) * unit)
        value -= parts[-1]
    return [*parts, value], f"in pieces of {', '.join(map(str, bits))} and 53 bits"


def odd_tail(function):
    """P(z), where function(x) = x + x z P(z) and z = x**2."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def exp_tail(r):
    return (mp.expm1(r) - r) / r**2 if abs(r) > 1e-40 else mp.mpf(0.5)


def cos_tail(z):
    return (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2


@cache
def scaled_erfc(x):
    return mp.exp(x * x) * mp.erfc(x)


def erfc_tables(prefix="", terms=10, end=0.902):
    root = mp.mpf(float(mp.sqrt(mp.pi)))  # As the code has it, so that the fit makes up for its rounding.
    # Chebyshev's nodes in x / (x + 3), up to where erfc underflows.
    spread = [end * mp.sin(mp.pi * (k + 0.5) / 96) ** 2 for k in range(48)]
    nodes, last = [3 * t / (1 - t) for t in spread], 10 if prefix else 27.5
    p, q, note = fit_ratio(lambda x: 1 / scaled_erfc(x) - root * x, scaled_erfc, nodes, terms)
    return {
        f"{prefix}ERFC_P": (
            f"P, where e^(-x^2) / erfc x = x sqrt pi + P / Q for x from 0 to {last}",
            p,
            note,
        ),
        f"{prefix}ERFC_Q": ("Q", q, "of the same"),
    }


def tanh_tables():
    nodes = [1.001 * mp.sin(mp.pi * (k + 0.5) / 64) ** 2 for k in range(32)]
    p, q, note = fit_ratio(lambda z: -3 * odd_tail(mp.tanh)(z), lambda z: z / 3, nodes, 4)
    return {
        "TANH_P": (
            "P, where (tanh x - x) / x^3 = P / Q in z = x^2, for |x| < 1",
            [-a / mp.mpf(3) for a in p],
            note,
        ),
        "TANH_Q": ("Q", q, "of the same"),
    }


def tables():
    tiny = mp.mpf(10) ** -25
    half_ln2 = 1.001 * mp.ln2 / 2
    s_squared = 1.001 * (3 - 2 * mp.sqrt(2)) ** 2
    r_squared = 1.001 * (mp.pi / 4) ** 2
    atanh_tail = odd_tail(mp.atanh)
    return {
        "LN2": ("ln 2", *pieces(+mp.ln2, 36)),
        "LOG10_2": ("log10 2", *pieces(mp.log10(2), 36)),
        "LOG2_E": ("log2 e", *pieces(1 / mp.ln2, 21)),
        "LOG10_E": ("log10 e", *pieces(1 / mp.ln10, 21)),
        "TWO_THIRDS": ("2/3", *pieces(mp.mpf(2) / 3, 53)),
        "HALF_PI": ("pi/2", *pieces(mp.pi / 2, 53, 53)),
        "HALF_PI_SHORT": ("pi/2", *pieces(mp.pi / 2, 33, 33, 33)),
        "SIXTEENTHS": ("2^(j/16)", [2 ** (mp.mpf(j) / 16) for j in range(16)], "for j from 0 to 15"),
        "EXP": ("(e^r - 1 - r) / r^2, for |r| < ln 2 / 2", *fit(exp_tail, -half_ln2, half_ln2, 10)),
        "EXPM1": ("The same", *fit(exp_tail, -half_ln2, half_ln2, 11)),
        "EXP_SHORT": ("The same, for |r| < ln 2 / 32", *fit(exp_tail, -half_ln2 / 16, half_ln2 / 16, 5)),
        "LOG": (
            "2 (atanh s - s) / s^3 in z = s^2, for |s| < 3 - 2 sqrt 2",
            *fit(lambda z: 2 * atanh_tail(z), tiny, s_squared, 7),
        ),
        "LOG_LONG": (
            "2 (atanh s - s - s^3/3) / s^5 in z = s^2, on the same range",
            *fit(lambda z: 2 * (atanh_tail(z) - mp.mpf(1) / 3) / z, tiny, s_squared, 8),
        ),
        "SIN": ("(sin r - r) / r^3 in z = r^2, for |r| < pi/4", *fit(odd_tail(mp.sin), tiny, r_squared, 6)),
        "COS": (
            "(cos r - 1 + r^2/2) / r^4 in z = r^2, for |r| < pi/4",
            *fit(cos_tail, tiny, r_squared, 6),
        ),
        "ATAN": ("(atan t - t) / t^3 in z = t^2, for |t| < 1/2", *fit(odd_tail(mp.atan), tiny, 0.25, 13)),
        "ASIN": ("(asin s - s) / s^3 in z = s^2, for |s| < 1/2", *fit(odd_tail(mp.asin), tiny, 0.25, 13)),
        "SINH": ("(sinh x - x) / x^3 in z = x^2, for |x| < 3/2", *fit(odd_tail(mp.sinh), tiny, 2.25, 8)),
        "TANH": ("(tanh x - x) / x^3 in z = x^2, for |x| < 5/8", *fit(odd_tail(mp.tanh), tiny, 25 / 64, 12)),
        "ERF": (
            "erf x / x - 1 in z = x^2, for |x| < 1",
            *fit(lambda z: z * odd_tail(mp.erf)(z), tiny, 1, 12),
        ),
        **erfc_tables(),
        **tanh_tables(),
        "SINGLE_LN2": ("From here on, for floats. ln 2", *pieces(+mp.ln2, 15)),
        "SINGLE_HALF_PI": ("pi/2", *pieces(mp.pi / 2, 12, 12)),
        "SINGLE_EXP": ("As EXP", *fit(exp_tail, -half_ln2, half_ln2, 5)),
        "SINGLE_LOG": ("As LOG", *fit(lambda z: 2 * atanh_tail(z), tiny, s_squared, 3)),
        "SINGLE_SIN": ("As SIN", *fit(odd_tail(mp.sin), tiny, r_squared, 3)),
        "SINGLE_COS": ("As COS", *fit(cos_tail, tiny, r_squared, 3)),
        "SINGLE_TANH": ("As TANH", *fit(odd_tail(mp.tanh), tiny, 25 / 64, 5)),
        "SINGLE_ERF": ("As ERF", *fit(lambda z: z * odd_tail(mp.erf)(z), tiny, 1, 7)),
        **erfc_tables("SINGLE_", 5, 0.77),
    }


def main():
    print('"""Written by scripts/maths_coefficients.py. Polynomials list their lowest power first."""')
    with mp.workdps(120):
        for name, (what, values, note) in tables().items():
            print(f"\n# {what}, {note}.\n{name} = (")
            print(*(f"    {float(value)!r}," for value in values), ")", sep="\n")


if __name__ == "__main__":
    main()
