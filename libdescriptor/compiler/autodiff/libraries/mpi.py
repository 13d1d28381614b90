"""The table of MPI.

Every message of floats carries derivatives, since a rank can't know which of its partner's are active. A call
goes to its namesake in `cc/mpi/`, after a *lane* that gives the shadows of its buffers. In reverse mode that
records what was sent and received, and the backward sweep has it undone. A lane's own derivative is one more.
"""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from libdescriptor.compiler.analysis.libraries import Effects, Extent, Span, communicates
from libdescriptor.compiler.analysis.pointers import Region
from libdescriptor.compiler.autodiff.guards import Guards
from libdescriptor.compiler.ir.build import allocate, apply, cast, compare, into, select
from libdescriptor.compiler.ir.nodes import (
    F32,
    F64,
    I32,
    I64,
    PTR,
    Op,
    Symbol,
    Type,
    Value,
    append,
    const,
    number,
)
from libdescriptor.compiler.ir.rewrite import expand
from libdescriptor.errors import NotDifferentiableError

if TYPE_CHECKING:
    from libdescriptor.compiler.autodiff.shadows import Shadows

# A buffer has the next `type`, and the next `count` if that comes first. `out` gets no floats.
MESSAGES = {
    "Send": "sent count type - - comm",
    "Isend": "sent count type - - comm out",
    "Recv": "received count type - - comm out",
    "Irecv": "received count type - - comm out",
    "Sendrecv": "sent count type - - received count type - - comm out",
    "Sendrecv_replace": "both count type - - - - comm out",
    "Probe": "- - comm out",
    "Iprobe": "- - comm out out",
    "Wait": "out out",
    "Waitall": "- out out",
    "Waitany": "- out out out",
    "Waitsome": "- out out out out",
    "Test": "out out out",
    "Testall": "- out out out",
    "Testany": "- out out out out",
    "Testsome": "- out out out out",
    "Comm_free": "out",
    "Type_free": "out",
}
COLLECTIVES = {
    "Bcast": "both count type - comm",
    "Reduce": "sent received count type op - comm",
    "Allreduce": "sent received count type op comm",
    "Reduce_scatter": "sent received - type op comm",
    "Reduce_scatter_block": "sent received - type op comm",
    "Gather": "sent count type received - type - comm",
    "Gatherv": "sent count type received - - type - comm",
    "Allgather": "sent count type received - type comm",
    "Allgatherv": "sent count type received - - type comm",
    "Scatter": "sent - type received count type - comm",
    "Scatterv": "sent - - type received count type - comm",
    "Alltoall": "sent - type received - type comm",
    "Alltoallv": "sent - - type received - - type comm",
}
_ALIKE = {"Bsend": "Send", "Rsend": "Send", "Ibsend": "Isend", "Irsend": "Isend"}
_QUERIES = re.compile(
    r"""Barrier | Abort | Wti(me|ck) | Initialized | Finalized | Query_thread | Is_thread_main | Dims_create
    | Get_(count|elements|processor_name|version|library_version) | Request_free | Topo_test | (Cart|Group)\w+
    | Comm_(rank|size|dup|split|split_type|create|create_group|group|compare|test_inter|remote_size|[cf]2[cf])
    | Type_(contiguous|vector|indexed|create_(h?(vector|indexed\w*)|struct|subarray|resized))
    | Type_(size|commit|dup|get_\w*extent) | Error_\w+""",
    re.VERBOSE,
)
_NAME = re.compile(r"(P?MPI|__ld_openmpi|__ld_mpich)_(\w+)")

# Handles: the end of a symbol's name in Open MPI, and a number in MPICH.
_FLOATS: dict[str | int, Type] = {"double": F64, "float": F32, 0x4C00080B: F64, 0x4C00040A: F32}
_OPERATIONS = {"op_max", "op_min", "op_sum", 0x58000001, 0x58000002, 0x58000003}
_INTEGERS = re.compile(
    r"(unsigned_)?(short|long|long_long(_int)?)|unsigned|2?int|u?int(16|32|64)_t|aint|offset|count"
)
_BYTES = re.compile(r"(\w+_)?(char|bool)|byte|packed|u?int8_t|long_double|\w+_int|longdbl_int")
_MPICH_INTEGERS = {0x203, 0x204, 0x405, 0x406, 0x807, 0x808, 0x809, 0x819, 0x816, 0x238, 0x23C, 0x439, 0x43D}
_MPICH_INTEGERS |= {0x83A, 0x83E, 0x843, 0x844, 0x845}
_NULL = const(PTR, 0)


def _handle(value: Value) -> str | int | None:
    if isinstance(value, Symbol):
        return value.name.removeprefix("ompi_mpi_")
    return number(value) % 2**32 if value.type == I32 and number(value) is not None else None


def _kind(datatype: Value) -> str:
    """Either "integers", or "bytes" that have no derivative but may hold floats, or else perhaps "floats"."""
    handle = _handle(datatype)
    if isinstance(handle, str):
        return (
            "integers" if _INTEGERS.fullmatch(handle) else "bytes" if _BYTES.fullmatch(handle) else "floats"
        )
    if handle is not None and handle >> 16 == 0x4C00:
        is_bytes = handle >> 8 & 0xFF == 1 or handle & 0xFFFF == 0x100C  # Or a long double.
        return "integers" if handle & 0xFFFF in _MPICH_INTEGERS else "bytes" if is_bytes else "floats"
    return "bytes" if handle is not None and 0 <= handle - 0x8C000000 <= 4 else "floats"  # As MPI_DOUBLE_INT.


def _name(call: Op) -> str:
    found = _NAME.fullmatch(call.args[0].name)
    return _ALIKE.get(found[2], found[2]) if found else ""


def _parameters(call: Op) -> list[str]:
    """One for each operand."""
    return ["callee", *(MESSAGES | COLLECTIVES).get(_name(call), "").split()]


class _Buffer(NamedTuple):
    position: int
    role: str  # As in the table.
    kind: str
    real: Type | None
    items: int | None  # The position of its count, if that is the whole buffer's.


def _buffers(call: Op) -> list[_Buffer]:
    words, found = _parameters(call), []
    operation = _handle(call.args[words.index("op")]) if "op" in words else None
    for position in (i for i, word in enumerate(words) if word in ("sent", "received", "both")):
        at = words.index("type", position)
        kind, real = _kind(call.args[at]), _FLOATS.get(_handle(call.args[at]) or 0)
        kind = "bytes" if kind == "floats" and operation not in (None, *_OPERATIONS) else kind
        found.append(
            _Buffer(position, words[position], kind, real, at - 1 if words[at - 1] == "count" else None)
        )
    return found


def _span(call: Op, buffer: _Buffer) -> Span:
    position, role, kind, real, items = buffer
    count = number(call.args[items]) if items else None
    size = max(count, 1) * real.size if real and count is not None else None
    source = "ranks" if kind == "floats" and role != "sent" else "itself"
    return Span(position, kind != "integers", role != "received", role != "sent", real, size, source)


def _extents(name: str, buffers: list[_Buffer], args: list[Value]) -> dict[int, Extent]:
    """Of the buffers that every rank must have."""
    found, one = {}, const(I64, 1)
    for position, role, _, real, items in buffers:
        if not (real and items and (name in MESSAGES or name in ("Bcast", "Allreduce"))):
            continue
        count, datatype, rank = args[items : items + 3]
        is_used = compare("sgt", count, 0)
        if name in MESSAGES and role != "both":  # Any address will do for MPI_PROC_NULL.
            is_used = apply("and", is_used, compare("ne", rank, -2 if datatype.type == PTR else -1))
        size = select(is_used, cast("sext", count, I64) * real.size, 0)
        found[position] = Extent(args[position], one, one, size)
    return found


def effects(call: Op) -> Effects | None:
    name, words = _name(call), _parameters(call)
    if name == "lane" and number(call.args[1]):
        return Effects(tuple(Span(i, True, True, False, source="always") for i in (3, 4)))
    if name == "lane":
        return Effects((Span(3, True, True, False), Span(4, True, False, True, source="ranks")))
    if name in ("at", "record", "undo", "finish"):
        return Effects((), communicates=name == "finish")
    if _QUERIES.fullmatch(name):
        first = 2 if re.match(r"Barrier|Abort|Comm_|Cart|Topo", name) else 1  # After the communicator.
        words = ["out" if i >= first and _is_address(x) else "-" for i, x in enumerate(call.args)]
    elif len(words) == 1 or len(words) != len(call.args):
        return None
    buffers = _buffers(call)
    spans = [Span(i, False, True, True) for i, word in enumerate(words) if word == "out"]
    return Effects(
        (*spans, *(_span(call, x) for x in buffers)),
        partial(_extents, name, buffers),
        name in MESSAGES or any(x.kind == "floats" for x in buffers),
    )


def _is_address(value: Value) -> bool:
    return value.type == PTR and not (isinstance(value, Symbol) and value.name.startswith("ompi_"))


def is_mpi(call: Op) -> bool:
    return bool(_name(call))


def rewindable(call: Op) -> list[tuple[Value, bool]]:
    """The buffers of floats, and whether a call writes each. With `rewinds`, its reverse undoes that."""
    buffers = _buffers(call) if communicates(call) else []
    return [(call.args[x.position], x.role != "sent") for x in buffers if x.kind == "floats"]


def _library(call: Op) -> str | None:
    """The start of the names in `cc/mpi/`, if the call's handles tell which MPI it is."""
    words = _parameters(call)
    if call.args[0].name.startswith("__ld_"):
        return call.args[0].name.removesuffix(_name(call))
    if "comm" not in words:
        return None
    return "__ld_openmpi_" if call.args[words.index("comm")].type == PTR else "__ld_mpich_"


def _runtime(library: str, name: str, *args: Value | int) -> Op:
    values = [x if isinstance(x, Value) else const(I32, x) for x in args]
    op = append(Op("call", [Symbol(library + name), *values]))
    op.attrs["library"] = effects(op)
    return op


def redirect(shadows: Shadows) -> None:
    """Send the calls that communicate to `cc/mpi/`, which must also know where each sweep ends."""
    activity = shadows.activity
    calls = dict.fromkeys(filter(communicates, activity.walk()))
    library = next(filter(None, map(_library, calls)), None)
    if library is None:
        return
    guards = Guards(shadows.module, activity)

    def rule(op: Op) -> list[Value] | None:
        if op in calls and _name(op) == "finish":
            return []  # That of an inner derivative.
        if op in calls and not op.args[0].name.startswith(library):
            _runtime(library, "at", guards.message(op, op.args[0].name))
            op.args[0] = Symbol(library + _name(op))
        return None

    for function in (activity.pointers.root, *activity.involved):
        expand(function.body, rule)
    body, ends = activity.pointers.root.body, list[Op]()
    with into(ends, activity.pointers.root.location):
        _runtime(library, "finish", 0).attrs["first"] = True
        _runtime(library, "finish", not shadows.is_reverse)
    inside = (op.with_inner() for op in body.ops)
    last = max(i for i, each in enumerate(inside, 1) if any(x.name == "call" for x in each))
    body.ops[:last] = [ends[0], *body.ops[:last], ends[1]]


class MessageRule:
    """One call, with the methods of `Custom`."""

    def __init__(self, shadows: Shadows, call: Op) -> None:
        self.shadows, self.call, self.name = shadows, call, _name(call)
        self.library = _library(call) or ""
        self.events: Value = _NULL
        self.buffers: dict[str, Value] = {"sent": _NULL, "received": _NULL}  # Those that may hold floats.
        if self.name == "lane":
            self.buffers = dict(zip(self.buffers, call.args[3:], strict=True))
        for position, role, kind, _, items in _buffers(call):
            if kind == "floats":
                self.buffers["sent" if role == "sent" else "received"] = call.args[position]
            else:
                self._require_constant(call.args[position], call.args[items] if items else None, kind)
        self.is_needed = call.args[0].name.startswith("__ld_") and self.name not in ("at", "record")

    def _require_constant(self, buffer: Value, count: Value | None, kind: str) -> None:
        activity = self.shadows.activity
        if not activity.points_to_varied(buffer):
            return
        if kind == "integers":
            holds_floats = activity.types.may_hold(buffer, 2, "float")
        else:
            holds_floats = activity.types.may_move_floats(self.call, [buffer], count or Value(I64))
        if holds_floats:
            raise NotDifferentiableError(
                f"this MPI_{self.name} moves active data, but its datatype or operation has no derivative",
                self.call.location,
                "use MPI_DOUBLE or MPI_FLOAT, and MPI_SUM, MPI_MIN or MPI_MAX",
            )

    def _shadow(self, buffer: Value) -> Value:
        if buffer not in self.shadows.duals or not self.shadows.activity.points_to_varied(buffer):
            return _NULL
        return select(compare("ne", self.shadows.duals[buffer], buffer), self.shadows.duals[buffer], _NULL)

    def _lane(self) -> None:
        shadows, activity, (sent, received) = self.shadows, self.shadows.activity, self.buffers.values()
        is_backward = self.name == "lane" and number(self.call.args[1])
        for buffer in (sent, received) if is_backward else (sent,):
            if error := shadows.missing_shadow(self.call, buffer):
                raise error
        regions = [r for r in activity.pointers[received] if not activity.has_shadow(r) or r.indirect]
        is_strict: Value = const(I32, not regions or not all(map(self._is_ignored, regions)))
        if self.name == "lane":
            is_strict = select(compare("eq", received, _NULL), self.call.args[2], is_strict)
        lane = self._shadow(sent), self._shadow(received)
        _runtime(self.library, "lane", shadows.is_reverse or is_backward, is_strict, *lane)

    def _is_ignored(self, region: Region) -> bool:
        """Whether reading it is refused, or else it is registered as inactive."""
        activity = self.shadows.activity
        is_exempt = region.kind == "global" and region.name in self.shadows.module.inactive
        return is_exempt or (activity.region_varies(region) and not activity.has_shadow(region))

    def augment(self) -> None:
        if self.shadows.is_reverse and self.name == "undo":
            raise NotDifferentiableError(
                "cannot take a gradient of a gradient through MPI",
                self.call.location,
                "use forward mode for one of the two derivatives",
            )
        if self.name == "lane" or any(x.kind == "floats" for x in _buffers(self.call)):
            self._lane()
        if self.shadows.is_reverse and self.name not in ("lane", "finish"):
            self.events = allocate(8, "arena", name="the tape")
            _runtime(self.library, "record", self.events, self.call.attrs.pop("rewinds", False))
        append(self.call)

    def forward(self) -> list[Value]:
        self.augment()
        return self.call.results

    def gradient(self, bars: list[Value]) -> list[tuple[Value, Value]]:
        if self.name != "finish":
            _runtime(self.library, "undo", self.events, *map(self.shadows.dual, self.buffers.values()))
        elif self.call.attrs.get("first"):
            _runtime(self.library, "finish", 1)
        return []
