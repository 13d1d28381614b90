"""Time whole simulations: dynamics, relaxation and third-order force constants, each beside its peer."""

from pathlib import Path

from benchmarks.common import sections
from benchmarks.common.report import IMAGES

SECTIONS = {
    "silicon": "dynamics.silicon",
    "copper": "dynamics.copper",
    "threads": "dynamics.threads",
    "heat-flux": "dynamics.heat_flux",
    "relaxation": "statics.relaxation",
    "third-order": "statics.third_order",
}

parser = sections.parser_for(__package__, __doc__, SECTIONS)
parser.add_argument(
    "--cells", nargs="+", type=int, default=[2, 4, 8, 16], help="along a side, of 8 atoms each"
)
parser.add_argument("--chart", type=Path, default=IMAGES / "simulations.png")
sections.run(__package__, SECTIONS, parser.parse_args())
