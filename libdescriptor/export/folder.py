"""A folder that an export may fill: a new one, an empty one, or an earlier export that nobody has changed."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from libdescriptor._output import writing
from libdescriptor.errors import InputError

MANIFEST = "libdescriptor-export.json"
_VERSION = 1


def check_folder(folder: Path) -> list[Path]:
    """The files of an earlier export in `folder`. Anything else there is an error."""
    with writing(folder):
        if not os.path.lexists(folder):
            return []
        if not folder.is_dir():
            raise InputError(f"cannot export to '{folder}': it is not a folder")
        digests = _listed(folder)
        subfolders = {name.rpartition("/")[0] for name in digests}
        found = []
        for path in _walk(folder):
            name = path.relative_to(folder).as_posix()
            if path.is_symlink() or not ((path.is_file() and name in digests) or name in subfolders):
                problem = "other files, such as"
            elif path.is_dir():
                continue
            elif name == MANIFEST or _digest(path.read_bytes()) == digests[name]:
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
    earlier = sorted(check_folder(folder), key=lambda path: path.name == MANIFEST)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".part-", dir=folder) as stage:
            for number, data in enumerate(files.values()):
                Path(stage, str(number)).write_bytes(data)
            for path in earlier:
                path.unlink()
            for number, name in enumerate(files):
                (folder / name).parent.mkdir(exist_ok=True)
                Path(stage, str(number)).replace(folder / name)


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
