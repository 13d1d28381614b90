"""The functions that objects must keep, so that derivatives can call them as they are."""

from __future__ import annotations

from libdescriptor.cc.eigenvalues import ITERATIONS
from libdescriptor.cc.hints import PADDED_FREE, PADDED_NEW
from libdescriptor.compiler.analysis.calls import string_copier

# It asks the processor once for the sizes of its caches, in hundreds of instructions that no trial can run.
_CACHE_SIZES = "_ZN5Eigen8internal20manage_caching_sizesE"


def is_native(name: str) -> bool:
    is_matched = ITERATIONS.match(name) or string_copier(name)
    return bool(is_matched) or name.startswith((_CACHE_SIZES, PADDED_NEW, PADDED_FREE))
