"""Refusing a result that can't fit in memory, before the system kills the process for trying."""

from __future__ import annotations

import contextlib
import os
import resource
from collections.abc import Iterator
from pathlib import Path

from libdescriptor.errors import InputError

_SURELY_FITS = 64 << 20


class TooLargeError(InputError, MemoryError):
    """A result that needs more memory than this process may have."""


@contextlib.contextmanager
def room_for(size: float, what: str, advice: str) -> Iterator[None]:
    """For a block that takes about `size` bytes."""
    if size > _SURELY_FITS and size > (limit := _limit()):
        raise TooLargeError(
            f"{what} would take about {size / 2**30:,.1f} GiB of memory, and there are {limit / 2**30:,.1f}: "
            f"{advice}"
        )
    try:
        yield
    except MemoryError as error:
        if isinstance(error, TooLargeError):
            raise
        raise TooLargeError(f"there is not enough free memory for {what}: {advice}") from None


def _limit() -> int:
    """The least of the machine's memory, `ulimit -v`, and what a container or a batch job allows."""
    limits = [
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int(Path("/sys/fs/cgroup", group, "memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)
