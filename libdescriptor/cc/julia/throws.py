"""Julia's exceptions, as jumps out of the call. What would only build an exception is dropped."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from libdescriptor.compiler.backend.loader import load_library
from libdescriptor.compiler.backend.target import fingerprint, host_target
from libdescriptor.compiler.cache import cached_bytes
from libdescriptor.errors import InputError

JUMP = "__ld_julia_jump"
OBJECT = re.compile(r"@julia\.object\.([\d.a-z]+)")
DEBUG = re.compile(r"!dbg (!\d+)")

_LABEL = re.compile(r'^("[^"]*"|[\w.$-]+):.*\n', re.MULTILINE)
_TARGET = re.compile(r'label %("[^"]*"|[\w.$-]+)')
_UNREACHABLE = re.compile(r"^  unreachable", re.MULTILINE)
# Julia puts an error in place of a ccall that names a library, which is then refused.
_STAYS = re.compile(r"^  ret\b|_j_str_ccall: Had library", re.MULTILINE)
# By the names of the functions that throw them.
_KINDS = {
    "bounds_?error": "BoundsError",
    "domainerror|j_outside_": "DomainError",
    "throwdm|dimension_?mismatch|j_mismatch_|throw_eachindex_mismatch": "DimensionMismatch",
    "methoderror": "MethodError: no method matches these types",
    "undefined_var": "UndefVarError",
    "diverror": "DivideError",
    "inexact": "InexactError",
    "overflowerr": "OverflowError",
    "type_error": "TypeError",
    "reduce_empty|empty_iter|empty_reduce": "ArgumentError: the collection is empty",
    "j_overlapping_": "ArgumentError: the two sides of this broadcast overlap",
}


def _describe(text: str, objects: Mapping[str, Any]) -> str:
    named = [objects[key] for key in OBJECT.findall(text)]
    calls = " ".join(
        [*re.findall(r"@\"?[\w!#]+", text), *(x["text"] for x in named if x["kind"] != "string")]
    )
    kinds = [kind for pattern, kind in _KINDS.items() if re.search(pattern, calls, re.IGNORECASE)]
    kinds += re.findall(r"[A-Z][A-Za-z]*(?:Error|Exception)", calls)
    said = [x["text"].strip() for x in named if x["kind"] == "string"]
    return ": ".join([kinds[0] if kinds else "an exception", *([" ... ".join(said)] if said else [])])


def with_jumps(
    body: str, objects: Mapping[str, Any], place: Callable[[str], str], exceptions: list[str]
) -> str:
    """A function's blocks. `place` gives the user's line for debug information, and `exceptions` grows."""
    _, *parts = _LABEL.split(body)
    blocks = dict(zip(parts[::2], parts[1::2], strict=True))
    successors = {label: _TARGET.findall(text) for label, text in blocks.items()}
    before: dict[str, list[str]] = {label: [] for label in blocks}
    for label, targets in successors.items():
        for target in targets:
            before[target].append(label)

    def closure(labels: list[str], edges: Mapping[str, list[str]]) -> list[str]:
        found = dict.fromkeys(labels)
        for label in labels:
            labels += [x for x in edges[label] if x not in found]
            found.update(dict.fromkeys(edges[label]))
        return list(found)

    returning = set(closure([x for x, text in blocks.items() if _STAYS.search(text)], before))
    changed = dict(blocks)
    for label in (x for x in blocks if x not in returning):
        texts = [blocks[x] for x in closure([label], successors)]
        last = [text for text in texts if _UNREACHABLE.search(text)] or [""]
        ends = ["".join(DEBUG.findall(text)[-1:]) for text in last]
        # Where it may still throw one thing or another, the code that decides must stay.
        if len({(place(end), _describe(text, objects)) for end, text in zip(ends, last, strict=True)}) == 1:
            message = f"{place(ends[0])}: throws {_describe(''.join(texts), objects)}"
            exceptions += [message] * (message not in exceptions)
            debug = f", !dbg {ends[0]}" if ends[0] else ""
            code = exceptions.index(message) + 1
            changed[label] = f"  call void @_longjmp(ptr @{JUMP}, i32 {code}){debug}\n  unreachable{debug}\n"
    return "".join(f"\n{label}:\n{text}" for label, text in changed.items())


@cache
def _catcher(result: str, parameters: tuple[str, ...]) -> ctypes.CDLL:
    target = host_target()

    def make() -> bytes:
        from libdescriptor.compiler.backend.machine import Program, link_library

        passed = ", ".join(f"{type} %a{i}" for i, type in enumerate(parameters))
        text = f"""
declare i32 @_setjmp(ptr) returns_twice
define {result} @catching(ptr %function, ptr %find, ptr %thrown, {passed}) {{
  %buffer = call ptr %find()
  %code = call i32 @_setjmp(ptr %buffer) returns_twice
  store volatile i32 %code, ptr %thrown
  %is_first = icmp eq i32 %code, 0
  br i1 %is_first, label %run, label %caught
run:
  %result = call {result} %function({passed})
  ret {result} %result
caught:
  ret {result} zeroinitializer
}}"""
        return link_library(Program(text, target).object())

    return load_library(cached_bytes(("catcher", result, parameters, fingerprint(target)), make))


def catching(entry: Any, find_buffer: Any, exceptions: Sequence[str]) -> Callable[..., Any]:
    """A ctypes function whose types are set, made to raise what it throws."""

    def register(type: Any) -> str:
        return {ctypes.c_double: "double", ctypes.c_float: "float"}.get(type, "i64")

    catcher = _catcher(register(entry.restype), tuple(map(register, entry.argtypes)))["catching"]
    catcher.argtypes, catcher.restype = [*[ctypes.c_void_p] * 3, *entry.argtypes], entry.restype

    def call(*arguments: Any) -> Any:
        thrown = ctypes.c_int()
        result = catcher(entry, find_buffer, ctypes.byref(thrown), *arguments)
        if thrown.value:
            raise InputError(exceptions[thrown.value - 1])
        return result

    return call
