"""LAMMPS's input language, as far as a potential's script needs it: words, variables and `include`."""

from __future__ import annotations

import ast
import operator
import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.formats.text import StrPath, TextFile, is_number

MAX_COMMAND_LENGTH = 100_000
MAX_FILES = 16

# Commands that can't change the energy. Their variables may be ones that only a running LAMMPS has.
_HARMLESS = frozenset(
    """
    atom_modify atom_style boundary comm_modify echo log mass min_modify min_style neigh_modify neighbor
    newton package print suffix thermo thermo_modify thermo_style timestep
    """.split()
)
_WORD = re.compile(r'''"""(.*?)"""|"([^"]*)"|'([^']*)'|#.*|((?:\$\((?:[^()]|\([^()]*\))*\)|[^\s#])+)''')
_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|\(((?:[^()]|\([^()]*\))*)\)|(.?))")
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
}


class Command(NamedTuple):
    file: TextFile
    line: int
    words: list[str]

    def error(self, message: str) -> FileFormatError:
        return self.file.error(self.line, message)

    def find(self, name: str) -> StrPath:
        """A script names other files as if LAMMPS ran in its folder."""
        return beside if os.path.exists(beside := self.file.path.parent / name) else name


class Interpreter:
    def __init__(self) -> None:
        self._variables: dict[str, tuple[str, str]] = {}  # The style and the text.
        self._files = 0

    def commands(self, file: TextFile) -> Iterator[Command]:
        """The commands that bear on the energy, with their variables substituted."""
        self._files += 1
        for number, line in _joined_lines(file):
            command = Command(file, number, [])
            if _HARMLESS.intersection(line.split()[:1]):
                continue
            for *quoted, bare in _WORD.findall(line):
                # Without quotes, a variable may hold several words.
                command.words.extend(self._substitute(command, bare).split())
                command.words.extend(self._substitute(command, word) for word in quoted if word)
            match command.words:
                case ["variable", name, "delete"]:
                    self._variables.pop(name, None)
                case ["variable", name, style, *values] if values:
                    if style != "index" or name not in self._variables:  # An index keeps its first value.
                        self._variables[name] = style, " ".join(values) if style == "equal" else values[0]
                case ["include", name]:
                    if self._files >= MAX_FILES:
                        raise command.error(f"a script may read at most {MAX_FILES} files")
                    try:
                        yield from self.commands(TextFile(command.find(name), file.style))
                    except InputError as error:
                        raise command.error(str(error)) from None
                case [_, *_]:
                    yield command

    def _substitute(self, command: Command, text: str) -> str:
        length = len(text)

        def value(match: re.Match[str]) -> str:
            nonlocal length
            name = match[1] or match[3]
            style, text = ("equal", match[2]) if match[2] else self._variables.get(name, ("", ""))
            if not style:
                raise command.error(f"{match[0][:40]} is not a variable that this file has defined")
            if style not in ("equal", "index", "string"):
                raise command.error("only variables of style equal, index and string are supported")
            if style == "equal":
                try:
                    text = format(self._evaluate(text, {}), ".20g" if match[2] else ".15g")
                except (ArithmeticError, LookupError, MemoryError, RecursionError, SyntaxError, ValueError):
                    raise command.error(
                        f"cannot evaluate {text[:40]!r}: a formula may hold numbers, v_name, + - * / and ()"
                    ) from None
            if (length := length + len(text)) > MAX_COMMAND_LENGTH:
                raise command.error(f"a command may have at most {MAX_COMMAND_LENGTH} characters")
            return text

        return _VARIABLE.sub(value, text)

    def _evaluate(self, formula: str, known: dict[str, float]) -> float:
        def value(node: ast.expr) -> float:
            match node:
                case ast.Constant(int(number) | float(number)):
                    return float(number)
                case ast.UnaryOp(op, operand):
                    return _OPERATORS[type(op)](value(operand))
                case ast.BinOp(left, op, right):
                    return _OPERATORS[type(op)](value(left), value(right))
                case ast.Name(name) if name.startswith("v_"):
                    if name not in known:
                        known[name] = self._evaluate(self._variables[name[2:]][1], known)
                    return known[name]
            raise ValueError

        if is_number(formula):
            return float(formula.lower().replace("d", "e"))
        return value(ast.parse(formula.strip(), mode="eval").body)


def _joined_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    pending, first = "", 0
    for number, text in enumerate([*file.lines, ""], 1):
        pending, first = pending + text.rstrip(), first or number
        if len(pending) > MAX_COMMAND_LENGTH:
            raise file.error(first, f"a command may have at most {MAX_COMMAND_LENGTH} characters")
        if pending.endswith("&"):
            pending = pending[:-1]
            continue
        yield first, pending
        pending, first = "", 0
