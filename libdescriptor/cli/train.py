"""`libdescriptor train`: from files of structures with energies and forces to a `NeuralPotential`."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from libdescriptor.cli import outputs, train_data, train_options
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.engine.neighbors import thread_count
from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.formats import model_file
from libdescriptor.support.memory import room_for
from libdescriptor.support.output import check_writable, checked_path
from libdescriptor.training import free_atoms, memory, report
from libdescriptor.training.anchors import Anchors
from libdescriptor.training.calibration import calibrated
from libdescriptor.training.checkpoint import Checkpoint, Fit
from libdescriptor.training.ensemble import Ensemble
from libdescriptor.training.first_guess import CUTOFF_PER_BOND, Survey, first_guess
from libdescriptor.training.frames import Frame, title
from libdescriptor.training.loss import Weights
from libdescriptor.training.names import Ask
from libdescriptor.training.training import Settings, Training, held_out
from libdescriptor.training.units import check_sources

_SECONDS_PER_SAVE = 10.0
# By default each member visits this many atoms in all, within these counts of epochs.
_ATOM_VISITS, _FEWEST_EPOCHS, _MOST_EPOCHS = 2_000_000, 20, 500


class Outcome(NamedTuple):
    model: Any  # A NeuralPotential, or with --init one of that model's kind.
    comparisons: dict[str, report.Comparison]
    doubts: list[str]


class Interrupted(KeyboardInterrupt):
    """By the signal `number`, after the fit's state was saved."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number


class _Files(NamedTuple):
    output: Path
    checkpoint: Path
    spare: Path  # For the unfinished model, while the output holds an earlier one.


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
        from libdescriptor.cli import tune

        return tune.run(options, ask, say)
    if options.length_unit is not None or options.energy_unit is not None:
        raise InputError("--length-unit and --energy-unit are an n2p2 model's: labels must be in eV and Å")
    files, plot = _outputs(options)
    is_old = files is not None and not options.restart and _is_of_version_1(files.checkpoint)
    if is_old:  # Such a fit had no free atoms, no embedding and a longer cutoff, and goes on so.
        options.e0 = options.e0 or ["none"]
        if options.descriptor == "cluster" and options.embedding is None:
            options.embedding = 0
    given = None if options.e0 == ["none"] else free_atoms.parse(options.e0 or ())
    frames, test = train_data.read(options, say, ask)
    survey = Survey(frames, 3.0 if is_old else CUTOFF_PER_BOND)
    if absent := set(Survey(test).species if test else ()) - set(survey.species):
        raise InputError(f"{title(test)} holds {', '.join(sorted(absent))}, which the training data lacks")
    fitted, validation = held_out(frames, options.validation, options.seed)
    settings = _settings(options, fitted)
    seeds = [options.seed * train_options.MAX_MEMBERS + member for member in range(options.members)]
    descriptors = [train_options.descriptor(options, survey, seeds[0])]
    threads = thread_count(options.threads)
    size = memory.estimate(descriptors[0], [*frames, *test], options.hidden, options.members, threads)
    with room_for(size.total, "this fit", size.advice):
        _check_units(options, settings, frames, test)
        free, summary = ({}, "") if given is None else free_atoms.free_atoms(frames, survey.species, given)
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
                anchors = Anchors(fitted, free, descriptor.reach, seed)
                members.append(Training(model, fitted, validation, settings._replace(seed=seed), anchors))
            ensemble = Ensemble(members, threads)
            if files is None:
                _run(ensemble, settings.epochs, None, options.quiet)
            else:
                identity = _identity(options, settings, descriptors[0]) | {"--e0": given}
                checkpoint = Checkpoint(files.checkpoint, frames, identity)
                _run_with_files(ensemble, settings.epochs, files, checkpoint, options, say)
        model = ensemble.best_model()
        model = calibrated(model, frames)

    if files is not None:
        model.save(files.output)
        files.checkpoint.unlink(missing_ok=True)
        files.spare.unlink(missing_ok=True)
    parts = {"Training": fitted, "Validation": validation, "Test": test}
    comparisons = {name: report.compare(model.to_model(), part) for name, part in parts.items() if part}
    say(report.table(comparisons))
    _plot_and_tell(files, plot, comparisons, say)
    return Outcome(model, comparisons, list(report.doubts(model.to_model(), fitted, comparisons["Training"])))


def _check_units(options: argparse.Namespace, settings: Settings, *sets: Sequence[Frame]) -> None:
    weighted = [name for name, weight in settings.weights._asdict().items() if weight]
    for frames in () if options.trust_units else sets:
        check_sources(frames, weighted)


def _plot_and_tell(
    files: _Files | None,
    plot: Path | None,
    comparisons: dict[str, report.Comparison],
    say: Callable[[str], None],
) -> None:
    if plot is not None:
        report.plot(plot, comparisons)
    if written := [str(path) for path in (files and files.output, plot) if path]:
        say(f"Wrote {' and '.join(written)}")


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


def _run_with_files(
    ensemble: Ensemble,
    epochs: int,
    files: _Files,
    checkpoint: Checkpoint,
    options: argparse.Namespace,
    say: Callable[[str], None],
) -> None:
    resuming = checkpoint.path.exists() and not options.restart
    # An earlier model stays until this one is complete.
    is_ours = not os.path.exists(files.output) or (resuming and _is_unfinished(files.output))
    draft = files.output if is_ours else files.spare

    def save() -> None:
        checkpoint.save(ensemble)
        ensemble.best_model()._save(draft, unfinished=True)

    if resuming:
        checkpoint.restore(ensemble)
        say(f"Resuming from {checkpoint.path}, after {ensemble.epoch} epochs")
    if number := _run(ensemble, epochs, save, options.quiet):
        kept = "" if is_ours else f", and {files.output} is unchanged"
        raise Interrupted(f"{draft} holds the best model so far{kept}.", number)


def _outputs(options: argparse.Namespace) -> tuple[_Files | None, Path | None]:
    """The model's files and the plot, refused now if they would fail later."""
    files, plot = None, None if options.plot is None else checked_path(options.plot)
    if options.output is not None:
        check_writable(output := checked_path(options.output))
        stem = output.name.removesuffix(".npz")
        files = _Files(output, *(output.with_name(f"{stem}.{x}.npz") for x in ("checkpoint", "unfinished")))
        plot = plot or output.with_name(f"{stem}.parity.png")
    elif options.resume:
        raise InputError("there is nothing to resume without an output")
    if plot is not None:
        report.plot_format(plot)
    paths = [path for path in (*(files or ()), plot) if path]
    inputs = (*options.structures, *(options.test or ()), options.descriptor)
    taken = [checked_path(name) for name in inputs if isinstance(name, str | os.PathLike)]
    for path in paths:
        for other in taken:
            same = os.path.exists(path) and os.path.exists(other) and path.samefile(other)
            if same or (other in paths and os.path.realpath(path) == os.path.realpath(other)):
                raise InputError(f"the output would overwrite '{other}'")
        check_writable(path)
        taken.append(path)
    if files is None:
        return None, plot
    output, resumed, spare = files
    outputs.check_replaceable(output, model_file.MODEL)
    if outputs.kind_of(resumed):  # A damaged checkpoint is of no kind, and --restart discards it.
        outputs.check_replaceable(resumed, model_file.CHECKPOINT)
    if spare.exists() and not _is_unfinished(spare):
        raise InputError(f"'{spare}' is in the way of this run's unfinished model: move it")
    if options.resume and not resumed.exists():
        raise InputError(f"there is nothing to resume: {resumed} doesn't exist")
    return files, plot


def _is_unfinished(path: Path) -> bool:
    is_model = outputs.kind_of(path) == model_file.MODEL
    return is_model and "unfinished" in model_file.read(path, model_file.MODEL)[0]


def _settings(options: argparse.Namespace, frames: Sequence[Frame]) -> Settings:
    weights = Weights(options.energy_weight, options.force_weight, options.stress_weight)
    present = [any(getattr(frame, name) is not None for frame in frames) for name in Weights._fields]
    if not np.dot(weights, present):
        raise InputError("there is nothing to fit: every quantity in the data has the weight 0")
    atoms = sum(len(frame.atoms) for frame in frames)
    epochs = options.epochs or int(np.clip(_ATOM_VISITS / atoms, _FEWEST_EPOCHS, _MOST_EPOCHS))
    return Settings(epochs, options.batch_atoms, options.learning_rate, weights, options.seed)


def _run(ensemble: Fit, epochs: int, save: Callable[[], None] | None, quiet: bool) -> int:
    """Train to the end and return 0, or to a signal and return its number. With no `save`, signals act."""

    def pause() -> bool:
        return bool(caught) or time.monotonic() - saved > _SECONDS_PER_SAVE

    ensemble.advance(lambda: True)  # One step, which compiles: Ctrl-C must be able to stop that.
    saved = time.monotonic()
    bar = tqdm(desc="Training", total=epochs, initial=ensemble.epoch, unit=" epochs", disable=quiet)
    with bar, _deferred_signals() if save else contextlib.nullcontext(list[int]()) as caught:
        while ensemble.epoch < epochs:
            ensemble.advance(pause)
            bar.set_postfix_str(ensemble.summary, refresh=False)
            bar.update(ensemble.epoch - bar.n)
            if pause():
                if save:
                    save()
                saved = time.monotonic()
            if caught:
                return caught[0]
    return 0


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C, a hang-up and a batch queue's SIGTERM, so that the fit stops between two steps."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    # One that is ignored, as under nohup, stays so.
    ours = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    in_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in ours if in_main}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
