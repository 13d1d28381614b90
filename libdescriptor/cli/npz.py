"""Writing an .npz file whose arrays arrive in pieces, and may not fit in memory."""

from __future__ import annotations

import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, BinaryIO, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


@runtime_checkable
class Stored(Protocol):
    """An array that lies in a file."""

    rows: int

    @property
    def dtype(self) -> np.dtype: ...
    @property
    def row_shape(self) -> tuple[int, ...]: ...
    def copy_to(self, file: IO[bytes]) -> None: ...


class Spool:
    """An array that grows along its first axis, in a nameless file. Its header needs its final length."""

    def __init__(self, folder: Path, dtype: DTypeLike, *row_shape: int) -> None:
        self.dtype = np.dtype(dtype)
        self.row_shape = row_shape
        self.rows = 0
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (`close` does it)

    def extend(self, rows: ArrayLike) -> None:
        array = np.ascontiguousarray(rows, self.dtype)
        self.file.write(array.tobytes())
        self.rows += len(array)

    def copy_to(self, file: IO[bytes]) -> None:
        self.file.seek(0)
        shutil.copyfileobj(self.file, file, 1 << 20)

    def close(self) -> None:
        self.file.close()


def write_npz(file: BinaryIO, arrays: Mapping[str, Stored | ArrayLike]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if isinstance(array, Stored):
                    shape = (array.rows, *array.row_shape)
                    header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(member, header)
                    array.copy_to(member)
                else:
                    np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
