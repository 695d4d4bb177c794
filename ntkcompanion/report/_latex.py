"""Formatting of a table as LaTeX."""

import re
from numbers import Integral, Real
from typing import Any

import pandas as pd
from IPython.core.latex_symbols import reverse_latex_symbol

from .._utils.markdown import replace_control_characters

# pandas escapes LaTeX's special characters. pdfLaTeX also rejects or misprints these outside math mode.
_MATH_SYMBOLS = {"<": "<", ">": ">", "|": "|", "−": "-", "≤": r"\leq", "≥": r"\geq", "≈": r"\approx"} | {
    letter: reverse_latex_symbol[letter] for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩℓ"
}
_EXPONENT_MARKER = "\x00"  # survives escaping, and `replace_control_characters` removes it from text
_TRANSLATION = str.maketrans(
    {symbol: rf"\ensuremath{{{command}}}" for symbol, command in _MATH_SYMBOLS.items()}
    | {"[": "{[}", "*": "{*}"}  # at the start of a row, each would be an argument of the preceding \\
)


def format_latex_table(frame: pd.DataFrame, digits: int) -> str:
    """Return `frame` as a booktabs `tabular`, with text escaped and floats to `digits` significant digits."""
    alignment = "".join("r" if pd.api.types.is_numeric_dtype(dtype) else "l" for dtype in frame.dtypes)
    cells = frame.astype(object).where(frame.notna(), "").map(_format_cell, digits=digits)
    cells.columns = [replace_control_characters(str(label)) for label in frame.columns]
    text = cells.to_latex(index=False, escape=True, column_format=alignment).translate(_TRANSLATION)
    return re.sub(rf"{_EXPONENT_MARKER}(\S+)", r"\\ensuremath{\\times 10^{\1}}", text)


def _format_cell(cell: Any, digits: int) -> str:
    if not isinstance(cell, Real):
        return replace_control_characters(str(cell))
    if isinstance(cell, Integral):
        text = str(cell)
    elif 10**digits <= abs(float(cell)) + 0.5 < 1e7:  # shorter without an exponent
        text = f"{cell:.0f}"
    else:
        mantissa, _, exponent = f"{cell:#.{digits}g}".partition("e")  # "#" keeps trailing zeros
        text = mantissa.removesuffix(".") + (f"{_EXPONENT_MARKER}{int(exponent)}" if exponent else "")
    return text.replace("-", "−")
