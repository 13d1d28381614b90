"""The stored form of a descriptor: its class's name and arguments, in JSON files and in pickles."""

from __future__ import annotations

import importlib
import inspect
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.support.text import read_text
from libdescriptor.support.versions import check_version

FORMAT = "libdescriptor.descriptor"
VERSION = 1

# A file can name these classes only.
_MODULES = {
    "SymmetryFunctions": "symmetry_functions",
    "Bispectrum": "bispectrum",
    "SOAP": "soap",
    "Xi": "xi",
    "ClusterExpansion": "cluster_expansion",
    "Descriptor": "custom",
}


def record(kind: str, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, "kind": kind, "arguments": arguments}


def opened(stored: object) -> tuple[Any, dict[str, Any]]:
    """The class that a record names, and arguments that its constructor takes."""
    if not isinstance(stored, Mapping) or stored.get("format") != FORMAT:
        raise FileFormatError(f'this is not a saved descriptor: it lacks "format": "{FORMAT}"')
    version, kind, arguments = (stored.get(key) for key in ("version", "kind", "arguments"))
    check_version(version, VERSION, "this descriptor")
    if not isinstance(kind, str) or kind not in _MODULES:
        raise FileFormatError(f"unknown kind of descriptor {kind!r:.40} (known: {', '.join(_MODULES)})")
    if not isinstance(arguments, dict):
        raise FileFormatError(f"the arguments must be a dictionary, not {arguments!r:.40}")
    cls = getattr(importlib.import_module(f"libdescriptor.descriptors.{_MODULES[kind]}"), kind)
    arguments = cls._restored(arguments)
    try:
        inspect.signature(cls.__init__).bind(None, **arguments)
    except TypeError as error:
        raise FileFormatError(f"the arguments of {kind} are wrong: {error}") from None
    return cls, arguments


class _RepeatedNameError(FileFormatError):
    pass


def is_pairs(value: object) -> bool:
    """Whether this is a list of [name, value]."""
    return isinstance(value, list) and all(
        isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str) for item in value
    )


def unrepeated(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Like `dict`, which would drop the first of two items with one name."""
    found = {}
    for name, value in pairs:
        if name in found:
            raise _RepeatedNameError(f"{name!r:.40} is given twice")
        found[name] = value
    return found


def read_json(path: Path) -> object:
    try:
        return json.loads(read_text(path), object_pairs_hook=unrepeated)
    except json.JSONDecodeError as error:
        raise FileFormatError(f"{path}:{error.lineno}: this is not valid JSON: {error.msg}") from None
    except _RepeatedNameError as error:
        raise FileFormatError(f"{path}: {error}") from None
    except InputError:
        raise
    except (RecursionError, ValueError) as error:
        raise FileFormatError(f"{path}: this is not a saved descriptor: {error}") from None
