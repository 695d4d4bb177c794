"""A private copy of the caller's model, as a function from a batch to a matrix of outputs."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..._utils.validation import require_choice
from ...exceptions import InputError
from .inputs import Batch, Examples, fill_structure, get_batch_size, get_example_shapes, sample_examples
from .layers import LayerCallRecorder
from .model import flatten_outputs, fork_rng, get_parameter_dtype
from .model_copy import ModelCopy

OutputFunction = Callable[[Any], Any]


class ModelFunction(ModelCopy):
    """A copy of a model that maps a `Batch` to the flattened result of `output_fn`, of shape (n, C).

    `prepare_model` creates it and sets its attributes.
    """

    structure: Any
    output_fn: OutputFunction | None
    input_dtypes: dict[str, torch.dtype]
    inputs_require_grad: bool  # true for a model that differentiates with respect to its inputs
    output_count: int  # C, which the first call sets
    activation_count: int  # an upper bound per example, for examples of the most frequent shape

    def forward(self, batch: Batch) -> Tensor:
        # The tensors are copied, because the model may modify them in place.
        batch = {path: tensor.to(self.input_dtypes[path], copy=True) for path, tensor in batch.items()}
        for tensor in batch.values():
            if self.inputs_require_grad and tensor.is_floating_point():
                tensor.requires_grad_()
        inputs = fill_structure(self.structure, batch)
        with self.redirect_calls():
            if isinstance(inputs, dict):
                output = self.module(**inputs)
            else:
                output = self.module(*inputs) if isinstance(inputs, tuple) else self.module(inputs)
            if self.output_fn is not None:
                output = self.output_fn(output)
        outputs = flatten_outputs(output, get_batch_size(batch))
        if vars(self).setdefault("output_count", outputs.shape[1]) != outputs.shape[1]:
            raise InputError(
                f"model returns {self.output_count} outputs for some examples and {outputs.shape[1]} for "
                "others, in batches of another size or shape; select a fixed number with output_fn"
            )
        return outputs


def prepare_model(
    model: nn.Module,
    all_examples: Sequence[Examples],
    *,
    output_fn: OutputFunction | None = None,
    dtype: torch.dtype = torch.float64,
) -> ModelFunction:
    """Return a copy of `model` in `dtype` that accepts batches of `all_examples`, and run it on two of them.

    If the model's code rejects `dtype`, warn and keep the model's own dtypes.
    """
    require_choice("dtype", dtype, (torch.float64, torch.float32))
    if output_fn is not None and not callable(output_fn):
        raise InputError(f"output_fn must be callable, got {output_fn!r}")
    structure, *other_structures = (examples.structure for examples in all_examples)
    if any(other != structure for other in other_structures):
        raise InputError(f"Z must have the structure of X, {structure}, got {other_structures[0]}")
    sample = sample_examples(all_examples, 2)
    errors: list[Exception] = []
    for copy_dtype in (dtype, None):
        function = ModelFunction(model, dtype=copy_dtype)
        # Bypass `Module.__setattr__`, which would register the parameters of a module as `output_fn`.
        vars(function).update(structure=structure, output_fn=output_fn)
        for options in _iter_input_options(all_examples, sample, get_parameter_dtype(function)):
            function.input_dtypes, function.inputs_require_grad = options
            try:
                with fork_rng(all_examples[0].device), torch.enable_grad(), LayerCallRecorder({}) as recorder:
                    function(sample)
            except InputError:
                raise
            except Exception as error:  # the caller's code may reject a dtype with any exception
                errors.append(error.with_traceback(None) if errors else error)
                continue
            function.activation_count = math.ceil(recorder.element_count / 2)
            if copy_dtype is None:
                own_dtype = get_parameter_dtype(function)
                message = (
                    f"model runs in {own_dtype}, because it raised an error in dtype={dtype}: {errors[0]}"
                )
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            return function
    reasons = "; ".join(dict.fromkeys(map(str, errors)))
    shapes = ", ".join(map(str, get_example_shapes(sample)))
    source = "model" if output_fn is None else "model or output_fn"
    raise InputError(f"{source} raised an error on examples of shape {shapes}: {reasons}") from errors[0]


def _iter_input_options(
    all_examples: Sequence[Examples], sample: Batch, dtype: torch.dtype
) -> Iterator[tuple[dict[str, torch.dtype], bool]]:
    """Yield the values of `input_dtypes` and `inputs_require_grad` to try for a model in `dtype`.

    Integer values are tried both as floats and as int64 indices, because an estimator passes X as float64.
    """

    def is_integer_valued(path: str) -> bool:
        tensors = (chunk[path] for examples in all_examples for chunk in examples.chunks)
        return all(not tensor.is_floating_point() or not tensor.frac().any() for tensor in tensors)

    original = {
        path: dtype if tensor.is_floating_point() else tensor.dtype for path, tensor in sample.items()
    }
    yield original, False
    if (all_floats := dict.fromkeys(sample, dtype)) != original:
        yield all_floats, False
    if (indices := {path: torch.int64 if is_integer_valued(path) else dtype for path in sample}) != original:
        yield indices, False
    if dtype in original.values():
        yield original, True
