"""Compiled code, and calling its functions."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from libdescriptor.ad.arguments import Lengths, c_type, c_value, checked, label, python_number
from libdescriptor.cc import library
from libdescriptor.cc.signatures import Parameter, Signature
from libdescriptor.errors import InputError


class _NoSuchFunction(InputError, AttributeError):
    pass


def missing_function(name: str, matches: Sequence[str], known: Sequence[str], hint: str = "") -> InputError:
    if matches:
        choices = ", ".join(f'module["{x}"]' for x in matches)
        return _NoSuchFunction(f"{len(matches)} functions are called {name!r}: choose one of {choices}")
    close = ", ".join(difflib.get_close_matches(str(name), known, 8, 0))
    return _NoSuchFunction(f"there is no function {name!r}{hint}. The module has: {close or 'no functions'}")


class Module:
    """Each function is an attribute. One in a namespace is also `module["space::name"]`."""

    def __init__(self, code: library.Library) -> None:
        self._code = code
        self._functions: dict[str, Function] = {}

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            signatures = self._code.signatures
            found = [x for x in signatures if name == x.symbol] or [x for x in signatures if name in x.names]
            if len(found) != 1:
                hint = "; static and inline functions and templates are private"
                raise missing_function(name, [x.symbol for x in found], dir(self), hint)
            self._functions[name] = Function(self._code, found[0])
        return self._functions[name]

    def __getattr__(self, name: str) -> Function:
        if name.startswith("__") or name in ("_code", "_session", "_functions"):
            raise AttributeError(name)
        return self[name]

    def __dir__(self) -> list[str]:
        return sorted({signature.names[0] for signature in self._code.signatures})

    def __deepcopy__(self, memo: object) -> Module:
        return self

    def __reduce__(self) -> Any:
        raise InputError("compiled code cannot be pickled: call ad.load in each process, which is cached")


class Function:
    """A compiled function. It takes an array for each pointer, and may write to it."""

    def __init__(self, code: library.Library, signature: Signature) -> None:
        self._code, self._declared = code, signature
        self.__name__ = signature.names[0]

    @cached_property
    def _signature(self) -> Signature:
        if self._declared.obstacle:
            raise InputError(
                f"{self.__name__} {self._declared.obstacle}: wrap it in a function of numbers and pointers"
            )
        return self._code.refined(self._declared)

    @cached_property
    def _entry(self) -> Any:
        result = self._signature.result
        entry = self._code.address(self._signature.symbol)
        entry.argtypes = [c_type(parameter) for parameter in self._signature.parameters]
        entry.restype = None if result == "void" else c_type(Parameter("", result, result == "pointer"))
        return self._guarded(entry)

    def _guarded(self, entry: Any) -> Any:
        """What to call for its code or a derivative's, in a language whose errors can be caught."""
        return entry

    def __call__(self, *arguments: Any) -> Any:
        values = checked(self._signature, arguments)
        for position, (parameter, value) in enumerate(zip(self._signature.parameters, values, strict=True)):
            if parameter.written and isinstance(value, np.ndarray) and not value.flags.writeable:
                raise InputError(
                    f"{label(self._signature, position)} is written to, but the array is read-only"
                )
        self._lengths.check(values)
        return python_number(self._entry(*map(c_value, values)))

    @cached_property
    def _lengths(self) -> Lengths:
        return Lengths(self._code, self._signature)

    def __repr__(self) -> str:
        names = ", ".join(parameter.name or "_" for parameter in self._declared.parameters)
        return f"<compiled function {self.__name__}({names})>"

    def __deepcopy__(self, memo: object) -> Function:
        return self

    __reduce__ = Module.__reduce__
