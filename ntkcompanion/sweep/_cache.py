"""An on-disk cache of task results, keyed by a hash of every input that determines them."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.files import hash_content, prepare_directory, write_atomically

Row = dict[str, Any]  # a row of a sweep's table, or the subset of its columns that identifies a task


class ResultCache:
    """A cache with one JSON file per task, so that concurrent runs can use the same `directory`.

    `context` is everything that a result depends on, other than its task.
    """

    def __init__(self, directory: Path, context: object) -> None:
        prepare_directory(directory)
        self._directory = directory
        self._context_hash = _hash_value(context)

    def load_rows(self, task: Row) -> list[Row] | None:
        """Return the cached rows of `task`, or None if its file is missing or corrupt."""
        try:
            rows = json.loads(self._get_path(task).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return rows if isinstance(rows, list) and all(isinstance(row, dict) for row in rows) else None

    def save_rows(self, task: Row, rows: list[Row]) -> None:
        """Write the `rows` of `task` atomically."""
        write_atomically(self._get_path(task), json.dumps(rows, default=lambda number: number.item()))

    def _get_path(self, task: Row) -> Path:
        return self._directory / f"{_hash_value([self._context_hash, task])}.json"


def _hash_value(value: object) -> str:
    """Return a hash of `value`: a number, string or array, or a container or dataclass of those."""
    return hash_content(json.dumps(value, sort_keys=True, default=_to_json_value).encode())


def _to_json_value(value: Any) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return [type(value).__name__, fields]
    if isinstance(value, range):
        return list(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, set | frozenset):
        return sorted(value)
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        if array.dtype.hasobject:
            return array.tolist()
        return [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
    raise TypeError(
        f"cannot hash a value of type {type(value).__name__} for a cache key; pass numbers, strings or "
        "arrays, or containers or dataclasses of them"
    )
