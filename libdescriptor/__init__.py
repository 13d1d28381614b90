"""Exact derivatives of value-only C++."""
