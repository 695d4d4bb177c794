"""The recorded large designs, against the exact spectrum and a recomputation."""

from dataclasses import replace

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from ntkcompanion.analysis.rates import GROWTH_THRESHOLD, RecordedRates
from ntkcompanion.even_design import EvenDesign
from ntkcompanion.experiments import LargeDesigns


@pytest.fixture(scope="module")
def recorded():
    return RecordedRates()


def test_record_matches_default_parameters_and_recomputation(recorded):
    assert LargeDesigns().get_parameters() == recorded.record.parameters
    actual = replace(
        LargeDesigns(), dimensions=[3], sizes=[3000], centre_counts=[1024], replications=[2]
    ).run()
    rows = recorded.record.rows.query("dimension == 3 and size == 3000 and centre_count == 1024")
    assert_frame_equal(actual, rows[rows.replication == 2].reset_index(drop=True), rtol=1e-6)
    assert recorded.get_errors(3, actual.method[0], 1024)[2, 1] == pytest.approx(
        actual.bias[0] + actual.variance[0]
    )


@pytest.mark.parametrize("d", [2, 3])
def test_large_random_design_errors_match_even_design(recorded, d):
    design, n = EvenDesign(d, 0.5), recorded.sizes[-1].item()
    time = design.compute_stopping_time(n)
    for method, shrinkage_factors in {
        "theorem's μ": design.compute_ridge_shrinkage(n, 0.3 * n ** ((d - 1) / (2 * d - 1))),
        "rule (4.2)": design.compute_descent_shrinkage(n, time),
        "(D.19) with its own time": design.compute_descent_shrinkage(n, (time / n) ** 2, "D.19"),
    }.items():
        np.testing.assert_allclose(
            recorded.get_errors(d, method)[:, -1],
            design.compute_worst_case_risk(n, shrinkage_factors),
            rtol=0.05,
        )
        np.testing.assert_allclose(
            recorded.get_errors(d, method, 1024), recorded.get_errors(d, method), rtol=0.01
        )


def test_growth_threshold_is_half_of_constant_penalty_exponent():
    design = EvenDesign(2, 0.5)
    ratio_1e7, ratio_1e8 = (
        design.compute_worst_case_risk(n, design.compute_ridge_shrinkage(n, 1.0))
        / design.compute_pinsker_bound(n).risk
        for n in (1e7, 1e8)
    )
    assert np.log10(ratio_1e8 / ratio_1e7) == pytest.approx(2 * GROWTH_THRESHOLD, abs=0.005)
