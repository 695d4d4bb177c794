"""Migrations for the estimators and networks that earlier releases pickled.

A pickle stores import paths and attribute dictionaries, so a change to either needs a migration:

- After moving or renaming a pickled class or function, map its old path to the new one in `MOVED_NAMES`. The
  old module is then registered in `sys.modules`, so no source file may reuse its name. If it still exists,
  exclude it from `REMOVED_MODULES`; it must provide the old name itself.
- After changing the attributes of a class, make it inherit from `Migratable`, and append a function to its
  entry in `STATE_UPGRADES`. Each function detects the old state by its keys, and ignores any other state.

tests/stored_estimators has the pickles of 0.1.0 and 0.3.0. Importing the package imports this module, so
NumPy and torch are imported only inside functions.
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pkgutil import resolve_name
from typing import Any, NamedTuple

State = dict[str, Any]

# Old path -> current path, both relative to the package.
MOVED_NAMES = {
    # 0.1.0
    "deep:deep_ntk": "kernels:deep_ntk",
    "estimators.implicit:_Scaling": "_migrations:_ColumnMoments",
    "estimators.kernel:NTKEarlyStopping": "estimators:NTKEarlyStopping",
    "estimators.kernel:NTKRidge": "estimators:NTKRidge",
    "implicit_kernel:implicit_ntk": "kernels:implicit_ntk",
    "networks.implicit:ImplicitNetwork": "networks:ImplicitNetwork",
    # 0.1.0 and 0.3.0
    "estimators.implicit:ImplicitRegressor": "estimators:ImplicitRegressor",
    "estimators.network:NetworkRegressor": "estimators:NetworkRegressor",
    # 0.3.0
    "estimators.classifier:NTKClassifier": "estimators:NTKClassifier",
    "estimators.early_stopping:NTKEarlyStopping": "estimators:NTKEarlyStopping",
    "estimators.expansion:Expansion": "estimators._expansion:KernelExpansion",
    "estimators.ridge:NTKRidge": "estimators:NTKRidge",
    "estimators.scaling:Scaling": "estimators._scaling:Scaling",
    "estimators.training_set:Rows": "estimators._training_set:WeightedRows",
    "kernels.deep:deep_ntk": "kernels:deep_ntk",
    "kernels.empirical.kernel:empirical_ntk": "kernels:empirical_ntk",
    "kernels.implicit:implicit_ntk": "kernels:implicit_ntk",
    "kernels.shallow:ntk": "kernels:ntk",
    "kernels.shallow:relu_covariance": "kernels:relu_covariance",
    "networks.implicit.model:ImplicitNetwork": "networks:ImplicitNetwork",
    "regression.posterior:Posterior": "regression._posterior:Posterior",
}
# Python imports a module's parent first, so the removed package `kernels.empirical` is registered too.
_OLD_MODULES = {path.partition(":")[0] for path in MOVED_NAMES} | {"kernels.empirical"}
REMOVED_MODULES = _OLD_MODULES - {"networks.implicit"}


def register_removed_modules() -> None:
    """Register each of `REMOVED_MODULES` in `sys.modules`, as a module that resolves its moved names."""
    for relative_name in REMOVED_MODULES:
        module = module_from_spec(ModuleSpec(f"{__package__}.{relative_name}", loader=None))
        vars(module)["__getattr__"] = partial(resolve_moved_name, module.__name__)
        sys.modules[module.__name__] = module


def resolve_moved_name(module_name: str, name: str) -> Any:
    """Return the object that `module_name` defined as `name` in an earlier release."""
    old_path = f"{module_name.removeprefix(f'{__package__}.')}:{name}"
    if old_path not in MOVED_NAMES:
        raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
    return _resolve_old_path(old_path)


class Migratable:
    """Mixin that applies the `STATE_UPGRADES` of a class and of its bases when it is unpickled."""

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        for base in type(self).__mro__:
            for upgrade in STATE_UPGRADES.get(base.__name__, ()):
                upgrade(state)
        getattr(super(), "__setstate__", vars(self).update)(state)


def _resolve_old_path(old_path: str) -> Any:
    return resolve_name(f"{__package__}.{MOVED_NAMES[old_path]}")


def _rename_keys(state: State, **new_keys: str) -> None:
    """Rename each key of `state` that is in `new_keys` to its value there."""
    for old_key in new_keys.keys() & state.keys():
        state[new_keys[old_key]] = state.pop(old_key)


def _restore_object(old_path: str, **state: Any) -> Any:
    """Unpickle the 0.3.0 `state` of the class at `old_path`, so that all later migrations apply to it."""
    instance = object.__new__(_resolve_old_path(old_path))
    instance.__setstate__(state)
    return instance


class _ColumnMoments(NamedTuple):
    """The scaling of 0.1.0's `ImplicitRegressor`. `mean` and `deviation` are multiples of `unit`."""

    unit: Any
    mean: Any
    deviation: Any


def _restore_scaling(unit: Any, mean: Any, deviation: Any, limit: float = math.inf) -> Any:
    import numpy as np

    unit, mean, deviation = np.atleast_1d(unit, mean, deviation)
    limits = np.full(len(unit), limit)
    fields = {"unit": unit, "centre": mean, "spread": deviation, "lowest": -limits, "highest": limits}
    return _restore_object("estimators.scaling:Scaling", **fields)


def _restore_identity_scaling(column_count: int) -> Any:
    return _restore_scaling([1.0] * column_count, [0.0] * column_count, [1.0] * column_count)


def _upgrade_kernel_estimator_from_0_1(state: State) -> None:
    """Disable standardization, which 0.1.0 lacked, and convert `X_fit_` in `state` to a kernel expansion."""
    import numpy as np

    from ._utils.devices import choose_device

    if "standardize" in state:
        return
    state.update(standardize=False, centers=None, cv=None, random_state=0)
    if "X_fit_" not in state:
        return
    centers, target_shape = state.pop("X_fit_"), state["dual_coef_"].shape[1:]
    state["support_"] = np.arange(len(centers))
    state["expansion_"] = _restore_object(
        "estimators.expansion:Expansion",
        kernel=state["kernel"],
        scaling=None,
        indices=state["support_"],
        centres=centers,
        device=choose_device(state["device"]),
    )
    state["label_shape_"] = target_shape
    state["y_scaling_"] = _restore_identity_scaling(math.prod(target_shape))
    state["intercept_"] = np.zeros(target_shape) if target_shape else 0.0


def _upgrade_early_stopping_from_0_1(state: State) -> None:
    state.setdefault("steps", None)


def _upgrade_network_regressor_from_0_1(state: State) -> None:
    """Disable standardization, which 0.1.0 lacked, and add identity scalings to a fitted `state`."""
    if "standardize" in state:
        return
    state["standardize"] = False
    if "coefs_" in state:
        state["x_scaling_"] = _restore_identity_scaling(state["n_features_in_"])
        state["y_scaling_"] = _restore_identity_scaling(math.prod(state["label_shape_"]))


def _upgrade_implicit_regressor_from_0_1(state: State) -> None:
    """Convert the scalings in `state`. 0.1.0 normalized rows (z, √d), which are parallel to (z / √d, 1)."""
    if "standardize" in state:
        return
    state["standardize"] = True
    if "_x_scaling" in state:
        unit, mean, deviation = state.pop("_x_scaling")
        state["x_scaling_"] = _restore_scaling(unit, mean, deviation * math.sqrt(len(unit)), limit=1e100)
        state["y_scaling_"] = _restore_scaling(*state.pop("_y_scaling"))
        state["label_shape_"] = ()


def _upgrade_implicit_network_from_0_1(state: State) -> None:
    state.setdefault("feature_scale", 1 / math.sqrt(len(state["_parameters"]["W"])))


def _upgrade_estimator_from_0_3(state: State) -> None:
    _rename_keys(state, label_shape_="target_shape_")


def _upgrade_rows_from_0_3(state: State) -> None:
    """Set all `copy_counts` in `state` to 1, since 0.3.0 did not merge duplicates."""
    import numpy as np

    _rename_keys(state, chosen="indices")
    state.setdefault("copy_counts", np.ones(len(state["weights"])))


def _upgrade_scaling_from_0_3(state: State) -> None:
    """Give `state` unbounded ranges, since 0.3.0 did not widen intervals outside the training range."""
    import numpy as np

    if "centre" in state:
        _rename_keys(state, centre="relative_offset", spread="relative_scale")
        _rename_keys(state, lowest="output_min", highest="output_max")
        limits = np.full(len(state["unit"]), math.inf)
        state.update(domain_min=-limits, domain_max=limits, data_min=-limits, data_max=limits)


def _upgrade_expansion_from_0_3(state: State) -> None:
    _rename_keys(state, centres="centers")
    state.setdefault("fingerprint", None)


def _upgrade_ridge_from_0_3(state: State) -> None:
    """Disable the noise scale model in a fitted `state`, since the intervals of 0.3.0 had none."""
    if "training_rows_" in state:
        state.setdefault("has_noise_scale_", False)


def _upgrade_posterior_from_0_3(state: State) -> None:
    state.setdefault("noise_scale", None)
    _rename_keys(state, shares="shrinkage_factors")


# Current class name -> upgrades, oldest first. Those of a subclass run before those of its bases.
STATE_UPGRADES: dict[str, list[Callable[[State], None]]] = {
    "NTKRidge": [_upgrade_kernel_estimator_from_0_1, _upgrade_ridge_from_0_3],
    "NTKEarlyStopping": [_upgrade_kernel_estimator_from_0_1, _upgrade_early_stopping_from_0_1],
    "NetworkRegressor": [_upgrade_network_regressor_from_0_1],
    "ImplicitRegressor": [_upgrade_implicit_regressor_from_0_1],
    "ImplicitNetwork": [_upgrade_implicit_network_from_0_1],
    "StandardizingEstimator": [_upgrade_estimator_from_0_3],
    "WeightedRows": [_upgrade_rows_from_0_3],
    "Scaling": [_upgrade_scaling_from_0_3],
    "KernelExpansion": [_upgrade_expansion_from_0_3],
    "Posterior": [_upgrade_posterior_from_0_3],
}
