"""Custom derivatives and inactive functions, which Enzyme's users register in global variables."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from libdescriptor.cc.directives import annotated
from libdescriptor.cc.text import symbols
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.ir.nodes import CustomRule
from libdescriptor.compiler.ir.symbols import readable
from libdescriptor.errors import NotDifferentiableError

_KIND = re.compile(r"__enzyme_(inactive(?=_?fn|_?global|noblock)|register_gradient|register_derivative)")
_UNSUPPORTED = re.compile(r"__enzyme_(function_like|allocation_like|register_splitderivative)")
_RULE_FIELDS = {"register_gradient": ("augmented", "gradient"), "register_derivative": ("forward",)}


class Registrations(NamedTuple):
    inactive: set[str]
    custom: dict[str, CustomRule]


def read_registrations(modules: Iterable[LlvmModule]) -> Registrations:
    found = Registrations(set(), {})
    for module in modules:
        for variable, line in module.variables.items():
            kind = _KIND.search(variable)
            if variable == "llvm.global.annotations":
                found.inactive.update(name for name, label in annotated(module) if label == "enzyme_inactive")
            elif other := _UNSUPPORTED.search(variable):
                raise NotDifferentiableError(
                    f"the registration {other[0]} is not supported",
                    fix="use __enzyme_register_gradient or __enzyme_register_derivative",
                )
            elif kind is not None and not line.startswith("extern"):
                _register(found, variable, kind[1], [module.resolve(name) for name, _ in symbols(line)])
    return found


def _register(found: Registrations, variable: str, kind: str, names: list[str]) -> None:
    fields = _RULE_FIELDS.get(kind, ())
    if not names or (fields and len(names) != 1 + len(fields)):
        parts = " and then its ".join(["function", *(f"{field} function" for field in fields)])
        raise NotDifferentiableError(
            f"cannot read the registration '{readable(variable)}'",
            fix=f"initialise it with constant addresses: the {parts}",
        )
    if fields:
        rule = found.custom.get(names[0], CustomRule())
        found.custom[names[0]] = rule._replace(**dict(zip(fields, names[1:], strict=True)))
    else:
        found.inactive.update(names)
