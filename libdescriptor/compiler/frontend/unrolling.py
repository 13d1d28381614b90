"""Choosing the loops to unroll, where LLVM's own rule chooses badly.

LLVM unrolls any short loop, from the inside out. But a triangular nest, such as one over l and m, has fixed
counts only once its outer loop is unrolled. So we first optimise with no unrolling, study the loops in our
own IR, and then mark them as a `#pragma` would. A loop with a pragma of its own keeps that.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.analysis.uniformity import Uniformity
from libdescriptor.compiler.frontend.metadata import LOOP_TAG
from libdescriptor.compiler.frontend.optimise import optimise
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.translate import translate
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import into
from libdescriptor.compiler.ir.fold import fold
from libdescriptor.compiler.ir.nodes import I64, Block, Const, Function, Module, Op, Value, const, number
from libdescriptor.errors import CompileError

# In floating-point ops, loads and stores. Compile time grows with them.
_LARGEST_NEST, _LARGEST_TOTAL = 2600, 4000
_MOST_ITERATIONS = 64
_DEEPEST_IDLE = 2  # A deeper nest that reads only parameters stays as it is written.
_UNROLL, _KEEP = '!{!"llvm.loop.unroll.full"}', '!{!"llvm.loop.unroll.disable"}'
_LOOP = re.compile(r"^!(\d+) = distinct !\{!\1\b(.*)\}$", re.MULTILINE)


def with_unrolling_marked(text: str, roots: Collection[str], keep: Collection[str]) -> str:
    """For text in which calls are inlined, but that is not yet optimised."""
    hints = LlvmModule(text).metadata.loop_hints
    free = {
        int(loop)
        for loop in re.findall(r", !llvm\.loop !(\d+)", text)
        if "llvm.loop.unroll" not in hints(f"!{loop}")
    }
    if len(free) < 2:
        return text
    tagged = _marked(text, {loop: f'{_KEEP}, !{{!"{LOOP_TAG}{loop}"}}' for loop in free})
    try:
        module = translate(optimise(tagged, keep, whole=True, kernel=True), roots)
    except CompileError:
        return text  # The real translation will say why.
    marks: dict[int, str] = {}
    for name in roots:
        chosen = _choose(module, module.functions[name])
        marks.update((op.attrs["tag"], mark) for op, mark in chosen.items() if "tag" in op.attrs)
    return _marked(text, marks)


def _marked(text: str, marks: dict[int, str]) -> str:
    return _LOOP.sub(lambda x: f"{x[0][:-1]}, {marks[int(x[1])]}}}" if int(x[1]) in marks else x[0], text)


def _loops(block: Block) -> Iterator[Op]:
    return (op for op in block.walk() if op.name in ops.LOOPS)


def _depth(block: Block) -> int:
    return max((_depth(x) + (op.name in ops.LOOPS) for op in block.ops for x in op.blocks), default=0)


def _choose(module: Module, function: Function) -> dict[Op, str]:
    marks: dict[Op, str] = {}
    nests: list[tuple[bool, Op]] = []
    idle = _idle_loops(module, function)

    def visit(block: Block, around: list[Op]) -> None:
        for op in block.ops:
            if op in idle:
                if _depth(op.blocks[0]) >= _DEEPEST_IDLE:
                    marks.update(dict.fromkeys([op, *_loops(op.blocks[0])], _KEEP))
                continue
            if around and op.name == "for" and number(op.args[0]) is not None:
                nests.append((all(number(x.args[0]) is not None for x in around if x.name == "for"), op))
            for inner in op.blocks:
                visit(inner, [*around, op] if op.name in ops.LOOPS else around)

    visit(function.body, [])
    left = _LARGEST_TOTAL
    for _, root in sorted(nests, key=lambda nest: nest[0]):  # First those in a loop over neighbours.
        if root not in marks and (chosen := _triangle(root)):
            size = _Trial(chosen, min(left, _LARGEST_NEST)).size([root], {})
            if size <= min(left, _LARGEST_NEST):
                left -= size
                between = (op for op in _loops(root.blocks[0]) if not chosen.isdisjoint(_loops(op.blocks[0])))
                marks.update(dict.fromkeys(between, _KEEP) | dict.fromkeys(chosen, _UNROLL))
    return marks


def _idle_loops(module: Module, function: Function) -> set[Op]:
    """Those that touch nothing of an atom's. In `prepare` and `cutoffs`, which have two arguments, all."""
    body = function.body
    if len(body.params) == 2:
        return set(_loops(body))
    if _depth(body) <= 1:
        return set()
    pointers = Pointers(module, function)
    own = [region for position, region in pointers.arguments.items() if position != 4]
    facts = Uniformity(pointers, own, body.params[:1])
    return {
        loop
        for loop in _loops(body)
        if not any(x in facts.varying for op in (loop, *loop.blocks[0].walk()) for x in op.args)
    }


def _triangle(root: Op) -> set[Op]:
    """A loop, and those inside whose counts follow from its index. Empty unless one is innermost."""
    chosen, known = {root}, set(_counters(root))
    for op in root.blocks[0].walk():
        follows = any(x in known for x in op.args[: 1 if op.name == "for" else None])
        if follows and op.name == "for":
            chosen.add(op)
            known.update(_counters(op))
        elif follows and op.name in ops.PURE and all(x in known or isinstance(x, Const) for x in op.args):
            known.update(op.results)
    return chosen if any(_depth(op.blocks[0]) == 0 for op in chosen - {root}) else set()


def _counters(loop: Op) -> list[Value]:
    """LLVM may carry what it could compute from the index, such as its square."""
    return [x for x in loop.blocks[0].params if x.type.kind == "int"]


class _Trial:
    """Counts what would be left of some loops, unrolled. It stops once that is over a limit."""

    def __init__(self, chosen: Collection[Op], limit: int) -> None:
        self.chosen, self.limit = chosen, limit

    def size(self, code: list[Op], known: dict[Value, Value]) -> int:
        total = 0
        for op in code:
            args = [known.get(x, x) for x in op.args]
            if op in self.chosen:
                count = number(args[0])
                if count is None or count > _MOST_ITERATIONS:
                    return self.limit + 1
                (body,), state = op.blocks, args[1:]
                for i in range(count):
                    known.update(zip(body.params, [const(I64, i), *state], strict=True))
                    if (total := total + self.size(body.ops, known)) > self.limit:
                        return total
                    state = [known.get(x, x) for x in body.yields]
            elif op.name == "if" and number(args[0]) is not None:
                total += self.size(op.blocks[0 if number(args[0]) else 1].ops, known)
            elif op.blocks:
                total += sum(self.size(block.ops, known) for block in op.blocks)
            elif op.name in ops.PURE and all(isinstance(x, Const) for x in args):
                with into([]):
                    value = fold(Op(op.name, args, [op.result.type], attrs=op.attrs))
                known[op.result] = value or op.result
            else:
                for result in op.results:
                    known.pop(result, None)
                total += op.name in ops.WRITES or any(x.type.is_float for x in op.results)
        return total
