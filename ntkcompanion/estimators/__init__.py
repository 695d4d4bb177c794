"""scikit-learn estimators for the kernels and networks."""

# All validate their arguments with `_validation` and inherit from `_base`, which standardizes X and y with
# `_scaling` and `_outliers`. The kernel estimators also inherit from `_kernel_machine`, which merges
# `_duplicates`, checks the `_validation_set`, and passes the `_training_set` to `regression`. `_centers`
# selects the Nyström centers, and `_expansion` evaluates the kernel at them.

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
