from ._claim import Claim
from ._explorer import Slider, explore
from ._figures import show
from ._intervals import Interval, mean_interval, median_interval, slope_interval
from ._outputs import save_table
from ._parameters import check_parameters, escape_markdown, import_function, require_count, require_positive
from ._theme import (
    COLORS,
    PALETTE,
    THEORY,
    make_sequential_colors,
    panels,
    plot_spread,
    set_log_xticks,
    set_log_yticks,
)
from ._verdicts import Claims
from .plotted import plot_surface
from .text import number, table

__all__ = [
    "COLORS",
    "PALETTE",
    "THEORY",
    "Claim",
    "Claims",
    "Interval",
    "Slider",
    "check_parameters",
    "escape_markdown",
    "explore",
    "import_function",
    "make_sequential_colors",
    "mean_interval",
    "median_interval",
    "number",
    "panels",
    "plot_spread",
    "plot_surface",
    "require_count",
    "require_positive",
    "save_table",
    "set_log_xticks",
    "set_log_yticks",
    "show",
    "slope_interval",
    "table",
]
