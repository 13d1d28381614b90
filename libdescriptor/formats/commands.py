"""LAMMPS's input language: words, variables, `include`, and the commands inside other commands.

Nothing is ever run. A condition is not evaluated, so whatever depends on one is marked as not `sure`.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.formats.formulas import evaluate
from libdescriptor.formats.text import TextFile

MAX_COMMAND_LENGTH = 100_000
MAX_DEPTH = 16
MAX_INCLUDES = 1000

_TOO_LONG = f"a command may have at most {MAX_COMMAND_LENGTH} characters"
_BALANCED = reduce(lambda inner, _: rf"(?:[^()]|\({inner}\))*", range(8), r"[^()]*")
_WORD = re.compile(rf'''"""(.*?)"""|"([^"]*)"|'([^']*)'|#.*|((?:\$\({_BALANCED}\)|[^\s#])+)''', re.DOTALL)
_VARIABLE = re.compile(rf"\$(?:\{{([^}}]*)\}}|\(({_BALANCED})\)|(.?))")
_NAME = re.compile(r"(?:\$\{|v_)(\w+)|\$(\w)")
_FORMAT = re.compile(r"%[0-9]{0,2}\.[0-9]{1,2}[efgEFG]")
_REDEFINABLE = ("equal", "string", "internal")


class Typed(TextFile):
    """Commands that are in no file. They name files as if LAMMPS ran in the working folder."""

    def __init__(self, text: str) -> None:
        self.path, self.style, self.position = Path("commands"), "script", 0
        self.lines = re.split(r"\r\n?|\n", text.replace("\u2212", "-").removeprefix("\ufeff"))


class Command(NamedTuple):
    file: TextFile
    line: int
    words: list[str]
    home: Path  # The folder of the outermost script.
    sure: bool = True  # Whether LAMMPS reaches it whatever the conditions and jumps.
    fault: str = ""  # Why a variable in it has no value. That matters only in some commands.
    uses: frozenset[str] = frozenset()  # The variables that it names.

    def error(self, message: str) -> FileFormatError:
        return self.file.error(self.line, message)

    def having(self, words: list[str]) -> Command:
        return self._replace(words=words)

    def number(self, word: str, what: str) -> float:
        return self.file.number(self.line, word, what)

    def positive(self, word: str, what: str) -> float:
        return self.file.positive(self.line, word, what)

    def find(self, name: str) -> Path:
        """A script names other files as if LAMMPS ran in its folder."""
        shared = filter(None, os.environ.get("LAMMPS_POTENTIALS", "").split(os.pathsep))
        places = [
            *(Path(folder, name) for folder in (self.home, self.file.path.parent, "")),
            *(Path(folder, x) for folder in shared for x in (name, os.path.basename(name))),
        ]
        return next(filter(os.path.exists, places), Path(name))

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Errors in the files that it names start with its own place."""
        try:
            yield
        except InputError as error:
            raise self.error(str(error)) from None


class _Unknown(Exception):
    """A variable with no value, and why."""


class Interpreter:
    def __init__(self, script: TextFile) -> None:
        self._script = script
        self._variables: dict[str, tuple[str, str]] = {}  # The style and the text, or "unknown" and why.
        self._definitions: dict[str, list[Command]] = {}  # Those of each variable, with its `next`s.
        self._includes = 0
        self._jumped = self._ended = False

    def __iter__(self) -> Iterator[Command]:
        """The commands, with their variables substituted."""
        return self._read(self._script, 1, True)

    def value(self, command: Command, name: str) -> float:
        """That of a variable, after the commands so far."""
        try:
            return self._evaluate(f"v_{name}")
        except _Unknown as error:
            raise command.error(str(error)) from None

    def changing(self, names: Iterable[str]) -> list[str]:
        """Which of these variables, and of those that they are made of, have had more than one value."""
        found = set(waiting := list(names))
        while waiting:
            made_of = {x for command in self._definitions.get(waiting.pop(), ()) for x in command.uses}
            waiting += made_of - found
            found |= made_of
        return sorted(x for x in found if len({tuple(y.words) for y in self._definitions.get(x, ())}) > 1)

    def _read(self, file: TextFile, depth: int, sure: bool) -> Iterator[Command]:
        for number, text in _joined_lines(file):
            if self._ended:
                return
            yield from self._follow(Command(file, number, [], self._script.path.parent, sure), text, depth)

    def _follow(self, place: Command, text: str, depth: int) -> Iterator[Command]:
        command = self._split(place._replace(sure=place.sure and not self._jumped), text)
        inner: list[str] = []
        match command.words:
            case []:
                pass
            case ["variable", name, style, *values]:
                self._define(command, name, style, values)
                if style != "delete":
                    self._definitions.setdefault(name, []).append(command)
            case ["next", *names]:
                self._variables |= {x: ("unknown", f"the variable {x:.40} changes in a loop") for x in names}
                for name in names:
                    self._definitions.setdefault(name, []).append(command)
            case ["include", name, *_]:
                yield command
                yield from self._include(command, name, depth)
            case ["if", *words]:
                before = ["if", *words]
                inner = [x for x, last in zip(words, before, strict=False) if last not in ("if", "elif")]
                inner = [x for x in inner if x not in ("then", "elif", "else")]
            case ["partition", _, _, *words]:
                inner = [" ".join(f'"""{x}"""' for x in words)]
            case ["quit", *_]:
                self._ended = command.sure
            case [name, *words]:
                yield command
                self._jumped |= name == "jump"
                if name == "run" and "every" in words:
                    inner = [x for x in words[words.index("every") + 2 :] if x != "NULL"]
        if inner and depth >= MAX_DEPTH:
            raise command.error(f"commands may be nested at most {MAX_DEPTH} deep")
        for text in inner:
            yield from self._follow(place._replace(sure=False), text, depth + 1)

    def _include(self, command: Command, name: str, depth: int) -> Iterator[Command]:
        self._includes += 1
        if command.fault:
            raise command.error(command.fault)
        if depth >= MAX_DEPTH or self._includes > MAX_INCLUDES:
            raise command.error(f"a script may nest at most {MAX_DEPTH} files, and include {MAX_INCLUDES}")
        with command.reading():
            yield from self._read(TextFile(command.find(name), "script"), depth + 1, command.sure)

    def _define(self, command: Command, name: str, style: str, values: list[str]) -> None:
        if not command.sure:
            self._variables[name] = "unknown", f"the variable {name:.40} depends on an if or a jump"
        elif style == "delete":
            self._variables.pop(name, None)
        elif name in self._variables and style not in _REDEFINABLE:
            pass  # An index keeps its first value.
        elif style not in (*_REDEFINABLE, "index") or not values:
            self._variables[name] = "unknown", "only variables of style equal, index and string are supported"
        elif command.fault:
            self._variables[name] = "unknown", command.fault
        elif style in ("equal", "internal"):
            self._variables[name] = "equal", " ".join(values)
        else:
            self._variables[name] = style, values[0]

    def _split(self, command: Command, text: str) -> Command:
        length, fault, words, written = len(text), "", list[str](), list[str]()

        def substituted(match: re.Match[str]) -> str:
            nonlocal length, fault
            try:
                value = self._text_of(match)
            except _Unknown as error:
                value, fault = "".join(match[0].split()), fault or str(error)
            if (length := length + len(value)) > MAX_COMMAND_LENGTH:
                raise command.error(_TOO_LONG)
            return value

        for *quoted, bare in _WORD.findall(text):
            written += [*quoted, bare]
            # Without quotes, a variable may hold several words.
            words.extend(_VARIABLE.sub(substituted, bare).split())
            for word in filter(None, quoted):
                # A command inside another gets its values when its turn comes.
                words.append(word if words[:1] in (["if"], ["run"]) else _VARIABLE.sub(substituted, word))
        uses = frozenset(map("".join, _NAME.findall(" ".join(written + words))))
        return command._replace(words=words, fault=fault, uses=uses)

    def _text_of(self, match: re.Match[str]) -> str:
        if match[2]:
            formula, _, form = match[2].partition(":")
            if form and not _FORMAT.fullmatch(form):
                raise _Unknown(f"cannot write a number as {form[:40]!r}")
            return (form or "%.20g") % self._evaluate(formula)
        style, text = self._lookup(match[1] or match[3], match[0])
        return format(self._evaluate(text), ".15g") if style == "equal" else text

    def _lookup(self, name: str, written: str) -> tuple[str, str]:
        missing = "unknown", f"{written:.40} is not a variable that the script has defined"
        style, text = self._variables.get(name, missing)
        if style == "unknown":
            raise _Unknown(text)
        return style, text

    def _evaluate(self, formula: str) -> float:
        known: dict[str, float] = {}

        def variable(name: str) -> float:
            if name not in known:
                known[name] = evaluate(self._lookup(name, f"v_{name}")[1], variable)
            return known[name]

        try:
            return evaluate(formula, variable)
        except (ArithmeticError, RecursionError, ValueError):
            raise _Unknown(
                f"cannot evaluate {formula[:40]!r}: a formula may hold numbers, v_name, + - * / % ^, "
                "and functions such as sqrt"
            ) from None


def _joined_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    pending, first = "", 0
    for number, text in enumerate([*file.lines, ""], 1):
        pending, first = pending + text.rstrip(), first or number
        if len(pending) > MAX_COMMAND_LENGTH:
            raise file.error(first, _TOO_LONG)
        if pending.endswith("&"):
            pending = pending[:-1]
        elif pending.count('"""') % 2:
            pending += "\n"
        else:
            yield first, pending
            pending, first = "", 0
    if pending:
        raise file.error(first, 'the file ends inside """')
