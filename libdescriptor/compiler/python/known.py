"""The functions, methods and attributes of Python and its libraries that a kernel may use."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FunctionType, GeneratorType
from typing import Any

import numpy as np

from libdescriptor.compiler.python import algebra, library, making, maths, shapes
from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.arrays import Array
from libdescriptor.compiler.python.code import refuse
from libdescriptor.compiler.python.formulas import filled
from libdescriptor.compiler.python.indexing import located
from libdescriptor.compiler.python.iteration import (
    Generator,
    Range,
    backwards,
    collected,
    described,
    enumerated,
    items_of,
    series,
    zipped,
)
from libdescriptor.compiler.python.lists import List
from libdescriptor.compiler.python.loops import size_of
from libdescriptor.compiler.python.operators import apply, in_place, operate, truth
from libdescriptor.compiler.python.scalars import ONE, ZERO, Scalar, constant
from libdescriptor.compiler.python.slots import Transient
from libdescriptor.compiler.python.values import Varies, fixed, formula_of, lift, lower

# Modules whose functions have no effects, by the names that the tables here give them.
_MODULES = {
    "builtins": "builtins",
    "math": "math",
    "numpy": "numpy",
    "numpy.linalg": "linalg",
    "scipy.linalg": "linalg",
    "scipy.special": "special",
    "numpy.polynomial.polynomial": "polynomial",
    "numpy.polynomial.chebyshev": "chebyshev",
    "numpy.polynomial.legendre": "legendre",
    "itertools": "itertools",
    "functools": "functools",
    "operator": "operator",
}
# Of these modules, a function of constants is simply called.
_FOLDED = ("math", "numpy", "linalg", "special", "polynomial", "chebyshev", "legendre")
_EFFECTS = ("put", "place", "copyto", "save", "load", "from", "genfrom", "set", "memmap", "nditer", "info")


class Native(Transient):
    """A function that works on stand-ins."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__()
        self.name, self.function = name, function


class Bound(Transient):
    """A function with some of its arguments."""

    def __init__(self, function: Any, *args: Any, **keywords: Any) -> None:
        super().__init__()
        self.function, self.args, self.keywords = function, args, keywords


def name_of(function: Any) -> str | None:
    """As in "numpy.sum", whatever it was imported as."""
    name: Any = getattr(function, "__name__", None)
    for module, short in _MODULES.items() if isinstance(name, str) else ():
        if vars(sys.modules.get(module, sys)).get(name) is function and module in sys.modules:
            return f"{short}.{name}"
    return None


def implementation(name: str, args: list[Any]) -> Native | FunctionType | None:
    # A generator's items must be made one by one, as the loop that takes them may change what it reads.
    is_lazy = (
        name in ("builtins.enumerate", "builtins.zip") and sum(isinstance(x, Generator) for x in args) == 1
    )
    if name in _FUNCTIONS and not is_lazy:
        return Native(name, _FUNCTIONS[name])
    return vars(library).get(name.replace(".", "_"))


def folded(name: str, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    """Call a library's function that we have no code for."""
    module, _, short = name.partition(".")
    if module in _FOLDED and not short.startswith(_EFFECTS) and "out" not in keywords:
        with suppress(Varies):
            given = [lower(x) for x in args], {key: lower(x) for key, x in keywords.items()}
            try:
                return lift(function(*given[0], **given[1]), "")
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                refuse(f"{name} fails: {error}")
    if short == "print":
        refuse("a kernel in Python can't print", "call the function itself, on NumPy arrays, to debug it")
    refuse(
        f"{name.removeprefix('builtins.')} isn't supported" + " on values that vary" * (module in _FOLDED),
        "write it as a helper function, from arithmetic, loops and the functions in docs/python-kernels.md",
    )


def _number(x: Any) -> Scalar:
    if not isinstance(x, Scalar):
        refuse(f"a single number is needed here, not {described(x)}", "for arrays, use NumPy's function")
    return x


def _of_numbers(function: maths.Function) -> Callable[..., Any]:
    def call(*args: Any) -> Scalar:
        return function(*map(_number, args))

    return call


def _ufunc(function: maths.Function) -> Callable[..., Any]:
    def call(*args: Any, out: Any = None, where: Any = None) -> Any:
        if len(args) != function.__code__.co_argcount:
            refuse(f"this function takes {function.__code__.co_argcount} arrays, and perhaps out= and where=")
        result = apply(function, *args)
        if out is None and where is None:
            return result
        if not isinstance(out, Array):
            refuse("out= must be an array, and where= needs it")
        out.assign(formula_of(result if where is None else algebra.FUNCTIONS["where"](where, result, out)))
        return out

    return call


def _range(start: Any, stop: Any = None, step: Any = ONE) -> Range:
    ends = (ZERO, start) if stop is None else (start, stop)
    return Range(*(s.integer(x, "an argument of range") for x in (*ends, step)))


def _len(value: Any) -> Scalar:
    if isinstance(value, Array):
        return value.shape[0]
    if isinstance(value, tuple | dict | str):
        return constant(len(value))
    if not isinstance(value, List | Range):
        refuse(f"{described(value)} has no len()")
    return value.length()


def _float(x: Any = ZERO) -> Scalar:
    if isinstance(x, str):
        with suppress(ValueError):
            return constant(float(x))
    return s.cast(_number(x), float)


def _round(number: Any) -> Scalar:
    return s.cast(maths.rint(number) if _number(number).kind is float else number, int)


def _isinstance(value: Any, kinds: Any) -> Scalar:
    if isinstance(value, Scalar):
        own = value.kind
    elif isinstance(value, Array):
        own = list if value.is_list else np.ndarray
    else:
        own = {List: list, Range: range, Generator: GeneratorType}.get(type(value), type(value))
    if own in s.KINDS and not value.is_constant and len({issubclass(x, kinds) for x in s.KINDS}) > 1:
        refuse("whether a number is an int or a float isn't kept in a kernel")
    return constant(issubclass(own, kinds))


def _tolist(array: Array) -> List:
    from_rows = series(array)
    if len(array.shape) > 1:
        from_rows.get = lambda i, get=from_rows.get: _tolist(get(i))  # type: ignore[misc]
    return collected(from_rows)


_OPERATORS = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"math.{name}": _of_numbers(x) for name, x in maths.MATH.items()},
    **{f"numpy.{name}": _ufunc(x) for name, x in maths.NUMPY.items()},
    **{f"special.{name}": _ufunc(x) for name, x in maths.SPECIAL.items()},
    **{f"numpy.{name}": x for name, x in (making.FUNCTIONS | shapes.FUNCTIONS | algebra.FUNCTIONS).items()},
    **{f"operator.{name}": partial(operate, x) for name, x in _OPERATORS.items()},
    "linalg.norm": algebra.norm,
    "builtins.range": _range,
    "builtins.len": _len,
    "builtins.abs": lambda x: apply(maths.absolute, x),
    "builtins.pow": lambda base, exp: operate("power", base, exp),
    "builtins.float": _float,
    "builtins.int": lambda x=ZERO: s.cast(_number(x), int),
    "builtins.bool": truth,
    "builtins.round": _round,
    "builtins.isinstance": _isinstance,
    "builtins.list": lambda iterable=(): collected(iterable),
    "builtins.tuple": lambda iterable=(): tuple(items_of(iterable, "a tuple")),
    "builtins.dict": lambda **items: items,
    "builtins.slice": lambda start, stop=..., step=None: (
        slice(None, start) if stop is ... else slice(start, stop, step)
    ),
    "builtins.enumerate": enumerated,
    "builtins.zip": zipped,
    "builtins.reversed": backwards,
    "functools.partial": Bound,
}

_AS_FUNCTIONS = """sum prod mean max min any all var std dot trace diagonal clip ravel squeeze swapaxes
    nonzero cumsum cumprod argmin argmax argsort round repeat take""".split()


def _packed(args: tuple[Any, ...]) -> Any:
    return args[0] if len(args) == 1 and not isinstance(args[0], Scalar) else args


def _array_attribute(a: Array | Scalar, name: str) -> Any:
    attributes: dict[str, Callable[[], Any]] = {
        "shape": lambda: making.shape(a),
        "size": lambda: size_of(making.shape(a)),
        "ndim": lambda: constant(len(making.shape(a))),
        "dtype": lambda: np.dtype(a.kind),
        "T": lambda: shapes.transpose(a),
        "real": lambda: a,
    }
    methods: dict[str, Callable[..., Any]] = {
        "copy": lambda: making.array(a),
        "astype": lambda dtype: making.array(a, dtype),
        "flatten": lambda: shapes.ravel(making.array(a)),
        "reshape": lambda *shape: shapes.reshape(a, _packed(shape)),
        "transpose": lambda *axes: shapes.transpose(a, _packed(axes) or None),
        "item": lambda: formula_of(shapes.reshape(a, ())).at(()),
    }
    if isinstance(a, Array):
        methods |= {"fill": lambda value: a.assign(filled((), _number(value))), "tolist": lambda: _tolist(a)}
    if name in _AS_FUNCTIONS:
        return Bound(getattr(np, name), a)
    if name in methods:
        return Native(name, methods[name])
    return attributes[name]() if name in attributes else None


def _ufunc_attribute(name: str, method: str) -> Any:
    function = maths.NUMPY[name]
    totals = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}

    def at(a: Array, indices: Any, b: Any) -> None:
        a.view(*located(indices, a.shape)[:2]).update(function, formula_of(b))

    methods: dict[str, Callable[..., Any]] = {"outer": partial(algebra.outer_with, function), "at": at}
    if name in totals:
        methods["reduce"] = lambda array, axis=ZERO: algebra.FUNCTIONS[totals[name]](array, axis)
    return Native(f"{name}.{method}", methods[method]) if method in methods else None


def attribute(value: Any, name: str) -> Any:
    found: Any = None
    if isinstance(value, Scalar) or (isinstance(value, Array) and not value.is_list):
        found = _array_attribute(value, name)
    elif isinstance(value, List):
        methods: dict[str, Callable[..., Any]] = {
            "append": value.append,
            "extend": lambda items: in_place("add", value, items) and None,
            "copy": lambda: collected(value),
        }
        found = Native(name, methods[name]) if name in methods else None
    elif isinstance(value, dict):
        methods = {
            "get": lambda key, default=None: value.get(fixed(key, "a dictionary's key"), default),
            "keys": lambda: tuple(map(lift, value)),
            "values": lambda: tuple(value.values()),
            "items": lambda: tuple((lift(key), x) for key, x in value.items()),
        }
        found = Native(name, methods[name]) if name in methods else None
    elif isinstance(value, np.ufunc) and value.__name__ in maths.NUMPY:
        found = _ufunc_attribute(value.__name__, name)
    elif isinstance(value, tuple) and name in getattr(value, "_fields", ()):
        return getattr(value, name)
    elif not isinstance(value, Transient | Array | tuple):
        try:
            return lift(getattr(value, name))
        except AttributeError as error:
            refuse(str(error))
    if found is None:
        fix = (
            "use sorted(...) or np.sort(...)" if name == "sort" else "see docs/python-kernels.md for what is"
        )
        refuse(f"'.{name}' of {described(value)} isn't supported", fix)
    return found
