"""Stillinger-Weber forces on silicon, against hand-written code, other AD tools and LAMMPS."""
