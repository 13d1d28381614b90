"""`libdescriptor describe`: from a file of structures to an .npz of descriptor values."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
from collections.abc import Iterator

import numpy as np
from ase import Atoms
from tqdm import tqdm

from libdescriptor.cli import COMMANDS, descriptor_options, executors, outputs
from libdescriptor.cli.journal import Journal
from libdescriptor.cli.npz import Spool, write_npz
from libdescriptor.descriptors.datasets import chunks_of, described
from libdescriptor.errors import InputError
from libdescriptor.formats.structures import read_frames
from libdescriptor.support.farm import Chunk
from libdescriptor.support.output import checked_path, output_file, replacing, writing

FORMAT_VERSION = 1

_CONTENTS = """The output holds values (a row for each atom, all frames joined), offsets (frame i has the
rows from offsets[i] to offsets[i + 1]), numbers (atomic numbers), labels, and descriptor (as JSON).
Until then the values collect in FILE.npz.resume, so the same command resumes an interrupted run."""


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "libdescriptor describe", description=COMMANDS["describe"], epilog=_CONTENTS
    )
    parser.add_argument("structures", help="any file that ASE reads")
    parser.add_argument("-o", "--output", required=True, metavar="FILE.npz")
    parser.add_argument("--format", help="ASE's name for the input's format, if its own guess is wrong")
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    descriptor_options.add_to(parser)
    executors.add_to(parser)
    options = parser.parse_args(arguments)

    output = checked_path(options.output)
    for source in map(checked_path, (options.structures, options.descriptor)):
        if os.path.exists(output) and os.path.exists(source) and output.samefile(source):
            raise InputError(f"the output would overwrite '{source}'")
    outputs.check_replaceable(output, outputs.VALUES)
    total = None

    def frames(action: str) -> Iterator[Atoms]:
        nonlocal total
        read = read_frames(options.structures, options.format)
        with tqdm(desc=action, total=total, unit=" frames", disable=options.quiet) as bar:
            count = 0
            for atoms in read:
                yield atoms
                count += 1
                bar.update()
        total = count

    def unfinished(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            offsets.extend(numbers.rows + np.cumsum([len(atoms) for atoms in chunk.structures]))
            numbers.extend(np.concatenate([atoms.numbers for atoms in chunk.structures]))
            if not values.reuse(chunk):
                yield chunk

    target, finished = output_file(output), False
    with writing(output), contextlib.ExitStack() as stack:
        values = Journal(target.with_name(f"{target.name}.resume"))
        stack.callback(lambda: values.close(finished=finished))
        numbers = stack.enter_context(contextlib.closing(Spool(target.parent, np.int64)))
        offsets = stack.enter_context(contextlib.closing(Spool(target.parent, np.int64)))
        offsets.extend([0])
        executor = stack.enter_context(executors.opened(options))
        descriptor = descriptor_options.build(options, lambda: frames("Finding the species"))
        values.start(descriptor)
        stream = stack.enter_context(contextlib.closing(frames("Describing")))  # type: ignore[type-var]
        chunks = unfinished(chunks_of(stream, descriptor.width))
        results = described(descriptor, chunks, executor, f"{options.structures}, frame")
        for chunk, rows in stack.enter_context(contextlib.closing(results)):
            values.append(chunk, rows)
        about = {"labels": descriptor.labels, "descriptor": json.dumps(descriptor.to_dict())}
        with replacing(output) as file:
            write_npz(
                file,
                {
                    "values": values,
                    "offsets": offsets,
                    "numbers": numbers,
                    "version": FORMAT_VERSION,
                    **about,
                },
            )
        finished = True
    if not options.quiet:
        resumed = f" ({values.reused} from an earlier run)" if values.reused else ""
        counts = f"{offsets.rows - 1} frames{resumed}, {values.rows} atoms, {descriptor.width} columns"
        print(f"Wrote {output}: {counts}")
    return 0
