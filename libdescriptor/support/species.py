"""Lists of chemical symbols."""

from __future__ import annotations

from typing import Any

import numpy as np
from ase.data import atomic_numbers

from libdescriptor.errors import InputError


def checked_symbols(symbols: Any, name: str) -> list[str]:
    found = [symbols] if isinstance(symbols, str) else list(symbols) if np.iterable(symbols) else []
    # A set's order changes from run to run, and the order is what indexes the parameters.
    if not found or isinstance(symbols, set | frozenset):
        raise InputError(f"{name} must be a list of one or more chemical symbols, not {symbols!r}")
    for i, symbol in enumerate(found):
        if not isinstance(symbol, str) or symbol not in atomic_numbers:
            raise InputError(f"{name} holds {symbol!r}, which is not a chemical symbol")
        if symbol in found[:i]:
            raise InputError(f"{name} holds {symbol} twice")
    return [str(symbol) for symbol in found]
