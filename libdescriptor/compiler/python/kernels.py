"""A Python function as the C++ text of a kernel.

`code.py` says how translating works. Numbers are in `scalars.py`, arrays in `formulas.py` and `arrays.py`,
control flow in `flow.py`, and the syntax in `expressions.py` and `statements.py`.
"""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NoReturn

import numpy as np

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.arguments import matched
from libdescriptor.compiler.python.arrays import array_of
from libdescriptor.compiler.python.buffers import Buffer
from libdescriptor.compiler.python.code import Again, Gone, Place, out, refusal, refuse, throw
from libdescriptor.compiler.python.flow import NOTHING
from libdescriptor.compiler.python.formulas import Formula, shown
from libdescriptor.compiler.python.iteration import described
from libdescriptor.compiler.python.lists import neighbour_count
from libdescriptor.compiler.python.loops import Index, for_each, offset, size_of
from libdescriptor.compiler.python.scalars import ZERO, Scalar, constant
from libdescriptor.compiler.python.sharing import check_sharing
from libdescriptor.compiler.python.statements import call
from libdescriptor.compiler.python.values import formula_of, lift
from libdescriptor.errors import CompileError

Entry = Literal["energy", "describe", "pair"]

_NEIGHBOURS = "int count, const double* r, const int* species, int center, const double* parameters"
_HEADS = {
    "energy": f'extern "C" double energy({_NEIGHBOURS}) {{\n  const long n = count;',
    "describe": f'extern "C" void describe({_NEIGHBOURS}, double* out) {{\n  const long n = count;',
    "pair": "static double pair(double distance, int a, int b, const double* parameters) {",
}
# Each goes into the text only if its key occurs there.
_SUPPORT = {
    "std::vector": "#include <vector>",
    "ld::Error": "namespace ld { struct Error { const char* what; }; }",
    "ld::IndexError": "namespace ld { struct IndexError { const char* what; }; }",
    "ld::power": """namespace ld {
inline long power(long x, long y) { long z = 1; while (y-- > 0) z *= x; return z; } }""",
    "ld::factorial": """namespace ld {
inline long factorial(long x) { long z = 1; while (x > 1) z *= x--; return z; } }""",
}


def translated(
    function: Callable[..., Any], entry: Entry, values: Mapping[str, Any], species: int, width: int = 1
) -> tuple[str, str]:
    """The name of the function's file, and the C++. The parameters' `values` end with the cutoff."""
    place, facts = _place_of(function), dict[Hashable, Any]()
    positional, named = matched(function, entry == "pair", values)
    while True:
        out.start(facts, place)
        try:
            with suppress(Gone):
                inputs = _inputs(entry, species) | _parameters(values, entry == "pair", species)
                given = [lift(x[0]) if isinstance(x, tuple) else inputs[x] for x in positional]
                leave = partial(_finish, entry, width)
                leave(call(function, given, {name: inputs[x] for name, x in named.items()}, leave))
            body = out.text()
            check_sharing()
        except Again:
            continue
        except RecursionError:
            raise refusal(place, "an expression here is nested too deeply", "build it in a loop") from None
        except CompileError:
            if not out.has_learned:
                raise
        if not out.has_learned:
            lines = [text for key, text in _SUPPORT.items() if key in body]
            lines += [text.replace("@", name, 1) for text, name in out.tables.items() if f"{name}[" in body]
            return os.path.basename(place.file), "\n".join([*lines, _HEADS[entry], body, "}", ""])


def _place_of(function: Any) -> Place:
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return Place(code.co_filename, code.co_firstlineno) if code else Place("<function>", 1)


def _inputs(entry: Entry, species: int) -> dict[str, Any]:
    if entry == "pair":
        return {"<distance>": s.unknown("distance", float)}
    n = neighbour_count()
    shape = n, constant(3)
    return {
        "<r>": array_of(Formula(shape, float, lambda index: s.pure("r[{}]", float, offset(shape, index)))),
        "<species>": array_of(Formula((n,), int, lambda index: _species(species, "species[{}]", *index))),
        "<center>": _species(species, "center"),
    }


def _species(count: int, template: str, *operands: Scalar) -> Scalar:
    return s.pure(template, int, *operands, low=0, high=(0, count - 1)) if count > 1 else ZERO


def _parameters(values: Mapping[str, Any], is_pair: bool, species: int) -> dict[str, Any]:
    def entry(start: int, shape: Index, is_whole: bool, index: Index) -> Scalar:
        place = s.add(offset(shape, index), constant(start))
        return s.pure("parameters[{}]", float, place, is_whole=is_whole)

    found, start = dict[str, Any](), 0
    for name, value in values.items():
        array = np.asarray(value)
        shape = tuple(map(constant, array.shape))
        formula = Formula(shape, float, partial(entry, start, shape, array.dtype.kind in "biu"))
        if is_pair and shape:
            found[name] = formula.at((_species(species, "a"), _species(species, "b")))
        else:
            found[name] = array_of(formula, f"the parameter {name!r}")
        start += math.prod(array.shape)
    return found


def _finish(entry: Entry, width: int, value: Any) -> NoReturn:
    if value is NOTHING or value is None:
        if out.block.scope is out.top and not out.has_returned:
            refuse("the function returns nothing", "end it with `return`")
        throw("the function ends without returning a value")
    result = formula_of(value)
    if entry != "describe":
        if any(length.value != 1 for length in result.shape):
            refuse(
                f"an energy is one number, but this is {described(value)} of shape {shown(result.shape)}",
                "sum it",
            )
        out.line(f"return {s.cast(result.entries()[0], float).code};")
    else:
        if len(result.shape) > 1:
            refuse(f"a descriptor has one axis, but this has the shape {shown(result.shape)}", "add .ravel()")
        size = size_of(result.shape)
        returned = f"{size.value} numbers" if size.is_constant else "another count of numbers"
        s.require(
            s.compare("==", size, constant(width)), f"the width is {width}, but this returns {returned}"
        )
        shape = (constant(width),) * len(result.shape)
        buffer = Buffer(shape, float, "out")
        for_each(shape, lambda index: buffer.store(index, result.at(index)))
        out.line("return;")
    out.has_returned = True
    raise Gone
