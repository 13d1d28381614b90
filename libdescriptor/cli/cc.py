"""`libdescriptor cc`: clang, with Enzyme's calls resolved."""

from __future__ import annotations

import sys

from libdescriptor.cc.driver import cc
from libdescriptor.cc.toolchain import ToolFailed

_USAGE = """usage: libdescriptor cc [clang's options] FILE...

Compile and link as clang does, and resolve calls of __enzyme_autodiff and __enzyme_fwddiff.
A FILE is C, C++, Rust, Fortran, LLVM text or bitcode, an object or a library.

  libdescriptor cc prog.cpp -O2 -o prog
  make CC="libdescriptor cc" CXX="libdescriptor cc"

Derivatives are made when linking, so link with this command too.
For clang's own options, run: libdescriptor cc -help"""


def main(arguments: list[str]) -> int:
    if arguments in ([], ["-h"], ["--help"]):
        print(_USAGE, file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    try:
        cc(arguments)
    except ToolFailed as failure:
        if str(failure):
            print(failure, file=sys.stderr)
        return failure.status
    return 0
