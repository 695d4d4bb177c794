"""Kernel regression as a spectral filter on the Gram matrix.

`Spectrum` holds the eigendecomposition that interpolation, ridge regression and early stopping all use.
The private modules extend it to sample weights, the Nyström approximation, model selection and error bars.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
