"""Descriptors, potentials and compiled functions in PyTorch, differentiable twice."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from libdescriptor.bindings.atomistic import Atomistic, Model, is_model, structure_inputs
from libdescriptor.bindings.fingerprint import digest
from libdescriptor.bindings.functions import framework, numeric
from libdescriptor.bindings.operators import Handle
from libdescriptor.bindings.structures import KEPT_ATOMS
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.errors import InputError

if TYPE_CHECKING:
    import torch
else:
    torch = framework("torch")

__all__ = ["DescriptorModule", "PotentialModule", "wrap"]

_FIXED = "_fixed:"


class _AtomisticModule(torch.nn.Module):
    def __init__(self, model: Model, trainable: bool | Iterable[str]) -> None:
        super().__init__()
        names = (model.defaults if trainable else ()) if isinstance(trainable, bool) else trainable
        self._function = Atomistic(model, names)
        self._handle = Handle(self._function)
        self._hold(
            torch.nn.Parameter(torch.tensor(model.defaults[name], dtype=torch.float64))
            for name in self._function.names
        )

    @property
    def trainable(self) -> dict[str, torch.nn.Parameter]:
        """The `nn.Parameter` of each name that was chosen."""
        return {name: self._values[_key(name)] for name in self._function.names}

    def forward(
        self, positions: Any, numbers: Any, cell: Any = None, pbc: Any = None, batch: Any = None
    ) -> torch.Tensor:
        """For positions (N, 3), atomic numbers (N,), a cell (3, 3) and its flags. A molecule needs no cell.

        With `batch` (N,), the structure of each atom, `cell` is (B, 3, 3) and `pbc` is (B, 3) or (3,).
        """
        inputs = structure_inputs(positions, numbers, cell, pbc, batch)
        return self._handle([*map(_tensor, inputs), *self.trainable.values()])

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(self._values, torch.nn.ParameterList):  # As the first pickles hold them.
            self._hold(self._values)

    def _fingerprints(self, trained: bool) -> dict[str, str]:
        """A digest of each thing that defines the layer, with or without the `trained` parameters."""
        function = self._function
        found = {name: text for name, text in function.model.digests.items() if name not in function.names}
        if trained:
            found |= {
                name: digest(x.numpy(force=True)) for name, x in self.trainable.items() if not x.is_meta
            }
        return {name.replace(".", "/"): text for name, text in found.items()}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """The digests go in the keys, where they outlast averaging, casts and formats of tensors only."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, text in self._fingerprints(False).items():
            destination[f"{prefix}{_FIXED}{name}={text}"] = torch.zeros(())

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        start, own = prefix + _FIXED, self._fingerprints(True)
        different: dict[str, None] = {}
        for key in [key for key in state_dict if key.startswith(start)]:
            del state_dict[key]  # PyTorch has copied the caller's dictionary.
            name, _, text = key.removeprefix(start).rpartition("=")
            if own.get(name, text) != text:
                different[name.removeprefix("form:").replace("/", ".")] = None
        if different:
            rest[-1].append(  # The list of errors.
                f"{prefix[:-1] or 'the module'} differs from the one that was saved in its "
                f"{', '.join(different)}: make it with the same arguments. To load it all the same, leave "
                f"out the keys that start with {start!r}"
            )
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _hold(self, values: Iterable[torch.nn.Parameter]) -> None:
        """By name, so that a `state_dict` can't put one parameter's value into another."""
        pairs = zip(map(_key, self._function.names), values, strict=True)
        self._values = torch.nn.ParameterDict(list(pairs))

    def _trained(self) -> Any:
        values = {name: value.numpy(force=True) for name, value in self.trainable.items()}
        return self._function.model.copy_with(values)


class DescriptorModule(_AtomisticModule):
    """A copy of a descriptor as a layer: it gives (N, width), in the precision of the positions.

    `trainable` names the hyperparameters that become `nn.Parameter`s, and True means all. The neighbour lists
    of the last `keep` atoms are kept, for batches that come again. With `cache_jacobian`, so is their sparse
    Jacobian, which takes about 36 bytes for each column and neighbour of an atom.
    """

    def __init__(
        self,
        descriptor: DescriptorBase,
        trainable: bool | Iterable[str] = False,
        *,
        keep: int = KEPT_ATOMS,
        cache_jacobian: bool = False,
    ) -> None:
        if not isinstance(descriptor, DescriptorBase):
            raise InputError(f"expected one of libdescriptor's descriptors, not {descriptor!r:.80}")
        super().__init__(Model(descriptor, keep=keep, cache_jacobian=cache_jacobian), trainable)
        self.width = descriptor.width

    @property
    def descriptor(self) -> DescriptorBase:
        """A new descriptor with the hyperparameters as they are now."""
        return self._trained()

    def extra_repr(self) -> str:
        return repr(self._function.model.copy_with({}))


class PotentialModule(_AtomisticModule):
    """A copy of one of our calculators as a layer: it gives each atom's energy, (N,).

    `trainable` and `keep` are as for `DescriptorModule`.
    """

    def __init__(
        self, potential: ModelCalculator, trainable: bool | Iterable[str] = False, *, keep: int = KEPT_ATOMS
    ) -> None:
        if not isinstance(potential, ModelCalculator):
            raise InputError(f"expected one of libdescriptor's potentials, not {potential!r:.80}")
        super().__init__(Model(potential, keep=keep), trainable)

    @property
    def potential(self) -> ModelCalculator:
        """A new calculator with the parameters as they are now."""
        return self._trained()


def wrap(thing: Any, **options: Any) -> Any:
    """The module of a descriptor or a potential, or a function from `libdescriptor.ad` on tensors."""
    if is_model(thing):
        return (DescriptorModule if isinstance(thing, DescriptorBase) else PotentialModule)(thing, **options)
    from libdescriptor.bindings.compiled import Compiled  # It loads LLVM.

    compiled = Compiled(thing, **options)
    handle = Handle(compiled)
    return lambda *arguments: handle([*map(_tensor, compiled.inputs(arguments))])


def _key(name: str) -> str:
    """PyTorch allows no dot in a name, and none that is one of a module's own attributes."""
    return f"[{name.replace('.', '/')}]"


def _holds_tensor(value: Any) -> bool:
    nested = isinstance(value, list | tuple)
    return any(map(_holds_tensor, value)) if nested else isinstance(value, torch.Tensor)


def _tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, int):
        return torch.tensor(value)
    if _holds_tensor(value):
        return torch.stack([_tensor(item) for item in value])
    return torch.from_numpy(numeric(value))  # PyTorch itself would round Python's floats to float32.
