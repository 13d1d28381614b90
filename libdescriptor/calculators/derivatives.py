"""Higher derivatives and parameter gradients of a potential, in ASE's and phonopy's conventions."""

from __future__ import annotations

import inspect
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from numpy.typing import ArrayLike

from libdescriptor.engine.model import Model
from libdescriptor.engine.neighbors import Neighbors, Structure, frame
from libdescriptor.engine.results import Tangents
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats, Integers, finite, integers
from libdescriptor.support.memory import room_for

if TYPE_CHECKING:
    import scipy.sparse

MAX_FORCE_CONSTANT_BYTES = 8 << 30
EQUILIBRIUM_FORCE = 0.01  # eV/Å
_MOST_ATOMS_IN_DENSE_HESSIAN = 300  # Beyond that, solving takes fewer products than the Hessian has rows.
# Slightly stricter than the runtime, so a cell has no volume wherever that leaves the stress out.
_FLATNESS = 2e-11
_PROBED_ROWS, _PROBING_STEP = 8, 0.01  # The step is in Å, and less than any atom's zero-point motion.

# The six unit strains in Voigt order. Each also picks its component out of a symmetric tensor.
_VOIGT = np.zeros((6, 3, 3))
np.add.at(_VOIGT, (range(6), [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]), 0.5)
_VOIGT += _VOIGT.transpose(0, 2, 1).copy()


class NoVolumeError(InputError, PropertyNotImplementedError):
    """Stress was asked of a structure with no volume. ASE's tools catch the second base."""


def volume(atoms: Atoms) -> float:
    cell = atoms.cell.array
    size = abs(float(np.linalg.det(cell)))
    if not size > _FLATNESS * np.linalg.norm(cell, axis=1).prod():
        raise NoVolumeError(
            "stress needs a cell with a volume: give the structure three independent cell vectors"
        )
    return size


def stresses_of(virials: Floats, cells: Floats) -> list[Floats | None]:
    """In ASE's order, from (B, 3, 3) of each. None where there is no volume, as `volume` judges that."""
    with np.errstate(all="ignore"):
        sizes = np.abs(np.linalg.det(cells))
        stresses = np.einsum("vij,bij->bv", _VOIGT, virials) / sizes[:, None]
        solid = (sizes > _FLATNESS * np.linalg.norm(cells, axis=2).prod(axis=1)) & np.isfinite(stresses).all(
            1
        )
    return [stress if has_one else None for stress, has_one in zip(stresses, solid.tolist(), strict=True)]


def hvp(model: Model, neighbors: Neighbors, atoms: Atoms, v: ArrayLike) -> Floats:
    return model.vjp_tangent(neighbors, Tangents(finite(v, "v", len(atoms), 3)))[1].positions


def hessian(model: Model, neighbors: Neighbors, atoms: Atoms) -> scipy.sparse.csr_matrix:
    if model.has_long_range:
        coupled = 1.5 * len(atoms)  # All of them, and a sum makes a copy.
    else:
        # Atoms are coupled up to twice the cutoff apart: at least four times as many as are neighbours.
        coupled = neighbors.distinct(4 * neighbors.mean_count(model.cutoffs.max(), model.threads))
    with room_for(20 * 9 * len(atoms) * coupled, "this Hessian", "use hvp, which needs none"):
        return model.hessian(neighbors).tocsr()


def force_constants(
    model: Model, neighbors: Neighbors, atoms: Atoms, rows: ArrayLike | None, order: int, has_tables: bool
) -> Floats:
    if np.ndim(order) or order not in (2, 3):
        raise InputError(f"order must be 2 or 3, not {order!r:.80}")
    count = len(atoms)
    chosen = np.arange(count, dtype=np.int32) if rows is None else integers(rows, "rows", None)
    if ((chosen < 0) | (chosen >= count)).any():
        raise InputError(f"rows must be atom indices from 0 to {count - 1}")
    if order == 3:
        from libdescriptor.engine.third_order import third_order_rows

        structure = Structure(*frame(atoms.positions, atoms.numbers, atoms.cell.array, atoms.pbc))
        advice = "pass fewer rows=, such as phono3py's primitive.p2s_map"
        with room_for(216 * len(chosen) * count**2, "these third-order force constants", advice):
            constants = third_order_rows(model, neighbors, structure, chosen)
        if has_tables and len(chosen):
            _warn_if_rough(model, atoms, chosen[:_PROBED_ROWS], constants[:_PROBED_ROWS])
        return constants
    if (size := 72 * len(chosen) * count) > MAX_FORCE_CONSTANT_BYTES:
        raise InputError(
            f"dense force constants would take {size / 2**30:.0f} GiB: pass rows=, or use get_hessian"
        )
    return model.hessian_rows(neighbors, chosen)


def _warn_if_rough(model: Model, atoms: Atoms, rows: Integers, constants: Floats) -> None:
    """A spline's third derivative magnifies the rounding of its table by the cube of the knots' density."""
    move = np.random.default_rng(0).normal(size=(len(atoms), 3)) / np.sqrt(3)
    ahead, behind = (
        model.hessian_rows(model.neighbors(positions, atoms.numbers, atoms.cell.array, atoms.pbc), rows)
        for positions in (atoms.positions + _PROBING_STEP * move, atoms.positions - _PROBING_STEP * move)
    )
    mean = (ahead - behind) / (2 * _PROBING_STEP)
    gap, size = np.abs(np.einsum("ijkabc,kc->ijab", constants, move) - mean).max(), np.abs(mean).max()
    if gap > 0.05 * size + 0.01:  # Symmetry may make them all 0.
        warnings.warn(
            f"this potential's tables are too rough for exact third derivatives: they differ by {gap:.2g} "
            f"eV/Å³ from their mean over ±{_PROBING_STEP} Å, which reaches {size:.2g}. For phonon lifetimes, "
            "use finite displacements, which average over the knots",
            stacklevel=5,
        )


def parameter_gradient(
    model: Model,
    neighbors: Neighbors,
    atoms: Atoms,
    energy: float,
    forces: ArrayLike | None,
    stress: ArrayLike | None,
) -> Floats:
    weight = float(finite(energy, "the weight on the energy"))
    if forces is None and stress is None:
        adjoints = model.vjp(neighbors, parameters=True)
        assert adjoints.parameters is not None
        return weight * adjoints.parameters
    # The weighted forces and stress are the energy's slope along one direction of positions and strain.
    positions = None if forces is None else -finite(forces, "the weights on the forces", len(atoms), 3)
    strain = None
    if stress is not None:
        strain = np.tensordot(finite(stress, "the weights on the stress", 6), _VOIGT, 1) / volume(atoms)
    weights = np.full((len(atoms), 1), weight)
    _, adjoints = model.vjp_tangent(neighbors, Tangents(positions, strain), None, weights, parameters=True)
    assert adjoints.parameters is not None
    return adjoints.parameters


def elastic_constants(model: Model, neighbors: Neighbors, atoms: Atoms, relaxed: bool) -> Floats:
    size = volume(atoms)
    first = model.forces(neighbors)
    virial = first.virial[0]
    constants = np.empty((6, 6))
    coupling = np.empty((6, len(atoms), 3))  # ∂²E/∂ε∂x
    for column, strain in enumerate(_VOIGT):
        _, change = model.vjp_tangent(neighbors, Tangents(strain=strain))
        # Stress is (1 + ε)ᵀ ∂E/∂ε over the strained volume, so a stress that is already there changes too.
        stress_change = change.strain[0] + strain @ virial - np.trace(strain) * virial
        constants[:, column] = np.tensordot(_VOIGT, stress_change, 2)
        coupling[column] = change.positions
    if relaxed and len(atoms) > 1:
        if (largest := np.abs(first.forces).max()) > EQUILIBRIUM_FORCE:
            message = f"relaxed elastic constants assume equilibrium, but forces reach {largest:.2g} eV/Å"
            warnings.warn(f"{message}: relax the positions first", stacklevel=4)
        constants -= _softening(*_stiffness(model, neighbors), coupling)
    return constants / size


def _stiffness(model: Model, neighbors: Neighbors) -> tuple[Any, float]:
    """The Hessian as a matrix or an operator, and the size of its larger entries."""
    if not model.has_long_range:
        return (blocks := model.hessian(neighbors)), np.abs(blocks.data).max(initial=0.0)
    from scipy.sparse.linalg import LinearOperator

    # It is dense. And a mesh, which stays where it is, gives a common shift of the atoms a slight stiffness.
    count = neighbors.atoms
    matrix = model.hessian(neighbors) if count <= _MOST_ATOMS_IN_DENSE_HESSIAN else None

    def centred(flat: Floats) -> Floats:
        return flat.reshape(count, 3) - flat.reshape(count, 3).mean(axis=0)

    def product(flat: Floats) -> Floats:
        if matrix is None:
            return centred(model.vjp_tangent(neighbors, Tangents(centred(flat)))[1].positions).ravel()
        return centred(matrix @ centred(flat).ravel()).ravel()

    largest = np.abs(model.hessian_rows(neighbors, np.arange(1))).max()
    return LinearOperator((3 * count,) * 2, product, dtype=float), largest


def _softening(hessian: Any, largest: float, coupling: Floats) -> Floats:
    """Λ H⁺ Λᵀ: what the atoms' freedom takes from the stiffness. MINRES copes with H's zero modes."""
    from scipy.sparse.linalg import minres

    # SciPy 1.12 renamed the argument.
    tolerance = {"rtol" if "rtol" in inspect.signature(minres).parameters else "tol": 1e-14}
    loads = (coupling - coupling.mean(axis=1, keepdims=True)).reshape(6, -1)
    shifts = np.zeros_like(loads)
    # Where symmetry forbids a coupling, the load is rounding noise, which may lie along a zero mode.
    noise = 1e-10 * largest * np.sqrt(loads.shape[1])
    for load, shift in zip(loads, shifts, strict=True):
        if np.linalg.norm(load) > noise:
            shift[:] = minres(hessian, load, **tolerance)[0]
            if not np.linalg.norm(hessian @ shift - load) <= 1e-6 * np.linalg.norm(load) + noise:
                raise InputError(
                    "strain drives a motion of the atoms that has no stiffness, so the relaxed elastic "
                    "constants are undefined: relax the structure first, or pass relaxed=False"
                )
    return loads @ shifts.T
