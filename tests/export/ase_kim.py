"""ASE's KIM calculator. This runs in a worker that has kimpy."""

from ase import Atoms
from ase.calculators.kim import KIM


class Simulator:
    def __init__(self):
        self.calculators = {}

    def load(self, name):
        self.calculators[name] = KIM(name)

    def parameters(self, name):
        calculator = self.calculators[name]
        extents = {key: about["extent"] for key, about in calculator.parameters_metadata().items()}
        found = calculator.get_parameters(**{key: list(range(size)) for key, size in extents.items()})
        return {key: values for key, (_, values) in found.items()}

    def set(self, name, changes):
        calculator = self.calculators[name]
        calculator.set_parameters(**{key: [list(range(len(new))), new] for key, new in changes.items()})

    def influence_distance(self, name):
        return self.calculators[name]._kimmodeldata.kim_model.get_influence_distance()

    def calculate(self, name, numbers, positions, cell, pbc):
        calculator = self.calculators[name]
        calculator.reset()
        atoms = Atoms(numbers=numbers, positions=positions, cell=cell, pbc=pbc, calculator=calculator)
        return {
            "energy": atoms.get_potential_energy(),
            "forces": atoms.get_forces(),
            "stress": atoms.get_stress(),
        }
