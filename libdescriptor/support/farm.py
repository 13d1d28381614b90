"""Work on chunks of structures, done here or by an executor's workers, and returned in order."""

from __future__ import annotations

import functools
import itertools
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from libdescriptor import __version__
from libdescriptor.errors import Error, InputError

if TYPE_CHECKING:
    from ase import Atoms

T = TypeVar("T")

IN_FLIGHT = 128  # Chunks. One reader can't feed more workers, and their results take at most 2 GiB.


class ExecutorError(Error, RuntimeError):
    """An executor or a cluster that failed, through no fault of the structures."""


class Chunk(NamedTuple):
    first: int  # The number of its first structure.
    structures: list[Atoms]


def farmed(
    work: Callable[[Any, Chunk], T], model: Any, chunks: Iterable[Chunk], executor: Executor | None
) -> Generator[tuple[Chunk, T], None, None]:
    """Each chunk with `work(model, chunk)`. All three can be pickled, and the model has `threads`."""
    if executor is None:
        for chunk in chunks:
            yield chunk, work(model, chunk)
        return

    pickled = pickle.dumps(model)
    pending: deque[tuple[Chunk, Future[T]]] = deque()
    warned = False
    try:
        for upcoming in itertools.chain(chunks, [None]):
            if upcoming is not None:
                pending.append((upcoming, _submit(executor, pickled, upcoming, work)))
            while pending and (upcoming is None or len(pending) >= IN_FLIGHT or pending[0][1].done()):
                chunk, future = pending.popleft()
                result = _result(future)
                if result is None and not warned:
                    warnings.warn("a worker died, so this process takes over what is lost", stacklevel=2)
                    warned = True
                yield chunk, work(model, chunk) if result is None else result
    finally:
        for _, future in pending:
            future.cancel()


def checked_executor(executor: object) -> Executor:
    """A Dask client is taken too. Its own `submit` gives futures of another kind."""
    if hasattr(executor, "get_executor") and not isinstance(executor, type):
        return executor.get_executor(pure=False)
    if not isinstance(executor, Executor):
        raise InputError(f"expected a concurrent.futures executor or a Dask client, not {executor!r:.80}")
    return executor


def _submit(executor: Executor, pickled: bytes, chunk: Chunk, work: Callable[[Any, Chunk], T]) -> Future[T]:
    try:
        return executor.submit(_work, _Task(__version__, pickled, chunk, work))
    except Exception as error:
        failed: Future[T] = Future()
        failed.set_exception(error)
        return failed


def _result(future: Future[T]) -> T | None:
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

    def __init__(self, version: str, pickled: bytes, chunk: Chunk, work: Callable[[Any, Chunk], Any]) -> None:
        self.version, self.pickled, self.chunk, self.work = version, pickled, chunk, work


def _work(task: _Task) -> Any:
    if task.version != __version__:
        raise ExecutorError(f"a worker has libdescriptor {__version__}, but the caller has {task.version}")
    return task.work(_unpickled(task.pickled), task.chunk)


@functools.lru_cache(maxsize=4)
def _unpickled(pickled: bytes) -> Any:
    model = pickle.loads(pickled)
    model.threads = model.threads or 1  # The other cores belong to the other workers.
    return model
