"""Which input each argument of a user's function gets."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from inspect import Parameter
from typing import Any

from libdescriptor.errors import InputError
from libdescriptor.support.parameters import unknown_name

_BY_NAME = {"species": "<species>", "center": "<center>", "centre": "<center>"}
_STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def matched(function: Any, is_pair: bool, given: Collection[str]) -> tuple[list[Any], dict[str, str]]:
    """The inputs to pass by position, and by name. An input is one of the `given` parameters, or is "<r>",
    "<species>", "<center>" or "<distance>". A default that must be passed by position comes in a tuple.
    """
    title = getattr(function, "__name__", "the function")
    fixed = ["<distance>"] if is_pair else ["<r>", "<species>", "<center>"]
    declared = _declared(function, title, given)
    roles = _roles(declared, fixed, given)
    if not roles and not any(x.kind == x.VAR_POSITIONAL for x in declared):
        raise InputError(f"{title} must take {'the distance' if is_pair else 'r, species, center'} first")
    for name in roles.keys() & given:
        raise InputError(f"{title} gets {roles[name][1:-1]} as {name!r}, so no parameter can have that name")

    wanted = {x.name: x.default for x in declared if x.kind not in _STARRED and x.name not in roles}
    named = {name: name for name in given if name not in (*wanted, "cutoff")}
    if named and not any(x.kind == x.VAR_KEYWORD for x in declared):
        error = unknown_name(next(iter(named)), [name for name in wanted if name != "cutoff"])
        raise error.at(f"{title} has no such argument")
    if missing := [
        name for name, default in wanted.items() if name not in given and default is Parameter.empty
    ]:
        raise InputError(f"{title} needs {', '.join(map(repr, missing))}, which `parameters` doesn't give")

    positional: list[Any] = []
    for place, x in enumerate(declared):
        source = roles.get(x.name, x.name if x.name in given else (x.default,))
        is_next = place == len(positional) and x.kind == x.POSITIONAL_OR_KEYWORD
        if x.kind == x.VAR_POSITIONAL:
            positional += fixed[len(positional) :]
        elif x.kind == x.POSITIONAL_ONLY or (is_next and x.name in roles):
            positional.append(source)
        elif x.kind != x.VAR_KEYWORD and isinstance(source, str):
            named[x.name] = source
    return positional, named


def _declared(function: Any, title: str, given: Collection[str]) -> list[Parameter]:
    """A decorator that passes on whatever it gets has the arguments of the function inside, too."""
    try:
        own = list(inspect.signature(function, follow_wrapped=False).parameters.values())
        inner = inspect.signature(function).parameters
    except ValueError:
        if not hasattr(function, "__wrapped__"):
            raise InputError(f"{title} must be a function that is written in Python") from None
        return _declared(function.__wrapped__, title, given)
    kinds = {x.kind for x in own}
    if kinds.isdisjoint(_STARRED):
        return own
    if Parameter.VAR_KEYWORD not in kinds:
        return [x.replace(kind=x.POSITIONAL_ONLY) if x.kind < x.VAR_POSITIONAL else x for x in inner.values()]
    more = [x.replace(kind=x.KEYWORD_ONLY) for x in own if x.name in given and x.name not in inner]
    return [*inner.values(), *more]


def _roles(declared: list[Parameter], fixed: list[str], given: Collection[str]) -> dict[str, str]:
    """`species` and `center` may be left out. If both follow `r`, they may have any names."""
    if not (leading := [x for x in declared if x.kind < x.VAR_POSITIONAL]):
        return {}
    first, *rest = leading[: len(fixed)]
    roles = {x.name: _BY_NAME[x.name] for x in declared[1:] if _BY_NAME.get(x.name) in fixed}
    by_place = {x.name: role for x, role in zip(rest, fixed[1:], strict=False) if x.default is x.empty}
    if (
        len(by_place) == len(fixed) - 1
        and by_place.keys().isdisjoint(given)
        and roles.items() <= by_place.items()
    ):
        roles = by_place
    return roles | {first.name: fixed[0]}
