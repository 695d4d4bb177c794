from ._classifier import NTKClassifier
from ._duplicates import find_duplicate_groups
from ._early_stopping import NTKEarlyStopping
from ._implicit import ImplicitRegressor
from ._network import NetworkRegressor
from ._ridge import NTKRidge

__all__ = [
    "ImplicitRegressor",
    "NTKClassifier",
    "NTKEarlyStopping",
    "NTKRidge",
    "NetworkRegressor",
    "find_duplicate_groups",
]
