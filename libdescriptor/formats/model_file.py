"""Models and training checkpoints: an .npz of plain arrays, with one JSON record that has a version."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.support.output import checked_path, replacing
from libdescriptor.support.versions import check_version

MODEL = "libdescriptor.neural_potential"
CHECKPOINT = "libdescriptor.training_checkpoint"
VERSION = 1
MAX_BYTES = 4 << 30

_NOUNS = {MODEL: "model", CHECKPOINT: "training checkpoint"}


def write(
    path: str | os.PathLike[str], kind: str, record: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    text = json.dumps(dict(record)).encode()
    members: dict[str, Any] = {"format": kind, "version": VERSION, "record": np.frombuffer(text, np.uint8)}
    with replacing(path) as file:
        np.savez(file, **members, **arrays)


def read(path: str | os.PathLike[str], kind: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The record and the arrays."""
    noun, arrays = _NOUNS[kind], _arrays(path, _NOUNS[kind])
    found, version = (np.asarray(arrays.pop(name, None)) for name in ("format", "version"))
    if str(found) != kind:
        other = f", but a {_NOUNS[str(found)]}" if str(found) in _NOUNS else ""
        raise FileFormatError(f"{path} is not a {noun} of libdescriptor's{other}")
    check_version(version.tolist(), VERSION, str(path))
    try:
        return dict(json.loads(arrays.pop("record").tobytes())), arrays
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise FileFormatError(f"{path} is damaged: its record is missing, or is not JSON") from None


def _arrays(path: str | os.PathLike[str], noun: str) -> dict[str, Any]:
    name = checked_path(path)
    if not os.path.isfile(name):  # Opening a named pipe would block for ever.
        cause = "it is not a file" if os.path.exists(name) else "there is no such file"
        raise InputError(f"cannot read '{path}': {cause}")
    try:
        with zipfile.ZipFile(name) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES >> 30} GiB")
            return {item.removesuffix(".npy"): _array(archive, item) for item in archive.namelist()}
    except PermissionError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from None
    except Exception as error:  # zipfile, zlib and NumPy's header parser each have their own.
        raise FileFormatError(f"{path} is damaged, or is not a {noun}: {error!s:.200}") from None


def _array(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # Only a read to the end checks the checksum.
            raise ValueError(f"{name} is longer than its header says")
    return array
