"""Extraction and summary of a figure's data, so that an incorrect plot changes a notebook's text output."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import Collection, PathCollection, QuadMesh
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from mpl_toolkits.mplot3d.art3d import Line3D
from mpl_toolkits.mplot3d.axes3d import Axes3D

from .text import APPROXIMATE_MARKER, ZERO_TOLERANCE

_surface_points: WeakKeyDictionary[Artist, np.ndarray] = WeakKeyDictionary()


class Series(NamedTuple):
    """The data of one artist. `points` is (k, 2) or (k, 3), with the dependent variable last."""

    panel: int
    axes: Axes
    label: str
    points: np.ndarray
    approximate: bool


def plot_surface(ax: Axes3D, x: np.ndarray, y: np.ndarray, z: np.ndarray, **style: Any) -> None:
    """Call `ax.plot_surface`, and retain `x`, `y` and `z` for the summary and the CSV file of `show`.

    matplotlib has no public accessor for the heights of a surface.

    Parameters
    ----------
    ax : mpl_toolkits.mplot3d.axes3d.Axes3D
        The axes to draw on.
    x, y : ndarray of shape (p, q)
        The coordinates of a grid with p rows and q columns, as from `numpy.meshgrid`.
    z : ndarray of shape (p, q)
        The heights.
    **style
        Passed to `ax.plot_surface`.

    Examples
    --------
    >>> import numpy as np
    >>> from ntkcompanion.report import panels, plot_surface, show
    >>> figure, ax = panels(subplot_kw={"projection": "3d"})
    >>> x, y = np.meshgrid([0, 1], [0, 1])
    >>> plot_surface(ax, x, y, x + y, label="plane")
    >>> show(figure, "plane", "A plane.")
    panel 1: ...
      plane: 4 points, x 0.5, y 1, sd 0.707, trend 0.5, fan 0
    ...
    """
    surface = ax.plot_surface(x, y, z, **style)
    _surface_points[surface] = np.column_stack([x.ravel(), y.ravel(), z.ravel()])


def extract_series(figure: Figure) -> Iterator[Series]:
    """Yield every line, band, scatter, bar, image and surface in `figure`, excluding colorbars."""
    panels = [ax for ax in figure.axes if ax.get_label() != "<colorbar>"]
    for panel, ax in enumerate(panels, 1):
        for index, artist in enumerate([*ax.lines, *ax.collections, *ax.images, *ax.patches], 1):
            points: np.ndarray = np.ma.filled(np.ma.asarray(_extract_points(artist), dtype=float), np.nan)
            label = str(artist.get_label() or "").lstrip("_")
            if not label or label.startswith(("child", "nolegend")):
                label = f"series {index}"
            yield Series(
                panel, ax, label, points[np.isfinite(points).all(1)], artist.get_gid() == APPROXIMATE_MARKER
            )


def summarize_figure(figure: Figure) -> str:
    """Return a heading for each axes of `figure`, followed by the moments of each of its series."""
    lines = []
    for series in extract_series(figure):
        heading = f"panel {series.panel}: {series.axes.get_ylabel()} against {series.axes.get_xlabel()}"
        if heading not in lines:
            lines.append(heading)
        if len(series.points):
            lines.append(f"  {series.label}: {format_moments(series)}")
    return "\n".join(lines)


def format_moments(series: Series) -> str:
    """Format the point count and the moments of `series`, in log₁₀ units on a logarithmic axis.

    The moments are the means of x and y, the standard deviation of y, and the covariances of standardized x
    with y ("trend") and with the absolute deviation of y ("fan").
    """
    is_2d = series.points.shape[1] == 2
    x = _apply_axis_scale(series.points[:, 0], series.axes.get_xscale())
    y = _apply_axis_scale(series.points[:, -1], series.axes.get_yscale() if is_2d else "linear")
    x_standardized = (x - x.mean()) / (x.std() + 1e-6 * np.abs(x).max() + ZERO_TOLERANCE)
    y_centered = y - y.mean()
    trend, fan = np.mean(x_standardized * y_centered), np.mean(x_standardized * abs(y_centered))
    moments = {"y": y.mean(), "sd": y.std(), "trend": trend, "fan": fan}
    marker = APPROXIMATE_MARKER if series.approximate else ""
    y_text = ", ".join(f"{name} {marker}{_format_rounded(value, y)}" for name, value in moments.items())
    return f"{len(x)} points, x {_format_rounded(x.mean(), x)}, {y_text}"


def _extract_points(artist: Any) -> Any:
    if isinstance(artist, Line3D):
        return np.column_stack(artist.get_data_3d())
    if isinstance(artist, Line2D):
        return artist.get_xydata()
    if artist in _surface_points:
        return _surface_points[artist]
    if isinstance(artist, AxesImage | QuadMesh):
        values: Any = artist.get_array()
        rows, columns = np.indices(values.shape)[:2]
        return np.ma.column_stack([columns.ravel(), rows.ravel(), values.ravel()])
    if isinstance(artist, PathCollection):
        return artist.get_offsets()
    if isinstance(artist, Collection):
        return np.concatenate([np.empty((0, 2)), *(path.vertices for path in artist.get_paths())])
    return artist.get_patch_transform().transform(artist.get_path().vertices)


def _apply_axis_scale(values: np.ndarray, scale: str) -> np.ndarray:
    return np.log10(np.maximum(values, ZERO_TOLERANCE)) if scale == "log" else values


def _format_rounded(value: float, reference: np.ndarray) -> str:
    """Format `value` to the fourth significant digit of max |`reference`|. Rounding twice stabilizes ties."""
    magnitude = float(f"{max(np.abs(reference).max(), 1e4 * ZERO_TOLERANCE):.6g}")
    decimals = 3 - int(np.floor(np.log10(magnitude)))
    return f"{round(round(float(value), decimals + 4), decimals) + 0.0:g}"
