"""Times training on forces and the fused potential, fits silicon, and gives a verdict on each target.

The timings use one thread, and the fit all. Use an idle machine.
"""

import argparse
import importlib
import os
from pathlib import Path

from benchmarks.common.peers import optional, use_one_thread
from benchmarks.common.report import machine, print_verdicts

# Imported on demand, as NumPy must see the thread counts first.
SECTIONS = {
    "step": ("speed", "step"),
    "fused": ("speed", "fused"),
    "fit": ("silicon", "fit"),
    "physics": ("silicon", "physics"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, help="run just these sections")
    parser.add_argument("--data", type=Path, help="the folder of mlearn_Si_train.xyz and mlearn_Si_test.xyz")
    parser.add_argument(
        "--model", type=Path, default=Path("si.npz"), help="`fit` writes it, `physics` reads it"
    )
    options = parser.parse_args()
    options.environment = dict(os.environ)

    use_one_thread()
    print(machine())
    targets = []
    for section in options.only or SECTIONS:
        module, function = SECTIONS[section]
        with optional():
            targets += getattr(importlib.import_module(f"{__package__}.{module}"), function)(options)
    if targets:
        print_verdicts("Targets", targets)


if __name__ == "__main__":
    main()
