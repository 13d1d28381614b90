"""`libdescriptor train --init`: going on from a learned model, and writing its format."""

from __future__ import annotations

import argparse
import contextlib
import copy
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.calculators.loading import STYLES
from libdescriptor.calculators.n2p2 import N2P2
from libdescriptor.calculators.neural import NeuralPotential
from libdescriptor.cli import fitting, models, outputs, train_data, train_options
from libdescriptor.errors import Error, InputError
from libdescriptor.formats import detect
from libdescriptor.support.memory import room_for
from libdescriptor.support.output import OutputError, check_writable, checked_path
from libdescriptor.training import memory, report
from libdescriptor.training.calibration import calibrated
from libdescriptor.training.checkpoint import Checkpoint
from libdescriptor.training.names import Ask
from libdescriptor.training.training import held_out
from libdescriptor.training.tunable import check_tunable
from libdescriptor.training.tuning import Tuning

_OF_NEW_MODELS = (
    "hidden members batch_atoms learning_rate "
    "descriptor cutoff resolve_species twojmax n_max l_max k_max embedding sigma q e0"
)
_N2P2_FILES = ("input.nn", "scaling.data", "weights.*.data")


def run(options: argparse.Namespace, ask: Ask | None, say: Callable[[str], None]) -> fitting.Outcome:
    calc = _start(options)
    files, plot = _outputs(options, calc)
    frames, test = train_data.read(options, say, ask)
    for frame in (*frames, *test):
        if absent := sorted(set(frame.atoms.symbols) - set(calc.species)):
            raise InputError(
                f"{frame.origin} holds {', '.join(absent)}, but the model only {', '.join(calc.species)}"
            )
    fitted, validation = held_out(frames, options.validation, options.seed)
    settings = fitting.settings(options, fitted)
    fitting.check_units(options, settings, frames, test)
    parts = {name: x for name, x in (("Training", fitted), ("Validation", validation), ("Test", test)) if x}

    say(f"Going on from the {type(calc).__name__}. Compiling takes a moment on first use.")
    size = memory.estimate_of_tuning(calc.to_model(), [*frames, *test])
    with room_for(size.total, "this fit", size.advice), threadpool_limits(1, "blas"):
        say(f"Memory: about {size.total / 2**30:.1f} GiB")
        tuning, last = Tuning(calc, fitted, validation, settings), list(parts)[-1]
        before = {f"{last}, at the start": report.compare(tuning.best_model().to_model(), parts[last])}
        if files is None:
            fitting.run(tuning, settings.epochs, None, options.quiet)
        else:
            identity = {name: getattr(settings, name) for name in ("weights", "seed")}
            identity |= {"validation": options.validation, "starting model": _digest(calc)}
            checkpoint = Checkpoint(files.checkpoint, frames, identity)

            def write(path: Path) -> None:
                _write(tuning.best_model(), path)

            # Other programs' formats can't mark a model as unfinished, so it never gets the output's name.
            fitting.run_resumably(
                tuning, settings.epochs, checkpoint, files.output, files.spare, write, options
            )

    model, doubts = tuning.best_model(), list(tuning.doubts())
    if isinstance(calc, NeuralPotential):
        model = calibrated(model, frames, calc)
    if files is not None:
        is_kept = tuning.has_failed and os.path.exists(files.output)
        if not is_kept:
            _write(model, files.output)
        _remove(files.spare)
        files.checkpoint.unlink(missing_ok=True)
        if is_kept:
            raise InputError(
                f"no step made the model better on the held-out frames, so {files.output} is unchanged"
            )
    comparisons = {name: report.compare(model.to_model(), part) for name, part in parts.items()}
    say(report.table(before | comparisons))
    fitting.plot_and_tell(files, plot, comparisons, say)
    doubts += report.doubts(model.to_model(), tuning.frames, comparisons["Training"])
    return fitting.Outcome(model, before | comparisons, doubts)


def _start(options: argparse.Namespace) -> ModelCalculator:
    parser = train_options.parser()
    for name in _OF_NEW_MODELS.split():
        if getattr(options, name) != parser.get_default(name):
            raise InputError(f"--{name.replace('_', '-')} is for a new model, and doesn't apply with --init")
    given = {
        "elements": options.species,
        "length_unit": options.length_unit,
        "energy_unit": options.energy_unit,
    }
    if isinstance(options.init, ModelCalculator):  # From Python.
        if any(x is not None for x in given.values()):
            raise InputError("species and units say how to read a file, but --init is a calculator")
        calc = copy.deepcopy(options.init)
    elif "=" in "".join(options.species or ()):
        raise InputError("in tuning, no element can stand for another: the file would name the wrong one")
    else:
        calc = models.model_from(
            argparse.Namespace(files=[options.init], style=None, parameters=[], cutoff=None, **given)
        )
    check_tunable(calc)
    calc.set({name: x for name in ("threads", "max_neighbors") if (x := getattr(options, name)) is not None})
    return calc


def _outputs(options: argparse.Namespace, calc: ModelCalculator) -> tuple[fitting.Files | None, Path | None]:
    """The model's files and the plot, refused now if they would fail later."""
    if options.output is None:
        return None, fitting.checked_plot(options, None, "", options.init)
    output, is_folder = Path(os.path.abspath(checked_path(options.output))), isinstance(calc, N2P2)
    if not output.name or (is_folder and output.suffix == ".nn"):
        raise InputError(
            f"the output must name {'a new folder' if is_folder else 'a file'}, not '{options.output}'"
        )
    if checked_path(options.output).name == output.name:  # As the user spelt it, unless that is ".".
        output = checked_path(options.output)
    stem, suffix = (output.name, "") if is_folder else (output.stem, output.suffix)
    whole = output.name.removesuffix(".npz")
    files = fitting.Files(
        output, output.with_name(f"{whole}.checkpoint.npz"), output.with_name(f"{stem}.unfinished{suffix}")
    )
    inputs = [options.init]
    if is_folder and not isinstance(options.init, ModelCalculator) and checked_path(options.init).is_file():
        inputs.append(checked_path(options.init).parent)
    plot = fitting.checked_plot(options, files, stem, *inputs)
    for path in (output, files.spare):
        if not (is_folder and path.is_dir()):
            check_writable(path)

    with tempfile.TemporaryDirectory() as folder:  # A writer may refuse a name.
        try:
            _write(calc, sample := Path(folder, output.name))
        except Error as error:
            raise type(error)(str(error).replace(str(sample), str(output))) from None
        if not _is_replaceable(output, sample):
            raise OutputError(
                f"'{output}' exists, and is not a model of this kind, so it is left as it is: choose another "
                "output, or remove it"
            )
        if os.path.exists(files.spare) and not (
            files.checkpoint.exists() and _is_replaceable(files.spare, sample)
        ):
            raise InputError(f"'{files.spare}' is in the way of this run's unfinished model: move it")
    return files, plot


def _is_replaceable(path: Path, sample: Path) -> bool:
    """It may be absent, or empty, or of the sample's kind."""
    if not os.path.exists(path):
        return True
    if path.is_dir() != sample.is_dir():
        return False
    if not (any(path.iterdir()) if path.is_dir() else path.stat().st_size):
        return True
    if path.is_dir():
        return (path / _N2P2_FILES[0]).is_file()
    try:
        return (
            outputs.kind_of(path) == outputs.kind_of(sample)
            and len({detect.style_of(x, STYLES) for x in (path, sample)}) == 1
        )
    except Error:
        return False


def _write(calc: Any, path: Path) -> None:
    (calc.save if isinstance(calc, NeuralPotential) else calc.write)(path)


def _remove(path: Path) -> None:
    if not path.is_dir():
        return path.unlink(missing_ok=True)
    for file in [file for pattern in _N2P2_FILES for file in path.glob(pattern)]:
        file.unlink()
    with contextlib.suppress(OSError):  # The user has put more into it.
        path.rmdir()


def _digest(calc: ModelCalculator) -> str:
    return hashlib.sha256(" ".join(calc.species).encode() + calc.to_model().parameters.tobytes()).hexdigest()
