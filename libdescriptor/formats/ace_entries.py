"""What ACE's two layouts are parsed into: words by name, which know their lines."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import Any

from libdescriptor.errors import FileFormatError
from libdescriptor.formats.text import TextFile


class Entries:
    """A value is a word, a list, or more `Entries`."""

    def __init__(self, file: TextFile, line: int) -> None:
        self.file, self.line = file, line
        self.values: dict[Hashable, Any] = {}
        self.lines: dict[Hashable, int] = {}

    def __contains__(self, name: Hashable) -> bool:
        return name in self.values

    def put(self, name: Hashable, value: Any, line: int) -> None:
        if name in self.values:
            raise self.file.error(line, f"{_shown(name)} is given twice")
        self.values[name], self.lines[name] = value, line

    def error(self, name: Hashable, message: str) -> FileFormatError:
        return self.file.error(self.lines.get(name, self.line), message)

    def get(self, name: Hashable, kind: type) -> Any:
        if name not in self.values:
            raise self.error(name, f"{_shown(name)} is missing: is the file cut short?")
        return self._checked(name, self.values[name], kind)

    def items(self, name: Hashable, kind: type, count: int | None = None) -> list[Any]:
        return [self._checked(name, x, kind) for x in self._counted(name, self.get(name, list), count)]

    def choice(self, name: str, known: Collection[str]) -> str:
        if (word := self.get(name, str)) not in known:
            raise self.error(name, f"the {name} {word!r:.40} is not supported, only {', '.join(known)}")
        return word

    def real(self, name: str) -> float:
        return self.file.number(self.lines.get(name, 0), self.get(name, str), name)

    def whole(self, name: str, least: int, most: int) -> int:
        return self.file.integer(self.lines.get(name, 0), self.get(name, str), name, least, most)

    def wholes(self, name: str, count: int, least: int, most: int) -> list[int]:
        words = self.items(name, str, count)
        known = {
            x: self.file.integer(self.lines[name], x, f"each of {name}", least, most) for x in set(words)
        }
        return [known[word] for word in words]

    def reals(self, name: Hashable, *shape: int | None) -> list[Any]:
        """Nested lists of this shape."""
        what = _shown(name)

        def convert(value: Any, count: int | None, *inner: int | None) -> list[Any]:
            parts = self._counted(name, self._checked(name, value, list), count)
            if inner:
                return [convert(part, *inner) for part in parts]
            return [self.file.number(self.lines[name], self._checked(name, x, str), what) for x in parts]

        return convert(self.get(name, list), *shape)

    def _counted(self, name: Hashable, items: list[Any], count: int | None) -> list[Any]:
        if count not in (None, len(items)):
            raise self.error(name, f"expected {count} entries in {_shown(name)}, but found {len(items)}")
        return items

    def _checked(self, name: Hashable, value: Any, kind: type) -> Any:
        if not isinstance(value, kind):
            expected = {str: "a word", list: "a list", Entries: "named entries"}[kind]
            raise self.error(name, f"expected {expected} in {_shown(name)}")
        return value


def _shown(name: Hashable) -> str:
    return (f"[{', '.join(name)}]" if isinstance(name, tuple) else f"'{name}'")[:40]
