"""The PyTorch layers on a device's own tensors, beside the CPU's layers."""

import numpy as np
import pytest

import libdescriptor as ld
from tests.calculators.test_mixed import cancelling
from tests.descriptors.cases import custom
from tests.engine.device.twins import SHAPES, assert_same, mixed, noise, on

try:
    import torch

    from libdescriptor.torch import wrap
except ImportError:
    pytestmark = pytest.mark.skip(reason="PyTorch is not installed")


@pytest.fixture
def place(device):
    if device != "emulated" and not torch.cuda.is_available():
        pytest.skip("this PyTorch was built for no GPU")
    return "cpu" if device == "emulated" else device


def joined(species, place, dtype=None, shuffled=True):
    structures = [mixed(SHAPES[name], species) for name in ("tiny", "empty", "slab", "several bins", "lone")]
    batch = np.repeat(range(len(structures)), [len(x) for x in structures])
    order = np.random.default_rng(0).permutation(len(batch)) if shuffled else slice(None)
    positions, numbers = (
        np.concatenate([x.arrays[k] for x in structures])[order] for k in ("positions", "numbers")
    )
    cells, pbc = np.array([x.cell for x in structures]), np.array([x.pbc for x in structures])
    # Neither is contiguous.
    positions = torch.tensor(positions.T.copy(), dtype=dtype, device=place).T.requires_grad_()
    cells = torch.tensor(cells.swapaxes(1, 2).copy(), dtype=dtype, device=place).mT.requires_grad_()
    rest = (torch.tensor(x, device=place) for x in (numbers, pbc, batch[order]))
    return positions, next(rest), cells, *rest


def training_step(layer, inputs):
    """Values, forces, and the gradients of a loss on those."""
    leaves, values = inputs[:3:2], layer(*inputs)
    values *= 0.5
    weights = torch.tensor(noise(*values.shape)).to(values).requires_grad_()
    first = torch.autograd.grad(torch.tanh(values * weights).sum(), leaves, create_graph=True)
    loss = sum((x**2).sum() for x in first) + values.sum()
    second = torch.autograd.grad(loss, [*leaves, weights, *layer.parameters()])
    assert all(x.device == leaves[0].device and x.dtype == leaves[0].dtype for x in (values, *first))
    return [x.numpy(force=True) for x in (values, *first, *second)]


@pytest.fixture
def watched(monkeypatch):
    """The length of each tensor that goes to NumPy inside an operator."""
    lengths, numpy = [], torch.Tensor.numpy
    monkeypatch.setattr(
        torch.Tensor, "numpy", lambda x, **more: lengths.append(x.numel()) or numpy(x, **more)
    )
    return lengths


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["descriptor", "potential"])
def test_force_training_with_no_copy_through_the_host(device, place, kind, tmp_path, copies, watched):
    model, names = (custom(tmp_path), True) if kind == "descriptor" else (ld.EnzymeSW(), ["sigma", "A"])
    layer = wrap(on(device, model), trainable=names).to(place)
    found = training_step(layer, inputs := joined(model.species, place))
    count = len(inputs[0])
    assert sum(size >= count for size in watched) == 4  # Those that `training_step` returns, but one.
    assert copies and not {4 * count, 8 * count, 24 * count} & set(copies)
    assert_same(found, training_step(wrap(model, trainable=names), joined(model.species, "cpu")))


def test_floats_edits_in_place_and_overflow(device, place):
    ours, theirs = wrap(ld.EnzymeSW(device=device)), wrap(ld.EnzymeSW())
    inputs = joined(["Si"], place, torch.float32, shuffled=False)
    for _ in range(2):
        values = ours(*inputs)
        assert values.dtype == torch.float32 and ours._function.model.on_device
        assert_same(values.numpy(force=True), theirs(*inputs).numpy(force=True), 1e-6)
        inputs[0].data[0] += 0.1
    weights = torch.ones_like(values)
    weights[0] = torch.inf
    (gradient,) = torch.autograd.grad(ours(*inputs), inputs[0], weights)
    assert torch.equal(gradient.isnan().any(1), inputs[4] == 0)
    assert ours(inputs[0][:0], inputs[1][:0]).shape == (0,)


@pytest.mark.parametrize(
    ("which", "change"),
    [
        (0, lambda x: x[:, :2]),
        (0, lambda x: x / 0),
        (0, lambda x: x.long()),
        (1, lambda x: x[1:]),
        (1, lambda x: x + 1),
        (1, lambda x: x + 0.5),
        (1, lambda x: -x),
        (2, lambda x: x[0]),
        (2, lambda x: x * torch.nan),
        (3, lambda x: x[1:]),
        (4, lambda x: x + 1),
    ],
)
def test_bad_tensors_get_the_cpus_errors(device, place, which, change):
    inputs, messages = list(joined(["Si"], place)), []
    inputs[which] = change(inputs[which])
    for name in (device, "cpu"):
        with pytest.raises(ld.InputError) as caught:
            wrap(ld.EnzymeSW(device=name))(*inputs)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_stream_of_the_callers(device, place):
    if place == "cpu":
        pytest.skip("only a GPU has streams")
    layer, expected = (
        wrap(ld.EnzymeSW(device=device)),
        training_step(wrap(ld.EnzymeSW()), joined(["Si"], "cpu")),
    )
    for _ in range(2):
        with torch.cuda.stream(torch.cuda.Stream(place)):
            inputs = joined(["Si"], place)
            inputs[0].data *= 2
            torch.cuda._sleep(10**8)  # Work on any other stream would overtake this.
            inputs[0].data /= 2
            assert_same(training_step(layer, inputs), expected)


@pytest.mark.slow
def test_mixed_precision_is_audited(device, place):
    calc = ld.PairPotential(cancelling, 3.0, ["Si", "C"], {"big": 1e6})
    with pytest.warns(UserWarning, match="needs more digits"):
        found = wrap(on(device, calc, precision="mixed"))(*joined(calc.species, place))
    assert_same(found.numpy(force=True), wrap(calc)(*joined(calc.species, "cpu")).numpy(force=True))
