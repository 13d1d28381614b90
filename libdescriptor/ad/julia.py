"""Julia's functions, which are compiled for the types of each call's arguments."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from libdescriptor.ad.module import Function, Module, missing_function
from libdescriptor.ad.plan import Choice, Plan
from libdescriptor.cc.julia.session import BUFFER, ENTRY, Method, Session
from libdescriptor.cc.julia.throws import catching
from libdescriptor.cc.signatures import Parameter, Signature
from libdescriptor.errors import InputError

_REALS = "f8 f4 b1 i1 i2 i4 i8 u1 u2 u4 u8".split()
_LONGEST_TUPLE = 32  # Julia's own code for longer ones isn't type-stable.


class JuliaModule(Module):
    """A function of a module inside the file is also `module["Name.function"]`."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._session, self._functions = Session(paths), {}

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            known = self._session.functions
            found = [name] if name in known else [x for x in known if x.endswith(f".{name}")]
            if len(found) != 1:
                raise missing_function(name, found, dir(self))
            self._functions[name] = Generic(self._session, found[0])
        return self._functions[name]

    def __dir__(self) -> list[str]:
        return list(self._session.functions)


class _Specialised(Function):
    """After the arguments, it takes the arrays' sizes, and an array for the numbers of a returned tuple."""

    def __init__(self, name: str, method: Method, types: Sequence[str]) -> None:
        self.method, names = method, [*method.names, *[""] * len(types)]
        parameters = [
            Parameter(called, code[:3].rstrip(":*"), pointer=code not in _REALS, written=":" in code)
            for called, code in zip(names, types, strict=False)
        ]
        parameters += [Parameter("", "i8")] * sum(int(code.partition(":")[2] or 0) for code in types)
        self.returns_tuple = isinstance(method.result, list)
        parameters.append(Parameter("return", "f8" if self.returns_tuple else "i1", True, written=True))
        result = "void" if isinstance(method.result, list) else method.result
        super().__init__(method.library, Signature(ENTRY, (name,), result, tuple(parameters), fortran=True))

    def _guarded(self, entry: Any) -> Any:
        return catching(entry, self._code.address(BUFFER), self.method.exceptions)

    def as_tuple(self, numbers: np.ndarray) -> tuple[Any, ...]:
        return tuple(
            np.dtype(code).type(x).item() for code, x in zip(self.method.result, numbers, strict=True)
        )


class Generic(Function):
    """A function of Julia's. It takes numbers, tuples of them and arrays, and may write to the arrays."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self.__name__ = session, name
        self._methods: dict[tuple[str, ...], _Specialised] = {}

    def _typed(self, position: int, value: Any) -> tuple[str, Any]:
        """An argument's type, as `emit.jl` spells it, and the number or the array to pass."""
        if type(value) is float:
            return "f8", value
        if isinstance(value, numbers.Integral) and not isinstance(value, bool | np.generic):
            return "i8", value
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.array(None)
        code = array.dtype.str[1:]
        if array.ndim == 0 and code in _REALS:
            return code, array.item()
        if isinstance(value, tuple):
            if array.ndim == 1 and 0 < len(value) <= _LONGEST_TUPLE and code in _REALS:
                return f"{code}*{len(value)}", array
        elif array.ndim and code in (*_REALS, "c16", "c8"):
            return f"{code}:{array.ndim}", np.require(array, code, ["F", "A"])
        raise InputError(
            f"argument {position} of {self.__name__} must be a real number, an array of numbers, "
            f"or a tuple of up to {_LONGEST_TUPLE} real numbers, not {value!r:.80}"
        )

    def _specialised(self, arguments: Sequence[Any]) -> tuple[_Specialised, list[Any]]:
        """The method for these arguments, and all that it takes."""
        typed = [self._typed(*pair) for pair in enumerate(arguments)]
        types = tuple(code for code, _ in typed)
        if types not in self._methods:
            self._methods[types] = _Specialised(
                self.__name__, self._session.method(self.__name__, types), types
            )
        function, values = self._methods[types], [value for _, value in typed]
        # A copy in Julia's order would hide that two arguments overlap.
        for i, parameter in enumerate(function._signature.parameters[: len(types)]):
            for j, other in enumerate(arguments) if parameter.written else ():
                is_copied = values[i] is not arguments[i] or values[j] is not other
                if (
                    j != i
                    and is_copied
                    and isinstance(other, np.ndarray)
                    and np.may_share_memory(arguments[i], other)
                ):
                    raise InputError(
                        f"argument {i} of {self.__name__} is written to and overlaps argument {j}: copy it"
                    )
        values += [size for code, value in typed if ":" in code for size in value.shape]
        return function, [
            *values,
            np.zeros(len(function.method.result)) if function.returns_tuple else np.zeros(0, "i1"),
        ]

    def __call__(self, *arguments: Any) -> Any:
        function, values = self._specialised(arguments)
        parameters = function._signature.parameters
        copied = [i for i, x in enumerate(arguments) if parameters[i].written and values[i] is not x]
        for i in copied:
            if not isinstance(arguments[i], np.ndarray) or not arguments[i].flags.writeable:
                raise InputError(
                    f"argument {i} of {self.__name__} is written to, so it must be a writeable array"
                )
        result = function(*values)
        for i in copied:
            arguments[i][...] = values[i]
        if function.method.result != "pointer":
            return function.as_tuple(values[-1]) if function.returns_tuple else result
        for argument, value in zip(arguments, values, strict=False):
            if isinstance(value, np.ndarray) and value.ctypes.data == result:
                return argument
        raise InputError(f"{self.__name__} returns an array that is none of its arguments")

    def __repr__(self) -> str:
        return f"<Julia function {self.__name__}>"


class GenericPlan:
    """A `Plan` for each method that is called."""

    def __init__(self, function: Generic, wrt: Choice, out: Choice | None, modes: tuple[str, ...]) -> None:
        self.function, self.wrt, self.out, self.modes = function, wrt, out, modes
        self._plans: dict[_Specialised, Plan] = {}

    def _plan(self, arguments: Sequence[Any]) -> tuple[_Specialised, Plan, list[Any]]:
        function, values = self.function._specialised(arguments)
        if function not in self._plans:
            out = "return" if self.out is None and function.returns_tuple else self.out
            self._plans[function] = Plan(function, self.wrt, out, self.modes, len(arguments))
        return function, self._plans[function], values

    def split(self, arguments: tuple[Any, ...], named: Any, keyword: str) -> tuple[tuple[Any, ...], Any]:
        if named is None and not arguments:
            raise InputError(f"expected the arguments of {self.function.__name__} and then the {keyword}")
        return (arguments, named) if named is not None else (arguments[:-1], arguments[-1])

    def evaluate(self, arguments: Sequence[Any]) -> Any:
        function, plan, values = self._plan(arguments)
        return _with_tuples(
            plan.evaluate(values), plan.out, plan.several_outputs, {len(values) - 1: function.as_tuple}
        )

    def run(self, arguments: Sequence[Any], cotangent: Any, tangent: Any) -> tuple[Any, Any]:
        _, plan, values = self._plan(arguments)
        outputs, derivative = plan.run(values, cotangent, tangent)
        tuples = {i: _floats for i, x in enumerate(arguments) if isinstance(x, tuple)} | {
            len(values) - 1: _floats
        }
        shaped_like = (
            (plan.wrt, plan.several_inputs) if "reverse" in self.modes else (plan.out, plan.several_outputs)
        )
        return outputs, _with_tuples(derivative, *shaped_like, tuples)


def _floats(numbers: np.ndarray) -> tuple[float, ...]:
    return tuple(numbers.tolist())


def _with_tuples(found: Any, positions: list[int], several: bool, makers: dict[int, Any]) -> Any:
    each = [
        makers[i](x) if i in makers else x
        for i, x in zip(positions, found if several else [found], strict=True)
    ]
    return tuple(each) if several else each[0]
