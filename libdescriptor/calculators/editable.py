"""Parameters as the plain dictionary that ASE's users expect, and may edit in place."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np

from libdescriptor.support.parameters import Parameters


class Editable:
    def __init__(self, parameters: Parameters) -> None:
        self.values: dict[str, Any] = {}
        self.show(parameters)

    def show(self, parameters: Parameters, replaced: Container[str] = ()) -> None:
        """Bring `values` up to date. An array that the user may hold stays linked, unless it was replaced."""
        for name, value in parameters.items():
            old = self.values.get(name)
            if isinstance(value, float):
                self.values[name] = value
            elif (
                name in replaced
                or not isinstance(old, np.ndarray)
                or (old.shape, old.dtype) != (value.shape, float)
            ):
                self.values[name] = value.copy()
        self._shown = self._fingerprint()

    def was_edited(self) -> bool:
        return self._fingerprint() != self._shown

    def _fingerprint(self) -> dict[str, object]:
        return {k: v.tobytes() if isinstance(v, np.ndarray) else v for k, v in self.values.items()}
