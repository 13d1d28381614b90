"""The order of the passes that turn a kernel's source into one function of an LdGang."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from typing import NamedTuple

from libdescriptor.compiler.analysis.calls import used_functions
from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.autodiff.forward import forward
from libdescriptor.compiler.autodiff.lowering import lower_derivatives
from libdescriptor.compiler.autodiff.reverse import reverse
from libdescriptor.compiler.autodiff.shortcuts import Kernel
from libdescriptor.compiler.autodiff.tape import Decision
from libdescriptor.compiler.backend.target import Target
from libdescriptor.compiler.ir.build import allocate, cast, clear, into, load, offset, repeat, store
from libdescriptor.compiler.ir.nodes import F64, I32, I64, PTR, Block, Function, Module, Value, const
from libdescriptor.compiler.ir.rewrite import clone_function, expand, operands, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.ir.verify import verify
from libdescriptor.compiler.kernels import confine
from libdescriptor.compiler.kernels.abi import GANG_FIELDS, KernelInfo, KernelSource
from libdescriptor.compiler.kernels.explain import explain
from libdescriptor.compiler.kernels.mixed.narrowing import narrow, share_of_doubles
from libdescriptor.compiler.kernels.normalise import Watch, normalise, position
from libdescriptor.compiler.kernels.request import MARKS, POSITIONS, Request, names_of
from libdescriptor.compiler.kernels.safety.polls import USUAL_NEIGHBOURS, add_polls
from libdescriptor.compiler.kernels.safety.ranges import Ranges
from libdescriptor.compiler.kernels.safety.unset import fill_allocations
from libdescriptor.compiler.kernels.speedups.results import store_outright
from libdescriptor.compiler.kernels.threads import for_threads, inline_calls
from libdescriptor.compiler.lanes.fusion import fix_roundings
from libdescriptor.compiler.lanes.jam import jam_loops
from libdescriptor.compiler.lanes.layout import NotWidenable
from libdescriptor.compiler.lanes.lockstep import in_lockstep
from libdescriptor.compiler.lanes.maths import expand_maths
from libdescriptor.compiler.lanes.maths.multiples import share_multiples
from libdescriptor.compiler.lanes.stages import stage_loops, waits_in_short_loops
from libdescriptor.compiler.lanes.widen import find_uniform, unless_even, widen

# Up to this many parameters, each lane sums their adjoints apart, which is quicker than sharing.
_MOST_PARAMETERS_PER_LANE = 2048
# Up to this size, a kernel gets a second version with no masks, for gangs with one count of neighbours.
_MOST_OPS_TO_COPY = 3000
_MOST_OPS_TO_DOUBLE = 1000
_SUMS = ("parameters_bar", "parameters_bar_dot")
_PER_LANE = {"n": 4, "species": 4} | {
    name: 8 for name in GANG_FIELDS if name.partition("_")[0] in ("r", "out")
}


class _Versions(NamedTuple):
    copies: bool  # Whether a small kernel gets a second version, for even gangs.
    exact: bool  # Whether the two must agree in every bit.
    splits: bool  # Whether a larger one gets second versions of its innermost loops instead.
    is_mixed: bool


def build(source: KernelSource, request: Request, target: Target, watch: Watch) -> tuple[Module, KernelInfo]:
    """`watch` is shown the kernel after each stage, with the stage's name."""
    normal = normalise(source, request, target.width > 1, watch)
    module, function, sizes = normal.module, normal.function, normal.sizes
    watch("safe", function)
    function, decisions = _differentiate(module, function, request, sizes["out"])
    watch("differentiated", function)
    function = _bind_to_gang(function, request, sizes, "LD_PAIR_ROWS" in dict(source.macros))
    if target.is_device:
        module = inline_calls(module, function)
    if request.plain_products:
        expand(function.body, lambda op: [op.args[0] * op.args[1]] if op.name == "smul" else None)
    if source.entry == "energy":  # A descriptor's small values must be right to their own last bits.
        share_multiples(function.body)

    if request.checked:
        _finish_checks(module, function, source.species)
    if is_mixed := request.execution.is_mixed:
        narrow(module, function, sizes["parameters"], request.wide_tables)
        normal.notes.append(share_of_doubles(function))
        watch("narrowed", function)

    per_lane_sums = sizes["parameters"] <= _MOST_PARAMETERS_PER_LANE
    width, obstacle = _width(source, request, target, function), None
    # With AVX-512 masks are nearly free, and in forward mode they are a small part of the work.
    copies = not target.has_avx512 and not request.along
    # A descriptor's bits must not depend on how a dataset is cut, and so on which version runs.
    exact = copies and source.entry == "describe" and request.values
    versions = _Versions(copies, exact, copies and source.entry == "energy", is_mixed)
    try:
        function = _finish(module, function, target, width, per_lane_sums, versions)
    except NotWidenable as error:
        width, obstacle = 1, str(error)
        function = _finish(module, function, target, width, per_lane_sums, versions)
    verify(function)
    for callee in used_functions(module, [function]):
        lower_derivatives(callee)

    identity = ascii((source, request, target))
    function.name = "ld_kernel_" + hashlib.sha256(identity.encode()).hexdigest()[:16]
    module.functions[function.name] = function
    kinds, failures = zip(*confine.number_failures(module), strict=True)
    if request.function == "cutoffs":  # What it throws is about the user's parameters, not its own code.
        failures = tuple(text.rpartition("exception: ")[2] for text in failures)
    return module, KernelInfo(
        symbol=function.name,
        width=width,
        parameter_lanes=width if per_lane_sums else 1,
        derived_size=normal.derived_size,
        is_ordered=normal.is_ordered,
        is_mixed=is_mixed,
        failures=failures,
        kinds=kinds,
        explanation=explain(source.name, target, width, obstacle, decisions, normal.notes),
    )


def _width(source: KernelSource, request: Request, target: Target, function: Function) -> int:
    """With AVX2, a small kernel that mostly waits for long chains gets two registers' worth of lanes."""
    if request.function != "kernel":
        return 1
    if request.execution.is_mixed:
        return 2 * target.width if target.width > 1 else 1
    is_forces = source.entry == "energy" and request.by == POSITIONS and not request.along
    may_double = is_forces and target.width == 4 and target.has_avx2 and not target.is_forced
    is_small = source.species <= 2 and sum(1 for _ in function.body.walk()) <= _MOST_OPS_TO_DOUBLE
    return 8 if may_double and is_small and waits_in_short_loops(function) else target.width


def _differentiate(
    module: Module, function: Function, request: Request, outputs: int
) -> tuple[Function, list[Decision] | None]:
    """Each new argument is named as the field of LdGang that it will be."""

    def name_duals(function: Function, inputs: list[int], suffix: str) -> None:
        params = function.body.params
        for at, dual in zip(inputs, params[len(params) - len(inputs) :], strict=True):
            dual.name = params[at].name + suffix

    decisions = None
    sources, moved = (
        names_of(request.by),
        [name for direction in request.along for name in names_of(direction)],
    )
    varied = [name for name in ("r", "parameters") if name in (*sources, *moved)]
    active, out = [position(function, x) for x in (*varied, "out")], position(function, "out")
    kernel = Kernel(active, out, 8 * outputs, request.execution.is_mixed)
    if sources:
        inputs = [position(function, name) for name in (*sources, "out")]
        function, decisions = reverse(
            module, function, inputs, [] if request.values else inputs[-1:], kernel=kernel
        )
        name_duals(function, inputs, "_bar")
        if not request.weighted:
            _seed_with_ones(function)
    if request.along[1:] not in ((), (POSITIONS,)):
        raise NotImplementedError("LdGang has fields for two directions, the second of positions only")
    wanted = [name.removesuffix("_dot") for name in request.writes if name.endswith("_dot")]
    for mark in MARKS[: len(request.along)]:
        pointers = Pointers(module, function)
        summed = {
            r.argument for op in pointers.walk() if op.name == "accumulate" for r in pointers[op.args[0]]
        }
        inputs = [
            at
            for at, param in enumerate(function.body.params)
            if param.name + mark in request.reads
            or param.name.removesuffix("_dot") in (*wanted, "out")
            or at in summed
        ]
        function = forward(module, function, inputs, kernel=kernel)
        name_duals(function, inputs, mark)
    for name in wanted if len(request.along) > 1 else ():  # The field is for the derivative along both.
        one, both = (function.body.params[position(function, name + x)] for x in ("_dot", "_dot_dash"))
        one.name, both.name = both.name, one.name
    return function, decisions


def _seed_with_ones(function: Function) -> None:
    """Where the cotangent is only ever read, it needs no memory."""
    seed = function.body.params[position(function, "out_bar")]
    addresses = {seed}
    for op in function.body.walk():
        if op.name == "ptradd" and op.args[0] in addresses:
            addresses.add(op.result)
    uses = sum(x in addresses for x in operands(function.body))
    loads = (op for op in function.body.walk() if op.name == "load" and op.result.type == F64)
    reads = {op for op in loads if op.args[0] in addresses}
    if len(reads) + len(addresses) - 1 == uses:
        expand(function.body, lambda op: [const(F64, 1)] if op in reads else None)
        simplify(function.body)


def _bind_to_gang(function: Function, request: Request, sizes: dict[str, int], by_pairs: bool) -> Function:
    """Arguments that the caller neither gives nor wants become scratch, and vanish if never read."""
    scalars = ("lanes", "center", "lockstep", "arena_size")
    fields = {name: Value(I64 if name in scalars else PTR, None, name) for name in GANG_FIELDS}
    body = Block(list(fields.values()))
    with into(body, function.location):
        n = load(I32, fields["n"]) if request.function == "kernel" else const(I32, 0)
        bound: dict[str, Value] = {"n": n, "center": cast("trunc", fields["center"], I32)}
        lengths = {"r": cast("zext", n, I64) * 3} | {name: const(I64, size) for name, size in sizes.items()}
        for name in [param.name for param in function.body.params if param.name not in bound]:
            if name in fields:
                bound[name] = fields[name]
            if name in ("r", "species", "parameters", *request.reads) or (
                name in _SUMS and name in request.writes
            ):
                continue
            length = lengths[name.partition("_")[0]]
            if name not in request.writes:
                bound[name] = allocate(length * 8, "stack")
            if name == "out_bar":
                repeat(length, lambda i: store(offset(bound["out_bar"], i * 8), const(F64, 1)))
            else:
                clear(bound[name], length * 8).attrs["whole"] = True
    body.ops += function.body.ops
    substitute(body, {param: bound[param.name] for param in function.body.params})
    simplify(body)
    rows = {"r_bar": 24} | ({"out": 8} if by_pairs else {})
    for name in rows.keys() & set(request.writes) if request.function == "kernel" else ():
        store_outright(body, fields[name], n, rows[name])
    distinct = frozenset(i for i, name in enumerate(GANG_FIELDS) if name not in (*scalars, "arena", "caller"))
    return replace(function, body=body, distinct=distinct)


def _finish_checks(module: Module, root: Function, species: int) -> None:
    """Add what differentiation has no need to see."""
    fields = {param.name: param for param in root.body.params}
    given = {op.result: (0, USUAL_NEIGHBOURS) for op in root.body.ops if op.args == [fields["n"]]}
    for function in (root, *used_functions(module, [root])):
        fill_allocations(function)
        add_polls(
            Ranges(module, function, given | {fields["center"]: (0, species - 1)}, fields["species"], species)
        )


def _finish(
    module: Module,
    function: Function,
    target: Target,
    width: int,
    per_lane_sums: bool,
    versions: _Versions,
) -> Function:
    copies, exact, splits, is_mixed = versions
    function = clone_function(function)
    if not target.has_avx512 and not target.is_device:  # There its gain has not been measured.
        stage_loops(module, function)
    sums = _SUMS if per_lane_sums else ()
    per_lane = {GANG_FIELDS.index(name): _PER_LANE.get(name, 8) for name in (*_PER_LANE, *sums)}
    varying = find_uniform(module, function, per_lane).varying
    expand_maths(function, target, lambda value: value not in varying)
    lower_derivatives(function)  # Second, so that a power and its slope are expanded together.
    simplify(function.body)
    if target.is_device:
        for_threads(module, function, [name for name in _PER_LANE if name != "n"], _SUMS)
        return function
    copies = copies and sum(1 for _ in function.body.walk()) <= _MOST_OPS_TO_COPY
    jammed = jam_loops(module, function)
    if exact and target.has_fma:
        fix_roundings(function)
    if width == 1:
        return function
    lasting = [GANG_FIELDS.index(name) for name in sums]
    live, count = GANG_FIELDS.index("lanes"), GANG_FIELDS.index("n")
    masked = widen(module, function, width, per_lane, lasting, live, splits and not copies, is_mixed)
    if not copies or (exact and not jammed):  # Other descriptors' values gain too little.
        return masked
    del per_lane[count]
    if jammed and all(map(find_uniform(module, function, per_lane).diverges, jammed)):
        return masked
    # A gang that is given up must be run again, so it must not have added to any sum.
    has_sums = any(x.name in _SUMS for x in operands(function.body))
    bet = (
        None
        if has_sums or exact
        else in_lockstep(function, lambda copy: find_uniform(module, copy, per_lane))
    )
    try:
        even = widen(module, bet or function, width, per_lane, lasting, None, is_mixed=is_mixed)
    except NotWidenable:
        return masked
    return unless_even(masked, even, width, live, count, GANG_FIELDS.index("lockstep") if bet else None)
