"""From a kernel's source to code for a device, through the cache. A warm start imports no compiler.

A `ThreadCode` is the same for every device. A GPU gets it as PTX or a cubin, and the emulator as a library.
"""

from __future__ import annotations

import ctypes
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache
from typing import Any, NamedTuple

from libdescriptor.compiler.backend import nvidia
from libdescriptor.compiler.backend.loader import load_library
from libdescriptor.compiler.backend.target import DEVICE, fingerprint, host_target, require_runnable
from libdescriptor.compiler.backend.threads import ThreadCode, typed
from libdescriptor.compiler.cache import cached_bytes, cached_text, without_collecting
from libdescriptor.compiler.ir.warps import CELL, WARP
from libdescriptor.compiler.kernels.abi import GANG_FIELDS, KernelInfo, KernelSource
from libdescriptor.compiler.kernels.request import Request
from libdescriptor.errors import InputError

OLDEST_GPU = 70  # Ten times its compute capability.

# Threads add to the parameters' adjoints in several copies, so that few wait for one address.
_MOST_COPIES, _MOST_SUMS = 1024, 1 << 21
_ENTRY = re.compile(r'^extern "C" void (\w+)\(long thread((?:,[^,()]+)*)\)', re.MULTILINE)
_ARGUMENT = re.compile(r",\s*((?:const )?\w+\*?) (\w+)")
_HOST_ONLY = re.compile(r' "(target-cpu|target-features|tune-cpu)"="[^"]*"|^target .*', re.MULTILINE)
_ATOMICS = """
template <class T>
static T atomic_add(T* to, T value) { return __atomic_fetch_add(to, value, __ATOMIC_RELAXED); }
static void atomic_max(long* to, long value) { __atomic_fetch_max(to, value, __ATOMIC_RELAXED); }
"""


class DeviceKernel(NamedTuple):
    """A potential's or a descriptor's. `_thread_function` gives the arguments of its `info.symbol`."""

    code: ThreadCode
    info: KernelInfo


def compile_for_device(source: KernelSource, request: Request) -> DeviceKernel:
    if not request.varies_parameters:  # Then the code is the same whatever is frozen.
        source = replace(source, frozen=())
    return _device_kernel(source, replace(request, execution=replace(request.execution, device="cuda")))


@cache
def compile_threads(text: str, name: str) -> ThreadCode:
    """C++ with no headers, whose kernels each start a line with `extern "C" void NAME(long thread, ...)`.

    Their other arguments are `long`, `double` or pointers. They have `atomic_add`, `atomic_max` and clang's
    `__builtin_` mathematics. Nothing checks them as a user's kernel is checked, and no product is fused.
    """

    def make() -> dict[str, Any]:
        from libdescriptor.compiler.frontend.clang import compile_text, named

        whole = _ATOMICS + named(text, name).decode()
        llvm = _HOST_ONLY.sub("", compile_text(whole, name, ["-g0", "-fno-exceptions"]))
        signatures = {
            entry: [(argument, type) for type, argument in _ARGUMENT.findall(arguments)]
            for entry, arguments in _ENTRY.findall(text)
        }
        for entry in signatures:
            head = f"define internal void @{entry}.thread("
            llvm = re.sub(rf"^define [^@\n]*@{entry}\(", head, llvm, flags=re.MULTILINE)
        llvm = re.sub(r"^(define .*) (#\d+)", r"\1 alwaysinline \2", llvm, flags=re.MULTILINE)
        return {"text": llvm, "signatures": signatures}

    return _thread_code(_cached_json(("threads", text, name), make))


def capability_of(arch: str) -> int:
    found = re.fullmatch(r"sm_([1-9][0-9]{1,2})", arch) if isinstance(arch, str) else None
    if not found or int(found[1]) < OLDEST_GPU:
        raise InputError(f"arch must be sm_{OLDEST_GPU} or later, such as 'sm_90', not {arch!r:.80}")
    return int(found[1])


def ptx_of(codes: Sequence[ThreadCode], arch: str) -> str:
    """One module of them all."""
    capability, distinct = capability_of(arch), {code.digest: code for code in codes}

    def make() -> str:
        from libdescriptor.compiler.backend.ptx import to_ptx

        return to_ptx(distinct.values(), capability)

    return cached_text(("ptx", *distinct, capability), make)


def gpu_image(code: ThreadCode, arch: str) -> bytes:
    """What the driver loads: a cubin, or PTX for it to assemble itself where ptxas can't."""

    def make() -> bytes:
        assembled = nvidia.assemble(ptx := ptx_of([code], arch), arch)
        return ptx.encode() + b"\0" if assembled is None else assembled.cubin

    return cached_bytes(("cubin", code.digest, arch, str(nvidia.ptxas())), make)


def host_library(code: ThreadCode) -> ctypes.CDLL:
    target = host_target()
    require_runnable(target)

    def make() -> bytes:
        from libdescriptor.compiler.backend.machine import Program, link_library

        return link_library(Program(code.for_host(), target).object())

    return load_library(cached_bytes(("emulated", code.digest, fingerprint(target)), make))


def _cached_json(key: tuple[object, ...], make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    return json.loads(cached_text(key, lambda: json.dumps(make())))


def _thread_code(stored: dict[str, Any]) -> ThreadCode:
    signatures = {name: tuple(map(tuple, arguments)) for name, arguments in stored["signatures"].items()}
    return ThreadCode(stored["text"], signatures)


@cache
def _device_kernel(source: KernelSource, request: Request) -> DeviceKernel:
    def make() -> dict[str, Any]:
        from libdescriptor.compiler.backend.emit import emit_module
        from libdescriptor.compiler.kernels.pipeline import build

        with without_collecting():
            module, info = build(source, request, DEVICE, lambda *_: None)
            text = emit_module(module, [info.symbol], DEVICE, kernel=True)
        size = info.derived_size or source.parameters
        info = replace(info, parameter_lanes=max(1, min(_MOST_COPIES, _MOST_SUMS // size)))
        function, signature = _thread_function(info, request, source.outputs, size)
        return {"text": text + function, "signatures": {info.symbol: signature}, "info": asdict(info)}

    stored = _cached_json(("device", source, request), make)
    fields = stored["info"] | {name: tuple(stored["info"][name]) for name in ("failures", "kinds")}
    return DeviceKernel(_thread_code(stored), KernelInfo(**fields))


def _thread_function(
    info: KernelInfo, request: Request, outputs: int, size: int
) -> tuple[str, tuple[tuple[str, str], ...]]:
    """It calls the kernel for a thread whose `status` is 0, and leaves the kernel's there.

    `status`, `n` and `center` have an int for each thread. LdGang's other arrays are [warp][cell][lane], with
    room for `rows` neighbours, an even number, and `scratch` bytes of arena, a multiple of 64. Its sums are
    [copy][parameter]. `stop` is a flag that starts at 0.
    """
    used = ("r", "species", *request.reads, *request.writes, "arena")
    types = {"species": "const int*", "arena": "char*", "r": "const double*"}
    signature = (
        *[("status", "int*"), ("n", "const int*"), ("center", "const int*"), ("parameters", "const double*")],
        *[("rows", "long"), ("scratch", "long"), ("stop", "long*")],
        *((name, types.get(name, "double*")) for name in used),
    )
    row, lines = WARP * CELL, []
    given = {"lanes": "i64 %lane", "center": "i64 %center", "lockstep": "i64 0", "n": "ptr %n"}
    given |= {"arena_size": "i64 %arena_size", "caller": "ptr %a.stop", "parameters": "ptr %a.parameters"}
    for name in used:
        index, factor = {
            "r": ("%warp_rows", 3 * row),
            "species": ("%warp_rows", WARP * 4),
            "out": ("%warp", outputs * row),
            "arena": ("%warp", "%arena_size"),
            "parameters": ("0", 0) if name == "parameters_dot" else ("%copy", 8 * size),
        }[name.partition("_")[0]]
        lines.append(f"  %at.{name} = mul i64 {index}, {factor}")
        lines.append(f"  %own.{name} = getelementptr i8, ptr %a.{name}, i64 %at.{name}")
        given[name] = f"ptr %own.{name}"
    addresses = "\n".join(lines)
    text = f"""
define internal void @{info.symbol}.thread(i64 %thread, {", ".join(typed(signature))}) alwaysinline {{
  %status = getelementptr i32, ptr %a.status, i64 %thread
  %before = load i32, ptr %status
  %wanted = icmp eq i32 %before, 0
  br i1 %wanted, label %run, label %end
run:
  %warp = udiv i64 %thread, {WARP}
  %lane = urem i64 %thread, {WARP}
  %copy = urem i64 %thread, {info.parameter_lanes}
  %warp_rows = mul i64 %warp, %a.rows
  %arena_size = mul i64 %a.scratch, {WARP}
  %n = getelementptr i32, ptr %a.n, i64 %thread
  %at.center = getelementptr i32, ptr %a.center, i64 %thread
  %short.center = load i32, ptr %at.center
  %center = sext i32 %short.center to i64
{addresses}
  %after = call i32 @{info.symbol}.body({", ".join(given.get(name, "ptr null") for name in GANG_FIELDS)})
  store i32 %after, ptr %status
  br label %end
end:
  ret void
}}
"""
    return text, signature
