"""Times training on forces and the fused potential, fits the public data sets, and tunes UNEP-v1.

The timings use one thread, and the fits all. Use an idle machine.
"""

import os
from pathlib import Path

from benchmarks.common import sections

SECTIONS = {
    "step": "speed.step",
    "fused": "speed.fused",
    "silicon": "fits.silicon",
    "molybdenum": "fits.molybdenum",
    "alloy": "fits.alloy",
    "speed": "silicon.speed",
    "physics": "silicon.physics",
    "cluster": "extrapolation.cluster",
    "solvent": "extrapolation.solvent",
    "elements": "extrapolation.elements",
    "tune": "tuning.tune",
}


def main() -> None:
    parser = sections.parser_for(__package__, __doc__, SECTIONS)
    parser.add_argument("--data", type=Path, help="the folder of mlearn_Si_train.xyz and the other data sets")
    parser.add_argument(
        "--models", type=Path, default=Path("models"), help="where fitted models are kept, and found again"
    )
    options = parser.parse_args()
    options.environment = dict(os.environ)
    sections.run(__package__, SECTIONS, options)


if __name__ == "__main__":
    main()
