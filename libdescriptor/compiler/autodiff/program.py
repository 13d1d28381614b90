"""A private copy of the code to differentiate, in which every call that matters names its callee.

Calls are inlined where that is cheap, since the analyses can't tell two callers of one function
apart. A call through a pointer becomes a chain of comparisons with the functions it may reach.
"""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.analysis.calls import direct_callee, is_harmless, only_prints, used_functions
from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.ir import libm, ops
from libdescriptor.compiler.ir.build import (
    allocate,
    apply,
    branch,
    cast,
    clear,
    compare,
    effect,
    emit,
    into,
    offset,
    select,
    stop_if,
)
from libdescriptor.compiler.ir.nodes import (
    F32,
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
    number,
    undef,
)
from libdescriptor.compiler.ir.rewrite import clone_function, clone_op, expand, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.ir.symbols import is_system_file

# In instructions: what the copies of one function may add, and what those of all functions may.
GROWTH = (1500, 6000)

CAPACITY = Symbol("malloc_size" if sys.platform == "darwin" else "malloc_usable_size")
_NEVER_CALLED = ("__cxa_pure_virtual", "__cxa_deleted_virtual")
_SIZES = {"half": 2, "float": 4, "double": 8, "ptr": 8, "x86_fp80": 16, "fp128": 16}


def working_copy(module: Module, function: Function, rule: str) -> tuple[Module, Function]:
    """The copy keeps all names. `rule` is the field of `CustomRule` that this mode needs."""
    root = clone_function(function)
    originals = used_functions(module, [root])
    if any(map(_calls_through_pointers, [root, *originals])):
        originals = list(module.functions.values())
    work = replace(module, functions={f.name: clone_function(f) for f in originals})
    for copy in (root, *work.functions.values()):
        _copy_values_passed_in_memory(copy)
    root.abi = None
    inliner = _Inliner(work, rule)
    inliner.run(root)
    if any(map(_calls_through_pointers, [root, *used_functions(work, [root])])):
        _dispatch(Pointers(work, root))
        inliner.run(root)
    return work, root


def _calls_through_pointers(function: Function) -> bool:
    return any(op.name == "call" and not isinstance(op.args[0], Symbol) for op in function.body.walk())


def _measure(type: str) -> tuple[int, int, int]:
    """The scalars, the size and the alignment of a literal LLVM type."""
    tokens = re.findall(r"<\{|\}>|[<>\[\]{}]|\w+", type)[::-1]

    def read() -> tuple[int, int, int]:
        token = tokens.pop()
        if token in ("[", "<"):
            count, _, (leaves, size, align), _ = int(tokens.pop()), tokens.pop(), read(), tokens.pop()
            return count * leaves, count * size, align if token == "[" else count * size
        if token not in ("{", "<{"):
            size = _SIZES.get(token) or (int(token[1:]) + 7) // 8
            return 1, size, size
        leaves, size, align = 0, 0, 1
        while not tokens[-1].startswith("}"):
            more, width, step = read()
            step = step if token == "{" else 1
            leaves, size, align = leaves + more, size + -size % step + width, max(align, step)
        tokens.pop()
        return leaves, size + -size % align, align

    return read()


def _copy_values_passed_in_memory(function: Function) -> None:
    """A `byval` argument is a copy that the calling convention makes, and ours doesn't."""
    body, position, start = function.body, 0, list[Op]()
    for type, attributes in function.abi.parameters[: function.abi.fixed] if function.abi else ():
        if passed := re.search(r"byval\((.*)\)", attributes):
            param, size = body.params[position], _measure(passed[1])[1]
            align = re.search(r"align (\d+)", attributes)
            with into(start, function.location):
                copy = allocate(size, "stack", int(align[1]) if align else 8)
                effect("memcpy", [copy, param, const(I64, size)], align=4 if size % 8 else 8)
            substitute(body, {param: copy})
        position += _measure(type)[0]
    body.ops[:0] = start


class _Inliner:
    def __init__(self, module: Module, rule: str) -> None:
        self.module = module
        self.rule = rule
        self.budget = GROWTH[1]

    def run(self, root: Function) -> None:
        functions = [root, *used_functions(self.module, [root])]
        for function in functions:
            self._mark_calls(function)
        self.sites = Counter(self._callee(op) for function in functions for op in function.body.walk())
        self.inlined: dict[Function, bool] = {}
        self.unfinished: set[Function] = set()
        for function in functions:
            if function not in self.inlined:
                self._visit(function)

    def _mark_calls(self, function: Function) -> None:
        for block in function.body.blocks():
            # Nothing that happens on the way to a throw reaches the result.
            for op in block.walk() if any(op.name == "fail" for op in block.ops) else ():
                if op.name in ("call", "opaque"):
                    op.attrs["inactive"] = True
            for op in block.ops:
                if op.name == "call" and isinstance(op.args[0], Symbol):
                    name = op.args[0].name
                    rule = self.module.custom.get(name)
                    if name in self.module.functions and not name.startswith("_Z"):
                        op.attrs["own"] = True  # A program may have its own `time` or `write`.
                    body = self.module.functions.get(name)
                    if body and body.abi and body.abi.fixed is not None:
                        op.attrs["inactive" if only_prints(body) else "variadic"] = True
                    if name in self.module.inactive:
                        op.attrs["inactive"] = True
                    elif rule and getattr(rule, self.rule) and not op.attrs.get("inactive"):
                        op.attrs["custom"] = rule

    def _callee(self, op: Op) -> Function | None:
        is_left_alone = op.name != "call" or op.attrs.get("inactive") or is_harmless(op)
        return None if is_left_alone else direct_callee(self.module, op)

    def _visit(self, function: Function) -> None:
        """Callees first. A function that is met again before it is finished is recursive, and stays."""
        self.unfinished.add(function)
        calls = [op for op in function.body.walk() if op.name == "call"]
        for callee in filter(None, map(self._callee, calls)):
            if callee in self.unfinished:
                self.inlined[callee] = False
            elif callee not in self.inlined:
                self._visit(callee)
        self.unfinished.remove(function)
        if calls:
            expand(function.body, self._replace)
            simplify(function.body)
        growth = sum(1 for _ in function.body.walk()) * max(self.sites[function] - 1, 0)
        is_cheap = growth <= min(GROWTH[0], self.budget)
        if self.inlined.setdefault(function, is_cheap or _may_pack_floats(function)):
            self.budget -= growth

    def _replace(self, op: Op) -> Sequence[Value] | None:
        callee = self._callee(op)
        if callee is not None and self.inlined[callee]:
            renaming = dict(zip(callee.body.params, op.args[1:], strict=True))
            copy = Block()
            copy.ops = [append(clone_op(inner, renaming)) for inner in callee.body.ops]
            for inner in copy.walk() if callee.location and is_system_file(callee.location.file) else ():
                if inner.location and is_system_file(inner.location.file):
                    inner.location = op.location
            return [renaming.get(x, x) for x in callee.body.yields]
        is_foreign = op.name == "call" and op.args[0].name not in self.module.functions
        if is_foreign and isinstance(op.args[0], Symbol) and not op.attrs.keys() & {"custom", "inactive"}:
            if op.args[0].name == "__dynamic_cast":
                return [_dynamic_cast(op)]
            return _library(op.args[0].name, op.args[1:], op.results)
        return None


def _may_pack_floats(function: Function) -> bool:
    """A struct of a float and an int is passed as one integer, which has no derivative of its own."""
    body = function.body
    casts = (op.name == "bitcast" and F32 in (op.result.type, op.args[0].type) for op in body.walk())
    return I64 in [x.type for x in body.params + body.yields] and any(casts)


def _library(name: str, args: list[Value], results: list[Value]) -> list[Value] | None:
    """`realloc`, and the functions that the front end couldn't see were called, as they went by pointer."""
    types = [x.type for x in (*results, *args)]
    if name == "realloc" and types == [PTR, PTR, I64]:
        capacity = emit("call", [CAPACITY, args[0]], I64, effects="reads", capacity=True)
        return [_move(args[0], capacity, args[1:], "malloc", args[:1], "free")]
    if name.endswith("__rust_realloc") and types == [PTR, PTR, I64, I64, I64]:
        prefix = name.removesuffix("14___rust_realloc")
        names = [f"{prefix}{len(x)}_{x}" if prefix != name else x for x in ("__rust_alloc", "__rust_dealloc")]
        return [_move(args[0], args[1], [args[3], args[2]], names[0], args[:3], names[1])]
    if name in ("malloc", "calloc") and types == [PTR, I64, I64][: 2 + (name == "calloc")]:
        size = args[0] * args[1] if name == "calloc" else args[0]
        block = emit("alloc", [size], PTR, space="heap", align=16, via="malloc")
        if name == "calloc":
            clear(block, size)
        return [block]
    if name == "free" and types == [PTR]:
        effect("free", args, via=name)
        return []
    if len(results) == 1 and len(set(types)) == 1 and types[0].is_float:
        name = libm.stem(name, types[0].bits)
        return [emit(name, args, types[0])] if name in ops.MATHS else None
    return None


def _dynamic_cast(call: Op) -> Value:
    """The library's answer as an offset from the argument, which a shadow can follow."""
    pointer, hint = call.args[1], number(call.args[4])
    found = emit("call", call.args, PTR, **call.attrs | {"inactive": True})
    is_found = compare("ne", found, 0)
    step = cast("ptrtoint", found, I64) - cast("ptrtoint", pointer, I64)
    if hint is not None and hint >= 0:
        # Where the base lies in the derived class. A constant keeps the types of their members apart.
        is_elsewhere = apply("and", is_found, compare("ne", step, -hint))
        stop_if(is_elsewhere, "casts between two copies of one base class")
        step = const(I64, -hint)
    return select(is_found, offset(pointer, step), const(PTR, 0))


def _move(old: Value, size: Value, request: list[Value], new: str, returned: list[Value], free: str) -> Value:
    fresh = emit("alloc", request, PTR, space="heap", align=16, via=new)
    effect("memcpy", [fresh, old, apply("umin", size, request[0])], align=1)
    effect("free", returned, via=free)
    return fresh


def _unknown_callee(call: Op) -> list[Value]:
    effect(
        "fail", [], message="calls, through a pointer, a function whose derivative is unknown", announce=True
    )
    return [undef(x.type) for x in call.results]


def _dispatch(pointers: Pointers) -> None:
    module = pointers.module

    def rule(op: Op) -> Sequence[Value] | None:
        if op.name != "call" or isinstance(op.args[0], Symbol) or op.attrs.get("inactive"):
            return None
        regions = pointers[op.args[0]]
        is_open = any(region.external for region in regions)
        names = {f.name for f in pointers.callees(op)[0]}
        names |= {r.name for r in regions if r.kind == "function" and r.name not in module.functions}

        def call(callee: Value, **attrs: bool) -> list[Value]:
            types = [x.type for x in op.results]
            return append(Op("call", [callee, *op.args[1:]], types, attrs=op.attrs | attrs)).results

        def among(rest: list[str]) -> list[Value]:
            if not rest:
                return call(op.args[0], foreign=True, fallback=True) if is_open else _unknown_callee(op)
            first = Symbol(rest[0])
            return branch(compare("eq", op.args[0], first), lambda: call(first), lambda: among(rest[1:]))

        chosen = sorted(names.difference(_NEVER_CALLED))
        return among(chosen) if chosen else None

    for function in pointers.functions:
        expand(function.body, rule)


def settle_fallbacks(activity: Activity) -> bool:
    """A pointer that matches no known function is still called, unless the call needs a derivative."""
    fallbacks = {op for op in activity.pointers.walk() if op.attrs.pop("fallback", False)}
    doomed = set(filter(activity.touches, fallbacks))
    for op in activity.pointers.walk() if fallbacks else ():
        # What the known functions return has a shadow, as where one is malloc.
        for result in filter(activity.is_shadowed, op.results) if op.name == "if" else ():
            doomed |= fallbacks.intersection(x.op for x in activity.types.origins(result))
    for function in activity.pointers.functions if doomed else ():
        expand(function.body, lambda op: _unknown_callee(op) if op in doomed else None)
    return bool(fallbacks)


def publish(module: Module, made: dict[str, Function], root: Function) -> None:
    """Add derivatives to the real module under new names. `made` has them by their working names."""
    names = {name: unused_name(module, name) for name in made}
    for function in (root, *made.values()):
        for op in function.body.walk():
            for note in ("custom", "foreign", "reverses"):
                op.attrs.pop(note, None)
            if op.attrs.pop("derivative", False):
                op.args[0] = Symbol(names[op.args[0].name])
    for name, function in made.items():
        function.name, function.abi, function.distinct = names[name], None, frozenset()
        module.functions[function.name] = function
        simplify(function.body)


def unused_name(module: Module, stem: str) -> str:
    count = 1
    while f"{stem}.d{count}" in module.functions or f"{stem}.d{count}" in module.globals:
        count += 1
    return f"{stem}.d{count}"
