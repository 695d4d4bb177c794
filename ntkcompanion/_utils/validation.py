"""Conversion and validation of arguments, with errors that name the argument."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..exceptions import InputError

_UNIT_TOLERANCE = 1e-6  # bounds the rounding error of a row that was normalized in float32


def as_tensor(name: str, values: object, ndim: tuple[int, ...], device: torch.device | None = None) -> Tensor:
    """Convert `values` to a finite, non-empty, detached float64 tensor whose dimension count is in `ndim`."""
    if not isinstance(values, Tensor):
        try:
            array = np.asarray(values)
            if array.dtype.kind == "c":
                raise TypeError("it is complex")
            values = torch.from_numpy(np.require(array, np.float64, ["C", "W"]))
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be an array of real numbers: {error}") from None
    if values.is_complex():
        raise InputError(f"{name} must be an array of real numbers: it is complex")
    if values.ndim not in ndim:
        expected_ndim = " or ".join(map(str, ndim))
        raise InputError(
            f"{name} must be {expected_ndim}-dimensional, but its shape is {tuple(values.shape)}"
        )
    if values.numel() == 0:
        raise InputError(f"{name} is empty: its shape is {tuple(values.shape)}")
    tensor = values.detach().to(device, torch.float64)
    if not _is_finite(tensor):
        raise InputError(f"{name} contains NaN or infinity; every value must be finite")
    return tensor


def _is_finite(tensor: Tensor) -> bool:
    """Return whether the detached `tensor` contains no NaN or infinity."""
    try:
        return all(map(math.isfinite, tensor.aminmax()))
    except RuntimeError:  # inside vmap; `apply` is too slow (50 µs) for every call
        return all(map(math.isfinite, _BatchExtrema.apply(tensor)))


class _BatchExtrema(torch.autograd.Function):
    """`aminmax` over the whole batch inside `torch.vmap`, where one example's values cannot be read."""

    @staticmethod
    def forward(tensor: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensor.aminmax())

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        """Save nothing: `torch.func` requires this method, but `tensor` is detached."""

    @staticmethod
    def vmap(info: Any, in_dims: Any, tensor: Tensor) -> tuple[Any, tuple[None, None]]:
        return _BatchExtrema.apply(tensor), (None, None)


def find_non_unit_row(X: Tensor) -> int | None:
    """Return the index of the first row of `X`, (n, d), whose norm is not 1, or None if there is none."""
    is_unit = (X.norm(dim=1) - 1).abs() <= _UNIT_TOLERANCE
    return None if is_unit.all() else int((~is_unit).nonzero()[0])


def require_unit_rows(name: str, X: Tensor, d: int | None = None) -> None:
    """Raise `InputError` unless `X` is a matrix of unit-norm rows, with `d` columns if `d` is given."""
    if X.ndim != 2 or d not in (None, X.shape[1]):
        raise InputError(f"{name} must have the shape (n, {d or 'd'}), not {tuple(X.shape)}")
    if (row := find_non_unit_row(X)) is not None:
        raise InputError(
            f"{name} must have rows of length 1, but row {row} has length {X[row].norm().item():.7g}; "
            "divide each row by its length"
        )


def require_nonnegative(**arguments: object) -> None:
    """Raise `InputError` unless each of `arguments` is a finite number that is at least 0."""
    for name, value in arguments.items():
        if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
            raise InputError(f"{name} must be a finite number, at least 0, not {value!r}")


def require_positive(**arguments: object) -> None:
    """Raise `InputError` unless each of `arguments` is a finite number greater than 0.

    Parameters
    ----------
    **arguments : object
        The values to check, keyed by the names that the error message shows.

    Raises
    ------
    InputError
        For the first value that is not a real number, or is NaN, infinite, 0 or negative.

    Examples
    --------
    >>> from ntkcompanion.report import require_positive
    >>> require_positive(sigma=0.5, eta=0)
    Traceback (most recent call last):
    ntkcompanion.exceptions.InputError: eta must be a finite number above 0, not 0
    """
    for name, value in arguments.items():
        if not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise InputError(f"{name} must be a finite number above 0, not {value!r}")


def require_count(minimum: int = 1, /, **arguments: object) -> None:
    """Raise `InputError` unless each of `arguments` is an integer that is at least `minimum`.

    Parameters
    ----------
    minimum : int, default 1
        The smallest valid value. It is positional-only.
    **arguments : object
        The values to check, keyed by the names that the error message shows.

    Raises
    ------
    InputError
        For the first value that is not an integer, or is less than `minimum`.

    Examples
    --------
    >>> from ntkcompanion.report import require_count
    >>> require_count(2, n=50, steps=1)
    Traceback (most recent call last):
    ntkcompanion.exceptions.InputError: steps must be an integer, at least 2, not 1
    """
    for name, value in arguments.items():
        if not isinstance(value, Integral) or int(value) < minimum:
            raise InputError(f"{name} must be an integer, at least {minimum}, not {value!r}")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise an `InputError` that names the parameter `name` unless `value` is one of `choices`."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
