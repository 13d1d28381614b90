"""Atom-steps a second on a GPU, and the registers and spills of its kernels, which need none.

python -m benchmarks.gpu [--only speed registers] [--device cuda:1] [--atoms N]
python -m benchmarks.gpu --pack DIR
"""

from pathlib import Path

from benchmarks.common import sections

SECTIONS = {"speed": "run.speed", "registers": "run.registers"}

parser = sections.parser_for("benchmarks.gpu", __doc__, SECTIONS)
parser.add_argument("--device", default="cuda", help='"cuda", "cuda:1", or "emulated" to try the program')
parser.add_argument("--atoms", type=int, help="about so many: a million, or 500 on the emulator")
parser.add_argument("--arch", default="sm_90", help="that of the registers and spills")
parser.add_argument("--pack", type=Path, metavar="DIR", help="fill a new folder for a node with no network")
options = parser.parse_args()
if options.pack:
    from benchmarks.gpu.pack import pack

    pack(options.pack)
else:
    sections.run("benchmarks.gpu", SECTIONS, options)
