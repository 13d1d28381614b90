"""Structured IR to LLVM text: modules, functions, control flow and calls.

`arithmetic` and `memory` hold the rules for single instructions, and `scratch` places allocations.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import ClassVar

from libdescriptor.compiler.backend import arithmetic, memory
from libdescriptor.compiler.backend.scratch import SHARED_STATE, KernelScratch, ProgramScratch, announcement
from libdescriptor.compiler.backend.syntax import global_variable, plain_abi, spell, symbol
from libdescriptor.compiler.backend.target import Target
from libdescriptor.compiler.backend.writer import Unit, Writer, signature
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import I64, PTR, Abi, Block, Function, Module, Op, Symbol, Value

_EFFECTS = {"none": "memory(none)", "reads": "memory(read)"}
_LOST_GRADIENT = "frees an input, and with it the shadow that holds its gradient: work on a copy"
_LONGEST_RARE = 2000  # In instructions: the longest rare function that LLVM still optimises.

# A predecessor's label, and what it hands to the phis.
Edge = tuple[str, list[str]]


def emit_module(
    module: Module,
    exports: Collection[str],
    target: Target,
    *,
    kernel: bool = False,
    contract: bool = True,
    linked: Collection[str] = (),
) -> str:
    """The exported functions and globals, and all that they reach. The rest is internal.

    With `kernel`, each export takes the fields of an LdGang as parameters and becomes an LdKernel.
    For a device it becomes only the function NAME.body, of those fields.
    Without `contract`, only `fma` and `fmuladd` fuse. `linked` names the globals and functions that
    are only declared, because the LLVM module that this one will be linked into defines them.
    """
    unit = Unit(module, target, contract, dict.fromkeys(exports))
    shared = kernel and any(_may_call_in(module, module.functions[name]) for name in exports)
    parts = [f'target triple = "{target.triple}"', *([SHARED_STATE] if shared else ())]
    seen: set[str] = set()
    defined: set[str] = set()
    while pending := [name for name in unit.symbols if name not in seen]:
        seen.update(pending)
        for name in pending:
            if variable := module.globals.get(name):
                parts.append(global_variable(variable, name not in linked, name in exports))
                if name not in linked:
                    unit.symbols.update((pointee, None) for pointee, _ in variable.pointers.values())
            elif name in module.functions and name not in linked:
                parts.append(_Emitter(unit, module.functions[name], name in exports, kernel, shared).text())
            else:
                continue
            defined.add(name)
    unknown = {name: f"declare void {symbol(name)}()" for name in unit.symbols}
    parts += [text for name, text in (unknown | unit.declarations).items() if name not in defined]
    parts += [f"{name} = private unnamed_addr constant {text}" for text, name in unit.tables.items()]
    return "\n".join([*parts, *unit.metadata, ""])


def _may_call_in(module: Module, function: Function) -> bool:
    return any(op.name == "call" and _may_be_ours(module, op.args[0]) for op in function.body.walk())


def _may_be_ours(module: Module, callee: Value) -> bool:
    return not isinstance(callee, Symbol) or callee.name in module.functions


def _stack_allocations(block: Block) -> Iterator[Op]:
    """Those that last to the end of a loop's body."""
    for op in block.ops:
        if op.name == "alloc" and op.attrs["space"] == "stack":
            yield op
        elif op.name == "if":
            for inner in op.blocks:
                yield from _stack_allocations(inner)


class _Emitter:
    def __init__(self, unit: Unit, function: Function, exported: bool, kernel: bool, shared: bool) -> None:
        self.w = Writer(unit)
        self.function, self.exported, self.kernel = function, exported, kernel
        self.depth = 0
        body = function.body
        self.abi = function.abi or plain_abi((x.type for x in body.params), (x.type for x in body.yields))
        self.scratch = ProgramScratch(self.w)
        if kernel:
            releases = shared or any(op.name == "release" for op in body.walk())
            self.scratch = KernelScratch(self.w, self.abi.result, exported, shared, releases)

    def text(self) -> str:
        w, function, abi = self.w, self.function, self.abi
        is_root = self.kernel and self.exported
        parameters = self._parameters()
        self.scratch.enter(function.body.params)
        self._block(function.body)
        self.scratch.leave()
        if is_root or abi.result == "void":
            w.do("ret i32 0" if is_root else "ret void")
        else:
            w.do(f"ret {abi.result} {w.pack(abi.result, iter(function.body.yields))}")

        attributes = 'nounwind "no-builtin-memset"' if self.kernel else "uwtable"
        if function.rare and not self.kernel and len(w.lines) > _LONGEST_RARE:
            attributes += " noinline optnone"
        if self.kernel and w.target.has_avx512 and w.target.width == 8:
            attributes += ' "prefer-vector-width"="512"'
        if not w.target.is_device:
            # Without a frame pointer LLVM can't align the stack, and spilled vectors split cache lines.
            attributes += ' "frame-pointer"="all"'
        if is_root:
            # Kept out of line: LLVM knows more from `noalias` parameters than once it has inlined them.
            # But only inside a GPU's entry does it know which kind of memory they address.
            inlining = "alwaysinline" if w.target.is_device else "noinline"
            head = f"internal {signature(function.name + '.body', Abi('i32', ()), parameters)} {inlining}"
        else:
            head = ("" if self.exported else "internal ") + signature(function.name, abi, parameters)
        lines = [f"define {head} {attributes} {{", "entry:", *w.allocas, *w.lines, "}"]
        return "\n".join(lines + (self._gang_wrapper() if is_root and not w.target.is_device else []))

    def _parameters(self) -> list[str]:
        params = self.function.body.params
        distinct = {params[i] for i in self.function.distinct}
        leaves, texts = iter(params), []
        for i, (type, attributes) in enumerate(self.abi.parameters[: self.abi.fixed]):
            self.w.unpack(type, f"%a{i}", leaves)
            noalias = type == "ptr" and any(self.w.names.get(x) == f"%a{i}" for x in distinct)
            texts.append(f"{type} {attributes}{' noalias' if noalias else ''} %a{i}")
        return texts

    def _gang_wrapper(self) -> list[str]:
        name, types = self.function.name, [spell(x.type) for x in self.function.body.params]
        lines = [f"define i32 {symbol(name)}(ptr %gang) nounwind {{"]
        for i, type in enumerate(types):
            lines.append(f"  %p{i} = getelementptr i64, ptr %gang, i64 {i}")
            lines.append(f"  %a{i} = load {type}, ptr %p{i}, align 8")
        arguments = ", ".join(f"{type} %a{i}" for i, type in enumerate(types))
        return [
            *lines,
            f"  %status = call i32 {symbol(name + '.body')}({arguments})",
            "  ret i32 %status",
            "}",
        ]

    def _block(self, block: Block) -> None:
        w = self.w
        for op in block.ops:
            if op.name in arithmetic.RULES:
                w.names[op.result] = w.name(arithmetic.RULES[op.name](w, op))
            elif op.name in memory.RULES:
                memory.RULES[op.name](w, op)
            else:
                self._RULES[op.name](self, op)

    def _edge(self, values: Sequence[Value]) -> Edge:
        names = [self.w.name(x) for x in values]
        return self.w.label, names

    def _phis(self, results: Sequence[Value], edges: Sequence[Edge]) -> list[str]:
        lines = []
        for i, result in enumerate(results):
            if result not in self.w.names:
                self.w.names[result] = self.w.fresh()
            choices = ", ".join(f"[ {names[i]}, %{label} ]" for label, names in edges)
            lines.append(f"  {self.w.names[result]} = phi {spell(result.type)} {choices}")
        return lines

    def _if(self, op: Op) -> None:
        w = self.w
        labels, end, edges = [w.fresh("then"), w.fresh("else")], w.fresh("join"), []
        weights = self._weights(op)
        w.do(f"br {w.typed(op.args[0])}, label %{labels[0]}, label %{labels[1]}{weights}")
        for label, block in zip(labels, op.blocks, strict=True):
            w.start(label)
            self._block(block)
            edges.append(self._edge(block.yields))
            w.do(f"br label %{end}")
        w.start(end)
        w.lines += self._phis(op.results, edges)

    def _weights(self, op: Op) -> str:
        # A call clobbers every vector register. Unless its branch is marked cold, LLVM spills them
        # on the other branch too, which can make a loop three times slower.
        slow = [self.kernel and any(map(arithmetic.calls_libm, block.ops)) for block in op.blocks]
        if op.attrs.get("rare"):
            slow = [True, False]
        if slow[0] == slow[1]:
            return ""
        return f', !prof !{{!"branch_weights", {", ".join("i32 1" if x else "i32 2000" for x in slow)}}}'

    def _loop(self, op: Op) -> None:
        w, (body,) = self.w, op.blocks
        head, end = w.fresh("loop"), w.fresh("done")
        counted, reverse = op.name == "for", op.attrs.get("reverse")
        count = w.name(op.args[0]) if counted else ""
        first_index = w.let(f"sub i64 {count}, 1") if reverse else "0"
        before, first = self._edge(ops.initial(op))
        if counted:
            w.do(f"br i1 {w.let(f'icmp sgt i64 {count}, 0')}, label %{head}, label %{end}")
        else:
            w.do(f"br label %{head}")

        w.start(head)
        place = len(w.lines)
        w.names.update((x, w.fresh()) for x in body.params)
        self._iteration(body)
        index = w.name(body.params[0])
        next_index = w.let(f"add nsw i64 {index}, -1" if reverse else f"add nuw nsw i64 {index}, 1")
        if counted:
            again = w.let(f"icmp sgt i64 {index}, 0" if reverse else f"icmp slt i64 {next_index}, {count}")
        else:
            again = w.name(body.yields[0])
        latch, following = self._edge(ops.following(op))
        w.do(f"br i1 {again}, label %{head}, label %{end}{self._loop_hints()}")
        entries = [(before, [first_index, *first]), (latch, [next_index, *following])]
        w.lines[place:place] = self._phis(body.params, entries)
        w.start(end)
        w.lines += self._phis(op.results, [(latch, following), *([(before, first)] if counted else [])])

    def _iteration(self, body: Block) -> None:
        grows_stack = any(self.scratch.is_dynamic(op) for op in _stack_allocations(body))
        saved = self.scratch.save_stack() if grows_stack else None
        self.depth += 1
        self._block(body)
        self.depth -= 1
        if saved is not None:
            self.scratch.restore_stack(saved)

    def _loop_hints(self) -> str:
        if not self.kernel:
            return ""
        # Neighbour loops are short: unrolling them by a count known only at run time never pays.
        name = f"!{len(self.w.unit.metadata)}"
        self.w.unit.metadata.append(
            f'{name} = distinct !{{{name}, !{{!"llvm.loop.unroll.runtime.disable"}}}}'
        )
        return f", !llvm.loop {name}"

    def _call(self, op: Op) -> None:
        w, (callee, *arguments) = self.w, op.args
        abi = op.attrs.get("abi") or plain_abi((x.type for x in arguments), (x.type for x in op.results))
        leaves = iter(arguments)
        passed = [f"{type} {attributes} {w.pack(type, leaves)}" for type, attributes in abi.parameters]
        if isinstance(callee, Symbol):
            declared = signature(callee.name, abi, [" ".join(parameter) for parameter in abi.parameters])
            w.unit.declarations.setdefault(callee.name, "declare " + declared)
        type = abi.result
        if abi.fixed is not None:
            type += f" ({', '.join([*(t for t, _ in abi.parameters[: abi.fixed]), '...'])})"
        # Our own functions may allocate or fail, whatever LLVM knew of their source.
        ours = _may_be_ours(w.unit.module, callee)
        effects = "" if ours else _EFFECTS.get(op.attrs.get("effects", ""), "")
        text = f"call {abi.convention} {abi.result_attributes} {type} {w.name(callee)}({', '.join(passed)})"
        if op.results:
            w.unpack(abi.result, w.let(f"{text} {effects}"), iter(op.results))
        else:
            w.do(f"{text} {effects}")
        if ours:
            self.scratch.after_call()

    def _alloc(self, op: Op) -> None:
        w = self.w
        if op.attrs["space"] == "heap":
            via = op.attrs.get("via", "malloc")
            args = op.args[::-1] if via == "aligned_alloc" else op.args  # It takes the size last.
            w.names[op.result] = w.name(w.call(via, PTR, args))
        else:
            w.names[op.result] = self.scratch.allocate(op, self.depth > 0)

    def _free(self, op: Op) -> None:
        w, via = self.w, op.attrs.get("via", "free")
        if not op.attrs.get("deferred"):
            w.external(via, "void", [w.pair(x) for x in op.args])
            return
        # The deferred call passes the pointer alone, so sized and aligned deletes give way to plain.
        via = via[:6] if via.startswith(("_ZdlPv", "_ZdaPv")) else via
        w.unit.declarations.setdefault(via, f"declare void {symbol(via)}(ptr)")
        w.external("__ld_defer", "void", [w.pair(op.args[0]), w.pair(Symbol(via))], "nounwind")
        size = ops.freed_size(op)
        if op.attrs.get("watched"):
            text = announcement(w, op, _LOST_GRADIENT)[0]
            args = [w.pair(op.args[0]), w.pair(size) if size else ("i64", "-1"), ("ptr", text)]
            w.external("__ld_watch", "void", args, "nounwind")

    def _mark(self, op: Op) -> None:
        token = self.scratch.mark()
        self.w.names[op.result] = self.w.name(
            self.w.convert("ptrtoint", token, I64) if op.result.type == I64 else token
        )

    def _release(self, op: Op) -> None:
        token = op.args[0]
        self.scratch.release(self.w.convert("inttoptr", token, PTR) if token.type == I64 else token)

    def _fail(self, op: Op) -> None:
        self.scratch.fail(op)
        self.w.start(self.w.fresh("unreached"))

    def _opaque(self, op: Op) -> None:
        names = [self.w.name(x) for x in op.args]
        self.w.define(op.results, op.attrs["text"].format(*names))

    _RULES: ClassVar[dict[str, Callable[[_Emitter, Op], None]]] = {
        "if": _if,
        "for": _loop,
        "while": _loop,
        "call": _call,
        "alloc": _alloc,
        "free": _free,
        "mark": _mark,
        "release": _release,
        "fail": _fail,
        "poll": lambda self, op: self.scratch.poll(),
        "opaque": _opaque,
        "intrinsic": lambda self, op: arithmetic.intrinsic(self.w, op),
    }
