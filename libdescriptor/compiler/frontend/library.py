"""Bodies for library functions that headers only declare, so that they can be differentiated."""

from __future__ import annotations

import re
from functools import cache

from libdescriptor.compiler.frontend.clang import compile_text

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

# Each row is a name, a result, parameters and a body, where R is the real type, C the complex one
# and F(f) is libm's f for R. Infinities are not recovered from NaN products, as in Fortran.
_MATHS = (
    ("__mul{mode}c3", "C", "R a, R b, R c, R d", "return (C){a * c - b * d, a * d + b * c};"),
    (
        "__div{mode}c3",
        "C",
        "R a, R b, R c, R d",
        # Smith's method, which avoids overflow in c * c + d * d.
        """if (F(fabs)(c) >= F(fabs)(d)) {
               R t = d / c, s = c + d * t;
               return (C){(a + b * t) / s, (b - a * t) / s};
           }
           R t = c / d, s = c * t + d;
           return (C){(a * t + b) / s, (b * t - a) / s};""",
    ),
    (
        "remquo{f}",
        "R",
        "R x, R y, int* quotient",
        """R size = F(fabs)(y), low = F(fmod)(F(fabs)(x), 8 * size);
           R steps = F(rint)((low - F(remainder)(low, size)) / size);
           *quotient = steps > 0 ? ((x < 0) == (y < 0) ? 1 : -1) * (int)steps : 0;
           return F(remainder)(x, y);""",
    ),
    (
        "nexttoward{f}",
        "R",
        "R x, long double y",
        "return F(nextafter)(x, y > x ? F(inf)() : y < x ? -F(inf)() : (R)y);",
    ),
    ("cabs{f}", "R", "C z", "return F(hypot)(X, Y);"),
    ("carg{f}", "R", "C z", "return F(atan2)(Y, X);"),
    ("cexp{f}", "C", "C z", "R e = F(exp)(X); return (C){e * F(cos)(Y), e * F(sin)(Y)};"),
    ("clog{f}", "C", "C z", "return (C){F(log)(F(hypot)(X, Y)), F(atan2)(Y, X)};"),
    ("csin{f}", "C", "C z", "return (C){F(sin)(X) * F(cosh)(Y), F(cos)(X) * F(sinh)(Y)};"),
    ("ccos{f}", "C", "C z", "return (C){F(cos)(X) * F(cosh)(Y), -F(sin)(X) * F(sinh)(Y)};"),
    ("csinh{f}", "C", "C z", "return (C){F(sinh)(X) * F(cos)(Y), F(cosh)(X) * F(sin)(Y)};"),
    ("ccosh{f}", "C", "C z", "return (C){F(cosh)(X) * F(cos)(Y), F(sinh)(X) * F(sin)(Y)};"),
    (
        "ctanh{f}",
        "C",
        "C z",
        # Divided through by cosh(X)², which may overflow.
        """R t = F(tanh)(X), h = 1 / F(cosh)(X), s = F(sin)(Y), c = F(cos)(Y), d = c * c + t * t * s * s;
           return (C){t / d, h * h * s * c / d};""",
    ),
    (
        "ctan{f}",
        "C",
        "C z",
        """R t = F(tanh)(Y), h = 1 / F(cosh)(Y), s = F(sin)(X), c = F(cos)(X), d = c * c + t * t * s * s;
           return (C){h * h * s * c / d, t / d};""",
    ),
    (
        "cpow{f}",
        "C",
        "C z, C w",
        # The polar form has no slope at zero, where only the first power has one.
        """R a = __real__ w, b = __imag__ w;
           if (X == 0 && Y == 0 && b == 0 && a >= 1) return a == 1 ? z : (C){0, 0};
           R r = F(hypot)(X, Y), angle = F(atan2)(Y, X);
           R size = F(pow)(r, a) * F(exp)(-b * angle), phase = a * angle + b * F(log)(r);
           return (C){size * F(cos)(phase), size * F(sin)(phase)};""",
    ),
    (
        "csqrt{f}",
        "C",
        "C z",
        """if (X == 0 && Y == 0) return (C){0, Y};
           if (X >= 0) {
               R t = F(sqrt)((F(hypot)(X, Y) + X) / 2);
               return (C){t, Y / (2 * t)};
           }
           R t = F(copysign)(F(sqrt)((F(hypot)(X, Y) - X) / 2), Y);
           return (C){Y / (2 * t), t};""",
    ),
)


@cache
def _sources() -> dict[str, str]:
    sources = {_RELEASE_WEAK: _RELEASE_WEAK_BODY.replace("NAME", _RELEASE_WEAK)}
    sources["qsort"] = _QSORT_BODY
    sources[_NEXT_PRIME] = _NEXT_PRIME_BODY.replace("NAME", _NEXT_PRIME)
    for letter, spelling in _SORTED_TYPES.items():
        sources[_SORT.format(letter)] = _SORT_BODY.format(name=_SORT.format(letter), T=spelling)
    for real, mode, suffix in (("double", "d", ""), ("float", "s", "f")):
        words = {"R": real, "C": f"_Complex {real}", "X": "__real__ z", "Y": "__imag__ z"}
        for pattern, result, parameters, body in _MATHS:
            name = pattern.format(mode=mode, f=suffix)
            text = re.sub(
                r"F\((\w+)\)", rf"__builtin_\1{suffix}", f"{result} {name}({parameters}) {{{body}}}"
            )
            for word, meaning in words.items():
                text = re.sub(rf"\b{word}\b", meaning, text)
            sources[name] = text
    return sources


def with_whole_hypot(text: str) -> str:
    """Keep std::hypot(x, y, z) as one op, for a kernel. The library's body always pays for scaling."""
    text, count = _HYPOT3_CALL.subn(rf"\1@{HYPOT3}(", text)
    declaration = f"\ndeclare double @{HYPOT3}(double, double, double) nounwind willreturn memory(none)\n"
    return text + declaration if count else text


def missing_bodies(declared: set[str]) -> tuple[list[str], str]:
    """Those of the declared functions that we can define, and LLVM text that defines them."""
    names = sorted(declared & _sources().keys())
    source = "\n".join(_sources()[name] for name in names)
    return names, compile_text(source, FILE, language="c") if names else ""
