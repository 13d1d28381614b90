"""Which of a frame's labels is its energy, which its forces, and which its stress."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from libdescriptor.errors import InputError

# A frame's labels by name.
Table: TypeAlias = Mapping[str, Any]
# Given what is in doubt and the possible answers, says which is right.
Ask: TypeAlias = Callable[[str, list[str]], str]

QUANTITIES = ("energy", "forces", "stress")
OPTIONS = {name: f"--{name}-key" for name in (*QUANTITIES, "virial", "weight")}

# A name is a quantity's if it matches, and has none of the words that mark something else.
_NAMES = {
    "energy": re.compile(r"energy|(?<![^_])(e|ener|epot|etot|poteng|toteng)(?![^_])"),
    "forces": re.compile(r"forces?|(?<![^_])(f|frc)(?![^_])"),
    "stress": re.compile(r"stress|virials?"),
}
_OTHERS = re.compile(
    r"weight|^w_|sigma$|std|err|varian|fermi|kinetic|formation|hull|cutoff|per_?atom|atomi[sz]ation|gap"
    r"|stresses|_units?$"
)
# Words that don't tell one method from another, as "pbe" and "xtb" do.
_NEUTRAL = {
    "",
    "ref",
    "reference",
    "dft",
    "free",
    "tot",
    "total",
    "pot",
    "potential",
    "atomic",
    "ev",
    "tensor",
}
# Numbers are read as eV and Å, so a name that says otherwise would be misread.
OTHER_UNIT = re.compile(
    r"(?<![a-z])(hartree|ha|bohr|nm|ry|rydberg|mev|[mg]?pa|k?bar|kb|kcal|kj|per_?atom)(mol)?(?![a-z])",
    re.IGNORECASE,
)


@functools.lru_cache(maxsize=1024)
def plain(name: str) -> str:
    return re.sub(r"[-. ]", "_", name.lower())


def spelt(name: str, names: Iterable[str]) -> str | None:
    """`name` as `names` has it, in whatever letter case."""
    return min((x for x in names if x.lower() == name.lower()), key=name.__ne__, default=None)


def is_label(name: str) -> bool:
    """Whether it could be taken for that of an energy, forces or a stress."""
    return any(pattern.search(plain(name).replace("energies", "energy")) for pattern in _NAMES.values())


class Names:
    """The name of one quantity in each frame of a file. Files are often joined, so it may change."""

    def __init__(self, quantity: str, tables: Sequence[Table]) -> None:
        self._quantity, self._tables = quantity, tables
        # In a frame of one atom, an array for each atom looks like one for the whole.
        samples = {
            k: v for table in sorted(tables, key=lambda x: len(x["numbers"])) for k, v in table.items()
        }
        names = [name for name, sample in samples.items() if self._fits(name, sample)]
        self._names = sorted(names, key=lambda name: len(self._method(name)))
        self._options = [self._distinct(table) for table in tables]
        # Where a frame has both with different numbers, neither can stand in for the other.
        self._rivals = {pair for options in self._options for pair in itertools.permutations(options, 2)}

    def choose(self, preferred: list[str], ask: Ask) -> list[str | None]:
        """A frame takes the first of `preferred` that it has, or else its like. Answers join that list."""
        while True:
            found = [self._left(*frame, preferred) for frame in zip(self._tables, self._options, strict=True)]
            doubt = next((names for names in found if len(names) > 1), [])
            if not doubt and not preferred:
                doubt = list(
                    {self._method(x): x for names in found for x in names if self._method(x)}.values()
                )
            if len(doubt) < 2:
                return [names[0] if names else None for names in found]
            preferred.append(ask(self._quantity, doubt))

    def check_absent(self, index: int, preferred: Sequence[str]) -> None:
        """Of a frame for which no name was chosen. Another method's label is neither taken nor dropped."""
        if preferred and (others := self._options[index]):
            both = ",".join([*preferred, others[0]])
            raise InputError(
                f"it has no {self._quantity} named {preferred[0]!r}. "
                f"If {others[0]!r} is as good, pass {OPTIONS[self._quantity]} {both}"
            )

    def _left(self, table: Table, options: list[str], preferred: Sequence[str]) -> list[str]:
        for name in preferred:
            if found := spelt(name, table):
                return [found]
        return [
            name
            for name in options
            if not preferred
            or (
                any(self._method(name) == self._method(other) for other in preferred)
                and not any((name, spelt(other, self._names)) in self._rivals for other in preferred)
            )
        ]

    def _distinct(self, table: Table) -> list[str]:
        """The names between which only the user can choose."""
        names = [name for name in self._names if name in table]
        names = [name for name in names if not OTHER_UNIT.search(name)] or names
        if len(names) < 2:
            return names
        # Codes write these pairs for one calculation. The forces are the slope of the free energy.
        worse = [x for x in names for y in names if _supersedes(y, x)]
        better = [y for x in names for y in names if _supersedes(y, x)]
        found: list[str] = []
        for name in dict.fromkeys(better + names):
            known = found if name in better else found + worse
            if name not in worse and not any(np.array_equal(table[name], table[x]) for x in known):
                found.append(name)
        return found

    def _fits(self, name: str, value: Any) -> bool:
        if not _NAMES[self._quantity].search(plain(name)) or _OTHERS.search(plain(name)):
            return False
        if isinstance(value, bool | np.bool_ | dict | None):
            return False
        if isinstance(value, str):  # A remark. A malformed number stays, to be reported with its frame.
            return bool(re.match(r"[-+.\d]", value))
        shape = np.array(value, object).shape
        if self._quantity == "forces":
            return shape[1:] == (3,)
        return np.prod(shape) in ((1,) if self._quantity == "energy" else (6, 9))

    def _method(self, name: str) -> frozenset[str]:
        return frozenset(_NAMES[self._quantity].sub("_", plain(name)).split("_")) - _NEUTRAL


def _supersedes(first: str, second: str) -> bool:
    first, second = plain(first), plain(second)
    return first != second and (
        re.sub("free_?|_free", "", first) == second or re.sub("virials?", "stress", second) == first
    )
