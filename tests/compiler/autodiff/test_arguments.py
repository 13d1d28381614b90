"""Memory that the caller owns: objects, growing vectors, constants, and outputs that are inputs too."""

import ctypes

import numpy as np
import pytest

from libdescriptor.compiler.autodiff.forward import forward
from libdescriptor.compiler.autodiff.reverse import reverse
from libdescriptor.errors import NotDifferentiableError
from tests.compiler.autodiff.programs import Pair, call, link, translated

SOURCE = """#include <vector>
struct Term { virtual double at(double y) const = 0; virtual double other(double y) const { return y; } };
struct Line : Term { double a; double at(double y) const override { return a * y; } };
struct Square : Term {
    Term* inner;
    double at(double y) const override { return inner->at(y) * inner->at(y); }
    double other(double y) const override;
};
double Square::other(double y) const { return y * 2; }
struct List { List* next; double value; };
struct Buffer { double* data; long size; };
extern "C" {
Term* make(double a) { auto* line = new Line; line->a = a; auto* s = new Square; s->inner = line; return s; }
double slope_of(Square* term) { return static_cast<Line*>(term->inner)->a; }
double evaluate(Term* term, double y) { return term->at(y); }

void* empty() { return new std::vector<double>; }
double* elements(std::vector<double>* v) { return v->data(); }
long length(std::vector<double>* v) { return v->size(); }
void destroy(std::vector<double>* v) { delete v; }
double fill(std::vector<double>& v, double y, int n) {
    for (int i = 0; i < n; ++i) v.push_back(i * y);
    return v.back() * v[1];
}

double product(const List* list) { double p = 1; for (; list; list = list->next) p *= list->value; return p; }
void resize(Buffer* b, double y, long n) {
    b->data = (double*)realloc(b->data, 8 * n);
    for (b->size = 0; b->size < n; b->size++) b->data[b->size] = y * y;
}
double lookup(Buffer* b, double y) { return b->data[1] * y; }
void squares(const double* in, double* out, int n) { for (int i = 0; i < n; ++i) out[i] = in[i] * in[i]; }
void norm(const double* in, double* out, int n) {
    double s = 0;
    for (int i = 0; i < n; ++i) s += in[i] * in[i];
    *out = s;
}
double through(double y, volatile double* t) { t[0] = y * y; return t[0]; }
double stashed(double* x, double* volatile* slot) { *slot = x; return **slot; }
}
"""
HELPERS = ["make", "slope_of", "empty", "elements", "length", "destroy"]
INPUTS = {
    "evaluate": [0, 1],
    "fill": [0, 1],
    "product": [0],
    "lookup": [0, 1],
    "squares": [0, 1],
    "norm": [0, 1],
}


@pytest.fixture(scope="module")
def module():
    return translated(SOURCE, keep=[*HELPERS, *INPUTS, "resize", "through", "stashed"])


@pytest.fixture(scope="module")
def library(module, tmp_path_factory):
    exports = {f"plain_{name}": module.functions[name] for name in HELPERS}
    for name, inputs in INPUTS.items():
        exports[f"{name}_forward"] = forward(module, module.functions[name], inputs, strict=True)
        exports[f"{name}_reverse"] = reverse(module, module.functions[name], inputs, strict=True)[0]
    exports["resize_forward"] = forward(module, module.functions["resize"], [0, 1], strict=True)
    return link(module, exports, tmp_path_factory.mktemp("arguments"))


def pointer(library, name, *arguments):
    return ctypes.c_void_p(call(library, f"plain_{name}", *arguments, result=ctypes.c_void_p))


def test_virtual_calls_on_an_argument(library):
    term, shadow = pointer(library, "make", 3.0), pointer(library, "make", 0.0)
    found = call(library, "evaluate_reverse", term, 2.0, shadow, 1.0, result=Pair)
    assert (found.value, found.tangent, call(library, "plain_slope_of", shadow)) == (36, 36, 24)
    tangent = pointer(library, "make", 1.0)
    assert call(library, "evaluate_forward", term, 2.0, tangent, 0.5, result=Pair).tangent == 24 + 18


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_shadow_vector_grows_with_its_vector(mode, library):
    vector, shadow = pointer(library, "empty"), pointer(library, "empty")
    found = call(library, f"fill_{mode}", vector, 3.0, 20, shadow, 1.0, result=Pair)
    assert (found.value, found.tangent) == (19 * 9, 19 * 6)
    assert call(library, "plain_length", shadow, result=ctypes.c_long) == 20
    elements = ctypes.cast(pointer(library, "elements", shadow), ctypes.POINTER(ctypes.c_double))
    assert elements[:20] == (list(range(20)) if mode == "forward" else [0] * 20)
    for owner in (vector, shadow):
        call(library, "plain_destroy", owner)


def test_a_shadow_struct_keeps_its_size(library):
    buffer, shadow = np.zeros(2, np.int64), np.zeros(2, np.int64)
    call(library, "resize_forward", buffer, 3.0, ctypes.c_long(5), shadow, 1.0)
    assert shadow[1] == 5
    assert ctypes.cast(int(shadow[0]), ctypes.POINTER(ctypes.c_double))[:5] == [6] * 5


def test_a_reallocated_output_has_no_place_for_a_seed(module):
    with pytest.raises(NotDifferentiableError, match="newly allocated"):
        reverse(module, module.functions["resize"], [0, 1], strict=True)


def test_a_table_that_a_shadow_shares_is_constant(library):
    table = np.array([2.0, 5.0])
    buffer = np.array([table.ctypes.data, 2], np.int64)
    for mode in ("forward", "reverse"):
        assert call(library, f"lookup_{mode}", buffer, 3.0, buffer.copy(), 1.0, result=Pair).tangent == 5
    assert list(table) == [2, 5]


def test_a_linked_list(library):
    nodes, shadows = np.zeros((2, 9, 2))
    for chain in (nodes, shadows):
        chain.view(np.int64)[:-1, 0] = chain.ctypes.data + 16 * np.arange(1, 9)
    nodes[:, 1] = np.arange(1, 10)
    assert call(library, "product_reverse", nodes, shadows, 1.0) == 362880
    np.testing.assert_array_equal(shadows[:, 1], 362880 / nodes[:, 1])


@pytest.mark.parametrize(
    ("name", "outputs", "gradient"), [("squares", [4, 9, 16], [4, 6, 8]), ("norm", [29, 3, 4], [4, 7, 9])]
)
def test_an_output_may_be_an_input(name, outputs, gradient, library):
    x, bar = np.array([2.0, 3, 4]), np.ones(3)
    call(library, f"{name}_reverse", x, x, 3, bar, bar)
    assert (list(x), list(bar)) == (outputs, gradient)


def test_a_last_store_costs_no_tape(library):
    peak, x = ctypes.c_long.in_dll(library, "arena_peak"), np.ones(100)
    peak.value = 0
    call(library, "norm_reverse", x, np.zeros(1), 100, np.zeros(100), np.ones(1))
    assert peak.value == 0


@pytest.mark.parametrize("name", ["through", "stashed"])
@pytest.mark.parametrize("mode", [forward, lambda *arguments: reverse(*arguments)[0]])
def test_active_data_in_a_constant_argument_is_refused(name, mode, module, tmp_path):
    with pytest.raises(NotDifferentiableError, match="'argument 2', which has no shadow"):
        link(module, {"derivative": mode(module, module.functions[name], [0])}, tmp_path)
