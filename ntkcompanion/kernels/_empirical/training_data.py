"""The caller's training data (arrays or a `DataLoader`) as a probe set and an endless stream of batches."""

from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from ..._utils.validation import require_count
from ...exceptions import InputError
from .inputs import Batch, Examples, Inputs, read_examples, sample_examples, select_rows, validate_tensor


class TrainingData(NamedTuple):
    """The probe examples, and batches of inputs and targets on the model's device, epoch after epoch."""

    probe: Examples
    batches: Iterator[tuple[Batch, Tensor]]


def read_training_data(
    model: nn.Module, X: Inputs, y: Any, batch_size: int | None, probe_size: int
) -> TrainingData:
    """Return the data `X` and `y` for `model`. At most `probe_size` examples of a `DataLoader` are kept."""
    if isinstance(X, DataLoader):
        if batch_size is not None or not isinstance(y, str | None):
            raise InputError(
                "X is a DataLoader, which yields its own batches and targets; omit batch_size, and omit y or "
                "set it to the key of the targets"
            )
        candidates: list[Examples] = []
        for item in X:
            candidates.append(_read_loader_item(model, item, y)[0])
            if sum(map(len, candidates)) >= probe_size:
                break
        batches = _iter_loader_batches(model, X, y)
    else:
        if y is None:
            raise InputError("y is required unless X is a DataLoader")
        examples, targets = _read_pairs(model, X, y)
        if batch_size is not None:
            require_count(batch_size=batch_size)
        candidates = [examples]
        batches = _iter_array_batches(examples, targets, batch_size or len(examples))
    if not candidates:
        raise InputError("X must contain at least one batch, got an empty DataLoader")
    probe = sample_examples(candidates, probe_size)
    return TrainingData(Examples([probe], candidates[0].structure, candidates[0].device), batches)


def _read_pairs(model: nn.Module, X: Inputs, y: Any) -> tuple[Examples, Tensor]:
    examples, targets = read_examples("X", X, model), validate_tensor("y", y, keep_graph=False)
    if len(targets) != len(examples):
        raise InputError(f"y must have one row for each of the {len(examples)} examples, got {len(targets)}")
    return examples, targets


def _read_loader_item(model: nn.Module, item: Any, key: str | None) -> tuple[Examples, Tensor]:
    """Split `item` into inputs and targets: its entry `key` if it is a mapping, or else its last element."""
    if isinstance(item, Mapping):
        if key not in item:
            raise InputError(f"y must be the key of the targets in X's batches, {list(item)}, got {key!r}")
        return _read_pairs(model, {name: value for name, value in item.items() if name != key}, item[key])
    if not isinstance(item, list | tuple) or len(item) < 2:
        raise InputError("each batch of X must be a mapping or (input, ..., targets), but it has no targets")
    inputs = item[0] if len(item) == 2 else item[:-1]
    return _read_pairs(model, tuple(inputs) if isinstance(inputs, list) else inputs, item[-1])


def _iter_loader_batches(
    model: nn.Module, loader: DataLoader, key: str | None
) -> Iterator[tuple[Batch, Tensor]]:
    while True:
        examples = None
        for item in loader:
            examples, targets = _read_loader_item(model, item, key)
            yield next(examples.iter_batches(len(examples))), targets.to(examples.device)
        if examples is None:
            raise InputError("X is a DataLoader that is exhausted; it must restart for each epoch")


def _iter_array_batches(
    examples: Examples, targets: Tensor, batch_size: int
) -> Iterator[tuple[Batch, Tensor]]:
    """Yield batches of exactly `batch_size` rows, reshuffled in each epoch, or else all rows in order."""
    (chunk,), device = examples.chunks, examples.device

    def load_rows(rows: Tensor | slice) -> tuple[Batch, Tensor]:
        batch = {path: tensor.to(device) for path, tensor in select_rows(chunk, rows).items()}
        return batch, targets[rows].to(device)

    if batch_size >= len(examples):
        yield from repeat(load_rows(slice(None)))
    while True:
        permutation = torch.randperm(len(examples))
        yield from map(load_rows, permutation.split(batch_size)[: len(examples) // batch_size])
