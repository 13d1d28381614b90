"""The frames that `libdescriptor train` reads, and what the user is asked and told of them."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Sequence

from libdescriptor.errors import InputError
from libdescriptor.training.frames import Frame, read_labelled
from libdescriptor.training.names import OPTIONS, QUANTITIES


def read(options: argparse.Namespace, say: Callable[[str], None]) -> tuple[list[Frame], list[Frame]]:
    """Those of the training file, and of the test file."""
    given = {kind: key for kind in OPTIONS if (key := getattr(options, f"{kind}_key")) is not None}
    keys = {kind: None if key.lower() == "none" and kind != "energy" else key for kind, key in given.items()}
    if keys.get("virial", "") is None:
        keys.setdefault("stress", None)
    elif "virial" in keys and keys.get("stress", "") is None:
        del keys["stress"]
    ask = _ask if sys.stdin is not None and sys.stdin.isatty() else None
    frames, settled = read_labelled(options.structures, keys, ask, format=options.format)
    atoms = sum(len(frame.atoms) for frame in frames)
    say(f"Read {len(frames)} frames with {atoms} atoms: {_sources(frames)}")
    if 0 < len(lacking := [frame.origin for frame in frames if frame.stress is None]) < len(frames):
        say(f"No stress is fitted in {len(lacking)} frames. The first is {lacking[0]}")
    if options.test is None:
        return frames, []
    needed = {kind: key for kind, key in keys.items() if kind in ("energy", "forces")}
    return frames, read_labelled(options.test, needed, ask, usual=settled, format=options.format)[0]


def _sources(frames: Sequence[Frame]) -> str:
    parts = []
    for kind in (*QUANTITIES, "weights"):
        counts = Counter(name for frame in frames for each, name in frame.names if each == kind)
        names = [repr(name) + f" ({count} frames)" * (len(counts) > 1) for name, count in counts.items()]
        if names:
            parts.append(f"{kind} from {' and '.join(names)}")
    return ", ".join(parts)


def _ask(doubt: str, candidates: list[str]) -> str:
    listed = ", ".join(f"{number}: {name}" for number, name in enumerate(candidates, 1))
    choices = {str(number): name for number, name in enumerate(candidates, 1)} | {x: x for x in candidates}
    try:
        while (answer := input(f"Which is the {doubt} ({listed})? ").strip()) not in choices:
            pass
    except EOFError:
        raise InputError(f"say which is the {doubt}: --help lists the options for that") from None
    return choices[answer]
