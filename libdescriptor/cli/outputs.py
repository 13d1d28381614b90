"""A command replaces only what the same command could have written."""

from __future__ import annotations

import contextlib
import os
import zipfile
from pathlib import Path

import numpy as np

from libdescriptor.errors import InputError
from libdescriptor.formats.model_file import CHECKPOINT, MODEL
from libdescriptor.formats.structures import labels, read_frames
from libdescriptor.support.output import OutputError, check_writable
from libdescriptor.training.names import is_label

VALUES = "libdescriptor.values"
RELAXED = "libdescriptor.relaxed"
SELECTED = "libdescriptor.selected"

_NOUNS = {
    MODEL: "a model",
    CHECKPOINT: "a training checkpoint",
    VALUES: "an output of describe",
    RELAXED: "an output of relax",
    SELECTED: "an unlabelled output of select",
}
_VALUES_MEMBERS = {"values", "offsets", "numbers", "version", "labels", "descriptor"}


def check_replaceable(path: Path, kind: str) -> None:
    """It may be absent, or empty as `mktemp` leaves it, or of this kind."""
    check_writable(path)
    if os.path.exists(path) and os.path.getsize(path) and (found := kind_of(path)) != kind:
        what = f"is {_NOUNS[found]}" if found in _NOUNS else f"exists, and is not {_NOUNS[kind]}"
        raise OutputError(f"'{path}' {what}, so it is left as it is: choose another output, or remove it")


def _is_unlabelled(path: Path) -> bool:
    """Labels that were added to the file in place may have taken days."""
    try:
        return not any(is_label(name) for atoms in read_frames(path, "extxyz") for name in labels(atoms))
    except InputError:
        return False


def kind_of(path: Path) -> str | None:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        comment = file.readline(1 << 20) if file.readline(20).strip().isdigit() else b""
        if b" relax_steps=" in comment:
            return RELAXED
        if b" max_uncertainty=" in comment and _is_unlabelled(path):
            return SELECTED
    # zipfile, zlib and NumPy's header parser each have their own errors.
    with contextlib.suppress(Exception), zipfile.ZipFile(path) as archive:
        if {name.removesuffix(".npy") for name in archive.namelist()} == _VALUES_MEMBERS:
            return VALUES
        with archive.open("format.npy") as member:
            return str(np.lib.format.read_array(member, allow_pickle=False))
    return None
