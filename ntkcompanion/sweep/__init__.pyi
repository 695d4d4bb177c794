from ._run import make_grid
from ._user_sweep import run_sweep

__all__ = ["make_grid", "run_sweep"]
