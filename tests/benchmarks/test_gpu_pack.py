"""What was compiled while a pack was made can be compiled again elsewhere, with no clang."""

import os
import shutil
import subprocess
import sys

import pytest

from benchmarks.common.worker import ROOT
from benchmarks.gpu import node
from libdescriptor.compiler.frontend.clang import zig_folder

PROGRAM = """
import sys
import libdescriptor as ld
from ase import Atoms
calc = ld.Potential(sys.argv[1], 3.0, ["Si"], {"a": 2.0}, device="emulated")
print(calc.get_forces(Atoms("Si2", [[0, 0, 0], [0, 0, 2]]))[0, 2])
"""
# The library's headers put their own paths into strings.
KERNEL = """#include <vector>
extern "C" double energy(int n, const double* r, const int*, int, const double* p) {
    std::vector<double> heights;
    for (int j = 0; j < n; ++j) heights.push_back(r[3 * j + 2]);
    return n ? p[0] * heights[0] * heights[0] : 0;
}"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_clang_is_replayed_in_another_folder(tmp_path, monkeypatch):
    def run(pack, real, kernel):
        monkeypatch.setattr(node, "HERE", pack)
        monkeypatch.setattr(node, "WORK", work := pack / "work")
        node.stand_in_for_zig(real)
        (work / "own.cpp").write_text(kernel)
        own = {"PYTHONPATH": f"{work}{os.pathsep}{ROOT}", "LIBDESCRIPTOR_CACHE": str(work / "cache")}
        command = [sys.executable, "-c", PROGRAM, work / "own.cpp"]
        return subprocess.run(command, env=os.environ | own, capture_output=True, text=True)

    shutil.copytree(ROOT / "benchmarks" / "gpu", tmp_path / "made" / "benchmarks" / "gpu")
    assert run(tmp_path / "made", zig_folder(), KERNEL).stdout == "16.0\n"
    shutil.rmtree(tmp_path / "made" / "work")
    moved = (tmp_path / "made").rename(tmp_path / "on a node")
    assert run(moved, None, KERNEL).stdout == "16.0\n"
    assert "there is no clang here" in run(moved, None, KERNEL.replace(": 0", ": 1")).stderr
