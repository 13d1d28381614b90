"""One LLVM function as a graph of our own instructions, all on scalars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from libdescriptor.compiler.frontend import calls
from libdescriptor.compiler.frontend.graph import TRUE, Edge, Graph, Node, reverse_postorder
from libdescriptor.compiler.frontend.llvm_types import POINTER, LlvmType
from libdescriptor.compiler.frontend.opaque import keep_as_text
from libdescriptor.compiler.frontend.operands import (
    FLAGS,
    Operands,
    bitcast,
    convert,
    moved,
    read_attributes,
    resize,
)
from libdescriptor.compiler.frontend.reader import Header, LlvmModule, Parameter
from libdescriptor.compiler.frontend.syntax import Tokens, Unsupported
from libdescriptor.compiler.frontend.x86 import x86_intrinsic
from libdescriptor.compiler.ir import build, ops
from libdescriptor.compiler.ir.nodes import (
    I1,
    I64,
    Field,
    Location,
    Op,
    Symbol,
    Type,
    Value,
    append,
    const,
    cursor,
    number,
    undef,
)

_CASTS = ops.CASTS | {"addrspacecast", "ptrtoaddr"}
_BINARY = ops.INTEGER | {"fadd", "fsub", "fmul", "fdiv", "frem"}
_CALL_KINDS = frozenset(["tail", "musttail", "notail"])
_OPAQUE = {
    "atomicrmw": "an atomic operation",
    "cmpxchg": "an atomic operation",
    "fence": "an atomic fence",
    "va_arg": "a variable argument list",
}
# The `count` of a layout whose length is known only at run time.
UNBOUNDED = 1 << 40


class FunctionReader:
    """`graph` is the function, and its entry's parameters are the arguments."""

    def __init__(self, module: LlvmModule, name: str) -> None:
        self.module = module
        self.types = module.types
        self.operands = Operands(module.types, module.resolve)
        self.header = module.header(name)
        self.location = module.location(name)
        self.blocks = module.blocks(name)
        self.nodes = {label: Node() for label in self.blocks}
        first = next(iter(self.blocks))
        self.graph = Graph(self.nodes[first], Node([Value(leaf) for leaf in self.header.result.leaves]))
        self.distinct: set[int] = set()
        for parameter in self.header.parameters:
            if parameter.distinct:
                self.distinct.add(len(self.graph.entry.params))
            self.graph.entry.params += self._define(parameter.name, parameter.type)
        # For each block, its phis: a type, and the tokens with the position of each label's operand.
        self.phis: dict[str, list[tuple[LlvmType, Tokens, dict[str, int]]]] = {}
        order = reverse_postorder(first, self._successors)
        for label in order:
            self._read_phis(label)
        with build.into([]):
            for label in order:
                self._read_block(label)

    def _define(self, name: str, type: LlvmType) -> list[Value]:
        self.operands.named[name] = [Value(leaf) for leaf in type.leaves]
        return self.operands.named[name]

    def _successors(self, label: str) -> list[str]:
        items = Tokens(self.blocks[label][-1]).items
        return [items[i + 1] for i, word in enumerate(items) if word == "label" and items[i - 1] != "unwind"]

    def _read_phis(self, label: str) -> None:
        self.phis[label] = []
        for line in self.blocks[label]:
            if " = phi " not in line or (tokens := Tokens(line)).peek(2) != "phi":
                break
            tokens.position = 3
            tokens.words(FLAGS)
            type = self.types.read(tokens)
            sources = {}
            while tokens.peek() == "[":
                start = tokens.position + 1
                tokens.skip_group()
                sources[tokens.peek(-2)] = start
                tokens.accept(",")
            self.nodes[label].params += self._define(tokens.items[0], type)
            self.phis[label].append((type, tokens, sources))

    def _read_block(self, label: str) -> None:
        self.label, self.node = label, self.nodes[label]
        lines = [Tokens(line) for line in self.blocks[label][len(self.phis[label]) :]]
        places = [self.module.metadata.location(tokens.after("!dbg")) for tokens in lines]
        self.node.tag = self.module.metadata.loop_tag(hints := lines[-1].after("!llvm.loop"))
        self.node.is_simd = self.module.metadata.is_simd(hints)
        # An instruction that LLVM moved or merged has no line, so it borrows a neighbour's.
        place: Location | None = next(filter(None, places), self.location)
        for tokens, own in zip(lines, places, strict=True):
            place = own or place
            cursor.set((self.node.ops, place))
            name = None
            if tokens.peek(1) == "=":
                name, tokens.position = tokens.peek(), 2
            tokens.words(_CALL_KINDS)
            start = tokens.position
            try:
                results = self._instruction(tokens)
            except Unsupported as error:
                tokens.position = start
                results = keep_as_text(tokens, str(error), self.module, self.operands)
            if name is not None:
                self.operands.named[name] = list(results)
            if tokens.items[start] == "invoke":
                self._jump(TRUE, self._successors(label)[0])

    def _instruction(self, tokens: Tokens) -> Sequence[Value]:
        name = tokens.take()
        flags = tokens.words(FLAGS)
        if name in _BINARY:
            return self._binary(name, flags, tokens)
        if name in _CASTS:
            values = self.operands.typed(tokens)[1]
            tokens.expect("to")
            return convert(name, values, self.types.read(tokens))
        if name in ("load", "store"):
            return self._access(name, flags, tokens)
        if name in ("icmp", "fcmp"):
            predicate = tokens.take()
            type, left = self.operands.typed(tokens)
            return [
                build.compare(predicate, *pair)
                for pair in zip(left, self.operands.value(tokens, type), strict=True)
            ]
        handler = getattr(self, f"_on_{name}", None)
        if handler is None:
            raise Unsupported(_OPAQUE.get(name, f"the instruction '{name}'"))
        return handler(tokens) or ()

    # Arithmetic

    def _binary(self, name: str, flags: list[str], tokens: Tokens) -> list[Value]:
        type, left = self.operands.typed(tokens)
        right = self.operands.value(tokens, type)
        if "disjoint" in flags:
            # LLVM writes 2 * i + 1 as an `or`, which would hide that it is affine.
            name, flags = "add", ["nuw", "nsw"]
        if name == "frem":
            if type.leaves[0].bits == 16:
                raise Unsupported("a remainder in half precision")
            name = "fmod"
        kept = " ".join(flag for flag in flags if flag in ("nuw", "nsw"))
        attrs = {"flags": kept} if kept else {}
        return [build.apply(name, *pair, **attrs) for pair in zip(left, right, strict=True)]

    def _on_fneg(self, tokens: Tokens) -> list[Value]:
        return [-value for value in self.operands.typed(tokens)[1]]

    def _on_freeze(self, tokens: Tokens) -> list[Value]:
        return [const(x.type, 0) if x == undef(x.type) else x for x in self.operands.typed(tokens)[1]]

    def _on_select(self, tokens: Tokens) -> list[Value]:
        conditions, yes, no = (self.operands.typed(tokens)[1] for _ in range(3))
        return [
            build.select(conditions[i % len(conditions)], *pair)
            for i, pair in enumerate(zip(yes, no, strict=True))
        ]

    # Aggregates

    def _part(self, type: LlvmType, tokens: Tokens) -> slice:
        start = 0
        while tokens.peek().isdigit():
            index = int(tokens.take())
            start += sum(len(type.member(i)[1].leaves) for i in range(index))
            type = type.member(index)[1]
            tokens.accept(",")
        return slice(start, start + len(type.leaves))

    def _on_extractvalue(self, tokens: Tokens) -> list[Value]:
        type, values = self.operands.typed(tokens)
        return values[self._part(type, tokens)]

    def _on_insertvalue(self, tokens: Tokens) -> list[Value]:
        type, values = self.operands.typed(tokens)
        values, part = values[:], self.operands.typed(tokens)[1]
        values[self._part(type, tokens)] = part
        return values

    def _on_extractelement(self, tokens: Tokens) -> list[Value]:
        values, (index,) = (self.operands.typed(tokens)[1] for _ in range(2))
        if number(index) is not None:
            return [values[number(index) % len(values)]]
        result = values[0]
        for lane, value in enumerate(values[1:], 1):
            result = build.select(build.compare("eq", index, lane), value, result)
        return [result]

    def _on_insertelement(self, tokens: Tokens) -> list[Value]:
        values, (new,), (index,) = (self.operands.typed(tokens)[1] for _ in range(3))
        if number(index) is not None:
            return [new if lane == number(index) else old for lane, old in enumerate(values)]
        return [build.select(build.compare("eq", index, lane), new, old) for lane, old in enumerate(values)]

    def _on_shufflevector(self, tokens: Tokens) -> list[Value]:
        left, right, lanes = (self.operands.typed(tokens)[1] for _ in range(3))
        return [undef(left[0].type) if number(i) is None else (left + right)[number(i)] for i in lanes]

    # Memory

    def _on_getelementptr(self, tokens: Tokens) -> list[Value]:
        return self.operands.address(tokens)

    def _on_alloca(self, tokens: Tokens) -> list[Value]:
        unnamed = tokens.peek() == "{"
        type = self.types.read(tokens)
        tokens.accept(",")
        count: Value = const(I64, 1)
        if self.types.starts(tokens.peek()):
            count = resize(self.operands.typed(tokens)[1][0], I64)
        known = number(count)
        layout = type.layout if known == 1 else type.repeated(UNBOUNDED if known is None else known)
        size = count * type.size if known is None else known * type.size
        # Clang gives a struct an unnamed type only to pass it in registers, floats as integers.
        attrs = {"layout": layout} if layout and not unnamed else {}
        return [build.allocate(size, "stack", int(tokens.after("align") or type.align), **attrs)]

    def _layout(self, tokens: Tokens, size: int | None) -> tuple[Field, ...]:
        """What the source's types say of the bytes that an instruction moves."""
        metadata = self.module.metadata
        if fields := metadata.copied_layout(tokens.after("!tbaa.struct")):
            return tuple(f for f in fields if size is None or f.offset + f.length * f.type.size <= size)
        type = metadata.accessed_type(tokens.after("!tbaa"))
        if type is None or (size or 0) % type.size or size == 0:
            return ()
        count = UNBOUNDED if size is None else size // type.size
        return (Field(0, type, type.size if count > 1 else 0, count),)

    def _access(self, name: str, flags: list[str], tokens: Tokens) -> list[Value]:
        if tokens.peek() == "atomic":
            raise Unsupported("an atomic operation")
        type = self.types.read(tokens)
        values = self.operands.value(tokens, type) if name == "store" else []
        tokens.accept(",")
        (pointer,) = self.operands.typed(tokens)[1]
        align = int(tokens.after("align") or type.align)
        placed = type.placed
        packed = type.kind == "vector" and type.leaves[0] == I1
        if packed:
            placed = ((0, Type("int", type.count)),)
            values = values and bitcast(values, (placed[0][1],))
        results = []
        for position, (offset, leaf) in enumerate(placed):
            attrs: dict[str, Any] = {"align": min(align, offset & -offset) if offset else align}
            if "volatile" in flags:
                attrs["volatile"] = True
            if type.scalar and leaf.kind == "int" and (layout := self._layout(tokens, leaf.size)):
                attrs["layout"] = layout
            if name == "load":
                results.append(build.emit("load", [moved(pointer, offset)], leaf, **attrs))
            else:
                build.effect("store", [moved(pointer, offset), values[position]], **attrs)
        return bitcast(results, type.leaves) if packed and results else results

    # Calls

    def _on_call(self, tokens: Tokens) -> Sequence[Value]:
        prefix = self.module.read_prefix(tokens)
        result = self.types.read(tokens)
        fixed = self._fixed_count(tokens) if tokens.peek() == "(" else None
        if tokens.peek() == "asm":
            raise Unsupported("inline assembly")
        (callee,) = self.operands.value(tokens, POINTER)
        name = callee.name if isinstance(callee, Symbol) else ""
        if calls.vanishes(name):
            return []
        tokens.expect("(")
        parameters, groups, aligns = [], [], []
        while not tokens.accept(")"):
            type, start = self.types.read(tokens), tokens.position
            parameters.append(Parameter(type, read_attributes(tokens, self.types)[0]))
            words = tokens.items[start : tokens.position]
            if type.spelling == "ptr":
                aligns.append(int(words[words.index("align") + 1]) if "align" in words else 1)
            groups.append(self.operands.value(tokens, type))
        args = [leaf for group in groups for leaf in group]
        if name.startswith("llvm."):
            return self._intrinsic(name, result, groups, min(aligns, default=1), tokens)
        if (
            name not in self.module.definitions
            and (known := calls.library(name, result.leaves, args)) is not None
        ):
            return known
        attrs: dict[str, Any] = {"abi": Header(result, parameters, prefix, fixed).abi}
        if effects := self.module.effects(name, [t for t in tokens.items[tokens.position :] if t[0] == "#"]):
            attrs["effects"] = effects
        if calls.is_query(name) and name not in self.module.definitions:
            attrs |= {"inactive": True, "effects": "reads"}
        return append(Op("call", [callee, *args], result.leaves, attrs=attrs)).results

    _on_invoke = _on_call

    def _fixed_count(self, tokens: Tokens) -> int | None:
        """Take a function type's parameters. If it is variadic, return how many are fixed."""
        tokens.expect("(")
        count = 0
        while tokens.peek() not in (")", "..."):
            self.types.read(tokens)
            tokens.accept(",")
            count += 1
        variadic = tokens.accept("...")
        tokens.expect(")")
        return count if variadic else None

    def _intrinsic(
        self, callee: str, result: LlvmType, groups: list[list[Value]], align: int, tokens: Tokens
    ) -> Sequence[Value]:
        name = calls.base_name(callee).removesuffix(".inline")
        args = [leaf for group in groups for leaf in group]
        if name in ("memcpy", "memmove", "memset"):
            attrs: dict[str, Any] = {"align": align}
            if layout := self._layout(tokens, number(args[2])):
                attrs["layout"] = layout
            calls.transfer(name, args, attrs | ({"volatile": True} if number(args[3]) else {}))
            return []
        if name.startswith("vector.reduce."):
            return [calls.reduction(name.removeprefix("vector.reduce."), args)]
        if (known := x86_intrinsic(name, groups)) is not None:
            return known
        width = max(map(len, groups), default=1)
        lanes = []
        for lane in range(width):
            scalars = [group[lane % len(group)] for group in groups if group]
            values = calls.intrinsic(name, result.leaves[::width], scalars)
            if values is None:
                raise Unsupported(f"the intrinsic '{callee}'")
            lanes.append(values)
        return [value for member in zip(*lanes, strict=True) for value in member]

    # Control

    def _jump(self, flag: Value, label: str) -> None:
        args: list[Value] = []
        for type, tokens, sources in self.phis[label]:
            tokens.position = sources[self.label]
            args += self.operands.value(tokens, type)
        self.node.edges.append(Edge(flag, self.nodes[label], args))

    def _on_ret(self, tokens: Tokens) -> None:
        values = [] if tokens.peek() == "void" else self.operands.typed(tokens)[1]
        self.node.edges.append(Edge(TRUE, self.graph.exit, list(values)))

    def _on_br(self, tokens: Tokens) -> None:
        labels = self._successors(self.label)
        if len(set(labels)) == 1:
            if labels[0] == self.label:
                build.emit("bitcast", [TRUE], I1)  # Only to hold the line of a loop with nothing left in it.
            self._jump(TRUE, labels[0])
        else:
            (condition,) = self.operands.typed(tokens)[1]
            self._jump(condition, labels[0])
            self._jump(build.negate(condition), labels[1])

    def _on_switch(self, tokens: Tokens) -> None:
        (value,) = self.operands.typed(tokens)[1]
        tokens.expect("label")
        default = tokens.take()
        tokens.expect("[")
        tests: dict[str, list[Value]] = {}
        while not tokens.accept("]"):
            (case,) = self.operands.typed(tokens)[1]
            tokens.expect("label")
            if (label := tokens.take()) != default:
                tests.setdefault(label, []).append(build.compare("eq", value, case))
        flags = [calls.reduction("or", group) for group in tests.values()]
        for flag, label in zip(flags, tests, strict=True):
            self._jump(flag, label)
        self._jump(build.negate(calls.reduction("or", flags)) if flags else TRUE, default)

    def _on_unreachable(self, tokens: Tokens) -> None:
        if not self.node.ops or self.node.ops[-1].name != "fail":
            build.effect("fail", [])
