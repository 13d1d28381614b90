import copy
import json
import pickle

import numpy as np
import pytest
from ase import Atoms
from scipy.linalg import block_diag
from scipy.special import erf, expit

from libdescriptor import (
    SOAP,
    Bispectrum,
    FileFormatError,
    InputError,
    NeuralPotential,
    SymmetryFunctions,
    Xi,
)
from tests.descriptors.cases import assert_close, custom, mixed, slope
from tests.training.cases import DATA

ACTIVATIONS = {
    ("tanh",): np.tanh,
    ("sigmoid",): expit,
    ("silu",): lambda x: x * expit(x),
    ("softplus", 2.0, 20.0): lambda x: np.where(2 * x > 20, x, np.logaddexp(0, 2 * x) / 2),
    ("mish",): lambda x: x * np.tanh(np.logaddexp(0, x)),
    ("leaky_relu", 0.1): lambda x: np.maximum(x, 0.1 * x),
    ("elu", 1.1, 1.3, 0.7): lambda x: 1.1 * np.maximum(x, 0) + 1.3 * np.expm1(0.7 * np.minimum(x, 0)),
    ("gelu",): lambda x: x * (1 + erf(x / 2**0.5)) / 2,
    ("gelu_tanh",): lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
}


def network(width, activations, size=11, seed=0):
    normal = np.random.default_rng(seed).normal
    layers = [("scale", normal(size=width), normal(size=width))]
    for activation in activations:
        layers += [("linear", normal(0, 1.5 * width**-0.5, (size, width)), normal(size=size)), activation]
        width = size
    return [*layers, ("linear", normal(size=(1, width)), [0.5])]


def by_numpy(descriptor, networks, atoms):
    energies = []
    for symbol, x in zip(atoms.symbols, descriptor.compute(atoms), strict=True):
        for layer in networks[symbol]:
            kind, *numbers = layer
            if kind in ("linear", "scale"):
                x = (numbers[0] @ x if kind == "linear" else numbers[0] * x) + numbers[1]
            elif kind == "blocks":
                x = block_diag(*numbers[0]) @ x + numbers[1].ravel()
            else:
                x = ACTIVATIONS[layer](x)
        energies.append(x[0])
    return np.array(energies)


def moved(atoms, step):
    changed = atoms.copy()
    changed.positions += step
    return changed


def check_against_numpy(model, descriptor, networks):
    atoms = mixed()
    assert_close(model.get_property("energies", atoms), by_numpy(descriptor, networks, atoms), 1e-12)
    v = np.random.default_rng(1).normal(size=(8, 3))
    expected = -slope(lambda h: by_numpy(descriptor, networks, moved(atoms, h * v)).sum(), 1e-5)
    assert np.sum(model.get_forces(atoms) * v) == pytest.approx(expected, rel=1e-7)


@pytest.fixture
def model(tmp_path):
    """The model of tests/training/data/model-v1.npz."""
    networks = {"C": network(3, [("silu",)]), "Si": network(3, [("tanh",)], 4, seed=1)}
    return NeuralPotential(custom(tmp_path), networks, repulsion=[[1.1, 0.9], [0.9, 0.8]])


def test_every_layer_equals_numpy(tmp_path):
    descriptor, activations = custom(tmp_path), list(ACTIVATIONS)
    networks = {"Si": network(3, activations[4:], 5, seed=1)}
    networks["C"] = [
        ("blocks", np.arange(6).reshape(3, 2, 1) / 6, np.eye(3, 2)),
        *network(6, activations[:4]),
    ]
    model = NeuralPotential(descriptor, networks)
    check_against_numpy(model, descriptor, networks)
    assert "Lane width: 1" not in model.explain() or "Lane width: 1" in descriptor.explain()
    # Far into saturation, nothing overflows.
    model.set({"C.1.weight": 1e4, "Si.0.weight": -1e4})
    check_against_numpy(model, descriptor, model.networks)


@pytest.mark.parametrize(
    "make",
    [
        lambda: SOAP(["Si", "C"], 3.5, 2, 1, 0.4, weighting={"function": "poly", "r0": 3.5, "c": 1, "m": 2}),
        pytest.param(
            lambda: SymmetryFunctions(["Si", "C"], [[4, 3], [3, 3.5]], "set30"), marks=pytest.mark.slow
        ),
        pytest.param(lambda: Bispectrum(["C", "Si"], 4.0, 2, radii=[0.4, 0.5]), marks=pytest.mark.slow),
        pytest.param(lambda: Xi(["Si", "C"], 4.0, 2), marks=pytest.mark.slow),
    ],
)
def test_each_descriptor_fuses(make):
    descriptor = make()
    networks = {key: network(descriptor.width, [("tanh",)], seed=i) for i, key in enumerate(("C", "Si"))}
    check_against_numpy(NeuralPotential(descriptor, networks), descriptor, networks)


def test_repulsion_is_zbl_at_short_range_and_fades_out(model):
    def extra(r):
        dimer = Atoms("SiC", [[0, 0, 0], [0, 0, r]])
        return model.get_potential_energy(dimer) - by_numpy(model.descriptor, model.networks, dimer).sum()

    def zbl(r):
        x = r * (14**0.23 + 6**0.23) / 0.4685
        terms = np.exp(-x * np.array([3.1998, 0.94229, 0.4029, 0.20162]))
        return 14.399645 * 14 * 6 / r * terms @ [0.18175, 0.50986, 0.28022, 0.02817]

    assert extra(0.2) - extra(0.4) == pytest.approx(zbl(0.2) - zbl(0.4), rel=1e-12)
    assert abs(extra(0.91)) < 1e-12 < extra(0.899) < 1e-5


def test_the_descriptors_numbers_are_frozen_unless_they_are_fitted(model):
    count = len(model.descriptor.parameters.flat)  # scale, eta, eta, cutoff

    def by_descriptor(own):
        gradient = own.vjp(own.neighbors_of([mixed()]), parameters=True).parameters
        return gradient[len(own.named.flat) :][:count]

    def energy(step):
        descriptor = model.descriptor
        descriptor.set(eta=descriptor.parameters["eta"] + [0, step])
        return by_numpy(descriptor, model.networks, mixed()).sum()

    assert not by_descriptor(model.to_model()).any()
    scale, _, eta, cutoff = by_descriptor(model.fitting_model(["eta"]))
    assert (scale, eta, cutoff) == (0, pytest.approx(slope(energy), rel=1e-7), 0)


def test_second_derivatives_and_parameter_gradients(model):
    atoms, v = mixed(), np.random.default_rng(2).normal(size=(8, 3))
    assert_close(model.hvp(atoms, v), -slope(lambda h: model.get_forces(moved(atoms, h * v))), 1e-8)
    gradient, start = model.parameter_gradient(atoms, 0.5, forces=v), copy.deepcopy(model.parameters)

    def objective(h):
        model.set({name: start[name] + h * gradient[name] for name in start})
        return 0.5 * model.get_potential_energy(atoms) + np.sum(v * model.get_forces(atoms))

    assert slope(objective, 1e-6) == pytest.approx(sum(np.sum(x**2) for x in gradient.values()), rel=1e-7)


def test_from_torch_equals_pytorch(tmp_path):
    torch = pytest.importorskip("torch")
    from libdescriptor.torch import DescriptorModule

    nn, atoms = torch.nn, mixed()
    torch.manual_seed(0)
    kinds = [nn.Tanh(), nn.SiLU(), nn.Softplus(3), nn.GELU(), nn.GELU("tanh"), nn.Sigmoid(), nn.Mish()]
    kinks = [nn.ReLU(), nn.LeakyReLU(0.2), nn.ELU(0.5), nn.CELU(0.5), nn.SELU(), nn.Dropout(), nn.Identity()]
    networks = nn.ModuleDict()
    for element, parts in (("C", kinds), ("Si", kinks)):
        inner = (nn.Sequential(nn.Linear(3, 3), part) for part in parts)
        networks[element] = nn.Sequential(nn.BatchNorm1d(3), *inner, nn.Linear(3, 1, bias=False))
        networks[element](torch.randn(9, 3))
    for parameter in networks.double().eval().parameters():
        nn.init.normal_(parameter)
    layer = DescriptorModule(custom(tmp_path), ["eta"])
    nn.init.constant_(layer.trainable["eta"], 0.15)

    positions, strain = (
        torch.tensor(atoms.positions, requires_grad=True),
        torch.eye(3).double().requires_grad_(),
    )
    values = layer(positions @ strain, atoms.numbers, torch.tensor(atoms.cell.array) @ strain, True)
    energy = sum(networks[key](values[atoms.symbols == key]).sum() for key in networks)
    gradient, virial = torch.autograd.grad(energy, (positions, strain))
    atoms.calc = NeuralPotential.from_torch(layer, networks)
    assert atoms.get_potential_energy() == pytest.approx(energy.item(), rel=1e-12)
    assert_close(atoms.get_forces(), -gradient.numpy(), 1e-12)
    assert_close(atoms.get_stress(voigt=False), virial.numpy() / atoms.get_volume(), 1e-12)

    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    hooked = nn.Linear(3, 1)
    hooked.register_forward_hook(lambda module, inputs, output: 2 * output)
    for module, message in ((Doubled(3, 1), "Doubled"), (hooked, "hook"), (nn.Linear(4, 1), "gets 3 inputs")):
        with pytest.raises(InputError, match=message):
            NeuralPotential.from_torch(layer, {"Si": nn.Sequential(module), "C": networks["C"]})


def test_files_and_copies_give_the_same_bits(model, tmp_path):
    stored = [
        NeuralPotential.load(DATA / "model-v1.npz"),
        pickle.loads((DATA / "model-v1.pickle").read_bytes()),
    ]
    for old in stored:
        assert_close(old.get_forces(mixed()), model.get_forces(mixed()), 1e-13)
    model.parameters["Si.1.weight"][0] = 0.25
    model.save(tmp_path / "model")
    with np.load(tmp_path / "model", allow_pickle=False) as archive:
        assert archive["version"] == 1
        assert archive["Si.1.weight"][0].tolist() == [0.25] * 3
    loaded = NeuralPotential.load(tmp_path / "model", threads=1, skin=0.5)
    assert (loaded.threads, loaded.skin) == (1, 0.5)
    for other in (loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(
            other.get_property("energies", mixed()), model.get_property("energies", mixed())
        )


def test_a_failed_save_keeps_the_old_file(model, tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    (folder := tmp_path / "models").mkdir()
    (folder / "model.npz").write_text("old")
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="No space left"):
        model.save(folder / "model.npz")
    assert [path.read_text() for path in folder.iterdir()] == ["old"]


def recorded(arrays, old, new):
    text = arrays["record"].tobytes()
    assert old.encode() in text
    return {"record": np.frombuffer(text.replace(old.encode(), new.encode()), np.uint8)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: {"version": 2}, "newer release.*upgrade libdescriptor"),
        (lambda arrays: {"version": "1"}, "version must be a positive integer"),
        (lambda arrays: {"format": None}, "is not a model of libdescriptor's"),
        (lambda arrays: {"record": None}, "record is missing"),
        (lambda arrays: {"C.1.bias": None}, "lacks 'C.1.bias'"),
        (lambda arrays: {"repulsion": None}, "lacks 'repulsion'"),
        (lambda arrays: {"C.1.bias": np.zeros(2)}, "layer 1 of C gets 3 inputs"),
        (lambda arrays: {"C.1.bias": np.full(11, np.nan)}, "must be finite"),
        (lambda arrays: {"C.1.bias": np.array([print], object)}, "damaged.*allow_pickle"),
        (lambda arrays: recorded(arrays, '"silu"', '"exit(1)"'), "unknown kind of layer 2 of C"),
        (lambda arrays: recorded(arrays, '["silu"]', "7"), "layers is damaged"),
        (lambda arrays: recorded(arrays, '"version": 1', '"version": 9'), "upgrade libdescriptor"),
        (
            lambda arrays: {"record": np.frombuffer(json.dumps({}).encode(), np.uint8)},
            "not a saved descriptor",
        ),
    ],
)
def test_a_damaged_or_newer_model_is_refused(tmp_path, change, message):
    with np.load(DATA / "model-v1.npz") as archive:
        arrays = dict(archive)
    np.savez(tmp_path / "bad.npz", **{k: v for k, v in (arrays | change(arrays)).items() if v is not None})
    with pytest.raises(FileFormatError, match=rf"bad\.npz.*{message}"):
        NeuralPotential.load(tmp_path / "bad.npz")


def test_no_cut_or_flipped_byte_goes_unnoticed(tmp_path):
    data, path = (DATA / "model-v1.npz").read_bytes(), tmp_path / "bad.npz"
    good = NeuralPotential.load(DATA / "model-v1.npz").parameters
    for at in range(0, len(data), 53):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :]):
            path.write_bytes(damaged)
            try:
                np.testing.assert_equal(NeuralPotential.load(path).parameters, good)  # As in a time stamp.
            except FileFormatError as error:
                assert "bad.npz" in str(error)
    for name, message in ((tmp_path, "not a file"), (tmp_path / "absent.npz", "no such file")):
        with pytest.raises(InputError, match=message):
            NeuralPotential.load(name)


@pytest.mark.parametrize(
    ("networks", "options", "message"),
    [
        ({"Si": network(3, [])}, {}, r"keys \['Si', 'C'\]"),
        ({"Si": network(3, []), "C": [("blocks", np.ones((2, 1, 1)), np.ones((2, 1)))]}, {}, "gets 3 inputs"),
        ({"Si": network(3, []), "C": ["tanh"]}, {}, "C must end in one output"),
        ({"Si": network(3, []), "C": network(3, ["tan"])}, {}, "did you mean 'tanh'"),
        ({"Si": network(3, []), "C": network(3, ["elu"])}, {}, "takes 3 numbers"),
        ({"Si": network(3, []), "C": network(3, [("softplus", 0, 20)])}, {}, "beta"),
        ({"Si": network(3, []), "C": network(3, [])}, {"repulsion": 4.5}, "within the descriptor's cutoff"),
        ({"Si": network(3, []), "C": network(3, [])}, {"repulsion": [1, 2]}, "have shape"),
    ],
)
def test_bad_networks_are_named(tmp_path, networks, options, message):
    with pytest.raises(InputError, match=message):
        NeuralPotential(custom(tmp_path), networks, **options)
