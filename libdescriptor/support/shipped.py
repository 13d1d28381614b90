"""Where the package's C++ sources are."""

from __future__ import annotations

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def _shipped(name: str) -> Path:
    """A folder that a wheel holds inside the package, and a checkout beside it."""
    return PACKAGE / name if (PACKAGE / name).is_dir() else PACKAGE.parent / name


POTENTIALS = _shipped("potentials")
INCLUDE = POTENTIALS / "include"  # The headers that any kernel may include.
RUNTIME = _shipped("src")
