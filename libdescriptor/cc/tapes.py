"""The calls of split mode, and the tapes that pass between them.

A tape holds a word that tells its kind, the chunks of the arena that it owns (if any), the shadows that
must stay the same, the arguments that must not be their own shadows, and a record for each second half.
`tapes.c` keeps it.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import replace

from libdescriptor.cc.convention import Argument, Derivative, Request
from libdescriptor.cc.gather import Sources
from libdescriptor.cc.passing import Passed, call
from libdescriptor.cc.sites import Site
from libdescriptor.compiler.autodiff.apart import Halves
from libdescriptor.compiler.autodiff.own_shadows import require_another_shadow
from libdescriptor.compiler.frontend.operands import resize
from libdescriptor.compiler.frontend.reader import Parameter
from libdescriptor.compiler.ir.build import (
    allocate,
    apply,
    compare,
    effect,
    emit,
    load,
    offset,
    stop_if,
    store,
)
from libdescriptor.compiler.ir.nodes import I32, I64, PTR, Symbol, Value, const, undef

_TOO_SMALL = "has less than the 8 bytes of enzyme_allocated that any tape needs"
_NO_TAPE = (
    "is given no tape from __enzyme_augmentfwd of the same function, activities and width, or one that "
    "was used up: keep a tape with enzyme_nofree"
)
_FIXED = (
    "needs the same shadows in __enzyme_augmentfwd and __enzyme_reverse, since the function follows or "
    "keeps pointers into them"
)


class Recording:
    """What `__enzyme_augmentfwd` runs. Where there are both, `backward` is made from `tangent.first`."""

    def __init__(self, request: Request, tangent: Halves | None, backward: Halves | None) -> None:
        self.tangent, self.backward = tangent, backward
        halves = [x for x in (tangent, backward) if x]
        self.first, self.is_flat = halves[-1].first, all(x.is_flat for x in halves)
        # The shadows of the pointers that are returned come last, and only pass through.
        fixed = backward.fixed[: -request.width if request.pointers else None] if backward else []
        self.fixed = [i for i, is_fixed in enumerate(fixed) if is_fixed]
        self.shadows_at = 8 if self.is_flat else 16
        apart = [] if request.shares else sorted({position for x in halves for position in x.apart})
        self.arguments_at = {x: self.shadows_at + 8 * (len(self.fixed) + i) for i, x in enumerate(apart)}
        self.tangent_at = self.shadows_at + 8 * (len(self.fixed) + len(apart))
        self.backward_at = self.tangent_at + (tangent.size if tangent else 0)
        self.size = self.backward_at + (backward.size if backward else 0)
        self.kind = const(I64, zlib.crc32(repr((request, self.size)).encode()) << 24 | 1)


class _Split(Derivative):
    MARKERS = Derivative.MARKERS | {"tape", "allocated", "nofree"}

    def __init__(
        self, site: Site, sources: Sources, passed: list[Passed], record: Callable[[Request], Recording]
    ) -> None:
        super().__init__(site, sources, passed)
        self.catch_pointers()
        request, self.values, self.duals = self.request(binds=False)
        self.recording = record(replace(request, forward=False, unwanted=(), results=True))
        self.inputs = request.inputs
        self.originals = [self.values[i] for i in request.inputs if self.values[i].type == PTR]
        self.place = self._setting("tape", "ptr", "the address of room for the tape")

    def _setting(self, marker: str, kind: str, what: str) -> Value | None:
        if marker not in self.options:
            return None
        given = self.options[marker]
        if given is None or [x.type.kind for x in given.values] != [kind]:
            raise self.error(f"enzyme_{marker} needs {what}", "write that after it")
        return given.values[0]

    def room(self) -> Value:
        """Without enzyme_allocated, the place holds only a pointer."""
        room, given = self._setting("allocated", "int", "a number of bytes"), self.options.get("allocated")
        if room is None or given is None or self.place is None:
            return const(I64, 0)
        if isinstance(given.constant, int) and given.constant < 8:
            raise self.error(f"this call {_TOO_SMALL}", "give it the size that __enzyme_augmentsize returns")
        room = resize(room, I64, signed=True)
        stop_if(compare("slt", room, 8), _TOO_SMALL)
        return room


class Size(_Split):
    """`__enzyme_augmentsize`, which is given only activities."""

    gives_gradients = False

    def argument(self, parameters: list[Parameter], what: str) -> Argument:
        values: list[Value] = [undef(leaf) for parameter in parameters for leaf in parameter.type.leaves]
        return Argument(self.activity(parameters, what).removesuffix("v"), values)

    def answer(self) -> list[Value]:
        self.finish()
        return [const(I64, self.recording.size)]


class Augment(_Split):
    """`__enzyme_augmentfwd` returns the tape, the function's results, and the shadows of its pointers."""

    gives_gradients = False

    def answer(self) -> list[Value]:
        self.finish()
        recording, room, leaves = self.recording, self.room(), self.declared.leaves
        if self.place is None and PTR not in leaves[:1] + leaves[-1:]:
            raise self.error(
                "the tape of this call would be lost",
                "declare it to return void*, or a struct of that and the result, or pass enzyme_tape",
            )
        tape, place = allocate(recording.size, "stack"), self.place or allocate(8, "stack")
        store(tape, recording.kind)
        for at, i in enumerate(recording.fixed):
            original = self.originals[i // self.width]
            stop_if(apply("and", compare("eq", self.duals[i], 0), compare("ne", original, 0)), _FIXED)
            store(offset(tape, recording.shadows_at + 8 * at), self.duals[i])
        for position, at in recording.arguments_at.items():
            store(offset(tape, at), self.values[position])
        arguments = self.values + [offset(tape, recording.tangent_at)] * bool(recording.tangent)
        arguments += [*self.duals, offset(tape, recording.backward_at)] * bool(recording.backward)
        opened = None if recording.is_flat else emit("call", [Symbol("__ld_tape_open")], PTR)
        results = call(recording.first, arguments)
        if opened is not None:
            store(offset(tape, 8), emit("call", [Symbol("__ld_tape_close"), opened], PTR))
        effect("call", [Symbol("__ld_tape_put"), tape, const(I64, recording.size), place, room])
        results = [] if "noret" in self.options else results
        if self.slots and len(leaves) > len(results) + (self.place is None):
            for lane in range(self.width):
                results += self.shadow_pointers(lane) if recording.backward else [const(PTR, 0)]
        if self.place is not None:
            return [] if leaves == (PTR,) and self.scalars != (PTR,) else results
        return [load(PTR, place), *results] if leaves[0] == PTR else [*results, load(PTR, place)]


class Resume(_Split):
    """`__enzyme_reverse` and `__enzyme_fwdsplit`. The seeds of the result, and the tape, come last."""

    MARKERS = _Split.MARKERS - {"primal_return"}

    def answer(self) -> list[Value]:
        self._seeds, place = super().seeds(), self.place
        self.room()
        if self._seeds and not self.forward and len(self.rest) > (place is None):
            types = [x for x in self.scalars if x.is_float]
            lanes = [self.take(types, "the seed of the result", len(types) > 1) for _ in range(self.width)]
            self._seeds = [x for seeds in zip(*lanes, strict=True) for x in seeds]
        if place is None:
            self.fix = "pass what __enzyme_augmentfwd returned as the last argument, or use enzyme_tape"
            store(place := allocate(8, "stack"), self.take([PTR], "the tape")[0])
        self.place = place
        return self.results(self._run)

    def seeds(self) -> list[Value]:
        return self._seeds

    def _run(self, _request: Request, _arguments: list[Value]) -> list[Value]:
        recording, tape = self.recording, allocate(self.recording.size, "stack")
        halves = recording.tangent if self.forward else recording.backward
        assert halves is not None and self.place is not None
        args = [tape, const(I64, recording.size), self.place, recording.kind]
        stop_if(compare("eq", emit("call", [Symbol("__ld_tape_get"), *args], I32), 0), _NO_TAPE)
        for at, i in enumerate(() if self.forward else recording.fixed):
            stop_if(
                compare("ne", load(PTR, offset(tape, recording.shadows_at + 8 * at)), self.duals[i]), _FIXED
            )
        given = (x for x in self.inputs if self.forward or self.values[x].type == PTR)
        for position, dual in zip((x for x in given for _ in range(self.width)), self.duals, strict=True):
            if position in halves.apart and position in recording.arguments_at:
                require_another_shadow(load(PTR, offset(tape, recording.arguments_at[position])), dual)
        record = offset(tape, recording.tangent_at if self.forward else recording.backward_at)
        found = call(halves.second, [record, *self.duals, *([] if self.forward else self._seeds)])
        if "nofree" not in self.options:
            chunks = const(PTR, 0) if recording.is_flat else load(PTR, offset(tape, 8))
            effect("call", [Symbol("__ld_tape_free"), self.place, chunks])
        return [*map(undef, self.scalars), *found]


SPLIT_CALLS: dict[str, type[Size | Augment | Resume]] = {
    "augmentsize": Size,
    "augmentfwd": Augment,
    "reverse": Resume,
    "fwdsplit": Resume,
}
