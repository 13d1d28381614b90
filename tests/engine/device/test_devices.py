"""The emulator's strictness, and the GPU's few lines, with a stand-in for CuPy's runtime."""

import ctypes
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import libdescriptor as ld
from libdescriptor.cli import main
from libdescriptor.compiler.backend import nvidia
from libdescriptor.compiler.kernels.device_code import compile_threads
from libdescriptor.engine.device import cuda, opening
from libdescriptor.engine.device.emulated import Emulated
from libdescriptor.engine.device.opening import open_device
from tests.calculators.cases import dimer

KERNELS = """
extern "C" void count(long thread, long* counter, int* turns, double* sum,
                      double step) {
    turns[thread] = int(atomic_add(counter, 1L));
    atomic_add(sum, step * __builtin_log(1.0 + thread % 2));
}
"""


def count(device, threads, room=None, **changes):
    arrays = {
        "counter": device.zeros(1, np.int64),
        "turns": device.empty(room or threads, np.int32),
        "sum": device.zeros(1),
    }
    device.launch(compile_threads(KERNELS, "count.cpp"), "count", threads, **arrays | changes, step=0.5)
    return {name: device.download(array) for name, array in arrays.items()}


def test_every_thread_runs_once_and_atomics_hold(device):
    found = count(open_device(device), 200_001)
    assert np.array_equal(np.sort(found["turns"]), np.arange(200_001))
    assert found["sum"][0] == pytest.approx(50_000 * np.log(2), rel=1e-10)


def test_the_emulator_is_strict():
    device = open_device("emulated")
    assert (np.diff(count(device, 100)["turns"]) < 0).sum() > 30
    assert np.isnan(device.download(device.empty(3))).all()
    with pytest.raises(AssertionError, match="wrote outside an array"):
        count(device, 9, room=8)
    for wrong in (np.zeros(1), device.zeros(1, np.float32), Emulated().zeros(1)):
        with pytest.raises(TypeError, match="'sum' must be an array of float64 on device 'emulated'"):
            count(device, 1, sum=wrong)
    with pytest.raises(TypeError, match="on a device"):
        np.sum(device.zeros(1))


def test_too_little_memory(device):
    with pytest.raises(MemoryError, match=r"too little free memory for 8,388,608 MiB more"):
        open_device(device).empty(1 << 40)


class CudaError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


class Gpu:
    compute_capability, mem_info = "90", (60 << 30, 80 << 30)

    def __init__(self, index):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


@pytest.fixture
def cupy(monkeypatch):
    """Its memory is the host's, and it only notes launches."""

    def empty(shape, dtype):
        memory = np.empty(shape, dtype)
        return SimpleNamespace(data=SimpleNamespace(ptr=memory.ctypes.data), memory=memory)

    runtime = SimpleNamespace(
        CUDARuntimeError=CudaError,
        getDeviceCount=lambda: 2,
        driverGetVersion=lambda: 0,
        memcpyHostToDevice=1,
        memcpyDeviceToHost=2,
        memcpyAsync=lambda to, source, size, kind, stream: ctypes.memmove(to, source, size),
        memsetAsync=lambda to, value, size, stream: ctypes.memset(to, value, size),
    )
    images, launches = [], []
    module = SimpleNamespace(load=images.append, get_function=lambda name: lambda *x: launches.append(x))
    inner = SimpleNamespace(
        runtime=runtime,
        driver=SimpleNamespace(CUDADriverError=CudaError),
        Device=Gpu,
        Module=lambda: module,
        get_current_stream=lambda: SimpleNamespace(ptr=0, synchronize=lambda: None),
    )
    pool = SimpleNamespace(free_bytes=lambda: 0)
    fake = SimpleNamespace(cuda=inner, empty=empty, get_default_memory_pool=lambda: pool)
    fake.images, fake.launches = images, launches
    monkeypatch.setitem(sys.modules, "cupy", fake)
    monkeypatch.setattr(opening, "_opened", {})
    return fake


def failing(status):
    def fail(*_):
        raise CudaError(status)

    return fail


@pytest.mark.parametrize(
    ("status", "version", "message"),
    [
        (35, 0, "found no NVIDIA driver"),
        (35, 11040, "driver is for CUDA 11.4, too old"),
        (100, 12040, r"but no GPU \(CUDA_VISIBLE_DEVICES is ''\)"),
        (999, 12040, "CUDA could not start: status 999"),
    ],
)
def test_the_error_says_what_is_missing(cupy, monkeypatch, status, version, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    cupy.cuda.runtime.getDeviceCount, cupy.cuda.runtime.driverGetVersion = failing(status), lambda: version
    calc = ld.EnzymeSW(device="cuda")
    for ask in (calc.get_forces, calc.compute, lambda atoms: ld.relax(atoms, calc)):
        with pytest.raises(ld.DeviceError, match=message):
            ask(dimer(2.3))


def test_other_refusals(cupy, monkeypatch):
    with pytest.raises(ld.DeviceError, match="no GPU 'cuda:2': the last that CUDA finds is 'cuda:1'"):
        open_device("cuda:2")
    with monkeypatch.context() as patch, pytest.raises(ld.DeviceError, match="is sm_61, and the oldest"):
        patch.setattr(Gpu, "compute_capability", "61")
        open_device("cuda")
    gpu = open_device("cuda:1")
    for status, error in ((2, MemoryError), (700, ld.DeviceError)):
        cupy.cuda.runtime.memsetAsync = failing(status)
        with pytest.raises(error, match="cuda:1"):
            gpu.zeros(1)
    tries = [failing(2), lambda *_: tries.append("launched")]
    cupy.get_default_memory_pool().free_all_blocks = lambda: tries.append("freed")
    gpu._run(lambda *_: tries.pop(0)(), 1, [])
    assert tries == ["freed", "launched"]
    monkeypatch.setattr(gpu, "_process", 0)
    with pytest.raises(ld.DeviceError, match="fork"):
        gpu.empty(1)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ld.MissingDependencyError, match=r'needs CuPy.*"\.\[cuda\]'):
        ld.EnzymeSW(device="cuda").get_forces(dimer(2.3))


@pytest.mark.skipif(nvidia.ptxas() is None, reason="needs ptxas: pip install '.[cuda]'")
def test_a_launch_fits_the_kernels_parameters(cupy, monkeypatch):
    gpu = open_device("cuda")
    assert gpu.download(gpu.upload([1.5, 2])).tolist() == [1.5, 2]
    count(gpu, 129, counter=None)
    ((grid, block, words),) = cupy.launches
    assert (grid, block, cupy.images[0][:4]) == ((2,), (128,), b"\x7fELF")
    assert [x.dtype.name for x in words] == ["int64", "uint64", "uint64", "uint64", "float64"]
    assert (words[0], words[1], words[4]) == (129, 0, 0.5)
    monkeypatch.setattr(nvidia, "ptxas", lambda: None)
    count(cuda.Cuda(0), 1)
    assert cupy.images[1].count(b".param .") >= 5 and b".version 7.8" in cupy.images[1]


@pytest.mark.parametrize("release", [13, 14])
def test_work_joins_another_librarys_stream(cupy, release):
    streams, used = [0], []

    @contextmanager
    def joined(pointer, *_):
        streams.append(pointer)
        yield
        streams.pop()

    if release == 14:
        cupy.cuda.Stream = SimpleNamespace(from_external=lambda x: joined(x.__cuda_stream__()[1]))
    else:
        cupy.cuda.Stream, cupy.cuda.ExternalStream = object, joined
    cupy.cuda.get_current_stream = lambda: SimpleNamespace(ptr=streams[-1])
    cupy.cuda.runtime.memsetAsync = lambda to, value, size, stream: used.append((to, stream))
    gpu = open_device("cuda")
    theirs = gpu.empty(1)
    with gpu.working_for(77, lambda shape, dtype: theirs):
        gpu.zeros(1)
    ours = gpu.zeros(1)
    assert used == [(theirs.address, 77), (ours.address, 0)] and ours is not theirs


def test_info_lists_the_devices(cupy, capsys):
    properties = {"name": b"A GPU", "major": 9, "minor": 0, "totalGlobalMem": 80 << 30}
    cupy.cuda.runtime.getDeviceProperties = lambda index: properties | {"major": 9 - 3 * index}
    main(["info"])
    cupy.cuda.runtime.getDeviceCount = failing(35)
    main(["info"])
    lines = [" ".join(x.split()) for x in capsys.readouterr().out.splitlines() if x.startswith(("dev", "cu"))]
    assert lines == [
        "devices cpu, emulated, cuda:0, cuda:1",
        "cuda:0 A GPU, 80 GiB, sm_90",
        "cuda:1 A GPU, 80 GiB, sm_60, which is too old",
        "devices cpu, emulated",
        'cuda none: device="cuda" found no NVIDIA driver. Use device="cpu" on this machine',
    ]


@pytest.mark.slow
def test_the_real_cupy_has_what_we_call():
    real = pytest.importorskip("cupy")
    for name in "memcpyAsync memsetAsync memcpyHostToDevice memcpyDeviceToHost driverGetVersion".split():
        assert hasattr(real.cuda.runtime, name)
    assert real.cuda.driver.CUDADriverError and real.cuda.get_current_stream and real.cuda.Stream.synchronize
    assert real.cuda.Module.load and real.cuda.Module.get_function and real.cuda.MemoryPool.free_bytes
    assert real.cuda.MemoryPool.free_all_blocks and real.cuda.runtime.getDeviceProperties
    assert real.cuda.Device.mem_info and real.cuda.Device.compute_capability
    assert issubclass(real.cuda.memory.OutOfMemoryError, MemoryError)
    if not real.cuda.runtime.driverGetVersion():
        with pytest.raises(ld.DeviceError, match="found no NVIDIA driver"):
            cuda.count_gpus()
