"""`libdescriptor info`: what a bug report needs."""

from __future__ import annotations

import argparse
import contextlib
import importlib.metadata
import os
import platform
import re
from pathlib import Path

import libdescriptor
from libdescriptor.cli import COMMANDS
from libdescriptor.compiler.backend import nvidia
from libdescriptor.compiler.backend.target import host_target
from libdescriptor.compiler.cache import cache_folder
from libdescriptor.engine.device.cuda import count_gpus, describe_gpu
from libdescriptor.engine.neighbors import thread_count
from libdescriptor.errors import Error


def main(arguments: list[str]) -> int:
    argparse.ArgumentParser(prog="libdescriptor info", description=COMMANDS["info"]).parse_args(arguments)
    target = host_target()
    rows = {
        "libdescriptor": f"{libdescriptor.__version__} in {Path(libdescriptor.__file__).parent}",
        "Python": platform.python_version(),
        **{name: _version(name) for name in ("numpy", "scipy", "ase", "llvmlite", "ziglang")},
        "LLVM": _llvm(),
        "CPU": _processor(),
        "target": target.name,
        "lane width": f"{target.width} doubles",
        "threads": thread_count(None),
        **_devices(),
        "cache": _cache(),
        **{name: value for name, value in sorted(os.environ.items()) if name.startswith("LIBDESCRIPTOR_")},
    }
    for name, value in rows.items():
        print(f"{name:<14} {value}")
    return 0


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _llvm() -> str:
    try:
        from llvmlite.binding import llvm_version_info
    except (ImportError, OSError) as error:
        return f"not available: {error}"
    return ".".join(map(str, llvm_version_info))


def _processor() -> str:
    with contextlib.suppress(OSError):
        if model := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return f"{model[1]} ({platform.machine()})"
    return platform.machine()


def _devices() -> dict[str, str]:
    try:
        gpus = {f"cuda:{index}": describe_gpu(index) for index in range(count_gpus())}
        rows = gpus
    except (Error, RuntimeError) as error:
        gpus, rows = {}, {"cuda": "none: " + " ".join(str(error).split())}
    ptxas = str(nvidia.ptxas() or "not installed")
    return {"devices": ", ".join(["cpu", "emulated", *gpus]), **rows, "ptxas": ptxas}


def _cache() -> str:
    folder = cache_folder()
    sizes = []
    with contextlib.suppress(OSError):
        sizes = [entry.stat().st_size for entry in folder.glob("*.entry")]
    return f"{folder} ({len(sizes)} entries, {sum(sizes) / 2**20:.1f} MiB)"
