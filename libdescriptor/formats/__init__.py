"""LAMMPS's potential files, read into plain arrays."""
