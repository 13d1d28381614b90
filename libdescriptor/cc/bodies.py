"""The C files beside this one, as LLVM text: the runtime, and bodies for functions of other libraries."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from libdescriptor.cc.eigen import eigen_bodies
from libdescriptor.cc.openmp.calls import uses_openmp
from libdescriptor.compiler.backend.machine import Program
from libdescriptor.compiler.backend.target import host_target
from libdescriptor.compiler.cache import cached_text
from libdescriptor.compiler.frontend.clang import compile_file

_CONTAINERS = re.compile(r"_ZSt\d+_Rb_tree_|_ZNSt8__detail15_List_node_base")
_CPU = re.compile(r' "(target-cpu|target-features|tune-cpu|min-legal-vector-width)"="[^"]*"')
_SUBROUTINE = re.compile(r"^define void (@_Fortran.*?)ret void", re.MULTILINE | re.DOTALL)


def _compiled(name: str, *flags: str) -> str:
    """Fit to be linked into any module, and inlined into any function."""

    def make() -> str:
        text = _CPU.sub("", compile_file(Path(__file__).parent / name, ["-g0", *flags]))
        return re.sub(r"^!llvm\.module\.flags.*", "", text, flags=re.MULTILINE)

    return cached_text([name, flags], make)


def runtime(name: str = "runtime.c", *flags: str) -> str:
    """Optimised already, as it is linked after the code that calls it has been."""

    def make() -> str:
        return Program(_compiled(name, *flags), host_target(), vectorise=name != "runtime.c").llvm()

    text = cached_text(["runtime", name, flags], make)
    return re.sub(r"^define (?!internal)", "define linkonce_odr hidden ", text, flags=re.MULTILINE)


def library_bodies(used: Collection[str], callers: Sequence[str]) -> list[str]:
    texts = [_compiled("containers.c")] if any(map(_CONTAINERS.match, used)) else []
    texts += [_compiled("openmp/kmpc.c")] if uses_openmp(used) else []
    texts += [_compiled(*arguments) for arguments in eigen_bodies(callers)]
    if any(name.startswith("_Fortran") for name in used):
        texts.append(_compiled("fortran.c"))
        # Flang 19 has its subroutines return an empty struct.
        if any("call {} @_Fortran" in text for text in callers):
            texts[-1] = _SUBROUTINE.sub(r"define {} \1ret {} zeroinitializer", texts[-1])
    return texts
