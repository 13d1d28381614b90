"""What the compiler made of a kernel, in words."""

from __future__ import annotations

import os
from collections import Counter, defaultdict

from libdescriptor.compiler.autodiff.tape import Decision
from libdescriptor.compiler.backend.target import Target

_HEADINGS = {
    "fused": "Loops fused with their derivative, which need no tape",
    "replayed": "Loops run again in the reverse sweep, one iteration at a time",
    "stored": "The tape stores, per iteration",
    "recomputed": "Recomputed in the reverse sweep",
}


def explain(
    name: str,
    target: Target,
    width: int,
    obstacle: str | None,
    decisions: list[Decision] | None,
    notes: list[str],
) -> str:
    """`decisions` is None where there is no reverse sweep."""
    lines = [f"Kernel: {name}", f"Lane width: {width} (target {target.name})"]
    if target.is_device:
        lines[1] = "On a device: a thread for each atom"
    elif obstacle:
        lines.append(f"Not widened: {obstacle}")
    elif width == 1:
        lines.append("Not widened: width 1 was asked for")
    lines += notes
    for how, heading in _HEADINGS.items() if decisions is not None else ():
        places: defaultdict[tuple[str, int], Counter[str]] = defaultdict(Counter)
        for what, _, where in (d for d in decisions or () if d.how == how):
            places[(os.path.basename(where.file), where.line) if where else (name, 0)][what] += 1
        lines.append(f"{heading}:" + ("" if places else " none"))
        for (file, line), counts in sorted(places.items()):
            items = ", ".join(what if n == 1 else f"{what} x{n}" for what, n in counts.items())
            lines.append(f"  {file}:{line}: {items}")
    return "\n".join(lines)
