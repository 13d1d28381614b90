"""A kernel's source as a device needs it. libc++ sorts by recursion, which a device's thread can't do."""

from __future__ import annotations

import re
from dataclasses import replace

from libdescriptor.compiler.kernels.abi import KernelSource

_SORTS = re.compile(r"\b(stable_)?sort\s*\(")
# Shell's method. With a gap of 1 alone it is stable. The macros also rename a user's own, harmlessly.
_WITHOUT_RECURSION = """#include <algorithm>
#include <functional>
namespace std {
template <class _I, class _L> void __ld_insert(_I __first, long __count, long __gap, _L& __less) {
    for (long __k = __gap; __k < __count; ++__k) {
        typename iterator_traits<_I>::value_type __moved = std::move(__first[__k]);
        long __at = __k;
        for (; __at >= __gap && __less(__moved, __first[__at - __gap]); __at -= __gap)
            __first[__at] = std::move(__first[__at - __gap]);
        __first[__at] = std::move(__moved);
    }
}
template <class _I, class _L = less<>> void __ld_sort(_I __first, _I __last, _L __less = {}) {
    for (long __gap = (__last - __first) / 3 + 1;; __gap = __gap / 3 + 1) {
        __ld_insert(__first, __last - __first, __gap, __less);
        if (__gap == 1) break;
    }
}
template <class _I, class _L = less<>> void __ld_stable_sort(_I __first, _I __last, _L __less = {}) {
    __ld_insert(__first, __last - __first, 1, __less);
}
namespace ranges {
inline constexpr auto& __ld_sort = sort;
inline constexpr auto& __ld_stable_sort = stable_sort;
}
}
#define sort __ld_sort
#define stable_sort __ld_stable_sort
"""


def for_device(source: KernelSource) -> KernelSource:
    """Its `prepare` must be compiled from the same text."""
    if not any(_SORTS.search(text) for _, text in (("", source.text), *source.headers)):
        return source

    from libdescriptor.compiler.frontend.clang import named

    text = named(_WITHOUT_RECURSION, "<libdescriptor>") + named(source.text, source.name)
    return replace(source, text=text.decode(errors="surrogateescape"))
