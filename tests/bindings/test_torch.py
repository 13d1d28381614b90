import copy
import gc
import pickle
from pathlib import Path

import numpy as np
import pytest
from ase.build import bulk

from libdescriptor import (
    SOAP,
    ClusterExpansion,
    EnzymeSW,
    InputError,
    NotDifferentiableError,
    SymmetryFunctions,
    ad,
)
from libdescriptor.engine.kernel import Kernel
from tests.descriptors.cases import assert_close, custom
from tests.training.cases import FUNCTIONS, formula, joined, structures

try:
    import torch

    from libdescriptor.bindings.operators import derivative
    from libdescriptor.torch import DescriptorModule, PotentialModule, wrap
except ImportError:
    pytestmark = pytest.mark.skip(reason="PyTorch is not installed")

(POSITIONS, NUMBERS, CELLS, PBC, BATCH), ORDER = joined()


@pytest.fixture
def descriptor(tmp_path):
    return custom(tmp_path)


def leaves(*arrays, dtype=None):
    return [torch.tensor(np.asarray(array), dtype=dtype, requires_grad=True) for array in arrays]


def force_loss(values, positions, cells, weights):
    energy = torch.tanh(values @ weights).sum()
    forces, by_cell = torch.autograd.grad(energy, (positions, cells), create_graph=True)
    return energy**2 + (forces**2).sum() + (by_cell**2).sum()


def test_values_are_the_descriptors(descriptor):
    layer, expected = DescriptorModule(descriptor), descriptor.compute(structures())
    assert_close(
        layer(*leaves(POSITIONS), NUMBERS, CELLS, PBC, batch=BATCH).detach(),
        np.vstack(expected)[ORDER],
        1e-14,
    )
    for atoms, values in zip(structures(), expected, strict=True):
        assert_close(
            layer(torch.tensor(atoms.positions), atoms.numbers, atoms.cell, atoms.pbc), values, 1e-14
        )
    assert_close(layer(atoms.positions.tolist(), atoms.numbers), values, 1e-14)


def test_a_loss_on_forces_and_stress_has_the_gradients_of_plain_pytorch(descriptor):
    layer = DescriptorModule(descriptor, trainable=True)
    assert list(layer.trainable) == ["scale", "eta", "cutoff"]
    positions, cells, weights = leaves(POSITIONS, CELLS, [0.3, -0.2, 0.1])
    variables = [positions, cells, weights, *layer.parameters()]
    ours, theirs = (
        torch.autograd.grad(force_loss(values, positions, cells, weights), variables)
        for values in (
            layer(positions, NUMBERS, cells, PBC, BATCH),
            formula(torch, positions, NUMBERS, cells, PBC, BATCH, **layer.trainable),
        )
    )
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected.numpy(), 1e-12)


def test_gradcheck_and_gradgradcheck(descriptor):
    layer = DescriptorModule(descriptor, trainable=True)
    names = [name for name, _ in layer.named_parameters()]

    def values(positions, cells, *parameters):
        arguments = (positions, NUMBERS, cells, PBC, BATCH)
        return torch.func.functional_call(layer, dict(zip(names, parameters, strict=True)), arguments)

    inputs = leaves(POSITIONS, CELLS, 1.5, [0.1, 0.2], 4.0)
    assert torch.autograd.gradcheck(values, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(values, inputs, check_fwd_over_rev=True)


@pytest.mark.parametrize(("wanted", "moved"), [([], []), ([0, 2], []), ([], [0])])
def test_opcheck(descriptor, wanted, moved):
    layer = DescriptorModule(descriptor)
    positions, cells, ones = leaves(POSITIONS, CELLS, np.ones((8, 3)))
    tensors = [positions, torch.tensor(NUMBERS), cells, torch.tensor(PBC), torch.tensor(BATCH)]
    arguments = (layer._handle.number, wanted, moved, tensors + [ones] * bool(wanted or moved))
    assert set(torch.library.opcheck(derivative, arguments).values()) == {"SUCCESS"}


@pytest.fixture
def energies(descriptor):
    """Ours and plain PyTorch's, as functions of the positions."""
    layer = DescriptorModule(descriptor)
    rest = [torch.tensor(array) for array in (NUMBERS, CELLS, PBC, BATCH)]
    return (
        lambda positions: (layer(positions, *rest) ** 2).sum(),
        lambda positions: (formula(torch, positions, NUMBERS, rest[1], PBC, BATCH) ** 2).sum(),
    )


def along(function, x):
    return torch.func.jvp(function, (x,), (x.detach().cos(),))[1]


def twice_by_a_weight(f, x):
    """A force loss's curvature in a weight of the network, which takes none of the descriptor's."""
    slope = torch.func.grad(lambda w: (torch.func.grad(lambda y: torch.sin(w * f(y)))(x) ** 2).sum())
    return torch.func.grad(slope)(torch.tensor(0.1, dtype=torch.float64))


TRANSFORMS = {
    "reverse twice": lambda f, x: torch.func.jacrev(torch.func.grad(f))(x),
    "hessian": lambda f, x: torch.func.hessian(f)(x),
    "reverse of forward": lambda f, x: torch.func.grad(lambda y: along(f, y))(x),
    "hvp": lambda f, x: torch.autograd.functional.hvp(f, x, x.cos())[1],
    "weights": twice_by_a_weight,
    "forward of a hvp": lambda f, x: along(lambda v: torch.func.jvp(torch.func.grad(f), (x,), (v,))[1], x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_torch_func(energies, name):
    ours, theirs = (TRANSFORMS[name](f, torch.tensor(POSITIONS)) for f in energies)
    assert_close(ours, theirs.numpy(), 1e-12)


def test_compile(energies):
    (energy, plain), (x,) = energies, leaves(POSITIONS)
    compiled = torch.compile(energy, backend="aot_eager", fullgraph=True)
    ours, theirs = (torch.autograd.grad(f(x), x)[0] for f in (compiled, plain))
    assert_close(ours, theirs.numpy(), 1e-12)
    x, dual = x.detach(), torch.autograd.forward_ad
    for transform in (along, lambda f, x: torch.func.grad(f)(x)):
        ours = torch.compile(transform, backend="aot_eager", fullgraph=True)(energy, x)
        assert_close(ours, transform(plain, x).numpy(), 1e-12)
    # From 2.14 on, PyTorch refuses this before we can.
    refusal = pytest.raises((NotDifferentiableError, RuntimeError), match=r"drops tangents|drop the tangent")
    with dual.dual_level(), refusal:
        compiled(dual.make_dual(x, x))


def test_what_cannot_be_differentiated_is_refused_and_never_zero(energies):
    energy, (positions,) = energies[0], leaves(POSITIONS)
    with pytest.raises(NotDifferentiableError, match="forward mode"):
        along(lambda x: along(energy, x), positions)
    result = energy(positions)
    with pytest.raises(NotDifferentiableError, match="third time"):
        for _ in range(3):
            (result,) = torch.autograd.grad((result**2).sum(), positions, create_graph=True)


def test_a_cell_may_be_written_out_and_values_changed_in_place(descriptor):
    layer, (a,) = DescriptorModule(descriptor), leaves(3.0)
    listed, whole = (
        torch.autograd.grad(layer([[0.0, 0, 0]], [14], cell, True).mul_(2).sum(), a)[0].item()
        for cell in ([[a, 0, 0], [0, a, 0], [0, 0, a]], a * torch.eye(3, dtype=a.dtype))
    )
    assert listed == pytest.approx(whole, rel=1e-14) != 0


def test_a_state_dict_knows_its_parameters_by_name(descriptor):
    state = DescriptorModule(descriptor, ["scale", "cutoff"]).state_dict()
    reordered = DescriptorModule(descriptor, ["cutoff", "scale"])
    reordered.load_state_dict(state)
    assert reordered.descriptor.parameters == descriptor.parameters
    with pytest.raises(RuntimeError, match=r"Missing key.*cutoff"):
        reordered.load_state_dict(DescriptorModule(descriptor, ["scale"]).state_dict())


def soap(cutoff=4.0, species=("Si", "C"), n_max=2, **options):
    return DescriptorModule(SOAP(species, cutoff, n_max, 1), **options)


def cluster(seed, **options):
    return DescriptorModule(ClusterExpansion(["Si"], 4.0, 3, 2, 5, seed=seed), **options)


def silicon(**changes):
    (calculator := EnzymeSW()).set(changes)
    return PotentialModule(calculator, ["epsilon"])


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("saved", "other", "difference"),
    [
        (soap, lambda: soap(cutoff=4.5), "cutoff"),
        (soap, lambda: soap(species=["Si", "O"]), "species"),
        (soap, lambda: soap(n_max=3), "n_max"),
        (lambda: soap(trainable="sigma"), lambda: soap(cutoff=4.5, trainable="sigma"), "cutoff"),
        (lambda: cluster(0), lambda: cluster(1), "radial"),
        (lambda: cluster(0), soap, "kind"),
        (silicon, lambda: silicon(sigma=2.0), "sigma"),
    ],
)
def test_a_state_dict_is_refused_by_a_layer_that_computes_something_else(saved, other, difference, strict):
    state = {key: 0.9 * value.half() for key, value in torch.nn.Sequential(saved()).state_dict().items()}
    count = len(state)
    assert not any(torch.nn.Sequential(saved()).load_state_dict(state, strict))
    with pytest.raises(RuntimeError, match=f"0 differs from the one that was saved in its .*{difference}"):
        torch.nn.Sequential(other()).load_state_dict(state, strict)
    assert len(state) == count


def test_a_state_dict_loads_wherever_the_layer_then_computes_the_same():
    other = cluster(1, trainable=True)
    other.load_state_dict(cluster(0, trainable=True).state_dict())
    assert other.descriptor.parameters == cluster(0).descriptor.parameters
    thawed = soap(trainable="cutoff").load_state_dict(soap().state_dict(), strict=False)
    assert (thawed.missing_keys, thawed.unexpected_keys) == (["_values.[cutoff]"], [])
    first_release = soap(trainable="cutoff")
    first_release.load_state_dict({"_values.[cutoff]": torch.tensor(4.5)})
    assert first_release.descriptor.parameters["cutoff"] == 4.5


def test_tensors_on_meta_give_no_values(descriptor):
    layer, positions = DescriptorModule(descriptor, ["eta"]), torch.tensor(POSITIONS)
    with pytest.raises(InputError, match="meta"):
        layer(positions, NUMBERS, torch.tensor(CELLS, device="meta"), PBC, BATCH)
    with pytest.raises(InputError, match="meta"):
        layer.to("meta")(positions, NUMBERS, CELLS, PBC, BATCH)
    shaped = layer(positions.to("meta"), NUMBERS, CELLS, PBC, BATCH)
    assert shaped.is_meta and shaped.shape == (8, 3)
    layer.load_state_dict(DescriptorModule(descriptor, ["eta"]).state_dict(), assign=True)
    assert layer.descriptor.parameters == descriptor.parameters


def test_a_grad_scaler_skips_the_steps_that_overflow(descriptor):
    layer = DescriptorModule(descriptor, ["eta"])
    positions, cells, weights = leaves(POSITIONS, CELLS, [0.3, -0.2, 0.1], dtype=torch.float32)
    optimizer = torch.optim.SGD([*layer.parameters(), weights], 1e-4)
    scaler, moved = torch.amp.GradScaler("cpu", 2.0**127, backoff_factor=2.0**-120), []
    for _ in range(2):
        optimizer.zero_grad()
        loss = 1e3 * force_loss(layer(positions, NUMBERS, cells, PBC, BATCH), positions, cells, weights)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        moved.append(layer.trainable["eta"].tolist() != [0.1, 0.2])
    assert (moved, scaler.get_scale()) == ([False, True], 2.0**7)


def test_an_infinite_gradient_spoils_its_own_structure_only(descriptor):
    positions, cells = leaves(POSITIONS, CELLS)
    values = DescriptorModule(descriptor)(positions, NUMBERS, cells, PBC, BATCH)
    given = torch.ones_like(values)
    clean = torch.autograd.grad(values, (positions, cells), given, retain_graph=True)
    given[np.argmax(BATCH == 2), 1] = torch.inf
    spoilt = torch.autograd.grad(values, (positions, cells), given)
    for actual, expected, hit in zip(spoilt, clean, (BATCH == 2, np.arange(4) == 2), strict=True):
        assert actual[hit].isnan().all() and torch.equal(actual[~hit], expected[~hit])


def test_an_empty_vmap(energies):
    (none,) = leaves(np.zeros((0, 8, 3)))
    assert torch.vmap(torch.func.grad(energies[0]))(none).shape == (0, 8, 3)
    assert torch.vmap(torch.vmap(energies[0]))(none.expand(2, 0, 8, 3)).shape == (2, 0)
    assert torch.vmap(torch.vmap(energies[0]))(none[:, None].expand(0, 2, 8, 3)).shape == (0, 2)
    torch.vmap(energies[0])(none).sum().backward()
    assert none.grad.shape == (0, 8, 3)


def test_a_graph_whose_module_is_gone_says_so(descriptor):
    number = DescriptorModule(descriptor)._handle.number
    gc.collect()
    with pytest.raises(InputError, match="was deleted"):
        derivative(number, [], [], leaves(POSITIONS))


def test_float32_stays_float32(descriptor):
    results = []
    for dtype in (torch.float32, torch.float64):
        positions, cells, weights = leaves(POSITIONS, CELLS, [0.3, -0.2, 0.1], dtype=dtype)
        values = DescriptorModule(descriptor, ["eta"])(positions, NUMBERS, cells, PBC, BATCH)
        force_loss(values, positions, cells, weights).backward()
        results.append([values.detach(), positions.grad, cells.grad, weights.grad])
    for single, double in zip(*results, strict=True):
        assert single.dtype == torch.float32
        assert_close(single, double.numpy(), 1e-4)


def test_lists_are_kept_by_content_and_within_a_limit(descriptor, monkeypatch):
    searches, search = [], Kernel.neighbors
    monkeypatch.setattr(Kernel, "neighbors", lambda *arguments: searches.append(1) or search(*arguments))
    positions = [torch.tensor(POSITIONS + 0.1 * i * POSITIONS) for i in range(3)]
    for keep, count in ((1000, 3), (32, 6)):
        layer = DescriptorModule(descriptor, keep=keep)
        searches.clear()
        first, second = ([layer(x.clone(), NUMBERS, CELLS, PBC, BATCH) for x in positions] for _ in range(2))
        assert len(searches) == count
        assert all(map(torch.equal, first, second))
    layer(positions[1], NUMBERS, CELLS, PBC, BATCH)
    positions[1].copy_(positions[0])
    assert torch.equal(layer(positions[1], NUMBERS, CELLS, PBC, BATCH), first[0])


def test_a_cached_jacobian_changes_nothing_and_follows_the_hyperparameters(descriptor, monkeypatch):
    def gradient(layer):
        positions, weights = leaves(POSITIONS, [0.3, -0.2, 0.1])
        energy = torch.tanh(layer(positions, NUMBERS, CELLS, PBC, BATCH) @ weights).sum()
        (forces,) = torch.autograd.grad(energy, positions, create_graph=True)
        return torch.autograd.grad((forces**2).sum(), weights)[0]

    plain, cached = (
        DescriptorModule(descriptor, ["eta"], cache_jacobian=x).requires_grad_(False) for x in (False, True)
    )
    for _ in range(2):
        expected = gradient(plain).numpy()
        assert_close(gradient(cached), expected, 1e-13)
        with monkeypatch.context() as patch:
            for name in ("values", "vjp", "jvp", "vjp_tangent", "jacobian"):
                patch.delattr(Kernel, name)
            assert_close(gradient(cached), expected, 1e-13)
        for layer in (plain, cached):
            layer.trainable["eta"] *= 2


def test_trained_hyperparameters_survive_copies_and_leave_the_original(descriptor):
    layer = DescriptorModule(descriptor, trainable=["cutoff"])
    layer(POSITIONS, NUMBERS, CELLS, PBC, BATCH)
    with torch.no_grad():
        layer.trainable["cutoff"] += 1.5
    assert (descriptor.parameters["cutoff"], layer.descriptor.parameters["cutoff"]) == (4.0, 5.5)
    descriptor.set(cutoff=5.5)
    restored = DescriptorModule(descriptor, trainable=["cutoff"])
    restored.load_state_dict(layer.state_dict())
    for each in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), restored):
        values = each(POSITIONS, NUMBERS, CELLS, PBC, BATCH).detach()
        assert_close(values, np.vstack(descriptor.compute(structures()))[ORDER], 1e-14)


def test_pickles_of_version_1_load(descriptor):
    layer, potential = pickle.loads(Path(__file__).with_name("modules-v1.pickle").read_bytes())
    values = layer(POSITIONS, NUMBERS, CELLS, PBC, BATCH).detach()
    assert_close(values, np.vstack(descriptor.compute(structures()))[ORDER], 1e-14)
    assert list(layer.trainable) == ["scale", "eta"]

    atoms, trained = bulk("Si", cubic=True), EnzymeSW()
    trained.set(sigma=2.0)
    energy = potential(atoms.positions, atoms.numbers, atoms.cell, atoms.pbc).sum()
    assert energy.item() == pytest.approx(trained.get_potential_energy(atoms), rel=1e-13)


def test_a_graph_outlives_its_module(descriptor):
    (positions,) = leaves(POSITIONS)
    values = DescriptorModule(descriptor)(positions, NUMBERS, CELLS, PBC, BATCH)
    gc.collect()
    values.sum().backward()
    expected = descriptor.vjp(structures(), [np.ones((len(atoms), 3)) for atoms in structures()])
    assert_close(positions.grad, np.vstack(expected)[ORDER], 1e-13)


def test_rows_with_equal_hyperparameters_get_their_own_gradients():
    rows = [{"zeta": 2, "lambda": sign, "eta": 0.01} for sign in (1, -1)]
    descriptor = SymmetryFunctions(["Si", "C"], 4.0, {"g4": rows})
    layer = DescriptorModule(descriptor, "g4.eta")
    layer(POSITIONS, NUMBERS, CELLS, PBC, BATCH)[:, 1].sum().backward()
    first, second = layer.trainable["g4.eta"].grad
    assert first == 0 > second


def test_a_potential_gives_its_calculators_forces_and_parameter_gradients():
    atoms, calculator = structures()[0], EnzymeSW()
    atoms.numbers[:] = 14
    layer = wrap(calculator, trainable=["epsilon", "sigma"])
    assert isinstance(layer, PotentialModule)
    (positions,) = leaves(atoms.positions)
    energies = layer(positions, atoms.numbers, atoms.cell, atoms.pbc)
    (gradient,) = torch.autograd.grad(energies.sum(), positions, create_graph=True)
    assert_close(energies.detach(), calculator.get_property("energies", atoms), 1e-13)
    assert_close(-gradient.detach(), calculator.get_forces(atoms), 1e-13)
    (gradient**2).sum().backward()
    expected = calculator.parameter_gradient(atoms, 0.0, forces=2 * calculator.get_forces(atoms))
    for name, parameter in layer.trainable.items():
        assert parameter.grad.item() == pytest.approx(expected[name], rel=1e-12)
    assert layer.potential.parameters == calculator.parameters


def test_compiled_functions(tmp_path):
    (tmp_path / "functions.cpp").write_text(FUNCTIONS)
    module = ad.load(tmp_path / "functions.cpp")
    chain, gather, index = wrap(module.chain), wrap(module.gather), torch.tensor([2, 0, 0])
    x, k = leaves([0.3, -0.7, 1.1], 1.7)

    def both(x, k):
        return chain(gather(x, index, 3, torch.zeros(3)), len(x), k)

    y = x * x[index].exp()
    assert both(x, k).item() == pytest.approx((k * (y[1:] * y[:-1]).sin().sum()).item(), rel=1e-14)
    assert torch.autograd.gradcheck(both, (x, k), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(both, (x, k), check_fwd_over_rev=True)
    assert chain(x.float(), 3, 2.0).dtype == torch.float32
    with pytest.raises(InputError, match="takes 3 arguments"):
        chain(x, 3)
    with pytest.raises(InputError, match=r"\(index\) of gather must hold integers"):
        gather(x, x, 3, x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positions": POSITIONS[:, :2]}, "positions must have shape"),
        ({"positions": POSITIONS.astype(int)}, "positions must be float32 or float64"),
        ({"positions": POSITIONS.astype(np.float16)}, "must be float32 or float64, not float16"),
        ({"positions": POSITIONS * np.nan}, "NaN|finite"),
        ({"numbers": NUMBERS + 1}, "Si"),
        ({"numbers": ["Si"] * 8}, "must hold numbers"),
        ({"batch": BATCH + 1}, "batch holds 4, but there are 4 cells"),
        ({"batch": None}, "without batch=, the cell must have shape"),
        ({"cell": CELLS[0]}, "with batch=, the cell must have shape"),
        ({"cell": None}, "give a cell for each structure"),
        ({"pbc": None}, "give pbc too"),
    ],
)
def test_bad_arguments_are_named(descriptor, change, message):
    arguments = {"positions": POSITIONS, "numbers": NUMBERS, "cell": CELLS, "pbc": PBC, "batch": BATCH}
    with pytest.raises(InputError, match=message):
        DescriptorModule(descriptor)(**arguments | change)


def test_bad_options_are_named(descriptor):
    with pytest.raises(InputError, match="did you mean 'cutoff'"):
        DescriptorModule(descriptor, trainable=["cutof"])
    with pytest.raises(InputError, match="descriptors"):
        DescriptorModule(EnzymeSW())
    with pytest.raises(InputError, match=r"function from ad\.load"):
        wrap(print)
