"""The extension module that src/python/ defines."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Floats = NDArray[np.float64]
_Integers = NDArray[np.int32]
_Blocks = tuple[_Floats, _Integers, NDArray[np.int64]]

def default_threads() -> int: ...
def reduced_cells(cells: _Floats, pbc: _Integers, /) -> _Floats: ...
def simd() -> str: ...
def select_simd(name: str, /) -> bool: ...

class Elements:
    def __init__(self, symbols: Sequence[str], species: Sequence[str], /) -> None: ...
    def species(self, numbers: _Integers, sizes: _Integers, /) -> _Integers: ...

class Program:
    def __init__(
        self,
        address: int,
        width: int,
        parameter_lanes: int,
        outputs: int,
        writes: int,
        parameters: _Floats,
        name: str,
        failures: Sequence[str],
        kinds: Sequence[str],
        max_scratch: int,
        mixed: bool,
        /,
    ) -> None: ...
    def place(
        self,
        cutoffs: _Floats,
        reach: float,
        codes: Sequence[int],
        pairs: bool,
        values: _Floats | None,
        scale: float,
        idle: Sequence[int],
        ordered: bool,
        /,
    ) -> None: ...

class Terms:
    def __init__(self, programs: Sequence[Program], stamp: int, /) -> None: ...

class NeighborList:
    atoms: int
    centers: int
    structures: int
    builds: int
    @staticmethod
    def search(
        positions: _Floats,
        species: _Integers,
        cells: _Floats,
        pbc: _Integers,
        sizes: _Integers,
        skin: float,
        max_neighbors: int,
        /,
    ) -> NeighborList: ...
    @staticmethod
    def given(
        positions: _Floats, species: _Integers, centers: _Integers, counts: _Integers, neighbors: _Integers, /
    ) -> NeighborList: ...
    def move(self, positions: _Floats, cells: _Floats | None, threads: int, /) -> None: ...
    def reach_at_least(self, reach: float, /) -> None: ...
    def pairs(self, cutoff: float, threads: int, /) -> tuple[_Integers, _Integers, NDArray[np.int64]]: ...
    def mean_neighbors(self, cutoff: float, threads: int, /) -> float: ...

def evaluate(
    program: Program,
    neighbors: NeighborList,
    positions_dot: _Floats | None,
    strain_dot: _Floats | None,
    parameters_dot: _Floats | None,
    weights: _Floats | None,
    weights_dot: _Floats | None,
    positions_dash: _Floats | None,
    scale: float,
    virials: bool,
    threads: int,
    /,
) -> tuple[Any, ...]: ...
def relax(*arguments: Any) -> list[tuple[int, str, str]]: ...
def memory_depth(coordinates: int, /) -> int: ...
def periodic_span(cell: ArrayLike, pbc: ArrayLike, /) -> list[list[float]]: ...
def check_pressure(pressure: float, pbc: ArrayLike, /) -> None: ...
def jacobian(program: Program, neighbors: NeighborList, threads: int, /) -> _Blocks: ...
def hessian(
    program: Program, neighbors: NeighborList, weights: _Floats | None, threads: int, /
) -> _Blocks: ...
def prepare(
    program: Program, parameters_dot: _Floats | None, weights: _Floats | None, weights_dot: _Floats | None, /
) -> _Floats: ...
def cutoffs(program: Program, /) -> _Floats: ...
def heat_flux(
    terms: Terms, neighbors: NeighborList, masses: _Floats, momenta: _Floats, threads: int, /
) -> _Floats: ...
def advance_by_calls(
    run: Run, stretch: Any, ask: Callable[[_Floats, _Floats], tuple[_Floats, _Floats | None]], /
) -> None: ...

class Run:
    steps: int

class Surroundings: ...

class Coupled:
    def __init__(self, stretch: Any, atoms: int, /) -> None: ...
    def start(self) -> Surroundings: ...
    def constraints(self) -> list[NDArray[np.int64] | None]: ...
    def open(
        self, around: Surroundings, squares: ArrayLike, virial: ArrayLike, /
    ) -> tuple[Surroundings, float, _Floats]: ...
    def close(
        self, around: Surroundings, squares: ArrayLike, virial: ArrayLike, /
    ) -> tuple[Surroundings, float]: ...
    def store(
        self, run: Run, done: int, around: Surroundings, positions: _Floats, momenta: _Floats, /
    ) -> None: ...

class Skin:
    def __init__(self, given: float, /) -> None: ...
    def next(self) -> float: ...
    def follow(self, rebuilt: bool, cutoff: float, listed: float, ghosts: float, /) -> None: ...
    def give_up(self) -> bool: ...

class Tracker:
    builds: int
    def __init__(self, elements: Elements, skin: float, max_neighbors: int, /) -> None: ...
    def calculate(
        self,
        terms: Terms,
        positions: ArrayLike,
        numbers: ArrayLike,
        cell: ArrayLike,
        pbc: ArrayLike,
        level: int,
        threads: int,
        /,
    ) -> tuple[int, dict[str, Any] | None]: ...
    def advance(self, terms: Terms, run: Run, stretch: Any, threads: int, /) -> dict[str, Any]: ...
    def changes(
        self, positions: ArrayLike, numbers: ArrayLike, cell: ArrayLike, pbc: ArrayLike, /
    ) -> int: ...
    def state(self) -> tuple[_Floats, NDArray[np.int64], _Floats, NDArray[np.bool_]] | None: ...
    def reset(self) -> None: ...
    def neighbors(
        self, positions: ArrayLike, numbers: ArrayLike, cell: ArrayLike, pbc: ArrayLike, threads: int, /
    ) -> NeighborList: ...
