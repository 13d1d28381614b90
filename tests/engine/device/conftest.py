import pytest

from libdescriptor.engine.device.cuda import count_gpus
from libdescriptor.errors import DeviceError, MissingDependencyError


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """The same tests run on the emulator, and with `-m gpu` on a real one."""
    if request.param == "cuda":
        try:
            count_gpus()
        except (DeviceError, MissingDependencyError) as error:
            pytest.skip(f"no GPU: {error}")
    return request.param
