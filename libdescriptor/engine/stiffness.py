"""A structure's exact Hessian, factorised, to steer a relaxation through its soft modes.

Wires, sheets and long molecules bend a million times more easily than they stretch, which a quasi-Newton
method learns only in thousands of steps. Those are also the structures whose atoms can be ordered so that
the Hessian is a narrow band.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.sparse import csr_matrix, tril
from scipy.sparse.csgraph import reverse_cuthill_mckee

from libdescriptor.engine.model import Model
from libdescriptor.engine.neighbors import Neighbors
from libdescriptor.support.arrays import Floats

_MOST_ENTRIES = 1 << 26
_FLOPS_A_NEIGHBOUR = 300  # What LAPACK does while a quick potential finds one neighbour's force.


class Stiffness:
    """`cost` is a guess at that of `solver` and its use, in evaluations of the forces. It reads no clock."""

    def __init__(self, model: Model, neighbors: Neighbors, fixed: NDArray[np.bool_]) -> None:
        self._model, self._neighbors, count = model, neighbors, len(fixed)
        i, j, _ = neighbors.pairs(model.cutoffs.max(), model.thread_count)
        order = reverse_cuthill_mckee(csr_matrix((np.ones(len(i)), (i, j)), (count, count)), True)
        self._free = (3 * order[~fixed[order], None] + np.arange(3)).ravel()
        ranks = np.argsort(order)
        # Atoms are coupled if they share a neighbour.
        width = 3 * min(2 * int(np.abs(ranks[i] - ranks[j]).max(initial=0)) + 1, count)
        algebra = 3 * count * width * (width + 200) / (_FLOPS_A_NEIGHBOUR * (len(i) + 12 * count))
        fits = 0 < len(self._free) * width <= _MOST_ENTRIES
        self.cost = 4 * len(i) / count + algebra if fits else math.inf

    def solver(self, residual: float) -> Callable[[Floats], None] | None:
        """What turns 3N forces into moves, in place. None if the structure is far from any minimum."""
        free = self._free
        lower = tril(self._model.hessian(self._neighbors).tocsr()[free][:, free], format="coo")
        below = lower.row - lower.col
        # Forces that are left can make a soft mode unstable, by about this much for each Å of leverage.
        for shift in max(residual, 1e-8) * np.array([0.1, 1, 10, 100]):
            band = np.zeros((below.max(initial=0) + 1, len(free)), order="F")
            band[below, lower.col] = lower.data
            band[0] += shift
            try:
                factor = cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
                break
            except np.linalg.LinAlgError:
                continue
        else:
            return None

        def solve(forces: Floats) -> None:
            forces[free] = cho_solve_banded((factor, True), forces[free], check_finite=False)

        return solve
