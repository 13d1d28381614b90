"""A LAMMPS script, which may be a whole input: the potential that it defines."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from libdescriptor.errors import FileFormatError
from libdescriptor.formats import data_file
from libdescriptor.formats.commands import Command, Interpreter
from libdescriptor.formats.idle_commands import RUNS, pass_over, plain_style
from libdescriptor.formats.pair_styles import (
    FORMULA_STYLES,
    HYBRIDS,
    Part,
    named_parts,
    read_parts,
    type_range,
)
from libdescriptor.formats.text import TextFile

MAX_TYPES = 200

_TELLING = re.compile(
    r"\s*(?:pair_style\s+\S|pair_coeff\s+\S|include\s+\S+\s*(?:#|$)|units\s+(?:metal|real|lj)\s*(?:#|$)"
    r"|atom_style\s+\S|read_data\s+\S|variable\s+\w+\s+(?:equal|index|string)\s)"
)
_DEFINING = frozenset(
    "clear dielectric kspace_modify kspace_style pair_coeff pair_modify pair_style units".split()
)
_READING_FILES = ("include", "pair_coeff", "pair_style", "read_data")
_KSPACE = ("ewald", "pppm", "pppm/cg", "pppm/stagger")


class Script(NamedTuple):
    parts: list[Part]
    is_hybrid: bool
    types: int  # How many.
    labels: dict[str, int]  # Names for types, which count from 1.
    units: str  # "metal" or "real"
    charges: dict[int, float]  # Of the types that have one, from 0.
    accuracy: float | None  # Of the kspace style.


@dataclass
class _State:
    """What LAMMPS holds between two commands."""

    pair: list[Command] = field(default_factory=list)  # From the pair_style on.
    units: str = ""
    count: tuple[Command, int] | None = None
    labels: dict[str, int] = field(default_factory=dict)
    groups: dict[str, list[str] | None] = field(default_factory=lambda: {"all": ["*"]})  # Their types.
    charges: list[Command] = field(default_factory=list)  # Each holds a value, and then types.
    kspace: Command | None = None
    restart: Command | None = None
    # Why Coulomb's law would be misread. With no charges, it doesn't matter.
    charge_fault: FileFormatError | None = None

    def copy(self) -> _State:
        return replace(
            self, pair=[*self.pair], labels={**self.labels}, groups={**self.groups}, charges=[*self.charges]
        )


def recognises(lines: Sequence[str]) -> bool:
    return any(map(_TELLING.match, lines))


def read_script(file: TextFile, count: int | None = None, gaps: bool = False) -> Script:
    """`count` is the number of atom types, if that is known. With `gaps`, some pairs may have no style."""
    reader = _Reader(file)
    *earlier, last = (_script(state, count, gaps) for state in reader.states)
    for script, state in zip(earlier, reader.states, strict=False):
        if _meaning(script) != _meaning(last):
            raise state.pair[0].error(
                "the script runs with this potential, and then changes it: keep only the one that you want"
            )
    return last


class _Reader:
    """`states` are those of the runs, and of the end."""

    def __init__(self, file: TextFile) -> None:
        self.states: list[_State] = []
        self._interpreter = Interpreter(file)
        self._state = _State(units="real" if file.energy_unit() != 1 else "")
        self._restarts: dict[str, _State] = {}
        self._defining: list[Command] = []
        self._labels: dict[str, int] = {}  # How many of those came before each.
        self._group_uses: dict[str, frozenset[str]] = {}
        self._shell: Command | None = None  # The last that may have changed a file, or the folder.
        self._has_box = False
        try:
            for command in self._interpreter:
                self._take(command)
        except FileFormatError:
            for style in self._state.pair[:1]:  # What ReaxFF's user must hear of is ReaxFF, and not its fix.
                named_parts(style.having(["1" if x[:2] == "v_" else x for x in style.words]))
            raise
        self._keep()
        if not self.states:
            raise file.error(len(file.lines), "the script ends with no pair_style")

    def _keep(self) -> None:
        if not self._state.pair:
            return
        state = self._state.copy()
        if plain_style((style := state.pair[0]).words[1]) == "hybrid/scaled":
            words = [repr(self._interpreter.value(style, x[2:])) if x[:2] == "v_" else x for x in style.words]
            state.pair[0] = style.having(words)
        if state not in self.states[-1:]:
            self.states.append(state)

    def _take(self, command: Command) -> None:
        state = self._state
        self._check_files(command)
        if command.words[0] in _DEFINING:
            return self._define(command)
        match command.words:
            case ["create_box", count, *_]:
                self._has_box = True
                if command.sure and count.isdecimal():
                    state.count = (
                        command,
                        command.file.integer(command.line, count, "the number of types", 1, MAX_TYPES),
                    )
            case ["read_data", _, *_]:
                self._has_box = True
                for inner in data_file.commands_in(command._replace(fault="")):
                    self._take(inner)
            case ["write_restart", name, *_]:
                self._restarts[name] = state.copy()
            case ["read_restart", name, *_]:
                self._state = self._restarts.get(name, _State(units=state.units, restart=command)).copy()
            case ["labelmap", kind, *words]:
                pairs = zip(words[::2], words[1::2], strict=False)
                state.labels |= {
                    name: int(x) for x, name in pairs if kind == "atom" and x.isdecimal() and len(x) < 9
                }
            case ["group", name, style, *types]:
                known = state.groups.get(name, [])
                plain = style == "type" and command.sure and all(re.fullmatch(r"\w+", x) for x in types)
                state.groups[name] = [*known, *types] if plain and known is not None else None
                self._group_uses[name] = self._group_uses.get(name, frozenset()) | command.uses
            case ["include", _, *_]:
                self._defining.append(command)
            case ["read_dump", _, _, *fields] if state.charges and {"q", "type"}.intersection(fields):
                state.charge_fault = command.error("this read_dump replaces the charges that have been set")
            case ["set", *_]:
                self._set(command)
            case ["shell", *words]:
                if words[:1] not in (["mkdir"], ["rm"], ["rmdir"]):
                    self._shell = command
            case ["label", name]:
                self._labels.setdefault(name, len(self._defining))
            case ["jump", target, *label]:
                self._jump(command, target, label)
            case _:
                pass_over(command)
                if command.words[0] in RUNS:
                    if self._has_box and not state.units:
                        raise command.error(
                            "with no units command, LAMMPS runs in lj units, which are not supported"
                        )
                    self._keep()

    def _check_files(self, command: Command) -> None:
        if self._shell and command.words[0] in _READING_FILES:
            raise self._shell.error(
                f"shell is not supported before the {command.words[0]} of line {command.line}: "
                "nothing is run, and it may change the potential's files"
            )

    def _define(self, command: Command) -> None:
        state = self._state
        if command.fault:
            raise command.error(command.fault)
        if not command.sure:
            raise command.error(
                f"this {command.words[0]} depends on an if, a jump or a run, which is not supported"
            )
        self._defining.append(command)
        match command.words:
            case ["clear"]:
                self._state, self._has_box = _State(units=state.units), False
            case ["units", "metal" | "real" as units]:
                state.units = units
            case ["units", units]:
                raise command.error(f"units {units:.40} are not supported: only metal and real")
            case ["pair_style", "none"]:
                state.pair = []
            case ["pair_style", name, *_]:
                # Given again, a style keeps its settings, and all but these their coefficients.
                same = (
                    state.pair
                    and state.pair[0].words[1] == name
                    and plain_style(name) not in (*HYBRIDS, "table")
                )
                state.pair = [*state.pair, command] if same else [command]
            case ["pair_coeff" | "pair_modify" as name, *_]:
                if not state.pair:
                    raise command.error(f"this {name} comes before any pair_style")
                state.pair.append(command)
            case ["kspace_style", "none"]:
                state.kspace = None
            case ["kspace_style", name, *words]:
                if plain_style(name) not in _KSPACE or len(words) != 1:
                    raise command.error(
                        f"kspace_style {name:.40} is not supported: only ewald or pppm, with an accuracy"
                    )
                state.kspace = command
            case ["kspace_modify", *words]:
                for word in {"slab", "wire", "compute"}.intersection(words):
                    raise command.error(
                        f"kspace_modify {word} is not supported: Coulomb's sum follows atoms.pbc"
                    )
            case ["dielectric", value]:
                if command.number(value, "the dielectric constant") != 1:
                    state.charge_fault = command.error("a dielectric constant other than 1 is not supported")
            case _:
                pass_over(command)

    def _set(self, command: Command) -> None:
        state, (style, chosen, *words) = self._state, [*command.words[1:], "", ""]
        if any(word.partition("/")[0] == "type" for word in words):
            state.groups = {**dict.fromkeys(state.groups), "all": ["*"]}
            if state.charges or "charge" in words:
                state.charge_fault = command.error(
                    "this set changes the types of atoms that have been given charges"
                )
        if "charge" not in words:
            return
        self._defining.append(command._replace(uses=command.uses.union(self._group_uses.get(chosen, ()))))
        types = {"type": [chosen], "group": state.groups.get(chosen)}.get(
            style, ["*"] if chosen == "*" else None
        )
        value = words[words.index("charge") + 1]
        try:
            if command.fault:
                raise command.error(command.fault)
            if not types or not command.sure:
                why = (
                    "selects atoms by more than their types" if command.sure else "depends on an if or a jump"
                )
                raise command.error(
                    f"this set {why}: give the charges with atoms.set_initial_charges instead"
                )
            value = repr(self._interpreter.value(command, value[2:])) if value[:2] == "v_" else value
            state.charges.append(command.having([value, *types]))
        except FileFormatError as error:
            state.charge_fault = error

    def _jump(self, command: Command, target: str, label: list[str]) -> None:
        if target != "SELF" and command.find(target).resolve() != command.file.path.resolve():
            raise command.error(f"a jump to another file, {target:.40}, is not supported: use include")
        start = self._labels.get(label[0], len(self._defining)) if label and not command.fault else 0
        looped = self._defining[start:]
        for repeated in looped:
            self._check_files(repeated)
        if self._interpreter.changing(name for x in looped for name in x.uses):
            repeated = next(x for x in looped if self._interpreter.changing(x.uses))
            raise command.error(
                f"this jump loops over the {repeated.words[0]} of line {repeated.line} while the variable "
                f"{self._interpreter.changing(repeated.uses)[0]:.40} changes: keep only one potential"
            )


def _script(state: _State, count: int | None, gaps: bool) -> Script:
    if state.count and count and state.count[1] != count:
        raise state.count[0].error(f"there are {state.count[1]} atom types, but species has {count}")
    known = count or (state.count[1] if state.count else min(len(state.labels), MAX_TYPES))
    parts, count = read_parts(state.pair, known, state.labels, gaps)
    formulas = [FORMULA_STYLES[part.name] for part in parts if part.name in FORMULA_STYLES]
    if state.restart and formulas:
        raise state.restart.error(
            "read_restart is not supported with this pair style: it may hold its settings"
        )
    has_long_range = any(law == "long" for _, law in formulas)
    if state.kspace and not has_long_range:
        raise state.kspace.error("kspace_style is supported only with a coul/long pair style")
    # Beside coul/long, such a word only tells LAMMPS that the table goes with the kspace style.
    for style in (part.style for part in parts if part.name == "table"):
        for word in (x for x in style.words[2:] if not (has_long_range and x in ("ewald", "pppm"))):
            raise style.error(f"table with {word:.40} is not supported: it holds a part of a long-range sum")
    charges: dict[int, float] = {}
    if any(law for _, law in formulas):
        if state.charge_fault:
            raise state.charge_fault
        for command in state.charges:
            for word in command.words[1:]:
                types = type_range(command, word, count, state.labels)
                charges |= dict.fromkeys(types, command.number(command.words[0], "a charge"))
    accuracy = state.kspace.positive(state.kspace.words[2], "the accuracy") if state.kspace else None
    is_hybrid = plain_style(state.pair[0].words[1]) in HYBRIDS
    return Script(parts, is_hybrid, count, state.labels, state.units or "metal", charges, accuracy)


def _meaning(script: Script) -> object:
    return [part.meaning() for part in script.parts], script.units, script.charges
