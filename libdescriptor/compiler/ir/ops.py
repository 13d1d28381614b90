"""The instruction set. Names shared with LLVM mean what they mean there, lane by lane.

Arithmetic
    Integer `INTEGER` ops may carry `flags` ("nsw", "nuw" or both); dropping them is always safe.
    `icmp` and `fcmp` carry `predicate`. `MATHS` are libm's functions at the operands' type, where
    those `WITH_INTEGER` take an i32 second. `fma` rounds once; `fmuladd` rounds once or twice,
    whichever is faster, and is made only after differentiation.
    `smul(a, b)` is a·b, but 0 wherever a is 0, even if b is infinite or NaN. With `both` set it is
    0 wherever either is. It obeys the product rule, and is lowered after all differentiation.
    `pow_below(x, y, power)` is x^(y-1), where `power` is x^y and only makes it quicker.
    In a kernel, `hypot` may have three operands, and `erf` and `erfc` a second, which is exp(-(x·x)) and
    only makes them quicker.
    `pin(x, y)` is x with the derivative of y, and `detach(x)` is x with none.
    `refuse()` stands for a derivative that doesn't exist. It raises its `error` if it is ever used.
    `intrinsic` is any other pure LLVM intrinsic: `name` (such as "llvm.ctpop") gets the first
    operand's type as its suffix, or is used whole where `exact` is set. `flag`, if present, is a
    trailing i1 immediate. Names in "avx512." are the backend's own, and work lane by lane.
    One of `MATHS` that is `narrowed` was on doubles, and may be a few units in the last place off.
    An `fmul` with `unfused` set is never contracted into a sum. An `fadd` or `accumulate` with
    `unordered` set may add the terms of its loop's iterations in any order.

Memory
    `ptradd(pointer, bytes: i64)`, `load(pointer)`, `store(pointer, value)`,
    `accumulate(pointer, value)` (adds to a float in memory), `memcpy(to, from, bytes: i64)`,
    `memmove(to, from, bytes)` and `memset(to, byte: i8, bytes)` carry `align`, and `volatile` where
    the source has it. `layout`, a tuple of `Field`, is what the source's types say of the bytes
    moved, where it says anything. An `inert` integer access is known to move no float or pointer.
    A `whole_array` `ptradd` moves only a pointer to the start of an allocation, and adds 0 to any other.
    An `inert` `inttoptr` only moves bits, which need not be an address.
    A `wild` load may give an infinity or NaN, though the kernel's inputs are finite.
    An `unmasked` store goes where no lane that skips it will read.
    A `whole` memset covers all of an allocation or argument. A `fresh` one clears a new shadow.
    A `fresh` store is of a constant, to new memory that nothing but such stores has used.
    In a general derivative, `reaches` is a set of kinds of memory: accesses that share none can't meet.
    A `taped` access is to the tape, and an `old` load reads what a write is about to destroy, for the tape.
    `alloc(bytes: i64)` carries `space`, `align`, and perhaps `layout`, `name`, and `once` (no byte is
    written twice). Its memory is undefined at first, and lasts:
        "stack"  to the end of the innermost loop iteration, or of the function;
        "arena"  until `release(token)`, for a token from an earlier `mark()`;
        "heap"   until `free(pointer)`. Both carry `via`, the function to call ("malloc", "_Znwm",
                 "free", "_ZdlPvm" ...), and pass it any further operands after the first.
                 A `free` with `deferred` set waits for the `release`. If it is also `watched`, the
                 program stops where the block changes in the meantime.

Calls
    `call(callee, *arguments)` carries `abi`, or none for the plain convention of `Function`.
    `effects` is "none" or "reads" where LLVM knows that the callee writes nothing.
    No derivative passes through an `inactive` call. An `own` callee isn't the library's of that name.
    A call `aside`, such as a trial or a `guard`, leaves the program's memory as it was, to within rounding.
    A `repeatable` call may run in a trial: it writes only scratch, or what the code has just written too.
    `opaque` is an instruction that no pass understands (inline assembly, an atomic, `va_arg`).
    It carries `what` for messages and `text`, its LLVM spelling with `{0}`, `{1}` ... for operands.
    `fail` never returns. It carries `message`, and follows any call that throws or aborts. The
    block's yields are then undefined. With `announce`, a general program prints the message first.
    In a kernel it also carries the `kind` of its KernelError.
    `poll` lets a kernel's caller stop it. `within(position, length, size)` stands for a bounds check,
    until kernels/safety has decided it. An `unset` allocation is to be filled with that package's pattern.

Control
    `if(condition)` has two blocks without parameters. Its results are the chosen block's yields.
    With `rare` set, the first block is a slow path that is seldom taken.
    `for(count: i64, *initial)` runs its block `count` times, or never if count <= 0. The block's
    parameters are (index: i64, *carried), and it yields the next carried values. The index runs
    from 0 up, or down to 0 with `reverse` set. The results are the last carried values.
    With `simd` set, the source lets its sums be added in any order.
    `while(*initial)` runs its block at least once. The parameters are (index: i64, *carried), and
    it yields (again: i1, *next). The results are the last `next`.

Lanes (made by widening only)
    `agreed(condition)` is the condition, and stops the kernel with LD_DISCORD if the running lanes differ.
    An `fcmp` with `alike` set is one on which they seldom differ.
    `splat(x)`, `iota()` (0, 1, 2 ...), `extract(vector, lane)`, `insert(vector, x, lane)`,
    `shuffle(a, b)` with `lanes` (indices into a then b; the result may have another length),
    and `reduce(vector)` with `by` ("or", "and", "smax", "umax", "fadd").
    `bitcast` also turns a mask into an integer of as many bits, and back.
    A `load`, `store` or `accumulate` of a vector covers consecutive elements at one scalar pointer.
    In a general program it may end with a mask, and touches no element where that is 0. A load gives 0 there.
    `select` may have a scalar condition, and `ptradd` a scalar in either place.
"""

from __future__ import annotations

from libdescriptor.compiler.ir.nodes import Op, Value


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


DIVISIONS = frozenset(["sdiv", "udiv", "srem", "urem"])
INTEGER = DIVISIONS | words("add sub mul and or xor shl lshr ashr smin smax umin umax")
FLOAT = words("fadd fsub fmul fdiv fneg smul pow_below fmuladd pin detach")
CASTS = words("trunc zext sext fptrunc fpext fptosi fptoui sitofp uitofp bitcast ptrtoint inttoptr")
ROUNDINGS = frozenset(["floor", "ceil", "ftrunc", "round", "rint"])  # libm's trunc is "ftrunc"
# fminimum and fmaximum propagate NaN; fmin and fmax drop it.
MATHS = ROUNDINGS | words(
    """sqrt cbrt exp exp2 exp10 expm1 log log2 log10 log1p logb pow powi ldexp hypot fma sin cos tan
    asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc tgamma lgamma j0 j1 jn y0 y1 yn fabs
    copysign fmin fmax fminimum fmaximum fdim fmod remainder nextafter"""
)
WITH_INTEGER = words("powi ldexp jn yn")
LANES = words("splat iota extract insert shuffle reduce")
PURE = INTEGER | FLOAT | CASTS | MATHS | LANES | {"icmp", "fcmp", "select", "ptradd", "intrinsic"}
COPIES = frozenset(["memcpy", "memmove"])
WRITES = COPIES | {"store", "accumulate", "memset"}
LOOPS = frozenset(["for", "while"])
CONTROL = LOOPS | {"if"}


def mask(access: Op) -> Value | None:
    """That of a `load`, `store` or `accumulate`, if it has one."""
    return access.args[-1] if len(access.args) > 1 + (access.name != "load") else None


def initial(loop: Op) -> list[Value]:
    """The first values of what a loop carries."""
    return loop.args[1:] if loop.name == "for" else loop.args[:]


def carried(loop: Op) -> list[Value]:
    return loop.blocks[0].params[1:]


def following(loop: Op) -> list[Value]:
    """The values that an iteration hands to the next."""
    yields = loop.blocks[0].yields
    return yields[:] if loop.name == "for" else yields[1:]


def carry(loop: Op, first: Value) -> tuple[Value, Value]:
    """Make a loop carry one more value; return it inside and after. The caller adds the yield."""
    loop.args.append(first)
    loop.blocks[0].params.append(Value(first.type))
    return loop.blocks[0].params[-1], loop.add_result(first.type)


def merges(op: Op) -> list[tuple[Value, list[Value]]]:
    """Each value that a control op defines by choosing, with the values that it chooses among."""
    if op.name == "if":
        return [(result, [b.yields[i] for b in op.blocks]) for i, result in enumerate(op.results)]
    pairs = []
    for first, inside, after, result in zip(initial(op), carried(op), following(op), op.results, strict=True):
        pairs += [(inside, [first, after]), (result, [first, after])]
    return pairs


def freed_size(free: Op) -> Value | None:
    """The bytes that a `free` gives back, where it states them, as containers do."""
    via = free.attrs.get("via", "")
    return free.args[1] if via.startswith(("_ZdlPvm", "_ZdaPvm")) or via.endswith("__rust_dealloc") else None
