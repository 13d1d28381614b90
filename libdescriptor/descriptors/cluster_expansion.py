"""An atomic cluster expansion whose radial functions are fitted: the descriptor that `train` prefers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from ase.data import atomic_numbers, covalent_radii
from numpy.typing import ArrayLike

from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.descriptors import arguments, tables
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.descriptors.coupling import harmonic_norms
from libdescriptor.descriptors.xi import _real_coupling
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats
from libdescriptor.support.parameters import Parameters, named_values, unknown_name

MAX_N = 16
MAX_K = 24
MAX_L = 8
MAX_GROUPS = 64
MAX_EMBEDDING = 16

_NOBLE_GASES = np.array([0, 2, 10, 18, 36, 54, 86])


class ClusterExpansion(DescriptorBase):
    """Invariants of up to five atoms, with weights that are meant to be trained.

    The neighbours of each species are expanded in `k_max` radial functions and in harmonics up to `l_max`,
    and mixed into `n_max` channels, so the width doesn't grow with the number of species. Products of
    harmonics up to `l_product` are added to the channels, whose power spectrum is the result. Below `inner`
    (a number, or a matrix by species) the radial functions are constant.

    `groups` repeats the columns with independent weights, for an ensemble, at little extra cost. `weights`
    gives some of radial, factor, coupling and mixing, whose first axes are the group and the centre's
    species. The others are drawn from `seed`.

    With an `embedding`, a neighbour's species counts through a vector of that length, which is one more
    weight, `vectors`. The weights then grow linearly with the species, and start alike for like elements.

    Hyperparameters: the weights, inner, cutoff.
    """

    _KIND = "ClusterExpansion"

    def __init__(
        self,
        species: Sequence[str],
        cutoff: float,
        n_max: int = 5,
        l_max: int = 6,
        k_max: int = 10,
        *,
        l_product: int | None = None,
        groups: int = 1,
        embedding: int = 0,
        inner: ArrayLike = 0.0,
        weights: Mapping[str, ArrayLike] | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        symbols = arguments.symbols(species)
        self._n_max = arguments.whole(n_max, "n_max", 1, MAX_N)
        self._k_max = arguments.whole(k_max, "k_max", 1, MAX_K)
        self._l_max = arguments.whole(l_max, "l_max", 0, MAX_L)
        product = min(self._l_max, 4) if l_product is None else l_product
        self._l_product = arguments.whole(product, "l_product", 0, self._l_max)
        self._groups = arguments.whole(groups, "groups", 1, MAX_GROUPS)
        self.embedding = arguments.whole(embedding, "embedding", 0, MAX_EMBEDDING)
        given = named_values(weights, "weights")
        if unknown := given.keys() - set(self.weight_names):
            raise unknown_name(min(unknown), self.weight_names, "key of the weights")
        drawn = self._drawn(symbols, arguments.whole(seed, "seed", 0, 2**64 - 1))
        lengths = {"inner": np.zeros((len(symbols),) * 2), "cutoff": arguments.number(cutoff, "cutoff")}
        parameters = Parameters(drawn | lengths).updated(given, inner=inner)
        super().__init__(symbols, len(self._labels()), parameters, options)

    @property
    def weight_names(self) -> tuple[str, ...]:
        """The hyperparameters that are meant to be trained."""
        return ("radial", "factor", "coupling", "mixing", *(["vectors"] if self.embedding else []))

    def _drawn(self, symbols: Sequence[str], seed: int) -> dict[str, Any]:
        generator, count = np.random.default_rng(seed), len(symbols)
        entries = self.embedding or count

        def normal(*shape: int) -> Floats:
            if self.embedding:
                return generator.standard_normal((self._groups, 1, *shape)).repeat(count, axis=1)
            return generator.standard_normal((self._groups, count, *shape))

        n, degrees, paths = self._n_max, self._l_product + 1, len(_paths(self._l_product))
        # Smooth functions first. The size makes the channels of a dense solid about 1.
        size = 0.5 / (1 + np.arange(self._k_max))
        drawn = {
            "radial": size * normal(self._l_max + 1, n, entries, self._k_max),
            "factor": size * normal(degrees, n, entries, self._k_max),
            "coupling": normal(paths, n) * math.sqrt(degrees / paths),
            "mixing": 0.1 * normal(degrees, n, n) / math.sqrt(n),
        }
        if self.embedding:
            noise = 0.05 * generator.standard_normal((self._groups, count, entries))
            drawn["vectors"] = _chemical_vectors(symbols, entries) + noise * (np.arange(entries) > 0)
        return drawn

    def _tables(self) -> str:
        degrees = [l for l in range(self._l_max + 1) for _ in range(2 * l + 1)]
        norms = [
            x * math.sqrt(4 * math.pi / (2 * l + 1)) for l in sorted(set(degrees)) for x in harmonic_norms(l)
        ]
        paths = _paths(self._l_product)
        components, terms = _couplings(paths)
        return (
            f"#define EMBEDDING {self.embedding}\n"
            + tables.constants(N_MAX=self._n_max, K_MAX=self._k_max, L_MAX=self._l_max, GROUPS=self._groups)
            + tables.constants(L_PRODUCT=self._l_product, PATHS=len(paths), COMPONENT_COUNT=len(components))
            + tables.array("int", "DEGREE", degrees)
            + tables.array("double", "HARMONIC_NORMS", norms)
            + tables.array("Component", "COMPONENTS", components)
            + tables.array("Term", "TERMS", terms)
        )

    @cached_property
    def _text(self) -> KernelSource:
        return self._shipped_source("cluster_expansion", self._tables())

    def _labels(self) -> list[str]:
        channels = range(self._n_max)
        names = [f"c({n})" for n in channels] + [
            f"p({n},{n2},{l})" for l in range(self._l_max + 1) for n in channels for n2 in range(n + 1)
        ]
        return names if self._groups == 1 else [f"{name}:{g}" for g in range(self._groups) for name in names]

    def _arguments(self) -> dict[str, Any]:
        values = self._parameters.plain()
        weights = {name: values.pop(name) for name in self.weight_names}
        shapes = {"n_max": self._n_max, "l_max": self._l_max, "k_max": self._k_max}
        shapes |= {"l_product": self._l_product, "groups": self._groups}
        shapes |= {"embedding": self.embedding} if self.embedding else {}
        return {"species": self.species, **shapes, **values, "weights": weights}

    def _check(self, parameters: Parameters) -> None:
        arguments.check_positive(parameters, "inner", or_zero=True)
        if (inner := parameters["inner"].max()) >= parameters["cutoff"]:
            raise InputError(f"inner is {inner}, but must be below the cutoff, {parameters['cutoff']}")


def _chemical_vectors(symbols: Sequence[str], length: int) -> Floats:
    """A 1, and then the principal components of these elements' sizes, groups and periods."""
    numbers = np.array([atomic_numbers[symbol] for symbol in symbols])
    periods = np.searchsorted(_NOBLE_GASES, numbers)
    outer = numbers - _NOBLE_GASES[periods - 1]
    outer -= np.clip(outer - 3, 0, 14) * (periods > 5)  # Less the f electrons.
    traits = np.column_stack([covalent_radii[numbers] / 0.5, outer / 3, periods / 3])
    left, sizes, _ = np.linalg.svd(traits - traits.mean(axis=0), full_matrices=False)
    components = np.tanh(left * sizes * np.where(left[0] < 0, -1, 1))
    return np.column_stack([np.ones(len(numbers)), components, np.zeros((len(numbers), length))])[:, :length]


def _paths(l_product: int) -> list[tuple[int, int, int]]:
    """Each l1 <= l2 and l that couple with no change under inversion."""
    triples = itertools.product(range(l_product + 1), repeat=3)
    return [(l1, l2, l) for l1, l2, l in triples if 0 <= l2 - l1 <= l <= l1 + l2 and (l1 + l2 + l) % 2 == 0]


def _couplings(paths: list[tuple[int, int, int]]) -> tuple[list[tuple[int, ...]], list[tuple[Any, ...]]]:
    """The kernel's COMPONENTS and TERMS: real Clebsch-Gordan coefficients, whose squares sum to 1."""
    components: list[tuple[int, ...]] = []
    terms: list[tuple[Any, ...]] = []
    for path, (l1, l2, l) in enumerate(paths):
        norms = [harmonic_norms(degree) for degree in (l1, l2, l)]
        factor = (-1) ** ((l1 + l2 + l) // 2) * math.sqrt(2 * l + 1)  # The sign is that of a plain product.
        by_m: list[dict[tuple[int, ...], float]] = [{} for _ in range(2 * l + 1)]
        for m1, m2, m, weight in _real_coupling(l1, l2, l):
            pair = tuple(sorted((l1 * l1 + m1, l2 * l2 + m2)))
            weight *= factor / (norms[0][m1] * norms[1][m2] * norms[2][m])
            by_m[m][pair] = by_m[m].get(pair, 0.0) + weight
        for m, weights in enumerate(by_m):
            components.append((path, l * l + m, len(terms), len(terms) + len(weights)))
            terms += [(*pair, weight) for pair, weight in weights.items()]
    return components, terms
