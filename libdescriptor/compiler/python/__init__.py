"""Kernels written in Python, translated to C++. Start with `kernels.py`; docs/compiler.md has the tour."""
