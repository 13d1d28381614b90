"""Tersoff, EAM, SNAP and two-species potentials against LAMMPS, and the cost of second derivatives."""
