"""LAMMPS's pair styles that are functions of one distance. `from_lammps` makes them."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.engine.terms import Term
from libdescriptor.errors import InputError
from libdescriptor.formats.pair_coefficients import COEFFICIENTS, Symbols
from libdescriptor.formats.pair_table import Table, table_text
from libdescriptor.formats.script_writer import Listing, write_script
from libdescriptor.support.arrays import Floats
from libdescriptor.support.output import checked_path, replacing


class PairStyle(ModelCalculator):
    """`types` is each atom type's element. Parameters are symmetric (S, S) arrays, or numbers where S is 1."""

    def __init__(
        self, types: Sequence[str], values: Mapping[str, Any], settings: Mapping[str, Any], **options: Any
    ) -> None:
        single = {
            name: value.item() if np.shape(value) == (1, 1) else value for name, value in values.items()
        }
        ties = [name for name, value in single.items() if np.ndim(value) == 2]
        super().__init__(
            list(dict.fromkeys(types)), single, {"types": list(types), "ties": ties, **settings}, **options
        )

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the current parameters as LAMMPS commands in metal units, with the same atom types."""
        write_script(path, self._settings["types"], [self.listing])

    def listing(self, stem: str) -> Listing:
        """For the rest of the package: its commands. The names of its files start with `stem`."""
        raise NotImplementedError

    def _rows(self, *names: str) -> dict[Symbols, list[float]]:
        count = len(self._species)
        columns = np.array([np.broadcast_to(self.named()[name], (count, count)) for name in names])
        pairs = itertools.product(enumerate(self._species), repeat=2)
        return {(a, b): columns[:, i, j].tolist() for (i, a), (j, b) in pairs}


class PairFormula(PairStyle):
    """`lj/cut`, `morse`, `buck` or `born`. The parameters are the style's coefficients, and `cutoff`."""

    def __init__(
        self, types: Sequence[str], style: str, values: Mapping[str, Floats], shift: bool, **options: Any
    ) -> None:
        super().__init__(types, values, {"style": style, "shift": shift}, **options)

    def listing(self, stem: str) -> Listing:
        style = self._settings["style"]
        rows = self._rows(*COEFFICIENTS[style], "cutoff")
        longest = max(row[-1] for row in rows.values()) or 1.0
        return Listing(style, [longest], rows, shift=self._settings["shift"])

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        macros = {
            self._settings["style"].removesuffix("/cut").upper(): 1,
            "SHIFT": int(self._settings["shift"]),
        }
        return [self._shipped_term("classical/pair_formulas.cpp", values, macros=macros, kind="pair")]


class ZBL(PairStyle):
    """The parameters are the radii `inner` and `outer`, and the nuclear charges `Z_i` and `Z_j` of each pair."""

    def __init__(self, types: Sequence[str], values: Mapping[str, Any], **options: Any) -> None:
        count = len(values["Z_i"])
        pairs = [((a, b), (b, a)) for a, b in np.ndindex(count, count)] if count > 1 else [((), ())]
        super().__init__(types, values, {"ties": [[("Z_i", i), ("Z_j", j)] for i, j in pairs]}, **options)

    def listing(self, stem: str) -> Listing:
        rows = {pair: row for pair, row in self._rows("Z_i", "Z_j").items() if min(row) > 0}
        return Listing("zbl", [self.named()["inner"], self.named()["outer"]], rows)

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        return [self._shipped_term("classical/zbl.cpp", values, kind="pair")]


class PairTable(PairStyle):
    """The cubic splines through tables. The parameters are each pair's energies, as "W-He", and `cutoff`."""

    def __init__(
        self, types: Sequence[str], tables: Mapping[Symbols, tuple[Table, float]], **options: Any
    ) -> None:
        species = list(dict.fromkeys(types))
        used = {
            pair: tables[pair][0]
            for pair in itertools.combinations_with_replacement(species, 2)
            if pair in tables
        }
        values = {"-".join(pair): table.energy for pair, table in used.items()}
        values["cutoff"] = np.array(
            [[tables[a, b][1] if (a, b) in tables else 0.0 for b in species] for a in species]
        )
        grids = {pair: (table.r.tolist(), (-table.force[[0, -1]]).tolist()) for pair, table in used.items()}
        super().__init__(types, values, {"grids": grids}, **options)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write LAMMPS commands and a file of tables beside them, or only that if `path` ends in `.table`."""
        if checked_path(path).suffix != ".table":
            return super().write(path)
        with replacing(path) as file:
            file.write(self._text().encode())

    def listing(self, stem: str) -> Listing:
        name, cutoffs = f"{stem}.table", self._rows("cutoff")
        rows: dict[Symbols, list[Any]] = {}
        for (a, b), (r, _) in self._settings["grids"].items():
            if 0 < cutoffs[a, b][0] <= r[0]:
                raise InputError(f"the cutoff of {a}-{b} lies below its table")
            if cutoffs[a, b][0]:
                rows[a, b] = rows[b, a] = [name, f"{a}-{b}", *cutoffs[a, b]]
        # LAMMPS tabulates again, evenly in r², so it needs more points than the file has.
        points = max(10_000, *(4 * len(r) for r, _ in self._settings["grids"].values()))
        return Listing("table", ["spline", points], rows, files={name: self._text()})

    def _text(self) -> str:
        from scipy.interpolate import CubicSpline

        tables = {}
        for pair, (r, slopes) in self._settings["grids"].items():
            energy = self.named()[name := "-".join(pair)]
            spline = CubicSpline(r, energy, bc_type=[(1, slope) for slope in slopes])
            tables[name] = Table(np.array(r), energy, -spline(r, 1))
        return table_text(tables)

    def _knot_spacing(self) -> float:
        return max(float(np.median(np.diff(r))) for r, _ in self._settings["grids"].values())

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        knots, tables, table_of = list[float](), list[float](), np.full((len(self._species),) * 2, -1.0)
        for index, (pair, (r, slopes)) in enumerate(self._settings["grids"].items()):
            a, b = map(self._species.index, pair)
            table_of[a, b] = table_of[b, a] = index
            tables += [len(knots), len(r), *slopes]
            knots += r
        macros = {"KNOTS": len(knots), "TABLES": len(self._settings["grids"])}
        constants = (*knots, *table_of.ravel().tolist(), *tables)
        return [
            self._shipped_term(
                "classical/pair_table.cpp", values, macros=macros, constants=constants, kind="pair"
            )
        ]
