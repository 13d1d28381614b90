"""Operands that tables pick are read again in the backward sweep only where nothing has changed them."""

import pytest

from libdescriptor.compiler.kernels.code import compile_kernel
from tests.compiler.kernels.gangs import reference, request, source
from tests.compiler.kernels.test_kernels_differentiate import check_gradient

KERNEL = """
static const int A[] = {{0, 1, 2, 3, 1, 2, 0, 3, 2, 1, 0, 2}}, B[] = {{1, 1, 3, 0, 2, 2, 3, 3, 0, 0, 2, 1}};
static const int OUT[] = {{4, 5, 6, 7, 4, 5, {place}, 7, 4, 5, 6, 7}};
ENERGY {{
    double v[8] = {{}}, e = 0;
    for (int j = 0; j < n; ++j) v[j % 4] += p[j % 3] * r[3 * j] * r[3 * j + 1];
    for (int i = 0; i < 11 + center; ++i) v[OUT[i]] += v[A[i]] * v[B[i]];
    {later}
    for (int i = 0; i < 8; ++i) e += std::sin(v[i] / (i + 9));
    return e;
}}"""


@pytest.mark.parametrize(
    ("place", "later", "is_settled"),
    [(6, "v[4 + center] = p[0];", True), (3, "", False), (6, "v[center] = p[0];", False)],
    ids=["apart", "the loop writes an operand", "later code writes an operand"],
)
def test_operands_are_taped_unless_they_are_settled(tmp_path, place, later, is_settled):
    kernel = source(KERNEL.format(place=place, later=later))
    check_gradient(kernel, reference(kernel, tmp_path))
    said = compile_kernel(kernel, request(["out", "r_bar", "parameters_bar"], ["out_bar"])).info.explanation
    assert ("that need no tape: 2" in said) == is_settled
