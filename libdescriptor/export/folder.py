"""A folder that an export may fill: a new one, an empty one, or an earlier export that nobody has changed."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Container, Iterator, Mapping
from pathlib import Path

from libdescriptor.errors import InputError
from libdescriptor.support.output import writing

MANIFEST = "libdescriptor-export.json"
_VERSION = 1
# Where new files wait, named by number. An export that is killed leaves this behind.
_STAGE = ".part-"


def check_folder(folder: Path) -> None:
    """Refuse now what `write_folder` would refuse later."""
    with writing(folder):
        if os.path.lexists(folder):
            if not folder.is_dir():
                raise InputError(f"cannot export to '{folder}': it is not a folder")
            with _locked(folder):
                _earlier_files(folder)


def _earlier_files(folder: Path) -> list[Path]:
    """The files of an earlier export, but for its manifest. Anything else is an error."""
    digests = _listed(folder)
    subfolders = {name.rpartition("/")[0] for name in digests}
    found = []
    for path in _walk(folder, _stages(folder)):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink() or not ((path.is_file() and name in digests) or name in subfolders):
            problem = "other files, such as"
        elif path.is_dir() or name == MANIFEST:
            continue
        elif _digest(path.read_bytes()) == digests[name]:
            found.append(path)
            continue
        else:
            problem = "changes to"
        raise InputError(f"cannot export to '{folder}': it holds {problem} '{name}'. Choose a new folder")
    return found


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """An earlier export stays whole until all of the new one is on the disk."""
    manifest = {"version": _VERSION, "sha256": {name: _digest(data) for name, data in files.items()}}
    # In this order, the manifest lists whatever an interruption leaves.
    files = {MANIFEST: json.dumps(manifest, indent=1).encode() + b"\n", **files}
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            earlier = _earlier_files(folder)
            for abandoned in _stages(folder):
                shutil.rmtree(abandoned)
            with tempfile.TemporaryDirectory(prefix=_STAGE, dir=folder) as stage:
                for number, data in enumerate(files.values()):
                    Path(stage, str(number)).write_bytes(data)
                for path in earlier:
                    path.unlink()
                for number, name in enumerate(files):
                    (folder / name).parent.mkdir(exist_ok=True)
                    Path(stage, str(number)).replace(folder / name)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Wait for any other export to this folder, whose stage would look abandoned."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _stages(folder: Path) -> list[Path]:
    return [
        path
        for path in folder.iterdir()
        if re.fullmatch(re.escape(_STAGE) + r"\w{8}", path.name)
        and path.is_dir()
        and not path.is_symlink()
        and all(file.name.isdigit() and not file.is_dir() for file in path.iterdir())
    ]


def _walk(folder: Path, skipped: Container[Path] = ()) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path not in skipped:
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
