"""`libdescriptor select`: from unlabelled structures to the few that a model would learn most from."""

from __future__ import annotations

import argparse
import itertools
import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from ase import Atoms
from tqdm import tqdm

from libdescriptor.calculators.neural import NeuralPotential
from libdescriptor.cli import COMMANDS, outputs
from libdescriptor.cli.relaxed_frames import relabelled, text_of
from libdescriptor.cli.train_options import number
from libdescriptor.errors import InputError, KernelError
from libdescriptor.formats.structures import read_frames
from libdescriptor.support.output import checked_path, replacing
from libdescriptor.training.names import is_label
from libdescriptor.training.selection import Candidate, Selector
from libdescriptor.training.sources import listed, origin

_CONTENTS = """The output is extended XYZ, with the most useful frame first. Each has source_file,
source_frame, max_uncertainty and a column of each atom's uncertainty. Energies, forces and stresses are
removed, so that a model's own are never taken for labels."""


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    output, low, high = _checked_output(options), options.min_uncertainty, options.max_uncertainty
    if low > high:
        raise InputError("--min-uncertainty is above --max-uncertainty")
    model = NeuralPotential.load(options.model, threads=options.threads)
    try:
        selector = Selector(model)
    except InputError as error:
        raise error.at(options.model) from None
    found = list(_candidates(selector, model.species, options))
    peaks = [each.uncertainty.max() for each in found]
    span = f"from {min(peaks):.3g} to {max(peaks):.3g} eV/Å"
    if not (within := [each for each, peak in zip(found, peaks, strict=True) if low <= peak <= high]):
        raise InputError(f"no frame is within the bounds: their largest uncertainties are {span}")
    chosen = [within[i] for i in itertools.islice(selector.ranked(within), options.count)]
    with replacing(output) as file:
        for each in chosen:
            file.write(text_of(_unlabelled(each)).encode())
    if len(chosen) < options.count:
        warnings.warn(f"there are only {len(chosen)} distinct frames to choose from", stacklevel=1)
    if not options.quiet:
        own = [each.uncertainty.max() for each in chosen]
        print(f"Read {len(found)} frames, whose largest uncertainties are {span}")
        print(f"Wrote {output}: {len(chosen)} frames, from {min(own):.3g} to {max(own):.3g} eV/Å")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("libdescriptor select", None, COMMANDS["select"], _CONTENTS)
    add, bound = parser.add_argument, number(float, 0)
    add("model", metavar="MODEL.npz", help="from `libdescriptor train`, with at least two members")
    add("structures", nargs="+", help="any files that ASE reads")
    add("-n", "--count", type=number(int, 1, 10**9), default=50, metavar="N", help="how many (default: 50)")
    add("-o", "--output", required=True, metavar="FILE.xyz")
    add("--min-uncertainty", type=bound, default=0.0, metavar="X", help="in eV/Å: skip frames that are known")
    add("--max-uncertainty", type=bound, default=math.inf, metavar="X", help="skip those of a run gone wrong")
    add("--format", help="ASE's name for the input's format, if its own guess is wrong")
    add("--threads", type=int, help="default: all that this process may use")
    add("-q", "--quiet", action="store_true", help="show no progress")
    return parser


def _checked_output(options: argparse.Namespace) -> Path:
    output = checked_path(options.output)
    if output.suffix.lower() not in (".xyz", ".extxyz"):
        raise InputError(f"the output is extended XYZ, so '{output}' must end in .xyz")
    listed(options.structures)
    for name in options.structures:
        if os.path.exists(output) and os.path.exists(name) and output.samefile(name):
            raise InputError(f"the output would overwrite '{name}'")
    outputs.check_replaceable(output, outputs.SELECTED)
    return output


def _candidates(selector: Selector, species: list[str], options: argparse.Namespace) -> Iterator[Candidate]:
    """A run that went wrong may end in frames that can't be computed, and those before them matter most."""
    frames = ((x, *each) for x in options.structures for each in enumerate(read_frames(x, options.format)))
    failures, count = [], 0
    with tqdm(frames, desc="Reading", unit=" frames", disable=options.quiet) as bar:
        for name, index, atoms in bar:
            count += 1
            if absent := atoms.symbols.species() - set(species):
                raise InputError(f"{origin(name, index)}: the model doesn't know {', '.join(sorted(absent))}")
            try:
                if not len(atoms):
                    raise InputError("it has no atoms")
                candidate = selector.candidate(atoms)
            except (InputError, KernelError) as error:
                failures.append(f"{origin(name, index)}: {error}")
                continue
            atoms = relabelled(atoms)
            atoms.info |= {"source_file": name, "source_frame": index}
            yield candidate
    if len(failures) == count:
        raise InputError(failures[0])
    if failures:
        warnings.warn(f"{len(failures)} frames were skipped. The first is {failures[0]}", stacklevel=1)


def _unlabelled(candidate: Candidate) -> Atoms:
    atoms = candidate.atoms
    atoms.info, atoms.arrays = (
        {name: value for name, value in each.items() if not is_label(name)}
        for each in (atoms.info, atoms.arrays)
    )
    atoms.info["max_uncertainty"] = float(candidate.uncertainty.max())
    atoms.arrays["uncertainty"] = candidate.uncertainty
    return atoms
