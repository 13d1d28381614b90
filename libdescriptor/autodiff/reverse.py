"""Reverse mode.

The backward sweep mirrors the function's tree, and is first written as if every value of the
forward sweep were still in reach. `tape` then makes that true, by storing or recomputing.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable

from libdescriptor.autodiff.chain import Products, convert, no_rule, slopes, summed, total
from libdescriptor.autodiff.rules import PARTIALS, Slope
from libdescriptor.autodiff.shadows import Shadows
from libdescriptor.autodiff.sweeps import Sweeps
from libdescriptor.autodiff.tape import Decision
from libdescriptor.autodiff.typed_memory import analyse
from libdescriptor.ir import ops
from libdescriptor.ir.build import accumulate, clear, into, load, store
from libdescriptor.ir.nodes import I64, Block, Function, Module, Op, Value, append, const
from libdescriptor.ir.rewrite import clone_function, free_values, substitute
from libdescriptor.ir.simplify import expression, simplify

Adjoints = dict[Value, Value]  # A value that is absent has adjoint zero.


def reverse(
    module: Module,
    function: Function,
    inputs: Collection[int],
    unwanted: Collection[int] = (),
    strict: bool = False,
) -> tuple[Function, list[Decision]]:
    """The function and its vector-Jacobian product, with a record of what the tape holds.

    It takes the arguments, then a shadow for each pointer in `inputs`, in order, then the adjoint
    of each float result. It returns the results, and then the adjoint of each float in `inputs`.
    What is written through the pointers at the positions `unwanted` need not be computed.
    """
    function = clone_function(function)
    function.abi = None
    body = function.body
    activity = analyse(module, function, inputs)
    scalars = [body.params[i] for i in sorted(inputs) if body.params[i].type.is_float]
    adjoint = _Adjoint(Shadows(activity), Products(body, strict, () if strict else summed(body)))
    adjoint.shadows.run(function)
    adjoint.linearise(body, {})
    backward = Block()
    bars: Adjoints = {}
    with into(backward):
        for result in body.yields:
            if result.type.is_float:
                body.params.append(Value(result.type))
                adjoint.add(bars, result, body.params[-1])
        adjoint.block(body, bars)
    backward.yields = [bars.get(x) or const(x.type, 0) for x in scalars]
    sweeps = Sweeps(activity.pointers, adjoint.extra, unwanted)
    sweeps.join(body, backward)
    simplify(body)
    return function, sweeps.decisions


class _Adjoint:
    def __init__(self, shadows: Shadows, products: Products) -> None:
        self.shadows = shadows
        self.activity = shadows.activity
        self.products = products
        self.slopes: dict[Op, list[tuple[Value, Slope]]] = {}
        self.extra: set[Op] = set()  # Ops in the forward sweep that only the backward one needs.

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
                pairs = slopes(op)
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
                if op.name == "if":
                    self.conditional(op, bars)
                elif op.name in ops.LOOPS:
                    self.loop(op, bars)
                elif op.name in ops.WRITES:
                    self.write(op, bars)
                else:
                    for result in op.results:
                        if result in bars:
                            self.definition(op, bars.pop(result), bars)
            for new in made:
                append(new)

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
        if pointer not in self.shadows.duals:
            return
        if op.name == "memset":
            self.shadows.where_shadowed(pointer, wipe)
        elif value.type.is_float:
            self.add(bars, value, self.shadows.where_shadowed(pointer, take))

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
