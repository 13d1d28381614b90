"""How much a frame's labels count in a fit, where its file says so."""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple

import numpy as np

from libdescriptor.errors import InputError
from libdescriptor.support.parameters import real_array
from libdescriptor.training.names import OPTIONS, Table, plain, spelt

# What a weight is of, by the rest of its name. "molecular_weight" and "dipole_weight" are none of ours.
_KINDS = {
    "frame": "",
    "energy": "e|energy|energies|freeenergy",
    "forces": "f|forces?",
    "stress": "s|stress(es)?",
    "virial": "v|virials?",
}
_FILLERS = re.compile(r"config(uration)?|frame|structure|sample|loss|train(ing)?|fit|ref|dft|(per)?atom")


class FrameWeights(NamedTuple):
    """Factors on a frame's terms in the loss. That of the forces may be a column, (N, 1)."""

    energy: float = 1.0
    forces: Any = 1.0
    stress: float = 1.0


class StatedWeights:
    """The weights in a frame. `key` names that of the whole frame, which multiplies the others."""

    def __init__(self, table: Table, key: str | None = None) -> None:
        self.names: list[str] = []
        self._values: dict[str, Any] = {}
        self._has = {
            kind for kind in ("stress", "virial") for x in table if kind in plain(x) and not _kind(x)
        }
        chosen = key and spelt(key, table)
        for name, value in table.items():
            kind = "frame" if name == chosen else _kind(name)
            if kind is None or (kind == "frame" and chosen and name != chosen) or value is True:
                continue  # A word of a remark arrives as a key with the value True.
            weight = real_array(value, repr(name))
            if kind in ("frame", "forces") and weight.size == len(table["numbers"]) > 1:
                kind, weight = "atoms", weight.reshape(-1, 1)
            elif weight.size == 1:
                weight = weight.reshape(())
            else:
                raise InputError(f"the weight {name!r} must be one number, but has shape {weight.shape}")
            if (weight < 0).any():
                raise InputError(f"the weight {name!r} must not be negative, but is {weight.min():g}")
            if not np.array_equal(self._values.setdefault(kind, weight), weight):
                first = next(x for x in self.names if _kind(x) == _kind(name))
                fix = f"say which counts with {OPTIONS['weight']}" if kind == "frame" else "remove one"
                raise InputError(f"the weights {first!r} and {name!r} differ: {fix}")
            self.names.append(name)

    def of(self, kind: str) -> Any:
        """That of "energy", "forces", "stress" or "virial"."""
        values, other = self._values, {"stress": "virial", "virial": "stress"}.get(kind)
        if other and kind not in values and other not in self._has:
            kind = other
        weight = float(values.get("frame", 1.0) * values.get(kind, 1.0))
        return weight * values["atoms"] if kind == "forces" and "atoms" in values else weight


@functools.lru_cache(maxsize=1024)
def _kind(name: str) -> str | None:
    rest, count = re.subn(r"weights?|^w_", "", plain(name))
    rest = _FILLERS.sub("", rest.replace("_", ""))
    kinds = [kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, rest)]
    return kinds[0] if count == 1 and kinds else None
