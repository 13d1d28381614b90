"""Source files of any language, as unoptimised LLVM text with line numbers."""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from libdescriptor.cc.openmp.libomp import for_any_release
from libdescriptor.cc.toolchain import Toolchain, run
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
_RUST_SYMBOL = re.compile(r"_R[NI]|_ZN.*17h[0-9a-f]{16}E$|_*rust_")
_ATTRIBUTES = [
    '-Denzyme_inactive=annotate("enzyme_inactive")',
    '-Denzyme_inactive_noblock=annotate("enzyme_inactive")',
    '-Denzyme_function_like(name)=annotate("enzyme_function_like=" name)',
    '-Denzyme_shadow(variable)=annotate("enzyme_shadow")',
]
_REGISTRATION = re.compile(rb"__enzyme_(inactive|register|function_like|allocation_like)")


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
        listing, ours = folder / "headers", clang_flags(path)
        listing.write_bytes(b"")
        raw += ["-Xclang", "-header-include-file", "-Xclang", str(listing)]
        command = [*tools.clang(language), *flags, *raw]
        run([*command, *ours, *source], quiet=quiet)
        headers = dict.fromkeys(os.fsdecode(listing.read_bytes()).splitlines())
        if (more := clang_flags(path, *headers)) != ours and path != "-":
            run([*command, *more, *source], quiet=quiet)
        return for_any_release(output.read_text(errors="replace"))
    return printed(output.read_bytes(), path)


def contents(path: str, language: str, flags: Sequence[str], tools: Toolchain, folder: Path) -> bytes:
    """Bytes that change whenever a source or anything it includes does, and are quick to get."""
    if language in ("f95", "rust"):
        return to_llvm(path, language, flags, tools, folder).encode()
    return run([*tools.clang(language), *flags, "-w", "-E", path])


def clang_flags(*paths: str) -> list[str]:
    """What Enzyme's plugin would do for a source and its headers.

    The names of values are kept too, as they tell the parts of a struct passed by value.
    """
    flags = ["-fno-discard-value-names", *_ATTRIBUTES]
    source = b""
    for path in filter(os.path.isfile, paths):
        with suppress(OSError):
            source += Path(path).read_bytes()
    if _REGISTRATION.search(source):
        # Otherwise clang drops a static registration, which nothing uses.
        flags += ["-fkeep-static-consts", "-fkeep-persistent-storage-variables"]
    if re.search(rb"\[\[[^]]*\benzyme(::|_function_like|_inactive|_shadow)", source):
        flags.append("-Werror=unknown-attributes")  # Ignoring one would change the derivative.
    return flags


def printed(code: bytes, name: str) -> str:
    """Text or bitcode from any producer, as our own LLVM prints it."""
    from libdescriptor.compiler.frontend.optimise import reprint

    return reprint(code, name)


def _rustc(purpose: str) -> list[str]:
    rustc = shutil.which(os.environ.get("RUSTC") or "rustc")
    if rustc is None:
        raise MissingDependencyError(
            f"{purpose} needs rustc, which is missing: install rustup, then run `rustup default 1.95`"
        )
    return [rustc, "--edition=2021", "-Cpanic=abort", "-Copt-level=2", "-Ccodegen-units=1"]


def _rust_command(path: str, flags: Sequence[str], output: Path) -> list[str]:
    name = "unit_" + re.sub(r"\W", "_", Path(path).stem, flags=re.ASCII)
    debug = "-Cdebuginfo=" + ("2" if "-g" in flags else "line-tables-only")
    crate = ["--crate-type=cdylib", f"--crate-name={name}", f"--emit=llvm-ir={output}"]
    return [*_rustc(path), *crate, "-Cno-prepopulate-passes", debug, "--out-dir", str(output.parent), path]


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
    # Flang 19's newer lowering also calls it for every assignment that needs a temporary array.
    lines += ["-flang-deprecated-no-hlfir"] if "19" in os.path.realpath(flang) else []
    return [flang, "-O1", "-fPIC", *lines, *shared, "-S", "-emit-llvm", "-o", str(output), path]


def runtime_libraries(undefined: Collection[str], folder: Path) -> list[str]:
    """What Fortran and Rust code needs of its own language's library."""
    paths = fortran_libraries() if any(name.startswith("_Fortran") for name in undefined) else []
    if any(map(_RUST_SYMBOL.match, undefined)):
        # The static library of an empty crate holds the standard library and an allocator.
        (folder / "rust.rs").touch()
        paths.append(str(folder / "librust.a"))
        run([*_rustc("Rust code"), "--crate-type=staticlib", folder / "rust.rs", "-o", paths[-1]])
        paths += ["-Wl,--gc-sections", "-lpthread", "-ldl"]
    return paths


def fortran_libraries() -> list[str]:
    """Flang's runtime, which printing and some intrinsics call."""
    flang = _flang()
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(flang))) if flang else None
    names = ("libFortranRuntime.a", "libFortranDecimal.a", "clang/*/lib/*/libflang_rt.runtime.a")
    return [path for name in names if prefix for path in glob.glob(f"{prefix}/lib/{name}")]
