"""Matching a dictionary of parameters to the struct through which a kernel reads them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from itertools import accumulate
from typing import TypeVar

import numpy as np

from libdescriptor.compiler.cache import cached_text
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.errors import CompileError, InputError
from libdescriptor.support.shipped import INCLUDE

T = TypeVar("T")


def in_kernels_order(source: KernelSource, values: Mapping[str, T]) -> dict[str, T]:
    """The values end with the cutoff. Those that have the names of the struct's fields take their order."""
    view = _view(source)
    if view is None:
        return dict(values)
    struct, fields, is_alone = view
    sizes = {name: int(np.size(value)) for name, value in values.items()}  # type: ignore[arg-type]

    def refusal(problem: str) -> InputError:
        wanted, given = (
            ", ".join(name if size == 1 else f"{name}[{size}]" for name, size in listed.items())
            for listed in (fields, sizes)
        )
        return InputError(
            f"{source.name} reads its parameters as {struct} {{{wanted}}}, but gets {{{given}}}: {problem}"
        )

    if "cutoff" in list(fields)[:-1]:
        raise refusal("the cutoff always comes last, so make it the last field")
    needed, total = sum(fields.values()), sum(sizes.values())
    # The struct may leave the cutoff out, or call it something else.
    is_whole = "cutoff" in fields or (is_alone and needed != total - 1)
    if needed > total or (is_whole and needed != total):
        raise refusal(f"that is {needed} numbers, and these are {total} with the cutoff")
    names = [name for name in sizes if name != "cutoff"]
    count = sum(name in fields for name in names)
    if set(names[:count]) == set(list(fields)[:count]):
        names[:count] = list(fields)[:count]
    names.append("cutoff")
    places = dict(zip(fields, accumulate(fields.values(), initial=0), strict=False))
    for name, place in zip(names, accumulate((sizes[name] for name in names), initial=0), strict=False):
        if name in fields and (place, sizes[name]) != (places[name], fields[name]):
            raise refusal(f"{name!r} would not fill the field of that name")
    return {name: values[name] for name in names}


def _view(source: KernelSource) -> tuple[str, dict[str, int], bool] | None:
    def find() -> str:
        from libdescriptor.compiler.frontend.views import parameters_view

        return json.dumps(parameters_view(source, INCLUDE))

    if not any(re.search(r"\bview\s*<", text) for _, text in (("", source.text), *source.headers)):
        return None
    try:
        found = json.loads(cached_text(("view", source), find))
    except CompileError:
        return None  # Its first use will say why.
    return found and (found[0], dict(found[1]), found[2])
