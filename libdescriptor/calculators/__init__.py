"""ASE calculators, and the readers of their files."""
