"""Behler's G2 and G4 in vectorised PyTorch, for structures whose pairs and triplets are listed beforehand."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from ase import Atoms
from ase.neighborlist import neighbor_list

from libdescriptor import SymmetryFunctions


class PlainSymmetryFunctions:
    """It lists only triplets that count, and broadcasts G4's formula over them and the columns.

    With `factored`, it is tuned by hand as well: each distinct Gaussian and angular factor is evaluated once,
    and the sum over an atom's triplets is a matrix product of the two.
    """

    def __init__(self, descriptor: SymmetryFunctions, structures: Sequence[Atoms], factored: bool) -> None:
        values = descriptor.parameters
        self.factored = factored
        self.rows = [torch.tensor(values[f"g4.{name}"]) for name in ("zeta", "lambda", "eta")]
        self.cutoff = values["cutoff"]
        self.radial = torch.tensor(values["g2.eta"]), torch.tensor(values["g2.Rs"])
        etas, gaussian = np.unique(values["g4.eta"], return_inverse=True)
        angles, angular = np.unique(
            np.c_[values["g4.zeta"], values["g4.lambda"]], axis=0, return_inverse=True
        )
        self.etas, self.angles = torch.tensor(etas), angles.tolist()
        self.columns = torch.tensor(gaussian * len(angles) + angular.ravel())

        pairs, triplets = [], []  # (centre, neighbour, shift), and each centre's pairs of those pairs.
        start = 0
        for atoms in structures:
            i, j, vectors, shifts = neighbor_list("ijDS", atoms, self.cutoff)
            for center in range(len(atoms)):
                (own,) = np.nonzero(i == center)
                both = own[np.array(np.triu_indices(len(own), 1))]
                close = np.linalg.norm(vectors[both[0]] - vectors[both[1]], axis=1) < self.cutoff
                triplets.append(both[:, close] + sum(len(part[0]) for part in pairs))
            pairs.append((i + start, j + start, shifts @ atoms.cell.array))
            start += len(atoms)
        self.i, self.j, self.shifts = (torch.tensor(np.concatenate(x)) for x in zip(*pairs, strict=True))
        padded = np.zeros((2, start, max(part.shape[1] for part in triplets)), int)
        for center, part in enumerate(triplets):
            padded[:, center, : part.shape[1]] = part
        self.first, self.second = torch.tensor(padded.reshape(2, -1) if factored else np.hstack(triplets))
        self.present = (self.first != self.second).double()

    def __call__(self, positions: torch.Tensor) -> torch.Tensor:
        d = positions.index_select(0, self.j) - positions.index_select(0, self.i) + self.shifts
        r2 = (d * d).sum(1)
        r = r2.sqrt()
        f = self.fade(r)
        eta, shift = self.radial
        terms = torch.exp(-eta * (r[:, None] - shift) ** 2) * f[:, None]
        g2 = terms.new_zeros(len(positions), len(eta)).index_add(0, self.i, terms)

        by_pair = torch.stack([*(d.T / r), r, f])
        (*u, a, f_a), (*v, b, f_b) = (by_pair.index_select(1, index) for index in (self.first, self.second))
        cosine = u[0] * v[0] + u[1] * v[1] + u[2] * v[2]
        squares = a * a + b * b
        third = squares - 2 * a * b * cosine + (1 - self.present)
        weight = 2 * self.present * f_a * f_b * self.fade(third.sqrt())
        if not self.factored:
            zeta, sign, eta = self.rows
            angular = (0.5 + 0.5 * sign * cosine[:, None]) ** zeta
            terms = angular * torch.exp(-eta * (squares + third)[:, None]) * weight[:, None]
            g4 = terms.new_zeros(len(positions), len(eta)).index_add(0, self.i[self.first], terms)
            return torch.cat([g2, g4], 1)
        gaussians = torch.exp(-self.etas[:, None] * (squares + third)) * weight
        angular = torch.stack([(0.5 + 0.5 * sign * cosine) ** zeta for zeta, sign in self.angles])
        left, right = (x.view(len(x), len(positions), -1).transpose(0, 1) for x in (gaussians, angular))
        g4 = (left @ right.transpose(1, 2)).flatten(1).index_select(1, self.columns)
        return torch.cat([g2, g4], 1)

    def fade(self, r: torch.Tensor) -> torch.Tensor:
        return 0.5 * torch.cos(math.pi / self.cutoff * r) + 0.5
