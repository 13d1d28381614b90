"""Descriptors, potentials and compiled functions in PyTorch, differentiable twice."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from libdescriptor.bindings.atomistic import Model, is_model
from libdescriptor.bindings.operators import Handle
from libdescriptor.bindings.structures import KEPT_ATOMS
from libdescriptor.bindings.torch_module import AtomisticModule, as_tensor
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.errors import InputError

__all__ = ["DescriptorModule", "PotentialModule", "wrap"]


class DescriptorModule(AtomisticModule):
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


class PotentialModule(AtomisticModule):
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
    return lambda *arguments: handle([*map(as_tensor, compiled.inputs(arguments))])
