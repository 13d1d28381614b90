"""Compares a GPU with the CPU, and times it. `python -m benchmarks.gpu --pack` copies this to its folder.

It needs Python 3.12, NumPy, SciPy, llvmlite, CuPy, pybind11 and a C++ compiler, which CXX may name.
All that it writes goes into this folder. Its exit status is 0 only if all that ran has passed.
"""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORK = HERE / "work"
# Without a GPU the tests would skip, and so seem to pass.
_OPEN = """
import sys
from libdescriptor import Error
from libdescriptor.engine.device.opening import open_device
try:
    open_device(sys.argv[1])
except Error as error:
    sys.exit(str(error))
"""


def build_runtime() -> None:
    """As setup.py does, but a node may have no setuptools."""
    library = HERE / "libdescriptor" / "engine" / f"_runtime{sysconfig.get_config_var('EXT_SUFFIX')}"
    if library.exists():
        return
    import pybind11

    print("Building the runtime", flush=True)
    compiler = [*shlex.split(os.environ.get("CXX", "c++")), "-pthread"]
    flags = ["-std=c++17", "-O2", "-fno-math-errno", "-fPIC", "-fvisibility=hidden"]
    flags += [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]

    def compiled(number: int, source: Path) -> Path:
        subprocess.run([*compiler, *flags, "-c", source, "-o", path := WORK / f"{number}.o"], check=True)
        return path

    sources = sorted((HERE / "src").rglob("*.cpp"))
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
        objects = list(pool.map(compiled, range(len(sources)), sources))
    subprocess.run([*compiler, "-shared", *objects, "-o", WORK / library.name], check=True)
    (WORK / library.name).replace(library)


def stand_in_for_zig(real: Path | None) -> None:
    """A package `ziglang`, whose program is replay.py."""
    (folder := WORK / "ziglang").mkdir(parents=True, exist_ok=True)
    if not (folder / "__init__.py").exists():  # Its date is in the keys of the cache.
        (folder / "__init__.py").touch()
    if real and not (folder / "lib").exists():
        (folder / "lib").symlink_to(real / "lib")
    words = [sys.executable, "-I", "-S", HERE / "benchmarks" / "gpu" / "replay.py", HERE, real or ""]
    (folder / "zig").write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    (folder / "zig").chmod(0o755)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help='"cuda", "cuda:1", or "emulated" to try the pack')
    parser.add_argument("--only", choices=("tests", "speed"))
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    stand_in_for_zig(options.record)
    build_runtime()
    (WORK / "tmp").mkdir(exist_ok=True)
    (WORK / "pytest.ini").write_text("[pytest]\nmarkers =\n    slow\n    gpu\n")
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    paths = [*map(str, (HERE, WORK, HERE / "packages")), *filter(None, inherited)]
    environment = {name: value for name, value in os.environ.items() if name != "LIBDESCRIPTOR_CLANG"} | {
        "PYTHONPATH": os.pathsep.join(paths),
        "TMPDIR": str(WORK / "tmp"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "LIBDESCRIPTOR_CACHE": str(WORK / "cache"),
        "LIBDESCRIPTOR_MODELS": str(HERE / "models"),
        "LIBDESCRIPTOR_LAMMPS_POTENTIALS": str(HERE / "models"),
        "LIBDESCRIPTOR_TEST_GPU": options.device,
    }

    def fails(*arguments: object, **more: object) -> bool:
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=HERE, env=environment, **more).returncode != 0

    if fails("-m", "libdescriptor", "info") or fails("-c", _OPEN, options.device):
        return 1
    failed = False
    if options.only != "speed":
        pytest = ["-m", "pytest", "-c", WORK / "pytest.ini", "--rootdir", HERE, "--confcutdir", HERE]
        pytest += ["--import-mode=importlib", "-p", "no:cacheprovider", "--basetemp", WORK / "tests"]
        failed |= fails(*pytest, "-q", "-rfEs", "--tb=short", "-m", "gpu", "tests/engine/device")
    if options.only != "tests":
        failed |= fails("-m", "benchmarks.gpu", "--only", "speed", "--device", options.device)
        if options.record:
            with open(HERE / "registers.txt", "w") as file:
                failed |= fails("-m", "benchmarks.gpu", "--only", "registers", stdout=file)
        print("\nWhere the pack was made:", (HERE / "registers.txt").read_text())
    print("FAILED" if failed else "Passed", "on", options.device)
    return failed


if __name__ == "__main__":
    sys.exit(main())
