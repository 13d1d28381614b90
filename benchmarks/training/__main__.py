"""Times training on forces and the fused potential, fits silicon, tunes UNEP-v1, and judges each target.

The timings use one thread, and the fit all. Use an idle machine.
"""

import os
from pathlib import Path

from benchmarks.common import sections

SECTIONS = {
    "step": "speed.step",
    "fused": "speed.fused",
    "fit": "silicon.fit",
    "physics": "silicon.physics",
    "tune": "tuning.tune",
}


def main() -> None:
    parser = sections.parser_for(__package__, __doc__, SECTIONS)
    parser.add_argument("--data", type=Path, help="the folder of mlearn_Si_train.xyz and mlearn_Si_test.xyz")
    parser.add_argument(
        "--model", type=Path, default=Path("si.npz"), help="`fit` writes it, `physics` reads it"
    )
    options = parser.parse_args()
    options.environment = dict(os.environ)
    sections.run(__package__, SECTIONS, options)


if __name__ == "__main__":
    main()
