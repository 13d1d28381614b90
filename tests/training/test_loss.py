import pytest
from ase import Atoms

from libdescriptor import KernelError, Potential
from libdescriptor.training.frames import Frame
from libdescriptor.training.loss import Prediction


def test_a_kernels_error_names_its_frame_and_keeps_its_kind(tmp_path):
    (tmp_path / "log.cpp").write_text(
        '#include <cmath>\nextern "C" double energy(int n, const double* r, const int* species, int center, '
        "const double* p) { return std::log(n); }"
    )
    model = Potential(tmp_path / "log.cpp", 3.0, ["Si"]).to_model()
    frames = [
        Frame(Atoms("Si2", [(0, 0, 0), (0, 0, 2)]), 0.0, None, None, "the pair"),
        Frame(Atoms("Si"), 0.0, None, None, "the lone atom"),
    ]
    with pytest.raises(KernelError, match=r"^the lone atom: ") as raised:
        Prediction(model, frames)
    assert raised.value.kind == "value"
