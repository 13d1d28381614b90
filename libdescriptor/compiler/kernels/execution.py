"""Where a kernel runs, and in what precision. Light to import: a warm start needs no LLVM."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from libdescriptor.errors import InputError
from libdescriptor.support.parameters import unknown_name

EXECUTION_OPTIONS = ("device", "precision")
_DEVICES, _PRECISIONS = ("cpu", "cuda", "emulated"), ("double", "mixed")


@dataclass(frozen=True)
class Execution:
    """The options `device` and `precision` of a calculator or a descriptor, checked."""

    device: str = "cpu"
    precision: str = "double"

    def __post_init__(self) -> None:
        if not isinstance(self.precision, str) or self.precision not in _PRECISIONS:
            raise unknown_name(self.precision, _PRECISIONS, "precision")
        if not isinstance(self.device, str) or not re.fullmatch(r"cpu|emulated|cuda(:[0-9]+)?", self.device):
            raise unknown_name(self.device, _DEVICES, "device")

    @property
    def is_on_device(self) -> bool:
        return self.device != "cpu"

    @property
    def is_mixed(self) -> bool:
        return self.precision == "mixed"

    def chosen(self) -> dict[str, str]:
        """The options that aren't at their defaults. Only those are stored."""
        return {name: value for name, value in asdict(self).items() if value != getattr(Execution, name)}

    def require_double(self, purpose: str) -> None:
        if self.is_mixed:
            raise InputError(f'{purpose} needs precision="double": first call set(precision="double")')


DEFAULT = Execution()


def shared_by(executions: Iterable[Execution]) -> Execution:
    """That of a sum: each option as any part has chosen it."""
    options: dict[str, str] = {}
    for execution in executions:
        for name, value in execution.chosen().items():
            if options.setdefault(name, value) != value:
                raise InputError(f"a sum has one {name}, but its parts have {options[name]!r} and {value!r}")
    return Execution(**options)
