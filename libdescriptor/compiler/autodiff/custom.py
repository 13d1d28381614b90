"""Calls to the user's own derivatives, whose signatures `CustomRule` describes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.analysis.overwrites import writes
from libdescriptor.compiler.analysis.pointers import Pointers, accesses
from libdescriptor.compiler.ir.build import allocate, load, offset
from libdescriptor.compiler.ir.nodes import PTR, Function, Module, Op, Symbol, Type, Value, append, const
from libdescriptor.compiler.ir.symbols import readable
from libdescriptor.errors import NotDifferentiableError


class Custom:
    """One call that has a rule. `dual` gives the tangent or the shadow of an argument."""

    def __init__(self, module: Module, activity: Activity, call: Op, dual: Callable[[Value], Value]) -> None:
        self.module, self.activity, self.call, self.dual = module, activity, call, dual
        self.rule = call.attrs["custom"]
        self.types = [x.type for x in call.results]
        self.tape: list[Value] = []
        if PTR in self.types or _returns_in_memory(call):
            raise self._error("it returns a pointer or a large struct", "return it through an argument")

    def _error(self, reason: str, fix: str) -> NotDifferentiableError:
        name = readable(self.call.args[0].name)
        return NotDifferentiableError(f"cannot use the rule for '{name}': {reason}", self.call.location, fix)

    def _mismatch(self, function: Function) -> NotDifferentiableError:
        return self._error(
            f"'{readable(function.name)}' has the wrong arguments or result", "give it Enzyme's signature"
        )

    def _function(self, name: str | None) -> Function:
        if name not in self.module.functions or name is None:
            raise self._error(f"'{readable(name or '')}' has no body", "compile it with libdescriptor cc")
        return self.module.functions[name]

    def _require_shadows(self, function: Function, shadows: dict[int, Value]) -> None:
        """Inactive memory is its own shadow, which a rule would take for a derivative."""
        lacking = {position: x for position, x in shadows.items() if self.activity.is_mixed(x)}
        pointers = Pointers(self.module, function) if lacking else None
        for op in pointers.walk() if pointers else ():
            used = [a.pointer for a in accesses(op)] + (op.args if op.name == "call" else [])
            if pointers and any(r.argument in lacking for x in used for r in pointers[x]):
                raise self._error(
                    f"'{readable(function.name)}' uses the shadow of an argument that is constant here",
                    "give that memory a shadow (enzyme_dup)",
                )

    def _invoke(
        self, name: str | None, doubled: str, tails: Sequence[list[Value]], outcomes: Sequence[list[Type]]
    ) -> list[Value]:
        """Call the rule in whichever allowed way fits. Arguments of the `doubled` kinds have duals."""
        function = self._function(name)
        hidden = int(_returns_in_memory(function))
        wanted = [x.type for x in function.body.params[hidden:]]
        for kinds in (doubled, doubled + " int"):
            args: list[Value] = []
            shadows = {}
            for x in self.call.args[1:]:
                args += [x, self.dual(x)] if x.type.kind in kinds else [x]
                if x.type == PTR:
                    shadows[hidden + len(args) - 1] = x
            for tail in tails:
                if [x.type for x in args + tail] == wanted:
                    self._require_shadows(function, shadows)
                    return self._emit(function, args + tail, outcomes)
        raise self._mismatch(function)

    def _emit(self, function: Function, args: list[Value], outcomes: Sequence[list[Type]]) -> list[Value]:
        types, attrs = [x.type for x in function.body.yields], {"abi": function.abi, "rule": True}
        if not _returns_in_memory(function):
            if types not in outcomes:
                raise self._mismatch(function)
            return append(Op("call", [Symbol(function.name), *args], types, attrs=attrs)).results
        buffer, at, results = allocate(16 * len(outcomes[0]), "stack", 16), 0, []
        append(Op("call", [Symbol(function.name), buffer, *args], types, attrs=attrs))
        for type in outcomes[0]:
            at += -at % type.size
            results.append(load(type, offset(buffer, at)))
            at += type.size
        return results

    def _primal(self, results: list[Value]) -> None:
        """Turn the call into copies of the rule's results, so that their users need no change."""
        for old, new in zip(self.call.results, results, strict=True):
            old.op = append(Op("select", [const(Type("int", 1), 1), new, new]))
            old.op.results = [old]

    def forward(self) -> list[Value]:
        """The tangent of each result."""
        count = len(self.types)
        found = self._invoke(self.rule.forward, "ptr float", [[]], [self.types * 2, self.types, []])
        if len(found) == 2 * count:
            self._primal(found[:count])
        elif found and not any(x.type.is_float for x in found):
            self._primal(found)
        elif found and (self.call.attrs.get("effects") or PTR not in [x.type for x in self.call.args[1:]]):
            append(self.call)
        else:
            raise self._error("it doesn't return the function's result", "return {result, tangent}")
        return found[len(found) - count :]

    def augment(self) -> None:
        outcomes = [[PTR, *self.types], self.types, [PTR, *self.types * 2], self.types * 2, [PTR], []]
        found = self._invoke(self.rule.augmented, "ptr", [[]], outcomes)
        self.tape = [x for x in found[:1] if x.type == PTR]
        if self.types and len(found) == len(self.tape):
            self._require_idle(self._function(self.rule.augmented))
            append(self.call)
        else:
            self._primal(found[len(self.tape) :][: len(self.types)])

    def _require_idle(self, augmented: Function) -> None:
        """The function itself must give the result, so the rule must not have done its work already."""
        pointers = Pointers(self.module, augmented)
        written = (write.region for op in augmented.body.walk() for write in writes(op, pointers))
        if any(region.kind == "argument" for region in written):
            raise self._error(
                f"'{readable(augmented.name)}' writes through its arguments, but doesn't return the result",
                "return the function's result from it, after the tape if there is one",
            )

    def gradient(self, bars: list[Value]) -> list[tuple[Value, Value]]:
        """From the adjoints of the float results, each float argument with its adjoint."""
        floats = [x for x in self.call.args[1:] if x.type.is_float]
        tails = [bars + self.tape, bars, [*bars, const(PTR, 0)]]
        found = self._invoke(self.rule.gradient, "ptr", tails, [[x.type for x in floats]])
        return list(zip(floats, found, strict=True))


def _returns_in_memory(owner: Op | Function) -> bool:
    abi = owner.attrs.get("abi") if isinstance(owner, Op) else owner.abi
    return bool(abi and abi.parameters and "sret" in abi.parameters[0][1])
