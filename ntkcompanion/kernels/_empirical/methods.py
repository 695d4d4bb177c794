"""Selection of the gradient method, and its verification against plain autograd."""

import logging
import math
import warnings
from typing import Literal

import torch
from torch import Tensor
from torch.linalg import vector_norm

from ..._utils.linalg import is_tracked_by_autograd
from ...exceptions import InputError, Refusal
from .blocks import GradientMethod, compute_blocked_kernel, compute_max_batch_elements
from .function import ModelFunction
from .gradients import KernelForm
from .inputs import Batch, Examples, sample_examples, select_rows
from .layerwise import LayerwiseGradients
from .loop import JacobianGradients
from .model import get_epsilon, get_trainable_parameters
from .vectorized import VectorizedGradients

MethodName = Literal["auto", "vectorized", "layerwise", "jacobian"]

NON_FINITE_MESSAGE = "the kernel is not finite: model has an infinite or NaN gradient at a row of X or Z"

_LOGGER = logging.getLogger("ntkcompanion.kernels")


def compute_kernel(
    function: ModelFunction,
    all_examples: list[Examples],
    method_name: MethodName,
    form: KernelForm,
    dtype: torch.dtype,
    memory: float,
) -> Tensor:
    """Compute the kernel by `method_name`. "auto" tries the methods in turn, and warns about a fallback."""
    names = ["vectorized", "layerwise", "jacobian"] if method_name == "auto" else [method_name]
    tensors = [tensor for examples in all_examples for chunk in examples.chunks for tensor in chunk.values()]
    reasons: list[str] = []
    for name in names:
        if name != "vectorized" and any(map(is_tracked_by_autograd, tensors)):
            message = "X or Z requires a gradient, which only method='vectorized' supports; detach X and Z"
            raise InputError(". ".join([message, *reasons]))
        try:
            method = _make_method(name, function, all_examples, dtype)
            if reasons:
                message = f"empirical_ntk falls back to method={name!r}; pass it to disable this warning"
                warnings.warn(". ".join([message, *reasons]), RuntimeWarning, stacklevel=3)
            _LOGGER.info("empirical_ntk uses method=%r for C=%d outputs", name, function.output_count)
            return compute_blocked_kernel(method, function, all_examples, form, dtype, memory)
        except Exception as error:  # vmap can raise any type. "jacobian" raises the model's own errors again.
            if name == "jacobian" or isinstance(
                error, Refusal | Warning | MemoryError | torch.OutOfMemoryError
            ):
                raise
            summary = str(error).partition("\n")[0].partition(". ")[0]
            reasons.append(f"method={name!r} does not support this model: {summary}")
            if method_name != "auto":
                raise InputError(f"{reasons[0]}; use method='auto'") from error
    raise AssertionError("unreachable: the last method returns or raises")


def _make_method(
    name: str, function: ModelFunction, all_examples: list[Examples], dtype: torch.dtype
) -> GradientMethod:
    """Return the method `name`, after verifying its closed forms on `function`."""
    if name == "jacobian":
        return JacobianGradients(function, dtype)
    chunks = (chunk for examples in all_examples for chunk in examples.chunks)
    largest = max(chunks, key=lambda chunk: sum(tensor[0].numel() for tensor in chunk.values()))
    example = {path: tensor[:1].detach().to(all_examples[0].device) for path, tensor in largest.items()}
    n, k = len(all_examples[0]), len(all_examples[-1])
    method_class = VectorizedGradients if name == "vectorized" else LayerwiseGradients
    method = method_class(function, dtype, example, n * k / (n + k))
    sample = sample_examples(all_examples, 2)
    max_batch_size = compute_max_batch_elements(function, dtype.itemsize) // method.count_peak_elements(1)
    is_batched = name == "vectorized" and max_batch_size > 1  # only then can a batching rule be wrong
    _verify_method(method, function, sample if is_batched else select_rows(sample, slice(1, 2)))
    return method


def _verify_method(method: LayerwiseGradients, function: ModelFunction, batch: Batch) -> None:
    """Raise an error unless `method` matches autograd on the last example of `batch`.

    The compared value is the squared norm of the gradient of a pseudorandom combination of all outputs.
    """
    parameters = list(get_trainable_parameters(function).values())
    indices = torch.arange(function.output_count, dtype=torch.float64, device=parameters[0].device)
    cotangent = indices.square().cos()
    gradients = method.compute_gradients(batch, cotangent[None])
    actual = gradients.compute_inner_products(gradients, "trace", 2**20)[-1, -1].item()
    (outputs,) = function(select_rows(batch, slice(-1, None)))
    parts = torch.autograd.grad(outputs, parameters, cotangent.to(outputs.dtype), allow_unused=True)
    norms = [vector_norm(part.to_dense(), dtype=torch.float64) for part in parts if part is not None]
    expected = sum(norm.square().item() for norm in norms)
    epsilon = max(get_epsilon(outputs), get_epsilon(parameters[0]))
    if not math.isfinite(expected):
        raise InputError(NON_FINITE_MESSAGE)
    if not math.isclose(actual, expected, rel_tol=1e-11 if epsilon < 1e-15 else epsilon**0.5):
        raise NotImplementedError(
            f"a squared gradient norm is {actual:.12g}, but autograd gives {expected:.12g}"
        )
