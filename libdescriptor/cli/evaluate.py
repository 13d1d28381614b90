"""`libdescriptor evaluate`: any potential's errors on labelled structures."""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path

from libdescriptor.cli import COMMANDS, train_data
from libdescriptor.cli.models import add_model_options, model_from
from libdescriptor.errors import InputError
from libdescriptor.support.output import check_writable, checked_path
from libdescriptor.training import report
from libdescriptor.training.evaluation import evaluate

_STRUCTURES = re.compile(r".*\.(xyz|extxyz|traj|db)(\.(gz|bz2|xz))?", re.IGNORECASE)
_CONTENTS = """The table has a row for each config_type, or else for each file. If the model has another zero
of energy than the labels, a further column gives the error after the best shift of each element's energy."""


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    # Both the model and the data may be several files.
    while len(options.files) > 1 and _STRUCTURES.fullmatch(options.files[-1]):
        options.structures.insert(0, options.files.pop())
    plot = _plot(options)
    calc = model_from(options)
    if options.threads is not None:
        calc.threads = options.threads
    frames, _ = train_data.read(options, (lambda text: None) if options.quiet else print, train_data.asker())
    groups, whole, shifts = evaluate(calc, frames)
    print(report.table(groups | {"All frames": whole}))
    if shifts:
        added = ", ".join(f"{symbol} {shift:+.4f}" for symbol, shift in shifts.items())
        print(
            "The model seems to have another zero of energy than the labels. The shifted energy adds, in eV "
            f"an atom and fitted to these frames: {added}"
        )
    if plot is not None:
        report.plot(plot, groups if 0 < len(groups) <= len(report.COLOURS) else {"All frames": whole})
        if not options.quiet:
            print(f"Wrote {plot}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("libdescriptor evaluate", None, COMMANDS["evaluate"], _CONTENTS)
    add_model_options(parser)
    add = parser.add_argument
    add("structures", nargs=1, help="any file that ASE reads, or several that end in .xyz, .traj or .db")
    add("--plot", metavar="FILE", help="the parity plot, or 'none' (default: MODEL.STRUCTURES.png, here)")
    train_data.add_options(parser)
    add("--threads", type=int, help="default: all that this process may use")
    add("-q", "--quiet", action="store_true", help="print the errors only")
    parser.set_defaults(test=None)
    return parser


def _plot(options: argparse.Namespace) -> Path | None:
    if options.plot == "none":
        return None
    model, data = (checked_path(names[0]).absolute().stem for names in (options.files, options.structures))
    plot = checked_path(f"{model}.{data}.png" if options.plot is None else options.plot)
    report.plot_format(plot)
    check_writable(plot)
    for name in (*options.files, *options.structures):
        if os.path.exists(plot) and os.path.exists(name) and plot.samefile(name):
            raise InputError(f"the plot would overwrite '{name}'")
    return plot
