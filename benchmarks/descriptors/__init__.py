"""Descriptors and their gradients against DScribe, featomic and LAMMPS."""
