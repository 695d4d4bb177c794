"""Verification of one row of a recorded table, by recomputing it from its seeds."""

import math
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from .._utils.validation import require_choice
from ..exceptions import InputError
from ..sweep._cache import Row
from ._registry import TABLES
from .records import require_record

# The columns that identify a task. The experiment field that lists a column's values is f"{column}s".
_TASK_COLUMNS = ("target", "dataset", "width", "sigma", "dimension", "size", "centre_count", "replication")


@dataclass(frozen=True)
class Recomputation:
    """A recorded row and its recomputation, to compare in `compared_columns` at a relative `tolerance`."""

    recorded: Row
    recomputed: Row
    compared_columns: list[str]
    tolerance: float

    @property
    def mismatched_columns(self) -> list[str]:
        return [
            column
            for column in self.compared_columns
            if not math.isclose(self.recorded[column], self.recomputed[column], rel_tol=self.tolerance)
        ]

    @property
    def agrees(self) -> bool:
        return not self.mismatched_columns

    def __str__(self) -> str:
        table = pd.DataFrame({"recorded": self.recorded, "recomputed": self.recomputed}).dropna(how="all")
        if self.agrees:
            summary = f"They agree in {', '.join(self.compared_columns)}, to a relative {self.tolerance:g}."
        else:
            columns = ", ".join(self.mismatched_columns)
            summary = f"They DIFFER in {columns}, by more than a relative {self.tolerance:g}."
        if "fingerprint" in self.compared_columns:
            summary += "\nThe errors are not compared: float32 training reproduces only about one digit."
        return f"{table.to_string()}\n\n{summary}"


def recompute_row(name: str, index: int, device: str = "cpu", **overrides: Any) -> Recomputation:
    """Recompute the row at the zero-based `index` of table `name`, and return it with the recorded row.

    A network is trained at the row's μ, without the grid search. `overrides` replace recorded parameters.
    """
    require_choice("table", name, TABLES)
    record = require_record(name)
    if not 0 <= index < len(record.rows):
        raise InputError(
            f"row index {index} is out of range for table {name}; expected 0 to {len(record.rows) - 1}"
        )
    row = record.rows.iloc[[index]].dropna(axis="columns").to_dict("records")[0]
    is_float32_network = "fingerprint" in row

    key_columns = [column for column in _TASK_COLUMNS if column in row]
    if is_float32_network:
        key_columns.append("mu")
    row_parameters: dict[str, Any] = {f"{column}s": [row[column]] for column in key_columns}
    parameters = record.parameters | row_parameters | overrides
    recomputed = replace(TABLES[name], **parameters).run(device)
    for column in ("method", "step", "epoch"):  # the recomputed ONN+ES may stop at a different step
        if column in row and (recomputed[column] == row[column]).any():
            recomputed = recomputed[recomputed[column] == row[column]]

    result_columns = [column for column in row if column not in (*key_columns, "method", "epoch")]
    tolerance = max(1e-6, 10 * parameters.get("tolerance", 0))  # allow for the fixed-point solver's error
    compared_columns = ["fingerprint"] if is_float32_network else result_columns
    return Recomputation(row, recomputed.to_dict("records")[0], compared_columns, tolerance)
