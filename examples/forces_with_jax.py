"""The gradient of a force loss in JAX, by a model's weights and by its descriptor's cutoff."""

import jax
import jax.numpy as jnp
from ase.build import bulk

from libdescriptor import EnzymeSW, SymmetryFunctions
from libdescriptor.jax import wrap

jax.config.update("jax_enable_x64", True)
atoms = bulk("Si", cubic=True)
atoms.rattle(0.1)
forces = EnzymeSW().get_forces(atoms)

rows = {
    "g2": [{"eta": 2.0, "Rs": 2.0}, {"eta": 2.0, "Rs": 2.7}],
    "g5": [{"zeta": 2, "lambda": 1, "eta": 0.05}],
}
describe = wrap(SymmetryFunctions(["Si"], cutoff=3.5, functions=rows))


def energy(model, positions):
    values = describe(positions, atoms.numbers, atoms.cell, atoms.pbc, parameters={"cutoff": model["cutoff"]})
    return (values @ model["weights"]).sum()


@jax.jit
@jax.value_and_grad
def loss(model):
    return jnp.mean((jax.grad(energy, 1)(model, atoms.positions) + forces) ** 2)


model = {"weights": jnp.zeros(3), "cutoff": jnp.array(3.5)}
first, _ = loss(model)
for _ in range(200):
    last, gradient = loss(model)
    model = jax.tree.map(lambda x, slope: x - 0.2 * slope, model, gradient)
print(f"The force error fell from {first**0.5:.3f} to {last**0.5:.3f} eV/Å")
print(f"The cutoff is now {model['cutoff']:.2f} Å")
