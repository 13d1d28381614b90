"""The resident memory of this process, from Linux."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import re
from pathlib import Path


class Peak:
    """Watches how far memory rises above what is in use now."""

    def __init__(self) -> None:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)  # Or memory that was freed is used again, and goes uncounted.
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # Forget earlier peaks.
        self._before = _memory("VmRSS")

    def growth(self) -> int:
        """In bytes."""
        return _memory("VmHWM") - self._before


def _memory(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)
