"""Samplers of random designs and noise."""

import numpy as np
import torch
from torch import Tensor

from .._utils.devices import Device, choose_device
from .._utils.validation import require_count


def gaussian(rng: np.random.Generator, *shape: int, device: Device = "cpu") -> Tensor:
    """Sample a tensor of independent N(0, 1) entries.

    NumPy generates the values, so they are identical on every device.

    Parameters
    ----------
    rng : numpy.random.Generator
        The random number generator.
    *shape : int
        The size of each axis.
    device : str or torch.device, default="cpu"
        The device of the result: "cpu", "cuda" or "auto".

    Returns
    -------
    Tensor
        The float64 samples, of shape `shape`.

    Examples
    --------
    >>> from ntkcompanion.datasets import gaussian
    >>> from ntkcompanion.seeding import generator
    >>> noise = gaussian(generator(0, "noise"), 10_000, 2)
    >>> print(tuple(noise.shape), f"{noise.std():.1f}")
    (10000, 2) 1.0
    """
    return torch.from_numpy(rng.standard_normal(shape)).to(choose_device(device))


def sphere(rng: np.random.Generator, n: int, d: int, device: Device = "cpu") -> Tensor:
    """Sample `n` points uniformly from the unit sphere in `d` dimensions.

    Each point is z / ‖z‖, with z ~ N(0, I).

    Parameters
    ----------
    rng : numpy.random.Generator
        The random number generator.
    n : int
        The number of points.
    d : int
        The dimension of the ambient space.
    device : str or torch.device, default="cpu"
        The device of the result: "cpu", "cuda" or "auto".

    Returns
    -------
    Tensor of shape (n, d)
        The float64 points, one per row.

    Raises
    ------
    InputError
        If `n` or `d` is not a positive integer.

    Examples
    --------
    >>> from ntkcompanion.datasets import sphere
    >>> from ntkcompanion.seeding import generator
    >>> X = sphere(generator(0, "design"), 3, 5)
    >>> X.norm(dim=1).round(decimals=6).tolist()
    [1.0, 1.0, 1.0]
    """
    require_count(n=n, d=d)
    X = gaussian(rng, n, d, device=device)
    return X / X.norm(dim=1, keepdim=True)


def cube(rng: np.random.Generator, n: int, d: int, device: Device = "cpu") -> Tensor:
    """Sample `n` points uniformly from the cube [−1, 1]ᵈ, the design of Hu et al.'s section 6.1.

    Parameters
    ----------
    rng : numpy.random.Generator
        The random number generator.
    n : int
        The number of points.
    d : int
        The dimension of the cube.
    device : str or torch.device, default="cpu"
        The device of the result: "cpu", "cuda" or "auto".

    Returns
    -------
    Tensor of shape (n, d)
        The float64 points, one per row.

    Raises
    ------
    InputError
        If `n` or `d` is not a positive integer.

    Examples
    --------
    >>> from ntkcompanion.datasets import cube
    >>> from ntkcompanion.seeding import generator
    >>> X = cube(generator(0, "design"), 10_000, 2)
    >>> print(f"{X.min():.2f} {X.max():.2f}")
    -1.00 1.00
    """
    require_count(n=n, d=d)
    return torch.from_numpy(rng.uniform(-1, 1, (n, d))).to(choose_device(device))
