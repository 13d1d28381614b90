"""Custom derivatives, inactive functions and the like, which Enzyme's users register in global variables."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from libdescriptor.cc.directives import annotated
from libdescriptor.cc.text import symbols
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.syntax import NAME, symbol_name
from libdescriptor.compiler.ir.nodes import CustomRule
from libdescriptor.compiler.ir.symbols import readable
from libdescriptor.errors import NotDifferentiableError

_KIND = re.compile(r"__enzyme_(inactive(?=_?fn|_?global|noblock)|register_gradient|register_derivative)")
_LIKENESS = re.compile(r"__enzyme_(function|allocation)_like")
_UNSUPPORTED = re.compile(r"__enzyme_register_splitderivative")
_ENTRY = re.compile(rf"\bptr (?:(@{NAME})|inttoptr \(i64 (\d+) to ptr\)|null)|\bi(?:32|64) (\d+)")
_ORDER = r'"[-\d, ]*'
_LIKENESS_PARTS = {
    "function": 'function and then a name, such as "log1p"',
    "allocation": 'allocator, the position of its size, a string such as "-1", and the function that frees',
}
_RULE_FIELDS = {"register_gradient": ("augmented", "gradient"), "register_derivative": ("forward",)}


class Allocator(NamedTuple):
    """`size` is a position among its arguments, and `pointer` among those of the function that frees."""

    size: int
    free: str | None
    pointer: int


class Registrations(NamedTuple):
    inactive: set[str]
    custom: dict[str, CustomRule]
    alike: dict[str, str]  # Each function that has the derivative of one of libm.
    allocators: dict[str, Allocator]

    @property
    def names(self) -> set[str]:
        frees = (x.free for x in self.allocators.values() if x.free not in (None, "free"))
        return {*self.inactive, *self.custom, *self.alike, *self.allocators, *filter(None, frees)}


def read_registrations(modules: Iterable[LlvmModule]) -> Registrations:
    found = Registrations(set(), {}, {}, {})
    for module in modules:
        for variable, line in module.variables.items():
            kind = _KIND.search(variable)
            if variable == "llvm.global.annotations":
                for name, label in annotated(module):
                    if label == "enzyme_inactive":
                        found.inactive.add(name)
                    elif label.startswith("enzyme_function_like="):
                        found.alike[name] = label.partition("=")[2]
            elif (like := _LIKENESS.search(variable)) and not line.startswith("extern"):
                _liken(found, variable, like[1], _entries(module, line))
            elif other := _UNSUPPORTED.search(variable):
                raise NotDifferentiableError(
                    f"the registration {other[0]} is not supported",
                    fix="use __enzyme_register_gradient or __enzyme_register_derivative",
                )
            elif kind is not None and not line.startswith("extern"):
                _register(found, variable, kind[1], [module.resolve(name) for name, _ in symbols(line)])
    return found


def _entries(module: LlvmModule, line: str) -> list[str | int]:
    """Each number, symbol or quoted string that an array or a struct is made of."""
    entries: list[str | int] = []
    for name, *numbers in _ENTRY.findall(line):
        name = name and module.resolve(symbol_name(name))
        text = re.search(r' c("[^"]*)\\00"', module.variables.get(name, ""))
        entries.append(text[1] if text else name or int(max(numbers) or 0))
    return entries


def _liken(found: Registrations, variable: str, kind: str, entries: list[str | int]) -> None:
    match kind, entries:
        case "function", [str(name), str(other)] if other[0] == '"':
            found.alike[name] = other[1:]
        case "allocation", [str(name), int(size), str(order), free] if re.fullmatch(_ORDER, order):
            positions = order[1:].replace(" ", "").split(",")
            pointer = positions.index("-1") if "-1" in positions else 0
            found.allocators[name] = Allocator(size, free if isinstance(free, str) else None, pointer)
        case _:
            raise _unreadable(variable, _LIKENESS_PARTS[kind])


def _unreadable(variable: str, parts: str) -> NotDifferentiableError:
    return NotDifferentiableError(
        f"cannot read the registration '{readable(variable)}'",
        fix=f"initialise it with constants: the {parts}",
    )


def _register(found: Registrations, variable: str, kind: str, names: list[str]) -> None:
    fields = _RULE_FIELDS.get(kind, ())
    if not names or (fields and len(names) != 1 + len(fields)):
        parts = " and then its ".join(["function", *(f"{field} function" for field in fields)])
        raise _unreadable(variable, parts)
    if fields:
        rule = found.custom.get(names[0], CustomRule())
        found.custom[names[0]] = rule._replace(**dict(zip(fields, names[1:], strict=True)))
    else:
        found.inactive.update(names)
