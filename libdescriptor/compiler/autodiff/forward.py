"""Forward mode: each active value is followed by its tangent."""

from __future__ import annotations

from collections.abc import Collection

from libdescriptor.compiler.analysis.activity import Activity, is_inactive
from libdescriptor.compiler.autodiff.chain import Products, convert, no_rule, slopes, total
from libdescriptor.compiler.autodiff.custom import Custom
from libdescriptor.compiler.autodiff.directions import Directions
from libdescriptor.compiler.autodiff.libraries.calls import LibraryRule
from libdescriptor.compiler.autodiff.program import publish
from libdescriptor.compiler.autodiff.rules import PARTIALS
from libdescriptor.compiler.autodiff.shadows import Shadows
from libdescriptor.compiler.autodiff.shortcuts import Kernel
from libdescriptor.compiler.autodiff.typed_memory import analyse
from libdescriptor.compiler.ir.build import emit
from libdescriptor.compiler.ir.nodes import I8, Function, Module, Op, Value, const
from libdescriptor.compiler.ir.simplify import simplify


def forward(
    module: Module,
    function: Function,
    inputs: Collection[int],
    strict: bool = False,
    kernel: Kernel | None = None,
    width: int = 1,
) -> Function:
    """The function and its directional derivative.

    It takes the arguments, and then a tangent (for a float) or a shadow (for a pointer) for each
    position in `inputs`, in order. It returns the results, and then the tangent of each float one.
    Each tangent and shadow comes `width` times in a row.
    The derivatives of callees, and the shadows of globals, are added to the module.
    """
    activity, detour = analyse(module, function, inputs, "forward", kernel)
    function, directions = activity.pointers.root, Directions(activity, width)
    tangents = Tangents(module, activity, Products(activity.walk(), strict))
    tangents.run()
    function.body.yields += [tangents.dual(y) for y in function.body.yields if y.type.is_float]
    directions.multiply(tangents)
    function.body.ops[:0] = tangents.prologue
    detour.wrap(function)
    publish(module, {callee.name: callee for callee in activity.involved}, function)
    simplify(function.body)
    return function


class Tangents(Shadows):
    is_reverse = False

    def __init__(self, module: Module, activity: Activity, products: Products) -> None:
        super().__init__(module, activity)
        self.products = products
        unseen = (
            op for op in activity.walk() if op.name == "call" and (is_inactive(op) or "custom" in op.attrs)
        )
        self.set_unseen = activity.pointers.reachable(x for op in unseen for x in op.args)

    def has_dual(self, value: Value, is_input: bool = False) -> bool:
        if value.type.is_float:
            return is_input or value in self.activity.active
        return super().has_dual(value)

    def allocate(self, op: Op) -> None:
        if self.set_unseen.isdisjoint(self.activity.pointers[op.result]):
            self.mirror(op, op.args)  # Not cleared: whatever sets the memory sets its shadow too.
        else:
            super().allocate(op)

    def call_rule(self, rule: Custom | LibraryRule) -> None:
        for result, tangent in zip(rule.call.results, rule.forward(), strict=True):
            if result.type.is_float:
                self.duals[result] = tangent

    def store_float(self, op: Op) -> None:
        """Its tangent will overwrite whatever the shadow holds."""

    def free(self, op: Op) -> None:
        self.free_shadow(op)

    def instruction(self, op: Op) -> None:
        super().instruction(op)
        writes_floats = op.name == "memset" or (
            op.name in ("store", "accumulate") and op.args[1].type.is_float
        )
        if writes_floats and self.activity.is_shadowed(op.args[0]):
            rest = [const(I8, 0), op.args[2]] if op.name == "memset" else [self.dual(op.args[1])]
            if op.name != "accumulate" or op.args[1] in self.duals:
                self.where_shadowed(op.args[0], lambda shadow: self.write(op, shadow, *rest))
        for result in op.results:
            if result.type.is_float and self.has_dual(result) and (tangent := self.tangent(op, result)):
                self.duals[result] = tangent

    def tangent(self, op: Op, result: Value) -> Value | None:
        if op.name == "load":
            if error := self.missing_shadow(op):
                return emit("refuse", [], result.type, error=error)
            attrs = {key: op.attrs[key] for key in ("align", "steady", "varied") if key in op.attrs}
            return self.where_shadowed(op.args[0], lambda p: emit("load", [p], result.type, **attrs))
        if op.name not in PARTIALS:
            return emit("refuse", [], result.type, error=no_rule(op))
        tangent = None
        for x, slope in slopes(op, self.module):
            if x in self.duals and x.type.is_float:
                seed = convert(self.duals[x], result.type)
                tangent = total(tangent, self.products.scale(seed, slope, op, self.products.is_wild(x)))
        return tangent
