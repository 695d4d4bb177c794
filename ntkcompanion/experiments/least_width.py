"""The minimum width at which an implicit network attains the rate of Gao et al.'s Theorem 3.1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from .._utils.devices import Device
from .._utils.linalg import compute_operator_norm
from ..datasets.synthetic import gaussian, sphere
from ..exceptions import DivergenceError, EquilibriumError, InputError
from ..networks.implicit._model import ImplicitNetwork
from ..networks.implicit.invariants import compute_min_eigenvalue
from ..networks.implicit.training import run_gradient_descent
from ..seeding import generator
from ..sweep._cache import Row
from ..sweep._run import Replications, get_replication_indices, make_grid, run_tasks
from ._experiment import Experiment
from .implicit_width import compute_common_step_size

_MAX_STEPS = 200_000  # the limit on the step count that the rate bound implies


def make_width_grid(max_width: int) -> list[int]:
    """Return the descending widths …, 16, 11, 8, 6, 4, 3, 2, 1, the rounded powers of √2.

    The first is the smallest such power that is at least `max_width`.
    """
    exponents = range(math.ceil(2 * math.log2(max_width)) + 1)
    return sorted({round(2 ** (exponent / 2)) for exponent in exponents}, reverse=True)


def find_min_width(is_sufficient: Callable[[int], bool], max_width: int) -> int:
    """Return the last width of `make_width_grid(max_width)` before `is_sufficient` first returns False."""
    min_width, *smaller_widths = make_width_grid(max_width)
    if not is_sufficient(min_width):
        raise InputError(
            f"the maximum width {min_width:,} is insufficient for these inputs; reduce gamma or increase d"
        )
    for width in smaller_widths:
        if not is_sufficient(width):
            break
        min_width = width
    return min_width


def satisfies_rate(network: ImplicitNetwork, X: Tensor, y: Tensor, fall: float) -> bool:
    """Return whether ‖r‖² ≤ exp(−λ₀t) ‖r(0)‖² at every step until ‖r‖² ≤ ‖r(0)‖²/`fall`, where r = ŷ − y.

    `network` is trained in place on `X`, (n, d), and `y`, (n,), with α = `compute_common_step_size(X)`.
    Step k corresponds to the time t = αk.
    """
    if not fall > 1:
        raise InputError(f"fall must be greater than 1, not {fall}")
    lambda_0, alpha = compute_min_eigenvalue(X), compute_common_step_size(X)
    steps = math.ceil(math.log(fall) / (alpha * lambda_0))
    if steps > _MAX_STEPS:
        raise InputError(
            f"lambda_0={lambda_0:.2g} implies up to {steps:,} steps, above the limit of {_MAX_STEPS:,}; "
            "reduce sizes or increase d"
        )
    try:
        errors = (
            (state.prediction - y).square().sum().item()
            for state in run_gradient_descent(network, X, y, alpha, steps)
        )
        initial_error = next(errors)
        for step, error in enumerate(errors, 1):
            if error > initial_error * math.exp(-lambda_0 * alpha * step):
                return False
            if error <= initial_error / fall:
                break
    except (DivergenceError, EquilibriumError):
        return False
    return True


@dataclass(frozen=True, kw_only=True)
class LeastWidths(Experiment):
    """Minimum widths at which implicit networks attain the convergence rate of Gao et al.'s Theorem 3.1.

    The rate is ‖r(t)‖² ≤ exp(−λ₀t) ‖r(0)‖², with r = ŷ − y and λ₀ = λmin(G∞). The inputs are uniform on the
    unit sphere, and the labels are random signs. The search divides the width by about √2 until the bound
    first fails, and trains a new network at each width.

    Parameters
    ----------
    replications : int or sequence of int, default=12
        The number of replications, or a list of their indices.
    seed : int, default=0
        The seed of every random stream.
    sizes : sequence of int, default=(8, 16, 32, 64, 128)
        The sample sizes n.
    d : int, default=32
        The input dimension.
    gamma : float, default=0.1
        The feedback scale γ in z = relu(γAz/√m + φ).
    fall : float, default=1000.0
        The factor, greater than 1, by which ‖r‖² must decrease within the bound.

    Examples
    --------
    >>> from ntkcompanion.experiments import LeastWidths
    >>> table = LeastWidths(sizes=[3], replications=1, d=8, fall=3.0).run()
    >>> print(table[["size", "lambda_0", "published", "hypothesis"]].round(2))
       size  lambda_0  published  hypothesis
    0     3      0.28          2          91
    """

    sizes: Sequence[int] = (8, 16, 32, 64, 128)
    replications: Replications = 12
    d: int = 32
    gamma: float = 0.1
    fall: float = 1000.0

    def run(self, device: Device = "cpu") -> pd.DataFrame:
        """Search for the minimum widths at each sample size and replication.

        Parameters
        ----------
        device : str or torch.device, default="cpu"
            The device to compute on: "cpu", "cuda", "cuda:N" or "auto".

        Returns
        -------
        pandas.DataFrame
            A row for each `size` and `replication`. The other columns are:

            - `lambda_0`, `squared_norm`: λ₀ and ‖X‖², the squared operator norm of the inputs.
            - `published`, `appendix`: the minimum width that attains the rate from each initialization.
            - `hypothesis`: the minimum width with λmin(G(0)) ≥ ¾λ₀.
        """
        tasks = make_grid(size=self.sizes, replication=get_replication_indices(self.replications))
        settings = {"experiment": self._clear_fields("sizes", "replications")}
        return run_tasks(_search_min_widths, tasks, device, settings)

    def get_max_width(self, size: int) -> int:
        """Return the width at which the search for sample size `size` begins.

        Parameters
        ----------
        size : int
            The sample size n.

        Returns
        -------
        int
            max(64, ⌊16n/d⌋), which the search rounds up to its grid.
        """
        return max(64, 16 * size // self.d)

    def draw_data(self, size: int, replication: int, device: Device = "cpu") -> tuple[Tensor, Tensor]:
        """Draw the training data of the row for `size` and `replication`.

        Parameters
        ----------
        size : int
            The sample size n.
        replication : int
            The replication index.
        device : str or torch.device, default="cpu"
            The device of the tensors.

        Returns
        -------
        X : Tensor of shape (size, d)
            The unit-norm inputs.
        y : Tensor of shape (size,)
            The ±1 labels.
        """
        rng = generator(self.seed, "least width", "data", size, replication)
        return sphere(rng, size, self.d, device), gaussian(rng, size, device=device).sign()

    def make_network(
        self, size: int, replication: int, width: int, start: str, device: Device = "cpu"
    ) -> ImplicitNetwork:
        """Return the untrained network that the search for `size` and `replication` tests at `width`.

        Parameters
        ----------
        size : int
            The sample size n.
        replication : int
            The replication index.
        width : int
            The network width m.
        start : {"published", "appendix"}
            The initialization. Both use the same random stream.
        device : str or torch.device, default="cpu"
            The device of the weights.

        Returns
        -------
        ImplicitNetwork
            The network at initialization.
        """
        rng = generator(self.seed, "least width", "network", size, replication, width)
        return ImplicitNetwork(self.d, width, gamma=self.gamma, start=start, seed=rng, device=device)


def _search_min_widths(tasks: list[Row], device: torch.device, *, experiment: LeastWidths) -> list[list[Row]]:
    return [[_compute_row(experiment, device, **task)] for task in tasks]


def _compute_row(experiment: LeastWidths, device: Device, size: int, replication: int) -> Row:
    X, y = experiment.draw_data(size, replication, device)

    def find_min_width_for_rate(start: str) -> int:
        def is_sufficient(width: int) -> bool:
            network = experiment.make_network(size, replication, width, start, device)
            return satisfies_rate(network, X, y, experiment.fall)

        return find_min_width(is_sufficient, experiment.get_max_width(size))

    return {
        "lambda_0": compute_min_eigenvalue(X),
        "squared_norm": compute_operator_norm(X) ** 2,
        "published": find_min_width_for_rate("published"),
        "appendix": find_min_width_for_rate("appendix"),
        "hypothesis": _find_min_width_for_hypothesis(X, experiment.seed, replication),
    }


def _find_min_width_for_hypothesis(X: Tensor, seed: int, replication: int) -> int:
    """Return the minimum width with λmin(G(0)) ≥ ¾λ₀ on `X`. Width m uses the first m rows of one W."""
    n, d = X.shape
    max_width = make_width_grid(max(16_384, 128 * n))[0]
    W = gaussian(generator(seed, "least width", "hypothesis", n, replication), max_width, d, device=X.device)
    activations, threshold = (W @ X.T).relu_(), 3 / 4 * compute_min_eigenvalue(X)
    return find_min_width(
        lambda m: torch.linalg.eigvalsh(activations[:m].T @ activations[:m] / m)[0].item() >= threshold,
        max_width,
    )
