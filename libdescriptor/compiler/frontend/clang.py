"""Running clang: C or C++ in, unoptimised LLVM text out."""

from __future__ import annotations

import importlib.util
import os
import platform
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from libdescriptor.errors import CompileError, MissingDependencyError

# -O2 makes clang write type and lifetime information. The passes themselves run in `optimise`.
FLAGS = (
    "-O2",
    "-Xclang",
    "-disable-llvm-passes",
    "-gline-tables-only",
    "-fdebug-compilation-dir=/",  # Otherwise a path loses what it shares with the working folder.
    "-fPIC",
    "-fno-math-errno",
    "-ffp-contract=off",
    "-fno-stack-protector",
    "-fno-color-diagnostics",
    "-U_FORTIFY_SOURCE",
)
SYSTEM_FOLDERS = ("/usr/local/include", "/usr/include")
SEARCH_PATHS = ("CPATH", "CPLUS_INCLUDE_PATH")
_STANDARDS = {"c": "-std=gnu17", "c++": "-std=gnu++20"}

# Zig's libc++ has no __config_site: its driver passes these instead.
_LIBCXX = """ABI_VERSION=1 ABI_NAMESPACE=__1 HAS_THREADS=1 HAS_MONOTONIC_CLOCK=1 HAS_TERMINAL=1
    HAS_MUSL_LIBC=0 DISABLE_VISIBILITY_ANNOTATIONS HAS_VENDOR_AVAILABILITY_ANNOTATIONS=0 HAS_FILESYSTEM=1
    HAS_RANDOM_DEVICE=1 HAS_LOCALIZATION=1 HAS_UNICODE=1 HAS_WIDE_CHARACTERS=1 HAS_NO_STD_MODULES
    HAS_TIME_ZONE_DATABASE=1 PSTL_BACKEND_SERIAL HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE
    ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE""".split()


def zig_folder() -> Path:
    """Where the ziglang wheel keeps its binary and its headers."""
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise MissingDependencyError(
            "no C++ compiler: run `pip install ziglang`, or set LIBDESCRIPTOR_CLANG to a clang"
        )
    return Path(spec.origin).parent


def command(language: str = "c++") -> list[str]:
    """A clang that finds the standard headers, for this machine's baseline CPU.

    `zig clang` is the bare compiler. Unlike `zig c++`, it keeps no cache and writes nothing.
    """
    if chosen := os.environ.get("LIBDESCRIPTOR_CLANG"):
        return [chosen]
    zig = zig_folder()
    machine = {"arm64": "aarch64", "amd64": "x86_64"}.get(platform.machine().lower(), platform.machine())
    if sys.platform == "darwin":
        flags, libc = [f"--target={machine}-apple-macos13"], ["any-darwin-any"]
    else:
        family = {"x86_64": "x86", "ppc64le": "powerpc", "riscv64": "riscv"}.get(machine, machine)
        minor = platform.libc_ver()[1].partition(".")[2] or "28"
        flags = [f"--target={machine}-unknown-linux-gnu", f"-D__GLIBC_MINOR__={minor}"]
        libc = [f"{family}-linux-gnu", "generic-glibc", f"{family}-linux-any", "any-linux-any"]
    folders = ["include", *(f"libc/include/{name}" for name in libc)]
    if language == "c++":
        folders = ["libcxx/include", "libcxxabi/include", *folders]
        flags += [f"-D_LIBCPP_{setting}" for setting in _LIBCXX]
    flags += [f"-isystem{zig / 'lib' / folder}" for folder in folders]
    flags += [f"-idirafter{folder}" for folder in SYSTEM_FOLDERS]
    return [str(zig / "zig"), "clang", "-nostdinc", *flags]


def toolchain_folders() -> list[str]:
    """Where the standard C++ headers are."""
    clang = command()
    if len(clang) > 1:
        return [flag.removeprefix("-isystem") for flag in clang if flag.startswith("-isystem")]
    plain = {name: value for name, value in os.environ.items() if name not in SEARCH_PATHS}
    said = os.fsdecode(_start([*clang, "-E", "-v", "-x", "c++", "-"], b"", plain).stderr)
    listed = said.partition("<...> search starts here:\n")[2].partition("End of search list")[0]
    return [os.path.normpath(line.strip()) for line in listed.splitlines()]


def compile_file(path: str | os.PathLike[str], flags: Sequence[str] = (), language: str | None = None) -> str:
    """The language is "c" or "c++". By default the file's suffix decides."""
    language = language or ("c" if Path(path).suffix == ".c" else "c++")
    return _run(os.fspath(path), None, flags, language)


def compile_text(text: str, name: str, flags: Sequence[str] = (), language: str = "c++") -> str:
    """Compile source that messages and line tables call `name`."""
    return _run("-", named(text, name), flags, language)


def named(text: str, name: str) -> bytes:
    """Source whose lines clang attributes to the file `name`, wherever it is stored."""
    plain = range(32, 127)
    spelt = "".join(chr(c) if c in plain and c not in b'"\\?' else f"\\{c:03o}" for c in os.fsencode(name))
    return f'#line 1 "{spelt}"\n'.encode() + text.removeprefix("\ufeff").encode(errors="surrogateescape")


def _run(path: str, source: bytes | None, flags: Sequence[str], language: str) -> str:
    clang = command(language)
    arguments = [*FLAGS, _STANDARDS[language], *flags, "-S", "-emit-llvm", "-o", "-", "-x", language, path]
    done = _start([*clang, *arguments], source or b"")
    if done.returncode:
        diagnostics = done.stderr.decode(errors="replace").strip()
        raise CompileError(diagnostics or f"{clang[0]} stopped with status {done.returncode}")
    return done.stdout.decode(errors="replace")


def _start(
    line: list[str], source: bytes, env: dict[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(line, input=source, capture_output=True, env=env)
    except OSError as error:
        raise MissingDependencyError(
            f"cannot run the C++ compiler {line[0]!r} ({error.strerror}): "
            "check LIBDESCRIPTOR_CLANG, or unset it and run `pip install ziglang`"
        ) from None
