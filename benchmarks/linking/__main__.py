"""Times the link of a program that differentiates one of Eigen's solvers, each in a fresh process."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common.report import Target, machine, print_verdicts

# The title, the expression and the size.
SOLVES = {
    "small": ("LU, 3 x 3 in a MatrixXd", "a.partialPivLu().solve(b)", "3"),
    "lu": ("LU of any size", "a.partialPivLu().solve(b)", "size"),
    "cholesky": ("Cholesky of any size", "a.llt().solve(b)", "size"),
    "qr": ("QR of any size", "a.householderQr().solve(b)", "size"),
    "eigen": ("Eigenvalues of any size", "SelfAdjointEigenSolver<MatrixXd>(a).eigenvalues()", "size"),
}


def _seconds(*arguments: str | Path) -> float:
    """The processor's time for one command."""
    before = os.times()
    subprocess.run([sys.executable, "-m", "libdescriptor", "cc", *arguments], check=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def _measure(title: str, solve: str, size: str) -> Target:
    with tempfile.TemporaryDirectory() as folder:
        source, compiled, program = (
            Path(__file__).with_name("solve.cpp"),
            f"{folder}/solve.o",
            f"{folder}/solve",
        )
        _seconds(
            "-O2", "-I/usr/include/eigen3", f"-DSOLVE={solve}", f"-DSIZE={size}", "-c", source, "-o", compiled
        )
        seconds = _seconds(compiled, "-o", program)
        if subprocess.run([program, "100"]).returncode:
            raise SystemExit(f"{title}: the gradient is wrong")
    return Target(title, seconds, 15, 10, " s")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.linking", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SOLVES, default=list(SOLVES), help="just these solvers")
    chosen = parser.parse_args().only
    if not os.path.isdir("/usr/include/eigen3"):
        raise SystemExit("this needs Eigen: run `apt install libeigen3-dev`")
    print(machine())
    print_verdicts("Time to link", [_measure(*SOLVES[name]) for name in chosen])


if __name__ == "__main__":
    main()
