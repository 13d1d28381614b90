import pytest
from ase.build import bulk

from benchmarks.training.speed import training_steps
from tests.descriptors.cases import assert_close


@pytest.mark.slow
def test_the_rivals_follow_the_same_gradients():
    frames = [bulk("Si", cubic=True), bulk("Si", a=5.2)]
    for atoms in frames:
        atoms.rattle(0.1)
    steps = training_steps(frames)
    for _ in range(2):
        expected = steps["PyTorch"]().numpy()
        for name in steps.keys() - {"PyTorch"}:
            assert_close(steps[name](), expected, 1e-9)
