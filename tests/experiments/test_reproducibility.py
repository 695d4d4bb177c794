"""Random streams and results are determined by the seeds, on any device."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from ntkcompanion.experiments import mnist, simulated
from ntkcompanion.seeding import generator


def test_generator_depends_on_every_key_component():
    keys = [(0, "a", 1), (1, "a", 1), (0, "b", 1), (0, "a", 2), (0, "a"), (0, "a", 0)]
    assert len({generator(*key).random() for key in keys + keys}) == len(keys)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("experiment_class", "options", "column"),
    [
        (simulated.KernelErrors, {}, "error"),
        (mnist.KernelErrors, {"n": 600}, "error"),
        (simulated.NetworkErrors, {"mus": [0.5], "sigmas": [0.1, 0.5], "steps": 3}, "fingerprint"),
        (mnist.NetworkFits, {"mus": [0, 50], "sigmas": [1.0], "steps": 3}, "fingerprint"),
    ],
)
def test_run_on_cuda_matches_cpu(experiment_class, options, column):
    tables = [
        pd.DataFrame(experiment_class(replications=2, **options).run(device)[column])
        for device in ("cuda", "cpu")
    ]
    assert_frame_equal(*tables, rtol=1e-7)
