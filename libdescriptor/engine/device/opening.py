"""From the option `device` to a device. It is opened at its first use, since compiling needs none."""

from __future__ import annotations

import threading

from libdescriptor.engine.device.base import Device
from libdescriptor.engine.device.cuda import Cuda
from libdescriptor.engine.device.emulated import Emulated

_opened: dict[int | None, Device] = {}
_opening = threading.Lock()


def open_device(name: str) -> Device:
    """ "emulated", "cuda" or "cuda:1". Plain "cuda" is the first GPU."""
    index = None if name == "emulated" else int(name.partition(":")[2] or 0)
    if index not in _opened:
        with _opening:
            if index not in _opened:
                _opened[index] = Emulated() if index is None else Cuda(index)
    return _opened[index]
