"""The numbers that a fit may change: the entries that the user named, less ties, with their bounds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.csgraph
from ase import Atoms
from ase.data import atomic_numbers
from numpy.typing import NDArray

from libdescriptor.engine.model import Model
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats
from libdescriptor.support.parameters import Parameters, named_values, unknown_name
from libdescriptor.training.file_rules import FileRules

_INDEXED = re.compile(r"(.+?)\s*\[(.*)\]")


def positions_of(named: Parameters, text: object) -> NDArray[np.intp]:
    """Where a parameter is in `flat`, in its shape. `text` may end in an index, as "beta[0, 1:]" does."""
    if not isinstance(text, str):
        raise InputError(f"a parameter's name must be a string, not {text!r:.80}")
    match = None if text in named else _INDEXED.fullmatch(text)
    if (name := match[1] if match else text) not in named:
        raise unknown_name(name, named)
    whole = np.arange(*named.spans([name])[0]).reshape(np.shape(named[name]))
    if match is None:
        return whole
    try:
        parts = [word.split(":") for word in match[2].split(",")]
        index = (
            slice(*(int(x) if x.strip() else None for x in y)) if len(y) > 1 else int(y[0]) for y in parts
        )
        if np.size(found := whole[tuple(index)]):
            return np.asarray(found)
    except (IndexError, TypeError, ValueError):
        pass
    what = f"has shape {whole.shape}, and takes integers and slices" if whole.ndim else "is one number"
    raise InputError(f"{text!r:.80} picks nothing: {name} {what}")


class Unknowns:
    """A vector x from `low` to `high`. `directions` has a column for each: what it moves of the parameters.

    Tied entries that differ start from their mean, and a number outside its bounds starts from the nearer.
    """

    def __init__(
        self,
        model: Model,
        rules: FileRules,
        names: Iterable[str],
        bounds: Mapping[str, Any] | None,
        structures: Sequence[Atoms],
    ) -> None:
        named = self._named = model.named
        self._rules, size = rules, len(named.flat)
        groups = _groups(named, rules)
        self.picked = {name: positions_of(named, name).ravel() for name in names}
        chosen = np.unique(groups[np.concatenate(list(self.picked.values()))])
        self._members = np.flatnonzero(np.isin(groups, chosen))
        owners = np.searchsorted(chosen, groups[self._members])

        self._low, self._high = self._limits(named_values(bounds, "bounds"))
        low, high = np.full(len(chosen), -np.inf), np.full(len(chosen), np.inf)
        np.maximum.at(low, owners, self._low[self._members])
        np.minimum.at(high, owners, self._high[self._members])
        firsts = self._members[np.unique(owners, return_index=True)[1]]
        for i in np.flatnonzero(low > high):
            raise InputError(
                f"{self._name_at(firsts[i])} can't be at least {low[i]:g} and at most {high[i]:g}. Its "
                "file's limits count too, and the bounds of the entries that are tied to it"
            )
        # As a change from the first, so that equal entries keep their last bit.
        spread = np.bincount(owners, named.flat[self._members] - named.flat[firsts][owners]) / np.bincount(
            owners
        )
        start = np.clip(named.flat[firsts] + spread, low, high)
        self._base = model.parameters.copy()
        self._base[self._members] = start[owners]

        entries = np.ones(len(owners)), (self._members, owners)
        directions = scipy.sparse.csc_matrix(entries, shape=(len(self._base), len(chosen)))[:, low < high]
        free, self.directions = _neutral(directions, _net_charges(model, structures))
        free = np.flatnonzero(low < high)[free]
        self.start: Floats = start[free]
        self.low, self.high, self._firsts = low[free], high[free], firsts[free]
        self._base -= self.directions @ self.start
        self._size = size
        # A start that no file could hold may still be fitted.
        self._stays_writable = rules.fault(self.values(self.start)) is None

    def flat(self, x: Floats) -> Floats:
        """The model's parameters."""
        return self._base + self.directions @ x

    def values(self, x: Floats) -> dict[str, Any]:
        """The calculator's."""
        return self._named._split(self.flat(x)[: self._size])

    def allows(self, x: Floats) -> bool:
        """By what the bounds of x can't say: Tersoff's D ≤ R, say, or a dependent charge's bounds."""
        own = self.flat(x)[self._members]
        if (own < self._low[self._members] - 1e-12).any() or (own > self._high[self._members] + 1e-12).any():
            return False
        return not self._stays_writable or self._rules.fault(self.values(x)) is None

    def names(self, chosen: NDArray[np.bool_]) -> list[str]:
        return [self._name_at(position) for position in self._firsts[chosen]]

    def idle(self, active: NDArray[np.bool_]) -> list[str]:
        """The user's names of which only unknowns that aren't `active` move any entry."""
        moved, used = (abs(self.directions) @ x > 0 for x in (np.ones(len(active)), active))
        return [name for name, own in self.picked.items() if moved[own].any() and not used[own].any()]

    def _limits(self, bounds: Mapping[str, Any]) -> tuple[Floats, Floats]:
        named = self._named
        low, high = np.full(len(named.flat), -np.inf), np.full(len(named.flat), np.inf)
        for name, least in self._rules.least.items():
            own = positions_of(named, name)
            low[own] = np.where(named.flat[own] < least, min(least, 0.0), least)  # Unused entries hold 0.
        for name, pair in bounds.items():
            own = positions_of(named, name)
            if not np.isin(own, self._members).any():
                raise InputError(f"{name!r} has bounds, but is not among the parameters to fit")
            try:
                ends = [
                    np.asarray(far if x is None else x)
                    for x, far in zip(pair, (-np.inf, np.inf), strict=True)
                ]
                if any(
                    x.dtype.kind not in "iuf" or np.isnan(x).any() or x.shape not in ((), own.shape)
                    for x in ends
                ):
                    raise ValueError
                if np.isposinf(ends[0]).any() or np.isneginf(ends[1]).any():
                    raise ValueError
            except (TypeError, ValueError):
                raise InputError(
                    f"the bounds of {name!r} must be (lowest, highest), each None, a number or an array "
                    f"of its shape, not {pair!r:.80}"
                ) from None
            low[own], high[own] = np.maximum(low[own], ends[0]), np.minimum(high[own], ends[1])
        return low, high

    def _name_at(self, position: int) -> str:
        for name, (start, stop) in zip(self._named, self._named.spans(self._named), strict=True):
            if position < stop:
                index = np.unravel_index(position - start, np.shape(self._named[name]))
                return f"{name}{list(map(int, index)) or ''}"
        raise IndexError(position)


def _groups(named: Parameters, rules: FileRules) -> NDArray[np.intp]:
    """A number for each entry, which those that are tied share."""
    links = [(min(group), position) for group in named._groups for position in group]
    links += [(named._position(*a), named._position(*b)) for a, b in rules.ties]
    size, ends = len(named.flat), np.array(links, dtype=np.intp).reshape(-1, 2).T
    graph = scipy.sparse.coo_matrix((np.ones(len(links)), tuple(ends)), shape=(size, size))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def _net_charges(model: Model, structures: Sequence[Atoms]) -> Floats:
    """Rows that give, from the flat parameters, the net charge of each kind of structure."""
    rows = []
    for term, reads in zip(model.terms, model.reads, strict=True):
        if term.long_range is None or term.long_range.charges == "structure":
            continue
        numbers = [atomic_numbers[symbol] for symbol in term.species]
        counts = {
            tuple(np.sum(atoms.numbers[:, None] == numbers, axis=0)) for atoms in structures if len(atoms) > 1
        }
        for count in sorted(counts) if term.long_range.charges == "species" else [np.ones(len(reads))]:
            rows.append(np.zeros(len(model.parameters)))
            rows[-1][reads[: len(count)]] = count
    return np.reshape(rows, (-1, len(model.parameters)))


def _neutral(directions: Any, charges: Floats) -> tuple[NDArray[np.intp], Any]:
    """The unknowns that stay free, and their directions, where others follow to keep the net charges."""
    matrix, count = charges @ directions, directions.shape[1]
    if not matrix.any():
        return np.arange(count), directions
    order, rank = scipy.linalg.qr(matrix, mode="r", pivoting=True)[1], np.linalg.matrix_rank(matrix)
    following, free = order[:rank], np.sort(order[rank:])
    shares = np.linalg.lstsq(matrix[:, following], matrix[:, free], rcond=None)[0]
    return free, (directions[:, free] - directions[:, following] @ scipy.sparse.csc_matrix(shares)).tocsc()
