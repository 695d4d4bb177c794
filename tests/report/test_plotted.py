import numpy as np
import pytest
from matplotlib.figure import Figure

from ntkcompanion.report import plot_surface
from ntkcompanion.report.plotted import extract_series, summarize_figure

PLOT_FUNCTIONS = {
    "line": lambda ax, y: ax.plot([1, 2, 3], y),
    "log": lambda ax, y: ax.semilogy([1, 2, 3], y * [1e-6, 1, 1e6]),
    "band": lambda ax, y: ax.fill_between([1, 2, 3], 0, y),
    "scatter": lambda ax, y: ax.scatter([1, 2, 3], y),
    "bars": lambda ax, y: ax.bar([1, 2, 3], y),
    "error bars": lambda ax, y: ax.errorbar([1, 2, 3], [0, 0, 0], y),
    "image": lambda ax, y: ax.imshow([y]),
    "mesh": lambda ax, y: ax.pcolormesh([y]),
    "surface": lambda ax, y: plot_surface(ax, *np.meshgrid([1, 2, 3], [1, 2]), np.array([y, y])),
}


@pytest.mark.parametrize("name", PLOT_FUNCTIONS)
def test_summarize_figure_detects_data_changes_but_not_rounding_error(name):
    def summarize_data(*y):
        figure = Figure()
        PLOT_FUNCTIONS[name](figure.add_subplot(projection="3d" if name == "surface" else None), np.array(y))
        return summarize_figure(figure)

    assert summarize_data(1, 2, 4) == summarize_data(1 + 1e-14, 2, 4)
    assert summarize_data(1, 2, 4) not in (summarize_data(1.1, 2, 4), summarize_data(4, 2, 1))


def test_extract_series_returns_surface_heights():
    x, y = np.meshgrid([1, 2], [3, 4])
    figure = Figure()
    plot_surface(figure.add_subplot(projection="3d"), x, y, x * y)
    (series,) = extract_series(figure)
    assert series.points.tolist() == [[1, 3, 3], [2, 3, 6], [1, 4, 4], [2, 4, 8]]
