"""Times `compute` plus `vjp` against peers, and gives a verdict on each speed target.

One thread, on 512 rattled silicon atoms, neighbour search included. Use an idle machine.
"""

from pathlib import Path

from benchmarks.common import sections
from benchmarks.common.report import IMAGES

SECTIONS = {"speed": "speed.measure", "compile": "fresh.compiling", "memory": "fresh.memory"}


def main() -> None:
    parser = sections.parser_for(__package__, __doc__, SECTIONS)
    parser.add_argument(
        "--chart", type=Path, help="where to draw; a full run draws docs/images/descriptors.png"
    )
    options = parser.parse_args()
    if options.chart is None and options.only is None:
        options.chart = IMAGES / "descriptors.png"
    sections.run(__package__, SECTIONS, options)


if __name__ == "__main__":
    main()
