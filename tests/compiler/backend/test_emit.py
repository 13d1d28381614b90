"""Hand-built IR, compiled and run, against NumPy and the C library."""

import ctypes
import ctypes.util
import math
import os
import re
import struct

import numpy as np
import pytest

from libdescriptor.compiler.backend.emit import emit_module
from libdescriptor.compiler.backend.loader import load_library
from libdescriptor.compiler.backend.machine import Program, build_library, link_library
from libdescriptor.compiler.backend.target import TARGETS, host_target
from libdescriptor.compiler.ir import build as b
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import (
    F32,
    F64,
    I1,
    I8,
    I32,
    I64,
    PTR,
    Abi,
    Block,
    Function,
    Global,
    Module,
    Op,
    Symbol,
    Type,
    Value,
    append,
    const,
)
from libdescriptor.compiler.ir.verify import verify
from libdescriptor.compiler.kernels.abi import GANG_FIELDS
from libdescriptor.errors import CompileError

F64X8, I64X8 = F64.wide(8), I64.wide(8)
C_TYPES = {
    F32: ctypes.c_float,
    F64: ctypes.c_double,
    I32: ctypes.c_int32,
    I64: ctypes.c_int64,
    PTR: ctypes.c_void_p,
}


def function(name, types, body, **options):
    block = Block([Value(type) for type in types])
    with b.into(block):
        block.yields = list(body(*block.params) or ())
    verify(Function(name, block))
    return Function(name, block, **options)


def module_of(*functions, variables=()):
    return Module({f.name: f for f in functions}, {v.name: v for v in variables})


def compiled(types, body, *others, variables=(), **options):
    main = function("main_function", types, body)
    native = build_library(module_of(main, *others, variables=variables), [main.name], **options)[main.name]
    native.argtypes = [C_TYPES[type] for type in types]
    native.restype = C_TYPES[main.body.yields[0].type] if main.body.yields else None
    return lambda *args: native(*(x.ctypes.data if isinstance(x, np.ndarray) else x for x in args))


def call(name, arguments, types=(), **attrs):
    return append(
        Op("call", [Symbol(name) if isinstance(name, str) else name, *arguments], types, attrs=attrs)
    ).results


def rows(formulas, type, x, y):
    """Apply each formula to two arrays of one vector each."""

    def body(xs, ys, out):
        for i, formula in enumerate(formulas):
            b.store(b.offset(out, i * x.nbytes), formula(b.load(type, xs), b.load(type, ys)))

    out = np.zeros((len(formulas), type.lanes), x.dtype)
    compiled([PTR] * 3, body)(x, y, out)
    return out


@pytest.mark.parametrize("type", [F64, F32, F64X8, F32.wide(4)], ids=str)
def test_maths_matches_libm(type):
    pairs = "pow hypot atan2 copysign fmin fmax fminimum fmaximum fdim fmod remainder nextafter"
    counts = dict.fromkeys(pairs.split(), 2) | {"fma": 3}
    names = sorted(ops.MATHS - ops.WITH_INTEGER)
    dtype, real = (np.float64, ctypes.c_double) if type.bits == 64 else (np.float32, ctypes.c_float)
    x = np.array([0.3, 2.5, -0.7, 1.5, 4.1, -3.5, 0.9, 7.0], dtype)[: type.lanes]
    y = np.array([1.7, -2.0, 3.0, 0.2, 4.1, 1.0, -0.4, 2.0], dtype)[: type.lanes]
    actual = rows([lambda x, y, n=n: b.apply(n, *(x, y, x)[: counts.get(n, 1)]) for n in names], type, x, y)
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    for name, row in zip(names, actual, strict=True):
        spelt = {"ftrunc": "trunc", "fminimum": "fmin", "fmaximum": "fmax"}.get(name, name)
        reference = libm[spelt + ("f" if type.bits == 32 else "")]
        reference.restype, reference.argtypes = real, [real] * counts.get(name, 1)
        expected = [reference(*(u, v, u)[: counts.get(name, 1)]) for u, v in zip(x, y, strict=True)]
        np.testing.assert_array_equal(row, expected, err_msg=name)


@pytest.mark.parametrize("type", [F64, F64.wide(2), F64X8, F32.wide(4)], ids=str)
def test_integer_powers_and_scaling(type):
    x = np.linspace(-1.5, 2.25, type.lanes).astype(f"f{type.size}")
    n = (np.arange(type.lanes) * 3 - 5).astype(x.dtype)
    whole = I32.wide(type.lanes)
    formulas = [lambda x, n, f=f: b.emit(f, [x, b.cast("fptosi", n, whole)], type) for f in ("powi", "ldexp")]
    formulas.append(lambda x, _: b.emit("powi", [x, const(whole, -3)], type))
    np.testing.assert_allclose(
        rows(formulas, type, x, n), [x**n, x * 2**n, x**-3], rtol=4 * np.finfo(x.dtype).eps
    )


@pytest.mark.parametrize("type", [I64, I64X8], ids=str)
def test_integer_ops_match_numpy(type):
    x, y = np.array([-17, 5, 0, 99, -1, 2**40, 7, -64])[: type.lanes], np.arange(3, 3 + type.lanes)
    u, v = x.view(np.uint64), y.view(np.uint64)
    expected = {
        "add": x + y, "sub": x - y, "mul": x * y, "and": x & y, "or": x | y, "xor": x ^ y,
        "shl": x << y, "ashr": x >> y, "lshr": u >> v, "udiv": u // v, "urem": u % v,
        "sdiv": (x - np.fmod(x, y)) // y, "srem": np.fmod(x, y),
        "smin": np.minimum(x, y), "smax": np.maximum(x, y),
        "umin": np.minimum(u, v), "umax": np.maximum(u, v),
    }  # fmt: skip
    assert set(expected) == ops.INTEGER
    formulas = [lambda x, y, name=name: b.apply(name, x, y) for name in expected]
    formulas.append(lambda x, y: b.apply("add", x, y, flags=("nsw",)))
    formulas.append(lambda x, _: b.emit("intrinsic", [x], type, name="llvm.abs", flag=False))
    wanted = [row.view(np.int64) for row in (*expected.values(), x + y, abs(x))]
    np.testing.assert_array_equal(rows(formulas, type, x, y), wanted)


def test_lane_ops():
    def everywhere(x):
        return b.emit("splat", [b.cast("sitofp" if x.type == I64 else "fpext", x, F64)], F64X8)

    def counts(x):
        return b.cast("fptosi", x, I64)

    def mask_as_number(x, y):
        return everywhere(b.cast("zext", b.emit("bitcast", [b.compare("olt", x, y)], I8), I64))

    x, y = np.array([3.0, 1, 4, 1, 5, 9, 2, 6]), np.array([2.0, 7, 1, 8, 2, 8, 1, 8])
    cases = [
        (lambda x, y: b.cast("sitofp", b.emit("iota", [], I64X8), F64), np.arange(8)),
        (lambda x, y: everywhere(b.emit("extract", [x, const(I64, 5)], F64)), 9),
        (lambda x, y: b.emit("insert", [x, const(F64, -1), const(I32, 0)], F64X8), [-1, *x[1:]]),
        (lambda x, y: b.emit("shuffle", [x, y], F64X8, lanes=range(4, 12)), [*x[4:], *y[:4]]),
        (lambda x, y: everywhere(b.emit("reduce", [x], F64, by="fadd")), x.sum()),
        (lambda x, y: everywhere(b.emit("reduce", [counts(x)], I64, by="smax")), 9),
        (lambda x, y: b.select(b.emit("reduce", [b.compare("olt", x, y)], I1, by="or"), x, y), x),
        (lambda x, y: b.select(b.emit("reduce", [b.compare("olt", x, y)], I1, by="and"), x, y), y),
        (mask_as_number, 0b10001010),
    ]
    actual = rows([formula for formula, _ in cases], F64X8, x, y)
    np.testing.assert_array_equal(actual, [np.broadcast_to(expected, 8) for _, expected in cases])


def test_vectors_and_masks_in_memory():
    def body(values, out, flags):
        b.store(flags, b.compare("ogt", b.load(F64X8, values), 0))
        b.accumulate(out, b.select(b.load(I1.wide(8), flags), b.load(F64X8, values), 0))

    values, out, flags = np.array([5.0, -1, 2, 2, 3, -1, 0, 5]), np.ones(8), np.zeros(8, bool)
    compiled([PTR] * 3, body)(values, out, flags)
    assert out.tolist() == [6, 1, 3, 3, 4, 1, 1, 6]
    assert flags.tolist() == (values > 0).tolist()


def test_bulk_memory():
    def body(data, size):
        b.effect("memcpy", [b.offset(data, 6), data, size], align=1)
        b.effect("memmove", [b.offset(data, 1), data, size], align=1, volatile=True)
        b.effect("memset", [b.offset(data, 9), const(I8, 7), size], align=1)

    data = np.arange(13, dtype=np.uint8)
    compiled([PTR, I64], body)(data, 3)
    assert data.tolist() == [0, 0, 1, 2, 4, 5, 0, 1, 2, 7, 7, 7, 12]


@pytest.mark.parametrize(("reverse", "digits"), [(False, 91234), (True, 94321)])
def test_counted_loops(reverse, digits):
    f = compiled([I64], lambda n: b.repeat(n, lambda i, x: [x * 10 + i + 1], [const(I64, 9)], reverse))
    assert [f(4), f(1), f(0), f(-3)] == [digits, 91, 9, 9]


def test_while_with_a_branch():
    def step(index, n, _):
        (n,) = b.branch(b.cast("trunc", n, I1), lambda: [3 * n + 1], lambda: [b.apply("sdiv", n, 2)])
        return [b.compare("ne", n, 1), n, index + 1]

    collatz = compiled([I64], lambda n: b.iterate(step, [n, const(I64, 0)])[1:])
    assert [collatz(27), collatz(2)] == [111, 1]


def test_stack_is_freed_each_iteration():
    def body(size):
        def step(index, total):
            memory = b.allocate(size, "stack")
            b.effect("store", [memory, index], align=8, volatile=True)
            return [total + b.load(I64, memory)]

        return b.repeat(100_000, step, [const(I64, 0)])

    assert compiled([I64], body)(100_000) == sum(range(100_000))


def test_globals_and_calls():
    double = function('a "name"', [F64], lambda x: [x + x, -x])
    variables = [
        Global("values", 24, struct.pack("3d", 1, 2, 3), constant=True),
        Global("links", 24, bytes(24), pointers={0: ("values", 16), 16: (double.name, 0)}),
        Global("calls", 8, bytes(8), thread_local=True),
    ]

    def body(x):
        b.accumulate(Symbol("calls"), const(F64, 100))
        twice, minus = call(b.load(PTR, b.offset(Symbol("links"), 16)), [x], [F64, F64])
        return [twice * b.load(F64, b.load(PTR, Symbol("links"))) + minus + b.load(F64, Symbol("calls"))]

    f = compiled([F64], body, double, variables=variables)
    assert [f(2), f(2)] == [110, 210]


def test_foreign_conventions():
    pair = "{ <2 x float>, [1 x double] }"
    abi = Abi(pair, ((pair, ""), ("i8", "signext")))
    swap = function(
        "swap", [F32, F32, F64, I8], lambda u, v, w, n: [v, u, w * b.cast("sitofp", n, F64)], abi=abi
    )
    printf = Abi(
        "i32", (("ptr", ""), ("i64", ""), ("ptr", ""), *[("double", "")] * 3, ("x86_fp80", "")), fixed=3
    )
    long_double = [const(Type("float", 80), -0.375)] if host_target().architecture == "x86_64" else []

    def body(out, x):
        results = call("swap", [const(F32, 1.5), const(F32, 2.5), x, const(I8, -2)], [F32, F32, F64], abi=abi)
        values = [*(b.cast("fpext", x, F64) for x in results), *long_double]
        used = printf._replace(parameters=printf.parameters[: 3 + len(values)])
        call("snprintf", [out, const(I64, 40), Symbol("format"), *values], [I32], abi=used)

    out, text = np.zeros(1, "S40"), b"%g %g %g" + b" %Lg" * len(long_double)
    compiled([PTR, F64], body, swap, variables=[Global("format", 16, text, constant=True)])(out, 4)
    assert out[0] == b"2.5 1.5 -8" + b" -0.375" * len(long_double)


def test_linked_definitions_and_the_arena_interface():
    support = """
    @log = global [4 x i64] zeroinitializer
    define ptr @__ld_mark() { ret ptr inttoptr (i64 5 to ptr) }
    define void @__ld_release(ptr %token) { store ptr %token, ptr @log ret void }
    define ptr @__ld_alloc(i64 %size, i64 %align) { %p = call ptr @malloc(i64 %size) ret ptr %p }
    define void @__ld_defer(ptr %p, ptr %free) { call void %free(ptr %p) ret void }
    declare ptr @malloc(i64)
    """

    def body(n):
        token, pieces = b.emit("mark", [], PTR), [b.allocate(n, "arena"), b.allocate(n, "heap", via="malloc")]
        for piece in pieces:
            b.store(piece, n)
        total = b.load(I64, pieces[0]) + b.load(I64, pieces[1])
        b.effect("free", pieces[:1], via="free", deferred=True)
        b.effect("free", pieces[1:], via="free")
        b.effect("release", [token])
        return [total + b.load(I64, Symbol("log"))]

    variables = [Global("log", 32, bytes(32))]
    assert compiled([I64], body, variables=variables, support=[support], linked=["log"])(16) == 37


def test_aligned_heap_and_opaque_instructions():
    def body(size):
        memory = b.emit("alloc", [size, const(I64, 4096)], PTR, space="heap", via="aligned_alloc")
        b.store(memory, size)
        swap = Op(
            "opaque",
            [memory, size],
            [I64, I1],
            attrs={"text": "cmpxchg ptr {0}, i64 {1}, i64 7 seq_cst seq_cst"},
        )
        old, _ = append(swap).results
        return [old + b.load(I64, memory) + b.apply("and", b.cast("ptrtoint", memory, I64), 4095)]

    assert compiled([I64], body)(12288) == 12295


def test_contraction_can_be_turned_off():
    def residual(**attrs):
        return lambda x, y: [b.apply("fmul", x, x, **attrs) - y]

    x = 1 + 2.0**-30
    assert compiled([F64, F64], residual(), contract=False)(x, x * x) == 0
    assert compiled([F64, F64], residual(unfused=True))(x, x * x) == 0
    assert compiled([F64, F64], residual())(x, x * x) == (2.0**-60 if host_target().has_fma else 0)


def kernel(body, *others):
    """Returns run(center, arena size) -> (status, out), and checks that the arena's bounds hold."""
    types = [I64 if name in ("lanes", "center", "lockstep", "arena_size") else PTR for name in GANG_FIELDS]
    main = function("kernel", types, lambda *fields: body(fields[1], fields[GANG_FIELDS.index("out")]))
    for param, name in zip(main.body.params, GANG_FIELDS, strict=True):
        param.name = name
    native = build_library(module_of(main, *others), ["kernel"], kernel=True).kernel

    def run(center, size):
        memory, out = np.full(size + 256, 0xAB, np.uint8), np.zeros(4, np.int64)
        start = 64 + -memory.ctypes.data % 64
        fields = {
            "center": center,
            "out": out.ctypes.data,
            "arena": memory.ctypes.data + start,
            "arena_size": size,
        }
        status = native(np.array([fields.get(name, 0) for name in GANG_FIELDS]).ctypes)
        assert (memory[:start] == 0xAB).all() and (memory[start + size :] == 0xAB).all()
        return status, out.tolist()

    return run


def fill(space, n, value):
    memory = b.allocate(n * 8, space)
    b.repeat(n, lambda i: b.store(b.offset(memory, i * 8), value + i))
    return memory


def total(memory, n):
    return b.repeat(n, lambda i, sum: [sum + b.load(I64, b.offset(memory, i * 8))], [const(I64, 0)])[0]


def test_kernel_scratch_is_reused_and_bounded():
    def body(n, out):
        kept = [fill("stack", n, const(I64, 100)), fill("arena", n, const(I64, 200))]

        def step(i, sum):
            token = b.emit("mark", [], PTR)
            first, second = fill("stack", n, i), fill("arena", n, 2 * i)
            sum = sum + total(first, n) + total(second, n)
            b.effect("release", [token])
            return [sum]

        results = [*b.repeat(1000, step, [const(I64, 0)]), *(total(memory, n) for memory in kept)]
        results.append(b.apply("and", b.apply("or", *(b.cast("ptrtoint", x, I64) for x in kept)), 63))
        for i, result in enumerate(results):
            b.store(b.offset(out, 8 * i), result)

    run = kernel(body)
    assert run(10, 512) == run(10, 555) == (0, [30 * 499500 + 90000, 1045, 2045, 0])
    assert run(0, 0) == (0, [0, 0, 0, 0])
    assert [run(10, size)[0] for size in (511, 300, 64, 0)] == [1] * 4
    assert [run(n, 4096)[0] for n in (2**40, 2**61 - 1, -1)] == [1] * 3


def test_large_constant_arrays_leave_the_machine_stack():
    run = kernel(lambda n, out: b.store(out, total(fill("stack", const(I64, 2000), n), 2000)))
    assert [run(1, 16000), run(1, 15000)[0]] == [(0, [2001000, 0, 0, 0]), 1]


def test_kernel_failures_and_scratch_pass_through_calls():
    def fail(code):
        b.effect("fail", [], message="thrown", code=code)

    def descend(n):
        memory = fill("stack", n, n)
        b.branch(b.compare("eq", n, 9), lambda: fail(3))
        (below,) = b.branch(b.compare("sgt", n, 0), lambda: call("descend", [n - 1], [I64]), lambda: [n])
        return [below + total(memory, n)]

    def body(n, out):
        b.branch(b.compare("slt", n, 0), lambda: fail(0))
        b.repeat(50, lambda _: b.store(out, call("descend", [n], [I64])[0]))

    run = kernel(body, function("descend", [I64], descend))
    assert [run(-1, 4096)[0], run(12, 4096)[0], run(3, 128)[0]] == [2, 5, 1]
    assert run(3, 192) == (0, [12 + 5 + 1, 0, 0, 0])


def test_llvm_knows_that_scratch_arrays_are_distinct():
    def body(n, out, arena, size):
        first, second = b.allocate(n, "arena"), b.allocate(n, "stack")
        b.store(first, const(I64, 12345))
        b.store(b.offset(second, n - 8), n)
        b.store(out, b.load(I64, first) + 1)

    text = emit_module(
        module_of(function("k", [I64, PTR, PTR, I64], body)), ["k"], host_target(), kernel=True
    )
    optimised = Program(text, host_target()).llvm()
    assert "12346" in optimised and "__ld_" not in optimised


@pytest.mark.parametrize(
    ("name", "instruction", "count"),
    [
        ("x86-64", r"\tsqrtpd", 4),
        ("x86-64-v3", r"vsqrtpd.*ymm", 2),
        ("x86-64-v4", r"vsqrtpd.*zmm", 1),
        ("aarch64", r"fsqrt.*\.2d", 4),
    ],
)
def test_each_target_uses_its_whole_registers(name, instruction, count):
    module = module_of(function("f", [PTR], lambda p: b.store(p, b.apply("sqrt", b.load(F64X8, p)))))
    program = Program(emit_module(module, ["f"], TARGETS[name]), TARGETS[name])
    assert len(re.findall(instruction, program.assembly())) == count
    assert program.object().startswith(b"\x7fELF")


def constant_library(value):
    module = module_of(function("f", [], lambda: [const(I32, value)]))
    return link_library(Program(emit_module(module, ["f"], host_target()), host_target()).object())


def test_libraries_stay_apart_and_hold_no_descriptor():
    images = [constant_library(1), constant_library(2)]
    before = len(os.listdir("/proc/self/fd"))
    assert [load_library(image).f() for image in images * 10] == [1, 2] * 10
    assert len(os.listdir("/proc/self/fd")) == before


def test_loading_falls_back_on_a_file(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert load_library(constant_library(3)).f() == 3


def test_a_missing_function_is_named():
    with pytest.raises(CompileError, match="'nowhere' is used, but never defined"):
        compiled([], lambda: call("nowhere", []))


def test_special_constants_survive():
    values = [-0.0, math.inf, 5e-324, 0.1]
    out = rows([lambda x, y, v=v: const(F64, v) for v in [*values, math.nan]], F64, np.zeros(1), np.zeros(1))
    assert out[:4].tobytes() == np.array(values).tobytes() and np.isnan(out[4])


def test_a_kernel_aligns_the_vectors_that_it_spills():
    def body(pointer, count, arena, size):
        def step(index, *state):
            return [x * y for x, y in zip(state, (*state[1:], state[0]), strict=True)]

        places = [b.offset(pointer, 64 * i) for i in range(40)]  # More than there are registers.
        for place, x in zip(places, b.repeat(count, step, [b.load(F64X8, p) for p in places]), strict=True):
            b.store(place, x)

    target = TARGETS["x86-64-v4"]
    text = emit_module(module_of(function("k", [PTR, I64, PTR, I64], body)), ["k"], target, kernel=True)
    spills = re.findall(r"vmov(\w)p[sd]\s+%zmm\d+, -?\d*\(%r[sb]p\)", Program(text, target).assembly())
    assert set(spills) == {"a"}
