"""The autograd graphs of one batch, kept so that products with J and Jᵀ need no forward pass.

A backward pass computes u ↦ Jᵀu. That map is linear, so a backward pass through its own graph, at u = 0,
computes w ↦ Jw.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge, saved_tensors_hooks

from .function import ModelFunction
from .inputs import Batch
from .model import get_trainable_parameters, iter_graph_nodes

_CONVOLUTION_OPTIONS = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")


class CachedGraph:
    """The graph of `outputs = function(batch)` and that of its backward pass, which retain `byte_count`."""

    def __init__(self, function: ModelFunction, batch: Batch) -> None:
        parameters = list(get_trainable_parameters(function).values())
        with SavedTensorHooks(function) as hooks, ExitStack() as stack:
            self.outputs = function(batch)
            nodes = list(iter_graph_nodes(self.outputs))
            self.calls_model_code = any(map(_calls_model_code, nodes))
            for node in nodes:
                if node.name() == "ConvolutionBackward0":
                    stack.enter_context(node.register_hook(_make_convolution_hook(node)))
            hooks.drops_zeros = True  # every tensor that depends on u is zero
            self._u = torch.zeros_like(self.outputs, requires_grad=True)
            gradients = torch.autograd.grad(
                self.outputs, parameters, self._u, create_graph=True, allow_unused=True
            )
        # An edge references the graph of a gradient without retaining its values.
        self._edges = {
            index: get_gradient_edge(gradient)
            for index, gradient in enumerate(gradients)
            if gradient is not None and gradient.requires_grad
        }
        self.byte_count = hooks.byte_count + 2 * self.outputs.nbytes

    def compute_jvp(self, tangents: Sequence[Tensor]) -> Tensor:
        """Return the directional derivative of `outputs` along `tangents`, one per trainable parameter."""
        edges, cotangents = list(self._edges.values()), [tangents[index] for index in self._edges]
        return torch.autograd.grad(edges, self._u, cotangents, retain_graph=True)[0]


class SavedTensorHooks(saved_tensors_hooks):
    """Hooks that measure the storage that autograd retains, excluding parameters and buffers of `function`.

    While `drops_zeros` is true, a tensor of zeros is saved as a broadcast scalar.
    """

    def __init__(self, function: ModelFunction) -> None:
        super().__init__(self._pack_tensor, self._unpack_tensor)
        self.drops_zeros = False
        self.byte_count = 0
        self._addresses = {
            tensor.untyped_storage().data_ptr()
            for tensor in (*function.parameters(), *function.buffers())
            if tensor.layout == torch.strided
        }

    def __enter__(self) -> "SavedTensorHooks":  # type: ignore[override]
        super().__enter__()
        return self

    def _pack_tensor(self, tensor: Tensor) -> tuple[Tensor, int]:
        tensor = tensor.detach()
        if tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() not in self._addresses:
            if self.drops_zeros and tensor.is_floating_point() and not tensor.count_nonzero():
                tensor = tensor.new_zeros(()).expand_as(tensor)
            else:
                self._addresses.add(tensor.untyped_storage().data_ptr())
                self.byte_count += tensor.untyped_storage().nbytes()
        return tensor, tensor._version

    @staticmethod
    def _unpack_tensor(packed: tuple[Tensor, int]) -> Tensor:
        tensor, version = packed
        if tensor._version != version:  # autograd skips this check when hooks are set
            raise RuntimeError("a tensor that the backward pass needs was modified in place")
        return tensor


def _calls_model_code(node: Any) -> bool:
    """Return whether `node` is an `autograd.Function`, or may have a checkpoint's saved tensor."""
    fields = [getattr(node, name) for name in dir(node) if name.startswith("_raw_saved_")]
    saved_tensors = [saved for field in fields for saved in (field if isinstance(field, tuple) else [field])]
    hooks = [getattr(saved, "unpack_hook", "unknown") for saved in saved_tensors]  # torch 2.11 hides them
    has_other_hook = any(hook not in (None, SavedTensorHooks._unpack_tensor) for hook in hooks)
    return has_other_hook or isinstance(node, BackwardCFunction)


def _make_convolution_hook(node: Any) -> Callable[..., tuple[Tensor | None, ...]]:
    """Return a hook that makes the gradients of the convolution `node` differentiable in u only.

    torch's double backward of a convolution also computes the derivatives in the input and the weight, which
    are not needed here and double its cost.
    """
    image, weight = node._saved_input.detach(), node._saved_weight.detach()
    options = [getattr(node, f"_saved_{name}") for name in _CONVOLUTION_OPTIONS]
    adjoints = (
        lambda tangent: torch.convolution(tangent, weight, None, *options),
        lambda tangent: torch.convolution(image, tangent, None, *options),
    )

    def replace_gradients(grad_inputs: Any, grad_outputs: Any) -> tuple[Tensor | None, ...]:
        replacements = [
            None if gradient is None else _LinearMap.apply(grad_outputs[0], gradient.detach(), adjoint)
            for gradient, adjoint in zip(grad_inputs[:2], adjoints, strict=True)
        ]
        return *replacements, *grad_inputs[2:]

    return replace_gradients


class _LinearMap(torch.autograd.Function):
    """A linear function of `argument` whose `value` is precomputed, and whose derivative uses `adjoint`."""

    @staticmethod
    def forward(context: Any, argument: Tensor, value: Tensor, adjoint: Callable[[Tensor], Tensor]) -> Tensor:
        context.adjoint = adjoint
        return value

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.adjoint(gradient), None, None
