import math

import numpy as np
import pytest
from scipy import stats

from ntkcompanion.report import mean_interval, median_interval, slope_interval


def test_mean_interval_matches_scipy():
    sample = np.random.default_rng(0).normal(size=7)
    assert mean_interval(sample)[1:] == pytest.approx(stats.ttest_1samp(sample, 0).confidence_interval())


def test_median_and_slope_intervals_have_nominal_coverage():
    rng, x = np.random.default_rng(0), np.array([10, 30, 100])
    medians = [median_interval(rng.standard_cauchy(100)) for _ in range(400)]
    slopes = [slope_interval(x, x**-0.7 * rng.lognormal(size=(5, 3))) for _ in range(400)]
    for intervals, true_value in ((medians, 0), (slopes, -0.7)):
        assert 0.92 < np.mean([low <= true_value <= high for _, low, high in intervals]) < 0.99


@pytest.mark.parametrize("compute_interval", [mean_interval, median_interval])
def test_interval_limits_are_infinite_with_missing_values(compute_interval):
    _, low, high = compute_interval([math.nan] * 30 + [2] * 70)
    assert (low, high) == (-math.inf, math.inf)
