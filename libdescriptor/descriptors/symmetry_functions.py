"""Behler's atom-centred symmetry functions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.descriptors import arguments, storage, tables
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.descriptors.symmetry_presets import PRESETS
from libdescriptor.errors import InputError
from libdescriptor.support.parameters import Parameters, named_values, unknown_name

# The numbers in a row of each block, in the kernel's order.
FIELDS: dict[str, tuple[str, ...]] = {
    "g1": (),
    "g2": ("eta", "Rs"),
    "g3": ("kappa",),
    "g4": ("zeta", "lambda", "eta"),
    "g5": ("zeta", "lambda", "eta"),
}
_RADIAL, _ANGULAR = ("g1", "g2", "g3"), ("g4", "g5")

_LARGEST_WHOLE_ZETA = 64


class SymmetryFunctions(DescriptorBase):
    """Behler's G1 to G5 with a cosine cutoff function.

    `functions` is "set30", "set51", or a dictionary of blocks, whose rows become columns in its order:

        {"g1": None, "g2": [{"eta": 0.1, "Rs": 0.0}], "g3": [{"kappa": 1.0}],
         "g4": [{"zeta": 2, "lambda": -1, "eta": 0.01}], "g5": [...]}

    `cutoff` is a number, or a symmetric matrix in the order of `species`. All species are summed into the
    same columns. With `resolve_species` they come as in DScribe's ACSF: g1 to g3 for each species, then g4
    and g5 for each pair.

    Hyperparameters: g2.eta, g2.Rs and so on, with an entry for each row, and cutoff.
    """

    _KIND = "SymmetryFunctions"

    def __init__(
        self,
        species: Sequence[str],
        cutoff: ArrayLike,
        functions: str | Mapping[str, Any] = "set51",
        *,
        resolve_species: bool = False,
        **options: Any,
    ) -> None:
        symbols = arguments.symbols(species)
        self._resolved = arguments.flag(resolve_species, "resolve_species")
        blocks = _blocks(functions)
        self._rows = {name: len(blocks[name]) for name in (sorted(blocks) if self._resolved else blocks)}
        self._channels = arguments.by_atomic_number(symbols) if self._resolved else [0]
        parameters: dict[str, Any] = {
            f"{name}.{field}": [row[field] for row in blocks[name]]
            for name in sorted(blocks)
            for field in FIELDS[name]
        }
        self._usual = {name: values for name, values in parameters.items() if name.startswith(_ANGULAR)}
        parameters["cutoff"] = arguments.pair_cutoffs(cutoff, len(symbols))
        count = len(self._channels)
        width = count * self._count(_RADIAL) + count * (count + 1) // 2 * self._count(_ANGULAR)
        super().__init__(symbols, width, parameters, options)

    def _count(self, blocks: Iterable[str]) -> int:
        return sum(self._rows.get(name, 0) for name in blocks)

    def _source(self, frozen: Collection[str]) -> KernelSource:
        """Rows can share work only where their numbers are frozen: otherwise each has its own derivative."""
        same, whole = [], []
        for name, values in self._usual.items():
            for start, _ in self._parameters.spans([name] if name in frozen else []):
                for i, x in enumerate(values):
                    if name.endswith(".zeta") and x in range(1, _LARGEST_WHOLE_ZETA + 1):
                        whole.append((start + i, int(x)))
                    elif values.index(x) < i:
                        same.append((start + i, start + values.index(x)))
        source = self._shipped_source("symmetry_functions", self._tables())
        return replace(source, same=tuple(same), whole=tuple(whole))

    def _tables(self) -> str:
        separate = len(self._channels) > 1
        text = (
            tables.constants(
                CHANNELS=len(self._channels), PAIR_CUTOFFS=np.ndim(self._parameters["cutoff"]) > 0
            )
            + tables.constants(RADIAL_BLOCK=self._count(_RADIAL), ANGULAR_BLOCK=self._count(_ANGULAR))
            + tables.array("int", "SPECIES_ORDER", self._channels)
        )
        for name in FIELDS:
            order = [block for block in self._rows if not separate or (block in _RADIAL) == (name in _RADIAL)]
            first = self._count(order[: order.index(name)]) if name in order else 0
            body = tables.constants(ROWS=self._rows.get(name, 0), FIRST_COLUMN=first)
            text += f"struct {name.upper()} {{\n{body}}};\n"
        return text

    def _labels(self) -> list[str]:
        def rows(blocks: Iterable[str]) -> list[str]:
            return [f"{b}[{i}]" if FIELDS[b] else b for b in blocks for i in range(self._rows.get(b, 0))]

        if not self._resolved:
            return rows(self._rows)
        names = [self._species[i] for i in self._channels]
        pairs = [f"{b}-{a}" for i, a in enumerate(names) for b in names[: i + 1]]
        return [f"{row}:{name}" for name in names for row in rows(_RADIAL)] + [
            f"{row}:{pair}" for pair in pairs for row in rows(_ANGULAR)
        ]

    def _arguments(self) -> dict[str, Any]:
        values = self._parameters.plain()
        # A list, since the order matters and tools that rewrite JSON may sort its keys.
        functions = [
            [name, [{field: values[f"{name}.{field}"][i] for field in FIELDS[name]} for i in range(count)]]
            for name, count in self._rows.items()
        ]
        return {
            "species": self.species,
            "cutoff": values["cutoff"],
            "resolve_species": self._resolved,
            "functions": functions,
        }

    @classmethod
    def _restored(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        if "functions" not in arguments:
            raise InputError("the functions are missing")
        if not storage.is_pairs(arguments["functions"]):  # The constructor takes it, or says why not.
            return arguments
        return arguments | {"functions": storage.unrepeated(arguments["functions"])}

    def _check(self, parameters: Parameters) -> None:
        arguments.check_positive(parameters, "g4.zeta", "g5.zeta", or_zero=True)


def _blocks(functions: str | Mapping[str, Any]) -> dict[str, list[dict[str, float]]]:
    """The rows of each block that has any."""
    if isinstance(functions, str):
        if functions not in PRESETS:
            raise unknown_name(functions, PRESETS, "set of functions")
        return PRESETS[functions]
    blocks: dict[str, list[dict[str, float]]] = {}
    for written, rows in named_values(functions, "functions").items():
        name = written.lower()
        if name not in FIELDS:
            raise unknown_name(written, FIELDS, "symmetry function")
        if name in blocks:
            raise InputError(f"functions holds {name} twice")
        if name == "g1" and (rows is None or rows is True or (isinstance(rows, list | tuple) and not rows)):
            rows = [{}]
        rows = [rows] if isinstance(rows, Mapping) else rows
        if not isinstance(rows, list | tuple):
            raise InputError(f"{name} must be a list of dictionaries with the keys {list(FIELDS[name])}")
        blocks[name] = [_row(name, i, row) for i, row in enumerate(rows)]
    if not any(blocks.values()):
        raise InputError("functions must hold at least one symmetry function")
    return {name: rows for name, rows in blocks.items() if rows}


def _row(block: str, index: int, row: object) -> dict[str, float]:
    where, fields = f"{block}[{index}]", FIELDS[block]
    given = named_values(row, where)
    if unknown := given.keys() - set(fields):
        raise unknown_name(min(unknown), fields, f"key of {where}")
    if missing := [field for field in fields if field not in given]:
        raise InputError(f"{where} lacks {', '.join(missing)}")
    return {field: arguments.number(given[field], f"{field} of {where}") for field in fields}
