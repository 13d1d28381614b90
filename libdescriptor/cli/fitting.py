"""What a new fit and fine-tuning share: their files, their settings, and a run that can be resumed."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from libdescriptor.cli import outputs
from libdescriptor.errors import InputError
from libdescriptor.formats import model_file
from libdescriptor.support.output import check_writable, checked_path
from libdescriptor.training import report
from libdescriptor.training.checkpoint import Checkpoint, Fit
from libdescriptor.training.frames import Frame
from libdescriptor.training.loss import Weights
from libdescriptor.training.training import Settings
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


class Files(NamedTuple):
    output: Path
    checkpoint: Path
    spare: Path  # For the unfinished model, while the output holds an earlier one.


def checked_plot(options: argparse.Namespace, files: Files | None, stem: str, *inputs: Any) -> Path | None:
    """The plot's path. Outputs are refused now if they would fail later, or overwrite what the fit reads."""
    plot = None if options.plot is None else checked_path(options.plot)
    if files is not None:
        plot = plot or files.output.with_name(f"{stem}.parity.png")
        if outputs.kind_of(files.checkpoint):  # A damaged one is of no kind, and --restart discards it.
            outputs.check_replaceable(files.checkpoint, model_file.CHECKPOINT)
    if options.resume and not (files and files.checkpoint.exists()):
        cause = f": {files.checkpoint} doesn't exist" if files else " without an output"
        raise InputError(f"there is nothing to resume{cause}")
    names = (*options.structures, *(options.test or ()), *inputs)
    taken = [checked_path(name) for name in names if isinstance(name, str | os.PathLike)]
    for path in filter(None, (*(files or ()), plot)):
        for other in taken:
            is_same = os.path.exists(path) and os.path.exists(other) and path.samefile(other)
            if is_same or os.path.realpath(path) == os.path.realpath(other):
                raise InputError(f"the output would overwrite '{other}'")
        taken.append(path)
    if plot is not None:
        report.plot_format(plot)
        check_writable(plot)
    if files is not None:
        check_writable(files.checkpoint)
    return plot


def settings(options: argparse.Namespace, frames: Sequence[Frame]) -> Settings:
    weights = Weights(options.energy_weight, options.force_weight, options.stress_weight)
    present = [any(getattr(frame, name) is not None for frame in frames) for name in Weights._fields]
    if not np.dot(weights, present):
        raise InputError("there is nothing to fit: every quantity in the data has the weight 0")
    atoms = sum(len(frame.atoms) for frame in frames)
    epochs = options.epochs or int(np.clip(_ATOM_VISITS / atoms, _FEWEST_EPOCHS, _MOST_EPOCHS))
    return Settings(epochs, options.batch_atoms, options.learning_rate, weights, options.seed)


def check_units(options: argparse.Namespace, settings: Settings, *sets: Sequence[Frame]) -> None:
    weighted = [name for name, weight in settings.weights._asdict().items() if weight]
    for frames in () if options.trust_units else sets:
        check_sources(frames, weighted)


def plot_and_tell(
    files: Files | None,
    plot: Path | None,
    comparisons: dict[str, report.Comparison],
    say: Callable[[str], None],
) -> None:
    if plot is not None:
        report.plot(plot, comparisons)
    if written := [str(path) for path in (files and files.output, plot) if path]:
        say(f"Wrote {' and '.join(written)}")


def run_resumably(
    fit: Fit,
    epochs: int,
    checkpoint: Checkpoint,
    output: Path,
    draft: Path,
    write: Callable[[Path], None],
    options: argparse.Namespace,
) -> None:
    """Now and then, and on a signal, the checkpoint is saved, and `write` puts the best model in `draft`."""

    def save() -> None:
        checkpoint.save(fit)
        write(draft)

    if checkpoint.path.exists() and not options.restart:
        checkpoint.restore(fit)
        if not options.quiet:
            print(f"Resuming from {checkpoint.path}, after {fit.epoch} epochs", flush=True)
    if number := run(fit, epochs, save, options.quiet):
        kept = f", and {output} is unchanged" if draft != output and os.path.exists(output) else ""
        raise Interrupted(f"{draft} holds the best model so far{kept}.", number)


def run(fit: Fit, epochs: int, save: Callable[[], None] | None, quiet: bool) -> int:
    """Train to the end and return 0, or to a signal and return its number. With no `save`, signals act."""

    def pause() -> bool:
        return bool(caught) or time.monotonic() - saved > _SECONDS_PER_SAVE

    fit.advance(lambda: True)  # One step, which compiles: Ctrl-C must be able to stop that.
    saved = time.monotonic()
    bar = tqdm(desc="Training", total=epochs, initial=fit.epoch, unit=" epochs", disable=quiet)
    with bar, _deferred_signals() if save else contextlib.nullcontext(list[int]()) as caught:
        while fit.epoch < epochs:
            fit.advance(pause)
            bar.set_postfix_str(fit.summary, refresh=False)
            bar.update(fit.epoch - bar.n)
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
