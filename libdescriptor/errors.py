"""The exceptions and the warning that users catch."""

from __future__ import annotations


class Error(Exception):
    """Base of every error that libdescriptor raises."""

    def at(self, place: str) -> Error:
        """The same error, with its class and attributes, and `place` before its message."""
        error = type(self)(f"{place}: {self}")
        vars(error).update(vars(self))
        return error


class InputError(Error, ValueError):
    """An argument or a structure that can't be used."""


class FileFormatError(InputError):
    """A malformed file. The message names the file, and the line where there is one."""


class MissingDependencyError(Error, ImportError):
    """An optional package or compiler is absent. The message says how to install it."""


class DeviceError(Error, RuntimeError):
    """A GPU that is absent, or can't be used. The message says what is missing."""


class CompileError(Error, ValueError):
    """Source code that doesn't compile."""

    def __init__(self, message: str, where: object = None, fix: str | None = None) -> None:
        if where is not None:
            message = f"{where}: {message}"
        super().__init__(message if fix is None else f"{message}\nfix: {fix}")


class NotDifferentiableError(CompileError):
    """Source code that compiles, but has no derivative that we can vouch for."""


class KernelError(Error, ValueError):
    """A kernel that stopped, or whose result can't be used. `kind` says which way:

    "bounds"         It reached outside an array or a container.
    "dangling"       It used memory that was freed, or a variable that is out of scope.
    "unset"          It used a value that it never set.
    "undefined"      It did something else that has no meaning, such as dividing an integer by zero.
    "endless"        It loops or recurses without end.
    "thrown"         It threw, aborted, or failed an `assert`.
    "extrapolation"  It threw `ld::Extrapolation`, or a trained model got lost in dynamics.
    "scratch"        It ran out of scratch memory.
    "value"          A value isn't finite.
    "derivative"     A derivative isn't finite.
    """

    def __init__(self, message: str, kind: str = "thrown") -> None:
        super().__init__(message)
        self.kind = kind


class ExtrapolationWarning(UserWarning):
    """A trained model has met an atom outside its data. Each calculator gives it once."""
