"""The command-line options that choose where work is done."""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor

from libdescriptor.errors import InputError, MissingDependencyError
from libdescriptor.support.farm import ExecutorError, checked_executor

_MOST_WORKERS = 4096


def add_to(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("other processes and machines")
    group.add_argument(
        "--scheduler", metavar="ADDRESS", help="a Dask scheduler's address, or its scheduler file"
    )
    group.add_argument(
        "--workers", type=int, metavar="N", help="this many local processes, or workers of --executor"
    )
    group.add_argument(
        "--executor",
        metavar="MODULE:NAME",
        help="what makes a concurrent.futures executor, such as mpi4py.futures:MPIPoolExecutor",
    )


@contextlib.contextmanager
def opened(options: argparse.Namespace) -> Iterator[Executor | None]:
    """The executor that the options ask for, if any."""
    if options.scheduler is not None:
        if options.workers is not None or options.executor is not None:
            raise InputError(
                "--scheduler goes with neither --workers nor --executor: its cluster has the workers"
            )
        with _dask(options.scheduler) as executor:
            yield executor
    elif options.workers is not None and not 1 <= options.workers <= _MOST_WORKERS:
        raise InputError(f"--workers must be from 1 to {_MOST_WORKERS}, not {options.workers}")
    elif options.executor is not None:
        with _named(options.executor, options.workers) as executor:
            yield executor
    elif options.workers is not None:
        with _processes(options.workers) as executor:
            yield executor
    else:
        yield None


@contextlib.contextmanager
def _processes(count: int) -> Iterator[Executor]:
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _follow_parent) as pool:
        try:
            yield pool
        except BaseException:
            # A pool waits for the work that it has begun, and a relaxation may take hours.
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _named(name: str, workers: int | None) -> Executor:
    try:
        made = pkgutil.resolve_name(name)(**({} if workers is None else {"max_workers": workers}))
    except Exception as error:
        raise InputError(f"--executor {name}: {type(error).__name__}: {error}") from error
    return checked_executor(made)


@contextlib.contextmanager
def _dask(scheduler: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise MissingDependencyError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    # Given nothing, Dask would start a cluster of its own. Given a missing file, it would wait for ever.
    is_file = os.path.isfile(scheduler)
    if not is_file and ":" not in scheduler:
        raise InputError(
            f"--scheduler {scheduler!r} is neither a file nor an address such as tcp://node1:8786"
        )
    try:
        client = Client(**{"scheduler_file" if is_file else "address": scheduler}, set_as_default=False)
    except Exception as error:
        cause = str(error) or ("this is not a scheduler file" if is_file else type(error).__name__)
        raise ExecutorError(f"cannot reach the Dask scheduler '{scheduler}': {cause}") from error
    with client:
        if not client.nthreads():
            print("The scheduler has no workers yet: waiting for one", file=sys.stderr)
        yield checked_executor(client)
