"""The values that a run has finished, kept in a file from which the next run resumes.

The file is `MAGIC`, then a record for each chunk, in order: a SHA-256 of the descriptor and the chunk's
structures, a CRC-32 of the values, and the values. A record is reused only if both match, so a changed input
or a torn write costs time only.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import sys
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from libdescriptor import __version__
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.descriptors.datasets import Chunk
from libdescriptor.support.arrays import Floats
from libdescriptor.support.output import OutputError

MAGIC = b"libdescriptor journal 1\n"
_HEAD = 32 + 4


class Journal:
    """A stored array. Ask `reuse` of each chunk in turn, and `append` those that it lacks."""

    dtype = np.dtype("<f8")

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows = 0
        self.row_shape: tuple[int, ...] = ()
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
        start = self._file.read(len(MAGIC))
        if not MAGIC.startswith(start):
            raise OutputError(f"'{self.path}' is not a file that this version can resume from: move it")
        self._file.write(MAGIC[len(start) :])
        self._file.flush()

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
        self._file.truncate()  # Only now: a run that fails at once leaves an earlier one's work whole.
        self._file.write(self._head(chunk, data))
        self._file.write(data)
        self._file.flush()
        self._count(len(values), len(data))

    def copy_to(self, file: IO[bytes]) -> None:
        self._file.seek(len(MAGIC))
        for size in self._sizes:
            self._file.seek(_HEAD, os.SEEK_CUR)
            file.write(self._file.read(size))

    def close(self, *, finished: bool) -> None:
        """The file stays only if it could save another run some work."""
        with self._file:
            if finished or os.fstat(self._file.fileno()).st_size <= len(MAGIC):
                self.path.unlink(missing_ok=True)
            else:
                print(f"The finished work is kept in {self.path}: run again to resume", file=sys.stderr)

    def _count(self, rows: int, size: int) -> None:
        self.rows += rows
        self._sizes.append(size)

    def _head(self, chunk: Chunk, data: bytes) -> bytes:
        key = hashlib.sha256(self._identity)
        for atoms in chunk.structures:
            for part in (np.int64(len(atoms)), atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc):
                key.update(part.tobytes())
        return key.digest() + zlib.crc32(data).to_bytes(4, "little")
