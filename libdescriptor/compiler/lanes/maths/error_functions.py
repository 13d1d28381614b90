"""erf and erfc. Each is given e^(-x^2), which its slope needs too."""

from __future__ import annotations

from libdescriptor.compiler.ir.build import apply, compare, select
from libdescriptor.compiler.ir.nodes import Value
from libdescriptor.compiler.lanes.maths import coefficients as c
from libdescriptor.compiler.lanes.maths.basics import (
    Machine,
    at_most,
    exact_product,
    from_bits,
    mad,
    magnitude,
    polynomial,
    rounded_product,
    to_bits,
    with_sign,
)
from libdescriptor.compiler.lanes.maths.exponentials import exp

_ROOT_PI = 1.772453850905516
_UNDERFLOWS = 27.5


def erfc(machine: Machine, x: Value, gaussian: Value | None = None) -> Value:
    tail = _tail(machine, x, gaussian)
    return select(compare("slt", to_bits(x), 0), 2.0 - tail, tail)


def erf(machine: Machine, x: Value, gaussian: Value | None = None) -> Value:
    size = magnitude(x)
    small = mad(size, polynomial(x * x, c.ERF), size)
    return with_sign(select(compare("olt", size, 1.0), small, 1.0 - _tail(machine, x, gaussian)), x)


def _tail(machine: Machine, x: Value, gaussian: Value | None) -> Value:
    """erfc |x| = e^(-x^2) / (|x| sqrt pi + P / Q), with one division, and one formula for every x.

    P / Q soon becomes the small part of that sum, and so do its rounding errors.
    """
    gaussian = exp(machine, -(x * x)) if gaussian is None else gaussian
    size = at_most(magnitude(x), _UNDERFLOWS)
    # The constant terms come last, so that a small x rounds each polynomial only once.
    p, q = (mad(size, polynomial(size, terms[1:]), terms[0]) for terms in (c.ERFC_P, c.ERFC_Q))
    ratio = q / mad(size * _ROOT_PI, q, p)
    # The Gaussian is that of a rounded square, which alone would cost x^2 ulp.
    return mad(gaussian, -_lost_in_square(machine, size), gaussian) * ratio


def _lost_in_square(machine: Machine, x: Value) -> Value:
    if machine.has_fma:
        return exact_product(x, x)[1]
    head = from_bits(apply("and", to_bits(x), -(2**27)))
    return (head * head - rounded_product(x, x)) + (x - head) * (x + head)
