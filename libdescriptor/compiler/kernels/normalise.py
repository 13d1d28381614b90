"""From a kernel's source to one safe and quick function that is ready to differentiate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

import numpy as np

from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.autodiff.sums import accumulate_result, recognise_accumulates
from libdescriptor.compiler.cache import cached_text
from libdescriptor.compiler.frontend.kernel import kernel_llvm
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.translate import translate
from libdescriptor.compiler.ir.nodes import PTR, Function, Module, Value
from libdescriptor.compiler.ir.rewrite import clone_function
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.kernels import confine, frozen
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.compiler.kernels.request import Request
from libdescriptor.compiler.kernels.safety.seal import extents, ranges_in, seal
from libdescriptor.compiler.kernels.species import Species
from libdescriptor.compiler.kernels.speedups.cosines import expand_cosines, shorten_series
from libdescriptor.compiler.kernels.speedups.hoisting import Hoisting
from libdescriptor.compiler.kernels.speedups.integers import tidy_integers
from libdescriptor.compiler.kernels.speedups.loops import improve_nests
from libdescriptor.compiler.kernels.speedups.order import wants_order
from libdescriptor.compiler.kernels.speedups.prepare import pass_through, whole_prepare
from libdescriptor.compiler.kernels.speedups.scratch import allocate_before_branches, read_parameters_in_place
from libdescriptor.compiler.kernels.speedups.settled import mark_settled
from libdescriptor.compiler.kernels.speedups.squares import square_roots_away
from libdescriptor.compiler.kernels.speedups.usual import specialise
from libdescriptor.compiler.kernels.speedups.vectors import reserve_vectors
from libdescriptor.compiler.lanes.layout import ignore_null_addresses
from libdescriptor.compiler.lanes.maths.sharing import share_maths
from libdescriptor.compiler.lanes.widen import find_uniform
from libdescriptor.errors import CompileError
from libdescriptor.support.shipped import INCLUDE

Watch = Callable[[str, Function], object]
_plans: dict[tuple[KernelSource, bool], Hoisting] = {}  # The last kernel's, whose `prepare` comes next.


@dataclass
class Normal:
    """`function` has named arguments, and writes to `out`. `sizes` counts its doubles, and the parameters."""

    module: Module
    function: Function
    sizes: dict[str, int]
    derived_size: int | None = None
    is_ordered: bool = False
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> Value:
        return self.function.body.params[position(self.function, name)]


def position(function: Function, name: str) -> int:
    return [param.name for param in function.body.params].index(name)


def normalise(source: KernelSource, request: Request, is_wide: bool, watch: Watch) -> Normal:
    text = cached_text(
        ("llvm", source, request.checked), lambda: kernel_llvm(source, INCLUDE, request.checked)
    )
    if request.function == "kernel":
        normal = _kernel(source, request, text, is_wide, watch)
    else:
        normal = (
            _prepare(source, request, text)
            if request.function == "prepare"
            else _cutoffs(source, request, text)
        )
        if source.frozen and request.varies_parameters:
            ranges = ranges_in(normal.module, normal.function, source.species)
            frozen.detach_all(ranges, normal["parameters"], frozen.mask(source))
    body = normal.function.body
    recognise_accumulates(normal.function, Pointers(normal.module, normal.function))
    if body.yields:
        accumulate_result(normal.function, normal["out"])
    simplify(body)
    return normal


def _opened(text: str, entry: str, checked: bool) -> tuple[Module, Function]:
    module = translate(text, [entry, "derived_size"], scopes=checked)
    confine.drop_throws(module)
    function = clone_function(module.functions[entry])
    body = function.body
    if body.yields:
        body.params.append(Value(PTR))
    names = ["n", "r", "species", "center", "parameters", "out"][-len(body.params) :]
    for param, name in zip(body.params, names, strict=True):
        param.name = name
    function.distinct = frozenset(i for i, param in enumerate(body.params) if param.type == PTR)
    function.abi = None
    simplify(body)
    return module, function


def _sealed(normal: Normal, source: KernelSource, checked: bool) -> Normal:
    seal(normal.module, normal.function, normal.sizes, source.species, checked)
    ignore_null_addresses(normal.function.body)
    simplify(normal.function.body)
    return normal


@lru_cache(1)
def _has_prepare(text: str) -> bool:
    return "prepare" in LlvmModule(text).definitions


def _given_size(module: Module, source: KernelSource, text: str) -> int:
    """How many doubles the kernel reads, as it is written."""
    variable = module.globals.get("derived_size")
    if variable is None or not _has_prepare(text):
        return source.parameters
    size = int.from_bytes(variable.data or b"", "little", signed=True)
    if size <= 0:
        raise CompileError("'derived_size' must be a positive constant", source.name)
    return source.unprepared + size


def _planned(source: KernelSource, text: str, checked: bool, watch: Watch) -> tuple[Normal, Hoisting]:
    """The kernel up to where it is known what `prepare` does. That depends on no derivative or target."""
    module, function = _opened(text, source.entry, checked)
    watch("translated", module.functions[source.entry])
    given = _given_size(module, source, text)
    normal = Normal(module, function, {"parameters": given, "out": source.outputs})
    new_ranges = partial(ranges_in, module, function, source.species)
    if count := reserve_vectors(function.body, new_ranges, normal["n"]):
        normal.notes.append(f"Growing vectors that became scratch: {count}")
    _sealed(normal, source, checked)
    allocate_before_branches(function.body)
    read_parameters_in_place(module, function, normal["parameters"])
    if source.species == 1:
        _species(normal, 1).assume_one()
    expand_cosines(function.body)
    square_roots_away(function.body)
    if not _has_prepare(text):
        specialise(function, source)
    confine.share_divisions(function.body)
    share_maths(function.body)
    simplify(function.body)
    hoisting = Hoisting(new_ranges(), normal["parameters"], given, _has_prepare(text))
    _plans.clear()
    _plans[replace(source, frozen=()), checked] = hoisting
    return normal, hoisting


def _kernel(source: KernelSource, request: Request, text: str, is_wide: bool, watch: Watch) -> Normal:
    normal, hoisting = _planned(source, text, request.checked, watch)
    body, given = normal.function.body, normal.sizes["parameters"]
    new_ranges = partial(ranges_in, normal.module, normal.function, source.species)
    mask = frozen.mask(source) if source.frozen and request.varies_parameters else None
    if mask is not None and _has_prepare(text):
        skip = source.unprepared
        mask = np.concatenate([mask[:skip], frozen.derived(text, mask[skip:], given - skip)])
    if hoisting:
        hoisting.apply(
            request.varies_parameters, lambda entries: mask is not None and bool(mask[entries].all())
        )
        normal.notes.append(f"Hoisted into prepare: {hoisting.size - hoisting.kept} numbers")
    if request.execution.is_mixed:  # Only now, so that both precisions share one `prepare`.
        shorten_series(body)
    if hoisting or _has_prepare(text):
        normal.derived_size = normal.sizes["parameters"] = hoisting.size
    if mask is not None and normal.derived_size is None:
        frozen.detach_all(new_ranges(), normal["parameters"], mask)
    elif (
        mask is not None
    ):  # `prepare` lets no derivative through to a frozen parameter, so this only saves work.
        tables = np.zeros(hoisting.size - hoisting.kept, bool)
        frozen.detach_known(
            new_ranges(), normal["parameters"], np.concatenate([mask[: hoisting.kept], tables])
        )
    # The runtime sorts only where the mean row is long, and a descriptor's bits must not depend on its batch.
    normal.is_ordered = source.entry == "energy" and wants_order(body, normal["parameters"])
    steady = None if request.varies_parameters else normal["parameters"]
    normal.notes += improve_nests(
        body, new_ranges, partial(extents, normal.function, normal.sizes), normal["n"], steady
    )
    if is_wide and source.species > 1:
        size = 8 * normal.sizes["parameters"]
        _species(normal, source.species).choose_instead_of_gathering(normal["parameters"], size)
    simplify(body)
    if count := mark_settled(body, new_ranges):
        normal.notes.append(f"Reads through a table that need no tape: {count}")
    return normal


def _species(normal: Normal, count: int) -> Species:
    per_lane = [position(normal.function, name) for name in ("r", "species", "out")]
    facts = find_uniform(normal.module, normal.function, per_lane, [normal["n"]])
    return Species(facts, count, normal["species"], normal["center"])


def _prepare(source: KernelSource, request: Request, text: str) -> Normal:
    hoisting = _plans.get((replace(source, frozen=()), request.checked))
    if hoisting is None:
        hoisting = _planned(source, text, request.checked, lambda *_: None)[1]
    module, own = hoisting.module(), None
    if _has_prepare(text):
        own_module, own = _opened(text, "prepare", request.checked)
        skip = source.unprepared
        sizes = {"parameters": source.parameters - skip, "out": hoisting.kept - skip}
        _sealed(Normal(own_module, own, sizes), source, request.checked)
        pass_through(own, skip)
        module = replace(own_module, globals=module.globals | own_module.globals)
    function = whole_prepare(own, hoisting, request.order == 0)
    if hoisting:
        tidy_integers(ranges_in(module, function, source.species))
    return Normal(module, function, {"parameters": source.parameters, "out": hoisting.size}, hoisting.size)


def _cutoffs(source: KernelSource, request: Request, text: str) -> Normal:
    sizes = {"parameters": source.parameters, "out": source.species**2}
    return _sealed(Normal(*_opened(text, "cutoffs", request.checked), sizes), source, request.checked)
