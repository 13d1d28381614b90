"""The potential that LAMMPS commands define, as a calculator."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from ase.data import atomic_numbers

from libdescriptor.calculators.base import OPTIONS, ModelCalculator
from libdescriptor.calculators.coulomb_styles import DampedCoulomb, LongCoulomb
from libdescriptor.calculators.file_styles import FileStyle, calculator_of
from libdescriptor.calculators.hybrid import Hybrid, Share
from libdescriptor.calculators.pair_styles import ZBL, PairFormula, PairStyle, PairTable
from libdescriptor.errors import InputError
from libdescriptor.formats import file_styles
from libdescriptor.formats import pair_coefficients as coefficients
from libdescriptor.formats.commands import Typed
from libdescriptor.formats.pair_coefficients import Symbols
from libdescriptor.formats.pair_styles import FORMULA_STYLES, Part
from libdescriptor.formats.script import MAX_TYPES, Script, read_script
from libdescriptor.formats.script_writer import Listing, write_script, written_species
from libdescriptor.formats.text import KCAL_PER_MOL, TextFile
from libdescriptor.support.parameters import unknown_name
from libdescriptor.support.species import checked_symbols

_LEAST_ACCURACY = 1e-6


def from_lammps(
    commands: str | Iterable[str], species: Sequence[str] | None = None, **options: Any
) -> ModelCalculator:
    """The potential of some LAMMPS commands, or of a whole input: a list of lines, or one string.

    `species` is each atom type's element. It may be left out where a `pair_coeff` names them all.
    The options are `threads`, `skin`, `max_neighbors`, `device` and `precision`.
    """
    lines = (
        [commands]
        if isinstance(commands, str)
        else list(commands)
        if isinstance(commands, Iterable)
        else [None]
    )
    if not all(isinstance(line, str) for line in lines):
        raise InputError(
            f"commands must be a string or a list of them, not {commands!r:.80}. For a file, use load"
        )
    return _calculator(Typed("\n".join(str(line).rstrip("\r\n") for line in lines)), species, options)


def from_script(
    path: str | os.PathLike[str], species: Sequence[str] | None = None, **options: Any
) -> ModelCalculator:
    """The same for a file of commands."""
    return _calculator(TextFile(path, "script"), species, options)


class Styles(Hybrid):
    """Several pair styles, or one with charges. A part's parameters start with its position, as in "1.D0"."""

    def __init__(
        self, types: Sequence[str], shares: Sequence[Share], styles: Sequence[Any], **options: Any
    ) -> None:
        super().__init__(list(dict.fromkeys(types)), shares, **options)
        self._types, self._file_styles = list(types), list(styles)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the current parameters as LAMMPS commands in metal units, with their files beside them."""

        def listing(position: int, stem: str) -> Listing:
            part: Any = self.terms[position]
            style, (scale, pairs) = self._file_styles[position], self._settings["portions"][position]
            whole = style.listing(part, self._types, stem) if style else part.listing(stem)
            rows = {pair: row for pair, row in whole.rows.items() if pairs is None or pair in pairs}
            return whole._replace(rows=rows, scale=whole.scale * scale)

        order = sorted(range(len(self.terms)), key=lambda k: getattr(self._file_styles[k], "order", math.inf))
        write_script(path, self._types, [partial(listing, position) for position in order])


def _calculator(file: TextFile, species: Sequence[str] | None, options: Mapping[str, Any]) -> ModelCalculator:
    for name in options.keys() - set(OPTIONS):
        raise unknown_name(name, OPTIONS, "option")
    species = written_species(file) if species is None else species
    given = None if species is None else _checked_types(species)
    script = read_script(file, len(given) if given else None)
    types = given or _named_types(script)
    shares, styles = list[Share](), list[Any]()
    for part in (part for part in script.parts if part.pairs):
        pairs = list(coefficients.by_element(part, types, lambda _: True))
        if part.name in file_styles.NAMES:
            files = file_styles.files_of(part, types, script.units)
            with (part.last or part.style).reading():
                shares.append(Share(calculator_of(files), part.scale * files.scale, pairs))
            styles.append(FileStyle(files.style, part.order, files.labels, files.controls))
        else:
            shares += _pair_shares(script, part, types, pairs)
            styles += [None] * (len(shares) - len(styles))
    shares += _long_range(script, types)
    if not shares:
        nothing = dict.fromkeys(("epsilon", "sigma", "cutoff"), np.zeros((len(set(types)),) * 2))
        return PairFormula(types, "lj/cut", nothing, False, **options)
    (first, scale, acting), *others = shares
    known = {symbol for symbol, _ in acting or ()}
    is_whole = len(acting or ()) == len(known) ** 2 and (known == set(types) or not script.is_hybrid)
    if others or scale != 1 or not (isinstance(first, PairStyle) or (any(styles) and is_whole)):
        return Styles(types, shares, [*styles, None], **options)
    if options:
        first.set(**options)
    return first


def _checked_types(species: Any) -> list[str]:
    """Several types may be of one element."""
    if isinstance(species, str | set | frozenset | Mapping) or not isinstance(species, Iterable):
        return checked_symbols(None if isinstance(species, Mapping) else species, "species")
    types = [symbol for x in species for symbol in checked_symbols([x], "species")]
    if not 1 <= len(types) <= MAX_TYPES:
        raise InputError(f"species must give an element for each of 1 to {MAX_TYPES} atom types")
    return types


def _named_types(script: Script) -> list[str]:
    names = [{name for name, i in script.labels.items() if i == k + 1} for k in range(script.types)]
    for part in script.parts:
        if part.name in file_styles.NAMES:
            for k, label in file_styles.labels_of(part).items():
                names[k].add(label)
    symbols = [sorted(found & atomic_numbers.keys()) for found in names]
    for k, found in enumerate(symbols):
        if len(found) != 1:
            raise script.parts[0].style.error(
                f"the script doesn't tell the element of atom type {k + 1}: "
                "give species=[...], with one for each type"
            )
    return [found[0] for found in symbols]


def _pair_shares(script: Script, part: Part, types: list[str], pairs: list[Symbols]) -> Iterator[Share]:
    unit = KCAL_PER_MOL if script.units == "real" else 1.0
    if part.name == "zbl":
        yield Share(ZBL(types, coefficients.zbl_values(part, types)), part.scale, pairs)
    elif part.name == "table":
        yield Share(PairTable(types, coefficients.tables(part, types, unit)), part.scale, pairs)
    elif part.name in FORMULA_STYLES:
        formula, law = FORMULA_STYLES[part.name]
        values, cutoffs = coefficients.formula_values(part, types, unit), coefficients.global_cutoffs(part)
        if part.tail and formula not in ("", "morse"):
            raise part.tail.error(
                "pair_modify tail yes is not supported: it adds an energy that goes by the volume"
            )
        if formula:
            yield Share(PairFormula(types, formula, values, part.shift), part.scale, pairs)
        if law == "dsf":
            species = list(dict.fromkeys(types))
            damped = DampedCoulomb(
                species, _charges(script, types), cutoffs.alpha, cutoffs.coulomb, part.scale, pairs
            )
            yield Share(damped, part.scale, pairs) if damped.named() else Share(damped)


def _long_range(script: Script, types: list[str]) -> Iterator[Share]:
    """LAMMPS's kspace style takes every charge whole, so the near parts must add up to that too."""
    parts = [part for part in script.parts if part.name.endswith("coul/long") and part.pairs]
    if not parts:
        return
    charges, apart = _charges(script, types), set()
    for i, j in itertools.combinations_with_replacement(range(len(types)), 2):
        a, b = pair = types[i], types[j]
        weight = math.fsum(part.scale for part in parts if (i, j) in part.pairs)
        if math.isclose(weight, 1, rel_tol=1e-12) or 0 in (charges.get(a), charges.get(b)):
            continue
        if weight or {a, b} <= charges.keys():
            raise parts[0].style.error(
                f"coul/long counts {weight:g} times between the charges of atom types {i + 1} {j + 1}, but "
                "its long-range part counts once: that is not supported"
            )
        apart.add(pair)
    accuracy, reach = (
        min(script.accuracy or 1, _LEAST_ACCURACY),
        coefficients.global_cutoffs(parts[0]).coulomb,
    )
    yield Share(LongCoulomb(list(dict.fromkeys(types)), charges, accuracy, reach, apart))


def _charges(script: Script, types: list[str]) -> dict[str, float]:
    for k, symbol in enumerate(types):
        if script.charges.get(k) != script.charges.get(first := types.index(symbol)):
            raise script.parts[0].style.error(
                f"atom types {first + 1} and {k + 1} are both {symbol}, but have different charges: "
                "leave out their set commands, and use atoms.set_initial_charges"
            )
    return {types[k]: charge for k, charge in sorted(script.charges.items())}
