"""The file from which an interrupted fit goes on."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.formats import model_file
from libdescriptor.support.arrays import Floats
from libdescriptor.training.frames import Frame
from libdescriptor.training.names import QUANTITIES


class Fit(Protocol):
    """An `Ensemble` or a `Tuning`."""

    state: dict[str, Floats]

    @property
    def epoch(self) -> int: ...
    @property
    def summary(self) -> str: ...
    def advance(self, pause: Callable[[], bool]) -> None: ...


class Checkpoint:
    """`identity` is plain data by name: whatever has to be the same for a stored state to be this fit's."""

    def __init__(self, path: Path, frames: Sequence[Frame], identity: Mapping[str, Any]) -> None:
        self.path = path
        self._identity = json.loads(json.dumps({"training data": _digest(frames), **identity}))

    def save(self, fit: Fit) -> None:
        model_file.write(self.path, model_file.CHECKPOINT, self._identity, fit.state)

    def restore(self, fit: Fit) -> None:
        hint = "Pass --restart to discard it"
        try:
            identity, state = model_file.read(self.path, model_file.CHECKPOINT)
        except FileFormatError as error:
            raise FileFormatError(f"{error}. {hint}") from None
        if changed := [name for name, value in self._identity.items() if identity.get(name) != value]:
            raise InputError(
                f"{self.path} is from an unfinished run that differs in its {', '.join(changed)}. "
                f"{hint}, or repeat that run's options to resume it"
            )
        for name, array in fit.state.items():
            if name not in state or (state[name].shape, state[name].dtype) != (array.shape, array.dtype):
                raise FileFormatError(f"{self.path}: its array {name!r} is missing or damaged. {hint}")
            array[...] = state[name]


def _digest(frames: Sequence[Frame]) -> str:
    digest = hashlib.sha256()
    for frame in frames:
        atoms, labels = frame.atoms, [getattr(frame, name) for name in QUANTITIES]
        stated = [x for x, label in zip(frame.weights, labels, strict=True) if label is not None]
        if any(np.any(weight != 1) for weight in stated):
            labels += stated
        for part in (atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, *labels):
            digest.update(b"-" if part is None else np.asarray(part, "<f8").tobytes())
    return digest.hexdigest()
