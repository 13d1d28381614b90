"""LLVM text to the structured IR."""

from __future__ import annotations

from collections.abc import Iterable

from libdescriptor.compiler.frontend.dead_ends import describe_failures
from libdescriptor.compiler.frontend.instructions import FunctionReader
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.stack import mark_scopes
from libdescriptor.compiler.frontend.structure import structure
from libdescriptor.compiler.frontend.syntax import Unsupported
from libdescriptor.compiler.frontend.tidy import tidy
from libdescriptor.compiler.frontend.variables import read_global
from libdescriptor.compiler.ir.nodes import Function, Module, Symbol
from libdescriptor.compiler.ir.rewrite import operands
from libdescriptor.errors import CompileError


def translate(text: str | LlvmModule, roots: Iterable[str], scopes: bool = False) -> Module:
    """The functions and globals that the roots reach. A root that the text lacks is left out.

    So is any other function that can't be translated (a computed goto), as it may need no derivative.
    The text must be as LLVM 22 prints it, which `optimise` sees to. With `scopes`, a variable that
    a pointer may outlive gets a `free`.
    """
    source = LlvmModule(text) if isinstance(text, str) else text
    module = Module()
    roots = dict.fromkeys(roots)
    names, seen = list(roots), set(roots)
    for name in names:
        found: Iterable[str] = ()
        defined = source.resolve(name)
        if defined in source.definitions:
            try:
                module.functions[name] = function = _function(source, defined, scopes)
            except CompileError:
                if name in roots:
                    raise
                continue
            function.name = name
            found = (x.name for x in operands(function.body) if isinstance(x, Symbol))
        elif defined in source.variables:
            module.globals[name] = read_global(source, defined)
            found = (symbol for symbol, _ in module.globals[name].pointers.values())
        for other in found:
            if other not in seen:
                seen.add(other)
                names.append(other)
    for function in module.functions.values():
        describe_failures(function, module.globals)
    return module


def _function(source: LlvmModule, name: str, scopes: bool) -> Function:
    try:
        reader = FunctionReader(source, name)
    except Unsupported as error:
        raise CompileError(f"'{name}' uses {error}, which is not supported", source.location(name)) from None
    if scopes:
        mark_scopes(reader.graph)
    body = structure(reader.graph)
    tidy(body)
    for op in body.walk():
        op.location = op.location or reader.location
    return Function(name, body, reader.header.abi, reader.location, frozenset(reader.distinct))
