"""The work that a run has finished, kept in a file from which the next run resumes.

The file is a first line, then a record for each piece of work, in order: a SHA-256 of the model and the
piece's structures, a CRC-32 of the result, and the result. A record is reused only if both match, so a
changed input or a torn write costs time only.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import pickle
import struct
import sys
import zlib
from collections import Counter
from pathlib import Path
from typing import IO

import numpy as np
from ase import Atoms

from libdescriptor import __version__
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.support.arrays import Floats
from libdescriptor.support.farm import Chunk
from libdescriptor.support.output import OutputError

MAGIC = b"libdescriptor journal 1\n"
_HEAD = 32 + 4


class _Records:
    """The file, locked while it is open."""

    magic: bytes

    def __init__(self, path: Path) -> None:
        self.path = path
        self.reused = 0  # Structures.
        self._sizes: list[int] = []
        self._identity = b""
        self._resuming = True
        if os.path.lexists(path) and not path.is_file():
            raise OutputError(f"'{path}' is in the way of the file that lets this run resume: move it")
        self._file = open(path, "a+b")  # noqa: SIM115 (`close` does it)
        try:
            self._claim()
        except BaseException:
            self._file.close()
            raise

    def _claim(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OutputError(
                f"another run is using '{self.path}': wait for it, or choose another output"
            ) from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        self._file.seek(0)
        start = self._file.read(len(self.magic))
        if not self.magic.startswith(start):
            raise OutputError(f"'{self.path}' is not a file that this version can resume from: move it")
        self._file.write(self.magic[len(start) :])
        self._file.flush()

    def close(self, *, finished: bool) -> None:
        """The file stays only if it could save another run some work."""
        with self._file:
            if finished or os.fstat(self._file.fileno()).st_size <= len(self.magic):
                self.path.unlink(missing_ok=True)
            else:
                print(f"The finished work is kept in {self.path}: run again to resume", file=sys.stderr)

    def _write(self, *parts: bytes) -> None:
        self._file.truncate()  # Only now: a run that fails at once leaves an earlier one's work whole.
        self._file.writelines(parts)
        self._file.flush()


class Journal(_Records):
    """A stored array. Ask `reuse` of each chunk in turn, and `append` those that it lacks."""

    magic = MAGIC
    dtype = np.dtype("<f8")
    rows = 0
    row_shape: tuple[int, ...] = ()

    def start(self, descriptor: DescriptorBase) -> None:
        self.row_shape = (descriptor.width,)
        self._identity = json.dumps([__version__, descriptor.to_dict()]).encode()

    def reuse(self, chunk: Chunk) -> bool:
        """Whether an earlier run left this chunk's values, and those of all before it."""
        if not self._resuming:
            return False
        start, rows = self._file.tell(), sum(map(len, chunk.structures))
        size = rows * self.row_shape[0] * self.dtype.itemsize
        head, data = self._file.read(_HEAD), self._file.read(size)
        if len(data) == size and head == self._head(chunk, data):
            self._count(rows, size)
            self.reused += len(chunk.structures)
        else:
            self._resuming = False
            self._file.seek(start)
        return self._resuming

    def append(self, chunk: Chunk, values: Floats) -> None:
        data = values.astype(self.dtype, copy=False).tobytes()
        self._write(self._head(chunk, data), data)
        self._count(len(values), len(data))

    def copy_to(self, file: IO[bytes]) -> None:
        self._file.seek(len(MAGIC))
        for size in self._sizes:
            self._file.seek(_HEAD, os.SEEK_CUR)
            file.write(self._file.read(size))

    def _count(self, rows: int, size: int) -> None:
        self.rows += rows
        self._sizes.append(size)

    def _head(self, chunk: Chunk, data: bytes) -> bytes:
        key = hashlib.sha256(self._identity)
        for atoms in chunk.structures:
            for part in (np.int64(len(atoms)), atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc):
                key.update(part.tobytes())
        return key.digest() + zlib.crc32(data).to_bytes(4, "little")


class TextJournal(_Records):
    """A text for each structure. Its record starts with its length, and a mark of the caller's."""

    magic = b"libdescriptor text journal 1\n"
    _FRONT = struct.Struct("<QB")

    def __init__(self, path: Path, identity: str) -> None:
        super().__init__(path)
        self._identity = f"{__version__} {identity}".encode()
        self.marks = Counter[int]()

    def reuse(self, atoms: Atoms) -> bool:
        """Whether an earlier run left this structure's text, and those of all before it."""
        if not self._resuming:
            return False
        start = self._file.tell()
        front = self._file.read(self._FRONT.size)
        size, mark = self._FRONT.unpack(front.ljust(self._FRONT.size))
        self._resuming = size < os.fstat(self._file.fileno()).st_size and (
            self._file.read(_HEAD) == self._head(atoms, front + self._file.read(size))
        )
        if self._resuming:
            self._count(size, mark)
            self.reused += 1
        else:
            self._file.seek(start)
        return self._resuming

    def append(self, atoms: Atoms, text: bytes, mark: int) -> None:
        front = self._FRONT.pack(len(text), mark)
        self._write(front, self._head(atoms, front + text), text)
        self._count(len(text), mark)

    def copy_to(self, file: IO[bytes]) -> None:
        self._file.seek(len(self.magic))
        for size in self._sizes:
            self._file.seek(self._FRONT.size + _HEAD, os.SEEK_CUR)
            file.write(self._file.read(size))

    def _count(self, size: int, mark: int) -> None:
        self._sizes.append(size)
        self.marks[mark] += 1

    def _head(self, atoms: Atoms, data: bytes) -> bytes:
        whole = pickle.dumps([atoms.arrays, atoms.cell.array, atoms.pbc, atoms.info, atoms.constraints])
        return hashlib.sha256(self._identity + whole).digest() + zlib.crc32(data).to_bytes(4, "little")
