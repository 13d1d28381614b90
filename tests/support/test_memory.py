import pytest
from ase.build import bulk

from libdescriptor import SOAP, EnzymeSW, InputError
from libdescriptor.engine.kernel import Kernel
from libdescriptor.support import memory as _memory


def test_an_oversized_jacobian_stops_before_anything_is_compiled(monkeypatch):
    monkeypatch.setattr(Kernel, "_compiled", lambda *_: pytest.fail("it was compiled"))
    descriptor = SOAP(["Si", "C", "O", "H", "N", "P", "S", "F"], 6.0, 10, 20)
    with pytest.raises(InputError, match=r"Jacobian would take about [\d,.]+ GiB.*use vjp"):
        descriptor.jacobian(bulk("Si", cubic=True).repeat(15))


def test_a_hessian_heeds_the_limit_too(monkeypatch):
    monkeypatch.setattr(_memory, "_limit", lambda: 64 << 20)
    with pytest.raises(MemoryError, match=r"Hessian would take about.*use hvp"):
        EnzymeSW().get_hessian(bulk("Si", cubic=True).repeat(16))


def test_memory_that_runs_out_all_the_same_is_named():
    with (
        pytest.raises(InputError, match="not enough free memory for it: less"),
        _memory.room_for(1, "it", "less"),
    ):
        bytearray(1 << 62)
