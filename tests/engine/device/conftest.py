import os

import pytest

from libdescriptor.engine.device.cuda import count_gpus
from libdescriptor.engine.device.opening import open_device
from libdescriptor.errors import DeviceError, MissingDependencyError


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """The same tests run on the emulator, and with `-m gpu` on a real one, which the variable may name."""
    name = os.environ.get("LIBDESCRIPTOR_TEST_GPU", "cuda") if request.param == "cuda" else request.param
    if name != "emulated":
        try:
            count_gpus()
        except (DeviceError, MissingDependencyError) as error:
            pytest.skip(f"no GPU: {error}")
    return name


@pytest.fixture
def copies(device, monkeypatch):
    """The bytes of each copy between the host and the device."""
    sizes, opened = [], open_device(device)
    for name in ("_copy_in", "_copy_out"):
        copy = getattr(opened, name)
        monkeypatch.setattr(opened, name, lambda x, y, copy=copy: sizes.append(x.nbytes) or copy(x, y))
    return sizes
