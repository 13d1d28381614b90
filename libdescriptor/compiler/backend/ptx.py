"""Threads' code as PTX, the assembly language of NVIDIA's GPUs."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace

from llvmlite import binding as llvm

from libdescriptor.compiler.backend.machine import Program, target_machine
from libdescriptor.compiler.backend.nvidia import libdevice
from libdescriptor.compiler.backend.target import DEVICE
from libdescriptor.compiler.backend.threads import ThreadCode

# LLVM has no instruction for these, and would abort.
_INTRINSICS = "exp exp2 exp10 log log2 log10 pow sin cos tan asin acos atan atan2 sinh cosh tanh"
_INTRINSIC = re.compile(rf'@"?llvm\.({"|".join(_INTRINSICS.split())})\.f(32|64)\b"?')
_DECLARED = re.compile(r'^declare [^@\n]*@"?([a-z][a-z0-9]*)"?\(', re.MULTILINE)
_REMAINDER = re.compile(r"= frem +(double|float) (\S+), (\S+)$", re.MULTILINE)
_ATOMIC = re.compile(r"\b(atomicrmw [^\n]*) monotonic")
# A newer GPU runs this one's code. LLVM writes the oldest version of PTX that an architecture has, which
# every driver for it reads.
_KNOWN = (70, 75, 80, 86, 89, 90)


def to_ptx(codes: Collection[ThreadCode], capability: int) -> str:
    """For a GPU whose compute capability is a tenth of this, or more."""
    named = [_with_libdevice_names(code.for_gpu()) for code in codes]
    texts = [_ATOMIC.sub(r'\1 syncscope("device") monotonic', text) for text, _ in named]
    if needed := {name for _, names in named for name in names}:
        texts.append(_from_libdevice(needed))
    target = replace(DEVICE, cpu=f"sm_{max(x for x in _KNOWN if x <= capability)}", features="")
    return Program(texts, target).assembly()


def _with_libdevice_names(text: str) -> tuple[str, set[str]]:
    for name in _DECLARED.findall(text):
        text = re.sub(rf'@"?{name}"?\(', f"@__nv_{name}(", text)
    text = _INTRINSIC.sub(lambda x: f"@__nv_{x[1]}{'f' * (x[2] == '32')}", text)
    # LLVM's own remainder is not exact on a GPU.
    for type in sorted({found[0] for found in _REMAINDER.findall(text)}):
        text += f"\ndeclare {type} @__nv_fmod{'f' * (type == 'float')}({type}, {type})"
    text = _REMAINDER.sub(
        lambda x: f"= call {x[1]} @__nv_fmod{'f' * (x[1] == 'float')}({x[1]} {x[2]}, {x[1]} {x[3]})", text
    )
    needed: set[str] = set()

    def once(line: re.Match[str]) -> str:
        is_new = line[1] not in needed
        needed.add(line[1])
        return line[0] * is_new

    return re.sub(r"^declare [^@\n]*@(__nv_\w+)\(.*", once, text, flags=re.MULTILINE), needed


def _from_libdevice(names: Collection[str]) -> str:
    """These functions and what they call."""
    with llvm.create_context() as context, llvm.parse_bitcode(libdevice(), context) as module:
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name not in names:
                symbol.linkage = "internal"
        machine = target_machine(replace(DEVICE, features=""))
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        for name in names:
            module.get_function(name).linkage = "linkonce_odr"
        return str(module)
