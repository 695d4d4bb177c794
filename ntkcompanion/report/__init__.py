"""Notebook output that nbval can compare: figures, tables, confidence intervals and claims.

Three constants give every figure the same style. `PALETTE` lists ten colorblind-safe colors, `COLORS` maps
each of Hu et al.'s methods to one of them, and `THEORY` has the `plot` arguments for a theoretical bound.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
