"""Times `compute` plus `vjp` against peers, and gives a verdict on each speed target.

One thread, on 512 rattled silicon atoms, neighbour search included. Use an idle machine.
"""

import argparse
import importlib
from pathlib import Path

from benchmarks.common.peers import use_one_thread
from benchmarks.common.report import IMAGES, machine, print_verdicts

# Imported on demand, as NumPy must see the thread counts first.
SECTIONS = {"speed": ("speed", "measure"), "compile": ("fresh", "compiling"), "memory": ("fresh", "memory")}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.descriptors", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, help="run just these sections")
    parser.add_argument(
        "--chart", type=Path, help="where to draw; a full run draws docs/images/descriptors.png"
    )
    options = parser.parse_args()
    if options.chart is None and options.only is None:
        options.chart = IMAGES / "descriptors.png"

    use_one_thread()
    print(machine())
    targets = []
    for section in options.only or SECTIONS:
        module, function = SECTIONS[section]
        targets += getattr(importlib.import_module(f"{__package__}.{module}"), function)(options)
    if targets:
        print_verdicts("Targets", targets)


if __name__ == "__main__":
    main()
