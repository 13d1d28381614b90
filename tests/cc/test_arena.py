"""The tapes' memory, in a program that a million calls and many threads must leave as it was."""

import platform
from pathlib import Path

import pytest


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="counts bytes with mallinfo")
def test_nothing_leaks_and_threads_are_apart(shop):
    output = shop.output("-O2 -pthread -w", Path(__file__).with_name("arena_user.c"))
    assert output == "wrong 0, leaked by calls 0, leaked by threads 0\n"
