"""Bodies for library functions that headers only declare, so that they can be differentiated."""

from __future__ import annotations

import re
from functools import cache

from libdescriptor.compiler.frontend.clang import compile_text
from libdescriptor.compiler.frontend.maths import maths_bodies

FILE = "<library>"
HYPOT3 = "ld.hypot3"
# The templates behind std::hypot(x, y, z) of doubles, in libc++ and in libstdc++.
_HYPOT3_CALL = re.compile(r"((?:call|invoke) [^@\n]*)@_Z(?:NSt3__16__math7__hypot|St8__hypot3)\w*?IdE\w+\(")

_SORT = "_ZNSt3__16__sortIRNS_6__lessI{0}{0}EEP{0}EEvT0_S5_T_"
_SORTED_TYPES = {"d": "double", "f": "float", "i": "int", "j": "unsigned", "l": "long", "m": "unsigned long"}
_SORTED_TYPES |= {"x": "long long", "y": "unsigned long long"}

# Shell's method needs no recursion, so a kernel that sorts can still be inlined whole.
_SORT_BODY = """
void {name}({T}* a, {T}* end, void* less) {{
    long n = end - a, gap = 1;
    while (gap < n / 3) gap = 3 * gap + 1;
    for (; gap > 0; gap /= 3)
        for (long i = gap; i < n; ++i) {{
            {T} x = a[i];
            long j = i;
            for (; j >= gap && x < a[j - gap]; j -= gap) a[j] = a[j - gap];
            a[j] = x;
        }}
}}
"""

# A merge sort, which keeps ties in order as glibc's does. Once inlined, its copies have the element's size.
_QSORT_BODY = """
void qsort(void* base, unsigned long n, unsigned long size, int (*compare)(const void*, const void*)) {
    if (n < 2) return;
    char *a = base, *merged = __builtin_malloc(n * size);
    for (unsigned long run = 1; run < n; run *= 2) {
        for (unsigned long start = 0; start < n; start += 2 * run) {
            unsigned long middle = start + run < n ? start + run : n;
            unsigned long end = middle + run < n ? middle + run : n;
            for (unsigned long i = start, j = middle, k = start; k < end; ++k) {
                int left = i < middle && (j == end || compare(a + i * size, a + j * size) <= 0);
                __builtin_memcpy(merged + k * size, a + (left ? i++ : j++) * size, size);
            }
        }
        for (unsigned long k = 0; k < n; ++k) __builtin_memcpy(a + k * size, merged + k * size, size);
    }
    __builtin_free(merged);
}
"""

# The last step in freeing what a std::shared_ptr owns. The fifth virtual function frees the block.
_RELEASE_WEAK = "_ZNSt3__119__shared_weak_count14__release_weakEv"
_RELEASE_WEAK_BODY = """
struct Counts { void (**virtuals)(struct Counts*); long strong, weak; };
void NAME(struct Counts* block) {
    if (__atomic_fetch_sub(&block->weak, 1, __ATOMIC_ACQ_REL) == 0) block->virtuals[4](block);
}
"""

# How many buckets a std::unordered_map gets.
_NEXT_PRIME = "_ZNSt3__112__next_primeEm"
_NEXT_PRIME_BODY = """
unsigned long NAME(unsigned long n) {
    if (n < 3) return n ? 2 : 0;
    for (n |= 1;; n += 2) {
        unsigned long k = 3;
        while (k * k <= n && n % k) k += 2;
        if (k * k > n) return n;
    }
}
"""


@cache
def _sources() -> dict[str, str]:
    sources = {_RELEASE_WEAK: _RELEASE_WEAK_BODY.replace("NAME", _RELEASE_WEAK)}
    sources["qsort"] = _QSORT_BODY
    sources[_NEXT_PRIME] = _NEXT_PRIME_BODY.replace("NAME", _NEXT_PRIME)
    for letter, spelling in _SORTED_TYPES.items():
        sources[_SORT.format(letter)] = _SORT_BODY.format(name=_SORT.format(letter), T=spelling)
    return sources


def with_whole_hypot(text: str) -> str:
    """Keep std::hypot(x, y, z) as one op, for a kernel. The library's body always pays for scaling."""
    text, count = _HYPOT3_CALL.subn(rf"\1@{HYPOT3}(", text)
    declaration = f"\ndeclare double @{HYPOT3}(double, double, double) nounwind willreturn memory(none)\n"
    return text + declaration if count else text


def missing_bodies(declared: set[str]) -> tuple[list[str], str]:
    """The functions that we can define for these declared symbols, and LLVM text that defines them."""
    sources = {name: _sources()[name] for name in sorted(declared & _sources().keys())}
    sources |= maths_bodies(declared)
    return list(sources), compile_text("\n".join(sources.values()), FILE, language="c") if sources else ""
