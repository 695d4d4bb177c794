"""Hu et al.'s Theorems 3.2 and 4.2 at large n: worst-case errors on designs of up to 100,000 points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from .._utils.devices import Device
from .._utils.validation import require_count, require_positive
from ..datasets.synthetic import sphere
from ..regression._spectrum import Spectrum
from ..risk import NystromRisk
from ..seeding import generator
from ..stopping import compute_descent_filter, compute_stopping_time
from ..sweep._cache import Row
from ..sweep._run import Replications, get_replication_indices, make_grid, run_tasks
from ._experiment import Experiment

_CANDIDATES_PER_CENTER = 10  # the candidate points per Nyström center in farthest-point sampling


@dataclass(frozen=True, kw_only=True)
class LargeDesigns(Experiment):
    """Worst-case bias and variance of five spectral filters on large random designs, by Nyström's method.

    The designs are uniform on the unit sphere, and the kernel is the NTK. Hu et al.'s Theorems 3.2 and 4.2
    state the rate n^(−d/(2d−1)). All filters and all center counts use the same designs. The filters, by
    their value of `method`, are:

    - "theorem's μ": ridge regression with μ = c n^((d−1)/(2d−1)).
    - "μ = 1": ridge regression with a constant penalty.
    - "rule (4.2)": gradient descent, stopped at the time t of rule (4.2).
    - "(D.19) with rule (4.2)": the update (D.19), stopped at t.
    - "(D.19) with its own time": the update (D.19), stopped at (t/n)².

    Parameters
    ----------
    replications : int or sequence of int, default=4
        The number of replications, or a list of their indices.
    seed : int, default=0
        The seed of every random stream.
    dimensions : sequence of int, default=(2, 3)
        The input dimensions d.
    sizes : sequence of int, default=(1000, 3000, 10000, 30000, 100000)
        The sample sizes n.
    centre_counts : sequence of int, default=(1024, 2048)
        The numbers of Nyström centers.
    sigma : float, default=0.5
        The standard deviation of the noise, greater than 0.
    c : float, default=0.3
        The constant in the theorem's μ, greater than 0.

    Examples
    --------
    >>> from ntkcompanion.experiments import LargeDesigns
    >>> table = LargeDesigns(dimensions=[2], sizes=[200], centre_counts=[32], replications=1).run()
    >>> print(table[["method", "bias", "variance"]].round(3))
                         method   bias  variance
    0               theorem's μ  0.002     0.006
    1                     μ = 1  0.001     0.007
    2                rule (4.2)  0.028     0.002
    3    (D.19) with rule (4.2)  0.001     0.012
    4  (D.19) with its own time  0.044     0.001
    """

    dimensions: Sequence[int] = (2, 3)
    sizes: Sequence[int] = (1000, 3000, 10_000, 30_000, 100_000)
    centre_counts: Sequence[int] = (1024, 2048)
    replications: Replications = 4
    sigma: float = 0.5
    c: float = 0.3

    def run(self, device: Device = "cpu") -> pd.DataFrame:
        """Compute each filter's errors on each design.

        Parameters
        ----------
        device : str or torch.device, default="cpu"
            The device to compute on: "cpu", "cuda", "cuda:N" or "auto".

        Returns
        -------
        pandas.DataFrame
            A row for each `dimension`, `size`, `centre_count`, `replication` and `method`. The other
            columns are:

            - `bias`: the maximum squared L2 bias over the unit ball of the RKHS.
            - `variance`: the expected squared L2 error that the noise adds.
        """
        require_positive(sigma=self.sigma, c=self.c)
        tasks = make_grid(
            dimension=self.dimensions,
            size=self.sizes,
            centre_count=self.centre_counts,
            replication=get_replication_indices(self.replications),
        )
        settings = {"experiment": self._clear_fields("dimensions", "sizes", "centre_counts", "replications")}
        return run_tasks(_evaluate_large_designs, tasks, device, settings)


def select_farthest_points(X: Tensor, count: int) -> Tensor:
    """Select up to `count` rows of `X`, (n, d), by farthest-point sampling on the unit sphere modulo sign.

    Antipodal points are identified because h(·, x) and h(·, −x) differ only by a linear function. Random
    centers would need a several times larger `count` for the same fill distance.
    """
    require_count(count=count)
    if count >= len(X):
        return X
    indices, max_similarity = [], X.new_zeros(len(X))
    for _ in range(count):
        indices.append(int(max_similarity.argmin()))
        max_similarity = torch.maximum(max_similarity, (X @ X[indices[-1]]).abs())
    return X[indices]


def compute_descent_filters(spectrum: Spectrum, sigma: float) -> dict[str, Tensor]:
    """Return the filter factors of the three gradient descent methods of `LargeDesigns`, by method name.

    `spectrum` is that of the NTK on unit-norm inputs, and `sigma` is the noise's standard deviation. Each
    value has the shape of `spectrum.eigenvalues`. The step size η is small enough that only ηk matters.
    """
    eta = 0.01 / max(spectrum.eigenvalues[-1].item(), 1) ** 2
    k_star = compute_stopping_time(_pad_spectrum(spectrum), sigma, eta)
    rescaled_steps = math.ceil((eta * k_star / spectrum.n) ** 2 / eta)
    return {
        "rule (4.2)": compute_descent_filter(spectrum, eta, k_star),
        "(D.19) with rule (4.2)": compute_descent_filter(spectrum, eta, k_star, "D.19"),
        "(D.19) with its own time": compute_descent_filter(spectrum, eta, rescaled_steps, "D.19"),
    }


def _pad_spectrum(spectrum: Spectrum) -> Spectrum:
    """Pad the Nyström `spectrum` to n eigenvalues, with equal values that bring the trace to n/2.

    The omitted eigenvalues are small, so rule (4.2) depends only on their sum, which h(x, x) = ½ determines.
    """
    eigenvalues = spectrum.eigenvalues
    missing_count = int(spectrum.n) - len(eigenvalues)
    if missing_count == 0:
        return spectrum
    padding = ((spectrum.n / 2 - eigenvalues.sum()) / missing_count).expand(missing_count)
    return Spectrum(torch.cat([padding, eigenvalues]).sort().values, spectrum.eigenvectors)


def _evaluate_large_designs(
    tasks: list[Row], device: torch.device, *, experiment: LargeDesigns
) -> list[list[Row]]:
    return [_compute_errors(experiment, device, **task) for task in tasks]


def _compute_errors(
    experiment: LargeDesigns, device: Device, dimension: int, size: int, centre_count: int, replication: int
) -> list[Row]:
    X = sphere(
        generator(experiment.seed, "large design", dimension, size, replication), size, dimension, device
    )
    risk = NystromRisk(X, select_farthest_points(X[: _CANDIDATES_PER_CENTER * centre_count], centre_count))
    mu = experiment.c * size ** ((dimension - 1) / (2 * dimension - 1))
    filters = {
        "theorem's μ": risk.spectrum.compute_ridge_filter(mu),
        "μ = 1": risk.spectrum.compute_ridge_filter(1.0),
    }
    filters |= compute_descent_filters(risk.spectrum, experiment.sigma)
    return [
        {
            "method": method,
            "bias": risk.compute_worst_case_bias(filter_factors),
            "variance": experiment.sigma**2 * risk.compute_variance(filter_factors),
        }
        for method, filter_factors in filters.items()
    ]
