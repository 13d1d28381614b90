"""A descriptor and a network for each element, compiled as one kernel, with ZBL as a second term."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from numpy.typing import ArrayLike

from libdescriptor.calculators import network
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.calculators.envelope import Envelope
from libdescriptor.calculators.members import Members
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.engine.model import Model
from libdescriptor.engine.terms import Term, Watch
from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.formats import model_file
from libdescriptor.support.arrays import Floats
from libdescriptor.support.parameters import named_values, real_array


class NeuralPotential(ModelCalculator):
    """An atom's energy is its element's network, applied to its descriptor. It needs no PyTorch.

    `networks` gives each of the descriptor's species a list of layers: ("linear", weight, bias) with the
    shapes (outputs, inputs) and (outputs,), ("blocks", weight, bias) for several of those side by side,
    ("scale", weight, bias) that acts on each value alone, or an activation such as "tanh" or "silu".
    `repulsion`, a number or a matrix by species, adds the ZBL core repulsion, which fades out from half that
    distance to the whole.

    The parameters are "Si.0.weight", "Si.0.bias" and so on, by element and layer, and `repulsion`. The
    descriptor is copied, and its hyperparameters are fixed. The other options are `threads`, `skin` and
    `max_neighbors`.

    One that `train` made knows the bounds of its data, and gives one `ExtrapolationWarning` outside them.
    """

    _members: Members | None = None

    def __init__(
        self,
        descriptor: DescriptorBase,
        networks: Mapping[str, Sequence[Any]],
        *,
        repulsion: ArrayLike | None = None,
        _envelope: Envelope | None = None,
        **options: Any,
    ) -> None:
        networks = _by_element(descriptor, networks)
        outlines, values = {}, {}
        for element in descriptor.species:
            outlines[element], weights = network.checked_network(networks[element], descriptor.width, element)
            values.update(weights)
        if repulsion is not None:
            ranges, shape = real_array(repulsion, "repulsion"), (len(outlines),) * 2
            if ranges.shape not in ((), shape):
                raise InputError(f"repulsion must be a number or have shape {shape}, not {ranges.shape}")
            values["repulsion"] = np.broadcast_to(ranges, shape)
        settings = {"descriptor": descriptor.definition(), "outlines": outlines}
        if _envelope is not None:
            settings["envelope"] = _envelope._asdict()
        options.setdefault("max_neighbors", descriptor._options["max_neighbors"])
        options = descriptor._execution.chosen() | options
        super().__init__(descriptor.species, values, settings, **options)

    @classmethod
    def from_torch(
        cls, descriptor: DescriptorBase, networks: Mapping[str, Any], **options: Any
    ) -> NeuralPotential:
        """From a `torch.nn.Sequential` for each element, (N, width) → (N, 1), as it acts in `eval` mode.

        `descriptor` may be a `DescriptorModule`, whose trained hyperparameters then count.
        """
        from libdescriptor.calculators.torch_layers import layers_of

        descriptor = getattr(descriptor, "descriptor", descriptor)
        layers = {key: layers_of(module, key) for key, module in _by_element(descriptor, networks).items()}
        return cls(descriptor, layers, **options)

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> NeuralPotential:
        """Read what `save` or `libdescriptor train` wrote.

        A model of a user's own descriptor holds its C++, which can only compute and print.
        """
        record, arrays = model_file.read(path, model_file.MODEL)
        try:
            model = cls._from_record(record, arrays)
        except InputError as error:
            raise FileFormatError(f"{path}: {error}") from None
        model.set(**options)
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .npz file, with no pickles. It appears whole or not at all."""
        self._save(path)

    def _save(self, path: str | os.PathLike[str], **notes: Any) -> None:
        self._follow_edits()
        record, arrays = self._settings | {"repulsion": "repulsion" in self._values}, dict(self._values)
        if (envelope := self.envelope) is not None:  # It changes no number, so it needs no new version.
            record["envelope"] = True
            arrays |= envelope.arrays()
        model_file.write(path, model_file.MODEL, record | notes, arrays)

    @property
    def descriptor(self) -> DescriptorBase:
        """A copy of the descriptor."""
        return DescriptorBase.from_dict(self._settings["descriptor"])

    @property
    def networks(self) -> dict[str, list[network.Layer]]:
        """A copy of each element's layers, as the constructor takes them."""
        self._follow_edits()
        outlines = self._settings["outlines"]
        return {element: network.filled(outlines[element], self._values, element) for element in outlines}

    def get_uncertainty(self, atoms: Atoms | None = None) -> Floats:
        """(N,): the root-mean-square distance of the members' forces on each atom from their mean, in eV/Å.

        M members cost M - 1 force calls. `results` stays as it is.
        """
        members = self.members()
        return self._derive(lambda _, neighbors, __: members.spread(neighbors), atoms)

    def members(self) -> Members:
        """For the rest of the package. A model that is no ensemble is refused."""
        self._follow_edits()
        if self._members is None or not self._members.are_of(self._model):
            self._members = Members(self._model, self._settings["outlines"])
        return self._members

    @property
    def envelope(self) -> Envelope | None:
        """For the rest of the package: the bounds of its training data, if it knows them."""
        return Envelope(**self._settings["envelope"]) if "envelope" in self._settings else None

    def with_envelope(self, envelope: Envelope | None) -> NeuralPotential:
        """For the rest of the package: one with these bounds."""
        networks, repulsion = self.networks, self._values.get("repulsion")
        return NeuralPotential(
            self._descriptor, networks, repulsion=repulsion, _envelope=envelope, **self._options()
        )

    def form(self) -> dict[str, Any]:
        return {name: value for name, value in super().form().items() if name != "envelope"}

    def with_flat(self, flat: Floats) -> NeuralPotential:
        """For the rest of the package: one with other flat parameters of `to_model`, the descriptor's too."""
        descriptor, count = self.descriptor, len(self._values.flat)
        descriptor.set(descriptor.parameters.unflatten(flat[-1 - len(descriptor.parameters.flat) : -1]))
        values = self._values.unflatten(flat[:count])
        networks = {
            key: network.filled(outline, values, key) for key, outline in self._settings["outlines"].items()
        }
        return NeuralPotential(
            descriptor,
            networks,
            repulsion=values.get("repulsion"),
            _envelope=self.envelope,
            **self._options(),
        )

    @classmethod
    def _from_record(cls, record: Mapping[str, Any], arrays: Mapping[str, Any]) -> NeuralPotential:
        descriptor = DescriptorBase.from_dict(record.get("descriptor"))  # type: ignore[arg-type]
        try:
            networks = {
                key: network.filled(layers, arrays, key) for key, layers in record["outlines"].items()
            }
            repulsion = arrays["repulsion"] if record["repulsion"] else None
            shape = len(descriptor.species), descriptor.width
            envelope = Envelope.from_arrays(arrays, *shape) if record.get("envelope") else None
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"the model lacks {error}") from None
        except (AttributeError, TypeError, ValueError):
            raise InputError("the list of the networks' layers is damaged") from None
        return cls(descriptor, networks, repulsion=repulsion, _envelope=envelope)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["attributes"]["_descriptor"]
        state["attributes"].pop("_members", None)
        return state

    @cached_property
    def _descriptor(self) -> DescriptorBase:
        return self.descriptor

    def fitting_model(self, fitted: Collection[str]) -> Model:
        """For the rest of the package: `to_model`, to fit the weights and these of the descriptor's names.

        It has no envelope, so the descriptor's parameters come right after the named ones.
        """
        model = self.to_model()
        terms = self._terms_with(model.named, fitted, None)
        terms[1:] = [
            replace(x, source=replace(x.source, frozen=((0, x.source.parameters),))) for x in terms[1:]
        ]
        options = {name: getattr(model, name) for name in ("threads", "max_neighbors", "execution")}
        return Model(model.species, model.named, terms, **options)

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        return self._terms_with(values, (), self.envelope)

    def _terms_with(
        self, values: Mapping[str, Any], fitted: Collection[str], envelope: Envelope | None
    ) -> list[Term]:
        descriptor, species = self._descriptor, self._species
        inner, flat, reach = descriptor.kernel_inputs(frozen=descriptor.parameters.keys() - set(fitted))
        weights = [name for name in values if name != "repulsion"]
        bounds = [] if envelope is None else [float(Watch.FAR), *envelope.constants().tolist()]
        # Checkpoints hold the model's flat parameters, and those of version 1 end with this reach.
        constants = (*bounds, *flat.tolist(), float(reach.max()))
        count = sum(np.size(values[name]) for name in weights) + len(constants)
        source = network.fused_source(inner, self._settings["outlines"], count, len(bounds))
        cutoffs = tuple(map(tuple, reach.tolist()))
        terms = [Term(source, species, tuple(weights), constants, cutoffs=cutoffs, watched=bool(bounds))]
        if "repulsion" in values:
            charges = ", ".join(str(atomic_numbers[symbol]) for symbol in species)
            macros = {"CHARGES": charges, "LONGEST": ", ".join(map(repr, reach.ravel().tolist()))}
            ranges = {"repulsion": values["repulsion"]}
            terms.append(self._shipped_term("classical/zbl.cpp", ranges, macros=macros, kind="pair"))
        return terms


def _by_element(descriptor: object, networks: object) -> dict[str, Any]:
    if not isinstance(descriptor, DescriptorBase):
        raise InputError(f"expected one of libdescriptor's descriptors, not {type(descriptor).__name__}")
    # A torch.nn.ModuleDict is no Mapping.
    given = named_values(dict(networks.items()) if hasattr(networks, "items") else networks, "networks")
    if given.keys() != set(descriptor.species):
        raise InputError(f"networks must have the keys {descriptor.species}, not {list(given)}")
    return given
