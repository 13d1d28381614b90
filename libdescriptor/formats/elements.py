"""Which element each label in a potential file stands for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ase.data import atomic_numbers

from libdescriptor.errors import InputError
from libdescriptor.support.species import checked_symbols

# A list picks some of a file's elements. A dictionary gives labels by chemical symbol, where the two differ.
Elements = Mapping[str, str] | Sequence[str] | None


def choose_labels(labels: Sequence[str], elements: Elements, file: object) -> dict[str, str]:
    """Symbol → label. The order is the file's, unless `elements` is a list."""
    if elements is None or isinstance(elements, Mapping):
        asked = dict(elements or {})
        if asked:
            checked_symbols(asked, "elements")
        natural = [s for s in labels if s in atomic_numbers and s not in asked and s not in asked.values()]
        chosen = asked | {symbol: symbol for symbol in natural}
    else:
        chosen = {symbol: symbol for symbol in checked_symbols(elements, "elements")}
    for label in chosen.values():
        if label not in labels:
            raise InputError(f"{file} has no {label!r}. Its labels are: {', '.join(labels)}")
    if not chosen:
        raise InputError(
            f"{file}: none of its labels ({', '.join(labels)}) is a chemical symbol. "
            f"Say which element each stands for, as in elements={{'Si': {labels[0]!r}}}"
        )
    if elements is None or isinstance(elements, Mapping):
        return dict(sorted(chosen.items(), key=lambda item: labels.index(item[1])))
    return chosen
