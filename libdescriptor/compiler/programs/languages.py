"""Source files of any language, as unoptimised LLVM text with line numbers."""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from libdescriptor.compiler.programs.toolchain import Toolchain, run
from libdescriptor.errors import MissingDependencyError

_SUFFIXES = {
    "c": ".c .i",
    "c++": ".cc .cp .cpp .cxx .c++ .C .CC .CPP .ii",
    "ir": ".ll .bc",
    "rust": ".rs",
    "f95": ".f .for .f90 .f95 .f03 .f08 .F .F90 .F95 .F03 .F08",
}
LANGUAGES = {suffix: language for language, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}

# A later flang writes IR that is newer than our LLVM.
_FLANGS = [f"flang{new}-{version}" for version in (22, 21, 20, 19) for new in ("", "-new")]
_FLANGS += ["flang-new", "flang"]
_REGISTRATION = re.compile(rb"__enzyme_(inactive|register|function_like)")


def language_of(path: str) -> str | None:
    """In the spelling of clang's -x."""
    return LANGUAGES.get(os.path.splitext(path)[1])


def to_llvm(
    path: str, language: str, flags: Sequence[str], tools: Toolchain, folder: Path, *, quiet: bool = True
) -> str:
    """`flags` are clang's, and other compilers get those that they share. `folder` is for scratch."""
    output = folder / "unit.ll"
    if language == "ir":
        return printed(Path(path).read_bytes(), path)
    if language == "rust":
        run(_rust_command(path, flags, output), quiet=quiet)
    elif language == "f95":
        run(_fortran_command(path, flags, output), quiet=quiet)
    else:
        raw = ["-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-o", str(output)]
        source = [path] if language == language_of(path) else ["-x", language, path]
        run([*tools.clang(language), *flags, *clang_flags(path), *raw, *source], quiet=quiet)
        return output.read_text(errors="replace")
    return printed(output.read_bytes(), path)


def contents(path: str, language: str, flags: Sequence[str], tools: Toolchain, folder: Path) -> bytes:
    """Bytes that change whenever a source or anything it includes does, and are quick to get."""
    if language == "f95":
        return to_llvm(path, language, flags, tools, folder).encode()
    if language == "rust":
        command = [x for x in _rust_command(path, flags, folder / "unit.ll") if x != "-Clto=fat"]
        run([x.replace("=cdylib", "=lib").replace("opt-level=2", "opt-level=0") for x in command])
        return (folder / "unit.ll").read_bytes()
    return run([*tools.clang(language), *flags, "-w", "-E", path])


def clang_flags(path: str) -> list[str]:
    """What Enzyme's plugin would do, and names, which tell the parts of a struct passed by value."""
    flags = ["-fno-discard-value-names", '-Denzyme_inactive=annotate("enzyme_inactive")']
    with suppress(OSError):
        if os.path.isfile(path) and _REGISTRATION.search(Path(path).read_bytes()):
            flags += ["-fkeep-static-consts", "-fkeep-persistent-storage-variables"]
    return flags


def printed(code: bytes, name: str) -> str:
    """Text or bitcode from any producer, as our own LLVM prints it."""
    from libdescriptor.frontend.optimise import reprint

    return reprint(code, name)


def _rust_command(path: str, flags: Sequence[str], output: Path) -> list[str]:
    rustc = shutil.which(os.environ.get("RUSTC") or "rustc")
    if rustc is None:
        raise MissingDependencyError(
            f"{path} needs rustc, which is missing: install rustup, then run `rustup default 1.95`"
        )
    # Fat LTO brings along what the code uses of Rust's standard library, so C's linker suffices.
    options = ["lto=fat", "panic=abort", "opt-level=2", "no-vectorize-loops", "no-vectorize-slp"]
    options += ["codegen-units=1", "llvm-args=-unroll-runtime=false"]
    options.append("debuginfo=" + ("2" if "-g" in flags else "line-tables-only"))
    crate = ["--crate-type=cdylib", "--crate-name=unit", "--edition=2021", f"--emit=llvm-ir={output}"]
    return [rustc, *crate, "--out-dir", str(output.parent), *(f"-C{x}" for x in options), path]


def _flang() -> str | None:
    return next(filter(None, map(shutil.which, _FLANGS)), None)


def _fortran_command(path: str, flags: Sequence[str], output: Path) -> list[str]:
    flang = _flang()
    if flang is None:
        raise MissingDependencyError(f"{path} needs flang, which is missing: run `apt install flang-19`")
    shared = [x for x in flags if x.startswith(("-I", "-D", "-U", "-J")) or x in ("-g", "-fopenmp")]
    if not any(x.startswith("-J") for x in shared):
        shared += ["-J", str(output.parent)]
    lines = [] if "-g" in shared else ["-gline-tables-only"]
    # From -O1 on, flang writes sum, dot_product and the like as loops, not as calls to its runtime.
    return [flang, "-O1", "-fPIC", *lines, *shared, "-S", "-emit-llvm", "-o", str(output), path]


def fortran_libraries() -> list[str]:
    """Flang's runtime, which printing and some intrinsics call."""
    flang = _flang()
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(flang))) if flang else None
    names = ("libFortranRuntime.a", "libFortranDecimal.a", "clang/*/lib/*/libflang_rt.runtime.a")
    return [path for name in names if prefix for path in glob.glob(f"{prefix}/lib/{name}")]
