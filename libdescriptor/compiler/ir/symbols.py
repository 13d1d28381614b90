"""The names of symbols and files, as messages show them."""

from __future__ import annotations

import re

OUR_HEADERS = "/libdescriptor/include"  # Where clang sees them.
# The folders, among a kernel's own headers, of those that came from CPATH and from /usr/include.
SEARCHED_HEADERS, SYSTEM_HEADERS = "(searched)/", "(system)/"

_SYSTEM = re.compile(
    r"^/usr/(local/)?(include|lib)|^/rustc/|^library/|(^|/)ziglang/lib/|/include/c\+\+/|/lib/clang/"
    r"|(^|/)cc/include/enzyme/"
    rf"|^{OUR_HEADERS}/|{re.escape(SYSTEM_HEADERS)}"
)


def is_system_file(path: str) -> bool:
    """Whether it belongs to a compiler or a library, and so is no place to send a user."""
    return _SYSTEM.search(path) is not None


def readable(symbol: str) -> str:
    """The qualified name in a mangled symbol, such as std::runtime_error. Others stay as they are."""
    if symbol.startswith(("_ZZ", "_ZGVZ")):  # A function's static variable, or its guard.
        for last in re.finditer(r"E(\d+)", symbol):
            if name := re.fullmatch(rf"(\w{{{last[1]}}})(B\d\w+|_\d+)?(\.\d+)*", symbol[last.end() :]):
                return name[1]
    start = re.match(r"_Z(?:TI)?N?K?(St)?", symbol)
    if start is None:
        return symbol
    rest, names = symbol[start.end() :], ["std"] if start[1] else []
    while length := re.match(r"L?(\d+)", rest):
        end = length.end() + int(length[1])
        names.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(name for name in names if name not in ("__1", "_GLOBAL__N_1")) or symbol
