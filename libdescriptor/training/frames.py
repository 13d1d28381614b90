"""Structures with the energies, forces and stresses that files or calculators give them, by any name."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.stress import voigt_6_to_full_3x3_stress

from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.support.arrays import Floats
from libdescriptor.support.parameters import real_array, unknown_name
from libdescriptor.training.frame_weights import FrameWeights, StatedWeights
from libdescriptor.training.names import (
    OPTIONS,
    OTHER_UNIT,
    QUANTITIES,
    Ask,
    Names,
    Table,
    is_label,
    plain,
    spelt,
)
from libdescriptor.training.sources import Entry, Sources, entries

_UNIT_KEY = re.compile(r"(?:(energy|force|stress|virial|length|distance)s?_?)?units?")
_NO_LABELS = re.compile(
    r"positions|momenta|vel(o|ocity|ocities)?|(initial_)?magmoms?|move_mask|time|temperature|max_uncertainty"
)


class Frame(NamedTuple):
    """A label that is absent, or weighs nothing, is None."""

    atoms: Atoms
    energy: float | None
    forces: Floats | None
    stress: Floats | None  # (3, 3), with ASE's sign.
    origin: str  # Its file and number, for messages.
    weights: FrameWeights = FrameWeights()
    names: tuple[tuple[str, str], ...] = ()  # Each quantity or "weights", and the name that it came from.
    source: str = ""  # Its file.
    config_type: str = ""
    leeway: tuple[float, float] = (0.0, 0.0)  # An energy up to so far below and above this one is no error.


def read_labelled(
    sources: Sources,
    keys: Mapping[str, str | None],
    ask: Ask | None = None,
    *,
    usual: Mapping[str, str | None] | None = None,
    format: str | None = None,
    noun: str = "the structures",
) -> tuple[list[Frame], dict[str, str | None]]:
    """The frames that weigh anything, and `keys` with the user's answers: the `usual` of further frames.

    `sources` is a file, an `Atoms`, or a list of either. Files are read as if they were joined, and messages
    call the `Atoms` by `noun`. `keys` has the names, joined by commas, that the user gave for some of
    `OPTIONS`, and None leaves one out. `usual` is alike, but its names need not occur. A frame may lack any
    of its labels, but not all of them.
    """
    found = list(entries(sources, format, noun))
    reader = _Reader(found, keys, usual or {}, ask)
    frames = [reader.frame(number) for number in range(len(found))]
    if not (frames := [frame for frame in frames if any(getattr(frame, x) is not None for x in QUANTITIES)]):
        raise FileFormatError(
            f"{title(found)}: every frame has the weight 0, or only labels that are left out"
        )
    return _normalised(frames), reader.settled()


def title(frames: Sequence[Frame | Entry]) -> str:
    """Where they come from, for messages."""
    names = list(dict.fromkeys(frame.source for frame in frames))
    return " + ".join(names) if len(names) < 4 else f"{names[0]} + {len(names) - 1} more files"


class _Reader:
    def __init__(
        self,
        found: Sequence[Entry],
        keys: Mapping[str, str | None],
        usual: Mapping[str, str | None],
        ask: Ask | None,
    ) -> None:
        self._entries, self._path, self._ask = found, title(found), ask
        tables = [entry.table for entry in found]
        self._all = list(dict.fromkeys(name for table in tables for name in table))
        given = {**usual, **keys}
        self._left_out = {kind for kind, key in given.items() if key is None}
        self._keys = {kind: self._listed(kind, given.get(kind), kind in keys) for kind in OPTIONS}
        self._virials = {name.lower() for name in self._keys["virial"]}
        self._stresses = {name.lower() for name in self._keys["stress"]} - self._virials
        self._keys["stress"] += self._keys.pop("virial")

        self._weights, self._tables = [], []
        for number, table in enumerate(tables):
            with self._about(number):
                stated = {} if "weight" in self._left_out else table
                self._weights.append(weights := StatedWeights(stated, *self._keys["weight"][:1]))
            # Zeros that stand in for a stress must not hide a virial that counts, nor the reverse.
            void = [kind for kind in ("stress", "virial") if weights.of(kind) == 0]
            self._tables.append({x: value for x, value in table.items() if _tensor(x) not in void})
        self._names = {x: Names(x, self._tables) for x in QUANTITIES if x not in self._left_out}
        self._chosen = {x: names.choose(self._keys[x], self._which) for x, names in self._names.items()}
        for name in dict.fromkeys(self._chosen.get("stress", ())):
            if name is not None:
                self._settle_tensor(name)
        self._absent = {quantity for quantity, chosen in self._chosen.items() if not any(chosen)}

    def settled(self) -> dict[str, str | None]:
        keys = self._keys | {
            "stress": [*self._keys["stress"], *self._stresses],
            "virial": sorted(self._virials),
        }
        return {kind: ",".join(names) for kind, names in keys.items() if names} | dict.fromkeys(
            self._left_out
        )

    def frame(self, number: int) -> Frame:
        entry, table, stated = self._entries[number], self._tables[number], self._weights[number]
        atoms = entry.atoms
        names = {quantity: name for quantity, chosen in self._chosen.items() if (name := chosen[number])}
        is_virial = names.get("stress", "").lower() in self._virials
        weights = FrameWeights(*map(stated.of, ("energy", "forces", "virial" if is_virial else "stress")))
        wanted = [x for x in self._names if np.any(getattr(weights, x))]
        if "stress" in wanted and not ("stress" in names and atoms.pbc.any() and atoms.cell.volume > 0):
            wanted.remove("stress")
        names = {quantity: name for quantity, name in names.items() if quantity in wanted}
        self._check_names(wanted, names, entry)

        def numbers(quantity: str, *shapes: tuple[int, ...]) -> Floats:
            name = names[quantity]
            array = real_array(table[name], repr(name))
            if array.shape not in shapes:
                raise InputError(
                    f"{name!r} has shape {array.shape}, but the {quantity} must have {shapes[0]}"
                )
            return array

        energy = forces = stress = None
        with self._about(number):
            if len(atoms) == 0 and "energy" in names:
                raise InputError("it has no atoms")
            _check_stated_units(table, list(names))
            for quantity in wanted:
                if quantity not in names:
                    self._names[quantity].check_absent(number, self._keys[quantity])
            # A frame whose only labels were left out on purpose is dropped.
            is_idle = not {"energy", "forces"} <= set(wanted) and any(map(is_label, table))
            if wanted and not names and len(atoms) and not is_idle:
                raise InputError(f"it has no {' and no '.join(wanted)}. Label it, or give it weight=0")
            if "forces" in names and len(atoms):
                forces = numbers("forces", (len(atoms), 3))
            elif "forces" in wanted and len(atoms) == 1:
                forces = np.zeros((1, 3))  # A lone atom feels none, and files often leave them out.
            if "energy" in names:
                energy = numbers("energy", (), (1,), (1, 1)).item()
            if "stress" in wanted:
                stress = numbers("stress", (6,), (9,), (3, 3), (1, 6), (1, 3, 3))
                stress = (
                    voigt_6_to_full_3x3_stress(stress.ravel()) if stress.size == 6 else stress.reshape(3, 3)
                )
                stress = (stress + stress.T) / (-2 * atoms.cell.volume if is_virial else 2)
        sources = (*names.items(), *(("weights", name) for name in stated.names))
        kind = next((str(x) for name, x in table.items() if plain(name) in ("config_type", "configtype")), "")
        return Frame(atoms, energy, forces, stress, entry.origin, weights, sources, entry.source, kind)

    def _check_names(self, wanted: Sequence[str], names: Mapping[str, str], entry: Entry) -> None:
        for quantity in wanted:
            without = f", or do without: {OPTIONS[quantity]} none"
            if quantity not in names:
                # No frame has it, so it may be there under a name that we don't know.
                if quantity in self._absent and (others := _unknown(quantity, entry)):
                    raise FileFormatError(
                        f"{entry.source} has no {quantity}, only {', '.join(others)}. "
                        f"Name it with {OPTIONS[quantity]}{without}"
                    )
            elif unit := OTHER_UNIT.search(names[quantity]):
                raise FileFormatError(
                    f"{entry.source}: {names[quantity]!r} names the unit {unit[0]!r}, but the {quantity} "
                    f"must be in eV and Å, with ASE's sign. Convert and rename it{without}"
                )

    def _listed(self, kind: str, key: str | None, needed: bool) -> list[str]:
        names = [] if key is None else [key] if spelt(key, self._all) else key.split(",")
        found = [name for name in names if spelt(name, self._all)]
        if needed and names and not found:
            raise FileFormatError(
                f"{self._path}: {unknown_name(names[0], self._all, f'name for the {kind}')}"
            )
        return found

    def _which(self, quantity: str, names: list[str]) -> str:
        if self._ask is None:
            raise InputError(
                f"{self._path}: the {quantity} could be any of {', '.join(names)}. "
                f"Say which with {OPTIONS[quantity]}"
            )
        return self._ask(quantity, names)

    def _settle_tensor(self, name: str) -> None:
        kind = _tensor(name)
        if kind == "either" and name.lower() not in self._virials | self._stresses:
            if self._ask is None:
                raise InputError(
                    f"{self._path}: {name!r} could be a stress, in eV/Å³, or a virial, which is −stress × "
                    f"volume. Say which: {OPTIONS['stress']} {name}, or {OPTIONS['virial']} {name}"
                )
            kind = self._ask(f"meaning of {name}", ["stress", "virial"])
            self._stresses.add(name.lower())
        if kind == "virial":
            self._virials.add(name.lower())

    @contextlib.contextmanager
    def _about(self, number: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise FileFormatError(f"{self._entries[number].origin}: {error}") from None


def _unknown(quantity: str, entry: Entry) -> list[str]:
    """The names of a frame's numbers that have the shape of the energy, or of the forces."""
    if quantity == "forces" and len(entry.atoms) == 1:
        return []
    shape = (len(entry.atoms), 3) if quantity == "forces" else ()
    return [
        name
        for name, value in entry.table.items()
        if isinstance(value, float | np.ndarray) and np.shape(value) == shape
        if not _NO_LABELS.fullmatch(plain(name)) and "weight" not in plain(name)
    ]


def _tensor(name: str) -> str | None:
    kinds = [kind for kind in ("stress", "virial") if kind in plain(name)]
    return "either" if len(kinds) == 2 else next(iter(kinds), None)


def _check_stated_units(table: Table, wanted: Sequence[str]) -> None:
    for name, value in table.items():
        if isinstance(value, str) and (key := _UNIT_KEY.fullmatch(plain(name))) and OTHER_UNIT.search(value):
            quantity = {"force": "forces", "virial": "stress"}.get(key[1], key[1])
            if wanted and (quantity in wanted or quantity not in QUANTITIES):
                raise InputError(f"it says {name}={value:.40}, but all must be in eV and Å: convert it")


def _normalised(frames: Sequence[Frame]) -> list[Frame]:
    """Only ratios of weights matter, and the optimiser's thresholds expect typical ones of 1."""
    typical = float(np.median([heaviest(frame) for frame in frames]))
    return [frame._replace(weights=FrameWeights(*(x / typical for x in frame.weights))) for frame in frames]


def heaviest(frame: Frame) -> float:
    """The largest weight of the labels that it has."""
    return max(float(np.mean(getattr(frame.weights, x))) for x in QUANTITIES if getattr(frame, x) is not None)
