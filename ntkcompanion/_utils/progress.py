"""Progress bars for terminals and interactive notebooks. They are never saved in a notebook's outputs."""

import sys
from typing import Any

from tqdm import tqdm

from .frontend import is_in_kernel, is_in_live_notebook


def make_progress_bar(label: str, total: int, count: int, *, unit: str, show_in_batch_mode: bool) -> tqdm:
    """Return a progress bar that starts at `count` of `total` units.

    Under papermill or nbval it writes to the terminal, and is disabled unless `show_in_batch_mode` is true.
    """
    options = {"desc": label, "total": total, "initial": count, "leave": False, "smoothing": 0, "unit": unit}
    if not is_in_kernel():
        return tqdm(**options, disable=None, delay=1)
    if is_in_live_notebook():
        return tqdm(**options, file=_NotebookStream(), delay=1, ncols=100)
    return tqdm(**options, file=sys.__stderr__, disable=None if show_in_batch_mode else True, position=2)


class _NotebookStream:
    """A text stream that shows its last line in one notebook output, which is empty once the bar closes."""

    encoding = "utf-8"
    display_handle: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        self.display_handle = self.display_handle or display({"text/plain": ""}, raw=True, display_id=True)
        if text:
            self.display_handle.update({"text/plain": text.strip()}, raw=True)

    def flush(self) -> None:
        """Do nothing: `write` is unbuffered."""
