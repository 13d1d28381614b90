"""Behler's atom-centred symmetry functions."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from libdescriptor._parameters import Parameters, named_values, unknown_name
from libdescriptor.compiler.abi import KernelSource
from libdescriptor.descriptors import arguments, tables
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.descriptors.symmetry_presets import PRESETS
from libdescriptor.errors import InputError

# The numbers in a row of each block, in the kernel's order.
FIELDS: dict[str, tuple[str, ...]] = {
    "g1": (),
    "g2": ("eta", "Rs"),
    "g3": ("kappa",),
    "g4": ("zeta", "lambda", "eta"),
    "g5": ("zeta", "lambda", "eta"),
}
_RADIAL, _ANGULAR = ("g1", "g2", "g3"), ("g4", "g5")

# The innermost loop is unrolled up to this many exponentials and powers, and this many columns.
_MOST_UNROLLED_FACTORS, _MOST_UNROLLED_ROWS = 24, 128

# For the Gaussians and the angular factors of g4 and g5: the row whose factor each row uses.
Sharing = dict[tuple[str, str], list[int]]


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
        parameters: dict[str, object] = {
            f"{name}.{field}": [row[field] for row in blocks[name]]
            for name in sorted(blocks)
            for field in FIELDS[name]
        }
        self._sharing = _sharing(parameters)
        self._sources: dict[bool, KernelSource] = {}
        parameters["cutoff"] = arguments.pair_cutoffs(cutoff, len(symbols))
        count = len(self._channels)
        width = count * self._count(_RADIAL) + count * (count + 1) // 2 * self._count(_ANGULAR)
        super().__init__(symbols, width, parameters, options)

    def _count(self, blocks: Iterable[str]) -> int:
        return sum(self._rows.get(name, 0) for name in blocks)

    def _adopt(self, parameters: Parameters) -> None:
        super()._adopt(parameters)
        # The first pattern serves while it holds, and the unshared kernel otherwise. So whatever `set` is
        # given, there are two sources at most.
        now = _sharing(parameters)
        self._shares = all(
            now[key][i] == now[key][j] for key in now for i, j in enumerate(self._sharing[key])
        )

    def _source(self, parameter_derivatives: bool) -> KernelSource:
        shared = self._shares and not parameter_derivatives
        if shared not in self._sources:
            sharing = {key: rows if shared else list(range(len(rows))) for key, rows in self._sharing.items()}
            self._sources[shared] = self._shipped_source("symmetry_functions", self._tables(sharing))
        return self._sources[shared]

    def _tables(self, sharing: Sharing) -> str:
        separate = len(self._channels) > 1
        factors = sum(len(set(rows)) for rows in sharing.values())
        text = (
            tables.constants(
                CHANNELS=len(self._channels), PAIR_CUTOFFS=np.ndim(self._parameters["cutoff"]) > 0
            )
            + tables.constants(RADIAL_BLOCK=self._count(_RADIAL), ANGULAR_BLOCK=self._count(_ANGULAR))
            + tables.array("int", "SPECIES_ORDER", self._channels)
            + tables.unroll_small(
                factors <= _MOST_UNROLLED_FACTORS and self._count(_ANGULAR) <= _MOST_UNROLLED_ROWS
            )
        )
        for name in FIELDS:
            order = [block for block in self._rows if not separate or (block in _RADIAL) == (name in _RADIAL)]
            first = self._count(order[: order.index(name)]) if name in order else 0
            body = tables.constants(ROWS=self._rows.get(name, 0), FIRST_COLUMN=first)
            for factor in ("GAUSSIAN", "ANGULAR"):
                if (name, factor) in sharing:
                    distinct, which = np.unique(sharing[name, factor], return_inverse=True)
                    body += tables.constants(**{f"{factor}S": len(distinct)})
                    body += tables.array("int", f"ROW_OF_{factor}", distinct.tolist())
                    body += tables.array("int", factor, which.tolist())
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
        try:
            return arguments | {"functions": dict(arguments["functions"])}
        except KeyError:
            raise InputError("the functions are missing") from None
        except (TypeError, ValueError):  # A preset's name, or something that the constructor refuses.
            return arguments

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


def _sharing(values: Mapping[str, Any]) -> Sharing:
    def first_equal(keys: Iterable[Hashable]) -> list[int]:
        seen: dict[Hashable, int] = {}
        return [seen.setdefault(key, i) for i, key in enumerate(keys)]

    sharing = {}
    for name in _ANGULAR:
        if f"{name}.eta" in values:
            angles = zip(values[f"{name}.zeta"], values[f"{name}.lambda"], strict=True)
            sharing[name, "GAUSSIAN"] = first_equal(values[f"{name}.eta"])
            sharing[name, "ANGULAR"] = first_equal(angles)
    return sharing
