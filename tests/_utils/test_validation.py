"""Argument validation that several modules use."""

import math

import pytest
import torch

from ntkcompanion import InputError
from ntkcompanion._utils.validation import as_tensor, find_non_unit_row, require_unit_rows


def test_require_unit_rows_reports_first_non_unit_row():
    X = torch.eye(4)
    assert find_non_unit_row(X) is None
    for length in (0.0, 1.001, math.inf, math.nan):
        X[2, 2] = X[3, 3] = length
        assert find_non_unit_row(X) == 2
        with pytest.raises(
            InputError, match=f"Z must have rows of length 1, but row 2 has length {length:g};"
        ):
            require_unit_rows("Z", X)


def test_require_unit_rows_rejects_wrong_shape():
    require_unit_rows("X", torch.eye(3), 3)
    for X in (torch.eye(2), torch.ones(1)):
        with pytest.raises(InputError, match=r"X must have the shape \(n, 3\)"):
            require_unit_rows("X", X, 3)


@pytest.mark.parametrize("values", [[1j], torch.tensor([1j])])
def test_as_tensor_rejects_complex_values(values):
    with pytest.raises(InputError, match="X must be an array of real numbers: it is complex"):
        as_tensor("X", values, (1,))
