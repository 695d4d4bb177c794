"""Hu et al.'s network with one hidden ReLU layer, and gradient descent on that layer.

The code uses the activation pattern A_ir = 1{w_rᵀxᵢ ≥ 0}. Given A, the outputs are linear in the weights,
u = Zᵀ vec(W), and a step consists of three thin matrix products and one comparison.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._utils.devices import Device, choose_device, require_memory
from .._utils.linalg import matmul
from .._utils.threads import limit_blas_to_one_thread
from .._utils.validation import as_tensor, require_count, require_nonnegative, require_positive
from ..exceptions import InputError

DIVERGENCE_FACTOR = 1e6  # training has diverged once a norm exceeds its initial scale by this factor
_BLOCK_COST = {"cpu": 800_000, "cuda": 2**29}  # multiplications per product; a CPU block fits in the cache


@dataclass(frozen=True, eq=False)
class ShallowNetwork:
    """Hu et al.'s network with one hidden layer of m ReLU neurons, on inputs of dimension d.

        f(x) = (1/√m) Σ a_r relu(w_rᵀx),    a_r = ±1 fixed

    Calling the network on X of shape (n, d) returns its outputs, of shape (n,).

    Parameters
    ----------
    weights : Tensor of shape (d, m)
        The hidden weights W in float64, with one column w_r per neuron.
    signs : Tensor of shape (m,)
        The output signs a in float64.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.networks import ShallowNetwork
    >>> weights = torch.tensor([[1, 1, -1, -1], [0, 0, 0, 0]], dtype=torch.float64)
    >>> network = ShallowNetwork(weights, signs=torch.ones(4, dtype=torch.float64))  # f(x) = |x₁|
    >>> network([[3.0, 5.0], [-2.0, 5.0]]).tolist()
    [3.0, 2.0]
    """

    weights: Tensor
    signs: Tensor

    @classmethod
    def initialize(
        cls,
        rng: np.random.Generator,
        m: int,
        d: int,
        tau: float,
        *,
        paired: bool = False,
        device: Device = "cpu",
    ) -> Self:
        """Draw a network from the paper's initialization: w_r ~ N(0, τ²I), and a_r uniform on ±1.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of random numbers.
        m : int
            The number of neurons.
        d : int
            The input dimension.
        tau : float
            The standard deviation τ of the weights.
        paired : bool, default False
            Whether to draw m/2 neurons and duplicate each with the opposite sign, so that the initial output
            is 0 for any τ. It requires an even `m`.
        device : str or torch.device, default "cpu"
            The device of the weights.

        Returns
        -------
        ShallowNetwork
            The initialized network.
        """
        require_count(m=m, d=d)
        require_positive(tau=tau)
        if paired and m % 2:
            raise InputError(f"m must be even when paired=True, not {m}")
        draw_count = m // 2 if paired else m
        normal = torch.from_numpy(rng.standard_normal((d + 1, draw_count))).to(choose_device(device))
        weights, signs = tau * normal[:d], normal[d].sign()
        if paired:
            return cls(torch.cat([weights, weights], 1), torch.cat([signs, -signs]))
        return cls(weights, signs)

    def __call__(self, X: Tensor | ArrayLike) -> Tensor:
        """Return the outputs, of shape (n,), at the rows of `X`, of shape (n, d)."""
        X = self._validate_inputs("X", X)
        outputs = X.new_zeros(len(X))
        for W, a in self._split_neurons(len(X)):
            outputs.addmv_((X @ W).relu_(), a)
        return outputs / math.sqrt(len(self.signs))

    def compute_activation_pattern(self, X: Tensor | ArrayLike) -> Tensor:
        """Compute the activation pattern A_ir = 1{w_rᵀxᵢ ≥ 0} at the rows of `X`.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The n inputs.

        Returns
        -------
        Tensor of shape (n, m)
            True where neuron r is active at input i.
        """
        return self._validate_inputs("X", X) @ self.weights >= 0

    def gram(self, X: Tensor | ArrayLike, Z: Tensor | ArrayLike | None = None) -> Tensor:
        """Compute the finite-width kernel xᵀz · (the fraction of neurons that are active at both x and z).

        Its expectation over the initialization is the NTK (3.2).

        Parameters
        ----------
        X : array-like of shape (n, d)
            The n inputs x.
        Z : array-like of shape (k, d), optional
            The k inputs z. The default is `X`, which gives the paper's Gram matrix H.

        Returns
        -------
        Tensor of shape (n, k)
            The kernel matrix.
        """
        X = self._validate_inputs("X", X)
        Z = X if Z is None else self._validate_inputs("Z", Z)
        require_memory(2 * 8 * len(X) * len(Z), f"a {len(X):,} × {len(Z):,} Gram matrix", X.device)
        active_counts = X.new_zeros(len(X), len(Z))
        for W, _ in self._split_neurons(max(len(X), len(Z))):
            X_pattern = (X @ W).ge_(0)
            Z_pattern = X_pattern if Z is X else (Z @ W).ge_(0)
            active_counts.addmm_(X_pattern, Z_pattern.T)
        return active_counts.mul_(X @ Z.T).div_(len(self.signs))

    def _split_neurons(self, n: int) -> list[tuple[Tensor, Tensor]]:
        """Split W and a into blocks of neurons whose product with `n` inputs costs about `_BLOCK_COST`."""
        block_size = max(256, _BLOCK_COST[self.weights.device.type] // (n * len(self.weights)))
        return list(zip(self.weights.split(block_size, 1), self.signs.split(block_size), strict=True))

    def _validate_inputs(self, name: str, X: Tensor | ArrayLike) -> Tensor:
        X = as_tensor(name, X, (2,), self.weights.device)
        if X.shape[1] != len(self.weights):
            raise InputError(
                f"{name} has {X.shape[1]} columns, but the network's input dimension is {len(self.weights)}"
            )
        return X


def train_hidden_layer(
    start: ShallowNetwork,
    X: Tensor | ArrayLike,
    y: Tensor | ArrayLike,
    steps: Iterable[int],
    *,
    eta: float,
    mu: float = 0.0,
    eta2: float | None = None,
) -> Iterator[ShallowNetwork]:
    """Train the hidden weights of `start` by gradient descent with weight decay.

        vec(W) ← vec(W) − η₁ Z (u − y) − η₂ μ vec(W)

    This is Hu et al.'s update (5.1), or update (3.1) if μ = 0. Here u holds the network's outputs at `X`, and
    Zᵀ is their Jacobian with respect to vec(W).

    Parameters
    ----------
    start : ShallowNetwork
        The initial network. It is not modified.
    X : array-like of shape (n, d)
        The n training inputs, of dimension d.
    y : array-like of shape (n,)
        The targets.
    steps : iterable of int
        The step counts at which to yield the network, in ascending order.
    eta : float
        The step size η₁ of the loss.
    mu : float, default 0
        The weight decay coefficient μ.
    eta2 : float, optional
        The step size η₂ of the weight decay. The default is `eta`.

    Returns
    -------
    iterator of ShallowNetwork
        The network after each of `steps`. Training advances as the iterator is consumed.

    Raises
    ------
    InputError
        If the update is unstable at initialization, η₁ λmax(H) + η₂ μ ≥ 2 with H = ZᵀZ, or diverges later.

    Examples
    --------
    >>> from ntkcompanion.networks import ShallowNetwork, train_hidden_layer
    >>> from ntkcompanion.seeding import generator
    >>> start = ShallowNetwork.initialize(generator(0), m=200, d=2, tau=1.0)
    >>> X, y = [[1.0, 0.0], [0.0, 1.0]], [1.0, -2.0]
    >>> (network,) = train_hidden_layer(start, X, y, steps=[50], eta=0.5)
    >>> network(X).numpy().round(3)
    array([ 1., -2.])
    """
    X = start._validate_inputs("X", X)
    y = as_tensor("y", y, (1,), X.device)
    eta2 = eta if eta2 is None else eta2
    require_positive(eta=eta, eta2=eta2)
    require_nonnegative(mu=mu)
    if len(y) != len(X):
        raise InputError(f"y has {len(y)} values, but X has {len(X)} rows; the lengths must be equal")
    intervals = make_step_intervals(steps)
    n, m = len(X), len(start.signs)
    require_memory(8 * n * m, f"training {m:,} neurons on {n:,} points", X.device)
    curvature = torch.linalg.eigvalsh(start.gram(X))[-1].item() + mu * eta2 / eta
    if eta * curvature >= 2:
        raise InputError(
            f"gradient descent with eta={eta:g} diverges: stability at initialization requires "
            f"eta < {2 / curvature:.4g}"
        )
    return _iter_checkpoints(start, X, y, intervals, eta, decay=1 - eta2 * mu)


def make_step_intervals(steps: Iterable[int]) -> list[range]:
    """Validate the ascending step counts `steps`, and return the range of steps that leads up to each."""
    intervals = []
    for previous_step, step in pairwise([0, *steps]):
        require_count(previous_step, steps=step)
        intervals.append(range(previous_step, step))
    return intervals


class _NeuronBlock(NamedTuple):
    """The training state of a block of b neurons. Its tensors are updated in place."""

    weights: Tensor  # (d, b)
    output_weights: Tensor  # (b,), a_r/√m
    pattern: Tensor  # (n, b), with entries 0 and 1
    buffer: Tensor  # (d, b)

    def update_weights(
        self, X: Tensor, weighted_inputs: Tensor, eta: float, decay: float, input_gradients: Tensor
    ) -> None:
        """Take one step, given `weighted_inputs` = Xᵀ diag(u − y), (d, n), and recompute the pattern.

        `input_gradients`, (d, n), receives the block's output gradient at each xᵢ: Σ a_r A_ir w_r / √m.
        """
        unsigned_gradient = matmul(weighted_inputs, self.pattern, out=self.buffer)
        self.weights.mul_(decay).addcmul_(unsigned_gradient, self.output_weights, value=-eta)
        matmul(X, self.weights, out=self.pattern).ge_(0)
        signed_weights = torch.mul(self.weights, self.output_weights, out=self.buffer)
        matmul(signed_weights, self.pattern.T, out=input_gradients)


def _iter_checkpoints(
    start: ShallowNetwork, X: Tensor, y: Tensor, intervals: list[range], eta: float, decay: float
) -> Iterator[ShallowNetwork]:
    """Yield the network after each of `intervals`. A step makes a single pass over the blocks of neurons."""
    scale = 1 / math.sqrt(len(start.signs))
    blocks = [
        _NeuronBlock(W.clone(), scale * a, pattern=(X @ W).ge_(0), buffer=W.new_empty(W.shape))
        for W, a in start._split_neurons(len(X))
    ]
    X_transposed = X.T.contiguous()
    input_gradients = X.new_empty(len(blocks), *X_transposed.shape)
    residual = start(X) - y
    initial_scale = residual.norm() + y.norm() + start.weights.norm() * scale * X.norm()
    for interval in intervals:
        with limit_blas_to_one_thread, torch.inference_mode():
            for _ in interval:
                weighted_inputs = X_transposed * residual
                for block, block_gradients in zip(blocks, input_gradients, strict=True):
                    block.update_weights(X, weighted_inputs, eta, decay, block_gradients)
                # f(x) = xᵀ∇f(x), because f is positively homogeneous.
                residual = input_gradients.mul_(X_transposed).sum((0, 1)) - y
        if not residual.norm() <= DIVERGENCE_FACTOR * initial_scale:
            raise InputError(
                f"gradient descent with eta={eta:g} was stable at initialization but diverged by step "
                f"{interval.stop}; reduce eta"
            )
        yield ShallowNetwork(torch.cat([block.weights for block in blocks], 1), start.signs)
