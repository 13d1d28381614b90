"""What a call to BLAS, LAPACK or MPI does to memory. It is noted on the call, as `library`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from libdescriptor.compiler.ir.nodes import I64, Field, Op, Type, Value, const


class Span(NamedTuple):
    """The memory behind the operand at `position`. No span holds a pointer that we follow.

    Floats that are written depend on all that the call reads, or on "itself" alone, or on other "ranks" too.
    With "always", they vary in any case.
    """

    position: int
    floats: bool
    reads: bool
    writes: bool
    type: Type | None = None  # Of its elements, where that is known.
    size: int | None = None
    source: str = "call"

    @property
    def layout(self) -> list[Field]:
        if self.type is None:
            return []
        length = 1 << 40 if self.size is None else self.size // self.type.size
        return [Field(0, self.type, self.type.size, length)]


class Extent(NamedTuple):
    """`pieces` of `size` bytes, `stride` apart."""

    start: Value
    stride: Value
    pieces: Value
    size: Value


class Effects(NamedTuple):
    """`extents` builds, from a call's operands, the bytes of each span that it can tell, by position.

    A call that `communicates` needs its derivative even if this rank has nothing active to give.
    """

    spans: tuple[Span, ...]
    extents: Callable[[list[Value]], dict[int, Extent]] = lambda args: {}
    communicates: bool = False


def spans(op: Op) -> Iterator[tuple[Value, Span]]:
    if effects := op.attrs.get("library"):
        yield from ((op.args[span.position], span) for span in effects.spans)


def extent(call: Op, pointer: Value) -> Extent:
    """Build, at the cursor, what a span of known type covers. It is empty if the note can't tell."""
    span = next(span for x, span in spans(call) if x is pointer and span.type)
    one = const(I64, 1)
    first = Extent(pointer, one, one, const(I64, span.size or 0))
    return call.attrs["library"].extents(call.args).get(span.position, first)


def communicates(op: Op) -> bool:
    return "library" in op.attrs and op.attrs["library"].communicates
