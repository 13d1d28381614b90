"""Exported models in an unmodified LAMMPS, and what a billion atoms would cost."""
