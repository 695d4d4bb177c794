"""Keyed random number generators, from which the package draws all its random numbers."""

import math
import zlib
from numbers import Integral, Real

import numpy as np

from .exceptions import InputError

__all__ = ["generator"]

Key = tuple[float | str, ...]


def generator(*key: float | str) -> np.random.Generator:
    """Return the NumPy generator identified by a seed and any number of labels.

    Equal keys give equal draws, on any device and in any call order. Different keys give independent draws.

    Parameters
    ----------
    *key : int, float or str
        The seed, which is a non-negative integer or a string, followed by labels, which are strings or finite
        numbers. Numbers are compared by value, so 2 and 2.0 are the same label.

    Returns
    -------
    numpy.random.Generator
        A new generator, at the beginning of the stream for `key`.

    Raises
    ------
    InputError
        If the seed or a label is invalid.

    Examples
    --------
    >>> from ntkcompanion.seeding import generator
    >>> generator(0, "noise", 0.1).random() == generator(0, "noise", 0.1).random()
    True
    >>> generator(0, "noise", 0.1).random() == generator(0, "noise", 0.3).random()
    False
    """
    seed, *labels = key
    if not isinstance(seed, str) and not _is_nonnegative_integer(seed):
        raise InputError(f"seed must be a non-negative integer or a string, got {seed!r}")
    sequence = np.random.SeedSequence(
        _encode_key_part(seed), spawn_key=[_encode_key_part(label) for label in labels]
    )
    return np.random.default_rng(sequence)


def _encode_key_part(part: float | str) -> int:
    """Encode `part` as a non-negative integer: itself, the CRC-32 of a string, or the bits of a float64."""
    if isinstance(part, str):
        return zlib.crc32(part.encode())
    if _is_nonnegative_integer(part):
        return int(part)
    if isinstance(part, Real) and math.isfinite(part):
        return int(np.float64(part).view(np.uint64))
    raise InputError(f"each label in key must be a string or a finite number, got {part!r}")


def _is_nonnegative_integer(part: object) -> bool:
    if isinstance(part, Integral | np.bool_):
        return int(part) >= 0
    return isinstance(part, Real) and float(part) >= 0 and float(part).is_integer()
