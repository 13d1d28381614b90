"""The ASE calculator that every potential is: a kernel, its named parameters and its last results."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes, compare_atoms
from numpy.typing import ArrayLike

from libdescriptor.calculators import derivatives
from libdescriptor.calculators.editable import Editable
from libdescriptor.calculators.extras import Extras, extras_of, with_extras
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.engine.kernel import FORCES_MODE, MAX_NEIGHBORS, Kernel
from libdescriptor.engine.tracker import FORCES, STRESSES, Tracker
from libdescriptor.errors import InputError, KernelError
from libdescriptor.support.arrays import Floats
from libdescriptor.support.parameters import Parameters, named_values, unknown_name
from libdescriptor.support.versions import check_version

if TYPE_CHECKING:
    import scipy.sparse

T = TypeVar("T")

_STATE_VERSION = 1
# The attributes that a pickle doesn't hold as they are. A subclass's own are kept.
_REBUILT = {"_species", "_settings", "_values", "_kernel", "_tracker", "_atoms", "_editable", "_needs_checks"}


class KernelCalculator(Calculator):
    """A potential whose derivatives are generated from a value-only kernel. Units are eV and Å.

    `threads=None` follows the CPU affinity and OMP_NUM_THREADS. The neighbour list reaches `skin` past the
    cutoff, and is kept while that suffices. A structure with over `max_neighbors` neighbours an atom is
    refused.
    """

    # A subclass gives `_source`, and overrides the other hooks at the end of this class where it must. All
    # that it knows beyond species and parameters goes in `settings`, as plain data, since that is what is
    # pickled.

    implemented_properties: ClassVar = ["energy", "free_energy", "energies", "forces", "stress", "stresses"]
    ignored_changes: ClassVar = {"initial_charges", "initial_magmoms"}

    # Calculator.__init__ would set these, but it also overwrites `parameters`, so it is never called.
    _directory = "."
    prefix = None
    use_cache = False

    def __init__(
        self,
        species: Sequence[str],
        values: Mapping[str, ArrayLike],
        settings: Mapping[str, Any],
        *,
        threads: int | None = None,
        skin: float = 0.3,
        max_neighbors: int = MAX_NEIGHBORS,
        **unknown: object,
    ) -> None:
        for name in unknown:
            if name in values:
                raise InputError(f"{name!r} is a parameter, not an option: change it with calc.set")
            raise unknown_name(name, ("threads", "skin", "max_neighbors"), "option")
        self._species = tuple(species)
        self._settings = dict(settings)
        self._values = Parameters(values)
        flat, cutoffs = self._flatten(self._values)
        source = self._source(len(flat))
        self._kernel = Kernel(
            source, self._species, flat, cutoffs, threads=threads, max_neighbors=max_neighbors
        )
        self._tracker = Tracker(self._kernel, skin)
        self._atoms: Atoms | None = None
        self._extras: Extras | None = None
        self.results: dict[str, Any] = {}
        self._editable: Editable | None = None
        self._needs_checks = bool(self._settings.get("uncovered"))

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # The short paths below never call `calculate`, so a class with its own goes back to ASE's.
        for name in ("get_property", "get_forces"):
            if "calculate" in vars(cls) and name not in vars(cls):
                setattr(cls, name, getattr(Calculator, name))

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def species(self) -> list[str]:
        """The chemical symbols, in the order that indexes the parameters."""
        return list(self._species)

    @property
    def cutoff(self) -> float:
        """The longest range of any pair, in Å."""
        self._follow_edits()
        return float(self._kernel.cutoffs.max())

    @property
    def threads(self) -> int | None:
        return self._kernel.threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        self._kernel.threads = threads

    @property
    def skin(self) -> float:
        return self._tracker.skin

    @property
    def max_neighbors(self) -> int:
        return self._kernel.max_neighbors

    @property
    def parameters(self) -> dict[str, Any]:
        """The physical parameters by name. Edits to this dictionary and its arrays count, as `set` does."""
        if self._editable is None:
            self._editable = Editable(self._values)
            self._needs_checks = True
        return self._editable.values

    @parameters.setter
    def parameters(self, values: Mapping[str, ArrayLike]) -> None:
        self.set(values)

    def set(self, values: Mapping[str, ArrayLike] | None = None, /, **named: Any) -> dict[str, Any]:
        """Change parameters, with no recompiling, and return those that changed. On an error nothing changes.

        A number given for an array fills it. `threads`, `skin` and `max_neighbors` can be set here too.
        """
        changes = named_values(values, "the changes") | named
        old_options = self._options()
        options = {k: changes.pop(k, v) if k not in self._values else v for k, v in old_options.items()}
        edits = {} if self._editable is None else self._editable.values
        updated = self._values.updated(edits | changes)
        flat, cutoffs = self._flatten(updated)
        changed = {k: updated[k] for k in updated if not np.array_equal(updated[k], self._values[k])}
        changed_options = {k: v for k, v in options.items() if not np.array_equal(v, old_options[k])}
        if changed_options:
            skin = options.pop("skin")
            kernel = Kernel(self._kernel.source, self._species, flat, cutoffs, **options)
            self._tracker, self._kernel, self._atoms = Tracker(kernel, skin), kernel, self.atoms
        elif changed:
            self._kernel.set_parameters(flat, cutoffs)
        if changed:
            self.results = {}
        self._values = updated
        if self._editable is not None:
            self._editable.show(updated, replaced=changes)
        return changed | changed_options

    def todict(self, skip_default: bool = True) -> dict[str, Any]:
        """What ASE stores with every frame: the species and the parameters that are single numbers."""
        self._follow_edits()
        return {"species": self.species} | {k: v for k, v in self._values.items() if isinstance(v, float)}

    @property
    def atoms(self) -> Atoms | None:
        """The structure that `results` belong to, as it was when they were calculated."""
        if self._atoms is None and (state := self._tracker.state()) is not None:
            positions, numbers, cell, pbc = state
            self._atoms = with_extras(Atoms(numbers, positions, cell=cell, pbc=pbc), self._extras)
        return self._atoms

    @atoms.setter
    def atoms(self, atoms: Atoms | None) -> None:
        self._tracker.reset()
        self._atoms = atoms

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        self._follow_edits()
        if self._atoms is not None or tol > 1e-15:
            return compare_atoms(self.atoms, atoms, tol, self.ignored_changes)
        return self._tracker.changes(atoms.positions, atoms.numbers, atoms.cell.array, atoms.pbc)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] | None = None,
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        atoms = self._structure(atoms)
        self._tracker.reset()
        self._update(atoms, STRESSES if "stresses" in (properties or ()) else FORCES)

    def get_property(self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True) -> Any:
        if name not in self.implemented_properties:
            raise PropertyNotImplementedError(f"{name} property not implemented")
        if allow_calculation:
            atoms = self._structure(atoms)
            # Forces come with the energy, as ASE's writers expect, and one compiled kernel serves both.
            level = STRESSES if name == "stresses" else FORCES
            self._update(atoms, level)
            if name not in self.results:
                if name in ("stress", "stresses"):
                    derivatives.volume(atoms)
                # The caller has emptied `results`, to make us calculate again.
                self._tracker.reset()
                self._update(atoms, level)
        else:
            self._follow_edits()
            if name not in self.results or (atoms is not None and self.check_state(atoms)):
                return None
        result = self.results[name]
        return result.copy() if isinstance(result, np.ndarray) else result

    def get_forces(self, atoms: Atoms | None = None) -> Floats:
        # Dynamics on a small cell spends as long in Python as in the kernel, so this skips `get_property`.
        if isinstance(atoms, Atoms):
            self._update(atoms, FORCES)
            if (forces := self.results.get("forces")) is not None:
                return forces.copy()
        return self.get_property("forces", atoms)

    def hvp(self, atoms: Atoms, v: ArrayLike) -> Floats:
        """The Hessian of the energy times `v`, both (N, 3)."""
        return self._derive(derivatives.hvp, atoms, v)

    def get_hessian(self, atoms: Atoms | None = None) -> scipy.sparse.csr_matrix:
        """The 3N × 3N second derivatives of the energy, in eV/Å². Row 3i + c is axis c of atom i."""
        return self._derive(derivatives.hessian, atoms)

    def get_force_constants(self, atoms: Any = None, rows: ArrayLike | None = None) -> Floats:
        """The Hessian as phonopy takes it: (N, N, 3, 3), or (len(rows), N, 3, 3) for those atoms alone.

        `atoms` may be phonopy's `supercell`. With its `primitive.p2s_map` as `rows`, this is its compact
        form.
        """
        if not isinstance(atoms, Atoms) and all(
            hasattr(atoms, key) for key in ("numbers", "positions", "cell")
        ):
            atoms = Atoms(numbers=atoms.numbers, positions=atoms.positions, cell=atoms.cell, pbc=True)
        return self._derive(derivatives.force_constants, atoms, rows)

    def get_elastic_constants(self, atoms: Atoms | None = None, relaxed: bool = True) -> Floats:
        """∂σ/∂ε in eV/Å³: 6 × 6, in Voigt order, with engineering shear strains.

        With `relaxed` the atoms move in the cell to stay in equilibrium. Otherwise they follow the strain.
        """
        return self._derive(derivatives.elastic_constants, atoms, relaxed)

    def parameter_gradient(
        self,
        atoms: Atoms,
        energy: float = 1.0,
        forces: ArrayLike | None = None,
        stress: ArrayLike | None = None,
    ) -> dict[str, Any]:
        """The gradient of energy·E + Σ forces·F + Σ stress·σ by each parameter, shaped like that parameter.

        `forces` is (N, 3), and `stress` is six plain weights on `atoms.get_stress()`.
        """
        flat = self._derive(derivatives.parameter_gradient, atoms, energy, forces, stress)
        return self._values.unflatten(flat[: len(self._values.flat)])

    def explain(self) -> str:
        """What the compiler made of the kernel: its lane width, its tape, and what was not widened."""
        return self._kernel.info(FORCES_MODE).explanation

    def export(self, folder: str | os.PathLike[str], name: str | None = None) -> Path:
        """Write a KIM API portable model with the current parameters, for LAMMPS and other simulators.

        `name` is a C identifier, by default the folder's name. The folder must be new, empty, or an earlier
        export that is unchanged.
        """
        from libdescriptor.export import export_model

        self._follow_edits()
        # The model refuses these combinations itself, when a simulator brings them.
        uncovered = self._settings.get("uncovered", ())
        kernel = self._kernel if uncovered else self._independent_kernel()
        return export_model(kernel, self._values, self._cutoff_rule, folder, name, uncovered)

    def __getstate__(self) -> dict[str, Any]:
        self._follow_edits()
        atoms = self.atoms
        keys = ("numbers", "positions", "cell", "pbc")
        attributes = {name: value for name, value in vars(self).items() if name not in _REBUILT}
        return {
            "version": _STATE_VERSION,
            "species": self.species,
            "parameters": dict(self._values),
            "settings": self._settings,
            "options": self._options(),
            "atoms": None if atoms is None else {key: np.array(getattr(atoms, key)) for key in keys},
            "attributes": attributes | {"_extras": None if atoms is None else extras_of(atoms)},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state["version"], _STATE_VERSION, "this pickled calculator")
        self.__dict__.update(state["attributes"])
        KernelCalculator.__init__(
            self, state["species"], state["parameters"], state["settings"], **state["options"]
        )
        self.results = copy.deepcopy(state["attributes"]["results"])
        if state["atoms"] is not None:
            self._atoms = with_extras(Atoms(**state["atoms"]), state["attributes"].get("_extras"))

    def _options(self) -> dict[str, Any]:
        return {"threads": self.threads, "skin": self.skin, "max_neighbors": self.max_neighbors}

    def _structure(self, atoms: Atoms | None) -> Atoms:
        atoms = self.atoms if atoms is None else atoms
        if not isinstance(atoms, Atoms):
            raise InputError(f"expected an ase.Atoms, not {type(atoms).__name__}")
        return atoms

    def _follow_edits(self) -> None:
        if self._editable is not None and self._editable.was_edited():
            self.set()

    def _check_structure(self, atoms: Atoms) -> None:
        """settings["uncovered"] pairs each set of atomic numbers that has no parameters with its message."""
        for numbers, message in self._settings.get("uncovered", ()):
            if all(number in atoms.numbers for number in numbers):
                raise InputError(message)

    def _update(self, atoms: Atoms, level: int) -> None:
        """Make `results` those of this structure."""
        arrays = atoms.arrays
        try:
            if self._needs_checks:
                self._follow_edits()
                self._check_structure(atoms)
            results = self._tracker.calculate(
                arrays["positions"], arrays["numbers"], atoms.cell.array, atoms.pbc, level
            )[1]
        except BaseException as error:
            self.reset()
            if not (isinstance(error, KernelError) and self._recover(error)):
                raise
            return self._update(atoms, level)
        if results is not None:
            self.results = results
            self._atoms = None
            self._extras = extras_of(atoms)

    def _derive(self, function: Callable[..., T], atoms: Atoms | None, *arguments: Any) -> T:
        atoms = self._structure(atoms)
        self._follow_edits()
        self._check_structure(atoms)
        neighbors = self._tracker.neighbors(atoms.positions, atoms.numbers, atoms.cell.array, atoms.pbc)
        try:
            return function(self._kernel, neighbors, atoms, *arguments)
        except KernelError as error:
            if not self._recover(error):
                raise
        return self._derive(function, atoms, *arguments)

    def _flatten(self, values: Parameters) -> tuple[Floats, Floats]:
        cutoffs = np.broadcast_to(self._cutoffs(values), (len(self._species),) * 2)
        constants = self._constants()
        ends_with_cutoff = not constants and list(values)[-1:] == ["cutoff"]
        return np.concatenate([values.flat, constants, [] if ends_with_cutoff else [cutoffs.max()]]), cutoffs

    def _independent_kernel(self) -> Kernel:
        """A new `Kernel` with the current parameters, which needs no help from this class.

        Its flat parameters start with those of `parameters`, in that order.
        """
        self._follow_edits()
        for _, message in self._settings.get("uncovered", ()):
            raise InputError(f"{message}. Leave one of them out with elements=[...]")
        return copy.deepcopy(self._kernel)

    def _source(self, count: int) -> KernelSource:
        """The kernel, for `count` flat parameters."""
        raise NotImplementedError

    # The twin of `_cutoffs` in export/kim/cutoffs.cpp, for a simulator that changes parameters.
    _cutoff_rule: ClassVar[str] = "cutoff"

    def _cutoffs(self, values: Parameters) -> ArrayLike:
        """A number or a matrix [centre, neighbour]. This is also the place to refuse senseless values."""
        if not values["cutoff"] > 0:
            raise InputError(f"the cutoff must be positive, not {values['cutoff']}")
        return values["cutoff"]

    def _constants(self) -> Sequence[float]:
        """Numbers that the kernel reads after the named parameters and before the cutoff."""
        return ()

    def _recover(self, error: KernelError) -> bool:
        """Whether the cause of this error has now been dealt with, so that another try makes sense."""
        return False
