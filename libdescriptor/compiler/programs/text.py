"""Small edits to printed LLVM modules, which llvmlite has no interface for."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping

from libdescriptor.backend.syntax import symbol
from libdescriptor.frontend.syntax import NAME, symbol_name

# The first choice skips strings, which may hold anything.
_SYMBOL = re.compile(rf'"[^"\n]*"|(@{NAME})(\(?)')
_DEFINITION = re.compile(rf"^(?:define ([^@\n]*)(@{NAME})|(@{NAME}) = )(.*)", re.MULTILINE)
_LINKAGE = re.compile(
    r"^((private|internal|available_externally|linkonce(_odr)?|weak(_odr)?|common|dso_local|hidden|protected) )*"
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


def without_bodies(text: str, names: Collection[str]) -> str:
    """Only declare these functions."""

    def replace(found: re.Match[str]) -> str:
        if symbol_name(found[2]) not in names:
            return found[0]
        parameters = re.match(r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", found[3])
        assert parameters is not None
        return f"declare {_LINKAGE.sub('', found[1])}{found[2]}{parameters[0]}"

    pattern = rf"^define ([^@\n]*)(@{NAME})(.*)\n(?:(?!\}}).*\n)*\}}"
    return re.sub(pattern, replace, text, flags=re.MULTILINE) if names else text
