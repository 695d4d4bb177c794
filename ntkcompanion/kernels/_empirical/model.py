"""A model's parameters, flattened outputs and random state."""

import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import NoneType
from typing import Any

import torch
from torch import Tensor, nn

from ...exceptions import InputError

# Held while process-wide state, such as torch's RNG state or the warning filters, is saved and restored. Two
# threads that interleave would restore each other's temporary state.
GLOBAL_STATE_LOCK = threading.RLock()


@contextmanager
def fork_rng(device: torch.device) -> Iterator[None]:
    """Restore torch's RNG state for the CPU and `device` on exit."""
    with GLOBAL_STATE_LOCK, torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield


def get_trainable_parameters(model: nn.Module) -> dict[str, Tensor]:
    """Return the parameters of `model` that require a gradient, by name. Shared ones appear once."""
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def get_parameter_dtype(model: nn.Module) -> torch.dtype:
    """Return the real dtype of the first trainable parameter of `model`."""
    return next(iter(get_trainable_parameters(model).values())).dtype.to_real()


def get_model_device(model: nn.Module) -> torch.device:
    """Return the device of the first trainable parameter of `model`."""
    return next(iter(get_trainable_parameters(model).values())).device


def get_epsilon(tensor: Tensor) -> float:
    """Return the relative precision of the operations that computed `tensor`."""
    if tensor.is_cuda and tensor.dtype == torch.float32:
        return 2**-10  # cuDNN convolutions use TensorFloat-32 by default
    return torch.finfo(tensor.dtype).eps


def flatten_outputs(output: object, n: int) -> Tensor:
    """Return a model's `output` for `n` examples with shape (n, outputs), concatenating nested tensors.

    Entries that are None, and the attention cache of a Hugging Face model, are not outputs.
    """
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, tuple | list):
        cache_type = getattr(sys.modules.get("transformers.cache_utils"), "Cache", NoneType)
        if parts := [part for part in output if not isinstance(part, (NoneType, cache_type))]:
            return torch.cat([flatten_outputs(part, n) for part in parts], dim=1)
    hint = "select the outputs with output_fn"
    if not isinstance(output, Tensor) or not output.is_floating_point():
        actual_type = output.dtype if isinstance(output, Tensor) else type(output).__name__
        raise InputError(f"model must return real floating-point tensors, got {actual_type}; {hint}")
    if n > 1 and output.shape[:1] != (n,):
        raise InputError(
            f"model must return one row per example, got shape {tuple(output.shape)} for {n} examples; {hint}"
        )
    return output.reshape(n, -1)


def iter_graph_nodes(value: Tensor) -> Iterator[Any]:
    """Yield each node in the autograd graph of `value` once."""
    pending, visited = [value.grad_fn], set()
    while pending:
        if (node := pending.pop()) is not None and node not in visited:
            visited.add(node)
            pending.extend(child for child, _ in node.next_functions)
            yield node
