"""Imputation and one-hot encoding, which must be fitted to the training rows only."""

from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

_MAX_CATEGORIES = 40  # per input column; the least frequent categories merge into one


def input_coder() -> ColumnTransformer:
    """Return an unfitted transformer that imputes and one-hot encodes `Table.inputs`.

    A missing numeric value is replaced by its column's median, and flagged in an additional indicator column.
    A categorical column becomes at most 40 indicator columns: a missing value counts as a category, and the
    least frequent categories are merged. A category that `fit` did not see maps to that merged category if
    there is one, and otherwise to zeros.

    Returns
    -------
    sklearn.compose.ColumnTransformer
        A transformer from a data frame to a finite float64 matrix. Fit it to the training rows only.

    Examples
    --------
    The output columns are the area, its missing-value indicator, and one indicator for each town.

    >>> import pandas as pd
    >>> from ntkcompanion.datasets import input_coder
    >>> inputs = pd.DataFrame({"area": [50, None, 80], "town": pd.Categorical(["Ayr", "Ely", "Ayr"])})
    >>> input_coder().fit_transform(inputs).tolist()
    [[50.0, 0.0, 1.0, 0.0], [65.0, 1.0, 0.0, 1.0], [80.0, 0.0, 1.0, 0.0]]
    """
    imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    encoder = OneHotEncoder(
        max_categories=_MAX_CATEGORIES, handle_unknown="infrequent_if_exist", sparse_output=False
    )
    return ColumnTransformer(
        [
            ("numbers", imputer, make_column_selector(dtype_include="number")),
            ("categories", encoder, make_column_selector(dtype_include="category")),
        ]
    )
