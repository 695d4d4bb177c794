"""The exceptions that the package raises deliberately, each with a message that says what to change.

The command prints only the message of a `Refusal`. Any other exception is a bug, and keeps its traceback.
"""

import errno

__all__ = [
    "DivergenceError",
    "EquilibriumError",
    "InputError",
    "InsufficientMemoryError",
    "Refusal",
    "StorageError",
    "WorkerError",
]

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Refusal(Exception):
    """Base class of every exception that the package raises deliberately.

    Examples
    --------
    >>> from ntkcompanion import Refusal, ntk
    >>> try:
    ...     ntk([[1.0, float("nan")]])
    ... except Refusal as error:
    ...     print(type(error).__name__)
    InputError
    """


class InputError(Refusal, ValueError):
    """Raised when an argument, a notebook parameter or an input file is invalid. It is a `ValueError`.

    Examples
    --------
    >>> from ntkcompanion import InputError, ntk
    >>> try:
    ...     ntk([1.0, 2.0])
    ... except InputError as error:
    ...     print(error)
    X must be 2-dimensional, but its shape is (2,)
    """


class EquilibriumError(InputError):
    """Raised when the fixed-point iteration of an implicit network does not converge.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.exceptions import EquilibriumError
    >>> from ntkcompanion.networks import ImplicitNetwork
    >>> network = ImplicitNetwork(2, 20)
    >>> _ = torch.nn.init.constant_(network.A, 100.0)  # the iteration is no longer a contraction
    >>> try:
    ...     network(torch.eye(2))
    ... except EquilibriumError:
    ...     print("no fixed point")
    no fixed point
    """


class DivergenceError(InputError):
    """Raised when gradient descent diverges, usually because the learning rate is too large.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.exceptions import DivergenceError
    >>> from ntkcompanion.networks import ImplicitNetwork, run_gradient_descent
    >>> X, y = torch.eye(2, dtype=torch.float64), torch.ones(2, dtype=torch.float64)
    >>> try:
    ...     states = list(run_gradient_descent(ImplicitNetwork(2, 20, gamma=0), X, y, 100.0, 50))
    ... except DivergenceError:
    ...     print("diverged")
    diverged
    """


class InsufficientMemoryError(Refusal, MemoryError):
    """Raised, before allocation, when a computation needs more memory than is free. It is a `MemoryError`.

    Examples
    --------
    >>> import numpy as np
    >>> from ntkcompanion import ntk
    >>> from ntkcompanion.exceptions import InsufficientMemoryError
    >>> try:
    ...     ntk(np.ones((2_000_000, 1)))
    ... except InsufficientMemoryError:
    ...     print("the Gram matrix would take 32 TB")
    the Gram matrix would take 32 TB
    """


class StorageError(Refusal, OSError):
    """Raised when an output file cannot be written or replaced. It is an `OSError`.

    Examples
    --------
    >>> from ntkcompanion.exceptions import StorageError
    >>> try:
    ...     raise StorageError("cannot write runs/claims.csv: Permission denied")
    ... except OSError as error:
    ...     print(error)
    cannot write runs/claims.csv: Permission denied
    """


class WorkerError(Refusal, ConnectionError):
    """Raised when a worker process is unreachable, has died, or has another version of the code.

    It is a `ConnectionError`.

    Examples
    --------
    >>> from ntkcompanion.exceptions import WorkerError
    >>> try:
    ...     raise WorkerError("one of 2 worker processes was killed")
    ... except ConnectionError as error:
    ...     print(error)
    one of 2 worker processes was killed
    """


def is_refusal(error: BaseException | None) -> bool:
    """Return whether `error` is a `Refusal`, or an `OSError` from any library that reports a full disk."""
    return isinstance(error, Refusal) or (isinstance(error, OSError) and error.errno in _DISK_FULL_ERRNOS)
