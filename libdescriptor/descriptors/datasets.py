"""A descriptor's values on many structures: in chunks, perhaps computed elsewhere, returned in order."""

from __future__ import annotations

import functools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Protocol

from ase import Atoms

from libdescriptor.descriptors.arguments import Batch
from libdescriptor.errors import InputError, KernelError
from libdescriptor.support.arrays import Floats
from libdescriptor.support.farm import IN_FLIGHT, Chunk, checked_executor, farmed

# A chunk ends at this many atoms, values or frames: enough to fill lanes and threads, in little memory.
_CHUNK_ATOMS, _CHUNK_VALUES, _CHUNK_FRAMES = 8192, 1 << 21, 1024


class Describer(Protocol):
    """What is needed of a descriptor. It can be pickled too."""

    @property
    def width(self) -> int: ...

    def _values(self, structures: Sequence[Atoms]) -> Floats: ...

    def compute(self, atoms: Atoms) -> Floats: ...


def chunks_of(
    structures: Iterable[Atoms], width: int, most_atoms: float = math.inf, scale: int = 1
) -> Iterator[Chunk]:
    limit = min(most_atoms, scale * _CHUNK_ATOMS, _CHUNK_VALUES // width)
    chunk, atoms = Chunk(0, []), 0
    for number, structure in enumerate(structures):
        chunk.structures.append(structure)
        atoms += len(structure)
        if atoms >= limit or len(chunk.structures) == scale * _CHUNK_FRAMES:
            yield chunk
            chunk, atoms = Chunk(number + 1, []), 0
    if chunk.structures:
        yield chunk


def described(
    descriptor: Describer, chunks: Iterable[Chunk], executor: Executor | None, label: str
) -> Generator[tuple[Chunk, Floats], None, None]:
    """Each chunk with its joined values, in order. Errors call a structure by `label` and its number."""
    sent = chunks if executor is None else map(_bare, chunks)
    return farmed(functools.partial(_labelled, label), descriptor, sent, executor)


def spread(descriptor: Describer, structures: list[Atoms], executor: object) -> list[Floats]:
    """Each structure's values, from enough chunks to keep many workers busy."""
    chunks = chunks_of(structures, descriptor.width, max(sum(map(len, structures)) // IN_FLIGHT, 64))
    results = described(descriptor, chunks, checked_executor(executor), "structure")
    # Dask's arrays may be read-only views of its messages.
    return [part for chunk, values in results for part in Batch(chunk.structures).split(values.copy())]


def _labelled(label: str, descriptor: Describer, chunk: Chunk) -> Floats:
    return _values(descriptor, chunk, label)


def _bare(chunk: Chunk) -> Chunk:
    """Copies without their calculators, which may be large, or impossible to pickle."""
    copies = [
        Atoms(numbers=a.numbers, positions=a.positions, cell=a.cell, pbc=a.pbc) for a in chunk.structures
    ]
    return Chunk(chunk.first, copies)


def _values(descriptor: Describer, chunk: Chunk, label: str) -> Floats:
    try:
        return descriptor._values(chunk.structures)
    except (InputError, KernelError):
        for number, atoms in enumerate(chunk.structures, chunk.first):
            try:
                descriptor.compute(atoms)
            except (InputError, KernelError) as error:
                raise error.at(f"{label} {number} (counting from 0)") from None
        raise
