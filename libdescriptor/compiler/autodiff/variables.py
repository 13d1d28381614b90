"""Shadows of global variables. Each derivative has its own, and resets them when it starts."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.autodiff.program import unused_name
from libdescriptor.compiler.ir.build import cast, clear, compare, load, offset, repeat, select, store
from libdescriptor.compiler.ir.nodes import I64, PTR, Field, Global, Module, Symbol, Value


def shadow_globals(module: Module, activity: Activity) -> dict[str, str]:
    """Add the shadows to the module, and return their names."""
    originals = [region.name for region in activity.shadowed_globals()]
    names = {name: unused_name(module, name + ".shadow") for name in originals}
    for name, shadow in names.items():
        variable = module.globals[name]
        fixed = variable.pointers if variable.constant else {}
        pointers = {at: (names.get(target, target), addend) for at, (target, addend) in fixed.items()}
        # Not constant even where the original is: the reverse sweep may add to it.
        module.globals[shadow] = replace(variable, name=shadow, data=b"", pointers=pointers, constant=False)
    return names


def reset(module: Module, names: dict[str, str]) -> None:
    """At the cursor. What a global holds on entry is a constant, and its pointers lead to constants."""

    def follow(variable: Global, field: Field, index: Value) -> None:
        at = index * field.stride + field.offset
        pointer = dual = load(PTR, offset(Symbol(variable.name), at))
        for name, shadow in names.items():
            inside = cast("ptrtoint", pointer, I64) - cast("ptrtoint", Symbol(name), I64)
            moved = offset(Symbol(shadow), inside)
            dual = select(compare("ult", inside, module.globals[name].size), moved, dual)
        store(offset(Symbol(names[variable.name]), at), dual)

    for name, shadow in names.items():
        variable = module.globals[name]
        if not variable.constant:
            clear(Symbol(shadow), variable.size, min(variable.align, 8))
            for field in variable.layout:
                if field.type == PTR:
                    repeat(field.length, partial(follow, variable, field))
