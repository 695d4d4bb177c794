"""The error of Hu et al.'s network after weight decay has removed its initialization, against n."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._utils.devices import Device
from .._utils.validation import require_choice, require_count, require_nonnegative, require_positive
from ..exceptions import InputError
from ..harmonics import make_zonal_target, ntk_eigenvalues, relu_eigenvalues
from ..kernels._shallow import ntk
from ..networks.circle import train_on_circle
from ..networks.shallow import ShallowNetwork, make_step_intervals
from ..regression._nystrom import NystromProblem
from ..regression._problem import Block
from ..seeding import generator
from ..sweep._cache import Row
from ..sweep._run import Replications, get_replication_indices, make_grid, run_tasks
from ._experiment import Experiment
from .circle_grid import make_points

METHODS = ("ridge", "paper's μ", "reduced μ")
# The threshold for the log-log slope of the error on the target "series": the proved lower bound's exponent.
SERIES_SLOPE_THRESHOLD = -4 / 7
# Thresholds, by d, for the log-log slope of a late network's error divided by ridge's, on the target "mode".
# The predicted slope is 0 for the reduced μ, and 2d / ((2d − 1)(d + 2)) for the paper's. We take the mean.
RATIO_SLOPE_THRESHOLDS = {d: d / ((2 * d - 1) * (d + 2)) for d in (2, 3)}
LATTICE_SIZE = 300  # the number of distinct inputs for d = 3
_CIRCLE_CENTER_COUNT = 129  # odd, so that no two Nyström centers are antipodal
_TEST_SIZE = 4096
_MAX_DEGREE = 1024
_CHECKPOINT_FRACTIONS = 2.0 ** np.arange(-14, 1)  # of the first late step


@dataclass(frozen=True, kw_only=True)
class LateErrors(Experiment):
    """The squared L2 error of a network trained with weight decay up to its first late step, and of ridge.

    A step k is late if (1 − ημ)ᵏ ‖W(0)‖² ≤ 1. The network has the paired initialization, and takes the
    update (5.1) with η = 1/(2n/3d + 2μ). For d = 2 the inputs are independent and uniform on the circle. For
    d = 3 they are a Fibonacci lattice of 300 points, each repeated n/300 times. The methods are:

    - "ridge": NTK ridge regression with μ = c n^((d−1)/(2d−1)), as in Theorem 3.2.
    - "paper's μ": the network with the same μ, as in Theorem 5.1.
    - "reduced μ": the network with μ = reduced_c n^((d−3)/(2d−1)).

    All methods use the same inputs and noise. The targets are:

    - "series": Σ j^(−6/5) cos jφ over j = 2, 4, 8, …, 1024. It requires d = 2.
    - "mode": the zonal harmonic of unit RKHS norm at the degree with the method's maximum predicted bias.

    Parameters
    ----------
    replications : int or sequence of int, default=6
        The number of replications, or a list of their indices.
    seed : int, default=0
        The seed of every random stream.
    dimensions : sequence of int, default=(2,)
        The input dimensions d, each 2 or 3.
    sizes : sequence of int, default=(50, 150, 500, 1500, 5000)
        The sample sizes n. For d = 3 they must be multiples of 300.
    targets : sequence of str, default=("series", "mode")
        The regression functions.
    methods : sequence of str, default=("ridge", "paper's μ", "reduced μ")
        The estimators.
    reduced_replications : int, optional
        If given, "reduced μ" runs only in the replications with a smaller index. It takes the most steps.
    sigma : float, default=0.5
        The standard deviation of the Gaussian noise, at least 0.
    c : float, default=0.3
        The constant in the paper's μ, greater than 0.
    reduced_c : float, default=1.0
        The constant in the reduced μ, greater than 0.
    m : int, default=128
        The width of the network, an even number.
    tau : float, default=1.0
        The standard deviation of the initial weights.

    Examples
    --------
    >>> from ntkcompanion.experiments import LateErrors
    >>> table = LateErrors(sizes=[1000], targets=["series"], methods=["paper's μ"], replications=1).run()
    >>> table.groupby("method").mu.last().round(6).to_dict()
    {"paper's μ": 3.0}
    """

    dimensions: Sequence[int] = (2,)
    sizes: Sequence[int] = (50, 150, 500, 1500, 5000)
    targets: Sequence[str] = ("series", "mode")
    methods: Sequence[str] = METHODS
    replications: Replications = 6
    reduced_replications: int | None = None
    sigma: float = 0.5
    c: float = 0.3
    reduced_c: float = 1.0
    m: int = 128
    tau: float = 1.0

    def run(self, device: Device = "cpu") -> pd.DataFrame:
        """Fit each method to each sample.

        Parameters
        ----------
        device : str or torch.device, default="cpu"
            Ignored: the experiment always runs on the CPU.

        Returns
        -------
        pandas.DataFrame
            A row for each `dimension`, `target`, `size`, `replication`, `method` and `step`, with the penalty
            `mu` and the squared L2 `error`. A network's steps double up to its first late step, which is
            its last row. Ridge has one row, without a `step`.
        """
        require_positive(c=self.c, reduced_c=self.reduced_c)
        require_nonnegative(sigma=self.sigma)
        for method in self.methods:
            require_choice("method", method, METHODS)
        for d in self.dimensions:
            require_choice("dimension", d, (2, 3))
            for target in self.targets:
                require_choice(f"target for d = {d}", target, ("series", "mode") if d == 2 else ("mode",))
            for size in self.sizes:
                require_count(size=size)
                if d == 3 and size % LATTICE_SIZE:
                    raise InputError(f"sizes must be multiples of {LATTICE_SIZE} for d = 3, got {size}")
        tasks = make_grid(
            dimension=self.dimensions,
            target=self.targets,
            size=self.sizes,
            replication=get_replication_indices(self.replications),
            method=self.methods,
        )
        if (limit := self.reduced_replications) is not None:
            require_count(reduced_replications=limit)
            tasks = [task for task in tasks if task["method"] != "reduced μ" or task["replication"] < limit]
        fields = "dimensions", "targets", "sizes", "replications", "reduced_replications", "methods"
        return run_tasks(_evaluate_late_errors, tasks, "cpu", {"experiment": self._clear_fields(*fields)})


def make_lattice(d: int, count: int) -> Tensor:
    """Return `count` evenly spaced unit vectors: equal angles for `d` = 2, a Fibonacci lattice for 3."""
    indices = np.arange(count)
    if d == 2:
        return torch.from_numpy(make_points(2 * math.pi * indices / count))
    heights = (2 * indices + 1) / count - 1
    projections = np.sqrt(1 - heights**2)[:, None] * make_points(math.pi * (3 - 5**0.5) * indices)
    return torch.from_numpy(np.column_stack([projections, heights]))


def evaluate_series_target(X: Tensor) -> Tensor:
    """Return Σ j^(−6/5) cos jφ over j = 2, 4, 8, …, 1024, at the rows (cos φ, sin φ) of `X`."""
    frequencies = 2.0 ** torch.arange(1, _MAX_DEGREE.bit_length(), dtype=torch.float64)
    return torch.outer(X[:, 1].atan2(X[:, 0]), frequencies).cos() @ frequencies**-1.2


def find_worst_degree(d: int, n: int, mu: float, *, late: bool) -> int:
    """Return the degree k ≥ 2 with the maximum predicted squared bias λ_k (1 − φ_k)² at unit RKHS norm.

    The shrinkage factor φ_k is λ_k / (λ_k + μ/n) for ridge regression. If `late`, it is γ_k² / (γ_k² + μ/2n),
    where γ_k is the Legendre coefficient of the ReLU.
    """
    eigenvalues = ntk_eigenvalues(d, _MAX_DEGREE)
    filter_eigenvalues = 2 * relu_eigenvalues(d, _MAX_DEGREE) / d if late else eigenvalues
    return 2 + int((eigenvalues / (1 + n * filter_eigenvalues / mu) ** 2)[2:].argmax())


def _evaluate_late_errors(
    tasks: list[Row], device: torch.device, *, experiment: LateErrors
) -> list[list[Row]]:
    return [_compute_errors(experiment, **task) for task in tasks]


def _compute_errors(
    experiment: LateErrors, dimension: int, target: str, size: int, replication: int, method: str
) -> list[Row]:
    d, n = dimension, size
    if method == "reduced μ":
        mu = experiment.reduced_c * n ** ((d - 3) / (2 * d - 1))
    else:
        mu = experiment.c * n ** ((d - 1) / (2 * d - 1))
    evaluate_target: Callable[[Tensor], Tensor] = evaluate_series_target
    if target == "mode":
        evaluate_target = make_zonal_target(d, {find_worst_degree(d, n, mu, late=method != "ridge"): 1.0})

    rng = generator(experiment.seed, "late errors", d, target, n, replication)
    if d == 2:
        X = torch.from_numpy(make_points(rng.uniform(-math.pi, math.pi, n)))
    else:
        X = make_lattice(d, LATTICE_SIZE)
    # r repeats of each input give the same updates as their mean target, with the step size rη and μ/r.
    repeat_count = n // len(X)
    noise = torch.from_numpy(rng.standard_normal((repeat_count, len(X))).mean(0))
    y = evaluate_target(X) + experiment.sigma * noise
    X_test = make_lattice(d, _TEST_SIZE)
    y_test = evaluate_target(X_test)

    def compute_error(predictions: Tensor) -> float:
        return (predictions - y_test).square().mean().item()

    if method == "ridge":
        return [{"mu": mu, "error": compute_error(_predict_ridge(X, y, mu / repeat_count, X_test))}]
    initial_network = ShallowNetwork.initialize(rng, experiment.m, d, experiment.tau, paired=True)
    return [
        {"mu": mu, "step": step, "error": compute_error(network(X_test))}
        for step, network in train_until_late(initial_network, X, y, mu / repeat_count).items()
    ]


def _predict_ridge(X: Tensor, y: Tensor, mu: float, X_test: Tensor) -> Tensor:
    """Return the NTK ridge fit at `X_test`. It is exact for d = 3, and a Nyström approximation for d = 2."""
    centers = make_lattice(2, _CIRCLE_CENTER_COUNT) if X.shape[1] == 2 else X
    block = Block(ntk(X, centers), y[:, None], torch.ones_like(y))
    problem = NystromProblem.from_blocks(ntk(centers), [block], [block])
    coefficients = problem.compute_coefficients(problem.spectrum.compute_ridge_filter(mu)[:, None])
    return ntk(X_test, centers) @ coefficients[:, 0]


def train_until_late(
    initial_network: ShallowNetwork, X: Tensor, y: Tensor, mu: float
) -> dict[int, ShallowNetwork]:
    """Return the network by step, at checkpoints up to the first step k with (1 − ημ)ᵏ ‖W(0)‖² ≤ 1."""
    n, d = X.shape
    require_choice("input dimension", d, (2, 3))
    # The Gram matrix is at most XXᵀ ≈ n/d in operator norm at every step, so η < 2d/n is stable.
    eta = 1 / (2 * n / (3 * d) + 2 * mu)
    late_step = max(math.log(initial_network.weights.square().sum()), 1) / -math.log1p(-eta * mu)
    steps = np.unique(np.ceil(late_step * _CHECKPOINT_FRACTIONS).astype(int)).tolist()
    if d == 2:
        networks = train_on_circle(initial_network, X[:, 1].atan2(X[:, 0]), y, steps, eta=eta, mu=mu)
    else:
        networks = _train_on_sphere(initial_network, X, y, steps, eta=eta, mu=mu)
    return dict(zip(steps, networks, strict=True))


def _train_on_sphere(
    initial_network: ShallowNetwork, X: Tensor, y: Tensor, steps: list[int], *, eta: float, mu: float
) -> list[ShallowNetwork]:
    """Return the networks of `train_hidden_layer` for d = 3 and a stable `eta`, from a compiled loop."""
    from ..networks._descent_loops import run_sphere_steps  # deferred, because it imports Numba

    W, signs = initial_network.weights.numpy().copy(), initial_network.signs
    output_weights, X_transposed = signs.numpy() / math.sqrt(len(signs)), X.numpy().T.copy()
    networks = []
    for interval in make_step_intervals(steps):
        run_sphere_steps(W, output_weights, X_transposed, y.numpy(), eta, mu, len(interval))
        networks.append(ShallowNetwork(torch.tensor(W), signs))
    return networks
