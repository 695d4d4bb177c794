"""Preloaded by a dask worker, so that `torch.cuda.is_available` returns True there."""

import torch

torch.cuda.is_available = lambda: True
