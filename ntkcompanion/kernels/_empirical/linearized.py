"""The first-order Taylor expansion of a torch module in its parameters, as a trainable module."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from ...exceptions import InputError
from .checks import require_differentiable_outputs, require_trainable_module
from .model import GLOBAL_STATE_LOCK, get_epsilon, get_trainable_parameters
from .model_copy import ModelCopy
from .vectorized import map_attributes_to_names

_NOT_TWICE_DIFFERENTIABLE = "model cannot be linearized, because its backward pass is not differentiable"


def linearize_model(model: nn.Module) -> nn.Module:
    """Return the linearization of a torch module at its current parameters θ₀, as a trainable module.

        f_lin(x; θ) = f(x; θ₀) + J(x) (θ − θ₀),    J(x) = ∂f(x; θ₀)/∂θ

    θ consists of the parameters that require a gradient. The tangent kernel of f_lin is J(x) J(z)ᵀ at every
    θ, so gradient descent on f_lin is kernel gradient descent. J is never formed.

    Buffers are constants. A normalization layer with running statistics therefore keeps the mode that it has
    in `model`: in training mode it always uses batch statistics. Dropout follows `train()` and `eval()`, and
    both terms use the same mask.

    Parameters
    ----------
    model : torch.nn.Module
        The network f. It is copied, with its dtype and device, and is never called or modified.

    Returns
    -------
    torch.nn.Module
        A module with the arguments and the output structure of `model`. Its parameters are θ, initialized
        to θ₀, in the order of `model.parameters()`. Its `state_dict` holds both θ and θ₀.

    Raises
    ------
    InputError
        If `model` has no trainable parameters. The result raises it if the backward pass of `model` is not
        differentiable, or if an input requires a gradient and `model` normalizes by layer, instance or batch
        statistics.

    Examples
    --------
    The network f(x) = a b x at a = b = 1 has the linearization (a + b − 1) x.

    >>> import torch
    >>> from torch import nn
    >>> from ntkcompanion import linearize_model
    >>> model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    >>> nn.utils.vector_to_parameters(torch.tensor([1.0, 1.0]), model.parameters())
    >>> linearized = linearize_model(model)
    >>> nn.utils.vector_to_parameters(torch.tensor([2.0, 3.0]), linearized.parameters())
    >>> linearized(torch.ones(1, 1)).item()
    4.0
    """
    require_trainable_module(model)
    with torch.inference_mode(False):
        return LinearizedModel(model)


class LinearizedModel(nn.Module):
    """The result of `linearize_model`. The submodule `model` holds θ, and this module's buffers hold θ₀."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = ModelCopy(model, dtype=None)
        self.training = model.training
        self._is_validated = False
        self._tensor_names = map_attributes_to_names(self.model)
        self._parameter_names = list(get_trainable_parameters(self.model))
        for index, parameter in enumerate(get_trainable_parameters(self.model).values()):
            self.register_buffer(f"initial_{index}", parameter.detach().clone())

    def train(self, mode: bool = True) -> Self:
        """Set the mode of all layers except those with running statistics, which do not follow θ."""
        self.training = mode
        set_mode_except_normalization(self.model, mode)
        return self

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Return the output of the model at θ₀, with J (θ − θ₀) added to each tensor that depends on θ."""
        keep_graph = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.enable_grad():
            # Autograd cannot save an input that was created in inference mode.
            args, kwargs = tree_map_only(Tensor, _copy_if_inference, (args, kwargs))
            parameters = dict(self.model.named_parameters())
            initial = {
                name: buffer.detach().requires_grad_()
                for name, buffer in zip(self._parameter_names, self.buffers(recurse=False), strict=True)
            }
            # The buffers are cloned, so that updates of running statistics are discarded.
            tensors = {name: buffer.clone() for name, buffer in self.model.named_buffers()}
            tensors |= {name: parameter.detach() for name, parameter in parameters.items()} | initial
            state = {attribute: tensors[name] for attribute, name in self._tensor_names.items()}
            inputs = [leaf for leaf in tree_flatten((args, kwargs))[0] if isinstance(leaf, Tensor)]
            differentiates_inputs = keep_graph and any(tensor.requires_grad for tensor in inputs)
            guard = _NormalizationGuard() if differentiates_inputs else nullcontext()
            with disable_fused_kernels(self.model), guard:
                output = functional_call(self.model, state, args, kwargs, tie_weights=False)
            leaves, structure = tree_flatten(output)

            indices = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and leaf.requires_grad]
            if not indices:
                raise InputError(
                    "model returned no tensor that depends on a trainable parameter; return a tensor, or a "
                    "tuple, list or dictionary of tensors, that is not detached"
                )
            outputs = [leaves[index] for index in indices]
            jacobian = Jacobian(outputs, list(initial.values()))
            if not self._is_validated:
                if self.model.get_original_parameters():  # `backward` must not reach the caller's model
                    totals = torch.stack([part.sum() for part in outputs])
                    require_differentiable_outputs(self.model, totals)  # type: ignore[arg-type]
                jacobian.validate_adjoint()
                self._is_validated = True
            displacements = [parameters[name] - value.detach() for name, value in initial.items()]
            changes = jacobian.multiply(displacements, create_graph=keep_graph)
        for index, change in zip(indices, changes, strict=True):
            leaves[index] = leaves[index] + change
        return tree_unflatten(leaves, structure)


class _NormalizationGuard(TorchFunctionMode):
    """A mode that rejects normalizations whose third derivative in torch treats the statistics as fixed.

    The gradient of J (θ − θ₀) with respect to the inputs needs that derivative. The one for θ does not.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in (F.layer_norm, F.instance_norm) or (function is F.batch_norm and kwargs["training"]):
            raise InputError(
                "an input requires a gradient, which torch computes incorrectly for a linearized "
                f"{function.__name__}; detach the inputs"
            )
        return function(*args, **kwargs)


def _copy_if_inference(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.is_inference() else tensor


def set_mode_except_normalization(model: nn.Module, is_training: bool) -> None:
    """Call `model.train(is_training)`, but keep the mode of each layer that has running statistics."""
    modes = {layer: layer.training for layer in model.modules() if hasattr(layer, "running_mean")}
    model.train(is_training)
    for layer, mode in modes.items():
        layer.training = mode


@contextmanager
def disable_fused_kernels(model: nn.Module) -> Iterator[None]:
    """Disable the fused attention and recurrent kernels of `model`, which have no second derivative."""
    is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in model.modules())
    with (
        GLOBAL_STATE_LOCK,
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.cudnn.flags(enabled=False) if is_recurrent else nullcontext(),
    ):
        yield


class Jacobian:
    """The Jacobian J of `outputs` with respect to `parameters`, as products with lists of tensors.

    J v is the gradient of ⟨Jᵀu, v⟩ with respect to u. Unlike forward-mode differentiation, this gives the J
    that training uses: it respects `torch.no_grad`, custom backward functions and in-place buffer updates.
    """

    def __init__(self, outputs: Sequence[Tensor], parameters: Sequence[Tensor]) -> None:
        self._outputs, self._parameters = outputs, parameters
        # Jᵀu is linear in u, so any u will do. Pseudorandom values do not cancel in `validate_adjoint`.
        self._cotangents = [
            torch.arange(output.numel(), device=output.device).cos().to(output).view(output.shape)
            for output in outputs
        ]
        for cotangent in self._cotangents:
            cotangent.requires_grad_()
        self._gradients = torch.autograd.grad(
            outputs, parameters, self._cotangents, create_graph=True, materialize_grads=True
        )

    def multiply(self, tangents: Sequence[Tensor], *, create_graph: bool = False) -> Sequence[Tensor]:
        """Return J v, with the shapes of the outputs, for `tangents` v with the shapes of the parameters."""
        indices = [index for index, gradient in enumerate(self._gradients) if gradient.requires_grad]
        try:
            return torch.autograd.grad(
                [self._gradients[index] for index in indices],
                self._cotangents,
                [tangents[index] for index in indices],
                retain_graph=True,
                create_graph=create_graph,
                materialize_grads=True,
            )
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise InputError(f"{_NOT_TWICE_DIFFERENTIABLE}: {error}") from error

    def multiply_by_kernel(self, cotangents: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return J Jᵀ u for `cotangents` u with the shapes of the outputs."""
        gradients = torch.autograd.grad(
            self._outputs, self._parameters, cotangents, retain_graph=True, materialize_grads=True
        )
        return self.multiply(gradients)

    def validate_adjoint(self) -> None:
        """Raise `InputError` unless ⟨u, J g⟩ = ‖g‖² for g = Jᵀu.

        Autograd silently omits from J v every path through a `once_differentiable` backward function.
        """
        gradients = [gradient.detach().to_dense() for gradient in self._gradients]
        pairs = zip(self._cotangents, self.multiply(gradients), strict=True)
        actual = sum((u.detach().conj() * product).real.double().sum().item() for u, product in pairs)
        expected = sum(gradient.abs().double().square().sum().item() for gradient in gradients)
        if abs(actual - expected) > max(map(get_epsilon, self._outputs)) ** 0.5 * expected:
            raise InputError(
                f"{_NOT_TWICE_DIFFERENTIABLE}: a custom autograd.Function must compute its gradient with "
                "torch operations, without once_differentiable"
            )
