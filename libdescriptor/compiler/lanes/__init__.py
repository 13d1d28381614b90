"""Widening across SIMD lanes, and the maths that widens with it."""
