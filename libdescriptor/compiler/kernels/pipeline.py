"""The order of the passes that turn a kernel's source into one function of an LdGang."""

from __future__ import annotations

import hashlib, os
from collections.abc import Callable
from dataclasses import replace

from libdescriptor.compiler.analysis.calls import used_functions
from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.autodiff.forward import forward
from libdescriptor.compiler.autodiff.lowering import lower_derivatives
from libdescriptor.compiler.autodiff.reverse import reverse
from libdescriptor.compiler.autodiff.shortcuts import Kernel
from libdescriptor.compiler.autodiff.sums import accumulate_result, recognise_accumulates
from libdescriptor.compiler.autodiff.tape import Decision
from libdescriptor.compiler.backend.target import Target
from libdescriptor.compiler.cache import cached_text
from libdescriptor.compiler.frontend.kernel import kernel_llvm
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.translate import translate
from libdescriptor.compiler.ir.build import allocate, cast, clear, into, load, offset, repeat, store
from libdescriptor.compiler.ir.nodes import F64, I32, I64, PTR, Block, Function, Module, Value, const
from libdescriptor.compiler.ir.rewrite import clone_function, expand, operands, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.ir.verify import verify
from libdescriptor.compiler.kernels import confine
from libdescriptor.compiler.kernels.abi import GANG_FIELDS, KernelInfo, KernelSource
from libdescriptor.compiler.kernels.explain import explain
from libdescriptor.compiler.kernels.frozen import freeze
from libdescriptor.compiler.kernels.request import Request, names_of
from libdescriptor.compiler.kernels.safety.polls import USUAL_NEIGHBOURS, add_polls
from libdescriptor.compiler.kernels.safety.ranges import Ranges
from libdescriptor.compiler.kernels.safety.seal import seal
from libdescriptor.compiler.kernels.safety.unset import fill_allocations
from libdescriptor.compiler.kernels.species import Species
from libdescriptor.compiler.kernels.usual import specialise
from libdescriptor.compiler.lanes.fusion import fix_roundings
from libdescriptor.compiler.lanes.jam import jam_loops
from libdescriptor.compiler.lanes.layout import NotWidenable, ignore_null_addresses
from libdescriptor.compiler.lanes.maths import expand_maths
from libdescriptor.compiler.lanes.overlap import group_iterations, interleave
from libdescriptor.compiler.lanes.stages import stage_loops
from libdescriptor.compiler.lanes.widen import find_uniform, unless_even, widen
from libdescriptor.errors import CompileError
from libdescriptor.support.shipped import INCLUDE

# Up to this many parameters, each lane sums their adjoints apart, which is quicker than sharing.
_MOST_PARAMETERS_PER_LANE = 2048
# Up to this size, a kernel gets a second version with no masks, for gangs with one count of neighbours.
_MOST_OPS_TO_COPY = 3000
_SUMS = ("parameters_bar", "parameters_bar_dot")
_PER_LANE = {"n": 4, "species": 4} | {
    name: 8 for name in GANG_FIELDS if name.partition("_")[0] in ("r", "out")
}


def build(
    source: KernelSource, request: Request, target: Target, watch: Callable[[str, Function], object]
) -> tuple[Module, KernelInfo]:
    """`watch` is shown the kernel after each stage, with the stage's name."""
    text = cached_text(
        ("llvm", source, request.checked), lambda: kernel_llvm(source, INCLUDE, request.checked)
    )
    is_kernel = request.function == "kernel"
    entry = source.entry if is_kernel else request.function
    module = translate(text, [entry, "derived_size"], scopes=request.checked)
    derived_size = _derived_size(module, source) if "prepare" in LlvmModule(text).definitions else None
    sizes = {
        "kernel": {"parameters": derived_size or source.parameters, "out": source.outputs},
        "prepare": {"parameters": source.parameters, "out": derived_size or source.parameters},
        "cutoffs": {"parameters": source.parameters, "out": source.species**2},
    }[request.function]

    table_size = 8 * sizes["parameters"] if target.width > 1 else None
    watch("translated", module.functions[entry])
    function = _normalise(module, module.functions[entry], source, request, sizes, table_size)
    if is_kernel and derived_size is None:
        specialise(function, source)
    freeze(module, function, source, request, text, derived_size)
    watch("safe", function)
    function, decisions = _differentiate(module, function, request, sizes["out"])
    watch("differentiated", function)
    function = _bind_to_gang(function, request, sizes)
    if request.plain_products:
        expand(function.body, lambda op: [op.args[0] * op.args[1]] if op.name == "smul" else None)

    if request.checked:
        _finish_checks(module, function, source.species)

    per_lane_sums = sizes["parameters"] <= _MOST_PARAMETERS_PER_LANE
    width, obstacle = target.width if is_kernel else 1, None
    # With AVX-512 masks are nearly free, and in forward mode they are a small part of the work.
    copies = not target.has_avx512 and not request.along
    # A descriptor's bits must not depend on how a dataset is cut, and so on which version runs.
    exact = copies and source.entry == "describe" and request.values
    try:
        function = _finish(module, function, target, width, per_lane_sums, copies, exact)
    except NotWidenable as error:
        width, obstacle = 1, str(error)
        function = _finish(module, function, target, width, per_lane_sums, copies, exact)
    verify(function)
    for callee in used_functions(module, [function]):
        lower_derivatives(callee)

    identity = ascii((source, request, target))
    function.name = "ld_kernel_" + hashlib.sha256(identity.encode()).hexdigest()[:16]
    module.functions[function.name] = function
    kinds, failures = zip(*confine.number_failures(module), strict=True)
    if (
        request.function == "cutoffs"
    ):  # What it throws is about the user's parameters, not about its own code.
        failures = tuple(text.rpartition("exception: ")[2] for text in failures)
    return module, KernelInfo(
        symbol=function.name,
        width=width,
        parameter_lanes=width if per_lane_sums else 1,
        derived_size=derived_size,
        failures=failures,
        kinds=kinds,
        explanation=explain(source.name, target, width, obstacle, decisions),
    )


def _derived_size(module: Module, source: KernelSource) -> int:
    variable = module.globals.get("derived_size")
    if variable is None:
        return source.parameters
    size = int.from_bytes(variable.data or b"", "little", signed=True)
    if size <= 0:
        raise CompileError("'derived_size' must be a positive constant", source.name)
    return size


def _position(function: Function, name: str) -> int:
    return [param.name for param in function.body.params].index(name)


def _normalise(
    module: Module,
    original: Function,
    source: KernelSource,
    request: Request,
    sizes: dict[str, int],
    table_size: int | None,
) -> Function:
    """Every kernel becomes a function with named arguments that adds or stores into `out`."""
    confine.drop_throws(module)
    function = clone_function(original)
    body = function.body
    if body.yields:
        body.params.append(Value(PTR))
    names = ["n", "r", "species", "center"] * (request.function == "kernel") + ["parameters", "out"]
    for param, name in zip(body.params, names, strict=True):
        param.name = name
    function.distinct = frozenset(i for i, param in enumerate(body.params) if param.type == PTR)
    function.abi = None
    simplify(body)
    seal(module, function, sizes, source.species, request.checked)
    if request.function == "kernel":
        _use_species(module, function, source.species, table_size)
        confine.share_divisions(body)
    ignore_null_addresses(body)
    simplify(body)
    recognise_accumulates(function, Pointers(module, function))
    if body.yields:
        accumulate_result(function, body.params[-1])
    simplify(body)
    return function


def _use_species(module: Module, function: Function, count: int, table_size: int | None) -> None:
    """`table_size` is that of the parameters, in bytes, where the kernel is to be widened."""
    arguments = {param.name: param for param in function.body.params}
    per_lane = [_position(function, name) for name in ("r", "species", "out")]
    facts = find_uniform(module, function, per_lane, [arguments["n"]])
    species = Species(facts, count, arguments["species"], arguments["center"])
    if count == 1:
        species.assume_one()
    elif table_size is not None:
        species.choose_instead_of_gathering(arguments["parameters"], table_size)


def _differentiate(
    module: Module, function: Function, request: Request, outputs: int
) -> tuple[Function, list[Decision] | None]:
    """Each new argument is named as the field of LdGang that it will be."""

    def name_duals(function: Function, inputs: list[int], suffix: str) -> None:
        params = function.body.params
        for position, dual in zip(inputs, params[len(params) - len(inputs) :], strict=True):
            dual.name = params[position].name + suffix

    decisions = None
    sources, moved = (
        names_of(request.by),
        [name for direction in request.along for name in names_of(direction)],
    )
    varied = [name for name in ("r", "parameters") if name in (*sources, *moved)]
    kernel = Kernel(
        [_position(function, x) for x in (*varied, "out")], _position(function, "out"), 8 * outputs
    )
    if sources:
        inputs = [_position(function, name) for name in (*sources, "out")]
        function, decisions = reverse(
            module, function, inputs, [] if request.values else inputs[-1:], kernel=kernel
        )
        name_duals(function, inputs, "_bar")
        if not request.weighted:
            _seed_with_ones(function)
    if len(request.along) > 1:
        raise NotImplementedError("LdGang has fields for only one direction")
    if request.along:
        pointers = Pointers(module, function)
        summed = {
            r.argument for op in pointers.walk() if op.name == "accumulate" for r in pointers[op.args[0]]
        }
        inputs = [
            position
            for position, param in enumerate(function.body.params)
            if f"{param.name}_dot" in (*request.reads, *request.writes)
            or param.name == "out"
            or position in summed
        ]
        function = forward(module, function, inputs, kernel=kernel)
        name_duals(function, inputs, "_dot")
    return function, decisions


def _seed_with_ones(function: Function) -> None:
    """Where the cotangent is only ever read, it needs no memory."""
    seed = function.body.params[_position(function, "out_bar")]
    uses = sum(x is seed for x in operands(function.body))
    reads = {op for op in function.body.walk() if op.name == "load" and op.args[0] is seed}
    if len(reads) == uses:
        expand(function.body, lambda op: [const(F64, 1)] if op in reads else None)
        simplify(function.body)


def _bind_to_gang(function: Function, request: Request, sizes: dict[str, int]) -> Function:
    """Arguments that the caller neither gives nor wants become scratch, and vanish if never read."""
    scalars = ("lanes", "center", "arena_size")
    fields = {name: Value(I64 if name in scalars else PTR, None, name) for name in GANG_FIELDS}
    body = Block(list(fields.values()))
    with into(body, function.location):
        n = load(I32, fields["n"]) if request.function == "kernel" else const(I32, 0)
        bound: dict[str, Value] = {"n": n, "center": cast("trunc", fields["center"], I32)}
        lengths = {"r": cast("zext", n, I64) * 3} | {name: const(I64, size) for name, size in sizes.items()}
        for name in [param.name for param in function.body.params if param.name not in bound]:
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
    module: Module, function: Function, target: Target, width: int, per_lane_sums: bool, copies: bool, exact: bool
) -> Function:
    function = clone_function(function)
    if not target.has_avx512:  # There its gain has not been measured.
        stage_loops(module, function)
    sums = _SUMS if per_lane_sums else ()
    per_lane = {GANG_FIELDS.index(name): _PER_LANE.get(name, 8) for name in (*_PER_LANE, *sums)}
    varying = find_uniform(module, function, per_lane).varying
    expand_maths(function, target, lambda value: value not in varying)
    lower_derivatives(function)  # Second, so that a power and its slope are expanded together.
    simplify(function.body)
    if os.environ.get('XI'):
        interleave(module, function)
    copies = copies and sum(1 for _ in function.body.walk()) <= _MOST_OPS_TO_COPY
    jam_loops(module, function)
    if exact and target.has_fma:
        fix_roundings(function)
    if width == 1:
        return function
    lasting = [GANG_FIELDS.index(name) for name in sums]
    live, count = GANG_FIELDS.index("lanes"), GANG_FIELDS.index("n")
    masked = widen(module, function, width, per_lane, lasting, live)
    if not copies:
        return masked
    del per_lane[count]
    try:
        even = widen(module, function, width, per_lane, lasting, None)
    except NotWidenable:
        return masked
    return unless_even(masked, even, width, live, count)
