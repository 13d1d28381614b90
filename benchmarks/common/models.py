"""Published models, which are other people's files and so lie outside the project."""

from __future__ import annotations

import os
from pathlib import Path

from benchmarks.common.peers import Missing
from benchmarks.common.worker import ROOT


def published(name: str = "") -> Path:
    """One of the files that docs/benchmarks.md lists, or their folder, which LIBDESCRIPTOR_MODELS names."""
    path = Path(os.environ.get("LIBDESCRIPTOR_MODELS", ROOT.parent / "shared" / "models")) / name
    if not path.exists():
        raise Missing(str(path), "fetch it as docs/benchmarks.md says, and set LIBDESCRIPTOR_MODELS")
    return path
