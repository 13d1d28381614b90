"""Any `Function`, and its two derivatives, as the PyTorch operator `libdescriptor::derivative`."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from libdescriptor.errors import NotDifferentiableError
from libdescriptor.learning.functions import THIRD_DERIVATIVE, Function, check_real, framework

if TYPE_CHECKING:
    import torch
else:
    torch = framework("torch")

_handles: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Handle:
    """An operator takes no Python object, so it gets `number`: good while a module or a graph holds this."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.number = next(_numbers)
        _handles[self.number] = self

    def __call__(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        return (derivative if torch.compiler.is_compiling() else _eagerly)(self.number, 0, [], [], inputs)[0]

    def __reduce__(self) -> tuple[type[Handle], tuple[Function]]:
        return Handle, (self.function,)


@torch.library.custom_op(
    "libdescriptor::derivative",
    mutates_args=(),
    schema="(int handle, int order, int[] wanted, int[] moved, Tensor[] tensors) -> Tensor[]",
)
def derivative(
    handle: int, order: int, wanted: list[int], moved: list[int], tensors: list[torch.Tensor]
) -> list[torch.Tensor]:
    """Orders 0, 1 and 2 are the function's `value`, `vjp` and `vjp_of_vjp`.

    `tensors` holds the inputs, then from order 1 on the cotangent, then the tangents of the `moved` inputs.
    """
    function = _handles[handle].function
    models = _outputs(handle, order, wanted, moved, tensors)
    arrays = [tensor.numpy(force=True) for tensor in tensors]
    count = len(tensors) - len(moved) - 1
    if order == 0:
        results = [function.value(arrays)]
    elif order == 1:
        results = function.vjp(arrays[:count], arrays[count], wanted)
    else:
        tangents = dict(zip(moved, arrays[count + 1 :], strict=True))
        results = function.vjp_of_vjp(arrays[:count], arrays[count], tangents, wanted)
    return [
        torch.as_tensor(result, dtype=model.dtype, device=model.device).reshape(model.shape).contiguous()
        for result, model in zip(results, models, strict=True)
    ]


@derivative.register_fake
def _fake(*arguments: Any) -> list[torch.Tensor]:
    return _outputs(*arguments)


def _outputs(
    handle: int, order: int, wanted: list[int], moved: list[int], tensors: list[torch.Tensor]
) -> list[torch.Tensor]:
    if order > 0:
        models = wanted if order == 1 else [len(tensors) - len(moved) - 1, *wanted]
        return [tensors[i].new_empty(tensors[i].shape) for i in models]
    reals = [x for x in tensors if x.is_floating_point() or x.is_complex()]
    for tensor in reals:
        check_real(str(tensor.dtype).removeprefix("torch."), "a tensor")
    shape = _handles[handle].function.shape([tensor.shape for tensor in tensors])
    return [reals[0].new_empty(shape) if reals else tensors[0].new_empty(shape, dtype=torch.float64)]


def _remember(ctx: Any, inputs: Sequence[Any], output: object) -> None:
    handle, ctx.order, ctx.wanted, _, tensors = inputs
    ctx.handle = _handles[handle]
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, call: Callable[..., Any], needed: Sequence[bool], given: Sequence[Any]) -> list[Any]:
    """The gradient by each of the operator's tensors, from those by its results."""
    if ctx.order == 2:
        raise NotDifferentiableError(THIRD_DERIVATIVE)
    count = len(needed) - ctx.order
    wanted = [i for i in range(count) if needed[i]]
    results = call(ctx.handle.number, ctx.order + 1, wanted, ctx.wanted, [*ctx.saved_tensors, *given])
    found = dict(zip([count, *wanted] if ctx.order else wanted, results, strict=True))
    return [found.get(i) for i in range(len(needed))]


def _backward(ctx: Any, given: list[torch.Tensor]) -> tuple[Any, ...]:
    *_, wanted, moved, needed = ctx.needs_input_grad
    # An empty list of integers counts as a list of tensors, whose gradient must be a list too.
    nothing: list[Any] = [[] if numbers == [] else None for numbers in (wanted, moved)]
    return None, None, *nothing, _gradients(ctx, derivative, needed, given)


derivative.register_autograd(_backward, setup_context=_remember)


class _Eager(torch.autograd.Function):
    """A bare custom operator fails under `torch.func`, and in forward mode it gives zeros in silence."""

    @staticmethod
    def forward(head: tuple[Any, ...], *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(derivative(*head, list(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        _remember(ctx, (*inputs[0], inputs[1:]), output)

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor) -> tuple[Any, ...]:
        needed = [_is_used(node) for node, _ in ctx.next_functions]
        return None, *_gradients(ctx, _eagerly, needed, given)

    @staticmethod
    def jvp(ctx: Any, *tangents: object) -> None:
        raise NotDifferentiableError("in PyTorch, libdescriptor has reverse mode only: use vjp or jacrev")

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], head: tuple[Any, ...], *tensors: torch.Tensor) -> Any:
        rows = [
            _Eager.apply(
                head,
                *(
                    x if axis is None else x.select(axis, i)
                    for x, axis in zip(tensors, axes[1:], strict=True)
                ),
            )
            for i in range(info.batch_size)
        ]
        return tuple(map(torch.stack, zip(*rows, strict=True))), 0


def _is_used(node: Any) -> bool:
    """Whether this backward pass wants a gradient. `needs_input_grad` only says that some pass might."""
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except (AttributeError, RuntimeError):  # It refuses the very leaves that `autograd.grad` is to return.
        return True


def _eagerly(*arguments: Any) -> tuple[torch.Tensor, ...]:
    return _Eager.apply(arguments[:-1], *arguments[-1])
