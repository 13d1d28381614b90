"""Times the gradients of three ADBench objectives and of a Brusselator, and gives verdicts.

Each gradient is checked against finite differences and real Enzyme before it is timed. Use an idle machine.
"""

import argparse
from pathlib import Path

from benchmarks.common.peers import use_one_thread
from benchmarks.common.report import machine


def main() -> None:
    use_one_thread()
    from benchmarks.adbench.problems import MAKERS
    from benchmarks.adbench.run import run

    parser = argparse.ArgumentParser(prog="python -m benchmarks.adbench", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=MAKERS, default=list(MAKERS), help="just these objectives"
    )
    parser.add_argument("--no-enzyme", dest="enzyme", action="store_false", help="leave out real Enzyme")
    parser.add_argument(
        "--quick", action="store_true", help="leave out the build time, and differentiating before optimising"
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the sources and libraries here")
    options = parser.parse_args()
    print(machine())
    run(options)


if __name__ == "__main__":
    main()
