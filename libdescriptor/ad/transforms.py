"""From a compiled function to its value and derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from libdescriptor.ad.julia import Generic, GenericPlan
from libdescriptor.ad.module import Function
from libdescriptor.ad.plan import Choice, Plan


def _plan(function: Function, wrt: Choice, out: Choice | None, modes: tuple[str, ...]) -> Plan | GenericPlan:
    if isinstance(function, Generic):
        return GenericPlan(function, wrt, out, modes)
    return Plan(function, wrt, out, modes)


def evaluate(function: Function, out: Choice | None = None) -> Callable[..., Any]:
    """`evaluate(f)(*arguments)` returns the outputs, and leaves the arguments as they are.

    `out` chooses among the arrays that `f` writes and "return". By default it is the number that `f`
    returns, or else the one array that it writes. `vjp`, `jvp` and `hvp` take it likewise.
    """
    plan = _plan(function, (), out, ())
    return lambda *arguments: plan.evaluate(arguments)


def grad(function: Function, wrt: Choice = 0, out: Choice | None = None) -> Callable[..., Any]:
    """`grad(f, wrt)(*arguments)` is the gradient of a single number, shaped like the argument `wrt`."""
    both = value_and_grad(function, wrt, out)
    return lambda *arguments: both(*arguments)[1]


def value_and_grad(function: Function, wrt: Choice = 0, out: Choice | None = None) -> Callable[..., Any]:
    """As `grad`, but the result is the pair (value, gradient), from one pass."""
    plan = _plan(function, wrt, out, ("reverse",))

    def both(*arguments: Any) -> tuple[float, Any]:
        outputs, gradients = plan.run(arguments, None, None)
        return outputs.item() if isinstance(outputs, np.ndarray) else outputs, gradients

    return both


def vjp(function: Function, wrt: Choice = 0, out: Choice | None = None) -> Callable[..., Any]:
    """`vjp(f, wrt)(*arguments, cotangent)` is the gradient of `Σ cotangent·outputs`."""
    plan = _plan(function, wrt, out, ("reverse",))

    def product(*arguments: Any, cotangent: Any = None) -> Any:
        arguments, cotangent = plan.split(arguments, cotangent, "cotangent")
        return plan.run(arguments, cotangent, None)[1]

    return product


def jvp(function: Function, wrt: Choice = 0, out: Choice | None = None) -> Callable[..., Any]:
    """`jvp(f, wrt)(*arguments, tangent)` is the derivative of the outputs along `tangent`."""
    plan = _plan(function, wrt, out, ("forward",))

    def product(*arguments: Any, tangent: Any = None) -> Any:
        arguments, tangent = plan.split(arguments, tangent, "tangent")
        return plan.run(arguments, None, tangent)[1]

    return product


def hvp(function: Function, wrt: Choice = 0, out: Choice | None = None) -> Callable[..., Any]:
    """`hvp(f, wrt)(*arguments, tangent)` is the Hessian times `tangent`.

    With `cotangent=`, it is the Hessian of `Σ cotangent·outputs`: the `jvp` of a `vjp`.
    """
    plan = _plan(function, wrt, out, ("reverse", "forward"))

    def product(*arguments: Any, tangent: Any = None, cotangent: Any = None) -> Any:
        arguments, tangent = plan.split(arguments, tangent, "tangent")
        return plan.run(arguments, cotangent, tangent)[1]

    return product
