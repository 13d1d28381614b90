"""A model on a device, for tensors that are there already. Nothing of each atom goes to the host.

The kernels run on PyTorch's stream, in PyTorch's memory. With device="emulated", CPU tensors take this way.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from libdescriptor.bindings.atomistic import FIRST_PARAMETER, POSITIONS, Atomistic, Runnable
from libdescriptor.bindings.derivatives import Derivative
from libdescriptor.bindings.functions import framework
from libdescriptor.bindings.structures import Structures, cells_for
from libdescriptor.compiler.kernels.request import Request
from libdescriptor.engine.device.base import Array, Device
from libdescriptor.engine.device.lists import DeviceList
from libdescriptor.engine.device.neighbors import require_finite
from libdescriptor.engine.device.opening import open_device
from libdescriptor.engine.device.terms import DeviceTerm, Given, evaluate
from libdescriptor.engine.neighbors import flags_of
from libdescriptor.engine.results import Found
from libdescriptor.errors import InputError

if TYPE_CHECKING:
    import torch
else:
    torch = framework("torch")


class _Irregular(Exception):
    """The host's way must take these inputs, if only to word the error."""


def evaluate_in_place(
    function: Atomistic, operation: Derivative, tensors: Sequence[torch.Tensor]
) -> list[Any] | None:
    """The results, or None where they must come through the host."""
    if function.model.cache_jacobian or not tensors[POSITIONS].is_floating_point():
        return None
    place, name = tensors[POSITIONS].device, function.model.device
    if place != torch.device({"emulated": "cpu", "cuda": "cuda:0"}.get(name, name)):
        return None
    inputs, cotangent, tangents = operation.split([x.detach().resolve_neg() for x in tensors])
    given = [x for x in (cotangent, *tangents.values()) if x is not None]
    if not all(x.isfinite().all() for x in given):  # As when a loss is scaled until it overflows.
        return None
    arguments = [_placed(x, i, place, x.dtype) for i, x in enumerate(inputs)]
    arguments += [] if cotangent is None else [cotangent.to(place, torch.float64)]
    arguments += [_placed(x, i, place, torch.float64) for i, x in tangents.items()]
    device = open_device(name)
    stream = torch.cuda.current_stream(place).cuda_stream if place.type == "cuda" else 0
    try:
        with device.working_for(stream, partial(_allocate, device, place)):
            return operation.evaluate(_InPlace(function, device, stream), arguments)
    except _Irregular:
        return None


def _placed(tensor: torch.Tensor, number: int, place: torch.device, dtype: torch.dtype) -> Any:
    """Parameters are the host's, since `prepare` runs there."""
    return tensor.to(dtype).numpy(force=True) if number >= FIRST_PARAMETER else tensor.to(place, dtype)


def _allocate(device: Device, place: torch.device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    try:
        return _lent(device, torch.empty(shape, dtype=getattr(torch, dtype.name), device=place))
    except torch.OutOfMemoryError:
        raise MemoryError from None


def _lent(device: Device, tensor: torch.Tensor) -> Array:
    tensor = tensor.contiguous()
    dtype = str(tensor.dtype).removeprefix("torch.")
    return Array(device, tensor.data_ptr(), tuple(tensor.shape), dtype, tensor)


class _InPlace(Atomistic):
    def __init__(self, function: Atomistic, device: Device, stream: int) -> None:
        self.model, self.names = function.model, function.names
        self._device, self._stream = device, stream

    def value(self, inputs: Sequence[Any]) -> Any:
        with self.model.lock:
            kernel, structures = self._bound(inputs, ())
            values = kernel.values(structures.neighbors)
        return structures.unsorted(values).reshape(-1, *self.model.row_shape)

    def _all_finite(self, arrays: Iterable[Any]) -> bool:
        return True  # The caller has looked.

    def _doubles(self, array: Any) -> Any:
        return array

    def _find(self, kernel: Runnable, inputs: Sequence[Any]) -> Structures:
        """Only the last are kept. A tensor is used on one stream, which orders the reuse of its memory."""
        model = self.model
        if not (model.on_device and model.on_device[0] == self._stream and model.on_device[1].holds(inputs)):
            model.on_device = None  # That frees its memory first.
            model.on_device = self._stream, _Structures(kernel, inputs, self._device)
        structures: _Structures = model.on_device[1]
        structures.vouch_for(kernel)
        return structures


class _Structures(Structures):
    def __init__(self, kernel: Runnable, inputs: Sequence[torch.Tensor], device: Device) -> None:
        self._inputs = [x.clone() for x in inputs]  # The caller may change its own in place.
        positions, numbers, cell, pbc, batch = self._inputs
        count, place = len(positions), positions.device
        if positions.shape != (count, 3) or numbers.shape != (count,) or batch.shape not in ((), (count,)):
            raise _Irregular
        self._cells = cells_for(cell.numpy(force=True), bool(batch.ndim))
        self._pbc = flags_of(pbc.numpy(force=True), len(self._cells)) != 0
        owners = _whole(batch if batch.ndim else torch.zeros_like(numbers), len(self._cells))
        self._order = None
        if (owners.diff() < 0).any():
            owners, self._order = owners.sort(stable=True)
        self._owners, self._positions = owners, self.sorted(positions.double())
        ends = torch.searchsorted(owners, torch.arange(len(self._cells) + 1, device=place))
        self._sizes = sizes = ends.diff().numpy(force=True).astype(np.int32)

        codes = torch.as_tensor(_codes(kernel), device=place)
        species = codes[numbers := self.sorted(_whole(numbers, len(codes)))]
        if (species < 0).any() or not np.isfinite(self._cells).all():
            raise _Irregular
        self._numbers = numbers
        listed = partial(DeviceList, device, _lent(device, species), self._pbc.astype(np.int32), sizes)
        self.neighbors: Any = _Neighbors(
            partial(listed, 0.0, kernel.max_neighbors, len(kernel.species)),
            _lent(device, self._positions),
            device.upload(self._cells),
        )

    def vouch_for(self, kernel: Runnable) -> None:
        """An audit of mixed precision is rare, and takes the atoms from the host."""

        def fetch() -> list[Any]:
            arrays = (x.numpy(force=True) for x in (self._positions, self._numbers))
            return [*arrays, self._cells, self._pbc, self._sizes]

        if kernel.execution.is_mixed:
            kernel.vouch_lazily(len(self._numbers), self._numbers.unique().numpy(force=True), fetch)

    def holds(self, inputs: Sequence[torch.Tensor]) -> bool:
        return all(a.dtype == b.dtype and a.equal(b) for a, b in zip(self._inputs, inputs, strict=True))

    def unsorted(self, rows: Any) -> Any:
        return rows if self._order is None else rows[self._order.argsort()]

    def at_rest(self) -> Any:
        return torch.zeros_like(self._positions)

    def strained(self, strain: Any, rows: Any = None) -> Any:
        rows = self._positions if rows is None else rows
        return (rows[:, :, None] * strain[self._owners]).sum(1)

    def outer(self, left: Any, right: Any) -> Any:
        if len(self._sizes) == 1:  # Atomics would all wait for the same nine numbers.
            return (left.T @ right)[None]
        sums = left.new_zeros((len(self._sizes), 3, 3))
        return sums.index_add_(0, self._owners, left[:, :, None] * right[:, None, :])

    @cached_property
    def _inverses(self) -> Any:
        return torch.as_tensor(super()._inverses, device=self._positions.device)


def _whole(tensor: torch.Tensor, limit: int) -> torch.Tensor:
    """Numbers from 0 up to the limit. An index past its array would end a GPU's context."""
    numbers = tensor.long() if not tensor.is_complex() else None
    if numbers is None or ((numbers < 0) | (numbers >= limit) | (numbers != tensor)).any():
        raise _Irregular
    return numbers


def _codes(kernel: Runnable) -> Any:
    """The species of each atomic number, or -1."""
    from ase.data import chemical_symbols

    return np.array([kernel.species.index(x) if x in kernel.species else -1 for x in chemical_symbols], "i4")


class _Neighbors:
    """What kernels and models need of `Neighbors`, with tensors in the place of arrays."""

    is_for_device = True

    def __init__(self, make_list: Any, positions: Array, cells: Array) -> None:
        self.atoms, self.centers, self.structures = positions.shape[0], positions.shape[0], cells.shape[0]
        self._make_list, self._place = make_list, (positions, cells)
        self._listed: DeviceList | None = None

    def checked(self, tensor: torch.Tensor, name: str, *shape: int) -> torch.Tensor:
        if tensor.shape != shape:
            raise InputError(f"{name} must have shape {shape}, not {tuple(tensor.shape)}")
        return tensor

    def evaluate(
        self, terms: Sequence[DeviceTerm], request: Request, inputs: Sequence[Any], **options: Any
    ) -> Found:
        """It returns only once the kernels have ended, so none outlives a tensor that it reads."""
        device, listed, self._listed = terms[0].device, self._listed, None  # An error may leave flags unread.
        if listed is None:
            listed = self._make_list()
            listed.move(*self._place)
        given = Given._make(
            x if x is None else device.upload(x) if isinstance(x, np.ndarray) else _lent(device, x.double())
            for x in inputs
        )
        arrays = evaluate(terms, request, listed, given, **options)._asdict()
        self._listed = listed
        found = Found._make(
            x and (device.download(x) if name.startswith("parameters") else x.owner)
            for name, x in arrays.items()
        )
        require_finite(found._replace(sums=arrays["sums"], strain_gradient=arrays["strain_gradient"]), terms)
        return found
