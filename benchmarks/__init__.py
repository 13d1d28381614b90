"""Benchmarks against other codes. Run each from the checkout's root: `python -m benchmarks.si64`."""
