"""A descriptor's values on many structures: in chunks, perhaps computed elsewhere, returned in order."""

from __future__ import annotations

import functools
import itertools
import math
import pickle
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from typing import NamedTuple, Protocol

from ase import Atoms

from libdescriptor import __version__
from libdescriptor.descriptors.arguments import Batch
from libdescriptor.errors import Error, InputError, KernelError
from libdescriptor.support.arrays import Floats

# A chunk ends at this many atoms, values or frames: enough to fill lanes and threads, in little memory.
_CHUNK_ATOMS, _CHUNK_VALUES, _CHUNK_FRAMES = 8192, 1 << 21, 1024
_IN_FLIGHT = 128  # Chunks. One reader can't feed more workers, and their results take at most 2 GiB.


class ExecutorError(Error, RuntimeError):
    """An executor or a cluster that failed, through no fault of the structures."""


class Describer(Protocol):
    """What is needed of a descriptor. It can be pickled too."""

    @property
    def width(self) -> int: ...

    def _values(self, structures: Sequence[Atoms]) -> Floats: ...

    def compute(self, atoms: Atoms) -> Floats: ...


class Chunk(NamedTuple):
    first: int  # The number of its first structure.
    structures: list[Atoms]


def chunks_of(structures: Iterable[Atoms], width: int, most_atoms: float = math.inf) -> Iterator[Chunk]:
    limit = min(most_atoms, _CHUNK_ATOMS, _CHUNK_VALUES // width)
    chunk, atoms = Chunk(0, []), 0
    for number, structure in enumerate(structures):
        chunk.structures.append(structure)
        atoms += len(structure)
        if atoms >= limit or len(chunk.structures) == _CHUNK_FRAMES:
            yield chunk
            chunk, atoms = Chunk(number + 1, []), 0
    if chunk.structures:
        yield chunk


def described(
    descriptor: Describer, chunks: Iterable[Chunk], executor: Executor | None, label: str
) -> Generator[tuple[Chunk, Floats], None, None]:
    """Each chunk with its joined values, in order. Errors call a structure by `label` and its number."""
    if executor is None:
        for chunk in chunks:
            yield chunk, _values(descriptor, chunk, label)
        return

    pickled = pickle.dumps(descriptor)
    pending: deque[tuple[Chunk, Future[Floats]]] = deque()
    warned = False
    try:
        for upcoming in itertools.chain(chunks, [None]):
            if upcoming is not None:
                pending.append((upcoming, _submit(executor, pickled, upcoming, label)))
            while pending and (upcoming is None or len(pending) >= _IN_FLIGHT or pending[0][1].done()):
                chunk, future = pending.popleft()
                values = _result(future)
                if values is None and not warned:
                    warnings.warn("a worker died, so this process takes over what is lost", stacklevel=2)
                    warned = True
                yield chunk, _values(descriptor, chunk, label) if values is None else values
    finally:
        for _, future in pending:
            future.cancel()


def spread(descriptor: Describer, structures: list[Atoms], executor: object) -> list[Floats]:
    """Each structure's values, from enough chunks to keep many workers busy."""
    chunks = chunks_of(structures, descriptor.width, max(sum(map(len, structures)) // _IN_FLIGHT, 64))
    results = described(descriptor, chunks, checked_executor(executor), "structure")
    # Dask's arrays may be read-only views of its messages.
    return [part for chunk, values in results for part in Batch(chunk.structures).split(values.copy())]


def checked_executor(executor: object) -> Executor:
    """A Dask client is taken too. Its own `submit` gives futures of another kind."""
    if hasattr(executor, "get_executor") and not isinstance(executor, type):
        return executor.get_executor(pure=False)
    if not isinstance(executor, Executor):
        raise InputError(f"expected a concurrent.futures executor or a Dask client, not {executor!r:.80}")
    return executor


def _submit(executor: Executor, pickled: bytes, chunk: Chunk, label: str) -> Future[Floats]:
    # Copies without their calculators, which may be large, or impossible to pickle.
    bare = [Atoms(numbers=a.numbers, positions=a.positions, cell=a.cell, pbc=a.pbc) for a in chunk.structures]
    try:
        return executor.submit(_work, _Task(__version__, pickled, Chunk(chunk.first, bare), label))
    except Exception as error:
        failed: Future[Floats] = Future()
        failed.set_exception(error)
        return failed


def _result(future: Future[Floats]) -> Floats | None:
    """None if the executor has given up on this task because workers died."""
    try:
        return future.result()
    except Error:
        raise
    except Exception as error:
        if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
            return None
        cause = f"{type(error).__name__}: {error!s:.500}"
        if isinstance(error, CancelledError):
            cause = "it dropped its work, as when it is shut down or its scheduler is lost"
        raise ExecutorError(f"the executor failed: {cause}") from error


class _Task:
    """Not a tuple, whose items Dask would search one by one for its own keys."""

    def __init__(self, version: str, pickled: bytes, chunk: Chunk, label: str) -> None:
        self.version, self.pickled, self.chunk, self.label = version, pickled, chunk, label


def _work(task: _Task) -> Floats:
    if task.version != __version__:
        raise ExecutorError(f"a worker has libdescriptor {__version__}, but the caller has {task.version}")
    return _values(_unpickled(task.pickled), task.chunk, task.label)


@functools.lru_cache(maxsize=4)
def _unpickled(pickled: bytes) -> Describer:
    descriptor = pickle.loads(pickled)
    descriptor.threads = descriptor.threads or 1  # The other cores belong to the other workers.
    return descriptor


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
