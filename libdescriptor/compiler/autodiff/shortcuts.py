"""A shortcut at equality, such as `if (a == 0) return;`, must not cost the derivative.

Where the equality holds, a trial runs the code both ways. If the general path is safe, no more
singular, and gives the same numbers, it is taken and so differentiated. The shortcut's values are
then put back, so that not a bit of them changes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, reduce
from operator import or_

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.analysis.calls import direct_callee
from libdescriptor.compiler.analysis.equalities import (
    Equalities,
    Shortcut,
    arithmetic,
    is_logic,
    read_equality,
)
from libdescriptor.compiler.autodiff.guards import enclose
from libdescriptor.compiler.autodiff.program import unused_name
from libdescriptor.compiler.autodiff.threads import keep_alone
from libdescriptor.compiler.autodiff.trials import Context, State, Trial, Trials, runtime, trial_call
from libdescriptor.compiler.autodiff.verdicts import (
    Judge,
    LoggedMemory,
    Memory,
    OutputMemory,
    Verdict,
    pinned,
)
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import allocate, apply, cast, compare, emit, into, offset, select, store
from libdescriptor.compiler.ir.nodes import (
    F32,
    I1,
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
)
from libdescriptor.compiler.ir.rewrite import clone_function, free_values, substitute
from libdescriptor.compiler.ir.simplify import simplify


@dataclass(frozen=True)
class Kernel:
    """Code that writes only `size` bytes, which start as zeros, at the argument `output`.

    `inputs` are those of this derivative and of any that will be taken of it.
    """

    inputs: Collection[int]
    output: int
    size: int
    is_mixed: bool = False  # Whether its doubles will become floats.


@dataclass
class Detour:
    """What must run around the whole derivative, once that is made."""

    choice: Value | None = None
    before: list[Op] = field(default_factory=list)
    verdict: Verdict | None = None
    memory: Memory | None = None
    is_guarded: bool = False
    has_teams: bool = False
    seeds: dict[Value, Value] = field(default_factory=dict)  # Stand-ins for lists of arguments' shadows.

    def wrap(
        self,
        function: Function,
        seeded: Callable[[Value], list[Value]] = lambda _: [],
        unwanted: Collection[int] = (),
    ) -> None:
        """`seeded` gives the shadows that hold an argument's seeds, if they do by then."""
        body = function.body
        if self.is_guarded:
            enclose(function)
        if self.verdict is not None and self.has_teams:
            # A general path may write where another thread does, as its shortcut didn't.
            with into(self.before, function.location):
                keep_alone(is_general := compare("ne", self.verdict.mask, 0), 1)
            with into(body, function.location):
                keep_alone(is_general, -1)
        body.ops[:0] = self.before
        if self.choice is None or self.verdict is None or self.memory is None:
            return
        renaming, lists = {self.choice: self.verdict.mask}, list[Op]()
        for argument, stand_in in self.seeds.items():
            shadows = [*seeded(argument), const(PTR, 0)]
            with into(lists, function.location):
                renaming[stand_in] = allocate(8 * len(shadows), "stack")
                for position, shadow in enumerate(shadows):
                    store(offset(renaming[stand_in], 8 * position), shadow)
        body.ops[:0] = lists
        substitute(body, renaming)
        with into(body, function.location):
            count = len(self.verdict.values)
            body.yields[:count] = pinned(self.verdict, body.yields[:count])
            self.memory.finish(self.verdict, [body.params[i] for i in unwanted])


def take_general_paths(
    module: Module, activity: Activity, kernel: Kernel | None, is_reverse: bool
) -> Detour | None:
    """Change the working copy in place, and add its trials to `module`. None if there is no shortcut."""
    tests = [op for op in activity.walk() if read_equality(op)]
    if not tests:
        return None
    if kernel is not None and set(kernel.inputs) != set(activity.inputs):
        activity = Activity(activity.pointers, activity.types, kernel.inputs)
    facts = Equalities(activity)
    shortcuts = facts.shortcuts()
    for op in tests:  # For a derivative of this derivative.
        is_open = activity.varied.isdisjoint(op.args) and kernel is None
        op.attrs["repeated" if is_open else "settled"] = True
    return _Rewriter(module, facts, kernel).run(shortcuts, is_reverse) if shortcuts else None


def _settled(predicate: str, left: Value, right: Value) -> Value:
    return emit("fcmp", [left, right], I1, predicate=predicate, settled=True)


class _Rewriter:
    def __init__(self, module: Module, facts: Equalities, kernel: Kernel | None) -> None:
        self.module, self.facts, self.kernel = module, facts, kernel
        pointers = self.pointers = facts.activity.pointers
        self.root = pointers.root
        self.functions = [self.root, *facts.activity.involved]
        self.homes = {op: (f, block) for f in self.functions for block in f.body.blocks() for op in block.ops}
        self.callees = {op: f for op in pointers.walk() if (f := direct_callee(pointers.module, op))}
        self.calls = [op for op in self.homes if set(facts.activity.callees(op)) & set(self.functions)]
        self.switches: dict[Op, int] = {}
        self.masks: dict[Function, Value] = {}
        self.flipped: dict[Value, Value] = {}
        self.judge = Judge(
            bool(kernel and kernel.is_mixed) or any(x.type == F32 for x in facts.activity.varied)
        )
        self.trials = cache(self._trials)

    def _trials(self, logged: bool, wary: bool, is_whole: bool) -> Trials:
        return Trials(self.module, self.facts, self.callees, self.switches, logged, wary, is_whole)

    def run(self, shortcuts: list[Shortcut], is_reverse: bool) -> Detour:
        for shortcut in shortcuts if self.kernel else ():
            if shortcut.near and not self._needs_no_log(shortcut.op):
                shortcut.near = False
                shortcut.far |= not any(x.op in shortcut.tests for x in shortcuts)
        given = [self.root.body.params[i] for i in sorted(self.facts.activity.inputs)]
        detour = Detour(
            seeds={x: Value(PTR) for x in given if is_reverse and x.type == PTR and not self.kernel}
        )
        with into(detour.before, self.root.location):
            if not self.kernel:
                runtime("start", [])
        start: list[Op] = []
        with into(start):
            # It stands for the verdict, which only the finished derivative gets.
            is_far = any(x.far for x in shortcuts)
            self.masks[self.root] = emit("intrinsic", [], I64, name="mask") if is_far else const(I64, 0)
        self.root.body.ops[:0] = start
        if in_callees := any(self.homes[x.op][0] is not self.root for x in shortcuts):
            self._pass_mask()
        differences = {x: self._difference(x) for x in shortcuts}
        if candidates := self._add_switches([x for x in shortcuts if x.far], differences):
            self._judge_whole(detour, candidates)
        # All trials are copied first, so that none holds another.
        for change in [self._judge_near(x, differences[x]) for x in shortcuts if x.near]:
            change()
        if in_callees:
            self._rename_callees()
        return detour

    def _needs_no_log(self, op: Op) -> bool:
        allowed = ops.PURE | ops.CONTROL | ({"load", "fail"} if self.kernel else set())
        return all(x.name in allowed for block in op.blocks for x in block.walk())

    def _insert(self, op: Op, made: list[Op], after: bool = False) -> None:
        block = self.homes[op][1]
        position = block.ops.index(op) + after
        block.ops[position:position] = made

    def _pass_mask(self) -> None:
        for function in self.functions[1:]:
            self.masks[function] = Value(I64)
            function.body.params.append(self.masks[function])
        for op in self.calls:
            op.args.append(self.masks[self.homes[op][0]])

    def _rename_callees(self) -> None:
        """They no longer are the functions of their old names."""
        work, names = self.pointers.module, {}
        for function in self.functions[1:]:
            names[function.name] = name = unused_name(self.module, function.name)
            work.functions[function.name] = clone_function(self.module.functions[function.name])
            function.name, function.abi = name, None
            work.functions[name] = self.module.functions[name] = function
        for op in self.calls:
            op.args[0], op.attrs = Symbol(names[op.args[0].name]), {}
        for function in self.functions[1:]:
            self.module.functions[function.name] = clone_function(function)

    def _difference(self, shortcut: Shortcut) -> Callable[[Value], Value]:
        """Builds, at the cursor, whether a condition would be another one just beside equality."""
        tests = {op.result: self.facts.tests[op] for op in shortcut.tests}
        tree = [shortcut.op.result] if shortcut.op.name == "fcmp" else shortcut.op.args[:1]
        for value in tree:
            tree += [x for x in value.op.args if x not in tree] if value.op and is_logic(value.op) else []
        logic = {x: (x.op, x.op.args[:]) for x in tree if x.op and is_logic(x.op)}

        def beside(value: Value) -> Value:
            if test := tests.get(value):
                size = apply("fabs", test.value) if test.is_bound else test.value
                holds = _settled("ole" if test.is_bound else "oeq", size, test.other)
                return select(holds, const(I1, not test.outcome), value)
            if value not in logic:
                return self.flipped.get(value, value)
            op, args = logic[value]
            return emit(op.name, list(map(beside, args)), I1)

        return lambda condition: apply("xor", condition, beside(tree[0]))

    def _add_switches(
        self, shortcuts: list[Shortcut], differences: Mapping[Shortcut, Callable[[Value], Value]]
    ) -> list[int]:
        """Let a bit of the mask take each general path. Return the masks to try: all, then fewer."""
        bits: dict[object, int] = {}
        groups: dict[Op, int] = {}
        for shortcut in shortcuts:
            op, function = shortcut.op, self.homes[shortcut.op][0]
            key = op.location if op.attrs.get("repeated") else op
            bit = bits.setdefault(key, 1 << len(bits) % 63)
            groups[shortcut.tests[0]] = groups.get(shortcut.tests[0], 0) | bit
            condition, made = op.result if op.name == "fcmp" else op.args[0], list[Op]()
            with into(made, op.location):
                differs = differences[shortcut](condition)
                self.switches[made[-1]] = bit
                is_on = compare("ne", apply("and", self.masks[function], bit), 0)
                flipped = apply("xor", condition, apply("and", differs, is_on))
            if op.name == "fcmp":
                self.flipped[condition] = flipped
                substitute(function.body, {condition: flipped})
            else:
                op.args[0] = flipped
            self._insert(op, made, after=op.name == "fcmp")
        singles = list(bits.values())
        return list(dict.fromkeys([reduce(or_, singles), *groups.values(), *singles])) if singles else []

    def _judge_whole(self, detour: Detour, candidates: list[int]) -> None:
        body, choice, logged = self.root.body, self.masks[self.root], self.kernel is None
        memory: Memory = LoggedMemory(seeds=detour.seeds)
        with into(detour.before, self.root.location):
            if self.kernel:
                size = self.kernel.size
                memory = OutputMemory(body.params[self.kernel.output], allocate(size, "stack"), size)

            def start(wary: bool, mask: Value, context: Context) -> Trial:
                trial = Trial(self.trials(logged, wary, True), {choice: mask}, context, State())
                trial.define(body.params, body.params)
                trial.renaming.update(memory.stand_ins())
                return trial

            def run(mask: Value, context: Context) -> tuple[list[Value], State]:
                trial = start(True, mask, context)
                return trial.results(body), trial.state

            def decide() -> Verdict:
                # Equalities are rare, so a plain run, of only what they depend on, looks for them first.
                scout = start(False, const(I64, 0), Context(log := memory.open()))
                scout.block(body, self._may_hit)
                memory.close(log)
                is_hit = apply("and", scout.state.alive, compare("ne", scout.state.hits, 0))
                wrap = self._outlined if logged else None
                return self.judge.search_if(is_hit, run, candidates, memory, body.yields, wrap)

            detour.verdict = self._outlined(decide, rare=False) if logged else decide()
        detour.choice, detour.memory = choice, memory
        detour.has_teams = any("team" in op.attrs for op in self.homes)

    def _may_hit(self, op: Op) -> bool:
        inside = op.with_inner()
        return any(x in self.switches or self.callees.get(x) in self.masks for x in inside)

    def _outlined(self, decide: Callable[[], Verdict], rare: bool = True) -> Verdict:
        """As a function of its own, which no analysis enters."""
        body = Block()
        with into(body):
            verdict = decide()
        body.yields = [verdict.mask, verdict.log, *verdict.values]
        args = free_values(body)
        body.params = [Value(x.type) for x in args]
        substitute(body, dict(zip(args, body.params, strict=True)))
        simplify(body)
        name = unused_name(self.module, "trial")
        self.module.functions[name] = Function(name, body, location=self.root.location, rare=rare)
        mask, log, *values = trial_call(name, args, [x.type for x in body.yields])
        return Verdict(mask, log, values)

    def _judge_near(self, shortcut: Shortcut, difference: Callable[[Value], Value]) -> Callable[[], None]:
        op, condition, logged = shortcut.op, shortcut.op.args[0], not self._needs_no_log(shortcut.op)
        memory = LoggedMemory(is_strict=True) if logged else Memory()
        # The arithmetic that leads here may be singular too.
        scope = Block()
        scope.ops, scope.yields = [op], op.results[:]
        leading = set(arithmetic(free_values(scope)))
        scope.ops[:0] = [x for x in self.homes[op][0].body.walk() if x in leading]
        outside = free_values(scope)
        is_root = any(self.facts.tests[x].value in self.facts.roots for x in shortcut.tests)

        def run(mask: Value, context: Context) -> tuple[list[Value], State]:
            trial = Trial(
                self.trials(logged, True, False), {}, context, State(has_zero_root=const(I1, is_root))
            )
            trial.define(outside, outside)
            op.args[0] = apply("xor", condition, cast("trunc", mask, I1))
            values = trial.results(scope)
            op.args[0] = condition
            return values, trial.state._replace(hits=const(I64, 1))

        before: list[Op] = []
        with into(before, op.location):
            wrap = self._outlined if logged else None
            verdict = self.judge.search_if(difference(condition), run, [1], memory, op.results, wrap)
            flipped = apply("xor", condition, cast("trunc", verdict.mask, I1))

        def change() -> None:
            after: list[Op] = []
            olds, op.args[0] = op.results[:], flipped
            op.results = [Value(x.type, op) for x in olds]
            with into(after, op.location):
                for old, new in zip(olds, pinned(verdict, op.results), strict=True):
                    old.op = append(Op("select", [const(I1, 1), new, new]))
                    old.op.results = [old]
                memory.finish(verdict, [])
            self._insert(op, before)
            self._insert(op, after, after=True)

        return change
