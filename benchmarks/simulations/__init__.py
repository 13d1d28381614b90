"""Whole simulations against LAMMPS, ASE and phono3py."""
