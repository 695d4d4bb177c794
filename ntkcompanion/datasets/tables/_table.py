"""The result type of `read_table`."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Table:
    """The parsed data rows of a table, as returned by `read_table`.

    The table has n data rows and d input columns. `inputs`, `labels` and `originals` are indexed by line
    number for a text file or a workbook, and otherwise by row number. Both count from 1.

    Parameters
    ----------
    inputs : DataFrame of shape (n, d)
        The input columns, each float64 or categorical, with NaN for missing values.
    labels : Series of shape (n,)
        The target column, float64 or categorical. NaN marks a row to predict.
    originals : DataFrame
        Every column except the target, unparsed.
    treatment : dict of str to str
        The role and the type of each column by name, such as "input: numbers, 1 missing".
    notes : list of str
        Messages about the choice of sheet, header and target, and about skipped rows.
    isolated_extremes : dict of str to list of float, default={}
        Repeated extreme values that may be missing-value codes, by column name. They were read as data.

    Attributes
    ----------
    X : ndarray of shape (n, d)
        A copy of `inputs`: float64, or of dtype object if a column is categorical (see `input_coder`).
    y : ndarray of shape (n,)
        A copy of `labels`.
    features : list of str
        The names of the input columns.
    target : str
        The name of the target column.

    Examples
    --------
    >>> import pandas as pd
    >>> from ntkcompanion.datasets import read_table
    >>> table = read_table(pd.DataFrame({"area": [54.5, None, 71], "rent": [810, 900, 1040]}))
    >>> table.features, table.target
    (['area'], 'rent')
    >>> table.X.tolist()
    [[54.5], [nan], [71.0]]
    >>> table.treatment
    {'area': 'input: numbers, 1 missing', 'rent': 'target: numbers'}
    """

    inputs: pd.DataFrame
    labels: pd.Series
    originals: pd.DataFrame
    treatment: dict[str, str]
    notes: list[str]
    isolated_extremes: dict[str, list[float]] = field(default_factory=dict)

    @property
    def X(self) -> np.ndarray:
        """A copy of `inputs` as an array of shape (n, d)."""
        return self.inputs.to_numpy(copy=True)

    @property
    def y(self) -> np.ndarray:
        """A copy of `labels` as an array of shape (n,)."""
        return self.labels.to_numpy(copy=True)

    @property
    def features(self) -> list[str]:
        """The names of the input columns."""
        return list(self.inputs.columns)

    @property
    def target(self) -> str:
        """The name of the target column."""
        return str(self.labels.name)
