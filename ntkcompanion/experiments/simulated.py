"""Hu et al.'s simulation (section 6.1 and appendix G.1), behind Figures 1, 3 and 4.

A replication draws n points from [−1, 1]², one noise vector, 100 validation points and 1,000 test points.
All targets, noise levels and methods use the same draws, so comparisons between methods are paired.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._utils.devices import Device
from .._utils.validation import require_choice, require_nonnegative
from ..datasets.synthetic import cube, gaussian, sphere
from ..datasets.targets import evaluate_saved_target, find_target
from ..seeding import generator
from ..sweep._cache import Row
from ..sweep._run import get_replication_indices, make_grid, run_tasks
from ._experiment import Experiment
from ._grid_search import get_round_count, select_next_candidates
from ._methods import Sample, fit_kernel_methods, get_ensemble_size, initialize_networks

__all__ = ["KernelErrors", "NetworkErrors"]

SIGMAS = (0.1, 0.2, 0.3, 0.4, 0.5)
KERNEL_MUS = tuple(k / 100 for k in range(1, 101))
NETWORK_MUS = tuple(k / 10 for k in range(1, 101))
DESIGNS = ("square", "circle", "append_one")
_HELD_OUT_SIZES = {"validation": 100, "test": 1000}
_get_case_key = itemgetter("target", "sigma", "replication")

TargetValues = Mapping[str, np.ndarray]  # a target's values on one replication's points, by split


def draw_sample(
    target: str,
    sigma: float,
    replication: int = 0,
    *,
    n: int = 100,
    design: str = "square",
    noisy_validation: bool = False,
    seed: int = 0,
    device: Device = "cpu",
    target_values: TargetValues | None = None,
) -> Sample:
    """Draw one `replication` of `target`, with noise of standard deviation `sigma` on the training labels.

    The training, validation and test inputs are (n, d), (100, d) and (1000, d), with a label for each row.
    d is 3 for `design="append_one"`, and otherwise 2. `target_values`, if given, replaces the evaluation of
    `target`. `KernelErrors` describes the other parameters.
    """
    require_choice("design", design, DESIGNS)
    require_nonnegative(sigma=sigma)

    def draw_split(split: str, size: int, noise_scale: float) -> tuple[Tensor, Tensor]:
        X, rng = _draw_points(seed, replication, split, size, design, device)
        values = X.new_tensor(target_values[split]) if target_values else find_target(target)(X)
        y = values + noise_scale * gaussian(rng, size, device=device)
        if design == "append_one":
            X = torch.nn.functional.pad(X, (0, 1), value=1)
        return X, y

    validation_noise = sigma if noisy_validation else 0
    return Sample(
        *draw_split("train", n, sigma),
        *draw_split("validation", _HELD_OUT_SIZES["validation"], validation_noise),
        *draw_split("test", _HELD_OUT_SIZES["test"], 0),
    )


def _draw_points(
    seed: int, replication: int, split: str, size: int, design: str, device: Device = "cpu"
) -> tuple[Tensor, np.random.Generator]:
    """Return the inputs of `split`, (size, 2), and the generator from which to draw their noise next."""
    rng = generator(seed, "simulated", replication, split)
    return (sphere if design == "circle" else cube)(rng, size, 2, device), rng


@dataclass(frozen=True, kw_only=True)
class _Simulation(Experiment):
    targets: Sequence[str] = ("f1", "f2")
    sigmas: Sequence[float] = SIGMAS
    n: int = 100
    noisy_validation: bool = False

    def _draw_case_sample(self, case: Row, design: str = "square", device: Device = "cpu") -> Sample:
        """Draw the sample for the `target`, `sigma` and `replication` keys of `case`."""
        return draw_sample(
            case["target"],
            case["sigma"],
            case["replication"],
            n=self.n,
            design=design,
            noisy_validation=self.noisy_validation,
            seed=self.seed,
            device=device,
            target_values=case.get("target_values", {}).get(case["target"]),
        )

    def _evaluate_user_targets(self, design: str = "square") -> dict[int, dict[str, TargetValues]]:
        """Evaluate each "module:function" target on all inputs, indexed by replication, target and split.

        The values are sent with the tasks, so the cache key covers every input of a target, and no worker
        executes user code.
        """
        replications = get_replication_indices(self.replications)
        result: dict[int, dict[str, TargetValues]] = {replication: {} for replication in replications}
        sizes = {"train": self.n, **_HELD_OUT_SIZES}
        for target in (name for name in self.targets if ":" in name):
            batches = [
                _draw_points(self.seed, replication, split, size, design)[0]
                for replication in result
                for split, size in sizes.items()
            ]
            values = iter(evaluate_saved_target(target, batches))
            for by_target in result.values():
                by_target[target] = {split: next(values) for split in sizes}
        return result


@dataclass(frozen=True, kw_only=True)
class KernelErrors(_Simulation):
    """Test errors of three kernel methods on simulated data, as in Hu et al.'s Figures 1 and 3.

    "NTK" is the interpolant, "NTK+ES" is gradient descent stopped by rule (4.2) at the true σ, and "NTK+ℓ2"
    is kernel ridge regression, f(x) = h(x, X)(H + μI)⁻¹y, with μ selected on the validation set.

    Parameters
    ----------
    replications : int or sequence of int, default=100
        The number of replications, or a list of their indices.
    seed : int, default=0
        The seed of every random stream.
    targets : sequence of str, default=("f1", "f2")
        The target functions: "f1" is 0, "f2" is xᵀx, and "module:function" is a user's function from a
        NumPy array of shape (n, 2) to n values.
    sigmas : sequence of float, default=(0.1, 0.2, 0.3, 0.4, 0.5)
        The standard deviations σ of the Gaussian label noise.
    n : int, default=100
        The number of training points.
    noisy_validation : bool, default=False
        Whether the validation labels have noise too. The test labels never do.
    mus : sequence of float, default=(0.01, 0.02, ..., 1.0)
        The candidate penalties μ of NTK+ℓ2.
    eta : float, default=0.01
        The step size η of NTK+ES. A divergent step size is halved repeatedly, with ηk held fixed.
    update : {"D.19", "raskutti"}, default="D.19"
        The gradient descent update of NTK+ES; see `ntkcompanion.NTKEarlyStopping`.
    design : {"square", "circle", "append_one"}, default="square"
        The input distribution: uniform on [−1, 1]², uniform on the unit circle, or uniform on [−1, 1]²
        with a third coordinate of 1.

    Examples
    --------
    >>> from ntkcompanion.experiments.simulated import KernelErrors
    >>> table = KernelErrors(targets=["f2"], sigmas=[0.5], replications=1).run()
    >>> print(table[["method", "error", "mu"]].round(2))
       method  error    mu
    0     NTK   1.60  0.00
    1  NTK+ES   0.04   NaN
    2  NTK+ℓ2   0.04  0.59
    """

    mus: Sequence[float] = KERNEL_MUS
    eta: float = 0.01
    update: str = "D.19"
    design: str = "square"

    def run(self, device: Device = "cpu") -> pd.DataFrame:
        """Fit the three methods for each replication, target and noise level.

        Parameters
        ----------
        device : str or torch.device, default="cpu"
            The device to compute on: "cpu", "cuda", "cuda:N" or "auto".

        Returns
        -------
        pandas.DataFrame
            A row for each `replication`, `method`, `target` and `sigma`. The other columns are:

            - `error`: the mean squared error on the test points, an estimate of the squared L2 error.
            - `mu`: the penalty μ, which is 0 for NTK and NaN for NTK+ES.
            - `k_star`, `eta`: the stopping time of NTK+ES at the requested step size, and the stable step
              size that was used. Both are NaN for the other methods.
        """
        values = self._evaluate_user_targets(self.design)
        tasks = [
            {"replication": replication, "target_values": values[replication]}
            for replication in get_replication_indices(self.replications)
        ]
        settings = {"experiment": self._clear_fields("replications")}
        table = run_tasks(_fit_simulated_kernels, tasks, device, settings, group_size=100)
        return table.drop(columns="target_values", errors="ignore")


@dataclass(frozen=True, kw_only=True)
class NetworkErrors(_Simulation):
    """Test errors of ReLU networks on simulated data, as in Hu et al.'s Figures 1 and 3.

    "ONN" is trained without regularization. "ONN+ℓ2" has an ℓ2 penalty on the weights, with μ selected on the
    validation set of each replication. Training is full-batch RMSprop in float32.

    Parameters
    ----------
    replications : int or sequence of int, default=100
        The number of replications, or a list of their indices.
    seed : int, default=0
        The seed of every random stream.
    targets : sequence of str, default=("f1", "f2")
        The target functions: "f1" is 0, "f2" is xᵀx, and "module:function" is a user's function from a
        NumPy array of shape (n, 2) to n values.
    sigmas : sequence of float, default=(0.1, 0.2, 0.3, 0.4, 0.5)
        The standard deviations σ of the Gaussian label noise.
    n : int, default=100
        The number of training points.
    noisy_validation : bool, default=False
        Whether the validation labels have noise too. The test labels never do.
    mus : sequence of float, default=(0.1, 0.2, ..., 10.0)
        The candidate penalties μ of ONN+ℓ2.
    search : {"coarse", "exhaustive"}, default="coarse"
        "exhaustive" trains at all of `mus`. "coarse" trains at four log-spaced values and then refines twice
        around the best, for at most eight fits.
    hidden : sequence of int, default=(500, 500)
        The widths of the hidden layers.
    steps : int, default=2000
        The number of RMSprop steps.
    every_fit : bool, default=False
        Whether to return a row for every μ that was fitted, instead of only the selected μ.

    Examples
    --------
    >>> from ntkcompanion.experiments.simulated import NetworkErrors
    >>> options = dict(targets=["f2"], sigmas=[0.3], replications=1, hidden=[32], steps=300)
    >>> table = NetworkErrors(**options, mus=[1.0, 10.0], every_fit=True).run()
    >>> print(table[["method", "mu", "error"]].round(1))
       method    mu  error
    0     ONN   0.0    0.0
    1  ONN+ℓ2   1.0    0.0
    2  ONN+ℓ2  10.0    0.2
    """

    mus: Sequence[float] = NETWORK_MUS
    search: str = "coarse"
    hidden: Sequence[int] = (500, 500)
    steps: int = 2000
    every_fit: bool = False

    def run(self, device: Device = "cpu") -> pd.DataFrame:
        """Train the networks for each target, noise level and replication.

        Parameters
        ----------
        device : str or torch.device, default="cpu"
            The device to compute on: "cpu", "cuda", "cuda:N" or "auto".

        Returns
        -------
        pandas.DataFrame
            A row for each `method`, `target`, `sigma` and `replication`. The other columns are:

            - `mu`: the penalty μ, which is 0 for ONN.
            - `error`, `validation_error`: the mean squared errors on the test and validation points.
            - `fingerprint`: the mean squared error on the first 100 training points after 20 steps in
              float64, which is reproducible across processors, unlike the float32 results.
        """
        round_count = get_round_count(self.search)
        replications = get_replication_indices(self.replications)
        cases = make_grid(target=self.targets, sigma=self.sigmas, replication=replications)
        train = partial(self._train_networks, target_values=self._evaluate_user_targets(), device=device)
        rows = [{"method": "ONN"} | row for row in train([case | {"mu": 0.0} for case in cases])]

        fits: dict[tuple, list[Row]] = {_get_case_key(case): [] for case in cases}
        for _ in range(round_count):
            tasks = []
            for case in cases:
                errors = {row["mu"]: row["validation_error"] for row in fits[_get_case_key(case)]}
                tasks += [
                    case | {"mu": float(mu)} for mu in select_next_candidates(self.mus, errors, self.search)
                ]
            for row in train(tasks):
                fits[_get_case_key(row)].append({"method": "ONN+ℓ2"} | row)

        for case_rows in fits.values():
            rows += case_rows if self.every_fit else [min(case_rows, key=itemgetter("validation_error"))]
        return pd.DataFrame(rows)

    def _train_networks(
        self, tasks: list[Row], target_values: dict[int, dict[str, TargetValues]], device: Device
    ) -> list[Row]:
        """Train a network for each of `tasks`. The search's fields are excluded from the cache key."""
        experiment = replace(self, search="", every_fit=False)._clear_fields(
            "targets", "sigmas", "mus", "replications"
        )
        table = run_tasks(
            _train_simulated_networks,
            [task | {"target_values": target_values[task["replication"]]} for task in tasks],
            device,
            {"experiment": experiment},
            group_size=partial(get_ensemble_size, [2, *self.hidden, 1], self.n),
            group_by=["mu"],
        )
        return table.drop(columns="target_values", errors="ignore").to_dict("records")


def _fit_simulated_kernels(
    tasks: list[Row], device: torch.device, *, experiment: KernelErrors
) -> list[list[Row]]:
    cases = make_grid(target=experiment.targets, sigma=experiment.sigmas)
    sigmas = [case["sigma"] for case in cases]
    results = []
    for task in tasks:
        # All cases have the same inputs, so their labels are stacked as the columns of one sample.
        samples = [experiment._draw_case_sample(case | task, experiment.design, device) for case in cases]
        sample = samples[0]._replace(
            y=torch.column_stack([sample.y for sample in samples]),
            y_val=torch.column_stack([sample.y_val for sample in samples]),
            y_test=torch.column_stack([sample.y_test for sample in samples]),
        )
        fits = fit_kernel_methods(sample, sigmas, experiment.mus, experiment.eta, experiment.update)
        rows = []
        for method, fit in fits.items():
            errors = (fit.predictions - sample.y_test).square().mean(0).tolist()
            for case, error, hyperparameters in zip(cases, errors, fit.choices, strict=True):
                rows.append({"method": method, **case, "error": error, **hyperparameters})
        results.append(rows)
    return results


def _train_simulated_networks(
    tasks: list[Row], device: torch.device, *, experiment: NetworkErrors
) -> list[list[Row]]:
    samples = [experiment._draw_case_sample(task) for task in tasks]
    data = Sample(*(torch.stack(tensors).to(device) for tensors in zip(*samples, strict=True)))
    keys = [(experiment.seed, "simulated", task["replication"]) for task in tasks]
    trainer, fingerprints = initialize_networks(experiment.hidden, keys, data.X, data.y, tasks[0]["mu"])
    networks = trainer.train_to_step(experiment.steps)
    errors = (networks(data.X_test) - data.y_test).square().mean(1).tolist()
    validation_errors = (networks(data.X_val) - data.y_val).square().mean(1).tolist()
    return [
        [{"error": error, "validation_error": validation_error, "fingerprint": fingerprint}]
        for error, validation_error, fingerprint in zip(errors, validation_errors, fingerprints, strict=True)
    ]
