from .estimators import ImplicitRegressor, NetworkRegressor, NTKClassifier, NTKEarlyStopping, NTKRidge
from .exceptions import InputError, Refusal
from .kernels import (
    EmpiricalNTKOperator,
    compare_with_linearization,
    deep_ntk,
    empirical_ntk,
    implicit_ntk,
    linearize_model,
    ntk,
)
from .networks import ImplicitNetwork

__version__: str

__all__ = [
    "EmpiricalNTKOperator",
    "ImplicitNetwork",
    "ImplicitRegressor",
    "InputError",
    "NTKClassifier",
    "NTKEarlyStopping",
    "NTKRidge",
    "NetworkRegressor",
    "Refusal",
    "compare_with_linearization",
    "deep_ntk",
    "empirical_ntk",
    "implicit_ntk",
    "linearize_model",
    "ntk",
]
