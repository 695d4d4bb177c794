"""Finite networks on the circle, stopped by Hu et al.'s rule (4.2) on their own empirical kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import torch

from .. import harmonics
from .._utils.devices import Device
from .._utils.validation import require_choice, require_count, require_positive
from ..even_design import EvenDesign
from ..networks.shallow import ShallowNetwork
from ..regression._spectrum import Spectrum
from ..seeding import generator
from ..stopping import compute_stopping_time
from ..sweep._cache import Row
from ..sweep._run import Replications, get_replication_indices, make_grid, run_tasks
from ._experiment import Experiment
from .circle_grid import GRID, make_mode, make_points, train_and_evaluate

METHODS = ("linearized", "τ = 1", "τ = 0.1", "τ = 1/√m")
_SEARCH_STRIDE = 4  # `find_linearized_worst_case` uses every fourth angle of GRID
_SEARCH_DEGREE = 128  # the maximum degree of its targets


def compute_gram_eigenvalues(network: ShallowNetwork, angles: np.ndarray) -> np.ndarray:
    """Return the ascending eigenvalues of ZZᵀ, whose nonzero ones are those of H = ZᵀZ at the n `angles`.

    Z is the network's Jacobian, and H its empirical kernel matrix. Equal neurons are merged. The p distinct
    neurons split the circle into 2p arcs of constant activation pattern, so the cost is O(n log p + p³).
    """
    weights, counts = np.unique(network.weights.cpu().numpy(), axis=1, return_counts=True)
    directions = np.arctan2(weights[1], weights[0])
    arc_ends = np.sort(np.concatenate([directions - np.pi / 2, directions + np.pi / 2]) % (2 * np.pi))
    midpoints = arc_ends - np.diff(arc_ends, prepend=arc_ends[-1] - 2 * np.pi) / 2
    pattern = (make_points(midpoints) @ weights > 0) * np.sqrt(counts / counts.sum())
    arc_indices = arc_ends.searchsorted(angles % (2 * np.pi)) % len(arc_ends)
    coordinates = make_points(angles).T
    blocks = [
        [
            pattern.T * np.bincount(arc_indices, row * column, len(arc_ends)) @ pattern
            for column in coordinates
        ]
        for row in coordinates
    ]
    return np.linalg.eigvalsh(np.block(blocks)).clip(min=0)


def compute_network_stopping_time(
    network: ShallowNetwork, angles: np.ndarray, sigma: float
) -> tuple[float, int]:
    """Return the step size η = n/‖X‖² for the mean loss, and k* of rule (4.2) for the kernel of `network`."""
    n = len(angles)
    eta = n / float(np.linalg.norm(make_points(angles), 2)) ** 2
    eigenvalues = torch.from_numpy(compute_gram_eigenvalues(network, angles))
    spectrum = Spectrum(eigenvalues, torch.empty(0), total_weight=n)  # the rule reads no eigenvectors
    return eta, int(compute_stopping_time(spectrum, sigma, eta))


@cache
def _make_rkhs_basis() -> np.ndarray:
    """Return the Fourier modes of unit RKHS norm up to `_SEARCH_DEGREE`, as columns of values on `GRID`."""
    phases = np.outer(GRID, np.arange(_SEARCH_DEGREE + 1))
    amplitudes = np.sqrt(
        harmonics.compute_multiplicities(2, _SEARCH_DEGREE) * harmonics.ntk_eigenvalues(2, _SEARCH_DEGREE)
    )
    basis = np.hstack([np.cos(phases) * amplitudes, np.sin(phases) * amplitudes])
    return basis[:, basis.any(axis=0)]


def find_linearized_worst_case(
    network: ShallowNetwork, time: float, noise_variance: float
) -> tuple[np.ndarray, float]:
    """Return the worst-case target of the linearized `network`, as values on `GRID`, and its risk.

    The linearized network is trained by gradient flow for `time` on an even design, where `noise_variance` is
    σ²/n. The worst case is over the unit ball of the NTK's RKHS, up to `_SEARCH_DEGREE`.
    """
    basis, points = _make_rkhs_basis(), make_points(GRID[::_SEARCH_STRIDE])
    eigenvalues, eigenvectors = np.linalg.eigh(network.gram(points).cpu().numpy() / len(points))
    residual_factors = np.exp(-time * eigenvalues)
    residuals = residual_factors[:, None] * (eigenvectors.T @ basis[::_SEARCH_STRIDE])
    squared_biases, maximizers = np.linalg.eigh(residuals.T @ residuals / len(points))
    coefficients = maximizers[:, -1] * np.sign(maximizers[abs(maximizers[:, -1]).argmax(), -1])
    return basis @ coefficients, squared_biases[-1] + noise_variance * np.sum((1 - residual_factors) ** 2)


@dataclass(frozen=True, kw_only=True)
class StoppedNetworks(Experiment):
    """Errors of finite networks on the circle, stopped by Hu et al.'s rule (4.2) on their empirical kernel.

    A network has the symmetric initialization, and is trained by gradient descent on half the mean squared
    error. Its error is the maximum over up to four targets of unit RKHS norm: the worst case of its
    linearization, and the Fourier modes at ½, ¾ and 1 times the degree that is hardest for the NTK.

    Parameters
    ----------
    replications : int or sequence of int, default=8
        The number of replications, or a list of their indices.
    seed : int, default=0
        The seed of every random stream.
    sizes : sequence of int, default=(1563, 4419, 12500, 35355, 100000)
        The sample sizes n. Consecutive defaults differ by a factor of 2 in n^(2/3).
    widths : sequence of int, default=(8, 16, 32, 64, 128, 256, 512, 1024)
        The widths m, which are even.
    sigma : float, default=0.5
        The standard deviation σ of the noise, above 0.
    methods : sequence of str, default=("linearized", "τ = 1", "τ = 0.1", "τ = 1/√m")
        The methods to evaluate, which `run` describes.

    Examples
    --------
    >>> from ntkcompanion.experiments import StoppedNetworks
    >>> table = StoppedNetworks(sizes=[2000], widths=[32], replications=1).run()
    >>> print(table[["method", "k_star", "error"]].round(3))
           method  k_star  error
    0  linearized      22  0.008
    1       τ = 1      22  0.006
    2     τ = 0.1      22  0.005
    3    τ = 1/√m      22  0.004
    """

    replications: Replications = 8
    sizes: Sequence[int] = (1563, 4419, 12_500, 35_355, 100_000)
    widths: Sequence[int] = (8, 16, 32, 64, 128, 256, 512, 1024)
    sigma: float = 0.5
    methods: Sequence[str] = METHODS

    def run(self, device: Device = "cpu") -> pd.DataFrame:
        """Train the networks of each sample size, width and replication.

        Parameters
        ----------
        device : str or torch.device, default="cpu"
            The device of the sweep. The networks are always trained on the CPU.

        Returns
        -------
        pandas.DataFrame
            A row for each `size`, `width`, `replication` and `method`. The other columns are:

            - `eta`, `k_star`: the step size and the number of steps.
            - `error`: the squared L2 error on the hardest target tried. The methods "τ = 1", "τ = 0.1" and
              "τ = 1/√m" scale the same initial weights. "linearized" has the worst-case risk of the
              linearized network on an even design.
        """
        require_positive(sigma=self.sigma)
        for size in self.sizes:
            require_count(sizes=size)
        for method in self.methods:
            require_choice("methods", method, METHODS)
        indices = get_replication_indices(self.replications)
        tasks = make_grid(size=self.sizes, width=self.widths, replication=indices)
        settings = {"seed": self.seed, "sigma": self.sigma, "methods": list(self.methods)}
        return run_tasks(_train_stopped_networks, tasks, device, settings)


def _train_stopped_networks(
    tasks: list[Row], device: torch.device, *, seed: int, sigma: float, methods: list[str]
) -> list[list[Row]]:
    return [_compute_rows(seed, sigma, methods, **task) for task in tasks]


def _compute_rows(
    seed: int, sigma: float, methods: list[str], size: int, width: int, replication: int
) -> list[Row]:
    rng = generator(seed, "stopped networks", "data", size, replication)
    angles, noise = np.sort(rng.uniform(0, 2 * np.pi, size)), sigma * rng.standard_normal(size)
    rng = generator(seed, "stopped networks", "network", size, width, replication)
    network = ShallowNetwork.initialize(rng, width, 2, tau=1.0, paired=True)
    eta, k_star = compute_network_stopping_time(network, angles, sigma)

    worst_target, linearized_risk = find_linearized_worst_case(network, eta * k_star, sigma**2 / size)
    # The NTK's squared bias λ exp(−2tλ) peaks at λ = 1/(2t), and λ ≈ 1/(π · degree)².
    hardest_degree = math.sqrt(2 * EvenDesign(2, sigma).compute_stopping_time(size)) / math.pi
    degrees = {2 * max(1, round(fraction * hardest_degree / 2)) for fraction in (0.5, 0.75, 1)}
    targets = [worst_target, *map(make_mode, degrees)]

    errors = {"linearized": linearized_risk}
    for method, tau in {"τ = 1": 1.0, "τ = 0.1": 0.1, "τ = 1/√m": width**-0.5}.items():
        if method not in methods:
            continue
        initial_network = ShallowNetwork(tau * network.weights, network.signs)
        residuals = (
            train_and_evaluate(initial_network, angles, target, noise, k_star, eta / size, mu=0) - target
            for target in targets
        )
        errors[method] = max(np.mean(residual**2) for residual in residuals)
    return [{"method": method, "eta": eta, "k_star": k_star, "error": errors[method]} for method in methods]
