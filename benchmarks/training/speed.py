"""A training step against plain PyTorch, and the fused potential against its parts."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import bulk

from benchmarks.common.peers import require
from benchmarks.common.report import Target, print_times
from benchmarks.common.timing import interleave, repeated
from libdescriptor import EnzymeSW, NeuralPotential, SymmetryFunctions


def silicon(cells: int, seed: int) -> Atoms:
    atoms = bulk("Si", cubic=True).repeat(cells)
    atoms.rattle(0.1, seed=seed)
    return atoms


def model() -> tuple[SymmetryFunctions, Any]:
    """set51 at 5 Å, and a network 51-30-30-1."""
    torch = require("torch")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    nn = torch.nn
    network = nn.Sequential(nn.Linear(51, 30), nn.Tanh(), nn.Linear(30, 30), nn.Tanh(), nn.Linear(30, 1))
    return SymmetryFunctions(["Si"], 5.0, "set51", threads=1), network.double()


def training_steps(frames: list[Atoms]) -> dict[str, Callable[[], Any]]:
    """By code, a step of Adam on one batch, which returns the gradient that it followed."""
    descriptor, _ = model()
    import torch

    from benchmarks.training.plain_torch import PlainSymmetryFunctions
    from libdescriptor.torch import DescriptorModule

    reference = EnzymeSW()
    energies = torch.tensor([reference.get_potential_energy(atoms) for atoms in frames], dtype=torch.float64)
    forces = torch.tensor(np.vstack([reference.get_forces(atoms) for atoms in frames]))
    positions = torch.tensor(np.vstack([atoms.positions for atoms in frames]), requires_grad=True)
    batch = torch.repeat_interleave(torch.tensor([len(atoms) for atoms in frames]))
    cells = torch.tensor(np.array([atoms.cell.array for atoms in frames]))
    rest = (torch.full((len(batch),), 14), cells, torch.tensor(True), batch)

    def stepper(describe: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        network = model()[1]
        weights = list(network.parameters())
        optimizer = torch.optim.Adam(weights, fused=True)

        def step() -> Any:
            optimizer.zero_grad()
            own = network(describe(positions, *arguments))[:, 0]
            (gradient,) = torch.autograd.grad(own.sum(), positions, create_graph=True)
            errors = torch.zeros_like(energies).index_add(0, batch, own) - energies
            loss = ((errors / batch.bincount()) ** 2).mean() + ((gradient + forces) ** 2).mean()
            loss.backward(inputs=weights)
            optimizer.step()
            return weights[0].grad

        return step

    layer, shifts = DescriptorModule(descriptor, keep=1), itertools.cycle([0.0, 1.0])

    def unseen(positions: Any, *arguments: Any) -> Any:
        """As when batches are drawn afresh in each epoch: nothing that was kept applies."""
        return layer(positions + next(shifts), *arguments)

    return {
        "libdescriptor": stepper(DescriptorModule(descriptor), *rest),
        "libdescriptor, a new batch": stepper(unseen, *rest),
        "libdescriptor, Jacobian cached": stepper(DescriptorModule(descriptor, cache_jacobian=True), *rest),
        "PyTorch": stepper(PlainSymmetryFunctions(descriptor, frames, factored=False)),
        "PyTorch, factored by hand": stepper(PlainSymmetryFunctions(descriptor, frames, factored=True)),
    }


def step(options: argparse.Namespace) -> list[Target]:
    steps = training_steps([silicon(2, seed) for seed in range(8)])
    first, *others = (call().numpy().copy() for call in steps.values())
    for other in others:
        np.testing.assert_allclose(other, first, rtol=0, atol=1e-10 * np.abs(first).max())
    times = interleave({name: repeated(call) for name, call in steps.items()})
    print_times("One step on energies and forces: 8 structures of 64 atoms", times, "libdescriptor")
    rivals = (name for name in times if name.startswith("PyTorch"))
    return [
        Target(f"A training step, against {name}", times[name] / times["libdescriptor"], 10, 40)
        for name in rivals
    ]


def fused(options: argparse.Namespace) -> list[Target]:
    descriptor, network = model()
    import torch

    calculator = NeuralPotential.from_torch(descriptor, {"Si": network}, threads=1)
    network.requires_grad_(False)

    def in_parts(atoms: Atoms) -> np.ndarray:
        values = torch.from_numpy(descriptor.compute(atoms)).requires_grad_()
        (cotangent,) = torch.autograd.grad(network(values).sum(), values)
        return -descriptor.vjp(atoms, cotangent.numpy())

    frames = [silicon(4, 0), silicon(4, 0)]
    frames[1].rattle(0.01, seed=1)  # As far as in a step of dynamics, so that no result can be reused.
    np.testing.assert_allclose(calculator.get_forces(frames[0]), in_parts(frames[0]), rtol=0, atol=1e-10)

    def alternating(forces: Callable[[Atoms], np.ndarray]) -> Callable[[], np.ndarray]:
        turns = itertools.cycle(frames)
        return lambda: forces(next(turns))

    codes = {"NeuralPotential": calculator.get_forces, "compute, PyTorch and vjp": in_parts}
    times = interleave({name: repeated(alternating(forces)) for name, forces in codes.items()})
    print_times("Forces on 512 atoms", times, "NeuralPotential")
    ratio = times["compute, PyTorch and vjp"] / times["NeuralPotential"]
    return [Target("Fused forces, against their parts", ratio, 1, 1.5)]
