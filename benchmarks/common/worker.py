"""Objects that live in another Python process, for peers that need an environment of their own.

The other side runs this file, so it may need nothing beyond the standard library and NumPy.
"""

from __future__ import annotations

import contextlib
import importlib
import io
import itertools
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]


class WorkerError(RuntimeError):
    """The call raised in the worker, or the worker died."""


class Worker:
    """A Python process that builds objects on request. It ends when it is closed, or with its parent."""

    def __init__(
        self,
        python: Path | str = sys.executable,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
    ) -> None:
        self._process = subprocess.Popen(
            [python, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
            cwd=cwd,
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def create(self, factory: str, *args: Any) -> Remote:
        """Call `factory`, written as "package.module:name", and keep its result in the worker."""
        return Remote(self, self.request("create", factory, *args))

    def request(self, *message: Any) -> Any:
        assert self._process.stdin is not None and self._process.stdout is not None
        try:
            _send(self._process.stdin, message)
            failure, result = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            raise WorkerError(f"the worker ended with status {self._process.wait()}") from None
        if failure:
            raise WorkerError(failure)
        return result

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            _send(self._process.stdin, None)  # A forked child may hold the pipe, so closing isn't enough.
        self._process.communicate()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Remote:
    """An object in a worker. Calling one of its methods here calls it there."""

    def __init__(self, worker: Worker, handle: int) -> None:
        self._worker = worker
        self._handle = handle

    def __getattr__(self, method: str) -> Any:
        return lambda *args: self._worker.request("call", self._handle, method, *args)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # NumPy's own pickles name private modules, which differ between the two sides' versions.
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        if isinstance(value, np.generic):
            return type(value.item()), (value.item(),)
        return NotImplemented


def _send(stream: IO[bytes] | None, message: Any) -> None:
    assert stream is not None
    whole = io.BytesIO()
    _Pickler(whole, protocol=4).dump(message)
    stream.write(whole.getbuffer())
    stream.flush()


def _serve() -> None:
    # Peers print from C, which would corrupt the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    objects: dict[int, Any] = {}
    handles = itertools.count()

    def create(factory: str, *args: Any) -> int:
        module, name = factory.split(":")
        handle = next(handles)
        objects[handle] = getattr(importlib.import_module(module), name)(*args)
        return handle

    def call(handle: int, method: str, *args: Any) -> Any:
        return getattr(objects[handle], method)(*args)

    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while message := pickle.load(sys.stdin.buffer):
            try:
                _send(replies, (None, (create if message[0] == "create" else call)(*message[1:])))
            except Exception:
                _send(replies, (traceback.format_exc(), None))


if __name__ == "__main__":
    _serve()
