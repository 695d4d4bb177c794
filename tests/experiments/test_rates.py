import math

import pytest
import torch

from ntkcompanion import InputError
from ntkcompanion.datasets import sphere
from ntkcompanion.experiments import LargeDesigns
from ntkcompanion.experiments.rates import compute_descent_filters, select_farthest_points
from ntkcompanion.risk import Risk
from ntkcompanion.seeding import generator


@pytest.mark.parametrize(("d", "center_count"), [(2, 150), (3, 350)])
def test_nystrom_errors_match_exact_gram_matrix(d, center_count):
    n = 500
    rows = LargeDesigns(dimensions=[d], sizes=[n], centre_counts=[center_count], replications=1).run()
    risk = Risk(sphere(generator(0, "large design", d, n, 0), n, d))
    mus = {"theorem's μ": 0.3 * n ** ((d - 1) / (2 * d - 1)), "μ = 1": 1.0}
    filters = {name: risk.spectrum.compute_ridge_filter(mu) for name, mu in mus.items()}
    filters |= compute_descent_filters(risk.spectrum, 0.5)
    assert rows.method.tolist() == list(filters)
    for row, filter_factors in zip(rows.itertuples(), filters.values(), strict=True):
        assert row.variance == pytest.approx(0.25 * risk.compute_variance(filter_factors).item(), rel=0.01)
        assert row.bias + row.variance == pytest.approx(
            risk.compute_worst_case_risk(filter_factors, 0.5).item(), rel=0.01
        )


def test_small_center_count_reduces_variance():
    rows = LargeDesigns(dimensions=[3], sizes=[2000], centre_counts=[32, 256], replications=1).run()
    variance_32, variance_256 = rows[rows.method == "μ = 1"].variance
    assert variance_32 < 0.8 * variance_256


def test_select_farthest_points_is_equispaced_modulo_sign():
    centers = select_farthest_points(sphere(generator(0), 4000, 2), 16)
    angles = (torch.atan2(centers[:, 1], centers[:, 0]) % math.pi).sort().values
    assert angles.diff().tolist() == pytest.approx([math.pi / 16] * 15, rel=0.05)


def test_large_designs_rejects_zero_sigma():
    with pytest.raises(InputError, match="sigma"):
        LargeDesigns(sigma=0.0).run()
