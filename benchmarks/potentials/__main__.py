"""Time the built-in potentials through ASE against LAMMPS's bare inner loop, on one thread.

python -m benchmarks.potentials [--only NAME ...] [--chart FILE]
"""

from benchmarks.common.peers import use_one_thread

use_one_thread()

from benchmarks.potentials.run import main  # noqa: E402

main()
