"""Reverse mode.

The backward sweep mirrors the function's tree, and is first written as if every value of the
forward sweep were still in reach. `tape` then makes that true, by storing or recomputing.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.autodiff.chain import Products, convert, no_rule, slopes, summed, total
from libdescriptor.compiler.autodiff.custom import Custom
from libdescriptor.compiler.autodiff.directions import Directions
from libdescriptor.compiler.autodiff.program import publish
from libdescriptor.compiler.autodiff.rewinding import forget_rewinding
from libdescriptor.compiler.autodiff.rules import PARTIALS, Slope
from libdescriptor.compiler.autodiff.scatters import mark_unordered
from libdescriptor.compiler.autodiff.shadows import Shadows, require_seeds
from libdescriptor.compiler.autodiff.shortcuts import Kernel
from libdescriptor.compiler.autodiff.steps import Steps, forget_steps
from libdescriptor.compiler.autodiff.sweeps import Sweeps, postpone_last_stores
from libdescriptor.compiler.autodiff.tape import Decision
from libdescriptor.compiler.autodiff.threads import Threads, separate_sums
from libdescriptor.compiler.autodiff.typed_memory import analyse
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import accumulate, clear, into, load, store
from libdescriptor.compiler.ir.nodes import (
    I64,
    PTR,
    Block,
    Function,
    Module,
    Op,
    Symbol,
    Value,
    append,
    const,
    undef,
)
from libdescriptor.compiler.ir.rewrite import free_values, substitute
from libdescriptor.compiler.ir.simplify import expression, simplify

Adjoints = dict[Value, Value]  # A value that is absent has adjoint zero.
_BACKWARD = ".backward"


def reverse(
    module: Module,
    function: Function,
    inputs: Collection[int],
    unwanted: Collection[int] = (),
    strict: bool = False,
    results: bool = True,
    kernel: Kernel | None = None,
    width: int = 1,
) -> tuple[Function, list[Decision]]:
    """The function and its vector-Jacobian product, with a record of what the tape holds.

    It takes the arguments, then a shadow for each pointer in `inputs`, in order, then the adjoint
    of each float result. It returns the results, and then the adjoint of each float in `inputs`.
    What is written through the pointers at the positions `unwanted` need not be computed, nor
    without `results` need the results, which are then undefined.
    Each shadow and adjoint comes `width` times in a row.
    The two sweeps of each callee, and the shadows of globals, are added to the module.
    """
    activity, detour = analyse(module, function, inputs, "gradient", kernel)
    require_seeds(activity)
    forget_steps(activity)
    function = activity.pointers.root
    body, directions = function.body, Directions(activity, width)
    adjoint, mirrors, made = backward_sweeps(module, activity, strict, directions, may_rewind=strict)
    backward = mirrors.pop(body)
    body.params += backward.params
    body.yields = [y if results else undef(y.type) for y in body.yields]
    if not any(isinstance(x, Custom) for x in adjoint.shadows.rules.values()):  # They may read the outputs.
        postpone_last_stores(body, backward, activity.pointers)
    sweeps = Sweeps(activity.pointers, adjoint.extra, unwanted, roomy=strict)
    sweeps.steps = Steps(activity) if strict and not adjoint.threads.keeps_tapes else None
    sweeps.narrowed = bool(kernel and kernel.is_mixed)
    sweeps.join_root(backward, mirrors)
    body.ops[:0] = adjoint.shadows.prologue
    detour.wrap(function, lambda x: directions.of(adjoint.shadows.duals[x]), unwanted)
    if adjoint.threads.rewinding:
        forget_rewinding(function)
    separate_sums([function, *made.values()] if adjoint.threads.keeps_tapes else [])
    publish(module, made, function)
    simplify(body)
    return function, sweeps.decisions


def backward_sweeps(
    module: Module, activity: Activity, strict: bool, directions: Directions, may_rewind: bool = False
) -> tuple[_Adjoint, dict[Block, Block], dict[str, Function]]:
    """With each function's backward sweep, by its forward one, and the callees' sweeps by working name."""
    body = activity.pointers.root.body
    scalars = [body.params[i] for i in sorted(activity.inputs) if body.params[i].type.is_float]
    products = Products(activity.walk(), strict, summed(body, in_memory=not strict))
    adjoint = _Adjoint(Shadows(module, activity), products, Threads(activity, strict, may_rewind))
    adjoint.shadows.run()
    made, mirrors = {}, {body: adjoint.sweep(body, [y for y in body.yields if y.type.is_float], scalars)}
    for callee in activity.involved:
        ends = (list(filter(adjoint.is_active, x)) for x in (callee.body.yields, callee.body.params))
        mirrors[callee.body] = adjoint.sweep(callee.body, *ends)
        made[callee.name] = callee
        made[callee.name + _BACKWARD] = Function("", mirrors[callee.body], location=callee.location)
    directions.multiply(adjoint.shadows, list(mirrors.values()))
    return adjoint, mirrors, made


class _Adjoint:
    def __init__(self, shadows: Shadows, products: Products, threads: Threads) -> None:
        self.shadows = shadows
        self.activity = shadows.activity
        self.products = products
        self.threads = threads
        self.slopes: dict[Op, list[tuple[Value, Slope]]] = {}
        self.extra: set[Op] = set()  # Ops in the forward sweep that only the backward one needs.

    def sweep(self, body: Block, outputs: list[Value], inputs: list[Value]) -> Block:
        """A block that takes the adjoints of `outputs`, and yields those of `inputs`."""
        self.linearise(body, {})
        backward, bars = Block([Value(y.type) for y in outputs]), Adjoints()
        with into(backward):
            for result, seed in zip(outputs, backward.params, strict=True):
                self.add(bars, result, seed)
            self.block(body, bars)
        backward.yields = [bars.get(x, const(x.type, 0)) for x in inputs]
        return backward

    def linearise(self, block: Block, known: dict[Hashable, Value]) -> None:
        """Put the slopes in the forward sweep, where they share its work and may be taped whole."""
        outer = len(known)
        for op in block.ops:
            if op.name in ops.PURE:
                known.setdefault(expression(op), op.result)
            for inner in op.blocks:
                self.linearise(inner, known)
        for op in [op for op in block.ops if op.name in PARTIALS and op.result in self.activity.active]:
            made: list[Op] = []
            with into(made, op.location):
                pairs = slopes(op, self.shadows.module)
            same: dict[Value, Value] = {}
            for new in made:
                new.args = [same.get(x, x) for x in new.args]
                same[new.result] = known.setdefault(expression(new), new.result)
                if same[new.result] is new.result:
                    block.ops.append(new)
                    self.extra.add(new)
            self.slopes[op] = [(x, same.get(s, s) if isinstance(s, Value) else s) for x, s in pairs]
        while len(known) > outer:
            known.popitem()

    def is_active(self, value: Value) -> bool:
        return value.type.is_float and value in self.activity.active

    def add(self, bars: Adjoints, value: Value, term: Value | None) -> None:
        if self.is_active(value) and (new := total(bars.get(value), term)):
            bars[value] = new

    def block(self, block: Block, bars: Adjoints) -> None:
        for op in block.ops[::-1]:
            made: list[Op] = []
            with into(made, op.location):
                if op in self.shadows.rules or op.attrs.get("derivative"):
                    self.call(op, bars)
                elif op.name == "if":
                    self.conditional(op, bars)
                elif op.name in ops.LOOPS:
                    self.loop(op, bars)
                elif op.name in ops.WRITES:
                    self.write(op, bars)
                else:
                    for result in op.results:
                        if result in bars:
                            self.definition(op, bars.pop(result), bars)
                self.threads.mirror(op, made)
            for new in made:
                append(new)

    def call(self, op: Op, bars: Adjoints) -> None:
        def seeds(results: list[Value]) -> list[Value]:
            return [bars.pop(x, const(x.type, 0)) for x in results]

        if rule := self.shadows.rules.get(op):
            terms = rule.gradient(seeds([x for x in rule.call.results if x.type.is_float]))
        else:
            callee = self.activity.callees(op)[0].body
            outputs = [x for x, y in zip(op.results, callee.yields, strict=True) if self.is_active(y)]
            inputs = [x for x, y in zip(op.args[1:], callee.params, strict=True) if self.is_active(y)]
            args = [Symbol(op.args[0].name + _BACKWARD), op.add_result(PTR), *seeds(outputs)]
            mirror = Op("call", args, [x.type for x in inputs], attrs={"derivative": True, "reverses": op})
            terms = list(zip(inputs, append(mirror).results, strict=True))
        for value, term in terms:
            self.add(bars, value, term)

    def definition(self, op: Op, bar: Value, bars: Adjoints) -> None:
        if op.name == "load":
            if error := self.shadows.missing_shadow(op):
                raise error
            self.shadows.where_shadowed(op.args[0], lambda p: accumulate(p, bar, op.attrs["align"]))
        elif op.name == "refuse":
            raise op.attrs["error"]
        elif op not in self.slopes:
            raise no_rule(op)
        for x, slope in self.slopes.get(op, ()):
            if self.is_active(x) and (term := self.products.scale(bar, slope, op)):
                self.add(bars, x, convert(term, x.type))

    def write(self, op: Op, bars: Adjoints) -> None:
        pointer, value, align = op.args[0], op.args[1], op.attrs["align"]

        def wipe(shadow: Value) -> None:
            clear(shadow, op.args[2], align).attrs["whole"] = op.attrs.get("whole")

        def take(shadow: Value) -> Value:
            bar = load(value.type, shadow, align)
            if op.name == "store":
                store(shadow, const(value.type, 0), align)
            return bar

        # The writes that made the shadows have no adjoint: they have no shadows of their own.
        if pointer not in self.shadows.duals or op.attrs.get("fresh"):
            return
        if op.name == "memset":
            self.shadows.where_shadowed(pointer, wipe)
        elif value.type.is_float:
            self.add(bars, value, self.shadows.where_shadowed(pointer, take))
        elif value.type == PTR and self.activity.reuses(op):
            self.shadows.where_shadowed(pointer, lambda shadow: store(shadow, const(PTR, 0), align))

    def conditional(self, op: Op, bars: Adjoints) -> None:
        seeds = [bars.pop(result, None) for result in op.results]
        mirrors, outcomes = [Block(), Block()], [dict(bars), dict(bars)]
        for block, mirror, inner in zip(op.blocks, mirrors, outcomes, strict=True):
            with into(mirror):
                for value, seed in zip(block.yields, seeds, strict=True):
                    self.add(inner, value, seed)
                self.block(block, inner)
        mirrored = append(Op("if", op.args, [], mirrors, {"mirror": op}))
        for value in outcomes[0] | outcomes[1]:
            yes, no = (inner.get(value) or const(value.type, 0) for inner in outcomes)
            if yes is no:
                bars[value] = yes
            else:
                mirrors[0].yields.append(yes)
                mirrors[1].yields.append(no)
                bars[value] = mirrored.add_result(value.type)

    def loop(self, op: Op, bars: Adjoints) -> None:
        body = op.blocks[0]
        slots = zip(ops.initial(op), ops.carried(op), ops.following(op), op.results[:], strict=True)
        active = [slot for slot in slots if self.is_active(slot[1]) or self.is_active(slot[3])]
        outside = [x for x in free_values(body) if self.is_active(x)]
        mirror = Block([Value(I64)])
        if op.name == "for":
            count, attrs = op.args[0], {"reverse": not op.attrs.get("reverse")}
        else:
            count, attrs = ops.carry(op, const(I64, 0))[1], {"reverse": True}
            with into(body):
                body.yields.append(body.params[0] + 1)
        mirrored = Op("for", [count], [], [mirror], attrs | {"mirror": op})
        owners = [result for *_, result in active] + outside
        starts = [bars.pop(x, const(x.type, 0)) for x in owners]
        params = [ops.carry(mirrored, start)[0] for start in starts]
        inner = dict(zip(outside, params[len(active) :], strict=True))
        with into(mirror):
            for (_, _, after, _), seed in zip(active, params[: len(active)], strict=True):
                self.add(inner, after, seed)
            self.block(body, inner)
        tracked = [param for _, param, *_ in active] + outside
        mirror.yields = [inner.get(x) or const(x.type, 0) for x in tracked]
        append(mirrored)
        if self.products.strict:  # Kernels are widened, and so need no help.
            mark_unordered(body, mirror, len(outside), self.activity.pointers)
        # The adjoint of a sum passes through unchanged, and so is known inside enclosing loops.
        steady = {
            param: start
            for param, start, after in zip(params, starts, mirror.yields, strict=True)
            if after is param
        }
        substitute(mirror, steady)
        finals = [steady.get(param, result) for param, result in zip(params, mirrored.results, strict=True)]
        nonzero = [None if x == const(x.type, 0) else x for x in finals]
        for value, bar in zip(
            outside + [first for first, *_ in active],
            nonzero[len(active) :] + nonzero[: len(active)],
            strict=True,
        ):
            self.add(bars, value, bar)
