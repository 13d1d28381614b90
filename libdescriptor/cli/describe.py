"""`libdescriptor describe`: from a file of structures to an .npz of descriptor values."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase import Atoms
from tqdm import tqdm

from libdescriptor._frames import read_frames
from libdescriptor._neighbors import Floats
from libdescriptor._output import checked_path, replacing
from libdescriptor.cli import COMMANDS, descriptor_options
from libdescriptor.cli.npz import Spool, write_npz
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.errors import InputError, KernelError

FORMAT_VERSION = 1

# A chunk ends at this many atoms, values or frames: enough to fill lanes and threads, in little memory.
_CHUNK_ATOMS, _CHUNK_VALUES, _CHUNK_FRAMES = 8192, 1 << 21, 1024

_CONTENTS = """The output holds values (a row for each atom, all frames joined), offsets (frame i has the
rows from offsets[i] to offsets[i + 1]), numbers (atomic numbers), labels, and descriptor (as JSON)."""


class Chunk(NamedTuple):
    first: int  # The number of its first frame.
    structures: list[Atoms]


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "libdescriptor describe", description=COMMANDS["describe"], epilog=_CONTENTS
    )
    parser.add_argument("structures", help="any file that ASE reads")
    parser.add_argument("-o", "--output", required=True, metavar="FILE.npz")
    parser.add_argument("--format", help="ASE's name for the input's format, if its own guess is wrong")
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    descriptor_options.add_to(parser)
    options = parser.parse_args(arguments)

    output = checked_path(options.output)
    for source in map(checked_path, (options.structures, options.descriptor)):
        if os.path.exists(output) and os.path.exists(source) and output.samefile(source):
            raise InputError(f"the output would overwrite '{source}'")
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

    with replacing(output) as file, contextlib.ExitStack() as stack:
        descriptor = descriptor_options.build(options, lambda: frames("Finding the species"))
        folder = Path(file.name).parent
        values = stack.enter_context(contextlib.closing(Spool(folder, np.float64, descriptor.width)))
        numbers = stack.enter_context(contextlib.closing(Spool(folder, np.int64)))
        offsets = stack.enter_context(contextlib.closing(Spool(folder, np.int64)))
        offsets.extend([0])
        stream = stack.enter_context(contextlib.closing(frames("Describing")))  # type: ignore[type-var]
        for chunk, rows in _described(descriptor, _chunks(stream, descriptor.width), options.structures):
            offsets.extend(values.rows + np.cumsum([len(atoms) for atoms in chunk.structures]))
            numbers.extend(np.concatenate([atoms.numbers for atoms in chunk.structures]))
            values.extend(rows)
        about = {"labels": descriptor.labels, "descriptor": json.dumps(descriptor.to_dict())}
        write_npz(
            file,
            {"values": values, "offsets": offsets, "numbers": numbers, "version": FORMAT_VERSION, **about},
        )
    if not options.quiet:
        print(f"Wrote {output}: {offsets.rows - 1} frames, {values.rows} atoms, {descriptor.width} columns")
    return 0


def _chunks(frames: Iterable[Atoms], width: int) -> Iterator[Chunk]:
    chunk, atoms = Chunk(0, []), 0
    for number, frame in enumerate(frames):
        chunk.structures.append(frame)
        atoms += len(frame)
        if atoms >= min(_CHUNK_ATOMS, _CHUNK_VALUES // width) or len(chunk.structures) == _CHUNK_FRAMES:
            yield chunk
            chunk, atoms = Chunk(number + 1, []), 0
    if chunk.structures:
        yield chunk


def _described(
    descriptor: DescriptorBase, chunks: Iterable[Chunk], path: str
) -> Iterator[tuple[Chunk, Floats]]:
    """Each chunk with its values, in order."""
    for chunk in chunks:
        yield chunk, describe_chunk(descriptor, chunk, path)


def describe_chunk(descriptor: DescriptorBase, chunk: Chunk, path: str) -> Floats:
    """The joined values of a chunk. Its arguments and its result can be pickled."""
    try:
        return descriptor._values(chunk.structures)
    except (InputError, KernelError):
        for number, atoms in enumerate(chunk.structures, chunk.first):
            try:
                descriptor.compute(atoms)
            except (InputError, KernelError) as error:
                raise InputError(f"{path}, frame {number} (counting from 0): {error}") from None
        raise
