"""The registry of paper-scale experiments, by table name, and the functions that record them."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from .._utils.devices import get_device_name
from .._utils.provenance import get_provenance
from .._utils.validation import require_choice
from ..datasets.images import is_subset_available
from . import (
    implicit_width,
    late_errors,
    least_width,
    linearized_width,
    mnist,
    penalized_networks,
    rates,
    simulated,
    stopped_networks,
)
from ._experiment import Experiment
from .records import RESULTS_DIRECTORY, Record, save_record

_TUNING = mnist.NetworkFits(mus=sorted([*mnist.NETWORK_MUS, 300.0, 400.0]))
_CURVES = mnist.NetworkFits(sigmas=[1.0], mus=[0.0, 200.0], replications=10, steps=50_000, curves=True)
_RANDOM_SUBSETS = ("mnist_0_1_random", "fashion_mnist_0_1_random", "cifar_10_0_1")
_RANDOM_CURVES = implicit_width.WidthCurves(datasets=_RANDOM_SUBSETS, labels=(0.0, 1.0), replications=3)
TABLES: dict[str, Experiment] = {
    "simulated_kernels": simulated.KernelErrors(),
    "simulated_networks": simulated.NetworkErrors(),
    "simulated_search": simulated.NetworkErrors(
        sigmas=[0.1, 0.5], replications=5, search="exhaustive", every_fit=True
    ),
    "mnist_kernels": mnist.KernelErrors(),
    "mnist_kernels_raw_pixels": mnist.KernelErrors(raw_pixels=True, replications=20),
    "mnist_kernels_unit_norm": mnist.KernelErrors(unit_norm=True, replications=20),
    "mnist_tuning": _TUNING,
    "mnist_tuning_raw_pixels": replace(_TUNING, raw_pixels=True),
    "mnist_networks": mnist.NetworkErrors(),
    "mnist_networks_raw_pixels": mnist.NetworkErrors(raw_pixels=True, replications=40),
    "mnist_curves": replace(_CURVES, replications=20),
    "mnist_curves_raw_pixels": replace(_CURVES, raw_pixels=True),
    "mnist_curves_unit_norm": replace(_CURVES, unit_norm=True, replications=5),
    "mnist_curves_batch_8": replace(_CURVES, mus=[0.0], batch_size=8),
    "mnist_curves_batch_256": replace(_CURVES, mus=[0.0], batch_size=256),
    "implicit_width": implicit_width.WidthCurves(),
    "implicit_width_fan_in": implicit_width.WidthCurves(start="fan_in", labels=(0.0, 1.0), replications=3),
    "implicit_width_random": replace(_RANDOM_CURVES, step=0.25),
    "implicit_width_random_fan_in": replace(_RANDOM_CURVES, start="fan_in"),
    "linearized_width": linearized_width.LinearizedWidthCurves(
        datasets=_RANDOM_SUBSETS, widths=[500, 4000], replications=3, labels=(0.0, 1.0), tolerance=1e-3
    ),
    "late_series": late_errors.LateErrors(
        sizes=[100, 300, 1000, 3000, 10_000, 30_000, 100_000],
        targets=["series"],
        methods=["ridge", "paper's μ"],
        replications=8,
        seed=200,
    ),
    "late_circle": late_errors.LateErrors(
        sizes=[150, 500, 1500, 5000], replications=20, reduced_replications=6, seed=200
    ),
    "late_sphere": late_errors.LateErrors(
        dimensions=[3],
        sizes=[900, 3000, 9000, 30_000],
        targets=["mode"],
        reduced_c=0.35,
        replications=16,
        reduced_replications=6,
        seed=200,
    ),
    "least_width": least_width.LeastWidths(),
    "large_designs": rates.LargeDesigns(),
    "penalized_networks": penalized_networks.PenalizedNetworks(),
    "stopped_networks": stopped_networks.StoppedNetworks(),
    "stopped_networks_width_test": stopped_networks.StoppedNetworks(
        sizes=[100_000], widths=[64, 1024], methods=["τ = 1"], replications=24, seed=1
    ),
}


def find_missing_datasets(name: str) -> list[str]:
    """Return the image subsets that the table `name` needs, and that the user has not built."""
    datasets = getattr(TABLES.get(name), "datasets", ())
    return [dataset for dataset in datasets if not is_subset_available(dataset)]


def record_table(
    name: str, device: str, output_directory: Path = RESULTS_DIRECTORY, replications: int | None = None
) -> None:
    """Run the experiment `TABLES[name]` and save its table. `replications` overrides the default count."""
    require_choice("table", name, TABLES)
    experiment = replace(TABLES[name], replications=replications) if replications else TABLES[name]
    compute_and_save_record(
        name, lambda: experiment.run(device), experiment.get_parameters(), device, output_directory
    )


def compute_and_save_record(
    name: str,
    compute: Callable[[], pd.DataFrame],
    parameters: dict[str, Any],
    device: str,
    output_directory: Path,
) -> None:
    """Call `compute`, and save its rows as the table `name` with `parameters` and provenance metadata."""
    metadata, start_time = get_provenance(), time.perf_counter()
    rows = compute()
    metadata["device"] = get_device_name(device)
    metadata["seconds"] = round(time.perf_counter() - start_time, 1)
    metadata["fingerprint"] = float(rows.fingerprint.iloc[0]) if "fingerprint" in rows else None
    save_record(name, Record(rows, parameters, metadata), output_directory)
