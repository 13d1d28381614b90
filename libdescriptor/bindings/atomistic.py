"""A descriptor or a potential as a `Function` of positions, cell and chosen parameters."""

from __future__ import annotations

import copy
import threading
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from libdescriptor.bindings.fingerprint import digest, form_of
from libdescriptor.bindings.functions import Arrays, ByInput, check_real
from libdescriptor.bindings.structures import KEPT_ATOMS, Kept, Structures
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.engine import model as engine
from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.results import Adjoints, Tangents
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats, positive_integer
from libdescriptor.support.parameters import unknown_name
from libdescriptor.support.versions import check_version

# The inputs are positions, numbers, cell, pbc and batch, and then the parameters that the function names.
POSITIONS, CELL, FIRST_PARAMETER = 0, 2, 5

Runnable = Kernel | engine.Model  # Of a descriptor, or of a potential.

_PICKLE_VERSION = 1
# Up to this width, the values are kept with the neighbour list, as they take about as much memory.
_WIDEST_KEPT = 128


def is_model(thing: object) -> bool:
    return isinstance(thing, DescriptorBase | ModelCalculator)


def structure_inputs(positions: Any, numbers: Any, cell: Any, pbc: Any, batch: Any) -> list[Any]:
    """A caller's arguments with their defaults, for the framework to convert."""
    if cell is not None and pbc is None:
        raise InputError("with a cell, give pbc too: True, False, or a flag for each axis")
    if cell is None and batch is not None:
        raise InputError(
            "with batch=, give a cell for each structure, (B, 3, 3): zeros will do for molecules"
        )
    cell = np.zeros((3, 3)) if cell is None else getattr(cell, "array", cell)
    return [positions, numbers, cell, False if pbc is None else pbc, 0 if batch is None else batch]


class Model:
    """A private copy of a descriptor or a calculator, with the neighbour lists of the last `keep` atoms."""

    def __init__(self, original: Any, *, keep: int = KEPT_ATOMS, cache_jacobian: bool = False) -> None:
        self._copy = copy.deepcopy(original)
        self._is_descriptor = isinstance(original, DescriptorBase)
        if not self._is_descriptor:
            self._copy.refuse_long_range()
        self.row_shape = (original.width,) if self._is_descriptor else ()
        self.defaults = self.current = self._copy.parameters if self._is_descriptor else self._copy.named()
        self.keep, self.cache_jacobian = positive_integer(keep, "keep"), cache_jacobian
        self.kept = Kept(self.keep)
        self.device: str = original.device
        self.on_device: Any = None  # What torch_device.py keeps.
        self.lock = threading.Lock()  # JAX and TensorFlow call from threads of their own.
        self._potential: Runnable | None = None

    @cached_property
    def digests(self) -> dict[str, str]:
        """Of each parameter as it came, and of all else that defines the model, under "form:" and a name."""
        form = {f"form:{name}": value for name, value in form_of(self._copy).items()}
        return {name: digest(value) for name, value in {**form, **self.defaults}.items()}

    def checked_names(self, names: Iterable[str]) -> tuple[str, ...]:
        if not isinstance(names, Iterable):
            raise InputError(f"expected the names of parameters, not {names!r:.80}")
        names = tuple(dict.fromkeys([names] if isinstance(names, str) else names))
        for name in names:
            if name not in self.defaults:
                raise unknown_name(name, self.defaults)
        return names

    def copy_with(self, changes: dict[str, Any]) -> Any:
        changed = copy.deepcopy(self._copy)
        changed.set(self.defaults.updated(changes))
        return changed

    def kernel(self, changes: dict[str, Any], varied: Collection[str]) -> Runnable:
        values = self.defaults.updated(changes) if changes else self.defaults
        if values is not self.current and not np.array_equal(values.flat, self.current.flat):
            self._copy.set(values)
            self.current, self._potential = values, None
        if self._is_descriptor:
            return self._copy._kernel(frozen=values.keys() - set(varied))
        self._potential = self._potential or self._copy.to_model()
        return self._potential

    def __getstate__(self) -> dict[str, Any]:
        options = {"keep": self.keep, "cache_jacobian": self.cache_jacobian}
        return {"version": _PICKLE_VERSION, "original": self.copy_with({}), "options": options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state["version"], _PICKLE_VERSION, "this pickled module")
        Model.__init__(self, state["original"], **state["options"])


class Atomistic:
    """Each atom's descriptor, (N, width), or energy, (N,)."""

    def __init__(self, model: Model, names: Iterable[str] = ()) -> None:
        self.model = model
        self.names = model.checked_names(names)

    def shape(self, shapes: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        if len(shapes[POSITIONS]) != 2:
            raise InputError(f"positions must have shape (any, 3), not {tuple(shapes[POSITIONS])}")
        return (shapes[POSITIONS][0], *self.model.row_shape)

    def value(self, inputs: Arrays) -> Floats:
        check_real(inputs[POSITIONS].dtype.name, "positions")
        with self.model.lock:
            kernel, structures = self._bound(inputs, ())
            if self.model.cache_jacobian or kernel.outputs <= _WIDEST_KEPT:
                values = self._cached("values", kernel, structures).copy()
            else:
                values = kernel.values(structures.neighbors)
        return structures.unsorted(values).reshape(-1, *self.model.row_shape)

    def vjp(self, inputs: Arrays, cotangent: NDArray[Any], wanted: Sequence[int]) -> list[Floats]:
        if not self._all_finite([cotangent]):
            results = self.vjp(inputs, _zeroed(cotangent), wanted)
            return self._spoilt(inputs, [(POSITIONS, cotangent)], results, wanted)
        with self.model.lock:
            kernel, structures = self._bound(inputs, wanted)
            weights = self._rows(cotangent, kernel, structures)
            if self.model.cache_jacobian and list(wanted) == [POSITIONS]:
                gradient = self._cached("jacobian", kernel, structures).T @ weights.ravel()
                return [structures.unsorted(gradient.reshape(-1, 3))]
            adjoints = kernel.vjp(structures.neighbors, weights, parameters=_has_parameters(wanted))
        return self._by_input(adjoints, inputs, structures, wanted)

    def jvp(self, inputs: Arrays, tangents: ByInput) -> Floats:
        tangents = self._nonzero(tangents)
        if not self._all_finite(tangents.values()):
            result = self.jvp(inputs, {i: _zeroed(x) for i, x in tangents.items()})
            return self._spoilt(inputs, tangents.items(), [result], [POSITIONS])[0]
        with self.model.lock:
            kernel, structures = self._bound(inputs, tangents)
            if self.model.cache_jacobian and tangents.keys() == {POSITIONS}:
                moved = structures.sorted(tangents[POSITIONS])
                change = self._cached("jacobian", kernel, structures) @ moved.ravel()
            else:
                change = kernel.jvp(structures.neighbors, self._direction(tangents, kernel, structures))
        return structures.unsorted(change.reshape(-1, *self.model.row_shape))

    def vjp_tangent(
        self, inputs: Arrays, cotangent: NDArray[Any], tangents: ByInput, wanted: Sequence[int]
    ) -> list[Floats]:
        tangents = self._nonzero(tangents)
        if not self._all_finite([cotangent, *tangents.values()]):
            mended = {i: _zeroed(x) for i, x in tangents.items()}
            change, *results = self.vjp_tangent(inputs, _zeroed(cotangent), mended, wanted)
            given = [(POSITIONS, cotangent), *tangents.items()]
            results = self._spoilt(inputs, given, results, wanted)
            return [*self._spoilt(inputs, tangents.items(), [change], [POSITIONS]), *results]
        with self.model.lock:
            kernel, structures = self._bound(inputs, [*wanted, *tangents])
            direction = self._direction(tangents, kernel, structures)
            weights = self._rows(cotangent, kernel, structures)
            change, adjoints = kernel.vjp_tangent(
                structures.neighbors, direction, weights, parameters=_has_parameters(wanted)
            )
            if CELL in wanted or CELL in tangents:
                gradient = kernel.vjp(structures.neighbors, weights).positions
                adjoints = _without_cross_terms(adjoints, gradient, direction, structures)
        results = self._by_input(adjoints, inputs, structures, wanted)
        return [structures.unsorted(change.reshape(-1, *self.model.row_shape)), *results]

    def _spoilt(
        self, inputs: Arrays, given: Iterable[tuple[int, Any]], results: Arrays, places: Sequence[int]
    ) -> list[Floats]:
        """The results, with NaN for each structure that was given anything but finite numbers.

        Loss scaling overflows on purpose, and looks for that in the gradients. Each array comes with the
        place of the input whose rows it has.
        """
        with self.model.lock:
            structures = self._bound(inputs, ())[1]
        owners, bad = structures.owners(), np.zeros(structures.neighbors.structures, bool)
        for place, array in given:
            flaws = ~np.isfinite(array)
            if place == POSITIONS:
                bad[owners[np.nonzero(flaws)[0]]] = True
            else:
                bad |= flaws.reshape(-1, 9).any(axis=1) if place == CELL else flaws.any()
        masks = {POSITIONS: bad[owners], CELL: bad}
        return [
            np.where(np.resize(masks.get(place, bad.any()), np.shape(x)[::-1]).T, np.nan, x)
            for place, x in zip(places, results, strict=True)
        ]

    def _bound(self, inputs: Arrays, varied: Iterable[int]) -> tuple[Runnable, Structures]:
        changes = dict(zip(self.names, inputs[FIRST_PARAMETER:], strict=True))
        kernel = self.model.kernel(changes, self.names if _has_parameters(varied) else ())
        return kernel, self._find(kernel, inputs[:FIRST_PARAMETER])

    def _find(self, kernel: Runnable, inputs: Arrays) -> Structures:
        return self.model.kept.find(kernel, inputs)

    def _all_finite(self, arrays: Iterable[NDArray[Any]]) -> bool:
        return all(np.isfinite(array).all() for array in arrays)

    def _doubles(self, array: NDArray[Any]) -> Floats:
        return np.asarray(array, float, order="C")

    def _nonzero(self, tangents: ByInput) -> ByInput:
        """Frameworks fill in zeros for gradients that the loss doesn't use, and each kind costs a compile."""
        return {i: self._doubles(tangent) for i, tangent in tangents.items() if tangent.any()}

    def _cached(self, method: str, kernel: Runnable, structures: Structures) -> Any:
        if structures.cache.get("parameters") is not self.model.current:
            structures.cache = {"parameters": self.model.current}
        if method not in structures.cache:
            structures.cache[method] = getattr(kernel, method)(structures.neighbors)
        return structures.cache[method]

    def _rows(self, cotangent: NDArray[Any], kernel: Runnable, structures: Structures) -> Floats:
        return structures.sorted(self._doubles(cotangent.reshape(-1, kernel.outputs)))

    def _direction(self, tangents: ByInput, kernel: Runnable, structures: Structures) -> Tangents:
        positions = structures.sorted(tangents[POSITIONS]) if POSITIONS in tangents else structures.at_rest()
        strain = parameters = None
        if CELL in tangents:
            strain = structures.strain_for(tangents[CELL])
            positions = positions - structures.strained(strain)
        if _has_parameters(tangents):
            named = {name: tangents.get(i, 0.0) for i, name in enumerate(self.names, FIRST_PARAMETER)}
            flat = self.model.defaults.tangent(named)
            parameters = np.pad(flat, (0, len(kernel.parameters) - len(flat)))
        return Tangents(positions, strain, parameters)

    def _by_input(
        self, adjoints: Adjoints, inputs: Arrays, structures: Structures, wanted: Sequence[int]
    ) -> list[Floats]:
        found = {POSITIONS: structures.unsorted(adjoints.positions)}
        if CELL in wanted:
            found[CELL] = structures.by_cell(adjoints.positions, adjoints.strain).reshape(inputs[CELL].shape)
        if adjoints.parameters is not None:
            named = self.model.defaults.unflatten(adjoints.parameters[: len(self.model.defaults.flat)])
            for i, name in enumerate(self.names, FIRST_PARAMETER):
                found[i] = named[name] if inputs[i].ndim else np.sum(named[name])  # A number fills an array.
        return [found[i] if i in found else np.zeros(inputs[i].shape) for i in wanted]


def _zeroed(array: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.isfinite(array), array, 0.0)


def _has_parameters(positions: Iterable[int]) -> bool:
    return any(i >= FIRST_PARAMETER for i in positions)


def _without_cross_terms(
    adjoints: Adjoints, gradient: Floats, direction: Any, structures: Structures
) -> Adjoints:
    """x @ (1 + ε) has a curvature of its own, which the runtime's Hessian includes and ours must not."""
    positions = adjoints.positions
    if direction.strain is not None:
        positions = positions - structures.strained(direction.strain.swapaxes(1, 2), gradient)
    strain = adjoints.strain - structures.outer(direction.positions, gradient)
    return Adjoints(positions, strain, adjoints.parameters)
