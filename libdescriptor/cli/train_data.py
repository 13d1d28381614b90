"""The frames that `train` and `evaluate` read, and what the user is asked and told of them."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Sequence

from libdescriptor.errors import InputError
from libdescriptor.training.frames import Frame, read_labelled
from libdescriptor.training.names import OPTIONS, QUANTITIES, Ask

_NAMED = {
    "energy": "the energy, or 'none' to do without; several, joined by commas, are tried in turn",
    "forces": "the forces, or 'none' to do without",
    "stress": "the stress, or 'none' to do without",
    "virial": "the virial, which is -stress times volume",
    "weight": "a frame's weight, or 'none' to ignore all weights",
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", help="ASE's name for the files' format, if its own guess is wrong")
    for label, option in OPTIONS.items():
        parser.add_argument(option, metavar="NAME", help=f"the name in the files of {_NAMED[label]}")


def asker() -> Ask | None:
    """What settles doubts, if there is a terminal."""
    return _ask if sys.stdin is not None and sys.stdin.isatty() else None


def read(
    options: argparse.Namespace, say: Callable[[str], None], ask: Ask | None
) -> tuple[list[Frame], list[Frame]]:
    """Those of `structures`, and of `test`."""
    given = {kind: key for kind in OPTIONS if (key := getattr(options, f"{kind}_key")) is not None}
    keys = {kind: None if key.lower() == "none" else key for kind, key in given.items()}
    if keys.get("virial", "") is None:
        keys.setdefault("stress", None)
    elif "virial" in keys and keys.get("stress", "") is None:
        del keys["stress"]
    frames, settled = read_labelled(options.structures, keys, ask, format=options.format)
    atoms = sum(len(frame.atoms) for frame in frames)
    say(f"Read {len(frames)} frames with {atoms} atoms: {_sources(frames)}")
    for quantity in QUANTITIES:
        lacking = [frame.origin for frame in frames if getattr(frame, quantity) is None]
        if 0 < len(lacking) < len(frames):
            say(f"No {quantity} in {len(lacking)} of the frames. The first is {lacking[0]}")
        elif lacking and quantity != "stress":
            say(f"No {quantity} in any frame")
    if options.test is None:
        return frames, []
    needed = {kind: key for kind, key in keys.items() if kind in ("energy", "forces")}
    test, _ = read_labelled(
        options.test, needed, ask, usual=settled, format=options.format, noun="the test set"
    )
    return frames, test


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
