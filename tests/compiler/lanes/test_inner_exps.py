"""Several `exp`s in an inner loop of many sums: multiples become powers, and the others run ahead."""

from libdescriptor.compiler.backend.target import named_target
from libdescriptor.compiler.kernels.pipeline import build
from tests.compiler.kernels.gangs import reference, request, source
from tests.compiler.kernels.test_kernels_differentiate import LENGTH, check_gradient


def kernel(*rates):
    terms = " ".join(f"s[{i}] += c * std::exp({rate} * u);" for i, rate in enumerate(rates))
    return source(
        f"""{LENGTH} ENERGY {{
        double s[5] = {{}};
        for (int j = 0; j < n; ++j)
            for (int k = 0; k < j; ++k) {{
                const double c = r[3 * j] * r[3 * k + 1], u = p[1] * length(r + 3 * k) + c * c;
                {terms}
            }}
        return std::sin(s[0] * s[1]) + s[2] * s[3] * s[4];
    }}"""
    )


def test_values_and_gradients_stay_right(tmp_path):
    mixed = kernel(-0.01, -0.03, -0.09, 0.02, -0.81)
    check_gradient(mixed, reference(mixed, tmp_path))


def test_only_small_whole_multiples_share_an_exp():
    def exps(*rates):
        module, info = build(kernel(*rates), request(["out"]), named_target("avx2"), lambda *_: None)
        ops = module.functions[info.symbol].body.walk()
        return sum(op.name == "lshr" and op.result.type.lanes > 1 for op in ops)  # One in each `exp`.

    # Of 0.01, 0.81 is too large a multiple, although it is a small one of 0.09.
    assert exps(-0.01, -0.03, -0.09, 0.02, -0.81) == 3 * exps(-0.01, -0.03, -0.09, -0.02, -0.32) > 0
