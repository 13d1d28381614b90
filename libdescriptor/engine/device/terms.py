"""Running kernels on a device's list, with their inputs and results there. sweep.cpp has the helpers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from libdescriptor.compiler.ir.warps import BLOCK, WARP
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.compiler.kernels.code import compile_kernel
from libdescriptor.compiler.kernels.device_code import DeviceKernel, compile_for_device
from libdescriptor.compiler.kernels.device_sources import for_device
from libdescriptor.compiler.kernels.execution import Execution
from libdescriptor.compiler.kernels.request import Request
from libdescriptor.engine.device.base import Array, Device, kernels_in
from libdescriptor.engine.device.lists import STOP, DeviceList
from libdescriptor.engine.device.opening import open_device
from libdescriptor.engine.programs import Programs
from libdescriptor.engine.results import Found
from libdescriptor.errors import InputError, KernelError
from libdescriptor.support.arrays import Floats
from libdescriptor.support.memory import TooLargeError

_ARENA_FULL, _FAILED = 1, 2  # As in src/kernel_abi.h.
_NOT_FINITE = {(1 << 20) - 1: "value", (1 << 20) - 2: "derivative"}  # As in common.hpp.
_TOTALS, _MOST_COLUMNS = 10, 256


class Given(NamedTuple):
    """What a request reads besides the structures, on the device. None stands for zeros."""

    positions_dot: Array | None = None  # (N, 3)
    strain_dot: Array | None = None  # (B, 3, 3)
    parameters_dot: Array | None = None  # As `derived_tangent` gives it.
    out_bar: Array | None = None  # (N, K)
    out_bar_dot: Array | None = None  # (N, K)
    positions_dash: Array | None = None  # (N, 3)


@dataclass(eq=False)
class _Codes:
    """What outlasts a kernel's parameters."""

    source: KernelSource
    execution: Execution
    kernels: dict[Request, DeviceKernel] = field(default_factory=dict)
    scratch: dict[Request, int] = field(default_factory=dict)  # Bytes a thread.

    def __call__(self, request: Request) -> Any:
        if request.function != "kernel":
            return compile_kernel(self.source, request)
        if request not in self.kernels:
            execution = replace(self.execution, precision="double") if request.in_double else self.execution
            asked = replace(request, execution=execution, in_double=False)
            self.kernels[request] = compile_for_device(self.source, asked)
        return self.kernels[request]


@dataclass(eq=False)
class DeviceTerm(Programs):
    """A kernel's parameters, on a device. `prepare` and its derivatives run on the host, as for the CPU.

    Each atom takes all its pairs of a pair term, so `source` is one of a site's energy.
    """

    compiled: _Codes
    _tables: dict[bool, dict[str, Any]] = field(default_factory=dict)  # By whether the code is mixed.

    @classmethod
    def like(
        cls, host: Programs, source: KernelSource, execution: Execution, earlier: DeviceTerm | None
    ) -> DeviceTerm:
        codes = earlier.compiled if earlier else _Codes(for_device(source), execution)
        return cls(
            codes.source, codes, host.parameters, host.cutoffs, host.reach, host.place, host.max_scratch
        )

    @cached_property
    def device(self) -> Device:
        return open_device(self.compiled.execution.device)

    def kernel(self, request: Request) -> DeviceKernel:
        return self.compiled(request)

    def run(
        self,
        request: Request,
        neighbors: Any,
        inputs: Sequence[Any],
        sign: float,
        virials: bool,
        threads: int,
    ) -> Found:
        return neighbors.evaluate([self], request, inputs, sign=sign, virials=virials)

    def tables(self, request: Request) -> dict[str, Any]:
        """The arguments that follow from the parameters, as src/program.cpp makes them for the CPU."""
        if (is_mixed := self.kernel(request).info.is_mixed) not in self._tables:
            place, upload, kinds = self.place, self.device.upload, len(self.cutoffs)
            codes, derived = list(place.codes or range(kinds)), self.derived(request)
            centers = [-1 if kind in place.idle else code for kind, code in enumerate(codes)]
            self._tables[is_mixed] = {
                "parameters": upload(_with_singles(derived) if is_mixed else derived),
                # A little short, so that a kernel's own distance is below the cutoff however it rounds.
                "limits": upload(self.cutoffs * (self.cutoffs * (1 - 2.0 ** (-20 if is_mixed else -49)))),
                "codes": upload([codes, centers], np.int32),
                "atom_values": None if place.values is None else upload(place.values),
                "kinds": kinds,
                "size": len(derived),
                "stride": 1 if place.values is None else 2,
                "outputs": self.source.outputs,
                "scale": place.scale,
            }
        return self._tables[is_mixed]


def _with_singles(doubles: Floats) -> Floats:
    singles = np.zeros(len(doubles) + len(doubles) % 2, np.float32)
    with np.errstate(over="ignore"):
        singles[: len(doubles)] = np.where(np.abs(doubles) < np.finfo(np.float32).tiny, 0, doubles)
    return np.concatenate([doubles, singles.view(float)])


def evaluate(
    terms: Sequence[DeviceTerm],
    request: Request,
    listed: DeviceList,
    given: Given = Given(),  # noqa: B008 (it is immutable)
    **options: Any,
) -> Found:
    """`enqueue`, until the results hold."""
    while True:
        found = enqueue(terms, request, listed, given, **options)
        if listed.check():
            return found


def enqueue(
    terms: Sequence[DeviceTerm],
    request: Request,
    listed: DeviceList,
    given: Given = Given(),  # noqa: B008
    *,
    sign: float = 1.0,
    virials: bool = False,
    by_neighbor: bool = False,
    reach: float = 0.0,
) -> Found:
    """The sum of the terms' results, as new device arrays. They hold only if `listed.check()` then says so.

    `sign` multiplies the gradient. Only a single term can give derivatives by its parameters.
    With `by_neighbor`, each pair's part of `virials` goes to the neighbour, as the heat flux needs.
    """
    device, atoms, structures, writes = listed.device, listed.atoms, listed.structures, request.writes
    for term in terms:
        _check_fit(term, listed)
        term.tables(request)  # Compiling and `prepare` may fail, which must not leave a step half queued.
    listed.update(max(reach, *(max(term.reach, term.cutoffs.max()) for term in terms)))
    has_gradient, outputs = request.by.positions, terms[0].source.outputs
    by_values = has_gradient and request.by.parameters and terms[0].place.values is not None
    columns = max(1, _MOST_COLUMNS >> max(structures - 1, 0).bit_length())
    shapes = {
        "values": ("out" in writes, (atoms, outputs)),
        "values_dot": ("out_dot" in writes, (atoms, outputs)),
        "gradient": (has_gradient, (atoms, 3)),
        "totals": (has_gradient, (structures, _TOTALS, columns)),
        "virials": (virials, (atoms, 3, 3)),
        "atom_values_bar": (by_values, (atoms,)),
    }
    results: dict[str, Any] = {
        name: device.zeros(shape) if is_wanted else None for name, (is_wanted, shape) in shapes.items()
    }
    options = {"sign": sign, "columns": columns, "by_neighbor": by_neighbor}
    for term in terms:
        results |= _Sweep(term, request).run(listed, given, results | options)
    if has_gradient:
        results |= {"strain_gradient": device.empty((structures, 3, 3)), "sums": device.empty(structures)}
        device.launch(
            kernels_in("sweep.cpp"), "add_columns", _TOTALS * structures, **results, columns=columns
        )
    return Found._make(map(results.get, Found._fields))


def _check_fit(term: DeviceTerm, listed: DeviceList) -> None:
    if listed.kinds > (count := len(term.cutoffs)):
        name = listed.name(int(listed.species.argmax()))
        raise InputError(f"{name} has species code {listed.kinds - 1}, but there are only {count} species")
    if (values := term.place.values) is not None and len(values) != listed.atoms:
        raise InputError(
            f"{term.source.name} has values for {len(values)} atoms, but there are {listed.atoms}"
        )


@dataclass(eq=False)
class _Sweep:
    """One term over all the centres, a chunk at a time: gather, kernel, scatter."""

    term: DeviceTerm
    request: Request

    def __post_init__(self) -> None:
        self.code, self.info = self.term.kernel(self.request)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Sweep) and self.term is other.term and self.request == other.request

    def run(self, listed: DeviceList, given: Given, results: dict[str, Any]) -> dict[str, Array]:
        """Add to the results, and return the derivatives by the parameters."""
        term, request, device, helpers = self.term, self.request, listed.device, kernels_in("sweep.cpp")
        arguments = listed.arrays | term.tables(request) | given._asdict() | results
        arguments["rows"] = rows = max(-(-arguments["longest"] * arguments["stride"] // 2) * 2, 2)
        if request not in (sizes := term.compiled.scratch):  # A first guess, which `recover` doubles.
            sizes[request] = 64 * min(16 + rows, term.max_scratch // 64) * ("__ld_fresh" in self.code.text)
        arguments["scratch"] = sizes[request]
        arguments["stop"] = listed.flags.part(STOP, (1,))
        arguments["term"] = listed.number_of(self)
        arguments["mirrored"] = term.place.pairs and not request.weighted
        size, copies = arguments["size"], self.info.parameter_lanes
        sums = {
            name: device.zeros((copies, size)) for name in request.writes if name.startswith("parameters")
        }
        chunk, lanes = self._workspace(listed, rows, arguments["scratch"])
        arguments |= dict.fromkeys(("out", "out_dot", "r_bar")) | lanes | sums
        gathering = arguments | {"species": lanes["species"] if term.source.species > 1 else None}
        scattering: dict[str, Any] = arguments | {"r_bar_first": None}
        if "r_bar_dot" in lanes:
            scattering.update(r_bar=lanes["r_bar_dot"], r_bar_first=lanes.get("r_bar"))
        steps = [(helpers, "gather", gathering)]
        for name in request.reads:
            if name.startswith("out"):
                steps.append(
                    (
                        helpers,
                        "gather_weights",
                        arguments | {"by_atom": getattr(given, name), "by_lane": lanes[name]},
                    )
                )
            elif name.startswith("r_"):
                second = (
                    {"positions_dot": given.positions_dash, "strain_dot": None} if name == "r_dash" else {}
                )
                steps.append((helpers, "gather_tangents", arguments | second | {"tangents": lanes[name]}))
        steps += [(self.code, self.info.symbol, arguments), (helpers, "scatter", scattering)]
        for first in range(0, listed.atoms, chunk):
            for code, name, own in steps:
                device.launch(code, name, min(chunk, listed.atoms - first), **own, first=first)

        totals = {name: device.empty(size) for name in sums}
        for name in sums:
            own = {"copies": sums[name], "count": copies, "size": size, "sums": totals[name]}
            device.launch(helpers, "add_copies", size, **own, scale=term.place.scale)
        return totals

    def recover(self, listed: DeviceList, atom: int, code: int) -> None:
        term, name, where = self.term, self.term.source.name, listed.name(atom)
        if what := _NOT_FINITE.get(code):
            nearest = listed.nearest(atom, term.cutoffs)
            around = f"whose nearest neighbour is {nearest:.6g} Å away"
            raise KernelError(
                f"{name} gave a {what} that is not finite (NaN or infinity) at {where}, "
                + (around if nearest < math.inf else "which has no neighbours"),
                what,
            )
        if code != _ARENA_FULL:
            message, kind = self.info.failures[code - _FAILED], self.info.kinds[code - _FAILED]
            raise KernelError(f"{name} failed at {where}: {message}", kind)
        size, most = (
            term.compiled.scratch.pop(self.request, 0),
            min(term.max_scratch, listed.device.memory // WARP),
        )
        if size >= most // 64 * 64:
            raise KernelError(
                f"{name} failed at {where}: it ran out of scratch memory "
                f"(on device {listed.device.name!r} it can have {most} bytes a thread)",
                "scratch",
            )
        term.compiled.scratch[self.request] = min(max(2 * size, 1024), most // 64 * 64)

    def _workspace(self, listed: DeviceList, rows: int, scratch: int) -> tuple[int, dict[str, Array]]:
        """The threads of a chunk, and their arrays."""
        lengths = {"r": 3 * rows, "out": self.term.source.outputs}
        names = ("r", *self.request.reads, *self.request.writes)
        arrays = {x: (lengths[stem], "f8") for x in names if (stem := x.partition("_")[0]) in lengths}
        arrays |= dict.fromkeys(("species", "others"), (rows, "i4")) | {"arena": (scratch, "u1")}
        arrays |= dict.fromkeys(("n", "center", "atoms", "status"), (1, "i4"))
        each = sum(length * np.dtype(type).itemsize for length, type in arrays.values())
        device, atoms = listed.device, max(listed.atoms, 1)
        fitting = max(device.workspace // each // BLOCK * BLOCK, WARP)
        chunk = -(-atoms // -(-atoms // fitting))  # Even ones, so that the last also fills the device.
        while True:
            chunk = -(-chunk // WARP) * WARP
            try:
                return chunk, {x: device.empty(chunk * length, type) for x, (length, type) in arrays.items()}
            except TooLargeError:
                if chunk == WARP:
                    raise
                chunk //= 2
