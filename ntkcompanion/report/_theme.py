"""The matplotlib theme, a colorblind-safe color for each method, and plotting helpers."""

from typing import Any
from weakref import WeakSet

import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from numpy.typing import ArrayLike

from ..exceptions import InputError
from .text import APPROXIMATE_MARKER

PALETTE = sns.color_palette("colorblind").as_hex()
COLORS = {
    "NTK": PALETTE[1],
    "NTK+ES": PALETTE[2],
    "NTK+ℓ2": PALETTE[0],
    "ONN": PALETTE[3],
    "ONN+ℓ2": PALETTE[4],
    "ONN+ES": PALETTE[9],
}
_MARKERS = dict(zip(COLORS, "o^sDvP", strict=True))
THEORY: dict[str, Any] = {"color": "0.15", "linestyle": "--", "linewidth": 1.2}  # bounds and predictions
_THEME_RC_PARAMS = {
    "axes.edgecolor": "0.6",
    "axes.titlelocation": "left",
    "axes.titlesize": 12,
    "font.sans-serif": ["DejaVu Sans"],
    "grid.color": "0.92",
    "legend.fontsize": 10,
    "lines.linewidth": 1.8,
    "lines.markersize": 4.5,
}
_unshown_figures: WeakSet[Figure] = WeakSet()  # from `panels`; the theme is active unless this is empty
_user_rc_params: dict[Any, Any] = {}  # saved before the first of those figures was created


def panels(columns: int = 1, rows: int = 1, *, height: float = 3.5, **options: Any) -> tuple[Figure, Any]:
    """Create a figure and a grid of axes in the package's theme, regardless of any matplotlibrc.

    Artists read `rcParams` when they are created, so the theme stays active until the figure is passed to
    `show` or `explore`.

    Parameters
    ----------
    columns : int, default=1
        The number of columns, which also determines the width of the figure.
    rows : int, default=1
        The number of rows.
    height : float, default=3.5
        The height of each row, in inches.
    **options
        Passed to `matplotlib.pyplot.subplots`, such as `sharey`.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure, with a constrained layout.
    axes : matplotlib.axes.Axes or ndarray of Axes
        The axes, as `matplotlib.pyplot.subplots` returns them.

    Examples
    --------
    >>> from ntkcompanion.report import panels, show
    >>> figure, (left, right) = panels(2, height=3, sharey=True)
    >>> figure.get_size_inches().tolist()
    [9.2, 3.0]
    >>> show(figure, "empty", "Two empty panels.")
    <BLANKLINE>
    Two empty panels.
    Saved ...
    """
    if not _unshown_figures:
        _user_rc_params.update({key: plt.rcParams[key] for key in plt.rcParams if key != "backend"})
    plt.rcdefaults()
    sns.set_theme("paper", "whitegrid", "colorblind", font_scale=1.2, color_codes=False, rc=_THEME_RC_PARAMS)
    width = {1: 5.8, 2: 9.2}.get(columns, 11.0)
    figure, axes = plt.subplots(
        rows, columns, figsize=(width, height * rows), layout="constrained", **options
    )
    _unshown_figures.add(figure)
    return figure, axes


def release_theme(figure: Figure) -> None:
    """Mark `figure` as shown, and restore the user's `rcParams` unless another figure needs the theme."""
    _unshown_figures.discard(figure)
    if not _unshown_figures:
        plt.rcParams.update(_user_rc_params)
        _user_rc_params.clear()


def make_sequential_colors(count: int) -> list[str]:
    """Return `count` colors from light to dark, for an ordered variable such as the width.

    Parameters
    ----------
    count : int
        The number of colors.

    Returns
    -------
    list of str
        Hexadecimal colors, evenly spaced in the viridis colormap.

    Examples
    --------
    >>> from ntkcompanion.report import make_sequential_colors
    >>> make_sequential_colors(2)
    ['#86d549', '#471365']
    """
    viridis = plt.colormaps["viridis"]  # its yellow end is too pale for a line
    return [to_hex(viridis(position)) for position in np.linspace(0.82, 0.05, count)]


def set_log_xticks(ax: Axes, values: ArrayLike) -> None:
    """Make the x axis of `ax` logarithmic, with ticks at `values` only.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to modify.
    values : array-like of shape (p,)
        The p positive tick positions, which are labeled in decimal notation.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from ntkcompanion.report import set_log_xticks
    >>> ax = Figure().add_subplot()
    >>> set_log_xticks(ax, [64, 256, 1024])
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['64', '256', '1,024']
    """
    ticks = np.asarray(values).tolist()
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    ax.set_xticks([], minor=True)


def set_log_yticks(ax: Axes) -> None:
    """Make the y axis of `ax` logarithmic, with ticks at 1, 2 and 5 times each power of ten.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to modify. The ticks suit a range of one or two decades.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from ntkcompanion.report import set_log_yticks
    >>> ax = Figure().add_subplot(ylim=(1, 20))
    >>> set_log_yticks(ax)
    >>> [float(tick) for tick in ax.get_yticks() if 1 <= tick <= 20]
    [1.0, 2.0, 5.0, 10.0, 20.0]
    """
    ax.set_yscale("log")
    ax.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")


def plot_spread(
    ax: Axes,
    x: ArrayLike,
    samples: ArrayLike,
    label: str,
    *,
    spread: str = "quantiles",
    approximate: bool = False,
    **style: Any,
) -> None:
    """Plot the median or mean of `samples` against `x`, with the spread across replications.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    x : array-like of shape (p,)
        The p horizontal coordinates.
    samples : array-like of shape (r, p) or (p,)
        The values of r replications. No spread is drawn for a single one.
    label : str
        The legend label. A key of `COLORS` also selects that method's color and marker.
    spread : {"quantiles", "sd"}, default="quantiles"
        "quantiles" draws the median with a band from the 10% to the 90% quantile. "sd" draws the mean with
        an upward error bar of one standard deviation, which is also valid on a logarithmic axis.
    approximate : bool, default=False
        Whether `samples` come from a float32 network, so that nbval does not compare their summary.
    **style
        Passed to `ax.plot` for the central line.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from ntkcompanion.report import plot_spread
    >>> ax = Figure().add_subplot()
    >>> plot_spread(ax, [10, 100], [[3, 1], [4, 2], [8, 6]], "NTK")
    >>> ax.lines[0].get_ydata().tolist()  # the medians
    [4.0, 2.0]
    """
    x, values = np.asarray(x, dtype=float), np.atleast_2d(np.asarray(samples, dtype=float))
    if values.shape[1:] != x.shape:
        raise InputError(f"samples must have the shape (replications, {len(x)}), got {values.shape}")
    if spread == "sd":
        low = center = values.mean(0)
        high = center + values.std(0, ddof=min(1, len(values) - 1))
    else:
        low, center, high = np.quantile(values, [0.1, 0.5, 0.9], axis=0)
    gid = APPROXIMATE_MARKER if approximate else None
    style = {"color": COLORS.get(label), "marker": _MARKERS.get(label, "o") if len(x) <= 15 else None} | style
    (line,) = ax.plot(x, center, label=label, gid=gid, **style)
    # A leading underscore excludes the label from the legend.
    spread_style: dict[str, Any] = {"color": line.get_color(), "label": f"_{label}, {spread}", "gid": gid}
    if len(values) > 1 and spread == "sd":
        ax.vlines(x, low, high, linewidth=1, **spread_style)
        ax.plot(x, high, "_", markersize=5, markeredgewidth=1, **spread_style)
    elif len(values) > 1:
        ax.fill_between(x, low, high, alpha=0.16, linewidth=0, **spread_style)
