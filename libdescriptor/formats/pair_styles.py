"""`pair_style`, `pair_coeff` and `pair_modify`: which style acts between which atom types, and with what."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from libdescriptor.formats.commands import Command
from libdescriptor.formats.idle_commands import plain_style
from libdescriptor.formats.text import is_number

Pair = tuple[int, int]  # Atom types from 0, the lower first.

# Each is a formula, a form of Coulomb's law, or both.
FORMULA_STYLES = {
    **{name: (name, "") for name in ("lj/cut", "morse", "buck", "born")},
    **{f"{name}/coul/long": (name, "long") for name in ("lj/cut", "buck", "born")},
    **{f"{name}/coul/dsf": (name, "dsf") for name in ("lj/cut", "born")},
    "coul/long": ("", "long"),
    "coul/dsf": ("", "dsf"),
}
# One `pair_coeff * *` names their files and each type's label.
FILE_STYLES = frozenset(
    """
    adp eam/alloy eam/fs eam/he edip edip/multi hdnnp meam meam/c mlip nep pace snap sw tersoff tersoff/mod
    tersoff/mod/c tersoff/zbl vashishta
    """.split()
)
STYLES = FILE_STYLES | {*FORMULA_STYLES, "eam", "table", "zbl", "zero"}
HYBRIDS = ("hybrid", "hybrid/overlay", "hybrid/scaled")
HDNNP_KEYWORDS = ("dir", "showew", "showewsum", "maxew", "resetew", "cflength", "cfenergy")
TWINS = "ASE tells atoms apart only by element: let another element stand for one of the types"

_KEYWORDS = {
    "table": "lookup linear spline bitmap ewald pppm msm dispersion tip4p".split(),
    "zero": ("nocoeff", "full"),
    "pace": ("product", "recursive", "chunksize"),
    "sw": ("threebody", "on", "off", "yes", "no"),
    "tersoff": ("shift",),
    "hdnnp": HDNNP_KEYWORDS,
}
_FLAGS = {
    "yes": True,
    "on": True,
    "true": True,
    "1": True,
    "no": False,
    "off": False,
    "false": False,
    "0": False,
}
# Of pair_modify, with their numbers of values. With no bonds, `special` weighs nothing.
_IDLE_SETTINGS = {"nofdotr": 0, "special": 4} | dict.fromkeys(
    ("table", "table/disp", "tabinner", "tabinner/disp", "compute/tally", "neigh/trim"), 1
)


@dataclass
class Part:
    """A pair style, alone or in a hybrid. Its commands hold only their arguments."""

    name: str
    style: Command
    scale: float = 1.0
    mix: str = "geometric"
    shift: bool = False
    tail: Command | None = None
    given: dict[Pair, Command] = field(default_factory=dict)  # The last pair_coeff of each pair.
    uncut: set[Pair] = field(default_factory=set)  # Those whose own cutoff a later pair_style has reset.
    pairs: set[Pair] = field(default_factory=set)  # Those that it acts between. The ones not given are mixed.
    last: Command | None = None  # Its last pair_coeff.
    order: int = 0  # The place of that among the commands.

    def meaning(self) -> object:
        """Equal for two parts that give the same energy for the same reason."""
        settings = self.mix, self.shift, self.tail is None
        given = {pair: command.words for pair, command in self.given.items()}
        return self.name, self.style.words, self.scale, settings, given, self.uncut, self.pairs


def read_parts(
    commands: Sequence[Command], count: int | None, labels: Mapping[str, int], gaps: bool
) -> tuple[list[Part], int]:
    """The parts, and the number of atom types. `commands` start with a pair_style, which others repeat.

    Without a `count`, a pair_coeff must list the types. `labels` are names for types.
    """
    kind = plain_style(commands[0].words[1])
    parts, lines = named_parts(commands[0]), list[tuple[Part | None, Command]]()
    for command in commands[1:]:
        if command.words[0] == "pair_modify":
            _modify(command, parts, kind in HYBRIDS)
        elif command.words[0] == "pair_coeff":
            if len(command.words) < 3 + (kind in HYBRIDS):
                raise command.error(f"pair_coeff takes two atom types{' and a style' * (kind in HYBRIDS)}")
            part, words = (
                _named(command, parts, command.words[3:])
                if kind in HYBRIDS
                else (parts[0], command.words[3:])
            )
            lines.append((part, command.having([*command.words[1:3], *words])))
        else:
            parts[0].style = named_parts(command)[0].style
            lines.append((parts[0], command.having([])))
    count = count or _count(commands[0], lines)
    assigned: dict[Pair, list[Part]] = {}
    for order, (part, line) in enumerate(lines):
        if part and not line.words:
            part.uncut = set(part.given)
            continue
        pairs = _pairs(line, count, labels)
        if part:
            part.last, part.order = line.having(line.words[2:]), order
            pairs = _give(part, line, pairs, count, assigned if kind == "hybrid" else {})
        for pair in pairs:
            kept = [x for x in assigned.get(pair, ()) if x is not part and kind != "hybrid"]
            assigned[pair] = [*kept, part] if part else []
    for part in parts:
        if not part.last:
            raise part.style.error(f"no pair_coeff is for pair style {part.name}")
    _mix(commands[0], assigned, count, gaps or kind in FILE_STYLES)
    for pair, acting in assigned.items():
        for part in acting:
            part.pairs.add(pair)
    return parts, count


def type_range(command: Command, word: str, count: int, labels: Mapping[str, int]) -> range:
    """The indices from 0 of `2`, `*`, `2*`, `*2`, `1*2` or a label."""
    low, star, high = str(labels.get(word, word)).partition("*")
    ends = (low or "1", high or str(count)) if star else (low, low)
    first, last = (command.file.integer(command.line, end, "an atom type", 1, count) for end in ends)
    return range(first - 1, last)


def split_files(name: str, line: Command) -> tuple[list[str], list[str]]:
    """A file style's pair_coeff arguments, as what comes before the types' labels, and those."""
    words = line.words
    size = {"hdnnp": 0, "mlip": len(words), "snap": 2}.get(name, 1)
    if name in ("meam", "meam/c", "snap"):
        # The first file is followed by a list of elements, which SNAP has since dropped, and a second file.
        files = (
            n for n, x in enumerate(words[1:], 2) if x == "NULL" or "." in x or os.path.isfile(line.find(x))
        )
        size = next(files, 2)
    return words[:size], words[size:]


def named_parts(command: Command) -> list[Part]:
    """Those of a pair_style command, with no coefficients yet."""
    kind, *words = command.words[1:]
    if (kind := plain_style(kind)) not in HYBRIDS:
        return [_part(command.having(words), kind)]
    parts, loose = list[Part](), list[str]()
    for word in words:
        if parts and _is_argument(parts[-1], word):
            parts[-1].style.words.append(word)
        elif not parts and is_number(word):
            loose.append(word)
        else:
            before = parts[-1].style.words if parts else loose
            parts.append(_part(command.having([]), plain_style(word)))
            if kind == "hybrid/scaled":
                parts[-1].scale = command.number(before.pop() if before else word, f"the factor of {word}")
    if loose or not parts:
        raise command.error(f"expected a pair style after {kind}")
    return parts


def _part(command: Command, name: str) -> Part:
    if name == "nnp":
        raise command.error(
            "pair style 'nnp' is not supported, but its model is: load its folder, or write it as "
            "`pair_style hdnnp CUTOFF dir FOLDER` with the same cflength and cfenergy, and give "
            "`pair_coeff * *` the elements of emap"
        )
    if name not in STYLES:
        raise command.error(
            f"pair style {name[:40]!r} is not supported. These are: {', '.join(sorted(STYLES))}"
        )
    return Part(name, command)


def _is_argument(part: Part, word: str) -> bool:
    before = part.style.words
    if part.name == "hdnnp" and before and before[-1] in HDNNP_KEYWORDS:
        return True
    if part.name in ("mlip", "nep") and ("=" in word or "." in word or os.path.isfile(part.style.find(word))):
        return True
    return not word[:1].isalpha() or word in _KEYWORDS.get(part.name.removesuffix("/c").partition("/")[0], ())


def _named(command: Command, parts: list[Part], words: list[str]) -> tuple[Part | None, list[str]]:
    """The part of a hybrid that these words start with, and the rest of them."""
    name, *words = words or [""]
    if name == "none":
        return None, words
    found = [part for part in parts if part.name == plain_style(name)]
    if not found:
        raise command.error(f"this {command.words[0]} is for {name[:40]!r}, which no pair_style has set up")
    if len(found) == 1:
        return found[0], words
    which = command.file.integer(command.line, "".join(words[:1]), f"which {name} is meant", 1, len(found))
    return found[which - 1], words[1:]


def _modify(command: Command, parts: list[Part], hybrid: bool) -> None:
    words = command.words[1:]
    if hybrid and words[:1] == ["pair"]:
        part, words = _named(command, parts, words[1:])
        parts = [part] if part else []
    while words:
        key, value = words[0], "".join(words[1:2])
        flag = _FLAGS.get(value.lower())
        for part in parts:
            if key == "mix" and value in ("geometric", "arithmetic", "sixthpower"):
                part.mix = value
            elif key == "shift" and flag is not None:
                part.shift = flag
            elif key == "tail" and flag is not None:
                part.tail = command if flag else None
            elif key not in _IDLE_SETTINGS and not (key == "compute" and flag):
                raise command.error(f"pair_modify {key:.40} {value:.40} is not supported")
        words = words[1 + _IDLE_SETTINGS.get(key, 1) :]


def _count(style: Command, lines: Sequence[tuple[Part | None, Command]]) -> int:
    for part, line in reversed(lines):
        if (
            part
            and part.name in FILE_STYLES
            and (types := split_files(part.name, line.having(line.words[2:]))[1])
        ):
            return len(types)
    numbers = [word for _, line in lines for word in line.words[:2]]
    if numbers and all(part and part.name == "eam" for part, _ in lines):  # Its files name their elements.
        return max((int(x) for x in numbers if x.isdecimal() and len(x) < 3), default=1) or 1
    raise style.error("the script doesn't name its elements: give species=[...], with one for each atom type")


def _pairs(line: Command, count: int, labels: Mapping[str, int]) -> list[Pair]:
    ranges = [type_range(line, word, count, labels) for word in line.words[:2]]
    # LAMMPS puts two plain types in order, and takes only the upper triangle of ranges.
    plain = "*" not in line.words[0] + line.words[1]
    pairs = [(min(i, j), max(i, j)) for i, j in itertools.product(*ranges) if i <= j or plain]
    if not pairs:
        raise line.error(f"{' '.join(line.words[:2])} holds no pair of types: put the lower ones first")
    return pairs


def _give(
    part: Part, line: Command, pairs: list[Pair], count: int, assigned: dict[Pair, list[Part]]
) -> list[Pair]:
    """Record a pair_coeff, and return the pairs that it gives to this part."""
    assert part.last
    if part.name == "eam":
        pairs = [(i, j) for i, j in pairs if i == j]
        if not pairs:
            raise line.error("pair style eam takes a file for each type, and mixes them")
    elif part.name in FILE_STYLES:
        files, types = split_files(part.name, part.last)
        if line.words[:2] != ["*", "*"]:
            raise line.error(f"the pair_coeff of {part.name} must start with * *")
        if len(types) != count and not (part.name in ("mlip", "nep") and not files + types):
            raise line.error(
                f"expected {part.name}'s files and then a label for each of {count} atom types, "
                f"but found {len(types)} labels"
            )
        pairs = [pair for pair in pairs if not types or "NULL" not in (types[pair[0]], types[pair[1]])]
        if not pairs:
            raise line.error("no atom type has an element")
        for pair in part.given.keys() & assigned.keys():
            if assigned[pair] and assigned[pair][0] is part:
                del assigned[pair]
        part.given = {}
    part.given |= dict.fromkeys(pairs, part.last)
    part.uncut -= set(pairs)
    return pairs


def _mix(style: Command, assigned: dict[Pair, list[Part]], count: int, gaps: bool) -> None:
    """Give each pair that no line names to the one style of both its types."""
    for i, j in [*((k, k) for k in range(count)), *itertools.combinations(range(count), 2)]:
        first, second = assigned.get((i, i), []), assigned.get((j, j), [])
        if len(first) == len(second) == 1 and first[0] is second[0]:
            assigned.setdefault((i, j), first)
        elif (i, j) not in assigned and not gaps:
            raise style.error(f"no pair_coeff is for the atom types {i + 1} {j + 1}")
