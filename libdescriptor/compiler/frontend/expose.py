"""Keeping a kernel's mistakes in its code. LLVM would take them to be impossible, and optimise them away."""

from __future__ import annotations

import math
import re
from collections.abc import Collection

from libdescriptor.compiler.frontend.optimise import optimise

UNSET = "__ld_unset."  # With a type after it, a function that gives what a variable holds before it is set.
MISUSED = "__ld_misused"

FLAGS = (
    "-fsanitize=array-bounds,integer-divide-by-zero",
    "-fstrict-flex-arrays=1",  # Or an array that ends a struct would have no bounds.
    "-fsanitize-trap=all",
    "-fno-sanitize-merge",  # Each keeps its line.
    "-ftrivial-auto-var-init=zero",  # Only to mark the variables: `with_unset_values` replaces the zeros.
    "-fno-finite-loops",
    "-fno-delete-null-pointer-checks",
    "-U_LIBCPP_HARDENING_MODE",
    "-D_LIBCPP_HARDENING_MODE=_LIBCPP_HARDENING_MODE_FAST",
    "-U_LIBCPP_ASSERTION_SEMANTIC_DEFAULT",
    "-D_LIBCPP_ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_ENFORCE",
    f"-D_LIBCPP_VERBOSE_ABORT(...)={MISUSED}(__VA_ARGS__)",
    "-D_GLIBCXX_ASSERTIONS",
)
DECLARATIONS = f'extern "C" [[noreturn, clang::nomerge]] void {MISUSED}(const char*, ...) noexcept;\n'

_MARK = re.compile(r'^(!\d+) = !\{!"auto-init"\}', re.MULTILINE)
_STORE = re.compile(r"  store (.+?) (?:0|0\.0+e\+00|0x\w+|null|false|zeroinitializer), (ptr .*)")
_REALS = re.compile(r"^  (%[\w.]+) = alloca ((?:\[\d+ x )*)double\]*, align", re.MULTILINE)
_END = re.compile(r"^  call void @llvm\.lifetime\.end\.p0\((?:i64 \d+, )?ptr (%[\w.]+)\).*", re.MULTILINE)
_FILL = re.compile(r"(  call void @llvm\.memset\.p0\.i64\(ptr [^,]+, i8) 0, (.*)")
# The arguments that each takes, of which the one in capitals is the size.
_ALLOCATORS = {"malloc": "L", "_Znwm": "L", "_Znam": "L", "aligned_alloc": "lL"}
_ALLOCATORS |= {f"_Zn{kind}mSt11align_val_t": "Ll" for kind in "wa"}
_UNDEFINED = re.compile(r"\b(?:undef|poison)\b")

_BEFORE_ARRAY = re.compile(
    r"br i1 false(, label %([\w.]+), .*!nosanitize.*\n\n(?:.+\n)+\n\2:.*\n  \S+ = getelementptr) inbounds"
    r"( [^,]+, ptr [^,]+, i64 -\d+(?:, !|\n))"
)
_FUNCTION = re.compile(r"^define .*?^\}", re.MULTILINE | re.DOTALL)
_STEP = re.compile(r"^  (%[\w.]+) = getelementptr .*?, ptr ([%@][\w.]+), i\d+ ([^,\n]+)(, i)?", re.MULTILINE)
_ACCESS = re.compile(r"^  (?:%[\w.]+ = load|store) .*, ptr (%[\w.]+), align \d+(, !dbg !\d+)?", re.MULTILINE)
_FIXED = re.compile(r"^  (%[\w.]+) = alloca (?!.*, i\d+ %)", re.MULTILINE)
_REACHES = re.compile(r"^  call void @__ld_reaches\(ptr ([^\n]+?)\)(, !.*)?\n", re.MULTILINE)
# Until LLVM knows how much of the object is left, this keeps it in memory. If it never knows, this goes.
_GUARD = """
define internal void @__ld_reaches(ptr %address) alwaysinline {
  %room = call i64 @llvm.objectsize.i64.p0(ptr %address, i1 false, i1 true, i1 false)
  %none = icmp eq i64 %room, 0
  br i1 %none, label %outside, label %inside
outside:
  call void @llvm.ubsantrap(i8 18) nomerge
  unreachable
inside:
  ret void
}
"""


def with_guarded_arrays(text: str, keep: Collection[str]) -> str:
    """Guard what is indexed through a pointer, and turns out to be an array of fixed size.

    Where such an index becomes a constant that is too large, LLVM drops the access without a word.
    """

    def mark(function: re.Match[str]) -> str:
        indexed = set()
        for result, base, _, more in _STEP.findall(function[0]):
            if not more or base in indexed:
                indexed.add(result)
        return _ACCESS.sub(
            lambda x: f"  call void @__ld_reaches(ptr {x[1]}){x[2] or ''}\n" * (x[1] in indexed) + x[0],
            function[0],
        )

    def thin(function: re.Match[str]) -> str:
        bases = {result: base for result, base, *_ in _STEP.findall(function[0])}
        fixed = set(_FIXED.findall(function[0]))

        def is_fixed(address: str) -> bool:
            for _ in bases:
                if address not in bases:
                    break
                address = bases[address]
            return address in fixed or "@" in address

        return _REACHES.sub(lambda call: call[0] * is_fixed(call[1]), function[0])

    # Code that counts from 1 passes `v - 1`, which is no access.
    text = _BEFORE_ARRAY.sub(r"br i1 true\1\3", text)
    text = _FUNCTION.sub(mark, text) + "\ndeclare void @__ld_reaches(ptr)\n"
    text = _FUNCTION.sub(thin, optimise(text, keep, whole=True, only_inline=True))
    return re.sub(r"^declare void @__ld_reaches.*", _GUARD, text, flags=re.MULTILINE)


def with_unset_values(text: str) -> str:
    """Start each variable and each new piece of the heap with a value that LLVM knows nothing about."""
    types = {"i8": 0}
    count = 0

    def replace(line: re.Match[str]) -> str:
        nonlocal count
        count += 1
        if store := _STORE.fullmatch(line[0]):
            type, use = store[1], f"  store {store[1]} %unset.{count}, {store[2]}"
        elif fill := _FILL.fullmatch(line[0]):
            type, use = "i8", f"{fill[1]} %unset.{count}, {fill[2]}"
        else:
            return line[0]
        if type[0] in "<{[%":
            return line[0]
        return f"  %unset.{count} = call {type} @{UNSET}{types.setdefault(type, len(types))}()\n{use}"

    def end_scopes(function: re.Match[str]) -> str:
        """What LLVM keeps in registers has no address to test, so it is unset again where it ends."""
        counts = {
            x: math.prod(map(int, re.findall(r"\d+", shape))) for x, shape in _REALS.findall(function[0])
        }

        def end(line: re.Match[str]) -> str:
            nonlocal count
            count += 1
            if line[1] not in counts:
                return line[0]
            fill = f"ptr align 8 {line[1]}, i8 %unset.{count}, i64 {8 * counts[line[1]]}, i1 false"
            return (
                f"  %unset.{count} = call i8 @{UNSET}0()\n  call void @llvm.memset.p0.i64({fill})\n{line[0]}"
            )

        return _END.sub(end, function[0])

    text = _FUNCTION.sub(end_scopes, text)
    if mark := _MARK.search(text):
        text = re.sub(rf"^  (?:store|call) .*, !annotation {mark[1]}$", replace, text, flags=re.MULTILINE)
    for name, arguments in _ALLOCATORS.items():
        if re.search(rf"^declare [^@\n]*@{name}\(", text, re.MULTILINE):
            text = re.sub(rf"(= (?:call|invoke) [^@\n]*)@{name}\(", rf"\1@unset.{name}(", text)
            text += _filling(name, arguments)
    if "\ndeclare void @llvm.memset.p0.i64" not in text:
        text += "\ndeclare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"
    attributes = "nounwind willreturn speculatable memory(none)"
    return text + "".join(f"\ndeclare {type} @{UNSET}{i}() {attributes}" for type, i in types.items()) + "\n"


def _filling(name: str, arguments: str) -> str:
    passed = ", ".join(f"i64 %{letter}" for letter in arguments)
    return f"""
define internal noalias ptr @unset.{name}({passed}) alwaysinline {{
  %memory = call noalias nonnull ptr @{name}({passed}) builtin
  %byte = call i8 @{UNSET}0()
  call void @llvm.memset.p0.i64(ptr align 16 %memory, i8 %byte, i64 %L, i1 false)
  ret ptr %memory
}}"""


def without_undefined(text: str) -> str:
    """An undefined integer or pointer could be one thing when checked, and another when used."""

    def replace(line: re.Match[str]) -> str:
        is_real = re.search(
            r"= (phi|select i1 \S+|freeze) (\w+ )*(double|float)\b|shufflevector|insert", line[0]
        )
        return line[0] if is_real else _UNDEFINED.sub("zeroinitializer", line[0])

    return re.sub(r"^  [^#\"\n]*[ (](?:undef|poison)\b.*", replace, text, flags=re.MULTILINE)
