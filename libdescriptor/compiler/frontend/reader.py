"""An index of a printed LLVM module. Nothing is parsed until it is asked for."""

from __future__ import annotations

import re
from typing import NamedTuple

from libdescriptor.compiler.frontend.llvm_types import LlvmType, Types
from libdescriptor.compiler.frontend.metadata import Metadata
from libdescriptor.compiler.frontend.operands import read_attributes
from libdescriptor.compiler.frontend.syntax import NAME, Tokens, symbol_name
from libdescriptor.compiler.ir.nodes import Abi, Location

_TYPE = re.compile(rf"\n(%{NAME}) = type (.*)")
_GLOBAL = re.compile(rf"\n(@{NAME}) = (.*)")
_FUNCTION = re.compile(rf"\n(define|declare) [^@\n]*(@{NAME}).*")
_NODE = re.compile(r"\n(!\d+) = (.*)")
_GROUP = re.compile(r"\nattributes (#\d+) = (.*)")
_ALIAS = re.compile(rf'^[a-z_() ]*\balias [^"]*ptr (@{NAME})$')
_LABEL = re.compile(rf"({NAME}):")
_CONVENTION = re.compile(r"\w+cc$|cc\d+$")


class Parameter(NamedTuple):
    type: LlvmType
    attributes: str  # Those that change how it is passed.
    name: str = ""
    distinct: bool = False


class Header(NamedTuple):
    """A function's signature, as its definition or a call gives it."""

    result: LlvmType
    parameters: list[Parameter]
    prefix: list[str]  # The words before the result's type.
    fixed: int | None = None

    @property
    def variadic(self) -> bool:
        return self.fixed is not None

    @property
    def abi(self) -> Abi:
        return Abi(
            self.result.spelling,
            tuple((p.type.spelling, p.attributes) for p in self.parameters),
            " ".join(word for word in self.prefix if word in ("zeroext", "signext", "inreg")),
            " ".join(word for word in self.prefix if _CONVENTION.match(word)),
            self.fixed,
        )


class LlvmModule:
    """`definitions` and `declarations` hold each function's first line, and `variables` each global's."""

    def __init__(self, text: str) -> None:
        self._text = text = "\n" + text.replace("\r\n", "\n")
        self.types = Types(dict(_TYPE.findall(text)))
        self.metadata = Metadata(dict(_NODE.findall(text)))
        self.groups: dict[str, str] = dict(_GROUP.findall(text))
        self.variables: dict[str, str] = {}
        self.aliases: dict[str, str] = {}
        for token, rest in _GLOBAL.findall(text):
            if alias := _ALIAS.match(rest):
                self.aliases[symbol_name(token)] = symbol_name(alias[1])
            else:
                self.variables[symbol_name(token)] = rest
        self.definitions: dict[str, re.Match[str]] = {}
        self.declarations: dict[str, re.Match[str]] = {}
        for line in _FUNCTION.finditer(text):
            (self.definitions if line[1] == "define" else self.declarations)[symbol_name(line[2])] = line

    def resolve(self, name: str) -> str:
        while name in self.aliases:
            name = self.aliases[name]
        return name

    def location(self, function: str) -> Location | None:
        return self.metadata.location(Tokens(self.definitions[function][0]).after("!dbg"))

    def read_prefix(self, tokens: Tokens) -> list[str]:
        """Take the words before the type of a function's result."""
        words = []
        while not self.types.starts(tokens.peek()):
            words.append(tokens.take())
            if tokens.peek() == "(":
                tokens.skip_group()
        return words

    def header(self, function: str) -> Header:
        tokens = Tokens(self.definitions[function][0])
        prefix = self.read_prefix(tokens)
        result = self.types.read(tokens)
        tokens.take()
        tokens.expect("(")
        parameters: list[Parameter] = []
        while not tokens.accept(")"):
            if tokens.accept("..."):
                return Header(result, parameters, prefix, len(parameters))
            type = self.types.read(tokens)
            attributes, distinct = read_attributes(tokens, self.types)
            parameters.append(Parameter(type, attributes, tokens.take(), distinct))
            tokens.accept(",")
        return Header(result, parameters, prefix)

    def body(self, function: str) -> str:
        first = self.definitions[function]
        return self._text[first.end() : self._text.index("\n}", first.end())]

    def blocks(self, function: str) -> dict[str, list[str]]:
        """The instructions under each label, one a line, the entry block first."""
        # An entry block with no label takes the number after the last unnamed argument.
        label = f"%{sum(p.name[1:].isdigit() for p in self.header(function).parameters)}"
        blocks: dict[str, list[str]] = {}
        for line in self.body(function).split("\n"):
            text = line.strip()
            if not text or text[0] in ";#":
                continue
            if line[0] != " " and (found := _LABEL.match(line)):
                label = "%" + found[1]
            elif line.startswith(("    ", "  ]")):
                blocks[label][-1] += " " + text
            else:
                blocks.setdefault(label, []).append(text)
        return blocks

    def effects(self, callee: str, groups: list[str]) -> str | None:
        """ "none" or "reads", where a call with these attribute groups is known to write nothing."""
        if line := self.definitions.get(callee) or self.declarations.get(callee):
            groups = groups + re.findall(r" (#\d+)", line[0])
        for group in groups:
            text = self.groups.get(group, "")
            memory = re.search(r"\bmemory\(([^)]*)\)", text)
            if memory and "write" not in memory[1] and "noreturn" not in text:
                return "reads" if "read" in memory[1] else "none"
        return None
