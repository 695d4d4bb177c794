"""A reproducible companion to Hu et al. (2021) and Gao et al. (2022).

`__init__.pyi` lists the public names. They load on first use, so importing the package does not import torch.
"""

import lazy_loader

from ._migrations import register_removed_modules

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_removed_modules()
