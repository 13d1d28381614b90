"""Times the gradients of a parallel hydrodynamics stencil and docking score, and those through BLAS.

Each gradient is checked against finite differences. Use an idle machine with two cores or more.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common.report import machine
from benchmarks.parallel.run import PROGRAMS, WORKERS, run


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.parallel", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=PROGRAMS, default=list(PROGRAMS), help="just these programs"
    )
    parser.add_argument("--workers", nargs="+", choices=WORKERS, default=WORKERS, help="just these rows")
    parser.add_argument("--rounds", type=int, default=15, help="the timings in each of five passes")
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        run(options, Path(folder))


if __name__ == "__main__":
    main()
