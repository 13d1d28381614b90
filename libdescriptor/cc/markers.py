"""Enzyme's markers, such as `enzyme_dup`. They are variables, but only their names matter.

We make each a constant with a value of its own. So it can still be told once it has been copied,
or passed through a template, and a program that only declares it still links.
"""

from __future__ import annotations

import re
import zlib

ACTIVITIES = "const dup dupv dupnoneed dupnoneedv out".split()
OPTIONS = """primal_return const_return active_return dup_return noret runtime_activity strong_zero
    not_overwritten nofree""".split()
SETTINGS = "width allocated tape".split()  # Options that a value follows.
_OTHERS = "byref interleave vector scalar buffer".split()

_VALUES = {
    name: zlib.crc32(f"enzyme_{name}".encode()) >> 2 | 1 << 30
    for name in ACTIVITIES + OPTIONS + SETTINGS + _OTHERS
}
_NAMES = {value: name for name, value in _VALUES.items()}
_NAME = rf"(?:_Z\w*?\d|_QM\w+E)?enzyme_({'|'.join(_VALUES)})E?"
_VARIABLE = re.compile(rf"^@({_NAME}) = (.*?)(?:global|constant) (i32|i64|ptr)\b.*", re.MULTILINE)
_METADATA = re.compile(rf'metadata !"enzyme_({"|".join(_VALUES)})"')


def marker(constant: int | str | None) -> str | None:
    """The marker that an argument is, given its value or the symbol that it is the address of."""
    if isinstance(constant, str):
        found = re.fullmatch(_NAME + r"(\.ld\.\w+)?", constant)
        return found[1] if found else None
    return _NAMES.get(constant or 0)


def with_constant_markers(text: str) -> str:
    def define(found: re.Match[str]) -> str:
        variable, name, words, type = found.groups()
        value = f"inttoptr (i64 {_VALUES[name]} to ptr)" if type == "ptr" else _VALUES[name]
        return f"@{variable} = {'internal' if 'internal' in words else 'weak_odr'} constant {type} {value}"

    return _VARIABLE.sub(define, _METADATA.sub(lambda found: f"i32 {_VALUES[found[1]]}", text))
