"""Numbers, with Python's arithmetic. Constants fold, and anything else becomes a line of C++."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from libdescriptor.compiler.python.code import Block, out, quoted, refuse

KINDS = (bool, int, float)
TYPES = {bool: "bool", int: "long", float: "double"}
PRIME = 2**64 - 59
_LARGEST = 2**62
_MOST_FACTORS = 64


@dataclass(frozen=True, eq=False)
class Scalar:
    """A number that never changes: a literal, or the name of a C++ constant.

    `mark` is its value in a finite field, at random inputs. Equal marks show that two formulas are equal.
    The fields from `low` on say what is known of an integer, and spare tests at run time.
    """

    code: str
    kind: type
    mark: int
    value: Any = None
    block: Block | None = None
    is_whole: bool = False  # A float made of parameters that were given as integers.
    low: int | None = None
    high: tuple[int, int] | None = None  # (a, b): it is at most a·n + b.
    below: frozenset[str] = frozenset()  # The codes of larger numbers.
    selection: Any = None  # Of a length: the `Selection` that it counts.
    picked: Any = None  # Of a position in a selection: that selection, and the index that was selected.

    @property
    def is_constant(self) -> bool:
        return self.value is not None

    @property
    def is_natural(self) -> bool:
        return self.low is not None and self.low >= 0


def constant(value: Any) -> Scalar:
    if isinstance(value, bool):
        return Scalar(str(value).lower(), bool, int(value), value, low=int(value), high=(0, int(value)))
    if isinstance(value, int):
        # Python's integers have no limit. A long one can still be folded, or be made a float.
        code = f"({value}L)" if value < 0 else f"{value}L"
        return Scalar(code, int, value % PRIME, value, low=value, high=(0, value))
    if not math.isfinite(value):
        code = '__builtin_nan("")' if math.isnan(value) else f"({'-' * (value < 0)}__builtin_inf())"
        return Scalar(code, float, hash(code), value)
    top, bottom = value.as_integer_ratio()
    code = f"({value!r})" if math.copysign(1, value) < 0 else repr(value)
    return Scalar(code, float, top * pow(bottom, -1, PRIME) % PRIME, value)


ZERO, ONE, FALSE, TRUE = map(constant, (0, 1, False, True))


def widest(*kinds: type) -> type:
    return max(kinds, key=KINDS.index)


def marked(*parts: Any) -> int:
    return hash(tuple(x.mark if isinstance(x, Scalar) else x for x in parts)) % PRIME


def unknown(name: str, kind: type, mark: int | None = None, **facts: Any) -> Scalar:
    return Scalar(name, kind, marked(name) if mark is None else mark % PRIME, block=out.block, **facts)


def read(code: str, kind: type, mark: int | None = None, **facts: Any) -> Scalar:
    """The value that an expression has now."""
    name = out.name("t")
    out.line(f"const {TYPES[kind]} {name} = {code};")
    return unknown(name, kind, mark, **facts)


def pure(template: str, kind: type, *operands: Scalar, mark: int | None = None, **facts: Any) -> Scalar:
    code = template.format(*map(spelt, operands))
    mark = marked(template, *operands) if mark is None else mark
    return out.once((code, kind), lambda: read(code, kind, mark, **facts))


def spelt(x: Scalar) -> str:
    if x.kind is int and x.is_constant and abs(x.value) >= 2 * _LARGEST:
        refuse(f"the integer {x.value!s:.40} needs more than 64 bits", "make it a float")
    return x.code


def require(condition: Scalar, message: str, error: str = "Error") -> None:
    if condition.is_constant and not condition.value:
        refuse(message)
    if not condition.is_constant:
        line = f"if (!{condition.code}) throw ld::{error}{{{quoted(message)}}};"
        out.once(("required", condition.code), lambda: out.line(line))


def cast(x: Scalar, kind: type) -> Scalar:
    if x.kind is kind:
        return x
    if kind is bool:
        return compare("!=", x, ZERO)
    if x.is_constant:
        try:
            return constant(kind(x.value))
        except (ValueError, OverflowError) as error:
            refuse(str(error))
    if kind is float:
        return pure("double({})", float, x, mark=x.mark)
    if x.kind is bool:
        return pure("long({})", int, x, mark=x.mark, low=0, high=(0, 1))
    _require_fits(x)
    return pure("long({})", int, x)


def integer(x: Any, what: str) -> Scalar:
    """An index, a count or a length."""
    if not isinstance(x, Scalar):
        refuse(f"{what} must be an integer")
    if x.kind is float:
        if not x.is_whole:
            refuse(f"{what} must be an integer, but this may be a float", "convert it with int(...)")
        message = f"{what} must be a whole number: see the parameter that it comes from"
        require(compare("==", cast(cast(x, int), float), x), message)
    return cast(x, int)


def _require_fits(x: Scalar) -> None:
    fits = pure(f"__builtin_fabs({{}}) < {float(_LARGEST)}", bool, x)
    require(fits, "an integer needs more than 64 bits: use floats")


def _alike(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar, type, bool]:
    kind = widest(a.kind, b.kind, int)
    is_whole = kind is float and all(x.is_whole or x.kind is not float for x in (a, b))
    return cast(a, kind), cast(b, kind), kind, is_whole


def _folded(function: Callable[..., Any], *operands: Scalar) -> Scalar | None:
    """None leaves a division by zero to run time, as it may lie on a path that is never taken."""
    if all(x.is_constant for x in operands):
        try:
            result = function(*(x.value for x in operands))
        except (ArithmeticError, ValueError):
            return None
        return None if isinstance(result, complex) else constant(result)
    return None


def _is_small(x: Scalar) -> bool:
    return x.low is not None and x.high is not None and max(-x.low, *x.high) < 2**30


def add(a: Scalar, b: Scalar) -> Scalar:
    if folded := _folded(operator.add, a, b):
        return folded
    a, b, kind, is_whole = _alike(*((b, a) if a.is_constant else (a, b)))
    if b.value == 0:
        return a
    if kind is float:
        return pure("{} + {}", float, a, b, mark=a.mark + b.mark, is_whole=is_whole)
    if not (_is_small(a) or _is_small(b)):
        _require_fits(add(cast(a, float), cast(b, float)))
    return pure(
        "{} + {}",
        int,
        a,
        b,
        mark=a.mark + b.mark,
        low=None if a.low is None or b.low is None else a.low + b.low,
        high=a.high and b.high and (a.high[0] + b.high[0], a.high[1] + b.high[1]),
        below=a.below | {a.code} if b.is_constant and b.value < 0 else frozenset(),
    )


def subtract(a: Scalar, b: Scalar) -> Scalar:
    a, b, kind, is_whole = _alike(a, b)
    if b.is_constant:
        return add(a, negative(b))
    if kind is float:
        return pure("{} - {}", float, a, b, mark=a.mark - b.mark, is_whole=is_whole)
    if a.code == b.code:
        return ZERO
    if not (_is_small(a) or _is_small(b)):
        _require_fits(subtract(cast(a, float), cast(b, float)))
    low = 1 if a.code in b.below else None
    if low is None and a.low is not None and b.high and not b.high[0]:
        low = a.low - b.high[1]
    high = (a.high[0], a.high[1] - b.low) if a.high and b.low is not None else None
    return pure("{} - {}", int, a, b, mark=a.mark - b.mark, low=low, high=high)


def negative(a: Scalar) -> Scalar:
    a = cast(a, widest(a.kind, int))
    return _folded(operator.neg, a) or pure("-{}", a.kind, a, mark=-a.mark, is_whole=a.is_whole)


def multiply(a: Scalar, b: Scalar) -> Scalar:
    if a.kind is b.kind is bool:
        return both(a, b)
    if folded := _folded(operator.mul, a, b):
        return folded
    a, b, kind, is_whole = _alike(*((b, a) if a.is_constant else (a, b)))
    if b.value == 1:
        return a
    if kind is float:
        return pure("{} * {}", float, a, b, mark=a.mark * b.mark, is_whole=is_whole)
    if b.value == 0:
        return ZERO
    if not (_is_small(a) and _is_small(b)):
        _require_fits(multiply(cast(a, float), cast(b, float)))
    low = high = None
    if a.is_natural and b.is_natural:
        low = 0
        if a.high and b.high and not (a.high[0] and b.high[0]):
            high = a.high[0] * b.high[1] + a.high[1] * b.high[0], a.high[1] * b.high[1]
            high = high if min(a.high[1], b.high[1]) >= 0 or b.is_constant else None
    return pure("{} * {}", int, a, b, mark=a.mark * b.mark, low=low, high=high)


def divide(a: Scalar, b: Scalar) -> Scalar:
    if folded := _folded(operator.truediv, a, b):
        return folded
    a, b = cast(a, float), cast(b, float)
    if b.value == 1:
        return a
    return pure("{} / {}", float, a, b, mark=a.mark * pow(b.mark, -1, PRIME) if b.mark else None)


def modulo(a: Scalar, b: Scalar) -> Scalar:
    """It has the sign of the divisor."""
    if folded := _folded(operator.mod, a, b):
        return folded
    a, b, kind, is_whole = _alike(a, b)
    if kind is int and a.is_natural and b.is_natural:
        return pure("{} % {}", int, a, b, low=0, high=b.high, below=b.below | {b.code})
    rest = pure("{} % {}" if kind is int else "__builtin_fmod({}, {})", kind, a, b)
    differs = compare("!=", compare("<", rest, ZERO), compare("<", b, ZERO))
    wrong = both(differs, either(compare("<", rest, ZERO), compare(">", rest, ZERO)))
    result = select(wrong, pure("{} + {}", kind, rest, b), rest)
    if kind is int and b.is_natural:
        return replace(result, low=0, high=b.high, below=b.below | {b.code})
    return replace(result, is_whole=is_whole)


def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    if folded := _folded(operator.floordiv, a, b):
        return folded
    a, b, kind, is_whole = _alike(a, b)
    if kind is int and a.is_natural and b.is_natural:
        return pure("{} / {}", int, a, b, low=0, high=a.high, below=a.below)
    template = "({} - {}) / {}" if kind is int else "__builtin_rint(({} - {}) / {})"
    return pure(template, kind, a, modulo(a, b), b, is_whole=is_whole)


def power(a: Scalar, b: Scalar) -> Scalar:
    if folded := _folded(operator.pow, a, b):
        return folded
    is_integer = float not in (a.kind, b.kind) and b.is_natural
    a = cast(a, int if is_integer else float)
    if b.is_constant and abs(b.value) <= _MOST_FACTORS and b.value == int(b.value):
        result, factor = cast(ONE, a.kind), a
        for position, bit in enumerate(reversed(f"{abs(int(b.value)):b}")):
            factor = multiply(factor, factor) if position else factor
            result = multiply(result, factor) if bit == "1" else result
        return divide(ONE, result) if b.value < 0 else result
    if b.value in (0.5, -0.5):
        root = pure("__builtin_sqrt({})", float, a)
        return root if b.value > 0 else divide(ONE, root)
    if not is_integer:
        return pure("__builtin_pow({}, {})", float, a, cast(b, float))
    _require_fits(power(cast(a, float), b))
    return pure("ld::power({}, {})", int, a, b, low=0 if a.is_natural else None)


_TESTS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}


def compare(sign: str, a: Scalar, b: Scalar) -> Scalar:
    if sign in (">", ">="):
        return compare(sign.replace(">", "<"), b, a)
    if folded := _folded(_TESTS[sign], a, b):
        return folded
    a, b, kind, _ = _alike(a, b)
    if kind is int:
        for x, y, order in ((a, b, (0, 1)), (b, a, (1, 0))):
            most = x.high[1] if x.high and not x.high[0] else math.inf
            least = -math.inf if y.low is None else y.low
            if y.code in x.below or most < least:
                return constant(_TESTS[sign](*order))
            if most == least and sign == ("<=" if x is a else "<"):
                return constant(x is a)
        if a.code == b.code:
            return constant(_TESTS[sign](0, 0))
    difference = (a.mark - b.mark) ** (2 if sign in ("==", "!=") else 1) % PRIME
    return pure(f"{{}} {sign} {{}}", bool, a, b, mark=marked(sign, difference))


def both(a: Scalar, b: Scalar) -> Scalar:
    a, b = cast(a, bool), cast(b, bool)
    if a.is_constant or b.is_constant:
        known, other = (a, b) if a.is_constant else (b, a)
        return other if known.value else FALSE
    return pure("{} && {}", bool, a, b, mark=a.mark * b.mark)


def either(a: Scalar, b: Scalar) -> Scalar:
    return opposite(both(opposite(a), opposite(b)))


def opposite(a: Scalar) -> Scalar:
    a = cast(a, bool)
    return _folded(operator.not_, a) or pure("!{}", bool, a, mark=1 - a.mark)


def select(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    kind = widest(a.kind, b.kind)
    a, b, condition = cast(a, kind), cast(b, kind), cast(condition, bool)
    if condition.is_constant or a.code == b.code:
        return a if condition.value else b
    return pure("{} ? {} : {}", kind, condition, a, b, **_either_of(condition, a, b))


def _either_of(condition: Scalar, a: Scalar, b: Scalar) -> dict[str, Any]:
    return {
        "mark": condition.mark * a.mark + (1 - condition.mark) * b.mark,
        "low": None if a.low is None or b.low is None else min(a.low, b.low),
        "high": a.high and b.high and (max(a.high[0], b.high[0]), max(a.high[1], b.high[1])),
        "below": a.below & b.below,
    }


def choose(condition: Scalar, first: Callable[[], Scalar], second: Callable[[], Scalar]) -> Scalar:
    """As `select`, but only the chosen side is computed."""
    condition = cast(condition, bool)
    if condition.is_constant:
        return first() if condition.value else second()
    blocks, sides = [out.new_block(f"if ({condition.code})"), out.new_block("else")], []
    for block, side in zip(blocks, (first, second), strict=True):
        with out.inside(block):
            sides.append(side())
    if not any(block.items for block in blocks):
        return select(condition, *sides)
    name, kind = out.name("v"), widest(*(side.kind for side in sides))
    out.line(f"{TYPES[kind]} {name};")
    for block, result in zip(blocks, sides, strict=True):
        with out.inside(out.attach(block)):
            out.line(f"{name} = {spelt(cast(result, kind))};")
    return unknown(name, kind, **_either_of(condition, *sides))


def smaller(a: Scalar, b: Scalar) -> Scalar:
    """Python's `min`, which gives the first unless the second is less."""
    result = select(compare("<", b, a), b, a)
    if result.kind is int and not result.is_constant and result is not a and result is not b:
        return replace(
            result, high=min(filter(None, (a.high, b.high)), default=None), below=a.below | b.below
        )
    return result


def larger(a: Scalar, b: Scalar) -> Scalar:
    result = select(compare(">", b, a), b, a)
    if result.kind is int and not result.is_constant and result is not a and result is not b:
        return replace(result, low=max((x.low for x in (a, b) if x.low is not None), default=None))
    return result
