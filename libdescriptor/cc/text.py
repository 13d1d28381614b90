"""Small edits to printed LLVM modules, which llvmlite has no interface for."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from libdescriptor.compiler.backend.syntax import symbol
from libdescriptor.compiler.frontend.syntax import NAME, symbol_name

# The first choice skips strings, which may hold anything.
_SYMBOL = re.compile(rf'"[^"\n]*"|(@{NAME})(\(?)')
_DEFINITION = re.compile(rf"^(?:define ([^@\n]*)(@{NAME})|(@{NAME}) = )(.*)", re.MULTILINE)
_LINKAGE = re.compile(
    r"^((private|internal|available_externally|(linkonce|weak)(_odr)?|common|dso_local|hidden|protected) )*"
)


def symbols(text: str) -> list[tuple[str, bool]]:
    """Each symbol that is mentioned, and whether it is called there."""
    return [(symbol_name(token), bool(called)) for token, called in _SYMBOL.findall(text) if token]


def renamed(text: str, names: Mapping[str, str]) -> str:
    def replace(found: re.Match[str]) -> str:
        new = names.get(symbol_name(found[1])) if found[1] else None
        return found[0] if new is None else symbol(new) + found[2]

    return _SYMBOL.sub(replace, text) if names else text


def linkage(line: str) -> list[str]:
    """The words about linkage and visibility that start a definition, after its `define` or `=`."""
    found = _LINKAGE.match(line.lstrip().removeprefix("define "))
    return found[0].split() if found else []


def is_local(line: str) -> bool:
    return not {"private", "internal"}.isdisjoint(linkage(line))


def relinked(text: str, change: Callable[[str, list[str]], list[str]]) -> str:
    """Replace the `linkage` of every definition by `change(name, linkage)`."""

    def replace(found: re.Match[str]) -> str:
        prefix, function, variable, rest = found.groups()
        line = prefix if function else rest
        words = change(symbol_name(function or variable), linkage(line))
        line = "".join(word + " " for word in words) + _LINKAGE.sub("", line)
        return f"define {line}{function}{rest}" if function else f"{variable} = {line}"

    return _DEFINITION.sub(replace, text)


def without_bodies(text: str, names: Mapping[str, str | None]) -> str:
    """Only declare these functions. Each body is dropped, or else moved to the name that is given."""

    def replace(found: re.Match[str]) -> str:
        if symbol_name(found[2]) not in names:
            return found[0]
        parameters = re.match(r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", found[3])
        assert parameters is not None
        prefix, other = _LINKAGE.sub("", found[1]), names[symbol_name(found[2])]
        moved = (
            f"\ndefine {prefix}{symbol(other)}{found[0][found.start(3) - found.start() :]}" if other else ""
        )
        return f"declare {prefix}{found[2]}{parameters[0]}{moved}"

    pattern = rf"^define ([^@\n]*)(@{NAME})(.*)\n(?:(?!\}}).*\n)*\}}"
    return re.sub(pattern, replace, text, flags=re.MULTILINE) if names else text
