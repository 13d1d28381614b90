"""Reading a text file."""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from libdescriptor.errors import FileFormatError, InputError

MAX_SOURCE_BYTES = 64 << 20
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    """A source file's text, whatever its encoding and line ends."""
    try:
        # A named pipe or a device would block for ever.
        if path.exists() and not path.is_file():
            raise InputError(f"cannot read '{path}': it is {'a folder' if path.is_dir() else 'not a file'}")
        with open(path, "rb") as file:
            data = file.read(min(os.fstat(file.fileno()).st_size, MAX_SOURCE_BYTES) + 1)
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from None
    if len(data) > MAX_SOURCE_BYTES:
        raise FileFormatError(f"{path}: a text file may hold at most {MAX_SOURCE_BYTES >> 20} MiB")
    text = _decode(data)
    if "\0" in text:
        raise FileFormatError(f"{path}: this is a binary file, not text")
    # DOS editors end a file with Ctrl-Z.
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _decode(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    # Without a mark, UTF-16 shows in the zero half of each ASCII character.
    for high, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
        if data[high::2].count(0) > len(data) // 4:
            return data.decode(encoding, "replace")
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("latin-1")
