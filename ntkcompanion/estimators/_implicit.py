"""The implicit network as a scikit-learn regressor."""

from typing import Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from torch import Tensor

from .._utils.devices import require_memory
from .._utils.validation import require_count
from ..networks.implicit._model import ImplicitNetwork
from ..networks.implicit.training import run_gradient_descent
from ._base import StandardizingEstimator, reset_on_fit
from ._validation import Data, RandomState, resolve_seed, validate_features, validate_single_target

_PREDICT_BATCH_SIZE = 4096


class ImplicitRegressor(RegressorMixin, StandardizingEstimator):
    """The ReLU implicit network of Gao et al., trained by full-batch gradient descent on ½‖ŷ − y‖².

    The model is an `ImplicitNetwork` of width m, whose initialization determines the scale s:

        φ = s·relu(Wx),    z = relu(γAz/√m + φ),    ŷ = uᵀz + vᵀφ

    Parameters
    ----------
    width : int, default=128
        The number m of hidden units.
    gamma : float, default=0.1
        The scale γ ≥ 0 of the feedback term. If it is too large, no equilibrium z exists.
    steps : int, default=1000
        The number of gradient descent steps.
    alpha : float, default=None
        The step size. None is 1 / trace H(0), where H(0) is the Gram matrix at initialization. That is at
        most half the maximum stable step size.
    start : {"appendix", "published", "identity", "fan_in"}, default="appendix"
        The initialization scheme, as in `ImplicitNetwork`.
    standardize : bool, default=True
        Whether to standardize X and y, append a bias column to X, and normalize its rows to unit norm. That
        gives the network an intercept, makes distinct rows satisfy the theorems' hypotheses, and bounds the
        predictions far from the training data.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=0
        The seed of the initial weights.
    device : str, default="cpu"
        The torch device: "cpu", "cuda", "cuda:INDEX", or "auto" for a GPU if one is available.

    Attributes
    ----------
    network_ : ImplicitNetwork
        The trained module, which acts on standardized data if `standardize`.
    alpha_ : float
        The step size.
    loss_curve_ : ndarray of shape (steps + 1,)
        The mean of ½(ŷ − y)² at initialization and after each step, in standardized units if `standardize`.
    n_features_in_ : int
        The number of columns of X in `fit`.

    Examples
    --------
    >>> import numpy as np
    >>> from ntkcompanion import ImplicitRegressor
    >>> X = np.linspace(-3, 3, 30)[:, None]
    >>> model = ImplicitRegressor(width=32, steps=100).fit(X, np.abs(X[:, 0]))
    >>> model.loss_curve_[[0, -1]].round(2).tolist()
    [0.49, 0.01]
    """

    _doc_link_template = "https://arxiv.org/abs/2110.05645"

    def __init__(
        self,
        width: int = 128,
        *,
        gamma: float = 0.1,
        steps: int = 1000,
        alpha: float | None = None,
        start: str = "appendix",
        standardize: bool = True,
        random_state: RandomState = 0,
        device: str = "cpu",
    ) -> None:
        self.width = width
        self.gamma = gamma
        self.steps = steps
        self.alpha = alpha
        self.start = start
        self.standardize = standardize
        self.random_state = random_state
        self.device = device

    @reset_on_fit
    def fit(self, X: Data, y: Data) -> Self:
        """Initialize a network, and train it on `X` and `y`.

        Parameters
        ----------
        X : array-like, tensor or sparse matrix of shape (n, d)
            The n training points.
        y : array-like of shape (n,)
            The targets.

        Returns
        -------
        self
            The fitted estimator.
        """
        require_count(width=self.width)
        X = validate_features(self, X, reset=True)
        Y = self._standardize_targets(validate_single_target(y, X))
        self.x_scaling_ = self._fit_x_scaling(X, Y)
        inputs = self._transform_inputs(X)
        seed = resolve_seed(self.random_state)
        network = ImplicitNetwork(
            inputs.shape[1], self.width, gamma=self.gamma, start=self.start, seed=seed, device=self.device
        )
        require_memory(200 * len(X) * self.width, f"training on {len(X):,} rows", network.A.device)
        targets = torch.from_numpy(Y[:, 0]).to(network.A.device)
        self.alpha_ = (
            1 / (network.linearize(inputs).compute_gram_trace() or 1.0) if self.alpha is None else self.alpha
        )
        states = run_gradient_descent(network, inputs, targets, self.alpha_, self.steps)
        self.loss_curve_ = np.array([(s.prediction - targets).square().mean().item() / 2 for s in states])
        self.network_ = network
        return self

    def predict(self, X: Data) -> np.ndarray:
        """Predict the targets of `X`.

        Parameters
        ----------
        X : array-like, tensor or sparse matrix of shape (k, d)
            The k points.

        Returns
        -------
        ndarray of shape (k,)
            The float64 predictions.
        """
        inputs = self._transform_inputs(validate_features(self, X, reset=False))
        with torch.no_grad():
            outputs = torch.cat([self.network_(batch) for batch in inputs.split(_PREDICT_BATCH_SIZE)])
        return self._unstandardize_targets(outputs[:, None].cpu().numpy())

    def _transform_inputs(self, X: np.ndarray) -> Tensor:
        if not self.standardize:
            return torch.from_numpy(self.x_scaling_.transform(X))
        rows = self.x_scaling_.transform_with_bias(X)
        return torch.from_numpy(rows / np.linalg.norm(rows, axis=1, keepdims=True))
