"""Networks with weight decay on large designs of the circle, for the rate of Hu et al.'s Theorem 5.2."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from .. import harmonics
from .._utils.devices import Device
from .._utils.validation import require_count, require_nonnegative, require_positive
from ..networks.shallow import ShallowNetwork
from ..seeding import generator
from ..sweep._cache import Row
from ..sweep._run import Replications, get_replication_indices, make_grid, run_tasks
from ._experiment import Experiment
from .circle_grid import GRID, make_mode, train_and_evaluate
from .late_errors import find_worst_degree


@dataclass(frozen=True, kw_only=True)
class PenalizedNetworks(Experiment):
    """Expected errors of networks on the circle, with Theorem 5.2's penalty μ = c n^(1/3) and with μ = 1.

    A network has the symmetric initialization, and is trained by Hu et al.'s update (5.1) until
    (1 − ημ)²ᵏ ≤ n^(−2/3). The target is the Fourier mode of unit RKHS norm that is hardest for ridge
    regression with the same μ.

    Parameters
    ----------
    replications : int or sequence of int, default=12
        The number of replications, or a list of their indices.
    seed : int, default=0
        The seed of every random stream.
    sizes : sequence of int, default=(1000, 3000, 10000, 30000)
        The sample sizes n.
    m : int, default=2048
        The width, which is even. It must be much larger than √(n/μ), or it limits the variance instead of μ.
    tau : float, default=1000.0
        The standard deviation τ of the initial weights. Up to the stopping time, the activation pattern
        changes little if τ√m is much larger than n^(1/3) times the target's degree.
    c : float, default=0.3
        The constant c of the theorem's penalty.
    sigma : float, default=0.5
        The standard deviation σ of the noise.

    Examples
    --------
    >>> from ntkcompanion.experiments import PenalizedNetworks
    >>> table = PenalizedNetworks(sizes=[500], m=128, replications=1).run()
    >>> print(table[["method", "mu", "error"]].round(3))
            method     mu  error
    0  theorem's μ  2.381  0.004
    1        μ = 1  1.000  0.004
    """

    replications: Replications = 12
    sizes: Sequence[int] = (1000, 3000, 10_000, 30_000)
    m: int = 2048
    tau: float = 1000.0
    c: float = 0.3
    sigma: float = 0.5

    def run(self, device: Device = "cpu") -> pd.DataFrame:
        """Train the two networks of each sample size and replication.

        Parameters
        ----------
        device : str or torch.device, default="cpu"
            The device of the sweep. The networks are always trained on the CPU.

        Returns
        -------
        pandas.DataFrame
            A row for each `size`, `replication` and `method`, which is "theorem's μ" or "μ = 1". `mu` is the
            penalty, and `error` is an unbiased estimate of the expected squared L2 error.
        """
        require_positive(c=self.c)
        require_nonnegative(sigma=self.sigma)
        for size in self.sizes:
            require_count(sizes=size)
        tasks = make_grid(size=self.sizes, replication=get_replication_indices(self.replications))
        settings = {"experiment": self._clear_fields("sizes", "replications")}
        return run_tasks(_train_penalized_networks, tasks, device, settings)


def compute_control_variate(
    angles: np.ndarray, noise: np.ndarray, sigma: float, shrinkage_factors: np.ndarray, bias: np.ndarray
) -> float:
    """Return the squared error of a Fourier filter minus its expectation over `noise`, of variance `sigma`².

    The filter multiplies the empirical Fourier coefficients of `noise`, at `angles` rounded to `GRID`, by the
    `shrinkage_factors` of the degrees 0, 1, …, below len(GRID)/2. `bias` holds its noiseless error on `GRID`.
    """
    n, grid_size = len(angles), len(GRID)
    indices = np.rint(angles / GRID[1]).astype(int) % grid_size
    coefficients = np.fft.rfft(np.bincount(indices, noise, grid_size))[: len(shrinkage_factors)] / n
    fitted_noise = np.fft.irfft(shrinkage_factors * coefficients, grid_size, norm="forward")
    variance = sigma**2 / n * (2 * shrinkage_factors @ shrinkage_factors - shrinkage_factors[0] ** 2)
    return np.mean(fitted_noise * (fitted_noise + 2 * bias)) - variance


def _train_penalized_networks(
    tasks: list[Row], device: torch.device, *, experiment: PenalizedNetworks
) -> list[list[Row]]:
    return [_compute_rows(experiment, **task) for task in tasks]


def _compute_rows(experiment: PenalizedNetworks, size: int, replication: int) -> list[Row]:
    rng = generator(experiment.seed, "penalized networks", size, replication)
    angles, noise = rng.uniform(0, 2 * np.pi, size), experiment.sigma * rng.standard_normal(size)
    initial_network = ShallowNetwork.initialize(rng, experiment.m, 2, experiment.tau, paired=True)
    eigenvalues, rows = harmonics.ntk_eigenvalues(2, len(GRID) // 2 - 1), []
    for method, mu in {"theorem's μ": experiment.c * size ** (1 / 3), "μ = 1": 1.0}.items():
        eta = 1.5 / (size * eigenvalues.max() + mu)  # ¾ of the stability limit of the NTK
        steps = math.ceil(-math.log(size) / (3 * math.log1p(-eta * mu)))
        shrinkage_factors = eigenvalues / (eigenvalues + mu / size)
        degree = find_worst_degree(2, size, mu, late=False)
        target = make_mode(degree)
        outputs = train_and_evaluate(initial_network, angles, target, noise, steps, eta, mu)
        error = np.mean((outputs - target) ** 2)
        bias = (shrinkage_factors[degree] - 1) * target
        error -= compute_control_variate(angles, noise, experiment.sigma, shrinkage_factors, bias)
        rows.append({"method": method, "mu": mu, "error": error})
    return rows
