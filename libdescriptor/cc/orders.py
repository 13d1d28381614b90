"""`__enzyme_iter(n, more)` is n, and each order of derivative adds `more` to that."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from libdescriptor.cc.gather import Sources
from libdescriptor.compiler.ir.nodes import Function, Module, Op, Symbol
from libdescriptor.compiler.ir.rewrite import clone_function, expand


@contextmanager
def next_order(module: Module, function: Function, sources: Sources) -> Iterator[None]:
    """Changes `function`, which is about to be differentiated, and meanwhile what it may call."""
    counts = {Symbol(name) for name, site in sources.sites.items() if site.mode == "iter"}

    def is_count(op: Op) -> bool:
        return op.name == "call" and op.args[0] in counts

    def lengthen(op: Op) -> None:
        if is_count(op):
            op.args[1] += op.args[2]
            op.attrs |= {"aside": True, "effects": "none"}  # So it stays a call, for the next order.

    others = {name: f for name, f in module.functions.items() if counts and any(map(is_count, f.body.walk()))}
    module.functions |= {name: clone_function(f) for name, f in others.items()}
    for changed in (function, *(module.functions[name] for name in others)) if counts else ():
        expand(changed.body, lengthen)
    try:
        yield
    finally:
        module.functions |= others
