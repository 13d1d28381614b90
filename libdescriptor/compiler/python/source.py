"""Finding the syntax tree of a function."""

from __future__ import annotations
import __future__

import ast
import dis
import linecache
import re
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from libdescriptor.errors import CompileError

Definition = ast.FunctionDef | ast.Lambda
_SCOPES = (
    ast.FunctionDef,
    ast.Lambda,
    ast.ClassDef,
    ast.GeneratorExp,
    ast.ListComp,
    ast.SetComp,
    ast.DictComp,
)


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    where = f"{code.co_filename}:{code.co_firstlineno}"
    for text in _texts(function):
        if found := _matching(text, code):
            return found
    if linecache.getlines(code.co_filename) and not code.co_filename.startswith("<"):
        problem = f"the file has changed since {code.co_name!r} was defined"
        raise CompileError(problem, where, "import or run it again")
    fix = "define it in a file or a notebook: what is piped into Python, or given to exec, is not kept"
    raise CompileError(f"Python has not kept the source of {code.co_name!r}", where, fix)


def _texts(function: FunctionType) -> Iterator[str]:
    """Those that may hold the function."""
    file = function.__code__.co_filename
    linecache.checkcache(file)
    yield "".join(linecache.getlines(file, function.__globals__))
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv)].removeprefix("-c")
    if file.startswith("<") and "IPython" in sys.modules and (shell := sys.modules["IPython"].get_ipython()):
        # A cell that starts with a magic, such as %%time, is not in `linecache`.
        yield from (re.sub("^%%", "#", cell) for cell in reversed(shell.history_manager.input_hist_raw))
    if file == "<stdin>" and (history := sys.modules.get("readline")):
        lines = [history.get_history_item(i + 1) or "" for i in range(history.get_current_history_length())]
        typed = re.split(r"\n(?=[^\s)\]}#])", "\n".join(lines))
        yield from (text for text in reversed(typed) if function.__code__.co_name.strip("<>") in text)


@lru_cache(maxsize=16)
def _definitions(text: str) -> list[Definition]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has given them once.
            return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]
    except (SyntaxError, ValueError):
        return []


@lru_cache(maxsize=256)
def _matching(text: str, code: CodeType) -> Definition | None:
    """The text may have been edited since, and a line may hold several lambdas. So each is compiled."""

    def distance(node: Definition) -> int:
        return abs(min(x.lineno for x in (node, *getattr(node, "decorator_list", ()))) - code.co_firstlineno)

    named = [x for x in _definitions(text) if getattr(x, "name", "<lambda>") == code.co_name]
    for node in sorted(named, key=distance):
        if "@pytest_ar" in code.co_names:  # It rewrites `assert`.
            return node
        is_global = isinstance(node, ast.FunctionDef) and node.name not in code.co_freevars
        outer: Any = ast.parse(
            f"def _({', '.join(code.co_freevars)}): global {code.co_name if is_global else '_0'}"
        )
        outer.body[0].body.append(
            node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            flags = code.co_flags & __future__.annotations.compiler_flag
            try:
                compiled = compile(outer, code.co_filename, "exec", flags, dont_inherit=True)
            except SyntaxError:
                continue
        if any(x.co_name == code.co_name and _gist(x) == _gist(code) for x in _inner(next(_inner(compiled)))):
            return node
    return None


def _inner(code: CodeType) -> Iterator[CodeType]:
    return (x for x in code.co_consts if isinstance(x, CodeType))


def _gist(code: CodeType) -> list[object]:
    """What code does, less all that depends on where it was compiled."""
    steps: list[object] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            steps.append(_gist(step.argval))
        elif step.opname.startswith(("BINARY", "INPLACE", "UNARY", "COMPARE", "IS_", "CONTAINS", "RETURN_V")):
            steps.append((step.opname, step.argrepr))
        elif "JUMP" in step.opname:
            steps.append(step.opname)
        elif step.opname.startswith(("LOAD", "STORE", "RETURN")) and "CLOSURE" not in step.opname:
            steps.append(repr(step.argval))
    # Before Python 3.11, inner functions' full names are among the constants.
    return [x for x in steps if not (isinstance(x, str) and "<locals>" in x)]


def within(nodes: list[Any], stop: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """These nodes and all below them, but nothing inside a nested scope or a node of the types `stop`."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES + stop):
            yield from within(list(ast.iter_child_nodes(node)), stop)


@lru_cache(maxsize=4096)
def assigned_in(*nodes: ast.AST) -> tuple[str, ...]:
    names = []
    for node in within(list(nodes)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.append(node.id)
        elif isinstance(node, ast.FunctionDef):
            names.append(node.name)
        elif isinstance(node, ast.alias):
            names.append(node.asname or node.name.partition(".")[0])
    return tuple(dict.fromkeys(names))


@lru_cache(maxsize=4096)
def has(kinds: Any, *nodes: ast.AST) -> bool:
    """Whether these nodes hold one of some kinds that is theirs: a `break` belongs to the nearest loop."""
    if kinds not in (ast.Break, ast.Continue):
        return any(isinstance(node, kinds) for node in within(list(nodes)))
    return any(
        isinstance(node, kinds) or (isinstance(node, ast.For | ast.While) and has(kinds, *node.orelse))
        for node in within(list(nodes), (ast.For, ast.While))
    )
