import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from libdescriptor.engine import _runtime
from libdescriptor.engine.tracker import Tracker

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def forces(tracker, atoms):
    results = tracker.calculate(atoms.positions, atoms.numbers, atoms.cell.array, atoms.pbc)[1]
    return results and results["forces"]


def passes_in_a_fork(check):
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


def test_the_default_follows_omp_num_threads_and_affinity(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cpus = _runtime.default_threads()
    for text, expected in [("1", 1), ("1,4", 1), ("9999", cpus), ("", cpus), ("many", cpus), ("-2", cpus)]:
        monkeypatch.setenv("OMP_NUM_THREADS", text)
        assert _runtime.default_threads() == expected

    def pinned():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        assert _runtime.default_threads() == 1

    assert not hasattr(os, "sched_setaffinity") or passes_in_a_fork(pinned)


def test_python_threads_share_one_tracker_and_one_list(embedding, alloy):
    kernel = embedding(threads=2)
    structures = [alloy(4 + seed % 2, seed=seed) for seed in range(24)]
    tracker, shared = Tracker(kernel), kernel.neighbors_of(structures[:3])
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda atoms: (forces(tracker, atoms), kernel.forces(shared).forces), structures))
    for atoms, (own, common) in zip(structures, got, strict=True):
        assert_allclose(own, forces(Tracker(kernel), atoms), atol=1e-11)
        assert_array_equal(common, got[0][1])


def test_fork_while_another_thread_computes(embedding, alloy):
    kernel, atoms = embedding(threads=2), alloy(5)
    tracker, neighbors = Tracker(kernel), kernel.neighbors_of([atoms])
    expected = kernel.forces(neighbors).forces
    fast = kernel.parameters

    def check():
        kernel.set_parameters(fast)
        assert_allclose(forces(tracker, atoms), expected, atol=1e-11)
        assert_array_equal(kernel.forces(neighbors).forces, expected)

    kernel.set_parameters([0.01, 0, -1, 0.003, 3.77])
    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(forces, tracker, atoms), pool.submit(kernel.forces, neighbors)]
        time.sleep(0.05)
        assert passes_in_a_fork(check)
    assert_array_equal(running[1].result().forces, expected)
    assert passes_in_a_fork(lambda: (tracker.reset(), check()))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("operation", ["forces", "hessian"])
def test_ctrl_c_stops_a_long_call(embedding, alloy, threads, operation):
    slow = embedding(1, threads=threads, seconds=0.02)
    neighbors = slow.neighbors_of([alloy(10)])  # Over a minute of sleep.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.monotonic()
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            getattr(slow, operation)(neighbors)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert time.monotonic() - start < 30
    assert embedding(threads=threads).values(neighbors).all()
