"""Times Stillinger-Weber forces on silicon, and gives a verdict on each speed target.

Diamond silicon is rattled by 0.05 Å, atoms move between calls, and lists have a 0.3 Å skin. Forces
are checked to agree before anything is timed. Use an idle machine.
"""

from pathlib import Path

from benchmarks.common import sections
from benchmarks.common.report import IMAGES

SECTIONS = {
    "codes": "codes.measure",
    "md": "dynamics.hot",
    "user": "user_kernel.measure",
    "checks": "checks.measure",
    "sums": "sums.measure",
    "threads": "scaling.threads",
    "million": "scaling.million",
    "start": "startup.measure",
    "nve": "dynamics.conservation",
}


def main() -> None:
    parser = sections.parser_for(__package__, __doc__, SECTIONS)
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
    sections.run(__package__, SECTIONS, options)


if __name__ == "__main__":
    main()
