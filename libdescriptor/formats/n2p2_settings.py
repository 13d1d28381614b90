"""n2p2's input.nn: the elements, their symmetry functions, and the shapes of their networks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ase.data import atomic_numbers

from libdescriptor.formats.text import Line, TextFile

ACTIVATIONS = "ltsprgcSeh"

# For each type of symmetry function: how many elements of neighbours it names, and the fields after them.
_LAYOUTS = {
    2: (1, "eta rs rc"),
    3: (2, "eta lam zeta rc rs"),
    9: (2, "eta lam zeta rc rs"),
    12: (0, "eta rs rc"),
    13: (0, "eta rs lam zeta rc"),
    20: (1, "rl rc subtype"),
    21: (2, "rl rc left right subtype"),
    22: (2, "rl rc left right subtype"),
    23: (0, "rl rc subtype"),
    24: (0, "rl rc left right subtype"),
    25: (0, "rl rc left right subtype"),
}
_SUBTYPE = re.compile(r"e|p[1-4]a?")
_GENERATION = ("nnp_type", "nn_type", "nnp_gen", "nnp_generation", "nnp_type_gen")
_NORMALISATION = ("mean_energy", "conv_energy", "conv_length")
# RuNNer's files have the same layout. n2p2 would pass over these keywords, and give other energies.
_RUNNER = {
    "use_electrostatics": "electrostatics (the third generation)",
    "use_vdw": "a van der Waals term",
    "element_symfunction_short": "symmetry functions by element_symfunction_short",
    "global_symfunction_short": "symmetry functions by global_symfunction_short",
    "pairsymfunction_short": "networks for pairs",
}
_MOST_LAYERS, _MOST_NODES, _MOST_FUNCTIONS = 16, 4096, 4096
_LARGEST = 1e6


class Function(NamedTuple):
    """A symmetry function, with n2p2's names. Types from 20 on are compact, and the others Gaussian."""

    type: int
    neighbors: tuple[str, ...]  # Empty for a weighted one, which takes all.
    rc: float
    eta: float = 0.0
    rs: float = 0.0
    zeta: float = 0.0
    lam: float = 0.0
    rl: float = 0.0
    left: float = 0.0
    right: float = 0.0
    subtype: str = ""

    def rank(self) -> tuple[object, ...]:
        """n2p2 sorts the inputs of a network by this, whatever their order in the file."""
        numbers = [atomic_numbers[label] for label in self.neighbors]
        if self.subtype:
            return self.type, self.subtype, numbers, self.rc, self.rl, self.left, self.right
        return self.type, self.rc, self.eta, self.rs, self.zeta, self.lam, numbers


def words_of(text: str) -> list[str]:
    return re.split("[#!]", text, maxsplit=1)[0].split()


class Settings:
    """The keywords of an input.nn that bear on the energy. `labels` are sorted by atomic number."""

    def __init__(self, file: TextFile) -> None:
        self.file = file
        self._lines: dict[str, list[Line]] = {}
        for number, text in enumerate(file.lines, 1):
            if words := words_of(text):
                self._lines.setdefault(words[0], []).append(Line(number, words[1:]))
        self._refuse_variants()
        self.labels = self._elements()

    def has(self, keyword: str) -> bool:
        return keyword in self._lines

    def number(self, keyword: str) -> float:
        line = self._line(keyword, 1)
        return self.file.number(line.number, line.words[0], keyword)

    def cutoff_function(self) -> tuple[int, float]:
        """Its type, and the share of the cutoff below which it is 1."""
        number, words = self._line("cutoff_type", 1)
        alpha = self.file.number(number, words[1], "the cutoff's alpha") if words[1:] else 0.0
        if not 0 <= alpha < 1:
            raise self.file.error(number, f"the cutoff's alpha must be from 0 to below 1, not {alpha}")
        return self.file.integer(number, words[0], "cutoff_type", 0, 8), alpha

    def normalisation(self) -> tuple[float, float]:
        """The mean energy of an atom, and the factor on energies. That on lengths changes no result."""
        if not any(map(self.has, _NORMALISATION)):
            return 0.0, 1.0
        lines = {keyword: self._line(keyword, 1) for keyword in _NORMALISATION[1:]}
        energy, _ = (self.file.positive(line.number, line.words[0], name) for name, line in lines.items())
        if energy < 1e-300:
            raise self.file.error(lines["conv_energy"].number, "conv_energy is too small to divide by")
        return self.number("mean_energy"), energy

    def atom_energy(self, label: str) -> float:
        line = self._own_line("atom_energy", label)
        return self.file.number(line.number, "".join(line.words[:1]), "atom_energy") if line else 0.0

    def functions(self) -> dict[str, list[Function]]:
        """For each element, in the order of its network's inputs."""
        found: dict[str, list[Function]] = {label: [] for label in self.labels}
        for line in self._lines.get("symfunction_short", []):
            own = found[self._label(line, 0)]
            own.append(self._function(line))
            if len(own) > _MOST_FUNCTIONS:
                raise self.file.error(line.number, f"an element may have at most {_MOST_FUNCTIONS} functions")
        for label, own in found.items():
            if not own:
                raise self.file.error(len(self.file.lines), f"{label} has no line symfunction_short")
        return {label: sorted(own, key=Function.rank) for label, own in found.items()}

    def activations(self, label: str) -> str:
        """A letter for each hidden layer, and one for the output."""
        count, own = self._depth(label) + 1, self._own_line("element_activation_short", label)
        line = own or self._line("global_activation_short", 1)
        for word in self._counted(line, count, f"activations for {label}"):
            if len(word) > 1 or word not in ACTIVATIONS:
                known = ", ".join(ACTIVATIONS)
                raise self.file.error(line.number, f"unknown activation {word[:40]!r} (known: {known})")
        common = self._line("global_activation_short", 1) if self.has("global_activation_short") else line
        if len(common.words) == count and common.words[-1] != line.words[-1]:
            raise self.file.error(
                line.number,
                "the output's activation must be the global one, as n2p2 ignores an element's own",
            )
        if len(common.words) == count and common.words != line.words:
            self.file.warn(
                line.number, f"using {label}'s own activations, which older versions of n2p2 ignore"
            )
        return "".join(line.words)

    def hidden_layers(self, label: str) -> list[list[int]]:
        """The nodes in each. Versions of n2p2 differ on an element's own line, so this gives each reading."""
        depth, own = self._depth(label), self._own_lines("element_nodes_short", label)
        if depth == 0:
            return [[]]
        if not own:
            line = self._line("global_nodes_short", 1)
            return [self._nodes(Line(line.number, self._counted(line, depth, f"layers for {label}")))]
        common = self._nodes(self._line("global_nodes_short", 1)) if self.has("global_nodes_short") else []
        rows = list(map(self._nodes, own))
        readings = [rows[0]] if len(rows) == 1 and len(rows[0]) == depth else []
        if len(common) == depth:
            readings += [[*row[:-1], common[-1]] for row in readings]
            if all(len(row) == 2 and row[0] <= depth for row in rows):  # Each names a layer, and its nodes.
                changes = {layer - 1: nodes for layer, nodes in rows}
                readings.append([changes.get(layer, nodes) for layer, nodes in enumerate(common)])
        if not readings:
            raise self.file.error(own[-1].number, f"expected the nodes of {depth} layers for {label}")
        return readings

    def _refuse_variants(self) -> None:
        for keyword in filter(self.has, _GENERATION):
            number, (kind, *_) = self._line(keyword, 1)
            if kind not in ("0", "2", "2G-HDNNP"):
                what = "is a fourth-generation network" if kind in ("4", "4G-HDNNP") else "has charges"
                raise self.file.error(
                    number, f"{keyword} {kind:.40} {what}. Only n2p2's second generation is supported"
                )
        for number, words in self._lines.get("committee_mode", []):
            if "".join(words[:1]).lower() == "prediction":
                raise self.file.error(
                    number, "a committee's mean is not supported. Remove this line to load its first member"
                )
        for keyword in filter(self.has, _RUNNER):
            raise self.file.error(
                self._lines[keyword][0].number,
                f"this is RuNNer's model with {_RUNNER[keyword]}, which is not supported",
            )

    def _elements(self) -> list[str]:
        number, labels = self._line("elements", 1)
        for i, label in enumerate(labels):
            if not atomic_numbers.get(label):
                raise self.file.error(number, f"{label[:40]!r} is not a chemical symbol")
            if label in labels[:i]:
                raise self.file.error(number, f"{label} is listed twice")
        if (count := self.number("number_of_elements")) != len(labels):
            raise self.file.error(number, f"number_of_elements is {count:g}, but here are {len(labels)}")
        return sorted(labels, key=atomic_numbers.__getitem__)

    def _line(self, keyword: str, least: int) -> Line:
        """The one line of this keyword, which has at least so many words more."""
        if not self.has(keyword):
            raise self.file.error(len(self.file.lines), f"the file ends with no line {keyword}")
        line, *others = self._lines[keyword]
        if others:
            raise self.file.error(others[0].number, f"{keyword} is already set on line {line.number}")
        if len(line.words) < least:
            raise self.file.error(line.number, f"{keyword} lacks its value")
        return line

    def _own_lines(self, keyword: str, label: str) -> list[Line]:
        lines = self._lines.get(keyword, [])
        return [Line(line.number, line.words[1:]) for line in lines if self._label(line, 0) == label]

    def _own_line(self, keyword: str, label: str) -> Line | None:
        """Of several, the last counts."""
        return next(reversed(self._own_lines(keyword, label)), None)

    def _label(self, line: Line, position: int) -> str:
        if (word := "".join(line.words[position : position + 1])) not in self.labels:
            known = ", ".join(self.labels)
            raise self.file.error(line.number, f"expected one of the elements {known}, not {word[:40]!r}")
        return word

    def _counted(self, line: Line, count: int, what: str) -> list[str]:
        if len(line.words) != count:
            raise self.file.error(line.number, f"expected {count} {what}, but found {len(line.words)}")
        return line.words

    def _depth(self, label: str) -> int:
        line = self._own_line("element_hidden_layers_short", label)
        number, words = line or self._line("global_hidden_layers_short", 1)
        return self.file.integer(number, "".join(words[:1]), "the number of hidden layers", 0, _MOST_LAYERS)

    def _nodes(self, line: Line) -> list[int]:
        return [self.file.integer(line.number, x, "the number of nodes", 1, _MOST_NODES) for x in line.words]

    def _function(self, line: Line) -> Function:
        file, number = self.file, line.number
        kind = file.integer(number, "".join(line.words[1:2]), "the type of symmetry function", 0, 10**6)
        if kind not in _LAYOUTS:
            known = ", ".join(map(str, _LAYOUTS))
            raise file.error(number, f"n2p2 has no symmetry function of type {kind} (known: {known})")
        count, fields = _LAYOUTS[kind][0], _LAYOUTS[kind][1].split()
        neighbors = sorted((self._label(line, 2 + i) for i in range(count)), key=atomic_numbers.__getitem__)
        words = line.words[2 + count :]
        if kind in (3, 9) and len(words) == len(fields) - 1:
            words = [*words, "0"]
        self._counted(Line(number, words), len(fields), f"values for type {kind} ({', '.join(fields)})")
        named = dict(zip(fields, words, strict=True))
        subtype = named.pop("subtype", "")
        if subtype and not _SUBTYPE.fullmatch(subtype):
            raise file.error(number, f"unknown subtype {subtype[:40]!r} (known: e, p1 to p4, p1a to p4a)")
        values = {name: file.number(number, word, name) for name, word in named.items()}
        function = Function(kind, tuple(neighbors), subtype=subtype, **values)
        for holds, rule in _rules(function, fields):
            if not holds:
                raise file.error(number, rule)
        return function


def _rules(function: Function, fields: Sequence[str]) -> list[tuple[bool, str]]:
    left, right = function.left, function.right
    is_even = (left >= 0 or left + right == 0) and (right <= 180 or left + right == 360)
    return [
        (max(map(abs, function[2:-1])) <= _LARGEST, f"its numbers must not exceed {_LARGEST:g}"),
        (
            function.rc > max(function.rl, 0) + 1 / _LARGEST,
            "the cutoff rc must be positive, and above any rl",
        ),
        (function.zeta >= 0, "zeta must not be negative"),
        ("left" not in fields or left + 1 / _LARGEST < right, "the left angle must be below the right one"),
        (is_even, "angles that reach past 0 or 180 degrees must be centred there"),
    ]
