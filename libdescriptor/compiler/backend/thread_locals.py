"""Finding thread-local variables by ordinary calls.

LLVM 22 takes `__tls_get_addr` to preserve the registers that AVX-512 added. It doesn't where it allocates,
which it may at a thread's first use of a library. So that call is made in a function that holds nothing else.
"""

from __future__ import annotations

import re

from libdescriptor.compiler.backend.target import Target

_INTRINSIC = "@llvm.threadlocal.address.p0"
_FUNCTION = re.compile(r'^(define .*\n(?:(?:[-\w$.]+|"[^"]*"):.*\n)?)((?:.*\n)*?)\}$', re.MULTILINE)
_LOOKUP = re.compile(rf'(?<== )(?:tail )?call [^@\n]*{re.escape(_INTRINSIC)}\([^@]*(@"[^"]*"|@[-\w$.]+)\).*')


def with_plain_lookups(text: str, target: Target) -> str:
    """Each function of a module looks its variables up once, on entry."""
    if target.architecture != "x86_64" or _INTRINSIC not in text:
        return text
    numbers: dict[str, int] = {}

    def rewritten(function: re.Match[str]) -> str:
        used: dict[int, None] = {}

        def found(lookup: re.Match[str]) -> str:
            used[k := numbers.setdefault(lookup[1], len(numbers))] = None
            return f"bitcast ptr %__ld_local.{k} to ptr"

        body = _LOOKUP.sub(found, function[2]) if _INTRINSIC in function[2] else function[2]
        entry = "".join(f"  %__ld_local.{k} = call ptr @__ld_local.{k}()\n" for k in used)
        return f"{function[1]}{entry}{body}}}"

    return _FUNCTION.sub(rewritten, text) + "".join(
        f"\ndefine internal ptr @__ld_local.{k}() noinline nounwind willreturn memory(none) {{\n"
        f"  %address = call ptr {_INTRINSIC}(ptr {variable})\n  ret ptr %address\n}}\n"
        for variable, k in numbers.items()
    )
