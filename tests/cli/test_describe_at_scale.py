"""`describe` on executors and on Dask, and after interruptions."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import ase.io
import numpy as np
import pytest

from libdescriptor import SymmetryFunctions
from libdescriptor.cli import describe, main
from libdescriptor.cli.journal import MAGIC, Journal
from libdescriptor.descriptors import datasets
from libdescriptor.support import farm
from tests.descriptors.test_datasets import assert_same, structures

ROOT = Path(__file__).resolve().parents[2]
COMMAND = "describe data.traj --species Si --cutoff 4.5 -o values.npz".split()
JOURNAL = Path("values.npz.resume")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setattr(datasets, "_CHUNK_ATOMS", 70)  # Six frames.
    ase.io.write("data.traj", structures())


def assert_finished(cutoff=4.5):
    frames = ase.io.read("data.traj", ":")
    with np.load("values.npz") as stored:
        parts = np.split(stored["values"], stored["offsets"][1:-1])
    assert_same(parts, SymmetryFunctions(["Si"], cutoff).compute(frames))
    assert sorted(os.listdir()) == ["data.traj", "values.npz"]


def interrupt(monkeypatch, chunks=5):
    append = Journal.append

    def fail_later(self, chunk, values):
        if chunk.first == 6 * chunks:
            raise KeyboardInterrupt
        append(self, chunk, values)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", fail_later)
        assert main(COMMAND) == 130


@pytest.mark.parametrize(
    "options", ["--workers 2", "--executor concurrent.futures:ThreadPoolExecutor --workers 3"]
)
@pytest.mark.filterwarnings("error:a worker died")
def test_executors_equal_a_serial_run(options):
    assert main([*COMMAND, *options.split()]) == 0
    assert_finished()


def test_a_resumed_run_computes_only_what_is_missing(monkeypatch, capsys):
    interrupt(monkeypatch)
    assert "run again to resume" in capsys.readouterr().err
    values, computed = datasets._values, []
    monkeypatch.setattr(datasets, "_values", lambda *task: computed.append(task[1].first) or values(*task))
    assert main(COMMAND) == 0
    assert computed == [30, 36, 42, 48, 54, 60]
    assert "62 frames (30 from an earlier run)" in capsys.readouterr().out
    assert_finished()


def move_an_atom():
    frames = structures()
    frames[13].positions[0, 0] += 1e-9
    ase.io.write("data.traj", frames)


def flip_a_bit():
    data = bytearray(JOURNAL.read_bytes())
    data[len(data) // 2] ^= 1
    JOURNAL.write_bytes(data)


@pytest.mark.parametrize(
    ("change", "reused"),
    [
        (move_an_atom, 12),
        (flip_a_bit, 12),
        (lambda: os.truncate(JOURNAL, JOURNAL.stat().st_size - 5), 24),
        (lambda: ase.io.write("data.traj", structures()[:18]), 18),
        (lambda: ase.io.write("data.traj", structures(90)), 30),
    ],
)
def test_only_values_that_still_hold_are_reused(monkeypatch, capsys, change, reused):
    interrupt(monkeypatch)
    change()
    assert main(COMMAND) == 0
    assert f"({reused} from an earlier run)" in capsys.readouterr().out
    assert_finished()


def test_a_run_resumes_again_after_a_torn_write(monkeypatch, capsys):
    interrupt(monkeypatch)
    os.truncate(JOURNAL, JOURNAL.stat().st_size - 5)
    interrupt(monkeypatch, chunks=7)
    assert main(COMMAND) == 0
    assert "(42 from an earlier run)" in capsys.readouterr().out
    assert_finished()


def test_a_journal_of_version_1_is_read(monkeypatch, capsys):
    ase.io.write("data.traj", dimer := ase.Atoms("Si2", [[0, 0, 0], [0, 0, 2.25]]))
    JOURNAL.write_bytes((Path(__file__).parent / "data" / "version1.resume").read_bytes())
    monkeypatch.setattr("libdescriptor.cli.journal.__version__", "1.0.0")
    assert main(COMMAND) == 0
    assert "(1 from an earlier run)" in capsys.readouterr().out
    with np.load("values.npz") as stored:
        np.testing.assert_allclose(
            stored["values"], SymmetryFunctions(["Si"], 4.5).compute(dimer), rtol=1e-12
        )


def test_another_descriptor_reuses_nothing(monkeypatch):
    interrupt(monkeypatch)
    assert main([*COMMAND, "--cutoff", "4.0"]) == 0
    assert_finished(cutoff=4.0)


def test_a_mistyped_command_keeps_the_finished_work(monkeypatch):
    interrupt(monkeypatch)
    before = JOURNAL.read_bytes()
    assert main([*COMMAND, "--species", "Ge"]) == 1
    assert JOURNAL.read_bytes() == before


@pytest.mark.parametrize("text", [b"my notes", MAGIC.replace(b"1", b"2")])
def test_a_file_that_is_not_our_journal_is_left_alone(capsys, text):
    JOURNAL.write_bytes(text)
    assert main(COMMAND) == 1
    assert "move it" in capsys.readouterr().err and JOURNAL.read_bytes() == text


def test_two_runs_never_share_a_journal(monkeypatch, capsys):
    write = describe.write_npz
    monkeypatch.setattr(describe, "write_npz", lambda *all: main(COMMAND) == 1 and write(*all))
    assert main(COMMAND) == 0
    assert "another run is using" in capsys.readouterr().err
    assert_finished()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--workers", "0"], "--workers must be from 1"),
        (["--executor", "absent:Pool"], "No module named 'absent'"),
        (["--executor", "builtins:dict"], "expected a concurrent"),
        (["--scheduler", "cluster.json", "--workers", "2"], "neither --workers"),
        (["--scheduler", "cluster.json"], "--scheduler"),
        (["--scheduler", ""], "--scheduler"),
    ],
)
def test_bad_options_are_refused(capsys, options, message):
    assert main([*COMMAND, *options]) == 1
    assert message in capsys.readouterr().err
    assert os.listdir() == ["data.traj"]


def test_without_dask_the_message_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert main([*COMMAND, "--scheduler", "cluster.json"]) == 1
    assert "dask[distributed]" in capsys.readouterr().err


@pytest.mark.slow
def test_a_killed_run_resumes(monkeypatch, capsys):
    monkeypatch.setattr(datasets, "_CHUNK_ATOMS", 8192)
    ase.io.write("data.traj", structures(6) * 1500)
    command = [sys.executable, "-m", "libdescriptor", *COMMAND, "--workers", "2", "-q"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None and not (JOURNAL.exists() and JOURNAL.stat().st_size > 4e6):
            time.sleep(0.01)
        process.kill()
        process.communicate(timeout=60)  # The pipe closes only when the workers have gone too.
    assert process.returncode == -signal.SIGKILL
    assert main(COMMAND) == 0
    assert "from an earlier run" in capsys.readouterr().out
    assert_finished()


@pytest.fixture
def cluster(tmp_path_factory):
    """On loopback, with no dashboard. Dask's HTTP servers can't be switched off, so they have no routes."""
    distributed = pytest.importorskip("distributed")
    import dask

    settings = {
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.comm.timeouts.connect": "10s",  # Also how long a client waits for a lost scheduler.
        "temporary-directory": str(tmp_path_factory.mktemp("dask")),
    }
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set(settings),
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=http
        ) as made,
    ):
        yield made


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:a worker died")
@pytest.mark.parametrize("retries", [3, 0])
def test_dask_survives_a_killed_worker(cluster, monkeypatch, tmp_path_factory, retries):
    cluster.scheduler.allowed_failures = retries
    submit, compute, killed, taken_over = farm._submit, datasets._values, [], []
    with cluster.get_client() as client:
        descriptor = SymmetryFunctions(["Si"], 4.5)
        values = descriptor.compute(structures(), executor=client)
        assert_same(values, descriptor.compute(structures()))
        assert values[0].flags.writeable
        workers = list(client.run(os.getpid).values())
    file = tmp_path_factory.mktemp("cluster") / "cluster.json"
    file.write_text(json.dumps({"address": cluster.scheduler_address}))

    def submit_and_kill(executor, pickled, chunk, work):
        future = submit(executor, pickled, chunk, work)
        if chunk.first == 0:
            os.kill(workers[0], signal.SIGSTOP)  # It is given tasks, and finishes none.
        if chunk.first == 60:
            time.sleep(0.5)
            os.kill(workers[0], signal.SIGKILL)
            killed.append(workers[0])
        return future

    with monkeypatch.context() as patch:
        patch.setattr(farm, "_submit", submit_and_kill)
        patch.setattr(datasets, "_values", lambda *task: taken_over.append(task) or compute(*task))
        assert main([*COMMAND, "--scheduler", cluster.scheduler_address]) == 0
    assert killed and bool(taken_over) == (retries == 0)
    assert_finished()
    os.remove("values.npz")
    assert main([*COMMAND, "--scheduler", str(file)]) == 0
    assert_finished()


@pytest.mark.slow
def test_dask_reports_a_bad_frame_and_a_lost_scheduler(cluster, monkeypatch, capsys):
    command = [*COMMAND, "--scheduler", cluster.scheduler_address]
    assert main([*command, "--species", "Ge"]) == 1
    assert "data.traj, frame 0 (counting from 0): atom 0 is Si" in capsys.readouterr().err
    submit = farm._submit

    def submit_and_close(executor, pickled, chunk, work):
        if chunk.first == 30:
            cluster.close()
        future = submit(executor, pickled, chunk, work)
        if chunk.first < 30:
            future.result(60)
        return future

    monkeypatch.setattr(farm, "_submit", submit_and_close)
    assert main(command) == 1
    assert "the executor failed" in capsys.readouterr().err
    assert main(COMMAND) == 0
    assert "(30 from an earlier run)" in capsys.readouterr().out
    assert_finished()
