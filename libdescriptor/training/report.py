"""How a model compares with its data: a table of errors, and a parity plot."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.units import GPa

from libdescriptor.engine.model import Model
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats
from libdescriptor.support.output import replacing
from libdescriptor.training.frames import Frame
from libdescriptor.training.loss import predictions

# By quantity: the unit of its values, and that of its errors with the factor between them.
SHIFTED = "Shifted energy"
_UNITS = {
    "Energy": ("eV/atom", "meV/atom", 1e3),
    "Forces": ("eV/Å", "eV/Å", 1),
    "Stress": ("GPa", "GPa", 1),
    SHIFTED: ("eV/atom", "meV/atom", 1e3),
}
COLOURS = "#8a99a8 #1f6fb2 #d9590b #2a9d5c #8e5bb5 #c9a400 #c2185b #17a9bd #7a4a2b #222222".split()
_MOST_POINTS = 50_000
_PLOT_FORMATS = ("png", "pdf", "svg")

_WEAKEST_BINDING = 0.5  # eV an atom. Only noble gases and the like bind less.
_UNLEARNT = 0.8  # An error of this share of the data's size is hardly better than that of predicting zeros.
_NEGLIGIBLE = {"Forces": 0.05, "Stress": 0.5}  # Relaxed structures have next to nothing to learn.
_ADVICE = {
    "Forces": "the cutoff, and that they are in eV/Å and are not gradients",
    "Stress": "that it is in eV/Å³, and positive under tension",
}


class Errors(NamedTuple):
    """A model's results on a frame, less its labels. Those that it has no label for mean nothing."""

    energy: float  # Per atom.
    forces: Floats
    stress: Floats  # (3, 3)


class Comparison(NamedTuple):
    frames: int
    atoms: int
    pairs: dict[str, tuple[Floats, Floats]]  # The reference values and the errors of each quantity it has.

    def rms(self, quantity: str) -> float:
        """In the unit of the table."""
        return _UNITS[quantity][2] * float(np.sqrt(np.mean(self.pairs[quantity][1] ** 2)))


def compare(model: Model, frames: Sequence[Frame]) -> Comparison:
    errors = (
        Errors(energy, forces, stress)
        for batch in predictions(model, frames)
        for energy, forces, stress in zip(
            batch.energy_errors,
            np.split(batch.force_errors, np.cumsum(batch.sizes)[:-1]),
            batch.stress_errors,
            strict=True,
        )
    )
    return gathered(frames, errors)


def gathered(frames: Sequence[Frame], errors: Iterable[Errors]) -> Comparison:
    parts: dict[str, list[Floats]] = {quantity: [] for quantity in _UNITS}
    upper = np.triu_indices(3)
    for frame, error in zip(frames, errors, strict=True):
        if frame.energy is not None:
            parts["Energy"].append(np.array([[frame.energy / len(frame.atoms)], [error.energy]]))
        if frame.forces is not None:
            parts["Forces"].append(np.array([frame.forces.ravel(), error.forces.ravel()]))
        if frame.stress is not None:
            parts["Stress"].append(np.array([frame.stress[upper], error.stress[upper]]) / GPa)
    pairs = {quantity: tuple(np.hstack(found)) for quantity, found in parts.items() if found}
    return Comparison(len(frames), sum(len(frame.atoms) for frame in frames), pairs)


def doubts(model: Model, frames: Sequence[Frame], comparison: Comparison) -> Iterator[str]:
    """What a user must know of a model, from the frames that it was fitted to."""
    for quantity, advice in _ADVICE.items():
        if quantity in comparison.pairs:
            size, error = (float(np.sqrt(np.mean(x**2))) for x in comparison.pairs[quantity])
            if error > max(_UNLEARNT * size, _NEGLIGIBLE[quantity]):
                yield (
                    f"the model hasn't learnt the {quantity.lower()}: the data's root mean square is "
                    f"{size:.3g} {_UNITS[quantity][0]}, and the error {error:.3g}. Unless the fit was too "
                    f"short, check {advice}."
                )
    if "Energy" not in comparison.pairs:
        yield "no frame has an energy, so only differences between this model's energies have a meaning."
    if (binding := _binding_energy(model, frames)) < _WEAKEST_BINDING:
        yield (
            f"this model's cohesive energy is {binding:.2f} eV an atom, so atoms may leave a surface too "
            "easily. If that matters, give --e0, or add isolated atoms to the data."
        )


def _binding_energy(model: Model, frames: Sequence[Frame]) -> float:
    """How far the most strongly bound frame lies below the model's free atoms, in eV an atom."""
    lone = [Atoms([symbol]) for symbol in model.species]
    free = np.zeros(len(chemical_symbols))
    free[[atoms.numbers[0] for atoms in lone]] = model.forces(model.neighbors_of(lone)).energy
    depths = [free[x.atoms.numbers].mean() - x.energy / len(x.atoms) for x in frames if x.energy is not None]
    return float(max(depths, default=np.inf))


def table(comparisons: Mapping[str, Comparison]) -> str:
    quantities = _quantities(comparisons)
    rows = [["RMS errors", "Frames", "Atoms", *(f"{name} ({_UNITS[name][1]})" for name in quantities)]]
    for title, each in comparisons.items():
        errors = (f"{each.rms(name):#.3g}".rstrip(".") if name in each.pairs else "-" for name in quantities)
        rows.append([title, str(each.frames), str(each.atoms), *errors])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("   ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)


def plot_format(path: str | os.PathLike[str]) -> str:
    if (suffix := Path(path).suffix[1:].lower()) not in _PLOT_FORMATS:
        raise InputError(f"the name of the plot, '{path}', must end in one of {', '.join(_PLOT_FORMATS)}")
    return suffix


def plot(path: str | os.PathLike[str], comparisons: Mapping[str, Comparison]) -> None:
    from matplotlib.figure import Figure

    quantities = _quantities(comparisons)
    if SHIFTED in quantities:  # It takes the energy's place.
        quantities = [SHIFTED, *quantities[1:-1]]
    figure = Figure(figsize=(4.2 * len(quantities), 4.2), dpi=120, layout="constrained")
    for axes, name in zip(figure.subplots(1, len(quantities), squeeze=False)[0], quantities, strict=True):
        unit, error_unit, _ = _UNITS[name]
        for colour, (title, each) in zip(itertools.cycle(COLOURS), comparisons.items()):
            if name in each.pairs:
                values, errors = (x[:: 1 + len(x) // _MOST_POINTS] for x in each.pairs[name])
                # Matplotlib takes dollars for mathematics, and hides a label that starts with "_".
                label = f" {title:.30}: {each.rms(name):.3g} {error_unit}".replace("$", r"\$")
                axes.plot(values, values + errors, ".", color=colour, ms=3, label=label, rasterized=True)
        axes.axline((values[0], values[0]), slope=1, color="black", linewidth=0.5)
        axes.set(title=name, xlabel=f"Reference ({unit})", ylabel=f"Model ({unit})")
        axes.legend(title="RMS error", loc="upper left", fontsize=8, title_fontsize=8, markerscale=3)
    with replacing(path) as file:
        figure.savefig(file, format=plot_format(path))


def _quantities(comparisons: Mapping[str, Comparison]) -> list[str]:
    return [name for name in _UNITS if any(name in each.pairs for each in comparisons.values())]
