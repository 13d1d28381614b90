"""What is asked of a kernel. Light to import: a warm start needs no LLVM."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from libdescriptor.compiler.kernels.execution import DEFAULT, Execution


class Inputs(NamedTuple):
    """A choice among what a weighted sum of a kernel's outputs depends on."""

    positions: bool = False
    parameters: bool = False
    weights: bool = False


@dataclass(frozen=True)
class Request:
    """The outputs if `values` is set, and the gradient of their weighted sum `by` some inputs.

    The weights are ones, unless the caller gives them (`weighted`). Each entry of `along` asks instead for
    the derivative of all that along one more direction, which moves those inputs. So forces are
    `by=POSITIONS`, a Hessian-vector product adds `along=(POSITIONS,)`, and the third order has
    `along=(POSITIONS, POSITIONS)`. A second direction moves the positions only.

    `function` chooses among those of a kernel's file. `prepare` and `cutoffs` see only the parameters.

    With `plain_products`, zero times infinity is NaN in a derivative too. That spares many comparisons, and
    a result that is finite even so is the same as without. Only benchmarks turn `checked` off, to show what
    memory safety costs.

    A `Kernel` fills in its own `execution`. `prepare` and `cutoffs` always have the default.
    `in_double` sets its mixed precision aside, and `wide_tables` does so for the sums that tables describe.
    """

    values: bool = False
    by: Inputs = Inputs()  # noqa: RUF009 (it is immutable)
    weighted: bool = False
    along: tuple[Inputs, ...] = ()
    function: Literal["kernel", "prepare", "cutoffs"] = "kernel"
    plain_products: bool = False
    checked: bool = True
    execution: Execution = DEFAULT
    in_double: bool = False
    wide_tables: bool = False

    @property
    def order(self) -> int:
        return any(self.by) + len(self.along)

    @property
    def varies_parameters(self) -> bool:
        return any(inputs.parameters for inputs in (self.by, *self.along))

    @property
    def reads(self) -> tuple[str, ...]:
        """The optional inputs of LdGang."""
        directions = zip(self.along, MARKS, strict=False)
        tangents = tuple(field + mark for direction, mark in directions for field in names_of(direction))
        return ("out_bar",) * self.weighted + tangents

    @property
    def writes(self) -> tuple[str, ...]:
        """The optional outputs of LdGang."""
        results = ["out"] * self.values + [f"{field}_bar" for field in names_of(self.by)]
        if not self.along:
            return tuple(results)
        # The strain and `prepare` are curved, so the caller needs the gradient too by what they both move.
        moved = names_of(self.along[0]) if self.function == "kernel" and len(self.along) == 1 else []
        return (*(f"{x}_dot" for x in results), *(f"{x}_bar" for x in names_of(self.by) if x in moved))


def names_of(inputs: Inputs) -> list[str]:
    """Their names in LdGang."""
    return [name for name, chosen in zip(("r", "parameters", "out_bar"), inputs, strict=True) if chosen]


MARKS = ("_dot", "_dash")  # What ends the names of the tangents along each direction.
POSITIONS, PARAMETERS = Inputs(positions=True), Inputs(parameters=True)
VALUES = Request(values=True)
FORCES = Request(values=True, by=POSITIONS, plain_products=True)
PREPARE = Request(values=True, function="prepare")
CUTOFFS = Request(values=True, function="cutoffs")
