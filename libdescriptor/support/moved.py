"""The modules that pickles of earlier releases name, and where their contents are now."""

from __future__ import annotations

import importlib
import importlib.machinery
from collections.abc import Sequence
from types import ModuleType

MOVED = {
    "_output": "support.output",
    "_parameters": "support.parameters",
    "kernel": "engine.kernel",
    "learning": "bindings",
    "learning.atomistic": "bindings.atomistic",
    "learning.operators": "bindings.operators",
}
_PREFIX = "libdescriptor."


class MovedModules:
    """Gives each old name a module that hands out what its successor holds."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not name.startswith(_PREFIX) or name.removeprefix(_PREFIX) not in MOVED:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        successor = importlib.import_module(_PREFIX + MOVED[module.__name__.removeprefix(_PREFIX)])
        vars(module).update((name, value) for name, value in vars(successor).items() if name[:2] != "__")
