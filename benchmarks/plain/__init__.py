"""Kernels written straight from their papers, with no tuning, against LAMMPS's hand-written styles."""
