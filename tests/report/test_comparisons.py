import math

import pandas as pd
import pytest
from matplotlib.figure import Figure

from ntkcompanion.report import mean_interval
from ntkcompanion.report.comparisons import compute_sigma_increments, plot_methods, worst_setting
from ntkcompanion.report.plotted import extract_series

INDEX = pd.MultiIndex.from_product([[0.5, 0.1], range(3)], names=["sigma", "replication"])


def test_worst_setting_returns_minimum_over_settings_and_columns():
    margins = pd.Series([5, 6, 7, -2, -2.1, -1.9], INDEX)
    assert worst_setting(margins) == mean_interval([-2, -2.1, -1.9])
    assert worst_setting(pd.DataFrame({"high": margins + 10, "low": margins})) == worst_setting(margins)


@pytest.mark.parametrize(
    "values", [[5, 6, 7, *[math.nan] * 3], [*[math.nan] * 3, 5, 6, 7], [5, 6, 7, 5, 6, math.nan]]
)
def test_worst_setting_has_infinite_lower_limit_with_missing_values(values):
    assert worst_setting(pd.Series(values, INDEX)).low == -math.inf


def test_worst_setting_keeps_upper_limit_with_missing_setting():
    assert worst_setting(pd.Series([*[math.nan] * 3, -5, -6, -7], INDEX)).high < 0


def test_compute_sigma_increments_sorts_by_sigma():
    increments = compute_sigma_increments(pd.Series([5, 6, 9, 1, 1, 1], INDEX))
    assert increments.to_dict() == {(0.5, 0): 4, (0.5, 1): 5, (0.5, 2): 8}


@pytest.mark.parametrize("live", [False, True])
def test_plot_methods_draws_medians_and_marks_live_networks_approximate(live):
    errors = zip(range(3), [1.0, 2.0, 9.0], strict=True)
    rows = pd.DataFrame(
        {"method": method, "sigma": 0.5, "replication": index, "error": error}
        for index, error in errors
        for method in ("NTK", "ONN")
    )
    figure = Figure()
    plot_methods(figure.add_subplot(), rows, live=live)
    lines = {series.label: (series.points.tolist(), series.approximate) for series in extract_series(figure)}
    assert (lines["NTK"], lines["ONN"]) == (([[0.5, 2.0]], False), ([[0.5, 2.0]], live))
