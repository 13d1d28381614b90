import hashlib
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from libdescriptor.compiler import cache
from libdescriptor.compiler.cache import cached_bytes, cached_text
from libdescriptor.support.shipped import PACKAGE


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBDESCRIPTOR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_made_once_for_each_key(folder):
    assert cached_text(["a", 1], lambda: "é\r\n") == cached_text(["a", 1], lambda: "again") == "é\r\n"
    assert cached_text(["a1"], lambda: "") == cached_text(["a1"], lambda: "again") == ""
    assert [path.suffix for path in folder.iterdir()] == [".entry"] * 2


def test_the_stored_format(folder):
    cached_bytes(["key"], lambda: b"payload")
    (path,) = folder.iterdir()
    checksum = hashlib.sha256(path.stem.encode() + b"payload").digest()
    assert path.read_bytes() == b"libdescriptor cache 1\n" + checksum + b"payload"


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?", lambda x: x[:30]]
)
def test_a_corrupt_entry_is_rebuilt(folder, damage):
    cached_text(["key"], lambda: "first")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [cached_text(["key"], lambda x=x: x) for x in ("second", "third")] == ["second", "second"]


def test_an_unusable_folder_costs_time_only(folder):
    folder.write_text("a file in the way")
    assert [cached_text(["key"], lambda x=x: x) for x in "ab"] == ["a", "b"]


def test_a_failure_leaves_nothing(folder):
    with pytest.raises(FileNotFoundError):
        cached_bytes(["key"], (folder / "absent").read_bytes)
    assert not list(folder.iterdir())


def test_another_clang_is_another_key(tmp_path, monkeypatch):
    clang = tmp_path / "clang"
    clang.touch(0o755)
    cached_text(["key"], lambda: "bundled")
    monkeypatch.setenv("LIBDESCRIPTOR_CLANG", str(clang))
    assert cached_text(["key"], lambda: "old") == "old"
    clang.write_text("upgraded")
    assert cached_text(["key"], lambda: "new") == "new"


def test_the_compiler_and_shipped_headers_are_in_the_key(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "PACKAGE", tmp_path)
    monkeypatch.setattr(cache, "INCLUDE", tmp_path)
    (tmp_path / "compiler/lanes/maths").mkdir(parents=True)
    digests = set()
    for text in "ab":
        for name in ("kernel.hpp", "compiler/lanes/maths/powers.py"):
            (tmp_path / name).write_text(text)
            digests.add(cache._compiler_digest.__wrapped__())
    assert len(digests) == 4


def test_old_entries_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    cached_bytes([0], lambda: bytes(1000))
    (folder / "notes.txt").write_bytes(bytes(5000))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    for key in (1, 2):
        cached_bytes([key], lambda: bytes(1000))
    assert [len(cached_bytes([key], bytes)) for key in (0, 1, 2)] == [0, 1000, 1000]
    assert (folder / "notes.txt").exists()


def test_threads_make_an_entry_once():
    def make():
        time.sleep(0.02)
        return str(threading.get_ident())

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: cached_text(["key"], make), range(8)))) == 1


CROWD = """
import os, threading, time
from libdescriptor.compiler.cache import cached_text

def make():
    time.sleep(0.2)
    return str(os.getpid())

started = threading.Event()
threading.Thread(target=cached_text, args=(["busy"], lambda: started.set() or make())).start()
started.wait()
for _ in range(64):
    if not os.fork():
        os.write(1, cached_text(["key"], make).encode() + b" ")
        os._exit(0)
for _ in range(64):
    os.wait()
"""


def test_64_processes_forked_during_a_compile_share_one_entry(folder):
    done = subprocess.run([sys.executable, "-c", CROWD], capture_output=True, cwd=PACKAGE.parent, timeout=100)
    answers = done.stdout.split()
    assert (len(answers), len(set(answers))) == (64, 1), done.stderr
    assert len(list(folder.glob("*.entry"))) == 2
