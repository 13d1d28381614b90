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
from libdescriptor.compiler.python.arrays import array_of
from libdescriptor.compiler.python.buffers import Buffer
from libdescriptor.compiler.python.code import Again, Gone, Place, out, refuse, throw
from libdescriptor.compiler.python.flow import NOTHING
from libdescriptor.compiler.python.formulas import Formula, shown
from libdescriptor.compiler.python.iteration import described
from libdescriptor.compiler.python.lists import neighbour_count
from libdescriptor.compiler.python.loops import Index, for_each, offset, size_of
from libdescriptor.compiler.python.scalars import ZERO, Scalar, constant
from libdescriptor.compiler.python.sharing import check_sharing
from libdescriptor.compiler.python.statements import call
from libdescriptor.compiler.python.values import formula_of, lift
from libdescriptor.errors import CompileError, InputError
from libdescriptor.support.parameters import unknown_name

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
    "ld::power": "namespace ld { inline long power(long x, long y) { long z = 1; while (y-- > 0) z *= x; return z; } }",
    "ld::factorial": "namespace ld { inline long factorial(long x) { long z = 1; while (x > 1) z *= x--; return z; } }",
}
_ROLES = {"species": "species", "center": "center", "centre": "center"}


def translated(
    function: Callable[..., Any], entry: Entry, values: Mapping[str, Any], species: int, width: int = 1
) -> tuple[str, str]:
    """The name of the function's file, and the C++. `values` are the parameters, which end with the cutoff."""
    place, facts = _place_of(function), dict[Hashable, Any]()
    positional, named = _arguments(function, entry, values)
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
            problem = "the function recurses too deeply, or to a depth that isn't a constant"
            raise CompileError(problem, "{}:{}".format(*place), "write the recursion as a loop") from None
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


def _arguments(function: Any, entry: Entry, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, str]]:
    """Which input each argument gets, by position and by name. A default comes in a tuple."""
    title = getattr(function, "__name__", "the function")
    try:
        declared = list(inspect.signature(function).parameters.values())
    except ValueError:
        raise InputError(f"{title} must be a function that is written in Python") from None
    kinds = inspect.Parameter
    fixed = ["<distance>"] if entry == "pair" else ["<r>", "<species>", "<center>"]
    leading = [x for x in declared if x.kind <= kinds.POSITIONAL_OR_KEYWORD][: len(fixed)]
    takes_any = {x.kind for x in declared}
    if not leading and kinds.VAR_POSITIONAL not in takes_any:
        raise InputError(
            f"{title} must take {'the distance' if entry == 'pair' else 'r, species, center'} first"
        )
    roles = {x.name: f"<{_ROLES[x.name]}>" for x in declared[1:] if x.name in _ROLES and entry != "pair"}
    # The first arguments may have any names, if all are there.
    rest = [x.name for x in leading[1:]]
    is_whole = len(leading) == len(fixed) and not any(x.default is not x.empty for x in leading[1:])
    if is_whole and not any(
        x in values or roles.get(x, y) != y for x, y in zip(rest, fixed[1:], strict=True)
    ):
        roles |= dict(zip(rest, fixed[1:], strict=True))
    roles |= {x.name: fixed[0] for x in leading[:1]}
    if clash := sorted(roles.keys() & values.keys()):
        raise InputError(
            f"{title} gets {roles[clash[0]][1:-1]} as {clash[0]!r}, so no parameter can have that name"
        )
    names = [
        x.name for x in declared if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD) and x.name not in roles
    ]
    unknown = [name for name in values if name not in (*names, "cutoff")]
    if unknown and kinds.VAR_KEYWORD not in takes_any:
        raise unknown_name(unknown[0], [x for x in names if x != "cutoff"]).at(
            f"{title} has no such argument"
        )
    missing = [x.name for x in declared if x.name in names and x.name not in values and x.default is x.empty]
    if missing:
        raise InputError(f"{title} needs {', '.join(map(repr, missing))}, which `parameters` doesn't give")
    positional: list[Any] = []
    named = {name: name for name in unknown}
    for x in declared:
        source = roles.get(x.name, x.name if x.name in values else (x.default,))
        if x.kind == x.VAR_POSITIONAL:
            positional += fixed[len(positional) :]
        elif x.kind == x.POSITIONAL_ONLY or (x.name in roles and x in leading[: len(positional) + 1]):
            positional.append(source)
        elif x.kind != x.VAR_KEYWORD and isinstance(source, str):
            named[x.name] = source
    return positional, named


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

    found, start = {}, 0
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
