"""The objectives as `libdescriptor cc` builds them."""

from __future__ import annotations

import ctypes
import platform
import re
import subprocess
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from unittest import mock

import llvmlite.binding as llvm
import numpy as np

from benchmarks.adbench.problems import MAKERS, problem, source
from libdescriptor.cc.driver import cc
from libdescriptor.cc.toolchain import Toolchain

NATIVE = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
FLAGS = ["-O3", NATIVE, "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC"]


class Ours:
    """Without `optimise_first`, LLVM only lifts variables out of memory before we differentiate."""

    def __init__(self, name: str, folder: Path, optimise_first: bool = True) -> None:
        path, library = folder / f"{name}.cpp", folder / f"{name}{'' if optimise_first else '-raw'}.so"
        path.write_text(source(name))
        command = [*FLAGS, str(path), "-o", str(library)]
        if optimise_first:
            cc(command)
        else:
            with mock.patch("libdescriptor.cc.gather.optimise", _barely_optimised):
                cc(command)
        loaded = ctypes.CDLL(str(library))
        self._value, self._gradient = loaded[f"{name}_value"], loaded[f"{name}_gradient"]
        self._value.restype = ctypes.c_double
        self.title, self.x, *rest = problem(name)
        self._out = np.zeros_like(self.x)
        self._pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (self.x, *rest, self._out)]

    def value(self) -> float:
        return self._value(*self._pointers[:3])

    def gradient(self) -> np.ndarray:
        self._gradient(*self._pointers, len(self.x))
        return self._out


def _barely_optimised(sources: Sequence[str], keep: Collection[str], **options: object) -> str:
    context = llvm.create_context()
    module, *others = (llvm.parse_assembly(text, context) for text in sources)
    for other in others:
        module.link_in(other)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name not in keep:
            symbol.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    for step in ("global_dead_code_eliminate", "sroa", "simplify_cfg"):
        getattr(passes, f"add_{step}_pass")()
    llvm.initialize_native_target()
    machine = llvm.Target.from_default_triple().create_target_machine()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0)))
    return str(module)


def added_build_time(folder: Path, rounds: int = 3) -> tuple[int, float]:
    """The lines of one program with all four gradients, and the seconds that they add to clang's time."""
    path, text = folder / "all.cpp", "".join(map(source, MAKERS))
    path.write_text(text)
    arguments = [*FLAGS, str(path), "-o", str(folder / "all.so")]
    commands = [[sys.executable, "-m", "libdescriptor", "cc"], [*Toolchain().clang(), "-DVALUE_ONLY"]]
    best = [np.inf, np.inf]
    for _ in range(rounds):
        for i, command in enumerate(commands):
            start = time.perf_counter()
            subprocess.run([*command, *arguments], check=True)
            best[i] = min(best[i], time.perf_counter() - start)
    return len(re.findall("\n", text)), best[0] - best[1]
