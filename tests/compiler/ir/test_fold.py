"""Folded constants, against the same instructions run by the processor."""

import ctypes
import itertools

import numpy as np

from libdescriptor.compiler.backend.machine import build_library
from libdescriptor.compiler.ir.build import apply, cast, compare, into, load, offset, store
from libdescriptor.compiler.ir.nodes import I8, I32, I64, PTR, Block, Function, Module, Value, const, number
from libdescriptor.compiler.ir.simplify import simplify

NUMBERS = [0, 1, -1, 5, 127, -128]
NAMES = ["add", "sub", "mul", "and", "or", "xor", "smin", "smax"]
PREDICATES = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]


def expressions(a, b):
    values = [apply(name, a, b) for name in NAMES] + [compare(predicate, a, b) for predicate in PREDICATES]
    values += [apply("udiv", a, apply("or", b, 1)), apply("shl", a, apply("and", b, 7)), cast("zext", a, I32)]
    return [cast(how, x, I64) for x in values for how in ("zext", "sext")]


def test_integer_constants_fold_to_what_the_processor_computes():
    body = Block([Value(PTR), Value(PTR)])
    with into(body):
        values = expressions(*(load(I8, offset(body.params[0], i)) for i in range(2)))
        for i, value in enumerate(values):
            store(offset(body.params[1], 8 * i), value)
    library = build_library(Module({"run": Function("run", body)}))
    for pair in itertools.product(NUMBERS, repeat=2):
        operands, right = np.array(pair, np.int8), np.zeros(len(values), np.int64)
        library.run(*(ctypes.c_void_p(x.ctypes.data) for x in (operands, right)))
        folded = Block()
        with into(folded):
            folded.yields = expressions(*(const(I8, x) for x in pair))
        simplify(folded)
        assert [number(x) for x in folded.yields] == list(right), pair
