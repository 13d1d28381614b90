"""Writing a kernel's shapes and constant tables as a C++ header."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any


def _literal(value: Any) -> str:
    if isinstance(value, (tuple, list)):
        return "{" + ",".join(map(_literal, value)) + "}"
    return repr(value).lower()  # Floats round-trip, and True becomes true.


def constants(**values: bool | int) -> str:
    return "".join(
        f"static constexpr {type(value).__name__} {name} = {_literal(value)};\n"
        for name, value in values.items()
    )


def array(kind: str, name: str, items: Sequence[Any], inner: int | None = None) -> str:
    """An array of Python numbers, or of tuples for structs and for rows of `inner` numbers."""
    shape = f"[{max(len(items), 1)}]" + ("" if inner is None else f"[{inner}]")  # C++ has no empty arrays.
    return f"static constexpr {kind} {name}{shape} = {_literal(list(items))};\n"


def grouped(kind: str, name: str, first: str, groups: Iterable[Sequence[Any]]) -> str:
    """Groups joined into one array: group i runs from `first[i]` to `first[i + 1]`."""
    items: list[Any] = []
    starts = [0]
    for group in groups:
        items += group
        starts.append(len(items))
    return array(kind, name, items) + array("int", first, starts)
