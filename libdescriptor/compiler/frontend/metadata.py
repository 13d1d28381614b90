"""What LLVM's metadata says: source lines, and the source's types of the bytes accessed."""

from __future__ import annotations

import re

from libdescriptor.compiler.frontend import library
from libdescriptor.compiler.frontend.syntax import unquote
from libdescriptor.compiler.ir.nodes import F32, F64, I8, I16, I32, I64, PTR, Field, Location, Type
from libdescriptor.compiler.ir.symbols import is_system_file

LOOP_TAG = "ld.loop."  # With a number after it, by which a loop is known once it is optimised.

_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,)]+)')
_SOURCE_TYPES = {
    "double": F64,
    "float": F32,
    "long": I64,
    "long long": I64,
    "int": I32,
    "short": I16,
    "bool": I8,
}


class Metadata:
    """`nodes` maps "!7" to its text. Each is read on first use."""

    def __init__(self, nodes: dict[str, str]) -> None:
        self.nodes = nodes
        self._frames: dict[str, tuple[Location, bool]] = {}
        self._files: dict[str, tuple[str, bool]] = {}

    def location(self, reference: str | None) -> Location | None:
        """The innermost frame in the user's code, or else the outermost one."""
        if reference not in self.nodes:
            return None
        location = self._frame(reference)[0]
        return location if location.line else None

    def is_users(self, reference: str) -> bool:
        """Whether a location is in the user's code, or was inlined into it."""
        return self._frame(reference)[1]

    def loop_tag(self, reference: str | None) -> int | None:
        found = reference and re.search(rf'"{re.escape(LOOP_TAG)}(\d+)"', self.loop_hints(reference))
        return int(found[1]) if found else None

    def is_simd(self, reference: str | None) -> bool:
        """Whether a pragma, such as `omp simd`, lets a loop's sums be added in any order."""
        return bool(reference and 'vectorize.enable", i1 true' in self.loop_hints(reference))

    def loop_hints(self, reference: str) -> str:
        return "".join(self.nodes[x] for x in re.findall(r"!\d+", self.nodes[reference]))

    def fields(self, reference: str) -> dict[str, str]:
        return dict(_FIELD.findall(self.nodes.get(reference, "")))

    def _frame(self, reference: str) -> tuple[Location, bool]:
        """A location, and whether it is in the user's code."""
        if reference not in self._frames:
            fields = self.fields(reference)
            file, is_users = self._file(reference if "file" in fields else fields.get("scope", ""))
            place = Location(file, int(fields.get("line", 0)), int(fields.get("column", 0)))
            if "inlinedAt" in fields and not (is_users and place.line):
                self._frames[reference] = self._frame(fields["inlinedAt"])
            else:
                self._frames[reference] = place, is_users
        return self._frames[reference]

    def _file(self, scope: str) -> tuple[str, bool]:
        if scope not in self._files:
            fields = self.fields(self.fields(scope).get("file", ""))
            name, folder = (
                unquote(fields.get(k, '""')).decode(errors="replace") for k in ("filename", "directory")
            )
            # Clang splits a path where it parts from the working folder.
            whole = name if name.startswith("/") else f"{folder}/{name}"
            self._files[scope] = (
                name,
                not (is_system_file(name) or is_system_file(whole) or name == library.FILE),
            )
        return self._files[scope]

    def items(self, reference: str) -> list[str]:
        text = self.nodes.get(reference, "")
        return text[text.find("{") + 1 : text.rfind("}")].split(", ")

    def accessed_type(self, tag: str | None) -> Type | None:
        """The scalar that a `!tbaa` tag names, if it names one."""
        items = self.items(tag or "")
        name = self.items(items[1])[0].strip('!"') if len(items) > 1 else ""
        return PTR if re.match(r"(any (p\d+ )?|vtable )pointer$|p\d+ ", name) else _SOURCE_TYPES.get(name)

    def copied_layout(self, reference: str | None) -> tuple[Field, ...]:
        """The members that a `!tbaa.struct` node gives a type."""
        items = self.items(reference or "")
        fields = []
        for offset, size, tag in zip(items[::3], items[1::3], items[2::3], strict=False):
            type = self.accessed_type(tag)
            if type is not None and (count := int(size.split()[1]) // type.size):
                fields.append(Field(int(offset.split()[1]), type, type.size if count > 1 else 0, count))
        return tuple(fields)
