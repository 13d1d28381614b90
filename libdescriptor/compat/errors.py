"""Errors that are ours, and also of the types that callers of openkim/libdescriptor catch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from libdescriptor.errors import FileFormatError, InputError


class CallError(InputError, RuntimeError):
    """An argument that can't be used."""


class SignatureError(CallError, TypeError):
    """Arguments that match no form of a call."""


class ParameterFileError(FileFormatError, CallError):
    """A parameter file that is missing or malformed."""


class NeighborListError(InputError):
    """A structure or a request for which there is no neighbour list."""

    def __init__(self, msg: str) -> None:
        super().__init__(msg)
        self.msg = msg


@contextlib.contextmanager
def raising(kind: type[InputError], prefix: str = "") -> Iterator[None]:
    """Turn our errors about input into `kind`. It also serves as a decorator."""
    try:
        yield
    except InputError as error:
        if isinstance(error, kind):
            raise
        raise kind(f"{prefix}{error}") from None
