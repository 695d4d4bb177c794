"""The overparameterized ReLU network of Hu et al.'s experiments, as a scikit-learn regressor."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from sklearn.base import MultiOutputMixin, RegressorMixin

from .._utils.devices import choose_device, require_memory
from .._utils.validation import require_count
from ..networks.mlp.ensemble import Ensemble, draw_glorot_weights
from ..networks.mlp.rmsprop import RMSprop, estimate_training_bytes, iter_shuffled_batches
from ..seeding import Key
from ._base import StandardizingEstimator, reset_on_fit
from ._validation import Data, RandomState, resolve_seed, validate_features, validate_targets

_MAX_FLOAT32_MAGNITUDE = 1e6  # squared gradients grow as the fourth power of the data, and can overflow


class NetworkRegressor(MultiOutputMixin, RegressorMixin, StandardizingEstimator):
    """Fully connected ReLU network with biases and an L2 penalty, trained by RMSprop.

    Each of the t targets gets a separate network f, which minimizes objective (5.2) of Hu et al.:

        Σᵢ (f(xᵢ) − yᵢ)² + μ Σₗ ‖Wₗ‖²

    Training uses float32 unless the data are too large for it, so the results vary between processors.

    Parameters
    ----------
    hidden : sequence of int, default=(500, 500)
        The width of each hidden layer.
    mu : float, default=0.0
        The coefficient μ ≥ 0 of the L2 penalty on the weights. The biases are not penalized.
    steps : int, default=2000
        The number of RMSprop steps.
    batch_size : int, default=None
        The number of rows in each minibatch. None uses all rows in every step.
    standardize : bool, default=True
        Whether to standardize y and the columns of X, and to scale X to a mean squared row norm of 1.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=0
        The seed of the initial weights and of the minibatch order.
    device : str, default="cpu"
        The torch device: "cpu", "cuda", "cuda:INDEX", or "auto" for a GPU if one is available.

    Attributes
    ----------
    coefs_ : list of ndarray of shape (t, fan_in, fan_out)
        The weight matrices of each layer, which act on standardized data if `standardize`.
    intercepts_ : list of ndarray of shape (t, 1, fan_out)
        The biases of each layer.
    n_features_in_ : int
        The number of columns of X in `fit`.

    Examples
    --------
    >>> import numpy as np
    >>> from ntkcompanion import NetworkRegressor
    >>> X = np.linspace(-3, 3, 50)[:, None]
    >>> model = NetworkRegressor(hidden=(32, 32), steps=300).fit(X, np.abs(X[:, 0]))
    >>> [W.shape for W in model.coefs_]
    [(1, 1, 32), (1, 32, 32), (1, 32, 1)]
    >>> model.predict([[-2.0], [1.0]]).round().tolist()
    [2.0, 1.0]
    """

    def __init__(
        self,
        hidden: Sequence[int] = (500, 500),
        *,
        mu: float = 0.0,
        steps: int = 2000,
        batch_size: int | None = None,
        standardize: bool = True,
        random_state: RandomState = 0,
        device: str = "cpu",
    ) -> None:
        self.hidden = hidden
        self.mu = mu
        self.steps = steps
        self.batch_size = batch_size
        self.standardize = standardize
        self.random_state = random_state
        self.device = device

    @reset_on_fit
    def fit(self, X: Data, y: Data) -> Self:
        """Train one network for each column of `y`.

        Parameters
        ----------
        X : array-like, tensor or sparse matrix of shape (n, d)
            The n training points.
        y : array-like of shape (n,) or (n, t)
            The targets.

        Returns
        -------
        self
            The fitted estimator.
        """
        hidden = np.atleast_1d(self.hidden).tolist()
        for width in hidden:
            require_count(hidden=width)
        device = choose_device(self.device)
        X = validate_features(self, X, reset=True)
        Y = self._standardize_targets(validate_targets(y, X))
        self.x_scaling_ = self._fit_x_scaling(X, Y)
        inputs = torch.from_numpy(self.x_scaling_.transform(X)).to(device)
        targets = torch.from_numpy(Y).to(device).T

        keys: list[Key] = [(resolve_seed(self.random_state), "NetworkRegressor")] * len(targets)
        widths = [X.shape[1], *hidden, 1]
        batches = iter_shuffled_batches(len(X), self.batch_size, keys, device)
        byte_count = len(targets) * estimate_training_bytes(widths, min(self.batch_size or len(X), len(X)))
        require_memory(byte_count, f"training widths {hidden} on {len(X):,} points", device)
        max_magnitude = max(inputs.abs().max(), targets.abs().max())
        dtype = torch.float32 if max_magnitude < _MAX_FLOAT32_MAGNITUDE else torch.float64
        networks = Ensemble(draw_glorot_weights(widths, keys, device), dtype)
        RMSprop(networks, inputs, targets, self.mu, batches).train_to_step(self.steps)
        self.coefs_ = [W.cpu().numpy() for W in networks.weights]
        self.intercepts_ = [b.cpu().numpy() for b in networks.biases]
        return self

    def predict(self, X: Data) -> np.ndarray:
        """Predict the targets of `X`.

        Parameters
        ----------
        X : array-like, tensor or sparse matrix of shape (k, d)
            The k points.

        Returns
        -------
        ndarray of shape (k,) or (k, t)
            The float64 predictions.
        """
        X = validate_features(self, X, reset=False)
        inputs = torch.from_numpy(self.x_scaling_.transform(X)).to(choose_device(self.device))
        networks = Ensemble([inputs.new_tensor(W) for W in self.coefs_], inputs.dtype)
        networks.biases = [inputs.new_tensor(b) for b in self.intercepts_]
        return self._unstandardize_targets(networks(inputs).T.cpu().numpy())
