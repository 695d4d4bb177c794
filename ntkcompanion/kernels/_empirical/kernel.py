"""The public function for the empirical neural tangent kernel."""

from collections.abc import Mapping
from typing import Any, get_args, overload

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.utils.data import DataLoader

from ..._utils.validation import require_choice, require_positive
from ...exceptions import InputError
from .._matrices import Array, Matrix
from .checks import require_trainable_module, validate_model
from .function import OutputFunction, prepare_model
from .gradients import KernelForm
from .inputs import Inputs, get_example_shapes, read_examples
from .methods import NON_FINITE_MESSAGE, MethodName, compute_kernel


@overload
def empirical_ntk(
    model: nn.Module,
    X: Tensor | Mapping[str, Tensor] | tuple[Tensor, ...] | DataLoader,
    Z: Inputs | None = None,
    *,
    outputs: KernelForm = ...,
    output_fn: OutputFunction | None = ...,
    dtype: torch.dtype = ...,
    method: MethodName = ...,
    memory: float = ...,
) -> Tensor: ...
@overload
def empirical_ntk(
    model: nn.Module,
    X: Inputs,
    Z: Tensor | Mapping[str, Tensor] | tuple[Tensor, ...] | DataLoader,
    *,
    outputs: KernelForm = ...,
    output_fn: OutputFunction | None = ...,
    dtype: torch.dtype = ...,
    method: MethodName = ...,
    memory: float = ...,
) -> Tensor: ...
@overload
def empirical_ntk(
    model: nn.Module,
    X: ArrayLike | Mapping[str, Any],
    Z: ArrayLike | Mapping[str, Any] | None = None,
    *,
    outputs: KernelForm = ...,
    output_fn: OutputFunction | None = ...,
    dtype: torch.dtype = ...,
    method: MethodName = ...,
    memory: float = ...,
) -> Array: ...
def empirical_ntk(
    model: nn.Module,
    X: Inputs,
    Z: Inputs | None = None,
    *,
    outputs: KernelForm = "trace",
    output_fn: OutputFunction | None = None,
    dtype: torch.dtype = torch.float64,
    method: MethodName = "auto",
    memory: float = 2e9,
) -> Matrix:
    """Compute the tangent kernel of a torch module at its current parameters θ.

        K_cd(x, z) = ⟨∂f_c(x)/∂θ, ∂f_d(z)/∂θ⟩,  for outputs c, d = 1, …, C

    θ consists of the parameters that require a gradient. A copy of `model` runs, and `model` itself is never
    modified.

    Parameters
    ----------
    model : torch.nn.Module
        The network. It must be deterministic and process examples independently, so call `model.eval()` if
        it has dropout or batch normalization.
    X : array-like, torch.Tensor, mapping, tuple or torch.utils.data.DataLoader
        n examples, one per row. A mapping, such as a tokenizer's output, is passed to `model` as keyword
        arguments, and a tuple of arrays as positional arguments. A `DataLoader` must not shuffle. It is read
        once, into memory, and the labels that follow the inputs in a batch are dropped.
    Z : array-like, torch.Tensor, mapping, tuple or torch.utils.data.DataLoader, optional
        k examples. The default is `X`, which makes the result exactly symmetric.
    outputs : {"trace", "diagonal", "full"}, default="trace"
        Whether to return Σ_c K_cc, each K_cc, or each K_cd.
    output_fn : callable, optional
        Maps the result of `model` to f: a tensor, or a tuple, list or mapping of tensors, with one row per
        example. The rows are flattened and concatenated to C outputs. The default is the identity.
    dtype : {torch.float64, torch.float32}, default=torch.float64
        The dtype of the computation and of the result.
    method : {"auto", "vectorized", "layerwise", "jacobian"}, default="auto"
        "vectorized" uses closed forms for linear, convolutional and embedding layers, under `torch.vmap`.
        "layerwise" uses them on one example at a time. "jacobian" is a plain autograd loop. "auto" selects
        the first that supports `model`. The logger "ntkcompanion.kernels" reports the method at level INFO.
    memory : float, default=2e9
        The maximum number of bytes for gradients, excluding the result, the inputs, a copy of the model and
        one gradient of that. A lower value is slower, because gradients that do not fit are recomputed.

    Returns
    -------
    numpy.ndarray or torch.Tensor of shape (n, k), (n, k, C) or (n, k, C, C)
        The kernel. If `X` or `Z` contains a tensor, the result is a tensor on the device of `model`,
        differentiable with respect to `X` and `Z` but not θ.

    Raises
    ------
    InputError
        If an argument is invalid, or `model` is random, depends on the batch, or is not differentiable.
    MemoryError
        If one example's gradient exceeds `memory`, or the result does not fit in the available memory.

    Warns
    -----
    RuntimeWarning
        If "auto" cannot use "vectorized", or if `model` cannot run in `dtype` and runs in its own instead.

    Examples
    --------
    A linear model with a bias has the kernel xᵀz + 1 at any parameters, and its outputs are independent.

    >>> from torch import nn
    >>> from ntkcompanion import empirical_ntk
    >>> empirical_ntk(nn.Linear(2, 1), [[1.0, 0.0], [1.0, 2.0]])
    array([[2., 2.],
           [2., 6.]])
    >>> empirical_ntk(nn.Linear(2, 2), [[1.0, 2.0]], outputs="full")[0, 0]
    array([[6., 0.],
           [0., 6.]])
    """
    require_trainable_module(model)
    require_choice("outputs", outputs, get_args(KernelForm))
    require_choice("method", method, get_args(MethodName))
    require_positive(memory=memory)
    inputs = {"X": X} if Z is None or Z is X else {"X": X, "Z": Z}
    keep_graph = torch.is_grad_enabled()

    with torch.inference_mode(False), torch.enable_grad():
        all_examples = [read_examples(name, inputs[name], model, keep_graph=keep_graph) for name in inputs]
        if not any(isinstance(values, Mapping | tuple | DataLoader) for values in inputs.values()):
            (expected,), (actual,) = (get_example_shapes(all_examples[i].chunks[0]) for i in (0, -1))
            if actual != expected:
                raise InputError(f"Z.shape[1:] must equal X.shape[1:]={expected}, got {actual}")
        function = prepare_model(model, all_examples, output_fn=output_fn, dtype=dtype)
        validate_model(function, all_examples)
        K = compute_kernel(function, all_examples, method, outputs, dtype, memory)
    if not all(bound.isfinite() for bound in K.detach().aminmax()):
        raise InputError(NON_FINITE_MESSAGE)
    return K if any(map(_contains_tensor, inputs.values())) else K.cpu().numpy()


def _contains_tensor(values: object) -> bool:
    """Return whether `values` is a tensor or a `DataLoader`, or a mapping or tuple that contains one."""
    if isinstance(values, Mapping | tuple):
        return any(map(_contains_tensor, values.values() if isinstance(values, Mapping) else values))
    return isinstance(values, Tensor | DataLoader)
