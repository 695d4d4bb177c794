"""Checks that the empirical NTK of a model is well defined."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...exceptions import InputError
from .function import ModelFunction
from .inputs import Batch, Examples, get_example_shapes, sample_examples, select_rows
from .loop import compute_flat_gradient
from .model import fork_rng, get_epsilon, get_trainable_parameters

_EVAL_MODE_HINT = "call model.eval() to disable dropout and batch statistics"
_MAX_BATCH_SIZE = 128
_MAX_BATCH_ACTIVATIONS = 2**23  # limits the time and memory that the checks take on a large model
_MAX_COMPARED_EXAMPLES = 16
_MASK_PATH = "['attention_mask']"


def require_trainable_module(model: nn.Module) -> None:
    """Raise `InputError` unless `model` is a module with initialized parameters that require a gradient."""
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise InputError("model has uninitialized lazy parameters; run one forward pass to initialize them")
    if not get_trainable_parameters(model):
        raise InputError("model has no trainable parameters; call model.requires_grad_() to unfreeze them")


@torch.enable_grad()
def validate_model(function: ModelFunction, all_examples: Sequence[Examples]) -> None:
    """Raise `InputError` unless `function` is deterministic, differentiable and independent of the batch."""
    batch_size = min(_MAX_BATCH_SIZE, max(2, _MAX_BATCH_ACTIVATIONS // function.activation_count))
    batch, device = sample_examples(all_examples, batch_size), all_examples[0].device
    with fork_rng(device):
        rng_state = _get_rng_state(device)
        outputs = function(batch)
        if not torch.equal(rng_state, _get_rng_state(device)):
            raise InputError(f"model draws random numbers but must be deterministic; {_EVAL_MODE_HINT}")
        require_differentiable_outputs(function, outputs)
        outputs = outputs.detach()
        _require_independent_examples(function, batch, outputs)
        _require_padding_invariance(function, all_examples)


def require_differentiable_outputs(function: ModelFunction, outputs: Tensor) -> None:
    """Raise `InputError` unless `outputs` is finite and depends on the copied parameters only."""
    if not outputs.isfinite().all():
        raise InputError(
            "model output contains NaN or infinity; check the model's parameters and the scale of X"
        )
    if not outputs.requires_grad:
        raise InputError(
            "model output has requires_grad=False, so it does not depend on any trainable parameter; "
            "remove detach() or torch.no_grad() from forward()"
        )
    original_gradients = torch.autograd.grad(
        outputs.sum(), function.get_original_parameters(), retain_graph=True, allow_unused=True
    )
    if any(gradient is not None for gradient in original_gradients):
        raise InputError(
            "model uses a tensor that was computed from its parameters before this forward pass, or passes "
            "a parameter from a closure to an autograd.Function; read parameters from self in forward()"
        )


def _require_independent_examples(function: ModelFunction, batch: Batch, outputs: Tensor) -> None:
    """Raise `InputError` unless `function` reproduces `outputs`, those of `batch`, on sub-batches.

    The first and the last of the compared examples run alone, which detects a dependence on the batch size.
    The others run together, which detects a dependence that affects only some rows.
    """
    all_rows = torch.arange(len(outputs))
    rows = all_rows[:: math.ceil(len(outputs) / _MAX_COMPARED_EXAMPLES)]
    row_groups = [group for group in rows.tensor_split([1, len(rows) - 1]) if len(group)]
    message = f"model output for one example depends on other examples in the batch; {_EVAL_MODE_HINT}"
    try:
        is_independent = _has_equal_outputs(function, batch, outputs, row_groups)
    except ValueError as error:  # batch normalization rejects a batch of size 1
        raise InputError(message) from error
    if is_independent:
        return
    if not _has_equal_outputs(function, batch, outputs, [all_rows]):
        message = f"model output is nondeterministic: it differs between identical calls; {_EVAL_MODE_HINT}"
    raise InputError(message)


def _has_equal_outputs(
    function: ModelFunction, batch: Batch, outputs: Tensor, row_groups: list[Tensor]
) -> bool:
    """Return whether `function` reproduces `outputs` if each of `row_groups` of `batch` runs separately."""
    rows = torch.cat(row_groups)
    expected = outputs[rows]
    actual = torch.cat([function(select_rows(batch, group)).flatten() for group in row_groups])
    if expected.numel() != actual.numel():
        return False
    all_outputs = torch.cat([expected, actual.view_as(expected)])
    if (all_outputs - all_outputs[0]).abs().max() < torch.finfo(outputs.dtype).eps ** 0.5:
        # If the output is constant at initialization, only the gradient reveals a batch dependence.
        # Pseudorandom coefficients prevent the per-example gradients from canceling.
        coefficients = torch.arange(len(actual)).square().cos().to(actual)
        parameters = list(get_trainable_parameters(function).values())
        expected = compute_flat_gradient(parameters, function(batch)[rows].flatten() @ coefficients)
        actual = compute_flat_gradient(parameters, actual @ coefficients)
    return is_close(actual, expected.flatten())


def _require_padding_invariance(function: ModelFunction, all_examples: Sequence[Examples]) -> None:
    """Raise `InputError` if tokenized batches differ in length, and padding changes an example's output.

    The kernel would then depend on how the examples were split into batches.
    """
    chunks = [chunk for examples in all_examples for chunk in examples.chunks]
    if _MASK_PATH not in chunks[0] or len(set(map(get_example_shapes, chunks))) == 1:
        return
    masks = [chunk[_MASK_PATH] for chunk in chunks]
    if masks[0].ndim != 2:
        return
    index = min(range(len(masks)), key=lambda index: masks[index].shape[1])
    batch = {path: tensor[:1].detach().to(all_examples[0].device) for path, tensor in chunks[index].items()}
    is_left_padded = not all(mask[:, 0].all() for mask in masks)
    length = masks[index].shape[1]
    padded = {
        path: F.pad(tensor.movedim(1, -1), (1, 0) if is_left_padded else (0, 1)).movedim(-1, 1)
        if tensor.shape[1:2] == (length,)
        else tensor
        for path, tensor in batch.items()
    }
    expected, actual = function(batch), function(padded)
    if actual.shape != expected.shape or not is_close(actual, expected):
        raise InputError(
            f"batches are padded to different lengths, and the output of an example of length {length} "
            "changes with its padding; select or pool only the tokens whose attention_mask is 1"
        )


def is_close(actual: Tensor, expected: Tensor) -> bool:
    """Return whether `actual` equals `expected` to √eps, relative to the largest element."""
    return not (actual - expected).abs().max() > get_epsilon(expected) ** 0.5 * expected.abs().max()


def _get_rng_state(device: torch.device) -> Tensor:
    if device.type == "cuda":
        return torch.cat([torch.get_rng_state(), torch.cuda.get_rng_state(device)])
    return torch.get_rng_state()
