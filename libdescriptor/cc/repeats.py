"""What of a loop's iteration can run a second time, for `checkpoints.py`.

A call of code that we can't see runs once, and a replay is told its results. So it is with *foreign*
memory, which such code may change or free: a replay doesn't write to it, and is told what was read.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from libdescriptor.compiler.analysis.calls import called_name, is_harmless, only_prints, parallel_library
from libdescriptor.compiler.analysis.libraries import communicates, spans
from libdescriptor.compiler.analysis.pointers import Place, Pointers, Region, accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.nodes import I8, PTR, Block, Function, Module, Op, Symbol, Value

# These change nothing that compiled code can see.
_QUIET = re.compile(
    r"""_*( v?[fd]?printf | f?puts | f?putc | putchar | fwrite | fflush | fopen(64)? | fclose | perror | write
        | s?rand(om)? | [dlms]rand48 | clock | u?sleep | getenv | strlen | strn?cmp | memcmp | bcmp | ato[ifl]
        | MPI_Wtime | omp_get_(wtime|thread_num|num_threads|max_threads) | errno_location
        | FortranAio(BeginExternal\w*Output|Output\w+|EndIoStatement) )(_chk|_unlocked)?$""",
    re.VERBOSE,
)
# These change the stream that is their first argument,
_STREAM = re.compile(
    r"_ZN?K?(So|St(3__1)?(ls|\d+(basic_ostream|__ostream_insert|endl|flush|ctype|basic_ios)))"
)
# and these no more than their arguments lead to.
_CONTAINED = re.compile(r"_ZN?K?S[tsiod]|_*(isoc\d\d_)?(v?[fs]?scanf|fread|fgets|f?getc|fseek|ftell|feof)")
_KNOWN = ops.PURE | ops.CONTROL | ops.WRITES | {"load", "alloc", "free", "call", "fail"}


class Apart(Pointers):
    """Here the memory behind each global is a region, and `unknown` is only what libraries own."""

    def __init__(self, module: Module, root: Function) -> None:
        self._behind: dict[Region, Region] = {}
        super().__init__(module, root)

    def _discover(self, load: Op, region: Region, place: Place, seen: set[Region]) -> None:
        libraries = self.unknown
        if region.kind == "global":
            self.unknown = self._behind.setdefault(region, Region("unknown", region.name))
        elif region.kind == "unknown":
            self.unknown = region
        super()._discover(load, region, place, seen)
        self.unknown = libraries


def returning(block: Block) -> Iterator[Op]:
    """The ops inside, less those on the way to a failure."""
    for op in () if any(op.name == "fail" for op in block.ops) else block.ops:
        yield op
        for inner in op.blocks:
            yield from returning(inner)


def callee(op: Op, pointers: Pointers) -> Function | None:
    functions, is_foreign = pointers.callees(op)
    return None if is_foreign or not isinstance(op.args[0], Symbol) else functions[0]


def reached(block: Block, pointers: Pointers) -> tuple[list[Op], list[Function]]:
    """The ops that a block may run, and the functions that it calls."""
    found, functions = list(returning(block)), dict[Function, None]()
    for op in found:
        if op.name == "call" and (function := callee(op, pointers)) and function not in functions:
            functions[function] = None
            found += returning(function.body)
    return found, list(functions)


def is_capacity(op: Op) -> bool:
    return called_name(op) == "malloc_usable_size"


class Repeats:
    """`obstacle` is an op for whose sake the loop must keep its whole tape, if there is one."""

    def __init__(self, loop: Op, mirrors: list[Op], pointers: Pointers) -> None:
        self.pointers, self.derivative = pointers, loop.attrs["steps"][0]
        self.ops, self.functions = reached(loop.blocks[0], pointers)
        self.allocated = {r for op in self.ops if op.name == "alloc" for r in pointers[op.result]}
        self.once = {op for op in self.ops if self._runs_once(op)}
        self.varied = {
            r
            for op in pointers.walk()
            if op.attrs.get("varied")
            for x in accesses(op)
            for r in pointers[x.pointer]
        }
        self.foreign = {pointers.unknown}
        self.streams = {pointers.unknown}
        self.doubtful: set[Region] = set()  # Active memory, of which only the floats are sure to stay.
        self.lent: set[Region] = set()  # What unseen code in the loop may have been handed earlier.
        self.is_open = False  # Whether any of the caller's memory may change unseen.
        self.obstacle = next(filter(self._is_obstacle, self.ops), None)
        if self.obstacle is None:
            self._find_foreign()
            self.obstacle = self._unsafe(loop, mirrors)

    def _runs_once(self, op: Op) -> bool:
        if op.name != "call" or callee(op, self.pointers):
            return False
        return op.attrs.get("effects") != "none"

    def _is_obstacle(self, op: Op) -> bool:
        if op.name == "opaque":
            return not (is_harmless(op) and " asm " in op.attrs["text"])
        if op.name not in _KNOWN or op.attrs.get("volatile") or op.attrs.get("atomic"):
            return True
        if op.attrs.get("team") or (op.name in ("alloc", "free") and "abi" in op.attrs):
            return True
        if communicates(op) or any(span.floats for _, span in spans(op)):
            return True
        if op.name == "free":
            return len(op.args) > 3
        if op.name == "call" and op not in self.once and "byval" in str(op.attrs.get("abi")):
            return bool(callee(op, self.pointers))  # The copy would be made unseen.
        if op not in self.once or op.attrs.get("guard") or is_capacity(op):
            return False
        # Our own runtime may use the arena, and a function that is handed on may be a derivative.
        name = called_name(op)
        is_handed_code = any(r.kind == "function" for x in op.args[1:] for r in self.pointers[x])
        is_ours = op.attrs.get("aside") or name.startswith(("__ld_", "pthread_")) or "jmp" in name
        return bool(is_ours or is_handed_code or parallel_library(op))

    def _changed(self, call: Op) -> tuple[set[Region], str]:
        """What a call may change through its arguments, and its kind: "stream", "contained" or "open"."""
        name, given = called_name(call), [x for x in call.args[1:] if self.pointers[x]]
        is_own = name in self.pointers.module.functions
        if call.attrs.get("effects") or call.attrs.get("aside") or (_QUIET.match(name) and not is_own):
            return set(), "contained"
        if is_own and self._is_logger(self.pointers.module.functions[name]):
            return set(), "contained"
        # `std::endl` calls a virtual function of the stream's locale.
        widens = not name and [x.type for x in (*call.args[1:], *call.results)] == [PTR, I8, I8]
        if _STREAM.match(name) or (widens and self.streams.issuperset(self.pointers[call.args[0]])):
            given, kind = given[:1], "stream"
        else:
            kind = "contained" if not is_own and (is_harmless(call) or _CONTAINED.match(name)) else "open"
        return {r for r in self.pointers.reachable(given) if not r.constant}, kind

    def _is_logger(self, function: Function) -> bool:
        def is_quiet(op: Op) -> bool:
            if op.name == "call":
                return bool(_QUIET.match(called_name(op)) or called_name(op).startswith("llvm.va_"))
            owner = base_pointer(op.args[0]).op if op.name in ops.WRITES else None
            return op.name not in ops.WRITES or (owner is not None and owner.name == "alloc")

        return only_prints(function) and all(map(is_quiet, function.body.walk()))

    def _find_foreign(self) -> None:
        pointers = self.pointers
        everything = reached(pointers.root.body, pointers)[0]
        calls = list(filter(self._runs_once, everything))
        used = (r for op in self.ops for x in accesses(op) for r in pointers[x.pointer])
        behind_globals = {r for r in used if r.kind == "unknown"}
        for call in calls:
            if _STREAM.match(called_name(call)):
                self.streams |= self._changed(call)[0]
        unseen = {
            call: regions for call in calls for regions, kind in [self._changed(call)] if kind == "open"
        }
        if not self.once.isdisjoint(unseen):
            self.lent = set().union(*unseen.values()) - self.varied
            self.foreign |= self.lent
        for call in calls:
            regions, kind = self._changed(call)
            if call in self.once:
                self.foreign |= regions - self.varied
                self.doubtful |= regions & self.varied
                self.is_open |= kind == "open" or (kind == "contained" and self._is_callers(regions))
                if kind == "open" and not call.attrs.get("inactive"):
                    self.foreign |= regions
            elif "library" not in call.attrs:  # Outside the loop, it only matters that it might free them.
                regions |= behind_globals if kind == "open" else set()
                self.foreign.update(r for r in regions - self.varied if _can_be_freed(r))
        inside = set(self.ops)
        for op in everything:
            is_local = op.name != "free" or (op in inside and base_pointer(op.args[0]).op in inside)
            if not is_local and not op.attrs.get("deferred"):
                self.foreign.update(pointers[op.args[0]])
        state = None
        while state != (state := (len(self.foreign), self.is_open)):
            for op in self.ops:
                self._spread(op)

    def _is_callers(self, regions: Iterable[Region]) -> bool:
        return any(r.external and r not in self.streams for r in regions)

    def _spread(self, op: Op) -> None:
        pointers = self.pointers
        if op in self.once or (op.name == "load" and self.is_told(op)):
            # A replay's own blocks are elsewhere.
            self.foreign.update(r for x in op.results for r in pointers[x] if r in self.allocated)
        if op.name in ops.COPIES and self.is_told(op):
            self.foreign |= pointers.reachable(op.args[1:2]).difference(pointers[op.args[1]]) & self.allocated
        if (op.name in ops.WRITES or op.name == "free") and self.is_foreign(op.args[0]):
            self.foreign.update(r for r in pointers[op.args[0]] if not r.constant)
            if op.name != "free":
                is_floats = op.args[1].type.is_float and any(r.external for r in pointers[op.args[0]])
                self.is_open |= is_floats or self._is_callers(pointers[op.args[0]])

    def is_foreign(self, pointer: Value) -> bool:
        return any(
            r in self.foreign or (self.is_open and r.external and r not in self.varied)
            for r in self.pointers[pointer]
        )

    def is_steady(self, read: Op) -> bool:
        regions = self.pointers[accesses(read)[-1].pointer]
        return read.attrs.get("steady") == self.derivative or (
            bool(regions) and all(r.constant for r in regions)
        )

    def is_told(self, read: Op) -> bool:
        """Whether a replay must be told what a load or a copy found."""
        pointer = accesses(read)[-1].pointer
        regions = self.pointers[pointer]
        if self.is_steady(read) and self.allocated.isdisjoint(regions) and self.lent.isdisjoint(regions):
            return False
        if self.is_foreign(pointer):
            return True
        is_float = read.name == "load" and read.result.type.is_float
        return not is_float and any(r in self.doubtful or (self.is_open and r.external) for r in regions)

    def _unsafe(self, loop: Op, mirrors: list[Op]) -> Op | None:
        pointers = self.pointers
        if not self.foreign.isdisjoint(self.varied):
            return loop
        for region in self.allocated & (self.foreign | self.doubtful):
            if region.op and region.op.attrs["space"] == "arena":
                return region.op
        # A user's rule may have put aside the address of a block that a replay has elsewhere.
        passing = self.allocated - self.foreign
        for op in (op for mirror in mirrors for op in reached(mirror.blocks[0], pointers)[0]):
            is_block = op.name == "load" and not passing.isdisjoint(pointers[op.result])
            if is_block and not all(r.op and r.op.attrs["space"] != "heap" for r in pointers[op.args[0]]):
                return op
        return None


def _can_be_freed(region: Region) -> bool:
    return region.kind not in ("global", "function") and (not region.op or region.op.attrs["space"] == "heap")
