"""Shadow memory: a second copy of all active memory, laid out alike, that holds its derivatives.

Both modes need the shadow of each pointer, and compute it beside the pointer in the forward sweep.
A pointer to inactive memory is its own shadow, which a run-time test tells where a pointer may
address either kind.
"""

from __future__ import annotations

from collections.abc import Callable

from libdescriptor.compiler.analysis.activity import Activity, is_inactive
from libdescriptor.compiler.analysis.calls import parallel_library, string_copier
from libdescriptor.compiler.analysis.pointers import Region, may_hold_pointer
from libdescriptor.compiler.autodiff.chain import no_rule
from libdescriptor.compiler.autodiff.custom import Custom
from libdescriptor.compiler.autodiff.libraries.calls import LibraryRule, library_rule
from libdescriptor.compiler.autodiff.libraries.mpi import redirect
from libdescriptor.compiler.autodiff.own_shadows import need_other_shadows, require_another_shadow
from libdescriptor.compiler.autodiff.program import CAPACITY
from libdescriptor.compiler.autodiff.variables import reset, shadow_globals
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    apply,
    branch,
    cast,
    clear,
    compare,
    effect,
    emit,
    into,
    offset,
    repeat,
    select,
    stop_if,
)
from libdescriptor.compiler.ir.dead_code import has_effect
from libdescriptor.compiler.ir.nodes import (
    I1,
    I32,
    I64,
    Block,
    Function,
    Module,
    Op,
    Symbol,
    Value,
    append,
    const,
    cursor,
)
from libdescriptor.compiler.ir.symbols import readable
from libdescriptor.errors import NotDifferentiableError

_SLACK = 28  # Bytes at the end of a block, of which malloc may have added all but the first 4.


def _no_shadow(region: Region, op: Op) -> NotDifferentiableError:
    fix = "keep active data in memory that this code allocates, or that it is given with a shadow"
    if region.kind == "argument":
        fix = f"give '{region.name}' a shadow (enzyme_dup), or use a local array instead"
    return NotDifferentiableError(
        f"this reads active data from '{readable(region.name)}', which has no shadow to hold its derivative",
        op.location,
        fix,
    )


def require_seeds(activity: Activity) -> None:
    """Refuse a function whose outputs all lie in memory that it allocates, as their seeds are all zero."""
    pointers, body = activity.pointers, activity.pointers.root.body
    fresh = [
        r.op for r in activity.given if r.op and r.op.attrs["space"] == "heap" and activity.region_varies(r)
    ]
    if not fresh or not activity.varied.isdisjoint(body.yields):
        return
    for op in activity.walk():
        if op.attrs.keys() & {"custom", "library"}:
            return
        if op.name in ("store", "accumulate"):
            writes_floats = op.args[1].type.is_float or op.args[1] in activity.varied
        else:
            writes_floats = op.name in ops.COPIES and activity.types.may_move_floats(
                op, op.args[:2], op.args[2]
            )
        if writes_floats and any(region.argument in activity.inputs for region in pointers[op.args[0]]):
            return
    raise NotDifferentiableError(
        "this output is newly allocated and replaces the caller's, whose shadow holds the seed",
        next(op.location for op in activity.walk() if op in fresh),
        "write into the output's elements, as with std::copy, rather than moving a container into it",
    )


def _require_no_seed(shadow: Value, size: Value | None) -> None:
    """A seed in a shadow that is freed would silently count as zero.

    Without a size, the allocator knows one that may be too large. The rest then holds whatever it did
    before, so only the upper half of a double, and only one of a seed's size, counts there.
    """
    extent = size or emit("call", [CAPACITY, shadow], I64, effects="reads", aside=True)

    def gather(i: Value, bits: Value) -> list[Value]:
        word = emit("load", [offset(shadow, i * 4)], I32, align=4, inert=True)
        if size is None:
            is_sure = apply("or", compare("eq", i, 0), compare("sle", i * 4 + _SLACK, extent))
            is_modest = compare("ult", apply("and", apply("lshr", word, 20), 0x7FF) - (1023 - 100), 200)
            word = select(apply("or", is_sure, apply("and", cast("trunc", i, I1), is_modest)), word, 0)
        return [apply("or", bits, word)]

    (bits,) = repeat(apply("lshr", extent, 2), gather, [const(I32, 0)])
    has_seed = compare("ne", apply("and", bits, 2**31 - 1), 0)  # Less the sign of a -0.
    stop_if(has_seed, "replaces an output whose shadow holds a seed: write to its elements")


class Shadows:
    """Adds shadow pointers to a working copy, in place. Forward mode extends it to floats."""

    is_reverse = True

    def __init__(self, module: Module, activity: Activity) -> None:
        self.module = module
        self.activity = activity
        self.duals: dict[Value, Value] = {}
        self.rules: dict[Op, Custom | LibraryRule] = {}  # By the last op of their forward sweep.
        # The positions of the parameters and of the results that have duals.
        self._signatures = {
            f: [
                [i for i, x in enumerate(values) if self.has_dual(x)]
                for values in (f.body.params, f.body.yields)
            ]
            for f in activity.involved
        }

    def run(self) -> None:
        """Duals follow a function's parameters, and a callee's results, in order."""
        apart = (
            need_other_shadows(self.activity, self.is_reverse) if self.module.own_shadows == "stop" else []
        )
        redirect(self)
        names = shadow_globals(self.module, self.activity)
        for name, shadow in names.items():
            self.bind(Symbol(name), Symbol(shadow))
        for function, (params, yields) in self._signatures.items():
            body = function.body
            for position in params:
                body.params.append(Value(body.params[position].type))
                self.bind(body.params[position], body.params[-1])
            self.block(body)
            body.yields += [self.dual(body.yields[position]) for position in yields]
        root = self.activity.pointers.root
        self._root(root)
        checks: list[Op] = []
        with into(checks, root.location):
            for position in apart:
                require_another_shadow(root.body.params[position], self.dual(root.body.params[position]))
        root.body.ops[:0] = checks
        self.prologue: list[Op] = []
        with into(self.prologue, root.location):
            reset(self.module, names)

    def _root(self, function: Function) -> None:
        params, distinct = function.body.params, set(function.distinct)
        for position in sorted(self.activity.inputs):
            param = params[position]
            if param.type.kind == "ptr" or self.has_dual(param, True):
                if position in distinct:
                    distinct.add(len(params))
                params.append(Value(param.type, None, param.name))
                self.bind(param, params[-1])
        function.distinct = frozenset(distinct)
        self.block(function.body)

    def has_dual(self, value: Value, is_input: bool = False) -> bool:
        return may_hold_pointer(value) and self.activity.is_shadowed(value)

    def dual(self, value: Value) -> Value:
        return self.duals.get(value) or (const(value.type, 0) if value.type.is_float else value)

    def bind(self, value: Value, dual: Value) -> None:
        self.duals[value] = dual
        self.activity.pointers.alias(dual, value)

    def where_shadowed(self, pointer: Value, action: Callable[[Value], Value | None]) -> Value | None:
        """Act on a pointer's shadow, if at run time it has one. The result is otherwise zero."""
        shadow = self.dual(pointer)
        if not self.activity.is_mixed(pointer) and not self.activity.may_be_shared(pointer):
            return action(shadow)
        made: list[Value] = []

        def act() -> list[Value]:
            made.extend(filter(None, [action(shadow)]))
            return made

        results = branch(compare("ne", shadow, pointer), act, lambda: [const(x.type, 0) for x in made])
        return results[0] if results else None

    def missing_shadow(self, op: Op, pointer: Value | None = None) -> NotDifferentiableError | None:
        region = self.activity.unshadowed(pointer or op.args[0])
        return None if region is None else _no_shadow(region, op)

    def block(self, block: Block) -> None:
        originals, block.ops = block.ops, []
        for op in originals:
            with into(block, op.location):
                if op.name in ops.CONTROL:
                    self.control(op)
                elif op.name in ("call", "opaque"):
                    self.call(op)
                else:
                    self.instruction(op)

    def control(self, op: Op) -> None:
        append(op)
        if op.name == "if":
            chosen = [i for i, result in enumerate(op.results) if self.has_dual(result)]
            for i in chosen:
                self.bind(op.results[i], op.add_result(op.results[i].type))
            for block in op.blocks:
                self.block(block)
                block.yields += [self.dual(block.yields[i]) for i in chosen]
            return
        slots = zip(ops.initial(op), ops.carried(op), ops.following(op), op.results[:], strict=True)
        following = []
        for first, param, after, result in slots:
            if self.has_dual(param) or self.has_dual(result):
                for value, dual in zip((param, result), ops.carry(op, self.dual(first)), strict=True):
                    self.bind(value, dual)
                following.append(after)
        self.block(op.blocks[0])
        op.blocks[0].yields += [self.dual(x) for x in following]

    def mirror(self, op: Op, args: list[Value]) -> Value:
        """The same op on other operands, as the dual of its result."""
        twin = append(Op(op.name, args, [op.result.type], attrs=dict(op.attrs)))
        twin.attrs.pop("unset", None)
        self.bind(op.result, twin.result)
        return twin.result

    def instruction(self, op: Op) -> None:
        name, args = op.name, op.args
        if name in ("store", "accumulate") and args[1] in self.activity.active:
            self.require_own_shadow(args[0])
        if name == "store" and args[1].type.kind == "ptr" and self.activity.is_shadowed(args[0]):
            self.where_shadowed(args[0], lambda shadow: self.write(op, shadow, self.dual(args[1])))
        elif name == "store" and args[1].type.is_float:
            self.store_float(op)
        elif name == "store" and self._is_bookkeeping(op):
            self.where_shadowed(args[0], lambda shadow: self.write(op, shadow, args[1]))
        append(op)
        if name == "free":
            self.free(op)
        elif not op.results or op.result.type.is_float or not self.has_dual(op.result):
            return
        elif name == "alloc":
            self.allocate(op)
        elif name == "load" and (region := self.activity.hides_shadow(op)):
            self.bind(op.result, emit("refuse", [], op.result.type, error=_no_shadow(region, op)))
        elif name == "ptradd":
            self.mirror(op, [self.dual(args[0]), args[1]])
        else:
            self.mirror(op, [self.dual(x) for x in args])

    def require_own_shadow(self, pointer: Value, count: Value | None = None) -> None:
        if self.activity.may_be_shared(pointer) and not self.activity.is_mixed(pointer):
            is_shared = compare("eq", self.dual(pointer), pointer)
            message = "writes active data through a pointer that is the same in an argument and its shadow"
            stop_if(apply("and", is_shared, compare("ne", count, 0)) if count else is_shared, message)

    def store_float(self, op: Op) -> None:
        if self.activity.is_shadowed(op.args[0]) and self.activity.reuses(op):
            # Otherwise its adjoint would start as the bits of the shadow pointer that was there.
            self.where_shadowed(op.args[0], lambda shadow: self.write(op, shadow, const(op.args[1].type, 0)))

    def _is_bookkeeping(self, store: Op) -> bool:
        """Whether it sets an integer, such as a size, in a struct whose shadow the caller will use."""
        activity, (pointer, value) = self.activity, store.args
        if value.type.kind != "int" or value in activity.varied:
            return False
        structs = filter(activity.types.has_pointers, activity.pointers[pointer])
        is_given = any(region.argument in activity.inputs or region in activity.given for region in structs)
        return is_given and not activity.types.may_move_floats(store, [pointer], value.type.size)

    def write(self, op: Op, shadow: Value, *rest: Value) -> None:
        effect(op.name, [shadow, *rest], **op.attrs)

    def allocate(self, op: Op) -> None:
        clear(self.mirror(op, op.args), op.args[0], op.attrs["align"]).attrs.update(whole=True, fresh=True)

    def free(self, op: Op) -> None:
        op.attrs["deferred"] = True  # The reverse sweep may still read it.
        watched = not op.attrs.get("padded") and self._frees_callers_floats(op)
        if watched:
            self.where_shadowed(op.args[0], lambda shadow: _require_no_seed(shadow, ops.freed_size(op)))
        self.free_shadow(op, watched=watched)

    def _frees_callers_floats(self, op: Op) -> bool:
        activity, pointer = self.activity, op.args[0]
        regions = activity.pointers[pointer]
        return (
            any(region.argument in activity.inputs for region in regions)
            and not any(activity.pointers.contents[region] for region in regions)
            and not any(activity.types.may_hold(pointer, None, kind) for kind in ("int", "ptr"))
        )

    def free_shadow(self, op: Op, watched: bool = False) -> None:
        def free(shadow: Value) -> None:
            effect("free", [shadow, *op.args[1:]], **op.attrs | {"watched": watched})

        if self.activity.is_shadowed(op.args[0]):
            self.where_shadowed(op.args[0], free)

    def call(self, op: Op) -> None:
        activity = self.activity
        callee = next(iter(activity.callees(op)), None)
        if callee in self._signatures and callee is not None:
            self._call_derivative(op, *self._signatures[callee])
        elif "custom" in op.attrs and activity.touches(op):
            self.call_rule(Custom(self.module, activity, op, self.dual))
        elif "library" in op.attrs:
            rule = library_rule(self, op)
            self.call_rule(rule) if rule else append(op)
        elif twin := op.attrs.pop("twin", 0):
            op.args[-2:] = self.dual(op.args[1]), const(I32, twin)
            append(op)
        elif op.attrs.get("capacity") and self.has_dual(op.args[1]):
            # A block and its shadow may have been rounded up differently, and only the least is safe.
            pointers = op.args[1], self.dual(op.args[1])
            sizes = [emit("call", [op.args[0], x], op.result.type, **op.attrs) for x in pointers]
            op.name, op.args, op.attrs = "umin", sizes, {}
            append(op)
        else:
            append(op)
            if callee is None and not is_inactive(op):
                self._refuse(op)
            self._copy_new_string(op)

    def _copy_new_string(self, op: Op) -> None:
        """A key that is put in the caller's map must be in its shadow too, or no one will find it there."""
        if op.name == "call" and (copier := string_copier(op.args[0].name)) and op.args[1] in self.duals:
            string = op.args[1]
            if not self.activity.given.isdisjoint(self.activity.pointers[string]):

                def copy(shadow: Value) -> None:
                    effect("call", [Symbol(copier), shadow, string], inactive=True)

                self.where_shadowed(string, copy)

    def _call_derivative(self, op: Op, params: list[int], yields: list[int]) -> None:
        op.args += [self.dual(op.args[1 + position]) for position in params]
        op.attrs = {"derivative": True}
        for position in yields:
            self.bind(op.results[position], op.add_result(op.results[position].type))
        append(op)

    def call_rule(self, rule: Custom | LibraryRule) -> None:
        rule.augment()
        self.rules[cursor.get()[0][-1]] = rule

    def _refuse(self, op: Op) -> None:
        """At once if it could carry a derivative anywhere but in its results, and else if they need one."""
        if (op.name == "call" and parallel_library(op)) or (has_effect(op) and self.activity.touches(op)):
            raise no_rule(op)
        for result in filter(self.has_dual, op.results):
            self.bind(result, emit("refuse", [], result.type, error=no_rule(op)))
