"""Formatting of numbers and tables to a precision that is reproducible across machines."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any, SupportsFloat

import pandas as pd

from .._utils.markdown import format_markdown_table
from ._intervals import Interval
from ._outputs import display_bundle

ZERO_TOLERANCE = 1e-10  # smaller magnitudes are rounding error, which differs between machines
APPROXIMATE_MARKER = "≈"  # prefixes results of float32 RMSprop, the only numbers that nbval ignores


def round_to_nine_digits(value: SupportsFloat) -> float:
    """Round `value` to nine significant digits, so that rounding error cannot break a tie, as at 0.125."""
    return float(f"{float(value):.9g}")


def number(value: Interval | SupportsFloat, digits: int = 3, *, approximate: bool = False) -> str:
    """Format `value` so that rounding error does not change the text.

    Parameters
    ----------
    value : int, float or Interval
        An integer is formatted exactly, NaN as "–", and a float of magnitude below 1e-10 as "< 1e-10".
    digits : int, default=3
        The number of significant digits. A float from 10**digits to 1e7 gets one more, and no exponent.
    approximate : bool, default=False
        Whether `value` comes from a float32 network. If so, it is prefixed with "≈", and nbval ignores it.

    Returns
    -------
    str
        The formatted value. An `Interval` with informative limits has the form "value [low, high]".

    Examples
    --------
    >>> from ntkcompanion.report import Interval, number
    >>> number(2 / 3), number(12345.6), number(3e-16), number(0.1234, approximate=True)
    ('0.667', '12,350', '< 1e-10', '≈0.123')
    >>> number(Interval(0.514, 0.486, 0.542), digits=2)
    '0.51 [0.49, 0.54]'
    """
    if isinstance(value, Interval):
        estimate, low, high = (number(part, digits, approximate=approximate) for part in value)
        has_limits = math.isfinite(value.low) and max(abs(value.low), abs(value.high)) >= ZERO_TOLERANCE
        return f"{estimate} [{low}, {high}]" if has_limits else estimate
    if isinstance(value, Integral) and not approximate:
        return f"{value:,}"
    value = round_to_nine_digits(value)
    if math.isnan(value):
        return "–"
    if approximate:
        return f"{APPROXIMATE_MARKER}{float(f'{value:.{digits}g}'):g}"
    if abs(value) < ZERO_TOLERANCE:
        return f"< {ZERO_TOLERANCE:g}"
    if 10**digits <= abs(value) < 1e7:
        return f"{float(f'{value:.{digits + 1}g}'):,.0f}"
    return f"{value:.{digits}g}"


def table(data: Any, *, digits: int = 3, approximate: Iterable[str] = ()) -> None:
    """Display `data` as a Markdown table, with each numeric cell formatted by `number`.

    Parameters
    ----------
    data : pandas.DataFrame or any input of its constructor
        The table. Its index is displayed only if it has a name.
    digits : int, default=3
        The number of significant digits.
    approximate : iterable of str, default=()
        The columns that come from float32 networks. In other columns, a float zero appears as "< 1e-10".

    Examples
    --------
    >>> from ntkcompanion.report import table
    >>> table({"n": [100, 1000], "error": [0.31416, 0.06789]}, digits=2)
    | n | error |
    | :-- | :-- |
    | 100 | 0.31 |
    | 1,000 | 0.068 |
    """
    frame = pd.DataFrame(data)
    frame = frame.reset_index() if any(frame.index.names) else frame
    approximate_columns = set(approximate)

    def format_cell(cell: Any, column: object) -> str:
        if isinstance(cell, str | bool):
            return str(cell)
        return number(cell, digits, approximate=column in approximate_columns)

    columns = [[format_cell(cell, name) for cell in column.tolist()] for name, column in frame.items()]
    show_markdown(format_markdown_table([str(name) for name in frame.columns], zip(*columns, strict=True)))


def show_markdown(text: str, **metadata: Any) -> None:
    """Display the Markdown `text`, and store `metadata` in the output for the command to read."""
    display_bundle({"text/markdown": text, "text/plain": text}, metadata=metadata)
