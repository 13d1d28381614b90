"""The order of the passes that make a kernel safe."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.ir.build import cast, into
from libdescriptor.compiler.ir.nodes import I64, Function, Module, Op, Value, const
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.kernels import confine
from libdescriptor.compiler.kernels.abi import MOST_NEIGHBOURS
from libdescriptor.compiler.kernels.safety import sandbox
from libdescriptor.compiler.kernels.safety.bounds import check_divisions, decide_checks
from libdescriptor.compiler.kernels.safety.extents import mark_accesses
from libdescriptor.compiler.kernels.safety.ranges import Ranges
from libdescriptor.compiler.kernels.safety.unset import check_unset


def seal(module: Module, root: Function, sizes: Mapping[str, int], species: int, checked: bool) -> None:
    """In place. The root's arguments have their names, and `sizes` gives the doubles behind two of them."""
    arguments = {param.name: param for param in root.body.params}
    pointers = Pointers(module, root)
    confine.require_pure(pointers, root.body.params.index(arguments["out"]))
    if sandbox.make_calls_plain(pointers):
        pointers = Pointers(module, root)
    confine.heap_to_scratch(pointers, keep_frees=checked)
    sandbox.require_computing_only(pointers)
    sandbox.keep_to_itself(pointers)
    if not checked:
        return

    ranges_of = partial(ranges_in, module, root, species)
    check_unset(Pointers(module, root), ranges_of)
    sized = extents(root, sizes)
    pointers = Pointers(module, root)
    names = {region: _name(region.name, arguments, sizes) for region in pointers.arguments.values()}
    mark_accesses(pointers, sized, names)
    for function in pointers.functions:
        check_divisions(function)
        simplify(function.body)
        decide_checks(ranges_of(function))
        simplify(function.body)


def ranges_in(module: Module, root: Function, species: int, function: Function | None = None) -> Ranges:
    """For the root, or for a function that it calls."""
    arguments = {param.name: param for param in root.body.params}
    spans = {"n": (0, MOST_NEIGHBOURS), "center": (0, species - 1)}
    given = {arguments[name]: span for name, span in spans.items() if name in arguments}
    return Ranges(module, function or root, given, arguments.get("species"), species)


def extents(root: Function, sizes: Mapping[str, int]) -> dict[Value, Value]:
    """The bytes behind each argument, worked out at the start of the root."""
    arguments = {param.name: param for param in root.body.params}
    found: dict[Value, Value] = {arguments[name]: const(I64, 8 * size) for name, size in sizes.items()}
    if "n" in arguments:
        first: list[Op] = []
        with into(first, root.location):
            n = cast("zext", arguments["n"], I64)
            found |= {arguments["r"]: n * 24, arguments["species"]: n * 4}
        root.body.ops[:0] = first
    return found


def _name(name: str, arguments: Mapping[str, Value], sizes: Mapping[str, int]) -> str:
    length = sizes.get(name) or {"r": "3n", "species": "n"}[name]
    return f"'{'derived' if name == 'out' and 'n' not in arguments else name}', whose length is {length}"
