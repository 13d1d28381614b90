"""The clang and the linker that build programs.

With GCC's libraries installed, clang uses them as any clang on Linux does, so its objects link with
those of g++. Otherwise it uses the C and C++ libraries that come with ziglang.
"""

from __future__ import annotations

import glob
import os
import platform
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from functools import cache

from libdescriptor.cc.openmp import libomp
from libdescriptor.compiler.frontend import clang
from libdescriptor.errors import CompileError, MissingDependencyError

_GCC_FOLDERS = ("/usr/lib/gcc", "/usr/lib64/gcc")
# Searched first, as Enzyme's own headers are written for its plugin.
_HEADERS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")
_SECONDS_BEFORE_NOTICE = 3.0


class ToolFailed(CompileError):
    """A compiler or linker stopped. The message is what it printed, unless the user has seen that."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def run(command: Sequence[str | os.PathLike[str]], *, quiet: bool = True) -> bytes:
    """A `quiet` tool's output is returned. Any other shares our terminal."""
    try:
        done = subprocess.run(command, capture_output=quiet, stdin=subprocess.DEVNULL if quiet else None)
    except OSError as error:
        raise MissingDependencyError(f"cannot run {os.fspath(command[0])!r}: {error.strerror}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip() if quiet else ""
        if not said and (quiet or done.returncode < 0):
            said = f"{os.path.basename(command[0])} stopped with status {done.returncode}"
        raise ToolFailed(said, max(done.returncode, 1))
    return done.stdout if quiet else b""


@cache
def _system_has_gcc() -> bool:
    def found(name: str) -> bool:
        return any(glob.glob(f"{folder}/{platform.machine()}-*/*/{name}") for folder in _GCC_FOLDERS)

    headers = os.path.exists("/usr/include/stdio.h") and glob.glob("/usr/include/c++/*/vector")
    return bool(headers and found("crtbeginS.o") and found("libstdc++.*") and shutil.which("ld"))


class Toolchain:
    def __init__(self, flags: Sequence[str] = ()) -> None:
        self.chosen = os.environ.get("LIBDESCRIPTOR_CLANG", "")
        self.bundled = not self.chosen and ("-stdlib=libc++" in flags or not _system_has_gcc())
        self._has_libcxx = "-stdlib=libc++" in flags
        # Another clang finds its own libomp.
        self._headers = [f"-I{_HEADERS}", *([] if self.chosen else libomp.header_flags(flags))]

    def clang(self, language: str = "c++") -> list[str]:
        if self.chosen or self.bundled:
            return [
                *clang.command(language),
                *(["-Qunused-arguments"] if self.bundled else []),
                *self._headers,
            ]
        zig = clang.zig_folder()
        target = f"--target={platform.machine()}-unknown-linux-gnu"
        return [str(zig / "zig"), "clang", target, f"-resource-dir={zig / 'lib'}", *self._headers]

    def link(self, arguments: Sequence[str], *, cxx: bool, quiet: bool = True) -> None:
        """One command serves C and C++, so the C++ library and libm are added where they are needed."""
        arguments = arguments if self.chosen else libomp.linking(arguments)
        bare = {"-nostdlib", "-nodefaultlibs", "-nostdlib++", "-r"}.intersection(arguments)
        if not self.bundled:
            standard = ["-lc++" if self._has_libcxx else "-lstdc++", "-lm"]
            libraries = [] if bare else ["-Wl,--as-needed", *standard, "-Wl,--no-as-needed"]
            run([*self.clang(), "-Qunused-arguments", *arguments, *libraries], quiet=quiet)
            return
        message = "libdescriptor: building the C and C++ libraries; this takes a minute or two, once only"
        notice = threading.Timer(_SECONDS_BEFORE_NOTICE, print, [message], {"file": sys.stderr})
        notice.start()
        try:
            target = f"{platform.machine()}-linux-gnu.{platform.libc_ver()[1] or '2.28'}"
            driver = [clang.zig_folder() / "zig", "c++" if cxx and not bare else "cc", "-target", target]
            run([*driver, *(x for x in arguments if x != "-stdlib=libc++"), "-lm"], quiet=quiet)
        finally:
            notice.cancel()
