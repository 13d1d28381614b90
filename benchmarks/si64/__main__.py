"""Times Stillinger-Weber forces on silicon, and gives a verdict on each speed target.

Diamond silicon is rattled by 0.05 Å, atoms move between calls, and lists have a 0.3 Å skin. Forces
are checked to agree before anything is timed. Use an idle machine.
"""

import argparse
import importlib
import os
from pathlib import Path

from benchmarks.common.peers import use_one_thread
from benchmarks.common.report import IMAGES, machine, print_verdicts

# Imported on demand, as NumPy must see the thread counts first.
SECTIONS = {
    "codes": ("codes", "measure"),
    "md": ("dynamics", "hot"),
    "user": ("user_kernel", "measure"),
    "threads": ("scaling", "threads"),
    "million": ("scaling", "million"),
    "start": ("startup", "measure"),
    "nve": ("dynamics", "conservation"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.si64", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, help="run just these sections")
    parser.add_argument(
        "--cells", nargs="+", type=int, default=[2, 8], metavar="N", help="sizes for `codes`: 8 N³ atoms each"
    )
    parser.add_argument(
        "--no-frameworks",
        dest="frameworks",
        action="store_false",
        help="leave out PyTorch, JAX, Enzyme and OpenKIM, on which no verdict depends",
    )
    parser.add_argument("--chart", type=Path, help="where to draw; a full run draws docs/images/si64.png")
    options = parser.parse_args()
    if options.chart is None and options.only is None and options.frameworks:
        options.chart = IMAGES / "si64.png"

    use_one_thread()
    print(machine())
    if (load := os.getloadavg()[0]) > 1:
        print(f"The load average is {load:.1f}: on a busy machine, long calls and threads come out too slow.")
    targets = []
    for section in options.only or SECTIONS:
        module, function = SECTIONS[section]
        targets += getattr(importlib.import_module(f"{__package__}.{module}"), function)(options)
    if targets:
        print_verdicts("Targets", targets)


if __name__ == "__main__":
    main()
