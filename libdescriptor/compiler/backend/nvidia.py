"""NVIDIA's two tools: libdevice, which stands in for libm, and the assembler ptxas. Neither needs a GPU."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from libdescriptor.errors import CompileError, MissingDependencyError
from libdescriptor.support.scratch import scratch_folder

INSTALL = 'run `pip install ".[cuda]"` in your clone'


class Assembled(NamedTuple):
    cubin: bytes
    report: str  # What ptxas says of each kernel.

    def most(self, what: str) -> int:
        """The largest figure that the report gives before these words, such as "registers"."""
        return max(map(int, re.findall(rf"(\d+) (?:bytes )?{what}", self.report)), default=0)


def find(name: str) -> Path | None:
    """A file of the CUDA toolkit: in NVIDIA's wheel, or else in an installed toolkit."""
    roots = [Path(folder or ".", "nvidia", "cuda_nvcc") for folder in sys.path]
    roots += [Path(os.environ[x]) for x in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(x)]
    roots += [Path(found).resolve().parents[1] for found in [shutil.which("ptxas")] if found]
    return next((root / name for root in (*roots, Path("/usr/local/cuda")) if (root / name).is_file()), None)


def libdevice() -> bytes:
    if (path := find("nvvm/libdevice/libdevice.10.bc")) is None:
        raise MissingDependencyError(f"NVIDIA's library of mathematics, libdevice, is missing: {INSTALL}")
    return path.read_bytes()


def ptxas() -> Path | None:
    return find("bin/ptxas")


def assemble(ptx: str, arch: str) -> Assembled | None:
    """None where there is no ptxas, or it is older than the architecture."""
    if (program := ptxas()) is None:
        return None
    with scratch_folder(4 * len(ptx)) as folder:
        (folder / "in.ptx").write_text(ptx)
        command = [str(program), "-v", f"-arch={arch}", "-o", "out.cubin", "in.ptx"]
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise MissingDependencyError(f"cannot run {program} ({error.strerror}): {INSTALL}") from None
        if done.returncode and "is not defined for option 'gpu-name'" in done.stderr:
            return None
        if done.returncode:
            raise CompileError(f"ptxas failed:\n{done.stderr.strip()}")
        return Assembled((folder / "out.cubin").read_bytes(), done.stderr)
