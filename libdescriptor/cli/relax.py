"""`libdescriptor relax`: from a file of structures to one of relaxed structures."""

from __future__ import annotations

import argparse
import contextlib
import functools
import itertools
import os
import sys
from pathlib import Path

from ase.units import GPa
from tqdm import tqdm

from libdescriptor.bindings.fingerprint import digest, form_of
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.calculators.relaxation import chunks_for, goal_of, relax_chunk, threads_of
from libdescriptor.cli import COMMANDS, executors, outputs
from libdescriptor.cli.journal import TextJournal
from libdescriptor.cli.models import add_model_options, model_from
from libdescriptor.cli.relaxed_frames import relabelled, text_of
from libdescriptor.engine.relax import Goal
from libdescriptor.errors import InputError
from libdescriptor.formats.structures import read_frames
from libdescriptor.support.farm import Chunk, farmed
from libdescriptor.support.output import checked_path, output_file, replacing, writing

_CONVERGED, _UNCONVERGED, _FAILED = range(3)
_CONTENTS = """The output is extended XYZ, with the frames in order. Each has its energy, forces and stress,
converged=T or F, relax_steps, and relax_error if it failed. It keeps its labels, and its old energy becomes
input_energy, and so on. Until the end the frames collect in FILE.xyz.resume, so the same command resumes an
interrupted run."""


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    goal = goal_of(options.fmax, options.cell, options.pressure, options.steps)
    output = _checked_output(options)
    calc = model_from(options)
    identity = digest([type(calc).__name__, form_of(calc), dict(calc.named()), repr(goal)])
    target, finished = output_file(output), False
    with writing(output), contextlib.ExitStack() as stack:
        journal = TextJournal(target.with_name(f"{target.name}.resume"), identity)
        stack.callback(lambda: journal.close(finished=finished))
        executor = stack.enter_context(executors.opened(options))
        frames = map(relabelled, read_frames(options.structures, options.format))
        bar = stack.enter_context(tqdm(desc="Relaxing", unit=" frames", disable=options.quiet))
        missing = itertools.dropwhile(lambda atoms: journal.reuse(atoms) and (bar.update() or True), frames)
        chunks = chunks_for(1 if executor else threads_of(calc), missing)
        results = farmed(functools.partial(_relaxed, goal), calc, chunks, executor)
        for chunk, texts in stack.enter_context(contextlib.closing(results)):
            for atoms, (text, error, mark) in zip(chunk.structures, texts, strict=True):
                if mark == _FAILED and journal.marks[mark] < 3:
                    place = f"{options.structures}, frame {journal.marks.total()} (counting from 0)"
                    bar.write(f"libdescriptor relax: {place} failed: {error}", sys.stderr)
                journal.append(atoms, text, mark)
            bar.update(len(texts))
        with replacing(output) as file:
            journal.copy_to(file)
        finished = True
    marks = journal.marks
    if not options.quiet or marks[_CONVERGED] < marks.total():
        resumed = f" ({journal.reused} from an earlier run)" if journal.reused else ""
        pressure = f" at {goal.pressure / GPa:.4g} GPa" if goal.pressure else ""
        print(
            f"Wrote {output}: {marks.total()} frames{resumed}{pressure}, {marks[_CONVERGED]} converged, "
            f"{marks[_UNCONVERGED]} did not, {marks[_FAILED]} failed",
            file=sys.stderr if options.quiet else sys.stdout,
        )
    return int(marks[_FAILED] == marks.total())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("libdescriptor relax", description=COMMANDS["relax"], epilog=_CONTENTS)
    add_model_options(parser)
    parser.add_argument("structures", help="any file that ASE reads")
    parser.add_argument("-o", "--output", required=True, metavar="FILE.xyz")
    parser.add_argument("--fmax", type=float, default=0.01, help="the largest force left, in eV/Å (0.01)")
    parser.add_argument("--cell", action="store_true", help="relax the cell too")
    parser.add_argument(
        "--pressure",
        type=pressure,
        default=0.0,
        help="with --cell: as in 5GPa or --pressure=-1GPa, or a bare number in eV/Å³",
    )
    parser.add_argument("--steps", type=int, default=1000, help="the most for one structure (1000)")
    parser.add_argument("--format", help="ASE's name for the input's format, if its own guess is wrong")
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    executors.add_to(parser)
    return parser


def pressure(text: str) -> float:
    return float(text[:-3]) * GPa if text.lower().endswith("gpa") else float(text)


def _checked_output(options: argparse.Namespace) -> Path:
    output, source = checked_path(options.output), checked_path(options.structures)
    if output.suffix.lower() not in (".xyz", ".extxyz"):
        raise InputError(
            f"the output is extended XYZ, so '{output}' must end in .xyz: `ase convert` makes others"
        )
    if os.path.exists(output) and os.path.exists(source) and output.samefile(source):
        raise InputError(f"the output would overwrite '{source}'")
    outputs.check_replaceable(output, outputs.RELAXED)
    return output


def _relaxed(goal: Goal, calc: ModelCalculator, chunk: Chunk) -> list[tuple[bytes, str, int]]:
    """Each frame's text, its error, and how it ended."""
    found = []
    for atoms in relax_chunk(chunk.structures, calc, goal):
        error = " ".join(atoms.info.get("relax_error", "").split())
        mark = _FAILED if error else _CONVERGED if atoms.info["converged"] else _UNCONVERGED
        found.append((text_of(atoms).encode(), error, mark))
    return found
