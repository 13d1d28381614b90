"""A kernel's machine code with one set of parameters, in the form that the runtime runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from libdescriptor.compiler.kernels.abi import GANG_FIELDS, KernelInfo, KernelSource
from libdescriptor.compiler.kernels.request import CUTOFFS, PARAMETERS, Inputs, Request
from libdescriptor.engine import _runtime
from libdescriptor.engine.neighbors import Neighbors
from libdescriptor.engine.results import Found
from libdescriptor.support.arrays import Floats

MAX_SCRATCH = 2**32


class Code(Protocol):
    @property
    def address(self) -> int: ...
    @property
    def info(self) -> KernelInfo: ...


class Foreign(NamedTuple):
    address: int
    info: KernelInfo


def bind(
    code: Code, request: Request, name: str, outputs: int, parameters: Floats, scratch: int
) -> _runtime.Program:
    info = code.info
    writes = sum(1 << GANG_FIELDS.index(x) - GANG_FIELDS.index("out") for x in request.writes)
    shapes = info.width, info.parameter_lanes, outputs
    return _runtime.Program(
        code.address, *shapes, writes, parameters, name, info.failures, info.kinds, scratch, info.is_mixed
    )


class CutoffRule:
    """A source's function `cutoffs`. It raises InputError for parameters that make no sense."""

    def __init__(self, source: KernelSource) -> None:
        self.source = source

    @cached_property
    def _code(self) -> Code:
        from libdescriptor.compiler.kernels.code import compile_kernel

        return compile_kernel(self.source, CUTOFFS)

    def __call__(self, parameters: Floats) -> Floats:
        count = self.source.species
        program = bind(self._code, CUTOFFS, self.source.name, count**2, parameters, 0)
        return _runtime.cutoffs(program).reshape(count, count)


class Place(NamedTuple):
    """How a kernel runs on a list that it shares with the other terms of a model."""

    codes: Sequence[int] = ()  # Its own code for each of the list's species, where they differ.
    pairs: bool = False  # Whether it is a pair term.
    values: Floats | None = None  # The number for each atom that it reads, if it is one that does.
    scale: float = 1.0  # Of all its results.
    idle: Sequence[int] = ()  # The list's species that it gives no energy. Their cutoffs must be 0.


@dataclass
class Programs:
    """One set of parameters, and what was made from it. Replaced whole, so no call sees a mixture."""

    source: KernelSource
    compiled: Callable[[Request], Code]
    parameters: Floats
    cutoffs: Floats
    reach: float
    place: Place
    max_scratch: int
    _derived: Floats | None = None
    _made: dict[Request, _runtime.Program] = field(default_factory=dict)

    def __getitem__(self, request: Request) -> _runtime.Program:
        if request not in self._made:
            program = self._bind(request, self.source.outputs, self.derived(request))
            program.place(self.cutoffs, self.reach, *self.place, self.compiled(request).info.is_ordered)
            self._made[request] = program
        return self._made[request]

    def run(
        self,
        request: Request,
        neighbors: Neighbors,
        inputs: Sequence[Any],
        sign: float,
        virials: bool,
        threads: int,
    ) -> Found:
        """`inputs` are those of `Request` in src/evaluate.hpp, and `sign` multiplies the gradient."""
        arguments: tuple[Any, ...] = (*inputs, sign, virials, threads)
        return Found(*_runtime.evaluate(self[request], neighbors._list, *arguments))

    def derived(self, client: Request) -> Floats:
        """What the kernel reads as its parameters: the output of `prepare`, if there is one."""
        if self._derived is None:
            derived = self._prepare(client, Request(values=True))
            self._derived = self.parameters if derived is None else derived
            self._derived.flags.writeable = False
        return self._derived

    def derived_tangent(self, client: Request, direction: Floats | None) -> Floats | None:
        request = Request(values=True, along=(PARAMETERS,))
        found = None if direction is None else self._prepare(client, request, direction)
        return direction if found is None else found

    def pulled_back(self, client: Request, gradient: Floats) -> Floats:
        """A gradient by what the kernel reads, as one by the parameters."""
        found = self._prepare(client, Request(by=PARAMETERS, weighted=True), None, gradient)
        return gradient if found is None else found

    def pulled_back_tangent(
        self, client: Request, direction: Floats, gradient: Floats, change: Floats
    ) -> Floats:
        """The derivative of `pulled_back`, where the parameters move too."""
        request = Request(by=PARAMETERS, weighted=True, along=(Inputs(parameters=True, weights=True),))
        found = self._prepare(client, request, direction, gradient, change)
        return change if found is None else found

    def _prepare(self, client: Request, request: Request, *inputs: Floats | None) -> Floats | None:
        """`prepare` or a derivative of it, or None if the kernel has none. The `client`'s code tells."""
        size = self.compiled(client).info.derived_size
        if size is None:
            return None
        program = self._bind(replace(request, function="prepare"), size, self.parameters)
        return _runtime.prepare(program, *(*inputs, None, None, None)[:3])

    def _bind(self, request: Request, outputs: int, parameters: Floats) -> _runtime.Program:
        return bind(self.compiled(request), request, self.source.name, outputs, parameters, self.max_scratch)
