from ._deep import deep_ntk
from ._empirical.comparison import LinearizationComparison, compare_with_linearization
from ._empirical.kernel import empirical_ntk
from ._empirical.linearized import linearize_model
from ._empirical.operator import EmpiricalNTKOperator
from ._implicit import implicit_ntk
from ._shallow import ntk, relu_covariance

__all__ = [
    "EmpiricalNTKOperator",
    "LinearizationComparison",
    "compare_with_linearization",
    "deep_ntk",
    "empirical_ntk",
    "implicit_ntk",
    "linearize_model",
    "ntk",
    "relu_covariance",
]
