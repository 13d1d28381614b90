"""What the benchmarks share: timing, reports, peers, LAMMPS and C++ builds. The tests use it too."""
