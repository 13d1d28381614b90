"""The ASE calculator that every potential is: a model and its last results."""

from __future__ import annotations

import contextlib
import copy
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes, compare_atoms
from numpy.typing import ArrayLike

from libdescriptor.calculators import derivatives, lost
from libdescriptor.calculators.editable import Editable
from libdescriptor.calculators.extras import Extras, extras_of, with_extras
from libdescriptor.compiler.kernels.execution import DEFAULT, EXECUTION_OPTIONS, Execution
from libdescriptor.compiler.kernels.sources import read_source
from libdescriptor.engine.heat import heat_flux, heat_flux_parts
from libdescriptor.engine.model import Model
from libdescriptor.engine.motion import Run, Stretch, advance_by_calls
from libdescriptor.engine.neighbors import MAX_NEIGHBORS
from libdescriptor.engine.terms import Term, Watch
from libdescriptor.engine.tracker import FORCES, STRESSES, tracker_for
from libdescriptor.errors import InputError, KernelError
from libdescriptor.support.arrays import Floats
from libdescriptor.support.methods import inherits
from libdescriptor.support.parameters import Parameters, named_values, unknown_name
from libdescriptor.support.shipped import POTENTIALS
from libdescriptor.support.versions import check_version

if TYPE_CHECKING:
    import scipy.sparse

T = TypeVar("T")

OPTIONS = ("threads", "skin", "max_neighbors", *EXECUTION_OPTIONS)

_STATE_VERSION = 1
# The attributes that a pickle doesn't hold as they are. A subclass's own are kept.
_REBUILT = {"_species", "_settings", "_model", "_tracker", "_atoms", "_editable", "_needs_checks", "_seen"}


class ModelCalculator(Calculator):
    """A potential whose derivatives are generated from value-only kernels. Units are eV and Å.

    `threads=None` follows the CPU affinity and OMP_NUM_THREADS. The neighbour list reaches `skin` past the
    cutoff, and is kept while that suffices. A structure with over `max_neighbors` neighbours an atom is
    refused. With `precision="mixed"` the kernels compute in 32 bits. docs/devices.md has that and `device`.
    """

    # A subclass gives `_terms`. All that it knows beyond species and parameters goes in `settings`, as plain
    # data, since that is what is pickled.

    implemented_properties: ClassVar = ["energy", "free_energy", "energies", "forces", "stress", "stresses"]
    ignored_changes: ClassVar = {"initial_charges", "initial_magmoms"}

    # Calculator.__init__ would set these, but it also overwrites `parameters`, so it is never called.
    _directory = "."
    prefix = None
    use_cache = False
    _warned = False  # Of extrapolation past a table.
    _stops_when_lost = False
    _place = ""  # Follows an atom's number in that warning, where the structure is one of several.

    def __init__(
        self,
        species: Sequence[str],
        values: Mapping[str, ArrayLike],
        settings: Mapping[str, Any],
        *,
        threads: int | None = None,
        skin: float = 0.3,
        max_neighbors: int = MAX_NEIGHBORS,
        device: str = "cpu",
        precision: str = "double",
        **unknown: object,
    ) -> None:
        for name in unknown:
            if name in values:
                raise InputError(f"{name!r} is a parameter, not an option: change it with calc.set")
            raise unknown_name(name, OPTIONS, "option")
        self._species = tuple(species)
        self._settings = dict(settings)
        named, uncovered = Parameters(values, settings.get("ties", ())), settings.get("uncovered", ())
        options: dict[str, Any] = {"threads": threads, "max_neighbors": max_neighbors}
        options["execution"] = Execution(device, precision)
        self._model = Model(self._species, named, self._terms(named), uncovered, **options)
        self._tracker = tracker_for(self._model, skin)
        self._atoms: Atoms | None = None
        self._extras: Extras | None = None
        self.results: dict[str, Any] = {}
        self._editable: Editable | None = None
        self._needs_checks = bool(self._settings.get("uncovered")) or self._model.reads_charges
        self._needs_checks |= self._model.execution.is_mixed

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # The short paths below never call `calculate`, so a class with its own goes back to ASE's.
        for name in ("get_property", "get_forces"):
            if "calculate" in vars(cls) and name not in vars(cls):
                setattr(cls, name, getattr(Calculator, name))

    def __add__(self, other: ModelCalculator) -> ModelCalculator:
        """A calculator of the two energies' sum. Its parameters are "0.name" and "1.name"."""
        from libdescriptor.calculators.sum import Sum

        return Sum([self, other])

    def __radd__(self, other: Any) -> ModelCalculator:
        from libdescriptor.calculators.sum import Sum

        return self if isinstance(other, int) and other == 0 else Sum([other, self])  # `sum` starts with 0.

    @property
    def terms(self) -> list[ModelCalculator]:
        """The parts of a sum. Any other calculator is its own only part."""
        return [self]

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def species(self) -> list[str]:
        """The chemical symbols, in the order that indexes the parameters."""
        return list(self._species)

    @property
    def cutoff(self) -> float:
        """The longest range of any pair, in Å. With `Coulomb` it is infinite."""
        self._follow_edits()
        return np.inf if self._model.has_long_range else float(self._model.cutoffs.max())

    @property
    def threads(self) -> int | None:
        return self._model.threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        self._model.threads = threads

    @property
    def skin(self) -> float:
        return self._tracker.skin

    @property
    def max_neighbors(self) -> int:
        return self._model.max_neighbors

    @property
    def device(self) -> str:
        return self._model.execution.device

    @property
    def precision(self) -> str:
        return self._model.execution.precision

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

        A number given for an array fills it. Options, such as `threads` and `precision`, can be set here too.
        """
        changes = named_values(values, "the changes") | named
        options = {k: changes.pop(k) for k in OPTIONS if k in changes and k not in self._values}
        return self._set_all(changes, options)

    def _set_all(self, changes: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """`set`, with the parameters and the options apart."""
        old_options = self._options()
        options = {**old_options, **given}
        edits = {} if self._editable is None else self._editable.values
        updated = self._values.updated(edits | changes)
        changed = {k: updated[k] for k in updated if not np.array_equal(updated[k], self._values[k])}
        changed_options = {k: v for k, v in options.items() if not np.array_equal(v, old_options[k])}
        if changed_options:
            skin = options.pop("skin")
            execution = Execution(options.pop("device"), options.pop("precision"))
            model = self._model.copy(**options, execution=execution)
            model.set_named(updated)
            self._needs_checks |= execution.is_mixed
            self._tracker, self._model, self._atoms = tracker_for(model, skin), model, self.atoms
        elif changed:
            self._model.set_named(updated)
        if changed or changed_options.keys() & set(EXECUTION_OPTIONS):
            self.results = {}
        if self._editable is not None:
            self._editable.show(updated, replaced=changes)
        return changed | changed_options

    def todict(self, skip_default: bool = True) -> dict[str, Any]:
        """What ASE stores with every frame: the species, parameters that are single numbers, and options."""
        self._follow_edits()
        numbers = {k: v for k, v in self._values.items() if isinstance(v, float)}
        return {"species": self.species} | self._model.execution.chosen() | numbers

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
        if self._model.reads_charges:
            return compare_atoms(self.atoms, atoms, tol, self.ignored_changes - {"initial_charges"})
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

    def compute(self, structures: Atoms | Iterable[Atoms]) -> Any:
        """For each structure, a dictionary of "energy", "forces" and, where it has a volume, "stress".

        One structure gives one. Constraints are not applied, and `results` stays as it is.
        """
        from libdescriptor.calculators.batches import compute

        return compute(self, structures)

    def get_heat_flux(self, atoms: Atoms | None = None, convective: bool = True) -> Floats:
        """(3,): the heat flux times the volume, from the atoms' velocities, in eV Å per ASE's unit of time.

        `convective=False` leaves out the energy that the atoms carry along.
        """
        return heat_flux(self._derive(heat_flux_parts, atoms), convective)

    def hvp(self, atoms: Atoms, v: ArrayLike) -> Floats:
        """The Hessian of the energy times `v`, both (N, 3)."""
        return self._derive(derivatives.hvp, atoms, v)

    def get_hessian(self, atoms: Atoms | None = None) -> scipy.sparse.csr_matrix:
        """The 3N × 3N second derivatives of the energy, in eV/Å². Row 3i + c is axis c of atom i."""
        return self._derive(derivatives.hessian, atoms)

    def get_force_constants(self, atoms: Any = None, rows: ArrayLike | None = None, order: int = 2) -> Floats:
        """The Hessian as phonopy takes it: (N, N, 3, 3), or (len(rows), N, 3, 3) for those atoms alone.

        `atoms` may be phonopy's `supercell`. With its `primitive.p2s_map` as `rows`, this is its compact
        form. `order=3` gives third derivatives as phono3py takes them: (len(rows), N, N, 3, 3, 3).
        """
        if not isinstance(atoms, Atoms) and all(
            hasattr(atoms, key) for key in ("numbers", "positions", "cell")
        ):
            atoms = Atoms(numbers=atoms.numbers, positions=atoms.positions, cell=atoms.cell, pbc=True)
        has_tables = any(part._knot_spacing() for part in self.terms)
        return self._derive(derivatives.force_constants, atoms, rows, order, has_tables)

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

    def check(self, atoms: Atoms | None = None) -> list[str]:
        """Sentences on faults of physics near this structure, or an empty list where none is found.

        It looks for jumps of the energy or the force, and for a dependence on neighbour order or on rotation.
        Those are faults of the formula, so it looks on the CPU and in double precision.
        """
        from libdescriptor.calculators.check import Part, faults

        atoms = self._structure(atoms)
        self._model.check_elements(atoms.numbers)
        models = zip(self.terms, self._snapshots(), strict=True)
        parts = [
            Part(type(x).__name__, model.copy(execution=DEFAULT), x._knot_spacing()) for x, model in models
        ]
        return faults(parts, atoms, self.max_neighbors)

    def explain(self) -> str:
        """What the compiler made of each term: its lane width, its tape, and what was not widened."""
        return self._model.explain()

    def ptx(self, arch: str = "sm_90") -> str:
        """The PTX of its forces, for NVIDIA GPUs of this architecture. It needs no GPU."""
        return self._model.ptx(arch)

    def export(self, folder: str | os.PathLike[str], name: str | None = None) -> Path:
        """Write a KIM API portable model with the current parameters, for LAMMPS and other simulators.

        `name` is a C identifier, by default the folder's name. The folder must be new, empty, or an earlier
        export that is unchanged.
        """
        from libdescriptor.export import export_model

        self._model.execution.require_double("export")
        # An exported model refuses the combinations that have no parameters when a simulator brings them.
        return export_model(self._snapshot(), folder, name)

    def to_model(self) -> Model:
        """For the rest of the package: a copy of the model, which needs no help from this class."""
        self.refuse_long_range()
        for _, message in self._model.uncovered:
            raise InputError(f"{message}. Leave one of them out with elements=[...]")
        return self._snapshot()

    def refuse_long_range(self) -> None:
        """For the rest of the package, where it weighs atoms' energies or joins structures."""
        if self._model.has_long_range:
            raise InputError("Coulomb works only as an ASE calculator, and not in PyTorch, JAX or TensorFlow")

    def can_advance(self) -> bool:
        """For the rest of the package: whether its model alone gives this calculator's forces."""
        return inherits(self, ModelCalculator, ("calculate", "get_property", "get_forces", "get_stress"))

    def can_sample(self) -> bool:
        """For the rest of the package: whether `advance` can sample the heat flux."""
        return not self._model.has_long_range

    def advance(self, atoms: Atoms, run: Run, remaining: Callable[[], Stretch]) -> None:
        """For the rest of the package: `Tracker.advance`, which leaves the results of the moved `atoms`."""
        if self._model.has_long_range:
            moving = atoms.copy()

            def ask(positions: Floats, cell: Floats) -> tuple[Floats, Floats | None]:
                moving.arrays["positions"], moving.cell.array = positions, cell
                return self.get_forces(moving), self.results.get("stress")

            advance_by_calls(run, remaining(), ask)
            self._atoms, self._extras = None, extras_of(atoms)
            return
        try:
            self._follow_edits()
            self._admit(atoms)
            self.results = self._tracker.advance(run, remaining)
            self._atoms, self._extras = None, extras_of(atoms)
        except BaseException as error:
            self.reset()
            if not (isinstance(error, KernelError) and self._recover(error)):
                raise
            self.advance(atoms, run, remaining)

    @contextlib.contextmanager
    def stopping_when_lost(self) -> Iterator[None]:
        """For the rest of the package: meanwhile, an atom very far from the training data is an error."""
        if self._model.watch == Watch.OFF:
            self._model.set_watch(Watch.LOST)
        before, self._stops_when_lost = self._stops_when_lost, True
        try:
            yield
        finally:
            self._stops_when_lost = before

    def is_watched(self) -> bool:
        """For the rest of the package: whether it can tell that it is lost."""
        return self._model.is_watched

    def named(self) -> Parameters:
        """For the rest of the package: the parameters, read-only and with their ties."""
        self._follow_edits()
        return self._values

    def form(self) -> dict[str, Any]:
        """For the rest of the package: what defines it, besides the values of its parameters."""
        # `uncovered` holds messages, which name a file.
        settings = {name: value for name, value in self._settings.items() if name != "uncovered"}
        return {"species": self.species, **settings, "parameters": list(self._values)}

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
            "options": {k: v for k, v in self._options().items() if k not in EXECUTION_OPTIONS}
            | self._model.execution.chosen(),
            "atoms": None if atoms is None else {key: np.array(getattr(atoms, key)) for key in keys},
            "attributes": attributes | {"_extras": None if atoms is None else extras_of(atoms)},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state["version"], _STATE_VERSION, "this pickled calculator")
        self.__dict__.update(state["attributes"])
        ModelCalculator.__init__(
            self, state["species"], state["parameters"], state["settings"], **state["options"]
        )
        self.results = copy.deepcopy(state["attributes"]["results"])
        if self._warned:
            self._model.allow_extrapolation()
        if state["atoms"] is not None:
            self._atoms = with_extras(Atoms(**state["atoms"]), state["attributes"].get("_extras"))

    @property
    def _values(self) -> Parameters:
        return self._model.named

    @property
    def _joins(self) -> bool:
        """Whether the runtime alone gives its results, and so can take many structures in one call."""
        is_plain = self.can_advance() and inherits(self, ModelCalculator, ["get_potential_energy"])
        return is_plain and not self._model.has_long_range

    def _snapshot(self) -> Model:
        self._follow_edits()
        model = self._model.copy()
        model.allow_extrapolation()
        model.set_watch(Watch.OFF)
        return model

    def _snapshots(self) -> list[Model]:
        """One for each of `terms`, as it acts in this calculator."""
        return [self._snapshot()]

    def _knot_spacing(self) -> float:
        """The step of any tables over distance, in Å."""
        return 0.0

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OPTIONS}

    def _structure(self, atoms: Atoms | None) -> Atoms:
        atoms = self.atoms if atoms is None else atoms
        if not isinstance(atoms, Atoms):
            raise InputError(f"expected an ase.Atoms, not {type(atoms).__name__}")
        return atoms

    def _follow_edits(self) -> None:
        if self._editable is not None and self._editable.was_edited():
            self.set()

    def _admit(self, atoms: Atoms) -> None:
        model, arrays = self._model, atoms.arrays
        model.check_elements(arrays["numbers"])
        if model.execution.is_mixed:
            model.vouch(arrays["positions"], arrays["numbers"], atoms.cell.array, atoms.pbc)

    def _update(self, atoms: Atoms, level: int) -> None:
        """Make `results` those of this structure."""
        arrays = atoms.arrays
        try:
            if self._needs_checks:
                self._follow_edits()
                self._admit(atoms)
                self._tracker.charges = arrays.get("initial_charges")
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
        self._admit(atoms)
        self._tracker.charges = atoms.arrays.get("initial_charges")
        neighbors = self._tracker.neighbors(atoms.positions, atoms.numbers, atoms.cell.array, atoms.pbc)
        try:
            return function(self._model, neighbors, atoms, *arguments)
        except KernelError as error:
            if not self._recover(error):
                raise
        return self._derive(function, atoms, *arguments)

    def _recover(self, error: KernelError) -> bool:
        """Whether another try makes sense. A kernel can't warn, so it throws until we have."""
        if signal := lost.signal_in(error, self._model):
            return lost.recover(self._model, signal[0] + self._place, signal[1], self._stops_when_lost)
        messages = self._model.allow_extrapolation() if error.kind == "extrapolation" else []
        for message in messages:
            self._warned = True
            warnings.warn(message, stacklevel=3)
        return bool(messages)

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        """The terms for parameters of these names and shapes."""
        raise NotImplementedError

    def _shipped_term(self, file: str, values: Mapping[str, Any], **more: Any) -> Term:
        """One of potentials/ that reads all these values. `more` goes to `read_source` and `Term`."""
        options = {name: more.pop(name) for name in ("macros", "headers") if name in more}
        count = sum(map(np.size, values.values())) + len(more.get("constants", ()))
        counts: dict[str, Any] = {"species": len(self._species), "outputs": 1, "parameters": count}
        source = read_source(POTENTIALS / file, entry="energy", **counts, **options)
        return Term(source, self._species, tuple(values), **more)
