"""`libdescriptor train`: from files of structures with energies and forces to a `NeuralPotential`."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from libdescriptor.cli import fitting, outputs, train_data, train_options, tune
from libdescriptor.cli.fitting import Files, Interrupted, Outcome
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.engine.neighbors import thread_count
from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.formats import model_file
from libdescriptor.support.memory import room_for
from libdescriptor.support.output import check_writable, checked_path
from libdescriptor.training import free_atoms, memory, report
from libdescriptor.training.anchors import Anchors
from libdescriptor.training.calibration import calibrated
from libdescriptor.training.checkpoint import Checkpoint
from libdescriptor.training.ensemble import Ensemble
from libdescriptor.training.first_guess import LENGTHS, LENGTHS_OF_VERSION_1, Survey, first_guess
from libdescriptor.training.frames import title
from libdescriptor.training.names import Ask
from libdescriptor.training.training import Settings, Training, held_out


def main(arguments: list[str]) -> int:
    try:
        outcome = run(options := train_options.parse(arguments), train_data.asker())
    except Interrupted as stop:
        print(f"libdescriptor train: interrupted. {stop} Repeat the command to resume.", file=sys.stderr)
        return 128 + stop.number
    if options.quiet:
        print(report.table(outcome.comparisons))
    for doubt in outcome.doubts:
        print(f"Warning: {doubt}", file=sys.stderr)
    return 0


def run(options: argparse.Namespace, ask: Ask | None) -> Outcome:
    """The whole fit. Without an `output` there is no checkpoint, and without a `plot` too, no file at all."""
    say: Callable[[str], None] = (
        (lambda text: None) if options.quiet else (lambda text: print(text, flush=True))
    )
    if options.init is not None:
        return tune.run(options, ask, say)
    if options.length_unit is not None or options.energy_unit is not None:
        raise InputError("--length-unit and --energy-unit are an n2p2 model's: labels must be in eV and Å")
    files, plot = _outputs(options)
    is_old = files is not None and not options.restart and _is_of_version_1(files.checkpoint)
    if is_old:  # Such a fit had no free atoms, no embedding and other lengths, and goes on so.
        options.e0 = options.e0 or ["none"]
        if str(options.descriptor).lower() == "cluster" and options.embedding is None:
            options.embedding = 0
    given = None if options.e0 == ["none"] else free_atoms.parse(options.e0 or ())
    frames, test = train_data.read(options, say, ask)
    survey = Survey(frames, LENGTHS_OF_VERSION_1 if is_old else LENGTHS)
    if absent := set(Survey(test).species if test else ()) - set(survey.species):
        raise InputError(f"{title(test)} holds {', '.join(sorted(absent))}, which the training data lacks")
    fitted, validation = held_out(frames, options.validation, options.seed)
    settings = fitting.settings(options, fitted)
    seeds = [options.seed * train_options.MAX_MEMBERS + member for member in range(options.members)]
    descriptors = [train_options.descriptor(options, survey, seeds[0])]
    threads = thread_count(options.threads)
    size = memory.estimate(descriptors[0], [*frames, *test], options.hidden, options.members, threads)
    with room_for(size.total, "this fit", size.advice):
        fitting.check_units(options, settings, frames, test)
        reach = descriptors[0].reach
        free, summary = (
            ({}, "") if given is None else free_atoms.free_atoms(frames, survey.species, given, reach)
        )
        if free:
            say(f"Free atoms: {summary}")
        say(f"Descriptor: {repr(descriptors[0])[1:-1]}. Compiling takes a moment on first use.")
        say(f"Memory: about {size.total / 2**30:.1f} GiB")
        descriptors += [train_options.descriptor(options, survey, seed) for seed in seeds[1:]]
        # The optimiser's matrices are small, and BLAS's idle threads would take the cores from ours.
        with threadpool_limits(1, "blas"):
            members, own = [], threads if len(seeds) == 1 else 1
            for descriptor, seed in zip(descriptors, seeds, strict=True):
                model = first_guess(descriptor, fitted, survey, options.hidden, seed, free, threads=own)
                anchors = Anchors(fitted, free, reach, seed)
                members.append(Training(model, fitted, validation, settings._replace(seed=seed), anchors))
            ensemble = Ensemble(members, threads)
            if files is None:
                fitting.run(ensemble, settings.epochs, None, options.quiet)
            else:
                identity = _identity(options, settings, descriptors[0])
                if given is not None or not is_old:  # Its absence marks the next checkpoint as old too.
                    identity["--e0"] = given
                checkpoint = Checkpoint(files.checkpoint, frames, identity)

                def write(path: Path) -> None:
                    ensemble.best_model()._save(path, unfinished=True)

                draft = _draft(files, options)
                fitting.run_resumably(
                    ensemble, settings.epochs, checkpoint, files.output, draft, write, options
                )
        model = ensemble.best_model()
        model = calibrated(model, frames)

    if files is not None:
        model.save(files.output)
        files.checkpoint.unlink(missing_ok=True)
        files.spare.unlink(missing_ok=True)
    parts = {"Training": fitted, "Validation": validation, "Test": test}
    comparisons = {name: report.compare(model.to_model(), part) for name, part in parts.items() if part}
    say(report.table(comparisons))
    fitting.plot_and_tell(files, plot, comparisons, say)
    return Outcome(model, comparisons, list(report.doubts(model.to_model(), fitted, comparisons["Training"])))


def _is_of_version_1(checkpoint: Path) -> bool:
    with contextlib.suppress(FileFormatError):  # Restoring says what is wrong.
        return checkpoint.exists() and "--e0" not in model_file.read(checkpoint, model_file.CHECKPOINT)[0]
    return False


def _identity(options: argparse.Namespace, settings: Settings, descriptor: DescriptorBase) -> dict[str, Any]:
    identity = settings._asdict() | {
        name: getattr(options, name) for name in ("members", "hidden", "validation")
    }
    del identity["epochs"]  # A run may be resumed with more, or fewer.
    return identity | {"descriptor": descriptor.to_dict()}


def _outputs(options: argparse.Namespace) -> tuple[Files | None, Path | None]:
    """The model's files and the plot, refused now if they would fail later."""
    if options.output is None:
        return None, fitting.checked_plot(options, None, "", options.descriptor)
    check_writable(output := checked_path(options.output))
    stem = output.name.removesuffix(".npz")
    files = Files(output, *(output.with_name(f"{stem}.{x}.npz") for x in ("checkpoint", "unfinished")))
    plot = fitting.checked_plot(options, files, stem, options.descriptor)
    check_writable(files.spare)
    outputs.check_replaceable(output, model_file.MODEL)
    if files.spare.exists() and not _is_unfinished(files.spare):
        raise InputError(f"'{files.spare}' is in the way of this run's unfinished model: move it")
    return files, plot


def _draft(files: Files, options: argparse.Namespace) -> Path:
    """Where the unfinished model goes. An earlier model stays until this one is complete."""
    is_resumed = files.checkpoint.exists() and not options.restart
    is_ours = not os.path.exists(files.output) or (is_resumed and _is_unfinished(files.output))
    return files.output if is_ours else files.spare


def _is_unfinished(path: Path) -> bool:
    is_model = outputs.kind_of(path) == model_file.MODEL
    return is_model and "unfinished" in model_file.read(path, model_file.MODEL)[0]
