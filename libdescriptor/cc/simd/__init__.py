"""Putting the loops of general programs on SIMD lanes. docs/compiler.md tells how the parts fit."""
