"""Lists of structures on executors."""

import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from libdescriptor import Descriptor, Error, InputError, KernelError, SymmetryFunctions
from libdescriptor.descriptors import datasets
from libdescriptor.support import farm
from tests.descriptors.cases import custom, mixed


@pytest.fixture(scope="module")
def descriptor():
    return SymmetryFunctions(["Si"], 4.5)


def structures(count=60):
    made = [bulk("Si").repeat((1 + k % 3, 2, 1 + k % 2)) for k in range(count)]
    for seed, atoms in enumerate(made):
        atoms.rattle(0.1, seed=seed)
    return [*made, Atoms(), Atoms("Si")]


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_results_keep_their_order_when_the_first_chunk_ends_last(descriptor, monkeypatch):
    work, others_done = farm._work, threading.Semaphore(0)

    def delayed(task):
        if task.chunk.first == 0:
            assert all(others_done.acquire(timeout=60) for _ in range(4))
        values = work(task)
        others_done.release()
        return values

    monkeypatch.setattr(farm, "_work", delayed)
    with ThreadPoolExecutor(3) as pool:
        assert_same(descriptor.compute(structures(), executor=pool), descriptor.compute(structures()))


def test_one_structure_and_none(descriptor):
    with ThreadPoolExecutor(1) as pool:
        assert descriptor.compute([], executor=pool) == []
        assert_same([descriptor.compute(bulk("Si"), executor=pool)], [descriptor.compute(bulk("Si"))])


def test_workers_follow_a_change_of_hyperparameters():
    descriptor = SymmetryFunctions(["Si"], 4.5)
    with ThreadPoolExecutor(1) as pool:
        descriptor.compute(structures(3), executor=pool)
        descriptor.set(cutoff=4.0)
        assert_same(descriptor.compute(structures(3), executor=pool), descriptor.compute(structures(3)))


def test_only_a_few_chunks_are_in_flight(descriptor, monkeypatch):
    monkeypatch.setattr(farm, "IN_FLIGHT", 3)
    chunks = (farm.Chunk(k, [atoms]) for k, atoms in enumerate(structures()))
    with ThreadPoolExecutor(1) as pool:
        next(datasets.described(descriptor, chunks, pool, "structure"))
    assert next(chunks).first <= 3


def test_errors_name_their_cause(descriptor):
    with ThreadPoolExecutor(2) as pool, pytest.raises(InputError, match=r"structure 62 .*: atom 0 is Ge"):
        descriptor.compute([*structures(), Atoms("Ge")], executor=pool)
    with pytest.raises(Error, match=r"executor failed.*after shutdown"):
        descriptor.compute(structures(), executor=pool)
    for wrong in (4, "tcp://127.0.0.1:1", ThreadPoolExecutor):
        with pytest.raises(InputError, match="expected a concurrent"):
            descriptor.compute(structures(), executor=wrong)


def test_a_kernels_error_keeps_its_kind(tmp_path):
    (tmp_path / "log.cpp").write_text(
        '#include <cmath>\nextern "C" void describe(int n, const double* r, const int* species, int center, '
        "const double* p, double* out) { out[0] = std::log(n); }"
    )
    descriptor = Descriptor(tmp_path / "log.cpp", 3.0, ["Si"], 1)
    pair = Atoms("Si2", [(0, 0, 0), (0, 0, 2)])
    with ThreadPoolExecutor(1) as pool, pytest.raises(KernelError, match=r"^structure 1 ") as raised:
        descriptor.compute([pair, Atoms("Si")], executor=pool)
    assert raised.value.kind == pickle.loads(pickle.dumps(raised.value)).kind == "value"


def test_an_executor_that_drops_its_work_is_named(descriptor):
    class Dropping(Executor):
        def submit(self, *_):
            (future := Future()).cancel()
            return future

    with pytest.raises(Error, match="dropped its work"):
        descriptor.compute(structures(), executor=Dropping())


def test_a_worker_of_another_version_is_refused():
    with pytest.raises(Error, match=r"the caller has 0\.1"):
        farm._work(farm._Task("0.1", b"", farm.Chunk(0, []), ""))


class Doomed(ProcessPoolExecutor):
    """Its worker is killed after the third chunk."""

    submitted = 0

    def submit(self, *task):
        self.submitted += 1
        if self.submitted == 4:
            os.kill(super().submit(os.getpid).result(), signal.SIGKILL)
        return super().submit(*task)


def test_a_killed_process_loses_nothing(descriptor):
    given, expected = structures(), descriptor.compute(structures())
    given[0].calc = threading.Lock()  # It can't be pickled.
    with (
        Doomed(1, multiprocessing.get_context("spawn")) as pool,
        pytest.warns(UserWarning, match="worker died"),
    ):
        assert_same(descriptor.compute(given, executor=pool), expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:a worker died")
def test_many_workers_start_on_one_cold_cache(tmp_path, monkeypatch):
    descriptor, given = custom(tmp_path), [mixed()] * 200
    expected = descriptor.compute(given)
    monkeypatch.setenv("LIBDESCRIPTOR_CACHE", str(tmp_path / "cold"))
    with ProcessPoolExecutor(8, multiprocessing.get_context("spawn")) as pool:
        assert_same(descriptor.compute(given, executor=pool), expected)
    assert {path.suffix for path in (tmp_path / "cold").iterdir()} == {".entry"}
