"""OpenMP in general programs. docs/compiler.md tells how the parts fit."""
