"""The reader for tabular data. docs/your_data.md specifies its rules.

`_files` and `_workbooks` open each format, `_layout` locates the header and the data rows, `_parser` infers
each column's type and parses it with `_columns` or `_dates`, `_summaries` detects summary rows, `_roles`
selects the input columns, and `_read` calls them in order. `_encoding` is fitted to the training rows.
"""

from ._encoding import input_coder
from ._read import read_table
from ._table import Table

__all__ = ["Table", "input_coder", "read_table"]
