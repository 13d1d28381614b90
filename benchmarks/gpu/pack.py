"""Fills a folder with all that node.py needs."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from benchmarks.common.lammps import potential_file
from benchmarks.common.models import published
from benchmarks.common.peers import optional
from benchmarks.common.worker import ROOT
from libdescriptor.compiler.frontend.clang import zig_folder
from libdescriptor.engine import _runtime

_OURS = ("libdescriptor", "potentials", "src", "tests", "benchmarks")
# These work without their compiled parts.
_PACKAGES = "ase charset-normalizer pyyaml threadpoolctl tqdm typing-extensions mpmath"
_PACKAGES += " pytest iniconfig packaging pluggy pygments"
_LAMMPS_FILES = ("Si.sw", "Si.tersoff", "Si_Zuo_JPCA2020.snapcoeff", "Si_Zuo_JPCA2020.snapparam")
_LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"
_MOST_BYTES = 40e6


def pack(folder: Path) -> None:
    """It runs the tests and the benchmark there on the emulator, to learn what they ask of clang."""
    if folder.exists() and any(folder.iterdir()):
        raise SystemExit(f"{folder} is not empty")
    if any(folder.resolve().is_relative_to(ROOT / name) for name in _OURS):
        raise SystemExit(f"{folder} would hold a copy of itself: choose one outside the sources")
    fill(folder)
    engine = folder / "libdescriptor" / "engine"
    runtime = Path(shutil.copy(_runtime.__file__, engine))  # The node builds its own.
    command = [sys.executable, folder / "run.py", "--device", "emulated", "--record", zig_folder()]
    if subprocess.run(command, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}).returncode:
        raise SystemExit(f"the run on the emulator failed, so {folder} is incomplete")
    runtime.unlink()
    shutil.rmtree(folder / "work")
    if (size := sum(x.stat().st_size for x in folder.rglob("*") if x.is_file())) > _MOST_BYTES:
        raise SystemExit(f"{folder} has {size / 1e6:.0f} MB, which is too much")
    print(f"\nCopy {folder} ({size / 1e6:.0f} MB) to the node. There, run: python {folder.name}/run.py")


def fill(folder: Path) -> None:
    for name in _OURS:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    shutil.copy(ROOT / "LICENSE", folder)
    shutil.copy(Path(__file__).with_name("node.py"), folder / "run.py")
    try:
        for name in _PACKAGES.split():
            _copy_package(name, folder / "packages", lambda path: path.parts[:2] != ("ase", "test"))
        nvcc = "nvidia-cuda-nvcc-cu12"  # Its ptxas is too large. The driver has an assembler too.
        _copy_package(nvcc, folder / "packages", lambda path: path.match(_LIBDEVICE) or _is_record(path))
    except metadata.PackageNotFoundError as error:
        raise SystemExit(f"{error}: pip install '.[test,cuda]'") from None
    (folder / "models").mkdir()
    for find, name in [(published, "UNEP-v1_nep.txt"), *((potential_file, x) for x in _LAMMPS_FILES)]:
        with optional():
            shutil.copyfile(find(name), folder / "models" / name)


def _is_record(path: Path) -> bool:
    """Its licence is among those."""
    return path.parts[0].endswith(".dist-info")


def _copy_package(name: str, folder: Path, is_wanted: Callable[[Path], bool]) -> None:
    package = metadata.distribution(name)
    for file in map(Path, package.files or ()):
        if ".." not in file.parts and file.suffix not in (".so", ".pyc") and is_wanted(file):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(str(package.locate_file(file)), folder / file)
