"""Reading a text file, however it was saved."""

from __future__ import annotations

import io
import math
import os
from pathlib import Path
from typing import IO

from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.support.shipped import POTENTIALS

MAX_SOURCE_BYTES = 64 << 20
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "latin_1"]
_SAMPLE_BYTES = 1 << 16


def read_text(path: Path, until: bytes = b"") -> str:
    """A file's text, whatever its encoding and line ends. `until` may start a tail that isn't text."""
    try:
        # A named pipe or a device would block for ever.
        if path.exists() and not path.is_file():
            raise InputError(f"cannot read '{path}': it is {'a folder' if path.is_dir() else 'not a file'}")
        with open(path, "rb") as file:
            data = file.read(min(os.fstat(file.fileno()).st_size, MAX_SOURCE_BYTES) + 1)
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from None
    data = data.partition(until)[0] if until else data
    if len(data) > MAX_SOURCE_BYTES:
        raise FileFormatError(f"{path}: a text file may hold at most {MAX_SOURCE_BYTES >> 20} MiB")
    text = data.decode("utf_8" if path.is_relative_to(POTENTIALS) else _encoding(data))
    if "\0" in text:
        raise FileFormatError(f"{path}: this is a binary file, not text")
    # DOS editors end a file with Ctrl-Z.
    return text.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff").removesuffix("\x1a")


def text_stream(file: IO[bytes]) -> IO[str]:
    """The text of a file that may be too large to hold. A byte-order mark may stay at its start."""
    sample = file.read(_SAMPLE_BYTES)
    while not sample[-1:].isascii() and len(sample) < 2 * _SAMPLE_BYTES and (more := file.read(4)):
        sample += more  # It must not end inside a character.
    file.seek(0)
    return io.TextIOWrapper(file, _encoding(sample), errors="replace")


def _encoding(data: bytes) -> str:
    from charset_normalizer import from_bytes  # The package's own files spare a warm start this import.

    # Code and tables look nothing like prose, so no amount of disorder rules an encoding out.
    return from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)[
        0
    ].encoding
