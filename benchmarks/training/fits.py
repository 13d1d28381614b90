"""`libdescriptor train` with its defaults on the public data sets, and the errors of what it makes."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.common.peers import Missing
from benchmarks.common.report import Target, duration
from libdescriptor import NeuralPotential
from libdescriptor.training.frames import Frame, read_labelled


def data_file(options: argparse.Namespace, name: str) -> Path:
    if options.data is None:
        raise Missing("The training data", "pass --data FOLDER (see docs/benchmarks.md)")
    return options.data / f"{name}.xyz"


def test_frames(options: argparse.Namespace, name: str) -> list[Frame]:
    return read_labelled(data_file(options, f"{name}_test"), {})[0]


def train(data: Path, model: Path, environment: Mapping[str, str], *more: str) -> float:
    """Returns the peak memory, in GiB."""
    command = [
        sys.executable,
        "-m",
        "libdescriptor",
        "train",
        str(data),
        "-o",
        str(model),
        "--restart",
        *more,
    ]
    start = time.perf_counter()
    _, status, used = os.wait4(subprocess.Popen(command, env=environment).pid, 0)
    if status:
        raise SystemExit(f"the fit of {data} failed")
    wall, peak = time.perf_counter() - start, used.ru_maxrss / 2**20
    print(f"The fit took {duration(wall)}, {duration(used.ru_utime)} of CPU time, and {peak:.2f} GiB")
    return peak


def fitted(options: argparse.Namespace, name: str) -> NeuralPotential:
    """The model in the folder `models`, which is fitted first if it isn't there."""
    if not (path := options.models / f"{name}.npz").exists():
        options.models.mkdir(parents=True, exist_ok=True)
        train(data_file(options, f"{name}_train"), path, options.environment)
    return NeuralPotential.load(path, threads=1)


def errors(
    title: str,
    model: NeuralPotential,
    frames: Sequence[Frame],
    floors: Sequence[float],
    goals: Sequence[float],
) -> list[Target]:
    pairs = list(zip(model.compute(x.atoms for x in frames), frames, strict=True))
    energy = [(found["energy"] - x.energy) / len(x.atoms) for found, x in pairs]
    forces = np.vstack([found["forces"] - x.forces for found, x in pairs])
    return [
        Target(
            f"{title}: energy", 1e3 * np.sqrt(np.mean(np.square(energy))), floors[0], goals[0], " meV/atom"
        ),
        Target(f"{title}: forces", np.sqrt(np.mean(forces**2)), floors[1], goals[1], " eV/Å"),
    ]


def silicon(options: argparse.Namespace) -> list[Target]:
    frames = test_frames(options, "mlearn_Si")
    return errors("Silicon", fitted(options, "mlearn_Si"), frames, (3, 0.072), (1.5, 0.055))


def molybdenum(options: argparse.Namespace) -> list[Target]:
    frames = test_frames(options, "mlearn_Mo")
    return errors("Molybdenum", fitted(options, "mlearn_Mo"), frames, (4.5, 0.14), (3, 0.11))


def alloy(options: argparse.Namespace) -> list[Target]:
    model, frames = fitted(options, "NbMoTaW"), test_frames(options, "NbMoTaW")
    two, four = (
        [x for x in frames if (len(set(x.atoms.numbers)) == 4) == is_four] for is_four in (False, True)
    )
    return [
        *errors("NbMoTaW's binaries", model, two, (2, 0.02), (1, 0.01)),
        *errors("All four elements, unseen", model, four, (30, 0.35), (8, 0.2)),
    ]
