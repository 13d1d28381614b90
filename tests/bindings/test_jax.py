import pickle

import numpy as np
import pytest

from libdescriptor import InputError, NotDifferentiableError, ad
from tests.descriptors.cases import assert_close, custom
from tests.training.cases import FUNCTIONS, formula, joined

try:
    import jax
    import jax.numpy as jnp

    from libdescriptor.jax import wrap

    enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64
except ImportError:
    pytestmark = pytest.mark.skip(reason="JAX is not installed")

(POSITIONS, NUMBERS, CELLS, PBC, BATCH), _ = joined()
WEIGHTS = np.array([0.3, -0.2, 0.1])
PARAMETERS = {"scale": 1.5, "eta": np.array([0.1, 0.2]), "cutoff": 4.0}


@pytest.fixture
def describe(tmp_path):
    with enable_x64():
        yield wrap(custom(tmp_path))


def plain(positions, numbers, cells, pbc, batch, parameters=None):
    return formula(jnp, positions, NUMBERS, cells, PBC, BATCH, **parameters or {})


def force_loss(describe):
    def energy(weights, positions, cells, parameters):
        return jnp.tanh(describe(positions, NUMBERS, cells, PBC, BATCH, parameters) @ weights).sum()

    def loss(*arguments):
        value, (forces, by_cell) = jax.value_and_grad(energy, (1, 2))(*arguments)
        return value**2 + (forces**2).sum() + (by_cell**2).sum()

    return loss


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("wrt", [(0,), (0, 1, 2, 3)])
def test_a_loss_on_forces_and_stress_has_the_gradients_of_plain_jax(describe, jit, wrt):
    arguments = (WEIGHTS, POSITIONS, CELLS, PARAMETERS)
    ours = jax.value_and_grad(force_loss(describe), wrt)
    theirs = jax.jit(jax.value_and_grad(force_loss(plain), wrt))
    results = (jax.tree.leaves(f(*arguments)) for f in (jax.jit(ours) if jit else ours, theirs))
    for actual, expected in zip(*results, strict=True):
        assert_close(np.asarray(actual), np.asarray(expected), 1e-12)


@pytest.mark.parametrize("outer", ["jacrev", "jacfwd"])
def test_a_hessian_with_every_argument_traced(describe, outer):
    def hessian(f):
        energy = getattr(jax, outer)(jax.grad(lambda *arguments: (f(*arguments) ** 2).sum()))
        return np.asarray(jax.jit(energy)(POSITIONS, NUMBERS, CELLS, PBC, BATCH))

    assert_close(hessian(describe), hessian(plain), 1e-12)


def test_a_force_loss_has_a_hessian_by_the_weights_and_a_wrapper_pickles(describe):
    ours, theirs = (
        np.asarray(jax.jit(jax.hessian(force_loss(f)))(WEIGHTS, POSITIONS, CELLS, PARAMETERS))
        for f in (pickle.loads(pickle.dumps(describe)), plain)
    )
    assert_close(ours, theirs, 1e-12)


def test_single_precision(describe):
    gradient = jax.jit(jax.grad(force_loss(describe)))
    expected = np.asarray(gradient(WEIGHTS, POSITIONS, CELLS, None))
    with enable_x64(False):
        actual = gradient(WEIGHTS, POSITIONS, CELLS, None)
    assert actual.dtype == np.float32
    assert_close(np.asarray(actual), expected, 1e-4)


def test_refusals(describe):
    def total(factor):
        return describe(factor * POSITIONS, NUMBERS, CELLS, PBC, BATCH).sum()

    with pytest.raises(NotDifferentiableError, match="third time"):
        jax.grad(jax.grad(jax.grad(total)))(1.0)
    with pytest.raises(NotDifferentiableError, match="forward mode"):
        jax.grad(jax.jacfwd(total))(1.0)
    with pytest.raises(InputError, match="batch holds 4"):
        describe(POSITIONS, NUMBERS, CELLS, PBC, BATCH + 1)
    with pytest.raises(InputError, match="did you mean 'eta'"):
        describe(POSITIONS, NUMBERS, CELLS, PBC, BATCH, {"etta": 1.0})


def test_compiled_functions(tmp_path):
    (tmp_path / "functions.cpp").write_text(FUNCTIONS)
    module = ad.load(tmp_path / "functions.cpp")
    chain, gather, index = wrap(module.chain), wrap(module.gather), np.array([2, 0, 0])

    def ours(x, k):
        return chain(gather(x, index, 3, jnp.zeros(3)), len(x), k)

    def theirs(x, k):
        y = x * jnp.exp(x[index])
        return k * jnp.sin(y[1:] * y[:-1]).sum()

    def results(f):
        second = jax.jit(jax.value_and_grad(lambda x, k: f(x, k) + (jax.grad(f)(x, k) ** 2).sum(), (0, 1)))
        return np.hstack(jax.tree.leaves(second(np.array([0.3, -0.7, 1.1]), 1.7)))

    with enable_x64():
        assert_close(results(ours), results(theirs), 1e-13)


def test_an_empty_vmap_and_an_overflow(describe):
    def gradient(positions, scale=1.0):
        return jax.grad(lambda x: scale * describe(x, NUMBERS, CELLS, PBC, BATCH).sum())(positions)

    assert jax.vmap(gradient)(np.zeros((0, 8, 3))).shape == (0, 8, 3)
    assert np.isnan(jax.jit(gradient)(POSITIONS, np.inf)).all()
