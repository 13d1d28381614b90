"""A user's own kernel as a descriptor."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.compiler.kernels.binding import in_kernels_order
from libdescriptor.compiler.kernels.sources import users_source
from libdescriptor.descriptors import arguments, storage
from libdescriptor.descriptors.base import MAX_WIDTH, DescriptorBase
from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.support.parameters import Parameters, named_values


class Descriptor(DescriptorBase):
    """The descriptor whose `width` values for one atom are given by a Python function, such as

        def describe(r, species, center, eta): ...

    which gets its parameters by name, and `cutoff` if it asks for it; or by a C++ file that defines

        extern "C" void describe(int n, const double* r, const int* species, int center,
                                 const double* parameters, double* out);

    `r` holds the vectors to the n neighbours closer than `cutoff`. `species` and `center` index the
    `species` list. In C++, `parameters` holds the dictionary's values, flattened in its order, and then the
    cutoff. `out` arrives zeroed. `macros` are defined when the file is compiled. The function, or the file
    and its local headers, are read now, and compiled on first use.
    """

    _KIND = "Descriptor"

    def __init__(
        self,
        path: Callable[..., Any] | str | os.PathLike[str] | KernelSource,
        cutoff: float,
        species: Sequence[str],
        width: int,
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        labels: Sequence[str] | None = None,
        macros: Mapping[str, object] | None = None,
        **options: Any,
    ) -> None:
        symbols = arguments.symbols(species)
        width = arguments.whole(width, "width", 1, MAX_WIDTH)
        values = named_values(parameters, "parameters")
        if "cutoff" in values:
            raise InputError("give the cutoff as cutoff=, not in parameters: the kernel finds it after them")
        values["cutoff"] = arguments.number(cutoff, "cutoff")
        checked = Parameters(values)
        if labels is not None and not (
            isinstance(labels, list | tuple | np.ndarray)
            and len(labels) == width
            and all(isinstance(label, str) for label in labels)
        ):
            raise InputError(f"labels must be a list of {width} strings, one for each column")
        self._names = None if labels is None else [str(label) for label in labels]
        if isinstance(path, KernelSource):
            self._read = replace(path, species=len(symbols), outputs=width, parameters=len(checked.flat))
        else:
            defined = named_values(macros, "macros")
            self._read = users_source(path, "describe", values, len(symbols), width, defined)
            checked = Parameters(in_kernels_order(self._text, checked))
        super().__init__(symbols, width, checked, options)

    @property
    def _text(self) -> KernelSource:
        return self._read

    def _labels(self) -> list[str]:
        return list(self._names or (f"out[{i}]" for i in range(self._width)))

    def _arguments(self) -> dict[str, Any]:
        source, values = self._text, self._parameters.plain()
        return {
            "source": {
                "name": source.name,
                "text": source.text,
                "macros": dict(source.macros),
                "headers": dict(source.headers),
            },
            "cutoff": values.pop("cutoff"),
            "species": self.species,
            "width": self._width,
            # A list, since the order matters and tools that rewrite JSON may sort its keys.
            "parameters": [[name, value] for name, value in values.items()],
            "labels": self._names and list(self._names),
        }

    @classmethod
    def _restored(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        arguments = dict(arguments)
        try:
            stored = arguments.pop("source")
            name, text = stored["name"], stored["text"]
            macros, headers = tuple(stored["macros"].items()), tuple(sorted(stored["headers"].items()))
            parameters = storage.unrepeated(arguments["parameters"])
            if not all(isinstance(item, str) for pair in ((name, text), *macros, *headers) for item in pair):
                raise TypeError
        except (AttributeError, KeyError, TypeError, ValueError):
            raise FileFormatError("the kernel's source or its parameters are missing or damaged") from None
        source = KernelSource(name, text, "describe", 0, 0, 0, macros, headers)
        return arguments | {"path": source, "parameters": parameters}
