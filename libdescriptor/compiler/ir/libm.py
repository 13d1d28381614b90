"""How the C library names one function at each floating-point type."""

from __future__ import annotations

import platform

# By bits. The first is the one that we call.
SUFFIXES = {
    32: ("f", "f32"),
    64: ("", "f64", "f32x"),
    80: ("l", "f64x"),
    128: ("f128",) if platform.machine() == "x86_64" else ("l", "f128", "f64x"),
}


def stem(name: str, bits: int) -> str:
    """The name of the same function of doubles, or "" if this is no name for a function of that type."""
    endings = [x for x in SUFFIXES.get(bits, ()) if name.endswith(x)]
    return name.removesuffix(max(endings, key=len)) if endings else ""
