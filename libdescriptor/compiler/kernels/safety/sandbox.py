"""What a kernel may call: its own functions, mathematics, and printing. It reaches nothing else."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import zip_longest

from libdescriptor.compiler.analysis.calls import direct_callee
from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.frontend.expose import UNSET
from libdescriptor.compiler.frontend.llvm_types import Types
from libdescriptor.compiler.frontend.syntax import Tokens
from libdescriptor.compiler.ir.build import allocate, apply, branch, compare, effect
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import (
    F64,
    I32,
    I64,
    PTR,
    Module,
    Op,
    Symbol,
    Value,
    append,
    const,
    number,
    undef,
)
from libdescriptor.compiler.ir.rewrite import expand, substitute
from libdescriptor.compiler.ir.symbols import readable
from libdescriptor.errors import CompileError, NotDifferentiableError

STREAMS = frozenset(["stdout", "stderr", "__stdoutp", "__stderrp"])

# Their arguments: an int, a long, a constant long, constant text, a format, a stream, and other memory.
_ALLOWED = {
    "printf": "f",
    "fprintf": "sf",
    "puts": "t",
    "fputs": "ts",
    "putchar": "i",
    "putc": "is",
    "fputc": "is",
    "fflush": "s",
    "fwrite": "mkks",
    "strlen": "t",
    "strcmp": "tt",
    "memcmp": "mml",
    "bcmp": "mml",
    "memchr": "mil",
    "wmemchr": "mil",
}
# The rest of libm that takes only numbers. These have no derivative here, which may not be needed.
_MATHEMATICS = re.compile(
    r"""( [jy][01n] | [lt]?gamma | erfc? | significand | scalbl?n | nexttoward | l?l?(rint|round) | i?logb
        | __(fpclassify|signbit) | (__)?(isnan|isinf|finite) )[fl]?""",
    re.VERBOSE,
)
_CONVERSION = re.compile(rb"%[-+ #0]*(\*|\d{0,3})(?:\.(\*|\d{0,3}))?(hh|h|ll|l|z|t|j|L|)(.?)", re.DOTALL)
_BY_VALUE = re.compile(r"byval\((.*?)\)")


def make_calls_plain(pointers: Pointers) -> bool:
    """Name the callee of each call, and pass every argument as it is. Return whether any call changed."""

    def choose(call: Op, names: list[str]) -> Sequence[Value]:
        if not names:
            effect("fail", [], message="calls through a pointer that leads to no function", kind="bounds")
            return [undef(x.type) for x in call.results]
        return branch(
            compare("eq", call.args[0], Symbol(names[0])),
            lambda: direct(call, Symbol(names[0])),
            lambda: choose(call, names[1:]),
        )

    def direct(call: Op, callee: Value) -> list[Value]:
        args, attrs = call.args[1:], dict(call.attrs)
        if function := pointers.module.functions.get(callee.name):
            del attrs["abi"]
            sizes = copied[function.name]
            for position, size in sizes.items():
                args[position] = allocate(size, "stack", 16)
                effect("memcpy", [args[position], call.args[1 + position], const(I64, size)], align=8)
        return append(Op("call", [callee, *args], [x.type for x in call.results], attrs=attrs)).results

    def rule(op: Op) -> Sequence[Value] | None:
        if op not in targets:
            return None
        return direct(op, op.args[0]) if isinstance(op.args[0], Symbol) else choose(op, targets[op])

    targets: dict[Op, list[str]] = {}
    for op in (op for op in pointers.walk() if op.name == "call"):
        names = [function.name for function in pointers.callees(op)[0]]
        if names or not isinstance(op.args[0], Symbol):
            named = (region.name for region in pointers[op.args[0]] if region.kind == "function")
            targets[op] = names + [name for name in named if name not in pointers.module.functions]
    copied = {f.name: _copied_arguments(f.abi.parameters if f.abi else ()) for f in pointers.functions}
    for function in pointers.functions if targets else ():
        function.abi = None
        expand(function.body, rule)
    return bool(targets)


def _copied_arguments(parameters: Sequence[tuple[str, str]]) -> dict[int, int]:
    """The sizes of the structs that are passed by value in memory, by their positions."""
    sizes, position = {}, 0
    for type, attributes in parameters:
        if copied := _BY_VALUE.search(attributes):
            sizes[position] = Types({}).read(Tokens(copied[1])).size
        position += len(Types({}).read(Tokens(type)).leaves)
    return sizes


def require_computing_only(pointers: Pointers) -> None:
    for op in pointers.walk():
        if op.name == "opaque":
            raise NotDifferentiableError(
                f"cannot differentiate {op.attrs['what']}, or allow it in a kernel",
                op.location,
                "write plain C++",
            )
        if op.name == "call" and not direct_callee(pointers.module, op):
            _check_library_call(pointers, op)
        for x in op.args:
            variable = pointers.module.globals.get(x.name) if isinstance(x, Symbol) else None
            if variable and x.name not in STREAMS:
                _require_defined(pointers.module, x.name, op, set())
            elif variable and (op.name != "load" or op.result.type != PTR):
                raise CompileError(f"a kernel can only print to {x.name}", op.location)


def _require_defined(module: Module, name: str, op: Op, seen: set[str]) -> None:
    if name in module.globals and name not in seen:
        seen.add(name)
        if module.globals[name].data is None:
            raise CompileError(
                f"'{readable(name)}' is used, but never defined",
                op.location,
                "define it in this file or in a header it includes",
            )
        for target, _ in module.globals[name].pointers.values():
            _require_defined(module, target, op, seen)


def _check_library_call(pointers: Pointers, call: Op) -> None:
    name, args = call.args[0].name, call.args[1:]
    numeric = all(x.type != PTR for x in (*args, *call.results))
    if name not in pointers.module.functions and name not in pointers.module.globals:
        if name.startswith(UNSET) or (numeric and _MATHEMATICS.fullmatch(name)):
            return
        if name in _ALLOWED:
            _check_arguments(pointers, call)
            return
    if readable(name).startswith("std::"):
        raise CompileError(
            f"'{readable(name)}' needs the compiled part of the C++ library, which a kernel doesn't have",
            call.location,
            "do without it: read files and build strings in Python, and print with printf",
        )
    raise NotDifferentiableError(
        f"cannot differentiate '{readable(name)}': it is used, but never defined. "
        "Beyond its own source, a kernel can call only mathematics and printing",
        call.location,
        "define it in this file or in a header it includes, or do that work in Python",
    )


def _check_arguments(pointers: Pointers, call: Op) -> None:
    name, args = call.args[0].name, call.args[1:]
    kinds = _ALLOWED[name]
    if kinds.endswith("f") and len(args) >= len(kinds):
        formats = _texts(pointers, args[len(kinds) - 1])
        wanted = {_conversions(text) for text in formats or ()}
        if len(wanted) != 1 or "?" in min(wanted):
            raise CompileError(
                f"the format of {name} must be constant text that prints numbers and constant text",
                call.location,
            )
        kinds += min(wanted)
    tests = {
        "i": lambda x: x.type == I32,
        "l": lambda x: x.type == I64,
        "k": lambda x: x.type == I64 and number(x) is not None,
        "d": lambda x: x.type == F64,
        "L": lambda x: x.type.is_float and x.type.bits > 64,
        "m": lambda x: x.type == PTR,
        "f": lambda x: all(isinstance(text, Symbol) for text in made_by(x, "select")[1:] or [x]),
        "t": lambda x: _texts(pointers, x) is not None,
        "s": lambda x: any(isinstance(s, Symbol) and s.name in STREAMS for s in made_by(x, "load")),
    }
    is_plain = not any(attributes.count("byval") for _, attributes in call.attrs["abi"].parameters)
    if (
        len(args) < len(kinds)
        or not is_plain
        or not all(tests[k](x) for k, x in zip(kinds, args, strict=False))
    ):
        raise CompileError(
            f"these arguments of {name} are not ones that a kernel can pass",
            call.location,
            "match the format's types, use only constant text, and print to stdout or stderr",
        )


def _texts(pointers: Pointers, value: Value) -> list[bytes] | None:
    """The constant strings that a pointer may lead to."""
    texts = []
    for region, place in pointers[value].items():
        variable = pointers.module.globals.get(region.name) if region.kind == "global" else None
        if not variable or not variable.constant or variable.pointers or place != (0, 0):
            return None
        text, end, _ = (variable.data or b"").partition(b"\0")
        if not end:
            return None
        texts.append(text)
    return texts if texts and value.type == PTR else None


def _conversions(text: bytes) -> str:
    """The kinds of argument that a format takes. "?" is any that we don't allow, such as %n."""
    kinds = ""
    for width, precision, length, letter in _CONVERSION.findall(text):
        kinds += "i" * [width, precision].count(b"*")
        if letter in (b"d", b"i", b"u", b"x", b"X", b"o", b"c"):
            kinds += "i" if length in (b"", b"h", b"hh") else "l"
        elif letter and letter in b"aAeEfFgG":
            kinds += "L" if length in (b"L", b"ll") else "d"
        elif letter != b"%":
            kinds += "t" if length + letter == b"s" else "?"
    return kinds


def buffers(call: Op) -> list[Value]:
    """The memory that a call of the library reads."""
    kinds = _ALLOWED.get(call.args[0].name) if call.name == "call" else None
    pairs = zip_longest(call.args[1:], kinds) if kinds else ()
    return [x for x, kind in pairs if x.type == PTR and kind != "s"]


def buffer_length(call: Op) -> Value:
    """How many bytes of each, built at the cursor. Text is known to end, so its first byte will do."""
    name = call.args[0].name
    if "m" not in _ALLOWED[name]:
        return const(I64, 1)
    if name == "fwrite":
        return const(I64, min(number(call.args[2]) % 2**64 * (number(call.args[3]) % 2**64), 1 << 60))
    return apply("umin", call.args[3], 1 << 56) * (4 if name == "wmemchr" else 1)


def keep_to_itself(pointers: Pointers) -> None:
    """Empty the functions that are never called, and keep the kernel's names apart from the runtime's."""
    module = pointers.module
    for function in module.functions.values():
        if function not in pointers.functions:
            function.body.ops, function.body.yields = [], [undef(x.type) for x in function.body.yields]
    taken = {*module.functions, *module.globals}
    names = {}
    for name in sorted(taken - STREAMS):
        if not name.startswith("_Z"):
            names[name] = f"_ZL{len(name)}{name}"
            while names[name] in taken:
                names[name] += "_"
    for function in (pointers.root, *module.functions.values()):
        function.name = names.get(function.name, function.name)
        substitute(function.body, {Symbol(old): Symbol(new) for old, new in names.items()})
    for variable in module.globals.values():
        variable.name = names.get(variable.name, variable.name)
        variable.pointers = {at: (names.get(x, x), add) for at, (x, add) in variable.pointers.items()}
    module.functions = {function.name: function for function in module.functions.values()}
    module.globals = {variable.name: variable for variable in module.globals.values()}
