"""Points of the circle, and targets and trained networks as values on a grid of its angles."""

import math

import numpy as np

from .. import harmonics
from ..networks.circle import train_on_circle
from ..networks.shallow import ShallowNetwork

GRID = np.linspace(0, 2 * np.pi, 2048, endpoint=False)  # the angles at which targets and errors are evaluated


def make_points(angles: np.ndarray) -> np.ndarray:
    """Return the points (cos φ, sin φ), with shape (n, 2), for the n `angles` φ."""
    return np.column_stack([np.cos(angles), np.sin(angles)])


def make_mode(degree: int) -> np.ndarray:
    """Return the values on `GRID` of cos(`degree` φ), scaled to unit RKHS norm. `degree` is even and ≥ 2."""
    return math.sqrt(2 * harmonics.ntk_eigenvalues(2, degree)[degree]) * np.cos(degree * GRID)


def train_and_evaluate(
    initial_network: ShallowNetwork,
    angles: np.ndarray,
    target: np.ndarray,
    noise: np.ndarray,
    steps: int,
    eta: float,
    mu: float,
) -> np.ndarray:
    """Train `initial_network` on the labels `target`(`angles`) + `noise`, and return its outputs on `GRID`.

    `target` holds values on `GRID`, which are interpolated. `eta` and `mu` are as in `train_on_circle`.
    """
    y = np.interp(angles, GRID, target, period=2 * np.pi) + noise
    (network,) = train_on_circle(initial_network, angles, y, [steps], eta=eta, mu=mu)
    return network(make_points(GRID)).cpu().numpy()
