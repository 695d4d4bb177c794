import gc

import matplotlib as mpl
import matplotlib.pyplot as plt
import pytest
from matplotlib.figure import Figure

from ntkcompanion.report import panels, plot_spread, show


def render_png(monkeypatch):
    outputs = []
    monkeypatch.setattr("ntkcompanion.report._figures.display_bundle", lambda data, **_: outputs.append(data))
    figure, ax = panels()
    ax.plot([1, 2], [3, 4])
    ax.set_xlabel("noise level σ")
    show(figure, "", "A caption.")
    return outputs[0]["image/png"]


def test_panels_ignores_user_rc_params(monkeypatch):
    expected = render_png(monkeypatch)
    with mpl.rc_context({"text.usetex": True, "savefig.bbox": "tight", "lines.linestyle": ":"}):
        assert render_png(monkeypatch) == expected


def test_show_restores_user_rc_params_after_last_figure():
    plt.close("all")  # unshown figures from other tests
    gc.collect()
    with mpl.rc_context({"lines.linewidth": 7.0}):
        mpl.rcParams["backend"]  # resolved on first use
        expected = dict(mpl.rcParams)
        first, second = panels()[0], panels()[0]
        show(first, "first", "")
        assert mpl.rcParams["lines.linewidth"] == 1.8
        show(second, "second", "")
        assert dict(mpl.rcParams) == expected
    assert mpl.colors.to_rgb("r") == (1, 0, 0)


def test_plot_spread_rejects_transposed_samples():
    with pytest.raises(ValueError, match=r"\(replications, 3\), got \(3, 2\)"):
        plot_spread(Figure().add_subplot(), [1, 2, 3], [[1, 2], [3, 4], [5, 6]], "NTK")
