"""Conversion of the caller's examples (an array, a mapping, a tuple or a `DataLoader`) into batches."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from numbers import Number
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, SequentialSampler

from ..._utils.linalg import is_tracked_by_autograd
from ...exceptions import InputError
from .model import fork_rng, get_model_device

Inputs = ArrayLike | Tensor | Mapping[str, Any] | tuple[Any, ...] | DataLoader
# The tensors of one forward call, with one row per example. A key is the path of its tensor in the caller's
# input, such as "['input_ids']" or "[0]". The path of a single tensor is "".
Batch = dict[str, Tensor]


@dataclass(frozen=True)
class _Placeholder:
    """The position of the tensor `path` in the structure of a model's arguments."""

    path: str

    def __repr__(self) -> str:
        return "tensor"


@dataclass(frozen=True, eq=False)
class Examples:
    """Validated examples, in the caller's order and dtypes.

    Each of `chunks` holds consecutive examples of equal shape. There is more than one only for a `DataLoader`
    whose batches differ in shape. `structure` is the caller's input with a placeholder for each tensor.
    """

    chunks: list[Batch]
    structure: Any
    device: torch.device

    def __len__(self) -> int:
        return sum(map(get_batch_size, self.chunks))

    def iter_batches(self, batch_size: int, rows: slice = slice(None)) -> Iterator[Batch]:
        """Yield the consecutive examples `rows` on `device`, in batches of at most `batch_size`."""
        start, stop, _ = rows.indices(len(self))
        for chunk in self.chunks:
            chunk_size = get_batch_size(chunk)
            for offset in range(max(start, 0), min(stop, chunk_size), batch_size):
                batch = select_rows(chunk, slice(offset, min(offset + batch_size, stop)))
                yield {path: tensor.to(self.device) for path, tensor in batch.items()}
            start, stop = start - chunk_size, stop - chunk_size


def get_batch_size(batch: Batch) -> int:
    """Return the number of examples in `batch`."""
    return len(next(iter(batch.values())))


def get_example_shapes(batch: Batch) -> tuple[tuple[int, ...], ...]:
    """Return the shape of one example in each tensor of `batch`, sorted by path."""
    return tuple(tuple(batch[path].shape[1:]) for path in sorted(batch))


def select_rows(batch: Batch, rows: Any) -> Batch:
    """Index the example axis of each tensor in `batch` with `rows`."""
    return {path: tensor[rows] for path, tensor in batch.items()}


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    """Concatenate `batches`, whose examples have equal shapes."""
    return {path: torch.cat([batch[path] for batch in batches]) for path in batches[0]}


def sample_examples(all_examples: Sequence[Examples], max_count: int) -> Batch:
    """Return up to `max_count` evenly spaced, detached examples of the most frequent shape.

    If only one example has that shape, it is returned twice.
    """
    chunks_by_shape: dict[object, list[Batch]] = {}
    for chunk in (chunk for examples in all_examples for chunk in examples.chunks):
        chunks_by_shape.setdefault(get_example_shapes(chunk), []).append(chunk)
    chunks = max(chunks_by_shape.values(), key=lambda group: sum(map(get_batch_size, group)))
    offsets = np.cumsum([0, *map(get_batch_size, chunks)])
    indices = np.linspace(0, offsets[-1] - 1, max(2, min(max_count, offsets[-1]))).astype(int)
    parts = [
        {
            path: tensor.detach()[indices[(start <= indices) & (indices < stop)] - start].to(
                all_examples[0].device
            )
            for path, tensor in chunk.items()
        }
        for chunk, start, stop in zip(chunks, offsets, offsets[1:], strict=False)
    ]
    return concatenate_batches(parts)


def fill_structure(structure: Any, batch: Batch) -> Any:
    """Return `structure` with each placeholder replaced by its tensor in `batch`."""
    if isinstance(structure, dict):
        return {key: fill_structure(value, batch) for key, value in structure.items()}
    if isinstance(structure, tuple):
        return tuple(fill_structure(value, batch) for value in structure)
    return batch[structure.path] if isinstance(structure, _Placeholder) else structure


def read_examples(name: str, values: Inputs, model: nn.Module, *, keep_graph: bool = False) -> Examples:
    """Validate `values`, the argument `name`, as examples for `model`. A `DataLoader` is iterated once.

    The tensors are detached unless `keep_graph` is true.
    """
    device = get_model_device(model)
    if isinstance(values, DataLoader):
        _require_dataset_order(name, values)
        with fork_rng(device):  # iteration draws a seed for the workers
            items = [_flatten_inputs(name, _drop_labels(name, item, model), keep_graph) for item in values]
        if not items:
            raise InputError(f"{name} must contain at least one example, got an empty DataLoader")
        row_count = sum(get_batch_size(batch) for _, batch in items)
        if values.batch_size is not None and row_count != (example_count := len(values.sampler)):  # type: ignore[arg-type]
            raise InputError(
                f"{name} is a DataLoader of {example_count} examples, but its batches have {row_count} rows; "
                "use a collate_fn that returns one row per example"
            )
    else:
        items = [_flatten_inputs(name, values, keep_graph)]
    structure = items[0][0]
    for other_structure, _ in items:
        if other_structure != structure:
            raise InputError(
                f"all batches of {name} must have the same structure, got {structure} and {other_structure}"
            )
    groups = [list(group) for _, group in groupby((batch for _, batch in items), get_example_shapes)]
    chunks = [group[0] if len(group) == 1 else concatenate_batches(group) for group in groups]
    return Examples(chunks, structure, device)


def _require_dataset_order(name: str, loader: DataLoader) -> None:
    """Raise `InputError` unless `loader` yields all of its examples, in the same order in every pass."""
    if isinstance(loader.dataset, IterableDataset):
        raise InputError(
            f"{name} is a DataLoader over an IterableDataset, whose order cannot be verified; "
            "use list(dataset) as the dataset"
        )
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    index_sampler = sampler.sampler if type(sampler) is BatchSampler else sampler
    if type(index_sampler) is not SequentialSampler and not isinstance(index_sampler, Sequence | np.ndarray):
        raise InputError(
            f"{name} is a DataLoader with a {type(index_sampler).__name__}, which may permute the examples; "
            "use shuffle=False, and select examples with torch.utils.data.Subset"
        )
    if not loader.in_order:
        raise InputError(f"{name} is a DataLoader with in_order=False, which may permute the examples")
    if type(sampler) is BatchSampler and sampler.drop_last and len(index_sampler) % sampler.batch_size:
        raise InputError(f"{name} is a DataLoader with drop_last=True, which omits its last examples")


def _drop_labels(name: str, item: Any, model: nn.Module) -> Any:
    """Return the inputs of `model` in `item`, a batch of a `DataLoader`, which may end with labels."""
    if not isinstance(item, list | tuple):
        return item
    if len(item) == 1 or isinstance(item[0], Mapping | list | tuple):
        return tuple(item[0]) if isinstance(item[0], list) else item[0]
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    model = getattr(model, "_orig_mod", model)  # the wrapper that `torch.compile` returns
    input_counts = []
    for count in range(1, len(item) + 1):
        with suppress(TypeError, ValueError):  # too many or too few arguments, or no signature
            inspect.signature(model.forward).bind(*item[:count])
            input_counts.append(count)
    if len(input_counts) != 1:
        raise InputError(
            f"a batch of {name} has {len(item)} elements, and the signature of model.forward does not "
            "determine which are inputs and which are labels; yield ((input, ...), labels) or a mapping"
        )
    return item[0] if input_counts == [1] else tuple(item[: input_counts[0]])


def _flatten_inputs(name: str, values: Any, keep_graph: bool) -> tuple[Any, Batch]:
    """Return the structure of `values`, and its validated tensors."""
    batch: Batch = {}

    def extract_tensors(value: Any, path: str) -> Any:
        if isinstance(value, Mapping):
            return {key: extract_tensors(item, f"{path}[{key!r}]") for key, item in value.items()}
        if isinstance(value, tuple) and not all(map(_is_nested_numbers, value)):
            return tuple(extract_tensors(item, f"{path}[{index}]") for index, item in enumerate(value))
        if path and isinstance(value, Number | str | None):  # an option, such as use_cache=False
            return value
        if path and isinstance(value, list) and any(isinstance(item, Tensor) for item in value):
            # The default `collate_fn` turns one list per example into one tensor per position.
            raise InputError(f"{name}{path} is a list of tensors; pass one tensor with a row per example")
        batch[path] = validate_tensor(name + path, value, keep_graph)
        return _Placeholder(path)

    structure = extract_tensors(values, "")
    if len({len(tensor) for tensor in batch.values()}) != 1:
        row_counts = {name + path: len(tensor) for path, tensor in batch.items()}
        raise InputError(f"{name} must contain tensors with one row per example, got row counts {row_counts}")
    return structure, batch


def _is_nested_numbers(value: Any) -> bool:
    """Return whether `value` is a number, or nested lists and tuples of numbers."""
    return (
        all(map(_is_nested_numbers, value)) if isinstance(value, list | tuple) else isinstance(value, Number)
    )


def validate_tensor(name: str, values: ArrayLike | Tensor, keep_graph: bool) -> Tensor:
    """Return `values` as a real tensor without NaN or infinity. Integer dtypes are preserved."""
    if not isinstance(values, Tensor):
        try:
            array = np.asarray(values)
            array = np.require(array, float if array.dtype == object else None, ["C", "W"])
            values = torch.from_numpy(array if min(array.strides, default=0) >= 0 else array.copy())
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be an array of real numbers: {error}") from None
    if is_tracked_by_autograd(values.detach()):  # parameters cannot be converted inside a transform
        raise InputError(
            f"{name} is in an unsupported torch.func transform; differentiate with torch.autograd"
        )
    if values.is_complex():
        raise InputError(f"{name} must be an array of real numbers, got dtype {values.dtype}")
    if values.ndim == 0 or values.numel() == 0:
        raise InputError(f"{name} must contain at least one example, got shape {tuple(values.shape)}")
    if values.is_floating_point() and not all(bound.isfinite() for bound in values.detach().aminmax()):
        raise InputError(f"{name} contains NaN or infinity; all values must be finite")
    return values if keep_graph else values.detach()
