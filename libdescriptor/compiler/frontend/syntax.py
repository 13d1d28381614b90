"""The tokens of printed LLVM IR."""

from __future__ import annotations

import re

_TOKEN = re.compile(r'[%@!$c]?"[^"]*"|[%@!#$]?[-\w.$+]+|;.*|\S')
_ESCAPE = re.compile(rb"\\(\\|[0-9A-Fa-f]{2})")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}

NAME = r'(?:"[^"]*"|[-\w.$]+)'


class Unsupported(Exception):
    """Valid IR that the front end has no translation for."""


def unquote(token: str) -> bytes:
    """The bytes of a quoted string, whatever comes before its first quote."""
    body = token[token.index('"') + 1 : -1].encode()
    return _ESCAPE.sub(lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 16)]), body)


def symbol_name(token: str) -> str:
    """The name in `@name` or `@"name"`. A leading \\01 only tells LLVM not to decorate it."""
    return unquote(token).decode(errors="replace").removeprefix("\x01") if '"' in token else token[1:]


class Tokens:
    """A cursor in one line. Past the end, every token is empty."""

    __slots__ = ("items", "position")

    def __init__(self, line: str) -> None:
        self.items: list[str] = _TOKEN.findall(line)
        if self.items and self.items[-1][0] == ";":
            self.items.pop()
        self.position = 0

    def peek(self, ahead: int = 0) -> str:
        position = self.position + ahead
        return self.items[position] if position < len(self.items) else ""

    def take(self) -> str:
        if self.position >= len(self.items):
            raise Unsupported("the line ends early")
        self.position += 1
        return self.items[self.position - 1]

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.position += found
        return found

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if self.take() != token:
                raise Unsupported(f"expected {token}")

    def words(self, choices: frozenset[str]) -> list[str]:
        """Take tokens for as long as they are among the choices."""
        start = self.position
        while self.peek() in choices:
            self.position += 1
        return self.items[start : self.position]

    def skip_group(self) -> None:
        """Take an opening bracket and everything up to its match."""
        closer = _CLOSERS[self.take()]
        while not self.accept(closer):
            if self.peek() in _CLOSERS:
                self.skip_group()
            else:
                self.take()

    def after(self, token: str) -> str | None:
        """The token that follows the next `token`, if there is one. The cursor stays."""
        rest = self.items[self.position :]
        return rest[rest.index(token) + 1] if token in rest else None
