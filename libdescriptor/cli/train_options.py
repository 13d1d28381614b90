"""The options of `libdescriptor train`, and the descriptor that they choose."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from typing import Any

from ase import Atoms

from libdescriptor.cli import COMMANDS, descriptor_options, models, train_data
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.descriptors.cluster_expansion import ClusterExpansion
from libdescriptor.errors import InputError
from libdescriptor.training.first_guess import Survey

MAX_MEMBERS = 32
_LONGEST_EMBEDDING = 4

_RESUMING = """An interrupted run leaves its best model and a checkpoint, and the same command then goes on
from there. An earlier model at the output stays until the fit is complete. Units are eV and angstrom."""


def number(kind: type, least: float, most: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        value = kind(text)
        if not least <= value <= most or value == math.inf:
            bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"must be {bounds}, not {text}")
        return value

    parse.__name__ = kind.__name__  # argparse names it when the text is no number.
    return parse


def parse(arguments: list[str]) -> argparse.Namespace:
    options = (own := parser()).parse_intermixed_args(arguments)
    if not options.structures:
        if len(options.test or ()) != 2:
            own.error("name the training files, before any --test")
        options.structures = [options.test.pop()]  # As in: train --test test.xyz train.xyz
    return options


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("libdescriptor train", description=COMMANDS["train"], epilog=_RESUMING)
    add = parser.add_argument
    add("structures", nargs="*", help="extended XYZ, or any files that ASE reads, with energies or forces")
    add("-o", "--output", required=True, metavar="MODEL.npz")
    add(
        "--test",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="frames to report the errors on, which take no part in the fit",
    )
    add("--plot", metavar="FILE", help="the parity plot (default: MODEL.parity.png)")
    train_data.add_options(parser)
    add(
        "--e0",
        nargs="+",
        action="extend",
        metavar="Si=-0.81",
        help="free atoms' energies, or 'none' to leave them loose (default: the data's, or else an estimate)",
    )
    add("--trust-units", action="store_true", help="fit labels that seem to have a wrong unit or sign")
    again = parser.add_mutually_exclusive_group().add_argument
    again("--resume", action="store_true", help="insist on going on from a checkpoint")
    again("--restart", action="store_true", help="discard the checkpoint")
    add("-q", "--quiet", action="store_true", help="print the table of errors only")

    add = parser.add_argument_group("fit").add_argument
    add("--seed", type=number(int, 0, 2**32), default=0, help="default: 0")
    add("--epochs", type=number(int, 1), help="default: fewer for more data")
    add("--hidden", type=number(int, 1, 1024), nargs="*", default=[16], metavar="N", help="default: 16")
    for option, kind, default, text in (
        ("--members", number(int, 1, MAX_MEMBERS), 4, "models that are fitted apart, and then averaged"),
        ("--validation", number(float, 0, 0.9), 0.05, "the share of frames held out to pick the best model"),
        ("--batch-atoms", number(int, 1), 128, "atoms in a step"),
        ("--learning-rate", number(float, 1e-9, 1), 0.01, "at the start: it falls to 0"),
        ("--energy-weight", number(float, 0, 1e9), 30.0, "of the squared error per atom"),
        ("--force-weight", number(float, 0, 1e9), 1.0, "of the mean squared error"),
        ("--stress-weight", number(float, 0, 1e9), 10.0, "likewise"),
    ):
        add(option, type=kind, default=default, metavar="X", help=f"{text} (default: {default})")
    group = parser.add_argument_group("fine-tuning")
    group.add_argument(
        "--init",
        metavar="MODEL",
        help="go on from an .npz, NEP, ACE, MTP or n2p2 model, and write its format",
    )
    models.add_unit_options(group.add_argument)
    descriptor_options.add_to(parser, "cluster", "from the distances in the data")
    return parser


def descriptor(options: argparse.Namespace, survey: Survey, seed: int) -> DescriptorBase:
    if isinstance(options.descriptor, DescriptorBase):  # From Python.
        return _checked(descriptor_options.adopted(options), survey)
    name = options.descriptor.lower()
    # Without resolve_species, a neighbour's element would make no difference.
    preferred: dict[str, Any] = {
        "cutoff": survey.cutoff,
        "seed": seed,
        "resolve_species": len(survey.species) > 1,
        "embedding": min(len(survey.species), _LONGEST_EMBEDDING) if len(survey.species) > 1 else 0,
    }
    if name == "soap":  # Unweighted, it jumps where a neighbour leaves the list.
        reach = survey.cutoff if options.cutoff is None else options.cutoff
        preferred["weighting"] = {"function": "poly", "r0": reach, "c": 1, "m": 1}
    made = _checked(descriptor_options.build(options, lambda: [Atoms(survey.species)], preferred), survey)
    if name == "cluster" and isinstance(made, ClusterExpansion):
        made.set(inner=survey.shares.inner_per_closest * survey.closest(made))
    return made


def _checked(made: DescriptorBase, survey: Survey) -> DescriptorBase:
    if set(made.species) != set(survey.species):
        raise InputError(
            f"the descriptor is of {', '.join(made.species)}, "
            f"but the training data of {', '.join(survey.species)}"
        )
    return made
