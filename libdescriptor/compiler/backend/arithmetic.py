"""LLVM text for the pure ops, scalar and vector."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from libdescriptor.compiler.backend import avx512
from libdescriptor.compiler.backend.syntax import result_type, suffix
from libdescriptor.compiler.backend.writer import Writer
from libdescriptor.compiler.ir import libm, ops
from libdescriptor.compiler.ir.nodes import I32, Op, Value, const, number, undef

# The ops that LLVM has an intrinsic for. It calls libm lane by lane where there is no instruction.
_SAME_NAMES = """smin smax umin umax fmuladd fma sqrt fabs copysign floor ceil round rint exp exp2 exp10
    log log2 log10 pow sin cos tan asin acos atan atan2 sinh cosh tanh"""
_INTRINSICS = {name: name for name in _SAME_NAMES.split()} | {
    "ftrunc": "trunc",
    "fmin": "minnum",
    "fmax": "maxnum",
    "fminimum": "minimum",
    "fmaximum": "maximum",
}
_INSTRUCTIONS = ops.ROUNDINGS | {
    "sqrt",
    "fma",
    "fabs",
    "copysign",
    "fmin",
    "fmax",
    "fminimum",
    "fmaximum",
    "ldexp",
}
_PURE_CALL = "nounwind willreturn memory(none)"


def calls_libm(op: Op) -> bool:
    """Whether an op is a call on every target."""
    return op.name in ops.MATHS and op.name not in _INSTRUCTIONS


def _overloaded(w: Writer, name: str, args: Sequence[Value]) -> Value:
    return w.call(f"llvm.{name}.{suffix(args[0].type)}", args[0].type, args)


def _libm(w: Writer, name: str, args: Sequence[Value]) -> Value:
    type = next(x.type for x in args if x.type.is_float)
    name += libm.SUFFIXES[type.bits][0]
    return w.join(
        [w.call(name, type.scalar, [w.lane(x, i) for x in args], _PURE_CALL) for i in range(type.lanes)]
    )


def _builtin(w: Writer, op: Op) -> Value:
    if op.name in ("fminimum", "fmaximum") and op.result.type.bits > 64:  # LLVM 22 aborts on these.
        return _libm(w, op.name, op.args)
    return _overloaded(w, _INTRINSICS[op.name], op.args)


def _integer(w: Writer, op: Op) -> Value:
    # A dead lane may overflow, and its poison would spread to the whole of a mask.
    flags = op.attrs.get("flags", ()) if op.result.type.lanes == 1 else ()
    return w.arithmetic(op.name, op.args[0], op.args[1], flags if isinstance(flags, str) else " ".join(flags))


def _shift(w: Writer, op: Op) -> Value:
    result = _integer(w, op)
    return _frozen(w, result) if number(op.args[1]) not in range(result.type.bits) else result


def _frozen(w: Writer, value: Value) -> Value:
    return w.compute(value.type, f"freeze {w.typed(value)}")


def _real(w: Writer, op: Op) -> Value:
    fuses = w.unit.contract and not op.attrs.get("unfused")
    flags = ["contract"] * fuses + ["reassoc"] * bool(op.attrs.get("unordered"))
    return w.arithmetic(op.name, op.args[0], op.args[1], " ".join(flags))


def _cast(w: Writer, op: Op) -> Value:
    result = w.convert(op.name, op.args[0], op.result.type)
    return _frozen(w, result) if op.name in ("fptosi", "fptoui") else result


def _compare(w: Writer, op: Op) -> Value:
    left, right = op.args
    return w.compute(op.result.type, f"{op.name} {op.attrs['predicate']} {w.typed(left)}, {w.name(right)}")


def _listed(opcode: str) -> Callable[[Writer, Op], Value]:
    return lambda w, op: w.compute(op.result.type, f"{opcode} {', '.join(map(w.typed, op.args))}")


def _exponent(w: Writer, op: Op) -> Value:
    """The integer operand of `powi` or `ldexp`, with as many lanes as the real one."""
    x, n = op.args
    return n if n.type.lanes == x.type.lanes else _splat(w, n, x.type.lanes)


def _powi(w: Writer, op: Op) -> Value:
    x, n = op.args
    if number(n) is not None:
        return w.call(f"llvm.powi.{suffix(x.type)}.i32", x.type, [x, const(I32, number(n))])
    # LLVM would call compiler-rt, which we don't link. A float can't hold every i32: go by doubles.
    type = x.type._replace(bits=max(64, x.type.bits))
    base = x if type == x.type else w.convert("fpext", x, type)
    power = _overloaded(w, "pow", [base, w.convert("sitofp", _exponent(w, op), type)])
    return power if type == x.type else w.convert("fptrunc", power, x.type)


def _ldexp(w: Writer, op: Op) -> Value:
    x, n = op.args[0], _exponent(w, op)
    if w.target.has_avx512 and x.type.bits == 64 and x.type.lanes in (1, 2, 4, 8):
        return avx512.scale(w, x, w.convert("sitofp", n, x.type))
    return _libm(w, "ldexp", [x, n])


def _splat(w: Writer, x: Value, lanes: int) -> Value:
    if lanes == 1:
        return x
    type = x.type.wide(lanes)
    first = w.compute(type, f"insertelement {w.typed(undef(type))}, {w.typed(x)}, i32 0")
    return w.shuffle(first, None, [0] * lanes)


def _iota(w: Writer, op: Op) -> Value:
    type = op.result.type
    return w.join([const(type.scalar, lane) for lane in range(type.lanes)])


def _reduce(w: Writer, op: Op) -> Value:
    (x,), by = op.args, op.attrs["by"]
    if by != "fadd" and x.type.lanes > 1:
        return w.call(f"llvm.vector.reduce.{by}.{suffix(x.type)}", x.type.scalar, [x])
    # LLVM's own sum is serial unless it may reassociate. Halving is as fast, in a fixed order.
    while x.type.lanes > 1:
        half = x.type.lanes // 2
        x = w.arithmetic("fadd", w.shuffle(x, None, range(half)), w.shuffle(x, None, range(half, 2 * half)))
    return x


def intrinsic(w: Writer, op: Op) -> None:
    name = op.attrs["name"]
    if name in avx512.INTRINSICS:
        w.names[op.result] = w.name(avx512.INTRINSICS[name](w, op))
        return
    args = [w.pair(x) for x in op.args]
    if op.attrs.get("flag") is not None:
        args.append(("i1", str(int(op.attrs["flag"]))))
    if not op.attrs.get("exact"):
        name += "." + suffix(op.args[0].type)
    result = result_type(x.type for x in op.results)
    w.unpack(result, w.external(name, result, args), iter(op.results))


RULES: dict[str, Callable[[Writer, Op], Value]] = {
    **dict.fromkeys(ops.MATHS, lambda w, op: _libm(w, op.name, op.args)),
    **dict.fromkeys(ops.INTEGER, _integer),
    **dict.fromkeys(ops.CASTS, _cast),
    **dict.fromkeys(_INTRINSICS, _builtin),
    **dict.fromkeys(["shl", "lshr", "ashr"], _shift),
    **dict.fromkeys(["fadd", "fsub", "fmul", "fdiv"], _real),
    **dict.fromkeys(["jn", "yn"], lambda w, op: _libm(w, op.name, op.args[::-1])),
    "fneg": _listed("fneg"),
    "fmod": lambda w, op: w.arithmetic("frem", op.args[0], op.args[1]),
    "icmp": _compare,
    "fcmp": _compare,
    "select": _listed("select"),
    "ptradd": _listed("getelementptr i8,"),
    "powi": _powi,
    "ldexp": _ldexp,
    "splat": lambda w, op: _splat(w, op.args[0], op.result.type.lanes),
    "iota": _iota,
    "extract": _listed("extractelement"),
    "insert": _listed("insertelement"),
    "shuffle": lambda w, op: w.shuffle(op.args[0], op.args[1], op.attrs["lanes"]),
    "reduce": _reduce,
}
