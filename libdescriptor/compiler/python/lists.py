"""Python's lists. One that changes in a loop or a branch moves to memory, with a column for each field."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.arrays import Array, Store
from libdescriptor.compiler.python.buffers import STORED, Buffer
from libdescriptor.compiler.python.code import Again, out, refuse, throw
from libdescriptor.compiler.python.formulas import Formula, broadcast, filled, listed
from libdescriptor.compiler.python.loops import Index, for_each, size_of
from libdescriptor.compiler.python.scalars import ONE, ZERO, Scalar
from libdescriptor.compiler.python.sharing import Mutable, share

# What an item is, as plain data: ("array" or "list", kind, lengths), where a number has no lengths and a
# length of None is n; or (a type of tuple, the forms of its items).
Form = tuple[Any, ...]


def neighbour_count() -> Scalar:
    return Scalar("n", int, s.marked("n"), low=0, high=(1, 0))


class List(Mutable):
    def __init__(self, items: Sequence[Any] = (), origin: str = "") -> None:
        super().__init__(tuple(items), origin)
        self.key = ("list", out.site.key, next(out.site.made))
        self.form: Form | None = None if origin else out.facts.get(self.key)
        self.readers = 0  # The loops that are going through it.
        if self.form:
            self._count = out.name("v")
            self._room: tuple[int, int] | None = (0, 0)
            self._sources: set[Mutable] = set()
            self._is_measured = False
            self.replace(ZERO)  # In memory, its `contents` are its length, for as long as that is known.
            self._columns = [Store(self._column(kind, shape)) for kind, shape in _fields(self.form)]
            for column in self._columns:
                column.widen = self._widen
            out.line(f"long {self._count} = 0;")
            for item in items:
                self.append(item)

    @property
    def items(self) -> tuple[Any, ...] | None:
        """None where only the running kernel knows them."""
        self.note_use()
        return None if self.form else self.contents

    def length(self) -> Scalar:
        if (items := self.items) is not None:
            return s.constant(len(items))
        if (known := self.contents) and out.sees(known.block) and ("resized", self.key) not in out.facts:
            self._is_measured |= bool(out.block.loops_since(self.home))
            return known
        is_final = self._room and not out.block.loops_since(self.home)
        return s.read(self._count, int, low=0, high=self._room if is_final else None)

    def get(self, position: Scalar) -> Any:
        """The position is in range."""
        if (items := self.items) is not None:
            if position.is_constant:
                return items[position.value]
            if not items:
                throw("an empty list is indexed", "IndexError")
            if all(isinstance(x, Scalar) for x in items):
                kind = s.widest(*(x.kind for x in items))
                return listed((s.constant(len(items)),), kind, items).at((position,))
            self._to_memory()
        assert self.form
        return _item(self.form, iter(self._columns), position)

    def set(self, position: Scalar, item: Any) -> None:
        self.note_change()
        if (items := self.items) is not None and self.is_at_home and position.is_constant:
            self.replace((*items[: position.value], item, *items[position.value + 1 :]))
            return
        self._accept(item)
        assert self.form
        if any(shape for _, shape in _fields(self.form)):
            refuse(
                "an array or list in this list can't be replaced", "assign to its entries, as in a[j][:] = b"
            )
        self._write(position, item)

    def append(self, item: Any) -> None:
        self.note_change()
        if self.readers:
            refuse("this list grows while a loop goes through it", "loop over a copy, or use `while`")
        if (items := self.items) is not None and self.is_at_home:
            self.replace((*items, item))
            return
        self._accept(item)
        self._count_append()
        position = s.read(self._count, int, low=0)
        for column in self._columns:
            assert column.buffer
            grow = f"{column.buffer.name}.resize(({position.code} + 1) * {size_of(column.shape[1:]).code});"
            out.line(lambda grow=grow: "" if self._room else grow)  # type: ignore[misc]
        self._write(position, item, is_new=True)
        out.line(f"++{self._count};")

    def settle(self, length: Scalar) -> None:
        """Its maker knows its length, which then matches that of other arrays with no test."""
        if self.form:
            self.replace(length)

    def column(self) -> Array | None:
        """The items of a list in memory as one array, if they are numbers or arrays."""
        if not self.form or self.form[0] not in ("array", "list"):
            return None
        store = self._columns[0]
        return Array(store, (self.length(), *store.shape[1:]), lambda index: index)

    def _widen(self) -> None:
        def widened(form: Form) -> Form:
            if len(form) == 2:
                return form[0], tuple(map(widened, form[1]))
            return ("list", float, form[2]) if form[0] == "list" else form

        assert self.form
        out.learn(self.key, widened(self.form))
        raise Again

    def _count_append(self) -> None:
        if self._is_measured and out.block.loops_since(self.home):
            out.learn(("resized", self.key))  # An earlier look at the length may run again after this.
        self.replace(s.add(self.contents, ONE) if self.contents and self.is_at_home else None)
        trips: tuple[int, int] | None = (0, 1)
        for loop in out.block.loops_since(self.home):
            if not trips or not loop.trips or (trips[0] and loop.trips[0]):
                trips = None
            else:
                trips = trips[0] * loop.trips[1] + trips[1] * loop.trips[0], trips[1] * loop.trips[1]
        self._room = self._room and trips and (self._room[0] + trips[0], self._room[1] + trips[1])

    def _column(self, kind: type, shape: Index) -> Buffer:
        name, size = out.name("a"), size_of(shape).code

        def declare() -> str:
            if not self._room:
                return f"std::vector<{STORED[kind]}> {name};"
            a, b = self._room
            return f"{STORED[kind]} {name}[{f'({a} * n + {b})' if a else max(b, 1)} * {size}];"

        out.line(declare)
        return Buffer((ONE, *shape), kind, name)

    def _to_memory(self, *more: Any) -> None:
        forms = [_form_of(x) for x in (*self.contents, *more)]
        for form in forms[1:]:
            forms[0] = _common(forms[0], form)
        out.learn(self.key, forms[0])
        raise Again

    def _accept(self, item: Any) -> None:
        if not self.form:
            self._to_memory(item)
        assert self.form
        if (form := _common(self.form, _form_of(item))) != self.form:
            out.learn(self.key, form)
            raise Again

    def _write(self, position: Scalar, item: Any, is_new: bool = False) -> None:
        assert self.form
        for column, (value, source) in zip(self._columns, list(_parts(self.form, item)), strict=True):
            buffer = column.buffer if is_new else column.for_writing()
            assert buffer
            if source:
                share(column, source)
                if source in self._sources or out.block.loops_since(source.home):
                    column.origin = "an array or list that is in a list more than once"
                self._sources.add(source)
            value = broadcast(value, column.shape[1:])
            for_each(value.shape, lambda i, b=buffer, x=value: b.store((position, *i), x.at(i)))  # type: ignore[misc]


def _numbers_in(value: List) -> Formula | None:
    if column := value.column():
        return column.formula()
    items = value.items
    if items and all(isinstance(x, Scalar) and x.kind is items[0].kind for x in items):
        return listed((s.constant(len(items)),), items[0].kind, items)
    return None


def _form_of(item: Any) -> Form:
    if isinstance(item, Scalar):
        return "array", item.kind, ()
    formula = _numbers_in(item) if isinstance(item, List) else item if isinstance(item, Array) else None
    if formula and all(x.is_constant or x.code == "n" for x in formula.shape):
        is_list = isinstance(item, List) or item.is_list
        return "list" if is_list else "array", formula.kind, tuple(x.value for x in formula.shape)
    if isinstance(item, tuple):
        return type(item), tuple(map(_form_of, item))
    if isinstance(item, List) and item.items is not None:
        return tuple, tuple(map(_form_of, item.items))
    refuse(
        "a list that is built or indexed in a loop can hold only numbers, tuples, and arrays or lists whose "
        "lengths are fixed or n",
        "keep the values in a NumPy array",
    )


def _common(a: Form, b: Form) -> Form:
    if len(a) == len(b) == 3 and (a[0], a[2]) == (b[0], b[2]):
        return a[0], s.widest(a[1], b[1]), a[2]
    if len(a) == len(b) == 2 and a[0] is b[0] and len(a[1]) == len(b[1]):
        return a[0], tuple(map(_common, a[1], b[1]))
    refuse("a list that is built or indexed in a loop needs items of one shape", "use a list for each shape")


def _fields(form: Form) -> Iterator[tuple[type, Index]]:
    if len(form) == 3:
        yield form[1], tuple(neighbour_count() if x is None else s.constant(x) for x in form[2])
    else:
        for part in form[1]:
            yield from _fields(part)


def _parts(form: Form, item: Any) -> Iterator[tuple[Formula, Mutable | None]]:
    if len(form) == 2:
        for part, value in zip(form[1], item if isinstance(item, tuple) else item.items, strict=True):
            yield from _parts(part, value)
    elif isinstance(item, Scalar):
        yield filled((), item), None
    elif isinstance(item, Array):
        yield item.formula(), item.store
    else:
        formula = _numbers_in(item)
        assert formula
        yield formula, item


def _item(form: Form, columns: Iterator[Store], position: Scalar) -> Any:
    if len(form) == 2:
        return tuple.__new__(form[0], [_item(part, columns, position) for part in form[1]])
    store = next(columns)
    array = Array(store, store.shape[1:], lambda index: (position, *index))
    return replace(array, is_list=form[0] == "list") if array.shape else array.formula().at(())
