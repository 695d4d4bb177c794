"""Detection of the frontend: a terminal, an interactive notebook, or a notebook that a program executes."""

import sys
from typing import Any


def is_in_kernel() -> bool:
    """Return whether this process is a Jupyter kernel, and so can display rich output."""
    return hasattr(_get_shell(), "kernel")


def is_in_live_notebook() -> bool:
    """Return whether the current cell runs interactively. papermill and nbval set `allow_stdin` to false."""
    return is_in_kernel() and bool(_get_shell().get_parent()["content"].get("allow_stdin"))


def _get_shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
