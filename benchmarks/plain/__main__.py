"""Time untuned kernels through ASE against LAMMPS's bare inner loop, on one thread.

python -m benchmarks.plain [--only NAME ...] [--quick] [--kernel NAME=FILE ...]
"""

from benchmarks.common.peers import use_one_thread

use_one_thread()

from benchmarks.plain.run import main  # noqa: E402

main()
