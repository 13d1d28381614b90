"""Output files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from libdescriptor.errors import Error, InputError

# The name of a file that `replacing` is writing, or that a killed writer left.
PART = re.compile(r"\.(.*)\.[0-9a-f]{8}\.part", re.DOTALL)


class OutputError(Error, OSError):
    """A file that can't be written."""


def checked_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"expected the path of a file, not {path!r:.80}")
    return Path(os.path.expanduser(path))


def output_file(path: str | os.PathLike[str]) -> Path:
    """The file that writing to `path` makes or replaces: through a link, not over it."""
    target = Path(os.path.realpath(checked_path(path)))
    if os.path.exists(target) and not target.is_file():
        raise OutputError(f"cannot write '{path}': it is {'a folder' if target.is_dir() else 'not a file'}")
    return target


@contextlib.contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Report the system's errors in this block as a failure to write `path`."""
    try:
        yield
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise OutputError(f"cannot write '{path}': {error.strerror or error}") from error


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse now what `replacing` would refuse later. The file stays as it is."""

    class Abandoned(Exception):
        pass

    with contextlib.suppress(Abandoned), replacing(path):
        raise Abandoned


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` if the block ends without an error.

    It is opened at once, so a path that can't be written is refused before any long work.
    """
    target = output_file(path)
    with writing(path), _part_of(target) as (part, file):
        if target.exists():
            part.chmod(target.stat().st_mode & 0o777)
        yield file
        file.flush()
        os.fsync(file.fileno())
        os.replace(part, target)


@contextlib.contextmanager
def _part_of(target: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """A hidden file beside `target`, locked while in use. Those that killed writers left are removed."""
    name = target.name[:100]
    for stale in target.parent.glob(".*.part"):
        if (match := PART.fullmatch(stale.name)) and match[1] == name:
            with contextlib.suppress(OSError), open(stale, "r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                stale.unlink()
    while True:
        part = target.with_name(f".{name}.{os.urandom(4).hex()}.part")
        try:
            with open(part, "xb") as file:
                with contextlib.suppress(OSError):  # Some cluster file systems have no locks.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if part.exists():  # Or another writer removed it before we had the lock.
                    yield part, file
                    return
        finally:
            with contextlib.suppress(OSError):
                part.unlink()
