"""A folder for the compiler's temporary files, also when the usual disk is full."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from libdescriptor.errors import CompileError

_ROOM = 4 << 20


@contextmanager
def scratch_folder(size: int = 0) -> Iterator[Path]:
    """`size` is about that of the files, where they may take more than a few megabytes."""
    problems = []
    for place in (None, "/dev/shm", "/var/tmp", os.path.expanduser("~")):
        try:
            # Only writing tells of a quota.
            with tempfile.TemporaryFile(dir=place) as probe:
                probe.write(bytes(_ROOM + size))
            folder = tempfile.TemporaryDirectory(prefix="libdescriptor-", dir=place)
        except OSError as error:
            problems.append(f"{place or 'the temporary folder'}: {error.strerror}")
            continue
        with folder:
            yield Path(folder.name)
        return
    raise CompileError(
        f"there is nowhere to put the compiler's temporary files ({'; '.join(problems)})",
        fix="free some space, or set TMPDIR to a folder that has some",
    )
