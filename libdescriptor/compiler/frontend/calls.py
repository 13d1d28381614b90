"""Calls that mean something to us: intrinsics, libm and allocators."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from libdescriptor.compiler.frontend.library import HYPOT3
from libdescriptor.compiler.frontend.maths import has_body
from libdescriptor.compiler.frontend.operands import resize
from libdescriptor.compiler.ir import libm, ops
from libdescriptor.compiler.ir.build import apply, cast, clear, compare, effect, emit, load, select, store
from libdescriptor.compiler.ir.nodes import (
    I1,
    I8,
    I32,
    I64,
    PTR,
    Op,
    Type,
    Value,
    append,
    const,
    number,
)

# Each takes the result's scalar types and the arguments, and returns the results.
Expansion = Callable[..., Sequence[Value]]

_VANISHING = re.compile(
    r"""llvm\.(assume|dbg\.|experimental\.noalias|invariant\.end|donothing|sideeffect|prefetch|fake\.use
    |var\.annotation|pseudoprobe) | .*__rust_no_alloc_shim_is_unstable""",
    re.VERBOSE,
)
_SUFFIX = re.compile(r"(\.(v\d+)?(p\d+|[if]\d+))+$")
_RENAMED = {
    "trunc": "ftrunc",
    "nearbyint": "rint",
    "roundeven": "rint",
    "minnum": "fmin",
    "maxnum": "fmax",
    "minimumnum": "fmin",
    "maximumnum": "fmax",
    "minimum": "fminimum",
    "maximum": "fmaximum",
    "scalbn": "ldexp",
    "drem": "remainder",
    "fminimum_num": "fmin",
    "fmaximum_num": "fmax",
    "logp1": "log1p",
    "__exp10": "exp10",
}
_ARITY = dict.fromkeys(
    "pow powi ldexp hypot atan2 copysign fmin fmax fminimum fmaximum fdim fmod remainder nextafter".split(), 2
) | {"fma": 3}
# By clang's numbers for the checks of -fsanitize.
_TRAPS = {
    3: {"message": "divides an integer by zero"},
    18: {"message": "uses an index outside the bounds of an array", "kind": "bounds"},
}
_PURE_INTEGER = re.compile(r"ctpop|ctlz|cttz|bswap|bitreverse|fsh[lr]|[su](add|sub|shl)\.sat")
_QUERIES = re.compile(
    r"""(u?fromfpx? | llogb | totalorder(mag)? | getpayload | _*(finite|isinf|isnan)
    | __(fpclassify|signbit|issignaling|iseqsig|iscanonical) )(f|l|f32x?|f64x?|f128)?""",
    re.VERBOSE,
)
_LEAST_NORMAL = {32: -126, 64: -1022, 80: -16382, 128: -16382}  # As powers of two.
_NEW = re.compile(r"malloc$|_Zn[wa]m(St11align_val_t)?(RKSt9nothrow_t)?$|.*__rust_alloc(_zeroed)?$")
_DELETE = re.compile(r"free$|_Zd[la]Pvm?(St11align_val_t)?(RKSt9nothrow_t)?$|.*__rust_dealloc$")


def _maths(name: str, type: Type, *args: Value) -> Value:
    return emit(name, args, type)


def _exponent(x: Value) -> Value:
    """The e of frexp: 0 for zeros, infinities and NaN."""
    power = apply("logb", x)
    finite = compare("olt", apply("fabs", power), float("inf"))
    return cast("fptosi", select(finite, power + 1, 0), I32)


def _frexp(x: Value) -> list[Value]:
    exponent = _exponent(x)
    return [_maths("ldexp", x.type, x, -exponent), exponent]


def _modf(x: Value) -> list[Value]:
    whole = apply("ftrunc", x)
    # Not copysign(x - whole, x): that has no slope at whole numbers. So a zero here is always +0.
    return [select(compare("oeq", apply("fabs", x), float("inf")), 0, x - whole), whole]


def _through_pointer(results: list[Value], pointer: Value) -> list[Value]:
    store(pointer, results[1])
    return results[:1]


def _sincos(types: Sequence[Type], x: Value, sine: Value, cosine: Value) -> list[Value]:
    store(sine, apply("sin", x))
    store(cosine, apply("cos", x))
    return []


def _ilogb(types: Sequence[Type], x: Value) -> list[Value]:
    return _saturated(True, types[0], apply("logb", x), nan=-(2**31))


def _saturated(signed: bool, type: Type, x: Value, nan: int = 0) -> list[Value]:
    low, high = (-(1 << type.bits - 1), 1 << type.bits - 1) if signed else (0, 1 << type.bits)
    result = emit("fptosi" if signed else "fptoui", [x], type)
    result = select(compare("olt", x, low), low, select(compare("oge", x, high), high - 1, result))
    return [select(compare("uno", x, x), nan, result)]


def _overflowing(name: str) -> Expansion:
    def expand(types: Sequence[Type], a: Value, b: Value) -> list[Value]:
        signed, wide = name[0] == "s", Type("int", 2 * a.type.bits)
        result = apply(name[1:], a, b)
        if name == "uadd":
            return [result, compare("ult", result, a)]
        if name == "usub":
            return [result, compare("ult", a, b)]
        if name == "umul" and (number(b) or 0) > 0:
            return [result, compare("ugt", a, ((1 << a.type.bits) - 1) // number(b))]
        exact = apply(name[1:], resize(a, wide, signed), resize(b, wide, signed))
        return [result, compare("ne", exact, resize(result, wide, signed))]

    return expand


def _three_way(sign: str) -> Expansion:
    return lambda types, a, b: [
        resize(compare(sign + "gt", a, b), types[0]) - resize(compare(sign + "lt", a, b), types[0])
    ]


def _is_class(types: Sequence[Type], x: Value, mask: Value) -> list[Value]:
    """The mask's bits are: two kinds of NaN, then -inf, normal, subnormal, zero and their mirror images."""
    size, bits = apply("fabs", x), number(mask)
    power, infinity = _LEAST_NORMAL[x.type.bits], float("inf")
    tiny = 2.0**power or _maths("ldexp", x.type, const(x.type, 1), const(I32, power))
    classes = [
        lambda: compare("oeq", size, infinity),
        lambda: apply("and", compare("oge", size, tiny), compare("olt", size, infinity)),
        lambda: apply("and", compare("ogt", size, 0), compare("olt", size, tiny)),
        lambda: compare("oeq", size, 0),
    ]
    result = compare("uno", x, x) if bits & 3 else const(I1, 0)
    for position, test in enumerate(classes):
        negative, positive = bits >> (2 + position) & 1, bits >> (9 - position) & 1
        if negative or positive:
            found = test()
            if negative != positive:
                sign = apply("copysign", const(x.type, 1), x)
                found = apply("and", found, compare("olt" if negative else "ogt", sign, 0))
            result = apply("or", result, found)
    return [result]


def _rounded(name: str) -> Expansion:
    return lambda types, x: [emit("fptosi", [apply(name, x)], types[0])]


def _same(types: Sequence[Type], x: Value, *rest: Value) -> list[Value]:
    return [x]


def _trap(types: Sequence[Type], *args: Value) -> list[Value]:
    effect("fail", [], **_TRAPS.get(number(args[0]) if args else 0, {"message": "traps"}))
    return []


def _absolute(types: Sequence[Type], x: Value, *rest: Value) -> list[Value]:
    return [apply("smax", x, -x)]


_TO_INTEGER = {prefix + name: _rounded(name) for prefix in ("l", "ll") for name in ("round", "rint")}
_LIBM: dict[str, tuple[int, Expansion]] = {name: (1, rule) for name, rule in _TO_INTEGER.items()} | {
    "sincos": (3, _sincos),
    "modf": (2, lambda types, x, pointer: _through_pointer(_modf(x), pointer)),
    "frexp": (2, lambda types, x, pointer: _through_pointer(_frexp(x), pointer)),
    HYPOT3: (3, lambda types, *sides: [apply("hypot", *sides)]),
    "ilogb": (1, _ilogb),
    "scalbln": (2, lambda types, x, n: [_maths("ldexp", x.type, x, _clamped(n))]),
}
_INTRINSICS: dict[str, Expansion] = {
    **_TO_INTEGER,
    **{f"{s}{name}.with.overflow": _overflowing(s + name) for s in "su" for name in ("add", "sub", "mul")},
    **dict.fromkeys(["expect", "expect.with.probability", "canonicalize", "arithmetic.fence"], _same),
    **dict.fromkeys(["launder.invariant.group", "strip.invariant.group", "threadlocal.address"], _same),
    **dict.fromkeys(["ptr.annotation", "annotation", "ssa.copy"], _same),
    **dict.fromkeys(["trap", "ubsantrap"], _trap),
    "fmuladd": lambda types, a, b, c: [a * b + c],
    "sincos": lambda types, x: [apply("sin", x), apply("cos", x)],
    "modf": lambda types, x: _modf(x),
    "frexp": lambda types, x: _frexp(x),
    "abs": _absolute,
    "usub.sat": lambda types, a, b: [apply("umax", a, b) - b],
    "scmp": _three_way("s"),
    "ucmp": _three_way("u"),
    "fptosi.sat": lambda types, x: _saturated(True, types[0], x),
    "fptoui.sat": lambda types, x: _saturated(False, types[0], x),
    "is.fpclass": _is_class,
    "is.constant": lambda types, x: [const(I1, 0)],
    "objectsize": lambda types, pointer, least, *rest: [const(types[0], 0 if number(least) else -1)],
    "invariant.start": lambda types, *args: [const(PTR, 0)],
    "ptrmask": lambda types, pointer, mask: [
        emit("ptradd", [pointer, -apply("and", cast("ptrtoint", pointer, I64), apply("xor", mask, -1))], PTR)
    ],
    "load.relative": lambda types, table, at: [
        emit(
            "ptradd",
            [table, resize(load(I32, emit("ptradd", [table, resize(at, I64, True)], PTR)), I64, True)],
            PTR,
        )
    ],
}


def _clamped(exponent: Value) -> Value:
    if exponent.type.bits > 32:
        exponent = apply("smax", apply("smin", exponent, 100_000), -100_000)
    return resize(exponent, I32, signed=True)


def vanishes(callee: str) -> bool:
    """Whether a call only informs LLVM. Its arguments may be metadata, so don't read them."""
    return _VANISHING.match(callee) is not None


def is_maths(name: str) -> bool:
    """Whether this is libm's or LLVM's name for one of the IR's functions of floats."""
    return _RENAMED.get(name, name) in ops.MATHS


def is_libm(name: str) -> bool:
    """Whether this is the name, at any type, of a function of libm that can be differentiated."""
    return has_body(name) or any(is_maths(libm.stem(name, bits)) for bits in libm.SUFFIXES)


def is_query(name: str) -> bool:
    """Whether this is a function of libm that only classifies, compares or rounds floats."""
    return _QUERIES.fullmatch(name) is not None


def base_name(callee: str) -> str:
    """ "llvm.fabs.f64" without its prefix and its types."""
    return _SUFFIX.sub("", callee).removeprefix("llvm.")


def intrinsic(name: str, types: Sequence[Type], args: list[Value]) -> Sequence[Value] | None:
    """One lane of an intrinsic, or None where we don't know it."""
    if any(x.type.is_float and x.type.bits not in libm.SUFFIXES for x in args) and name != "fmuladd":
        return None
    if name in _INTRINSICS:
        return _INTRINSICS[name](types, *args)
    if name in ("powi", "ldexp"):
        args = [args[0], _clamped(args[1])]
    name = _RENAMED.get(name, name)
    if name in ops.MATHS or name in ops.INTEGER:
        return [_maths(name, types[0], *args)]
    if name in ("ctlz", "cttz"):
        return [emit("intrinsic", args[:1], types[0], name="llvm." + name, flag=False)]
    if _PURE_INTEGER.fullmatch(name):
        return [emit("intrinsic", args, types[0], name="llvm." + name)]
    if name in ("lifetime.start", "lifetime.end", "stacksave", "stackrestore"):
        # Markers, which `stack` reads and removes. Before LLVM 22, a size came first.
        return append(Op(name, args[-1:], types)).results
    return None


def reduction(name: str, args: list[Value]) -> Value:
    """llvm.vector.reduce.NAME, on all the operands' scalars in order."""
    result = args[0]
    for value in args[1:]:
        result = apply(name, result, value)
    return result


def transfer(name: str, args: list[Value], attrs: dict[str, Any]) -> None:
    """memcpy, memmove or memset."""
    source = resize(args[1], I8) if name == "memset" else args[1]
    effect(name, [args[0], source, resize(args[2], I64)], **attrs)


def library(name: str, types: Sequence[Type], args: list[Value]) -> Sequence[Value] | None:
    """A function of the C, C++ or Rust library that has no body here, or None for any other."""
    kinds = [x.type for x in args]
    if kinds and kinds[0].is_float:
        return _libm(name, types, args)
    if kinds == [I32, *types] and len(types) == 1 and types[0].is_float:
        bessel = libm.stem(name, types[0].bits)
        return [_maths(bessel, types[0], *args[::-1])] if bessel in ("jn", "yn") else None
    if name in ("abs", "labs", "llabs") and kinds == list(types):
        return _absolute(types, *args)
    if name in ("memcpy", "memmove", "memset") and len(args) == 3:
        transfer(name, args, {"align": 1})
        return args[: len(types)]
    if _DELETE.match(name) and kinds[:1] == [PTR] and not types:
        effect("free", args, via=name)
        return []
    if list(types) == [PTR] and kinds[:1] == [I64]:
        return _allocation(name, args)
    if name == "posix_memalign" and kinds == [PTR, I64, I64]:
        pointer = _aligned(args[1], args[2])
        store(args[0], pointer)
        no_memory = 12
        return [select(compare("eq", pointer, 0), const(I32, no_memory), 0)]
    return None


def _libm(name: str, types: Sequence[Type], args: list[Value]) -> Sequence[Value] | None:
    type = args[0].type
    if finite := re.fullmatch(r"__(\w+)_finite", name):
        name = finite[1]
    if name in ("__powidf2", "__powisf2", "__powixf2") and len(args) == 2:
        return [_maths("powi", type, *args)]
    name = libm.stem(name, type.bits)
    if name in _LIBM:
        arity, expand = _LIBM[name]
        return expand(types, *args) if len(args) == arity else None
    # LLVM's own names for these are not libm's, so a function that has one is the user's.
    if re.fullmatch(r"(min|max)(imum|num|imumnum)|ftrunc|powi|jn|yn", name):
        return None
    name = _RENAMED.get(name, name)
    rest = [I32] if name == "ldexp" else [type] * (_ARITY.get(name, 1) - 1)
    if name in ops.MATHS and list(types) == [type] and [x.type for x in args[1:]] == rest:
        return [_maths(name, type, *args)]
    return None


def _aligned(alignment: Value, size: Value) -> Value:
    return emit(
        "alloc", [size, alignment], PTR, space="heap", align=number(alignment) or 16, via="aligned_alloc"
    )


def _allocation(name: str, args: list[Value]) -> list[Value] | None:
    if name in ("aligned_alloc", "memalign") and len(args) == 2:
        return [_aligned(*args)]
    zeroed = name == "calloc" or name.endswith("_zeroed")
    if name == "calloc" and len(args) == 2:
        name, args = "malloc", [args[0] * args[1]]
    if not _NEW.match(name):
        return None
    align = (number(args[1]) or 16) if len(args) > 1 else 16
    pointer = emit("alloc", args, PTR, space="heap", align=align, via=name)
    if zeroed:
        clear(pointer, args[0], min(align, 8))
    return [pointer]
