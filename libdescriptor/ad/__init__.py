"""Any compiled function, and its derivatives, on NumPy arrays.

module = ad.load("model.cpp", "util.c")
module.loss(x, len(x))
ad.grad(module.loss, wrt=0)(x, len(x))
"""

from __future__ import annotations

import ctypes
import difflib
import os
import shlex
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from libdescriptor.ad.arguments import Lengths, c_type, c_value, checked, label
from libdescriptor.cc import library
from libdescriptor.cc.signatures import Parameter, Signature
from libdescriptor.errors import InputError

__all__ = ["Function", "Module", "evaluate", "grad", "hvp", "jvp", "load", "value_and_grad", "vjp"]

# An argument's position or name, or several. Several give a tuple of results.
_Choice = int | str | Sequence[int | str]
_RETURN = -1  # The position of the returned value, among outputs.


class _NoSuchFunction(InputError, AttributeError):
    pass


def load(*paths: str | os.PathLike[str], flags: str | Sequence[str] = ()) -> Module:
    """Compile and link C, C++, Rust, Fortran, LLVM text or bitcode, objects and archives.

    `flags` are clang's, such as `-I`, `-D` and `-l`.
    """
    if not paths:
        raise InputError("load needs at least one file")
    for path in paths:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path):
            raise InputError(f"expected the path of a file, not {path!r:.80}")
    files = [os.path.abspath(os.path.expanduser(path)) for path in paths]
    try:
        words = shlex.split(flags) if isinstance(flags, str) else list(map(os.fspath, flags))
    except (TypeError, ValueError) as error:
        raise InputError(f"flags must be a string or a list of strings, not {flags!r:.80}: {error}") from None
    return Module(library.load(files, words))


class Module:
    """Each function is an attribute. One in a namespace is also `module["space::name"]`."""

    def __init__(self, code: library.Library) -> None:
        self._code = code
        self._functions: dict[str, Function] = {}

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            signatures = self._code.signatures
            found = [x for x in signatures if name == x.symbol] or [x for x in signatures if name in x.names]
            if len(found) > 1:
                choices = ", ".join(f'module["{x.symbol}"]' for x in found)
                raise _NoSuchFunction(f"{len(found)} functions are called {name!r}: choose one of {choices}")
            if not found:
                close = difflib.get_close_matches(str(name), dir(self), 8, 0)
                raise _NoSuchFunction(
                    f"there is no function {name!r}; static and inline functions and templates are private. "
                    f"The module has: {', '.join(close) or 'no functions'}"
                )
            self._functions[name] = Function(self._code, found[0])
        return self._functions[name]

    def __getattr__(self, name: str) -> Function:
        if name.startswith("__") or name in ("_code", "_functions"):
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
        return entry

    def __call__(self, *arguments: Any) -> Any:
        values = checked(self._signature, arguments)
        for position, (parameter, value) in enumerate(zip(self._signature.parameters, values, strict=True)):
            if parameter.written and isinstance(value, np.ndarray) and not value.flags.writeable:
                raise InputError(
                    f"{label(self._signature, position)} is written to, but the array is read-only"
                )
        self._lengths.check(values)
        return self._entry(*map(c_value, values))

    @cached_property
    def _lengths(self) -> Lengths:
        return Lengths(self._code, self._signature)

    def __repr__(self) -> str:
        names = ", ".join(parameter.name or "_" for parameter in self._declared.parameters)
        return f"<compiled function {self.__name__}({names})>"

    def __deepcopy__(self, memo: object) -> Function:
        return self

    __reduce__ = Module.__reduce__


def evaluate(function: Function, out: _Choice | None = None) -> Callable[..., Any]:
    """`evaluate(f)(*arguments)` returns the outputs, and leaves the arguments as they are.

    `out` chooses among the arrays that `f` writes and "return". By default it is the number that `f`
    returns, or else the one array that it writes. `vjp`, `jvp` and `hvp` take it likewise.
    """
    plan = _Plan(function, (), out, ())

    def outputs(*arguments: Any) -> Any:
        values = plan.private(arguments)
        return plan.outputs(dict(enumerate(values)) | {_RETURN: function(*values)})

    return outputs


def grad(function: Function, wrt: _Choice = 0, out: _Choice | None = None) -> Callable[..., Any]:
    """`grad(f, wrt)(*arguments)` is the gradient of a single number, shaped like the argument `wrt`."""
    both = value_and_grad(function, wrt, out)
    return lambda *arguments: both(*arguments)[1]


def value_and_grad(function: Function, wrt: _Choice = 0, out: _Choice | None = None) -> Callable[..., Any]:
    """As `grad`, but the result is the pair (value, gradient), from one pass."""
    plan = _Plan(function, wrt, out, ("reverse",))

    def both(*arguments: Any) -> tuple[float, Any]:
        outputs, gradients = plan.run(arguments, None, None)
        return outputs.item() if isinstance(outputs, np.ndarray) else outputs, gradients

    return both


def vjp(function: Function, wrt: _Choice = 0, out: _Choice | None = None) -> Callable[..., Any]:
    """`vjp(f, wrt)(*arguments, cotangent)` is the gradient of `Σ cotangent·outputs`."""
    plan = _Plan(function, wrt, out, ("reverse",))

    def product(*arguments: Any, cotangent: Any = None) -> Any:
        arguments, cotangent = plan.split(arguments, cotangent, "cotangent")
        return plan.run(arguments, cotangent, None)[1]

    return product


def jvp(function: Function, wrt: _Choice = 0, out: _Choice | None = None) -> Callable[..., Any]:
    """`jvp(f, wrt)(*arguments, tangent)` is the derivative of the outputs along `tangent`."""
    plan = _Plan(function, wrt, out, ("forward",))

    def product(*arguments: Any, tangent: Any = None) -> Any:
        arguments, tangent = plan.split(arguments, tangent, "tangent")
        return plan.run(arguments, None, tangent)[1]

    return product


def hvp(function: Function, wrt: _Choice = 0, out: _Choice | None = None) -> Callable[..., Any]:
    """`hvp(f, wrt)(*arguments, tangent)` is the Hessian times `tangent`.

    With `cotangent=`, it is the Hessian of `Σ cotangent·outputs`: the `jvp` of a `vjp`.
    """
    plan = _Plan(function, wrt, out, ("reverse", "forward"))

    def product(*arguments: Any, tangent: Any = None, cotangent: Any = None) -> Any:
        arguments, tangent = plan.split(arguments, tangent, "tangent")
        return plan.run(arguments, cotangent, tangent)[1]

    return product


class _Plan:
    """One derivative of a function: which arguments have shadows, and what goes in and comes out."""

    def __init__(self, function: Function, wrt: _Choice, out: _Choice | None, modes: tuple[str, ...]) -> None:
        if not isinstance(function, Function):
            raise InputError(f"expected a function of a module from ad.load, not {type(function).__name__}")
        self.signature = signature = function._signature
        self.lengths = function._lengths
        self.modes, self.name = modes, function.__name__
        parameters = signature.parameters
        self.written = [i for i, parameter in enumerate(parameters) if parameter.written]
        scratch = [i for i in self.written if parameters[i].dtype[:1] in ("f", "c", "")]
        self.wrt, self.several_inputs = self._positions(wrt, "wrt")
        self.out, self.several_outputs = self._positions(
            self._default(scratch) if out is None else out, "out"
        )
        if modes and not self.wrt:
            raise InputError("wrt is empty: choose an argument")
        self.inputs = sorted({*self.wrt, *self.out, *scratch} - {_RETURN})
        self.arrays = [i for i in self.inputs if parameters[i].pointer]
        self.scalars = [i for i in self.inputs if not parameters[i].pointer]
        if modes:
            self._compile(function._code)

    def _default(self, written: list[int]) -> int | str:
        if self.signature.result[0] == "f":
            return "return"
        if len(written) == 1:
            return written[0]
        if not written:
            raise InputError(f"{self.name} neither returns nor writes a floating-point number")
        names = ", ".join(self.signature.parameters[i].name or str(i) for i in written)
        raise InputError(f"{self.name} writes to several arrays ({names}): choose with out=")

    def _positions(self, choice: _Choice, keyword: str) -> tuple[list[int], bool]:
        several = isinstance(choice, Sequence) and not isinstance(choice, str)
        positions = [self._position(each, keyword) for each in (choice if several else [choice])]  # type: ignore[union-attr]
        if len(set(positions)) < len(positions):
            raise InputError(f"{keyword}={choice!r} names an argument twice")
        return positions, several

    def _position(self, choice: Any, keyword: str) -> int:
        parameters = self.signature.parameters
        names = [parameter.name for parameter in parameters]
        if keyword == "out" and choice == "return" and self.signature.result[0] == "f":
            return _RETURN
        if isinstance(choice, str) and choice and choice in names:
            position = names.index(choice)
        elif isinstance(choice, int | np.integer) and -len(names) <= choice < len(names):
            position = int(choice) % len(names)
        else:
            raise InputError(f"{keyword}={choice!r} is not an argument of {self.name}({', '.join(names)})")
        if parameters[position].dtype[:1] not in ("f", "c", ""):
            raise InputError(f"{keyword}: {label(self.signature, position)} holds no floating-point numbers")
        if keyword == "out" and not parameters[position].written:
            raise InputError(f"out: {label(self.signature, position)} is never written to")
        return position

    def _compile(self, code: library.Library) -> None:
        parameters, result = self.signature.parameters, self.signature.result
        # Arrays that are written never overlap others here, but a struct might lead to any of them.
        plain = all(parameter.dtype != "V" for parameter in parameters)
        distinct = tuple(i for i, parameter in enumerate(parameters) if parameter.pointer and plain)
        self.entry = code.derivative(
            library.Derivative(self.signature.symbol, self.modes, tuple(self.inputs), distinct)
        )
        types = [c_type(parameter) for parameter in parameters]
        # What each result is the value or the derivative of, and its type.
        self.results = [] if result == "void" else [(("value", _RETURN), result)]
        if "reverse" in self.modes:
            types += [ctypes.c_void_p] * len(self.arrays)
            types += [c_type(Parameter("", result))] if result[0] == "f" else []
            self.results += [(("bar", i), parameters[i].dtype) for i in self.scalars]
        if "forward" in self.modes:
            types += [c_type(parameters[i]) for i in self.inputs]
            types += [ctypes.c_void_p] * len(self.arrays) * ("reverse" in self.modes)
            self.results += [((kind + " dot", i), code) for (kind, i), code in self.results if code[0] == "f"]
        self.entry.argtypes, self.entry.restype = [*types, ctypes.c_void_p], None

    def split(self, arguments: tuple[Any, ...], named: Any, keyword: str) -> tuple[tuple[Any, ...], Any]:
        """A seed is given by its keyword, or after the arguments."""
        if named is not None:
            return arguments, named
        if len(arguments) != len(self.signature.parameters) + 1:
            raise InputError(
                f"expected the {len(self.signature.parameters)} arguments of {self.name} and then the "
                f"{keyword}, but got {len(arguments)} values"
            )
        return arguments[:-1], arguments[-1]

    def private(self, arguments: Sequence[Any]) -> list[Any]:
        """The checked arguments, with copies of the arrays that are written."""
        values = checked(self.signature, arguments)
        for i in (*self.wrt, *self.out):
            if i in self.arrays and not (isinstance(values[i], np.ndarray) and values[i].dtype.kind in "fc"):
                raise InputError(
                    f"{label(self.signature, i)} must be a NumPy array of floating-point numbers"
                )
        arrays = {i: value for i, value in enumerate(values) if isinstance(value, np.ndarray)}
        for i in self.written:
            if i in arrays:
                for j, other in arrays.items():
                    if j != i and np.may_share_memory(arrays[i], other):
                        raise InputError(
                            f"{label(self.signature, i)} is written to and overlaps argument {j}: copy it"
                        )
                values[i] = arrays[i].copy(order="K")
            elif i in self.arrays:
                raise InputError(f"{label(self.signature, i)} is written to, so it must be a NumPy array")
        return values

    def outputs(self, found: dict[int, Any]) -> Any:
        return tuple(found[i] for i in self.out) if self.several_outputs else found[self.out[0]]

    def _seeds(
        self, values: list[Any], positions: list[int], several: bool, given: Any, what: str
    ) -> dict[int, Any]:
        """A shadow for every input and for the result. It is zero, except at these positions."""
        seeds: dict[int, Any] = dict.fromkeys([*self.scalars, _RETURN], 0.0)
        seeds |= {i: np.zeros_like(values[i], subok=False) for i in self.arrays}
        if several and (not isinstance(given, tuple | list) or len(given) != len(positions)):
            raise InputError(f"the {what} must be a tuple of {len(positions)}, one for each choice")
        for i, seed in zip(positions, given if several else [given], strict=False):
            target = seeds[i] if i in self.arrays else np.zeros(())
            try:
                seed = np.asarray(seed)
            except ValueError:
                raise InputError(f"the {what} must be an array, but its rows differ in length") from None
            if not np.can_cast(seed.dtype, target.dtype, "same_kind"):
                raise InputError(f"the {what} must hold real numbers, not {seed.dtype}")
            if seed.shape != target.shape and not seed.size == target.size == 1:
                owner = f"the result of {self.name}" if i == _RETURN else label(self.signature, i)
                raise InputError(f"the {what} has shape {seed.shape}, but {owner} has shape {target.shape}")
            target[...] = seed.reshape(target.shape)
            seeds[i] = target if i in self.arrays else float(target)
        return seeds

    def run(self, arguments: Sequence[Any], cotangent: Any, tangent: Any) -> tuple[Any, Any]:
        """The outputs, and the derivative."""
        values = self.private(arguments)
        self.lengths.check(values)
        passed = list(values)
        found: dict[str, dict[int, Any]] = {"value": dict(enumerate(values))}
        if "reverse" in self.modes:
            if cotangent is None and (
                self.several_outputs or (self.out[0] != _RETURN and values[self.out[0]].size != 1)
            ):
                raise InputError(f"{self.name} gives several numbers, so it needs a cotangent: see ad.vjp")
            seed = 1.0 if cotangent is None else cotangent
            bars = found["bar"] = self._seeds(values, self.out, self.several_outputs, seed, "cotangent")
            passed += [bars[i] for i in self.arrays] + [bars[_RETURN]] * (self.signature.result[0] == "f")
        if "forward" in self.modes:
            dots = found["value dot"] = self._seeds(values, self.wrt, self.several_inputs, tangent, "tangent")
            passed += [dots[i] for i in self.inputs]
            if "reverse" in self.modes:
                found["bar dot"] = self._seeds(values, [], False, None, "")
                passed += [found["bar dot"][i] for i in self.arrays]
        memory = (ctypes.c_double * len(self.results))()
        self.entry(*map(c_value, passed), memory)
        for slot, ((kind, i), code) in enumerate(self.results):
            found[kind][i] = (
                memory[slot] if code == "f8" else ctypes.c_float.from_buffer(memory, 8 * slot).value
            )
        if self.modes == ("forward",):
            return self.outputs(found["value"]), self.outputs(found["value dot"])
        gradients = found["bar dot" if "forward" in self.modes else "bar"]
        # A number that was passed by its address gets a number back.
        wanted = [
            gradients[i] if isinstance(arguments[i], np.ndarray) else float(gradients[i]) for i in self.wrt
        ]
        return self.outputs(found["value"]), tuple(wanted) if self.several_inputs else wanted[0]
