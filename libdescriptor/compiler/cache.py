"""The disk cache of compiler output. Whatever goes wrong with it costs time only.

An entry is one file: `MAGIC`, a SHA-256 of its key and payload, then the payload. Its name is the
key, a hash of what the caller says and of the compiler itself, so entries never go stale.
"""

from __future__ import annotations

import fcntl
import gc
import hashlib
import importlib.util
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from libdescriptor.support.output import replacing
from libdescriptor.support.shipped import INCLUDE, PACKAGE

MAGIC = b"libdescriptor cache 1\n"
MAX_BYTES = 1 << 30  # Past this, the oldest entries go.
PATIENCE = 120.0  # Seconds to wait for another process that is making the same entry.

_COMPILER = ("compiler", "cc")
_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_OUR_FILES = re.compile(r"\.?[0-9a-f]{64}\.(entry|lock|[\w.]+\.part)")

# One thread compiles at a time. A fork waits for it, or the child would inherit LLVM's locks held.
compiling = threading.RLock()
os.register_at_fork(
    before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
)


@contextmanager
def without_collecting() -> Iterator[None]:
    """The IR is a great many small objects that all stay in use, so a search for garbage only costs time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def cache_folder() -> Path:
    if chosen := os.environ.get("LIBDESCRIPTOR_CACHE"):
        return Path(os.path.expanduser(chosen))
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "libdescriptor")


def cached_text(key_parts: Iterable[object], make: Callable[[], str]) -> str:
    """As `cached_bytes`, for text."""
    data = cached_bytes(("text", *key_parts), lambda: make().encode("utf-8", "surrogatepass"))
    return data.decode("utf-8", "surrogatepass")


def cached_bytes(key_parts: Iterable[object], make: Callable[[], bytes]) -> bytes:
    """What `make()` gave for these parts, whose `repr` must be the same in every process."""
    parts = (_compiler_digest(), _external_tools(), *key_parts)
    path = cache_folder() / f"{hashlib.sha256(ascii(parts).encode()).hexdigest()}.entry"
    payload = _read(path)
    if payload is None:
        with compiling, _sole_maker(path), without_collecting():
            payload = _read(path)
            if payload is None:
                payload = make()
                _write(path, payload)
    return payload


def _header(path: Path, payload: bytes) -> bytes:
    return MAGIC + hashlib.sha256(path.stem.encode() + payload).digest()


def _read(path: Path) -> bytes | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    payload = data[len(MAGIC) + 32 :]
    return payload if data.startswith(_header(path, payload)) else None


def _write(path: Path, payload: bytes) -> None:
    with suppress(OSError):
        with replacing(path) as file:
            file.write(_header(path, payload) + payload)
        _trim(path.parent)


def _trim(folder: Path) -> None:
    files = [(entry.stat(), entry.path) for entry in os.scandir(folder) if _OUR_FILES.fullmatch(entry.name)]
    excess = sum(status.st_size for status, _ in files) - MAX_BYTES
    for status, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
        if excess <= 0:
            break
        os.unlink(path)
        excess -= status.st_size


@contextmanager
def _sole_maker(path: Path) -> Iterator[None]:
    """Let one process make an entry while the others wait. This only saves work: writes are atomic."""
    lock = path.with_suffix(".lock")

    def remove() -> None:
        with suppress(OSError):
            lock.unlink()

    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = stack.enter_context(open(lock, "ab"))
            stack.callback(remove)
            deadline = time.monotonic() + PATIENCE
            while time.monotonic() < deadline and _read(path) is None:
                try:
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except (BlockingIOError, PermissionError):
                    time.sleep(0.05)
        yield


@cache
def _compiler_digest() -> str:
    """A hash of the compiler's own files, the shipped headers, and the versions of clang and LLVM."""
    digest = hashlib.sha256()
    files = [os.path.join(INCLUDE, name) for name in os.listdir(INCLUDE) if name.endswith((".h", ".hpp"))]
    for layer in _COMPILER:
        for folder, folders, names in os.walk(PACKAGE / layer):
            folders[:] = [name for name in folders if name != "__pycache__"]
            files += [os.path.join(folder, name) for name in names if not name.startswith(".")]
    for name in sorted(files):
        with open(name, "rb") as file:
            digest.update(os.path.basename(name).encode() + b"\0" + file.read() + b"\0")
    return f"{digest.hexdigest()} {_version('llvmlite')} {_version('ziglang')} {_libc_version()}"


def _version(package: str) -> str:
    """Told from the installed files: importlib.metadata alone would take a warm start's whole budget."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return ""
    site = os.path.dirname(os.path.dirname(spec.origin))
    records = sorted(name for name in os.listdir(site) if name.startswith(package + "-"))
    return " ".join(records) or _stamp(spec.origin)


def _libc_version() -> str:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (OSError, ValueError):
        return ""


def _stamp(path: str) -> str:
    status = os.stat(path)
    return f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}"


def _external_tools() -> list[str]:
    parts = [os.environ.get(name, "") for name in _SEARCH_PATHS]
    if clang := os.environ.get("LIBDESCRIPTOR_CLANG", "").strip():
        import shutil

        found = shutil.which(clang) or shutil.which(clang.split()[0])
        parts += [clang, _stamp(found) if found else ""]
    return parts
