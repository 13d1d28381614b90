"""A rule of the user's takes one direction, and so is called for each. Only the last call may leave a trace.

Any other call is a rehearsal. It prints nothing, and it logs what it overwrites in the caller's memory,
to put it back afterwards. Only the shadows keep what was written to them.
"""

from __future__ import annotations

from collections.abc import Collection

from libdescriptor.compiler.analysis.calls import is_output
from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.autodiff.program import unused_name
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import effect, emit, into
from libdescriptor.compiler.ir.dead_code import has_effect
from libdescriptor.compiler.ir.nodes import I64, PTR, Module, Op, Symbol, Value, const
from libdescriptor.compiler.ir.rewrite import clone_module, expand
from libdescriptor.compiler.ir.symbols import readable
from libdescriptor.errors import NotDifferentiableError


def rehearsal(module: Module, name: str, shadows: Collection[int]) -> str:
    """Add it to the module, and return its name. The arguments at `shadows` belong to one direction."""
    private = clone_module(module)
    root = private.functions[name]
    pointers = Pointers(private, root)
    names = {Symbol(f.name): Symbol(unused_name(module, f.name + ".rehearsed")) for f in pointers.functions}
    logged = False

    def refuse(op: Op, what: str) -> NotDifferentiableError:
        return NotDifferentiableError(
            f"enzyme_width calls the rule '{readable(name)}' once for each direction, but {what}",
            op.location,
            "make one call for each direction",
        )

    def is_callers(op: Op) -> bool:
        """Whether an instruction changes memory that outlasts the call, and is no shadow."""
        regions = [region for region in pointers[op.args[0]] if region.kind != "alloc"]
        kinds = {region.argument in shadows for region in regions}
        if len(kinds) > 1 or (False in kinds and len(regions) < len(pointers[op.args[0]])):
            raise refuse(op, "it cannot tell whose memory is written here")
        return False in kinds

    def rule(op: Op) -> list[Value] | None:
        nonlocal logged
        if op.name in ops.WRITES and is_callers(op):
            size = op.args[2] if len(op.args) > 2 else const(I64, op.args[1].type.size)
            effect("call", [Symbol("__ld_remember"), op.args[0], size])
            logged = True
        elif op.name == "free" and is_callers(op):
            raise refuse(op, "this frees the caller's memory")
        elif op.name == "call" and op.args[0] in names:
            op.args[0] = names[op.args[0]]  # type: ignore[index]
        elif op.name in ("call", "opaque") and has_effect(op) and op not in fatal and "aside" not in op.attrs:
            if op.name == "opaque" or not is_output(op):
                raise refuse(op, "this call may have effects that cannot be undone")
            return [op.args[1] if x.type == PTR else const(x.type, 0) for x in op.results]
        return None

    # What leads straight to a failure runs at most once anyway.
    blocks = [block for function in pointers.functions for block in function.body.blocks()]
    fatal = {op for block in blocks if any(x.name == "fail" for x in block.ops) for op in block.walk()}
    for function in pointers.functions:
        expand(function.body, rule)
        function.name = names[Symbol(function.name)].name
        module.functions[function.name] = function
    if logged:
        before: list[Op] = []
        with into(before):
            start = emit("call", [Symbol("__ld_remembered")], I64)
        with into(root.body):
            effect("call", [Symbol("__ld_restore"), start])
        root.body.ops[:0] = before
    return root.name
