"""A folder that an export may fill: a new one, an empty one, or an earlier export that nobody has changed."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from libdescriptor.errors import InputError
from libdescriptor.support.output import PART, replacing, writing

MANIFEST = "libdescriptor-export.json"
_VERSION = 1


def check_folder(folder: Path) -> None:
    """Refuse now what `write_folder` would refuse later."""
    with writing(folder):
        if os.path.lexists(folder):
            if not folder.is_dir():
                raise InputError(f"cannot export to '{folder}': it is not a folder")
            with _locked(folder):
                _earlier_files(folder)


def _earlier_files(folder: Path) -> list[Path]:
    """What earlier exports left, but for the manifest. Anything else is an error."""
    digests = _listed(folder)
    found = []
    for path in _walk(folder):
        name = path.relative_to(folder).as_posix()
        is_part = PART.fullmatch(path.name)
        if path.is_symlink() or not (path.is_dir() or (path.is_file() and (is_part or name in digests))):
            problem = "other files, such as"
        elif path.is_dir() or name == MANIFEST:
            continue
        elif is_part or _digest(path.read_bytes()) == digests[name]:
            found.append(path)
            continue
        else:
            problem = "changes to"
        raise InputError(f"cannot export to '{folder}': it holds {problem} '{name}'. Choose a new folder")
    return found


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """An earlier export stays whole until all of the new one is on the disk."""
    manifest = {"version": _VERSION, "sha256": {name: _digest(data) for name, data in files.items()}}
    # The last takes its place first, so the manifest lists whatever an interruption leaves.
    files = {**files, MANIFEST: json.dumps(manifest, indent=1).encode() + b"\n"}
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder), contextlib.ExitStack() as waiting:
            earlier = _earlier_files(folder)
            for name, data in files.items():
                (folder / name).parent.mkdir(exist_ok=True)
                file = waiting.enter_context(replacing(folder / name))
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            for path in earlier:
                path.unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Wait for any other export to this folder, whose unfinished files would look abandoned."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        yield path
        if path.is_dir():
            yield from _walk(path)


def _listed(folder: Path) -> dict[str, str]:
    """The manifest's digests by file, itself included. Empty unless it is one that we can vouch for."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if (folder / MANIFEST).is_file():
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["version"] == _VERSION:
                return {**manifest["sha256"], MANIFEST: ""}
    return {}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
