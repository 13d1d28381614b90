"""Any `Function`, and its derivatives, as the PyTorch operator `libdescriptor::derivative`."""

from __future__ import annotations

import itertools
import secrets
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from libdescriptor.bindings.atomistic import Atomistic
from libdescriptor.bindings.derivatives import Call, Derivative, sparse
from libdescriptor.bindings.functions import Function, check_real, framework
from libdescriptor.errors import InputError, NotDifferentiableError

if TYPE_CHECKING:
    import torch
else:
    torch = framework("torch")

forward_ad = torch.autograd.forward_ad

_handles: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
# Exported graphs and PyTorch's compile cache outlive a process, and must not meet another's function.
_numbers = itertools.count(secrets.randbits(62))


class Handle:
    """An operator takes no Python object, so it gets `number`: good while a module or a graph holds this."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.number = next(_numbers)
        _handles[self.number] = self

    def __call__(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        return _differentiable(self.number, [], [], inputs)[0]

    def __reduce__(self) -> tuple[type[Handle], tuple[Function]]:
        return Handle, (self.function,)


def _find(handle: int) -> Handle:
    if (found := _handles.get(handle)) is None:
        raise InputError(
            "this graph calls a libdescriptor module that was deleted, or is in another process. "
            "Keep or pickle the module itself"
        )
    return found


@torch.library.custom_op(
    "libdescriptor::derivative",
    mutates_args=(),
    schema="(int handle, int[] wanted, int[] moved, Tensor[] tensors) -> Tensor[]",
)
def derivative(
    handle: int, wanted: list[int], moved: list[int], tensors: list[torch.Tensor]
) -> list[torch.Tensor]:
    """The `Derivative` with these `wanted` and `moved` inputs, on its arguments."""
    if torch._C._is_fwd_grad_enabled() and forward_ad._current_level >= 0:
        raise NotDifferentiableError("a compiled graph drops tangents: put forward mode inside it instead")
    models = _outputs(handle, wanted, moved, tensors)
    function, operation, results = _find(handle).function, Derivative(tuple(wanted), tuple(moved)), None
    if isinstance(function, Atomistic) and function.model.device != "cpu":
        from libdescriptor.bindings.torch_device import evaluate_in_place

        results = evaluate_in_place(function, operation, tensors)
    if results is None:
        results = operation.evaluate(function, [tensor.numpy(force=True) for tensor in tensors])
    return [
        # Autograd forbids edits to a result that is a view.
        torch.as_tensor(result, dtype=model.dtype, device=model.device).reshape(model.shape).contiguous().data
        for result, model in zip(results, models, strict=True)
    ]


def _outputs(
    handle: int, wanted: list[int], moved: list[int], tensors: list[torch.Tensor]
) -> list[torch.Tensor]:
    operation = Derivative(tuple(wanted), tuple(moved))
    inputs = operation.split(tensors)[0]
    gradients = [inputs[i].new_empty(inputs[i].shape) for i in wanted]
    if not operation.has_value:
        return _with_data(gradients, tensors)
    reals = [x for x in inputs if x.is_floating_point() or x.is_complex()]
    for tensor in reals:
        check_real(str(tensor.dtype).removeprefix("torch."), "a tensor")
    shape = _find(handle).function.shape([tensor.shape for tensor in inputs])
    value = reals[0].new_empty(shape) if reals else inputs[0].new_empty(shape, dtype=torch.float64)
    return _with_data([value, *gradients], tensors)


def _with_data(results: list[torch.Tensor], tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """With a tensor on `meta`, PyTorch skips the operator, and would pass these off as its results."""
    if any(x.is_meta for x in tensors) and not all(x.is_meta for x in results):
        raise InputError(
            "a parameter or an argument is on the device 'meta', which holds no values, but others are not. "
            "Give the module its values with load_state_dict(..., assign=True)"
        )
    return results


def _remember(ctx: Any, inputs: Sequence[Any], output: object) -> None:
    handle, wanted, moved, tensors = inputs
    ctx.handle, ctx.operation = _find(handle), Derivative(tuple(wanted), tuple(moved))
    ctx.save_for_backward(*tensors)


def _caller(ctx: Any, operator: Callable[..., Any]) -> Call:
    return lambda operation, tensors: operator(
        ctx.handle.number, list(operation.wanted), list(operation.moved), tensors
    )


def _gradients(
    ctx: Any, operator: Callable[..., Any], needed: Sequence[bool], given: Sequence[Any]
) -> list[Any]:
    """The gradient by each of the operator's tensors, from those by its results."""
    places = [i for i, need in enumerate(needed) if need]
    found = ctx.operation.reverse(_caller(ctx, operator), ctx.saved_tensors, sparse(given), places)
    return [found.get(i) for i in range(len(needed))]


def _backward(ctx: Any, given: list[torch.Tensor]) -> tuple[Any, ...]:
    _, wanted, moved, needed = ctx.needs_input_grad
    # An empty list of integers counts as a list of tensors, whose gradient must be a list too.
    nothing: list[Any] = [[] if numbers == [] else None for numbers in (wanted, moved)]
    return None, *nothing, _gradients(ctx, derivative, needed, given)


derivative.register_fake(_outputs)
derivative.register_autograd(_backward, setup_context=_remember)


class _Differentiable(torch.autograd.Function):
    """A bare custom operator fails under `torch.func`, and has no forward mode."""

    @staticmethod
    def forward(head: tuple[Any, ...], *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(derivative(*head, list(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Sequence[torch.Tensor]) -> None:
        _remember(ctx, (*inputs[0], inputs[1:]), output)
        ctx.save_for_forward(*inputs[1:])
        ctx.set_materialize_grads(False)
        ctx.results = [(x.shape, x.dtype, x.device) for x in output]

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor | None) -> tuple[Any, ...]:
        needed = [_is_used(node) for node, _ in ctx.next_functions]
        return None, *_gradients(ctx, _differentiable, needed, given)

    @staticmethod
    def jvp(ctx: Any, _: None, *changes: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
        # PyTorch turns forward mode off here, and an enclosing one would then get zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            tensors = [forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors]
            found = ctx.operation.forward(_caller(ctx, _differentiable), tensors, sparse(changes))
        return tuple(
            found[i] if i in found else torch.zeros(shape, dtype=dtype, device=device)
            for i, (shape, dtype, device) in enumerate(ctx.results)
        )

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], head: tuple[Any, ...], *tensors: torch.Tensor) -> Any:
        def row(i: int) -> list[torch.Tensor]:
            pairs = zip(tensors, axes[1:], strict=True)
            return [x if axis is None else x.select(axis, i) for x, axis in pairs]

        if info.batch_size == 0:
            pairs = zip(tensors, axes[1:], strict=True)
            one = [x if axis is None else x.sum(axis).to(x.dtype) for x, axis in pairs]
            link = sum(x.sum() for x in one if x.is_floating_point())  # It keeps the results in the graph.
            handle, wanted, moved = head
            models = _outputs(handle, wanted, moved, one)
            return tuple((x.new_zeros((0, *x.shape)) + link).to(x.dtype) for x in models), 0
        rows = [_Differentiable.apply(head, *row(i)) for i in range(info.batch_size)]
        return tuple(map(torch.stack, zip(*rows, strict=True))), 0


def _is_used(node: Any) -> bool:
    """Whether this backward pass wants a gradient. `needs_input_grad` only says that some pass might."""
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except (AttributeError, RuntimeError):  # It refuses the very leaves that `autograd.grad` is to return.
        return True


@torch.compiler.allow_in_graph  # Dynamo would not keep the function's forward mode and vmap.
def _differentiable(
    handle: int, wanted: list[int], moved: list[int], tensors: list[torch.Tensor]
) -> tuple[torch.Tensor, ...]:
    return _Differentiable.apply((handle, wanted, moved), *tensors)
