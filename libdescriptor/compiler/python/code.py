"""The C++ that a translation writes, and all else that it must remember.

Translating is running the user's function on stand-ins, whose operations write C++ into `out`. Some choices
need hindsight, such as whether an array is used twice. A run notes those as *facts*, and is then repeated.
"""

from __future__ import annotations

import itertools
import linecache
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from libdescriptor.errors import CompileError

_MOST_LINES = 200_000


class Again(Exception):
    """A fact was learned without which this run can't go on."""


class Gone(Exception):
    """The path being translated has jumped away or thrown, so nothing follows on it."""


class Place(NamedTuple):
    file: str
    line: int


@dataclass(eq=False)
class Site:
    """One visit to a node of the syntax tree. Its `key`, which includes the callers, is the same each run."""

    key: tuple[Hashable, ...]
    place: Place
    made: Iterator[int] = field(default_factory=itertools.count)

    def part(self, name: Hashable) -> Site:
        return Site((self.key, name), self.place)


@dataclass(eq=False)
class Block:
    """A C++ scope. It is written to before it is known whether, and under what `head`, it will be kept."""

    parent: Block | None
    born: int
    place: Place
    head: str = ""
    is_loop: bool = False
    trips: tuple[int, int] | None = None  # (a, b): a loop runs at most a·n + b times.
    is_gap: bool = False  # It is filled in later, and must not see what has come since.
    is_dropped: bool = False
    is_spliced: bool = False  # It has become part of its parent.
    items: list[Block | tuple[Place, str | Callable[[], str]]] = field(default_factory=list)
    known: dict[Hashable, tuple[int, Any]] = field(default_factory=dict)

    def chain(self) -> Iterator[Block]:
        block: Block | None = self
        while block:
            yield block
            block = block.parent

    @property
    def scope(self) -> Block:
        return next(block for block in self.chain() if not block.is_spliced)

    @property
    def is_live(self) -> bool:
        return not any(block.is_dropped for block in self.chain())

    def loops_since(self, outer: Block) -> list[Block]:
        outside = set(outer.chain())
        return [block for block in self.chain() if block.is_loop and block not in outside]


class Writer(threading.local):
    def start(self, facts: dict[Hashable, Any], place: Place) -> None:
        self.facts, self.has_learned, self.has_returned = facts, False, False
        self.tick = itertools.count(1).__next__
        self.site = Site((), place)
        self.block = self.top = Block(None, 0, place)
        self.variables: dict[Any, Any] = {}  # By (frame, name).
        self.tables: dict[str, str] = {}
        self.lifted: dict[int, tuple[object, Any]] = {}
        self.shared: list[Any] = []
        self.copies = 1  # How often unrolling has multiplied the current code.
        self._numbers = itertools.count()
        self._undeclared: dict[str, Hashable] = {}

    def learn(self, key: Hashable, fact: Any = True) -> None:
        if self.facts.get(key) != fact:
            self.facts[key], self.has_learned = fact, True

    def name(self, stem: str) -> str:
        """Users' own names never reach the C++."""
        number = next(self._numbers)
        if number > _MOST_LINES:
            refuse("this function unrolls into too much code", "write its recursion as a loop")
        return f"{stem}{number}"

    def uncounted(self, fact: Hashable) -> str:
        """A name that is never declared. If it turns up in the code, that teaches this fact."""
        name = self.name("undeclared") + "_"
        self._undeclared[name] = fact
        return name

    def line(self, text: str | Callable[[], str]) -> None:
        self.block.items.append((self.site.place, text))

    def new_block(self, head: str = "", **options: Any) -> Block:
        return Block(self.block, self.tick(), self.site.place, head, **options)

    def attach(self, block: Block) -> Block:
        self.block.items.append(block)
        return block

    def splice(self, block: Block) -> None:
        block.is_spliced = True
        self.block.items += block.items
        self.block.known |= block.known

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    def nested(self, head: str, **options: Any) -> Any:
        return self.inside(self.attach(self.new_block(head, **options)))

    def trial(self) -> Any:
        """Code that is written only to look at its result."""
        return self.inside(self.new_block(is_dropped=True))

    @contextmanager
    def at(self, site: Site) -> Iterator[None]:
        outer, self.site = self.site, site
        try:
            yield
        finally:
            self.site = outer

    def sees(self, block: Block | None) -> bool:
        return block is None or block.scope in self.block.chain()

    def now(self) -> int:
        """The time of the code being written, which in a gap is past."""
        return next((block.born for block in self.block.chain() if block.is_gap), None) or self.tick()

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """What `make` gave for this key, if that is still in scope."""
        limit = None
        for block in self.block.chain():
            if (found := block.known.get(key)) and (limit is None or found[0] < limit):
                return found[1]
            if block.is_gap:
                limit = block.born
        value = make()
        self.block.known[key] = self.tick(), value
        return value

    def text(self) -> str:
        """The statements, each under the line of Python that it came from."""
        lines: list[str] = []

        def put(place: Place, text: str, depth: int) -> None:
            lines.extend((f"#line {place.line} {quoted(os.path.basename(place.file))}", "  " * depth + text))

        def walk(block: Block, depth: int) -> None:
            for item in block.items:
                if not isinstance(item, Block):
                    put(item[0], item[1] if isinstance(item[1], str) else item[1](), depth)
                elif item.items or item.head:
                    put(item.place, f"{item.head} {{".lstrip(), depth)
                    walk(item, depth + 1)
                    put(item.place, "}", depth)

        walk(self.top, 1)
        text = "\n".join(lines)
        for name, fact in self._undeclared.items():
            if name in text:
                self.learn(fact)
        return text


out = Writer()


def quoted(text: str) -> str:
    """A C++ string literal."""
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(c) if 32 <= c < 127 and c not in b'"\\?' else f"\\{c:03o}" for c in data) + '"'


def refusal(place: Place, message: str, fix: str | None = None) -> CompileError:
    shown = linecache.getline(*place).strip()
    return CompileError(f"{message}\n    {shown}" if shown else message, f"{place.file}:{place.line}", fix)


def refuse(message: str, fix: str | None = None) -> NoReturn:
    raise refusal(out.site.place, message, fix)


def throw(message: str, error: str = "Error") -> NoReturn:
    out.line(f"throw ld::{error}{{{quoted(message)}}};")
    raise Gone
