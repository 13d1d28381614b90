from types import SimpleNamespace

import numpy as np
import pytest

from libdescriptor import InputError, NotDifferentiableError, ad
from tests.descriptors.cases import assert_close, custom
from tests.training.cases import FUNCTIONS, formula, joined

try:
    import tensorflow as tf

    from libdescriptor.tensorflow import wrap
except ImportError:
    pytestmark = pytest.mark.skip(reason="TensorFlow is not installed")

(POSITIONS, NUMBERS, CELLS, PBC, BATCH), _ = joined()


@pytest.fixture
def describe(tmp_path):
    return wrap(custom(tmp_path))


def plain(positions, numbers, cells, pbc, batch, parameters):
    functions = SimpleNamespace(einsum=tf.einsum, exp=tf.exp, stack=tf.stack, asarray=tf.constant)
    return formula(functions, positions, NUMBERS, cells, PBC, BATCH, **parameters)


def second_order(function, moved, variables):
    """The loss value + |∂value/∂moved|², and its gradients."""
    with tf.GradientTape() as outer:
        outer.watch(variables)
        with tf.GradientTape() as inner:
            inner.watch(moved)
            value = function()
        loss = value + sum(tf.reduce_sum(tf.convert_to_tensor(x) ** 2) for x in inner.gradient(value, moved))
    return [loss, *map(tf.convert_to_tensor, outer.gradient(loss, variables))]


def training_step(describe, dtype):
    weights, eta = (tf.Variable(x, dtype=dtype) for x in ([[0.3], [-0.2], [0.1]], [0.1, 0.2]))

    def step(positions, cells):
        def energy():
            return tf.reduce_sum(
                tf.tanh(describe(positions, NUMBERS, cells, PBC, BATCH, {"eta": eta}) @ weights)
            )

        return second_order(energy, [positions, cells], [weights, eta, positions, cells])

    return step


@pytest.mark.parametrize("how", ["eager", "graph", "any size", "inner graph", "float32"])
def test_a_loss_on_forces_and_stress_has_the_gradients_of_plain_tensorflow(describe, how):
    dtype = tf.float32 if how == "float32" else tf.float64
    step = training_step(tf.function(describe) if how == "inner graph" else describe, dtype)
    if how in ("graph", "any size"):
        shapes = [tf.TensorSpec([None, 3], dtype), tf.TensorSpec([None, 3, 3], dtype)]
        step = tf.function(step, input_signature=shapes if how == "any size" else None)
    ours = step(tf.constant(POSITIONS, dtype), tf.constant(CELLS, dtype))
    theirs = training_step(plain, tf.float64)(tf.constant(POSITIONS), tf.constant(CELLS))
    for actual, expected in zip(ours, theirs, strict=True):
        assert actual.dtype == dtype
        assert_close(actual.numpy(), expected.numpy(), 1e-4 if how == "float32" else 1e-12)


def test_refusals(describe):
    with pytest.raises(InputError, match="batch holds 4"):
        describe(POSITIONS, NUMBERS, CELLS, PBC, BATCH + 1)
    positions = tf.Variable(POSITIONS)
    with tf.GradientTape() as tape:
        *_, second = second_order(
            lambda: tf.reduce_sum(describe(positions, NUMBERS, CELLS, PBC, BATCH)), [positions], [positions]
        )
    with pytest.raises(NotDifferentiableError, match="third time"):
        tape.gradient(second, positions)


def test_a_transform_that_bypasses_the_gradient_is_refused_and_never_zero(describe):
    positions = tf.constant(POSITIONS)

    def energy(x):
        return tf.reduce_sum(describe(x, NUMBERS, CELLS, PBC, BATCH))

    def forces(x):
        with tf.GradientTape() as inner:
            inner.watch(x)
            value = energy(x)
        return inner.jacobian(value, x)

    for function in (lambda x: tf.vectorized_map(energy, tf.stack([x, x])), forces):
        with pytest.raises(LookupError, match=r"tf\.map_fn"), tf.GradientTape() as tape:
            tape.watch(positions)
            tape.gradient(function(positions), positions)

    def forward(x):
        with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
            return accumulator.jvp(energy(x))

    with pytest.raises(LookupError, match="forward mode"):
        tf.function(forward, autograph=False)(positions)


def test_compiled_functions(tmp_path):
    (tmp_path / "functions.cpp").write_text(FUNCTIONS)
    module = ad.load(tmp_path / "functions.cpp")
    chain, gather, index = wrap(module.chain), wrap(module.gather), np.array([2, 0, 0])
    x, k = tf.Variable(np.array([0.3, -0.7, 1.1])), tf.Variable(np.array(1.7))

    def ours():
        return chain(gather(x, index, 3, np.zeros(3)), 3, k)

    def theirs():
        y = x * tf.exp(tf.gather(x, index))
        return k * tf.reduce_sum(tf.sin(y[1:] * y[:-1]))

    actual = tf.function(lambda: second_order(ours, [x], [x, k]))()
    assert_close(np.hstack(actual), np.hstack(second_order(theirs, [x], [x, k])), 1e-13)
