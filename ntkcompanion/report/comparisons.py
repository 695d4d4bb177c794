"""Plots and paired comparisons of methods, from a long-format table with one row per replication."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ._intervals import UNDEFINED_INTERVAL, Interval, mean_interval
from ._theme import COLORS, plot_spread


def plot_methods(
    ax: Axes, rows: pd.DataFrame, x: str = "sigma", y: str = "error", *, live: bool, spread: str = "quantiles"
) -> None:
    """Plot column `y` of `rows` against column `x` for each method, with `plot_spread`.

    `live` means that this run computed `rows`, so the float32 "ONN" methods are marked as approximate.
    """
    for method in COLORS:
        method_rows = rows[rows.method == method]
        if len(method_rows):
            samples = method_rows.pivot(index="replication", columns=x, values=y)
            approximate = live and method.startswith("ONN")
            plot_spread(ax, samples.columns, samples, method, spread=spread, approximate=approximate)


def pivot_by_method(rows: pd.DataFrame, value: str = "error") -> pd.DataFrame:
    """Pivot column `value` of `rows` to one column per method, paired by target, σ and replication."""
    index = [column for column in ("target", "sigma", "replication") if column in rows]
    return rows.pivot(index=index, columns="method", values=value)


def compute_sigma_increments(values: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    """Return the differences of `values` between consecutive σ, per replication, omitting the minimum σ."""
    sigma = values.index.get_level_values("sigma")
    other_levels = [level for level in values.index.names if level != "sigma"]
    return values.sort_index().groupby(other_levels).diff().loc[values.index[sigma > sigma.min()]]


def worst_setting(
    margins: pd.Series | pd.DataFrame, interval: Callable[[ArrayLike], Interval] = mean_interval
) -> Interval:
    """Return the minimum over settings of an average over replications, for a claim about every setting.

    The lower limit exceeds a threshold only if that of every setting does, and the upper limit is below it
    if that of any setting is. A setting with a missing value therefore prevents a claim's confirmation.

    Parameters
    ----------
    margins : pandas.Series or pandas.DataFrame
        Values indexed by "replication" and the settings, such as "sigma". Each column is a further setting.
    interval : callable, default=mean_interval
        Maps the replications of one setting to an `Interval`.

    Returns
    -------
    Interval
        The componentwise minimum of the settings' intervals.

    Examples
    --------
    >>> import pandas as pd
    >>> from ntkcompanion.report import number
    >>> from ntkcompanion.report.comparisons import worst_setting
    >>> margins = pd.DataFrame({"σ = 0.1": [1, 2, 3], "σ = 1": [7, 8, 9]}).rename_axis("replication")
    >>> number(worst_setting(margins))
    '2 [-0.484, 4.48]'
    """
    if margins.empty:
        return UNDEFINED_INTERVAL
    settings = [level for level in margins.index.names if level != "replication"]
    frame = pd.DataFrame(margins)
    groups = [group for _, group in frame.groupby(settings)] if settings else [frame]
    intervals = [interval(column) for group in groups for _, column in group.items()]
    return Interval(*np.min(intervals, axis=0).tolist())
