"""The target functions of Hu et al.'s section 6.1, and user-defined target functions."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from .._utils.user_code import import_function, map_in_subprocess
from .._utils.validation import as_tensor
from ..exceptions import InputError

Target = Callable[[Tensor], Tensor]


def _compute_zero_target(X: Tensor) -> Tensor:
    """Return f₁(x) = 0 for each row of `X`, so that the observed targets are pure noise."""
    return X.new_zeros(len(X))


def _compute_squared_norm(X: Tensor) -> Tensor:
    """Return f₂(x) = xᵀx for each row of `X`."""
    return X.square().sum(1)


_BUILTIN_TARGETS: dict[str, Target] = {"f1": _compute_zero_target, "f2": _compute_squared_norm}


def find_target(name: str, **extra_targets: Target) -> Target:
    """Return the target function that `name` identifies.

    The built-in functions are f₁(x) = 0 and f₂(x) = xᵀx, from Hu et al.'s section 6.1.

    Parameters
    ----------
    name : str
        "f1", "f2", a key of `extra_targets`, or "module:function". A function in the last form takes a NumPy
        array of shape (n, d), with n points in d dimensions, and returns n values.
    **extra_targets : callable
        Additional target functions by name, each from a tensor of shape (n, d) to a tensor of shape (n,).

    Returns
    -------
    callable
        A function from a tensor of shape (n, d) to a tensor of shape (n,).

    Raises
    ------
    InputError
        If `name` is unknown, or its function cannot be imported.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.datasets import find_target
    >>> X = torch.tensor([[3.0, 4.0], [1.0, 0.0]])
    >>> find_target("f2")(X).tolist()
    [25.0, 1.0]
    >>> find_target("linear", linear=lambda X: X[:, 0])(X).tolist()
    [3.0, 1.0]
    """
    targets = _BUILTIN_TARGETS | extra_targets
    if name in targets:
        return targets[name]
    if ":" not in name:
        raise InputError(f"target must be one of {', '.join(targets)} or 'module:function', not {name!r}")
    function = import_function(name)

    def evaluate_target(X: Tensor) -> Tensor:
        return _validate_values(name, function(X.cpu().numpy().copy()), X)

    return evaluate_target


def evaluate_saved_target(name: str, batches: Sequence[Tensor]) -> list[np.ndarray]:
    """Evaluate the "module:function" `name`, as currently saved on disk, on each CPU tensor in `batches`.

    A batch of shape (n, d) gives an array of shape (n,).
    """
    results = map_in_subprocess(name, [X.numpy() for X in batches])
    return [_validate_values(name, values, X).numpy() for values, X in zip(results, batches, strict=True)]


def _validate_values(name: str, result: object, X: Tensor) -> Tensor:
    """Return `result` as a tensor, or raise `InputError` unless it has one finite value per row of `X`."""
    values = as_tensor(f"the result of {name}", result, (1,), X.device)
    if len(values) != len(X):
        raise InputError(
            f"{name} returned {len(values)} values for {len(X)} points; return an array of shape ({len(X)},)"
        )
    return values
