"""Train a network on energies and forces in PyTorch, then compile it into a calculator.

Stillinger-Weber silicon stands in for reference data.
"""

import numpy as np
import torch
from ase.build import bulk

from libdescriptor import EnzymeSW, NeuralPotential, SymmetryFunctions
from libdescriptor.torch import DescriptorModule

rng = np.random.default_rng(0)
torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
frames = [bulk("Si", a=rng.uniform(5.3, 5.55), cubic=True) for _ in range(41)]
for atoms in frames:
    atoms.rattle(0.1, rng=rng)
test, reference = frames.pop(), EnzymeSW()

# One batch holds all the structures.
positions = torch.tensor(np.vstack([atoms.positions for atoms in frames]), requires_grad=True)
numbers = np.concatenate([atoms.numbers for atoms in frames])
cells = np.array([atoms.cell.array for atoms in frames])
sizes = torch.tensor([len(atoms) for atoms in frames])
batch = torch.repeat_interleave(sizes)
energies = torch.tensor([reference.get_potential_energy(atoms) for atoms in frames])
forces = torch.tensor(np.vstack([reference.get_forces(atoms) for atoms in frames]))

layer = DescriptorModule(SymmetryFunctions(["Si"], cutoff=4.0, functions="set51"))
standardise = torch.nn.BatchNorm1d(layer.width, momentum=1.0, affine=False)
standardise(layer(positions.detach(), numbers, cells, True, batch=batch))
network = torch.nn.Sequential(
    standardise, torch.nn.Linear(layer.width, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
)
network.eval()  # The statistics stay fixed from here on.
torch.nn.init.constant_(network[-1].bias, (energies / sizes).mean().item())

weights = list(network.parameters())
optimizer = torch.optim.LBFGS(weights, max_iter=200, line_search_fn="strong_wolfe")


def loss():
    own = network(layer(positions, numbers, cells, True, batch=batch))[:, 0]
    (gradient,) = torch.autograd.grad(own.sum(), positions, create_graph=True)
    errors = torch.zeros(len(frames)).index_add(0, batch, own) - energies
    total = ((errors / sizes) ** 2).mean() + ((gradient + forces) ** 2).mean()
    optimizer.zero_grad()
    total.backward(inputs=weights)  # Naming them spares the second derivatives by the positions.
    return total


optimizer.step(loss)

test.calc = NeuralPotential.from_torch(layer, {"Si": network})
expected = reference.get_forces(test)
print(
    f"Forces of {np.std(expected):.3f} eV/Å, with an error of {np.std(test.get_forces() - expected):.3f} eV/Å"
)
