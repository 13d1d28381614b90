"""`libdescriptor train`: from a file of structures with energies and forces to a `NeuralPotential`."""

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

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from libdescriptor.cli import outputs, train_data, train_options
from libdescriptor.engine.neighbors import thread_count
from libdescriptor.errors import InputError
from libdescriptor.formats import model_file
from libdescriptor.support.output import check_writable, checked_path
from libdescriptor.training import report
from libdescriptor.training.checkpoint import Checkpoint
from libdescriptor.training.ensemble import Ensemble
from libdescriptor.training.first_guess import Survey, first_guess
from libdescriptor.training.frames import Frame
from libdescriptor.training.loss import Weights
from libdescriptor.training.training import Settings, Training, held_out
from libdescriptor.training.units import check_units

_SECONDS_PER_SAVE = 10.0
# By default each member visits this many atoms in all, within these counts of epochs.
_ATOM_VISITS, _FEWEST_EPOCHS, _MOST_EPOCHS = 2_000_000, 20, 500


def main(arguments: list[str]) -> int:
    options = train_options.parse(arguments)
    say: Callable[[str], None] = (
        (lambda text: None) if options.quiet else (lambda text: print(text, flush=True))
    )
    output, plot, resumed, spare = _outputs(options)
    frames, test = train_data.read(options, say)
    survey = Survey(frames)
    if absent := set(Survey(test).species if test else ()) - set(survey.species):
        raise InputError(f"{options.test} holds {', '.join(sorted(absent))}, which the training data lacks")
    if not options.trust_units:
        weighted = [name for name, weight in _weights(options)._asdict().items() if weight]
        check_units(frames, options.structures, weighted)
        check_units(test, options.test, weighted)
    seeds = [options.seed * train_options.MAX_MEMBERS + member for member in range(options.members)]
    descriptors = [train_options.descriptor(options, survey, seed) for seed in seeds]
    fitted, validation = held_out(frames, options.validation, options.seed)
    settings = _settings(options, fitted)
    identity = settings._asdict() | {
        name: getattr(options, name) for name in ("members", "hidden", "validation")
    }
    del identity["epochs"]  # A run may be resumed with more, or fewer.
    checkpoint = Checkpoint(resumed, frames, identity | {"descriptor": descriptors[0].to_dict()})

    # The optimiser's matrices are small, and BLAS's idle threads would take the cores from ours.
    with threadpool_limits(1, "blas"):
        say(f"Descriptor: {repr(descriptors[0])[1:-1]}. Compiling takes a moment on first use.")
        threads, members = thread_count(options.threads), []
        for descriptor, seed in zip(descriptors, seeds, strict=True):
            model = first_guess(
                descriptor, fitted, survey, options.hidden, seed, threads=threads if len(seeds) == 1 else 1
            )
            members.append(Training(model, fitted, validation, settings._replace(seed=seed)))
        ensemble = Ensemble(members, threads)
        resuming = resumed.exists() and not options.restart
        # An earlier model stays until this one is complete.
        is_ours = not os.path.exists(output) or (resuming and _is_unfinished(output))
        draft = output if is_ours else spare
        if resuming:
            checkpoint.restore(ensemble)
            say(f"Resuming from {resumed}, after {ensemble.epoch} epochs")
        if stopped := _run(ensemble, settings.epochs, checkpoint, draft, options.quiet):
            kept = "" if is_ours else f", and {output} is unchanged"
            print(
                f"libdescriptor train: interrupted. {draft} holds the best model so far{kept}. "
                "Repeat the command to resume.",
                file=sys.stderr,
            )
            return 128 + stopped

    model = ensemble.best_model()
    model.save(output)
    resumed.unlink(missing_ok=True)
    spare.unlink(missing_ok=True)
    parts = {"Training": fitted, "Validation": validation, "Test": test}
    comparisons = {title: report.compare(model.to_model(), part) for title, part in parts.items() if part}
    print(report.table(comparisons))
    for doubt in report.doubts(model.to_model(), fitted, comparisons["Training"]):
        print(f"Warning: {doubt}", file=sys.stderr)
    report.plot(plot, comparisons)
    say(f"Wrote {output} and {plot}")
    return 0


def _outputs(options: argparse.Namespace) -> tuple[Path, Path, Path, Path]:
    """The model, the plot, the checkpoint and the unfinished model, refused now if they would fail later."""
    output = checked_path(options.output)
    check_writable(output)
    stem = output.name.removesuffix(".npz")
    plot = output.with_name(f"{stem}.parity.png") if options.plot is None else checked_path(options.plot)
    resumed, spare = (output.with_name(f"{stem}.{word}.npz") for word in ("checkpoint", "unfinished"))
    paths = (output, plot, resumed, spare)
    report.plot_format(plot)
    taken = [checked_path(name) for name in (options.structures, options.test, options.descriptor) if name]
    for path in paths:
        for other in taken:
            same = os.path.exists(path) and os.path.exists(other) and path.samefile(other)
            if same or (other in paths and os.path.realpath(path) == os.path.realpath(other)):
                raise InputError(f"the output would overwrite '{other}'")
        check_writable(path)
        taken.append(path)
    outputs.check_replaceable(output, model_file.MODEL)
    if outputs.kind_of(resumed):  # A damaged checkpoint is of no kind, and --restart discards it.
        outputs.check_replaceable(resumed, model_file.CHECKPOINT)
    if spare.exists() and not _is_unfinished(spare):
        raise InputError(f"'{spare}' is in the way of this run's unfinished model: move it")
    if options.resume and not resumed.exists():
        raise InputError(f"there is nothing to resume: {resumed} doesn't exist")
    return paths


def _is_unfinished(path: Path) -> bool:
    is_model = outputs.kind_of(path) == model_file.MODEL
    return is_model and "unfinished" in model_file.read(path, model_file.MODEL)[0]


def _weights(options: argparse.Namespace) -> Weights:
    return Weights(options.energy_weight, options.force_weight, options.stress_weight)


def _settings(options: argparse.Namespace, frames: Sequence[Frame]) -> Settings:
    weights = _weights(options)
    present = [any(getattr(frame, name) is not None for frame in frames) for name in Weights._fields]
    if not np.dot(weights, present):
        raise InputError("there is nothing to fit: every quantity in the data has the weight 0")
    atoms = sum(len(frame.atoms) for frame in frames)
    epochs = options.epochs or int(np.clip(_ATOM_VISITS / atoms, _FEWEST_EPOCHS, _MOST_EPOCHS))
    return Settings(epochs, options.batch_atoms, options.learning_rate, weights, options.seed)


def _run(ensemble: Ensemble, epochs: int, checkpoint: Checkpoint, draft: Path, quiet: bool) -> int:
    """Train to the end and return 0, or to a signal and return its number."""

    def pause() -> bool:
        return bool(caught) or time.monotonic() - saved > _SECONDS_PER_SAVE

    ensemble.advance(lambda: True)  # One step, which compiles: Ctrl-C must be able to stop that.
    saved = time.monotonic()
    bar = tqdm(desc="Training", total=epochs, initial=ensemble.epoch, unit=" epochs", disable=quiet)
    with bar, _deferred_signals() as caught:
        while ensemble.epoch < epochs:
            ensemble.advance(pause)
            bar.set_postfix_str(ensemble.summary, refresh=False)
            bar.update(ensemble.epoch - bar.n)
            if pause():
                checkpoint.save(ensemble)
                ensemble.best_model()._save(draft, unfinished=True)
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
