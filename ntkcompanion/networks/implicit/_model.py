"""Gao et al.'s ReLU implicit network: its equilibrium, its gradients and its Gram matrix."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ..._migrations import Migratable
from ..._utils.devices import Device, choose_device, require_memory
from ..._utils.linalg import matmul
from ..._utils.validation import (
    as_tensor,
    require_choice,
    require_count,
    require_nonnegative,
    require_positive,
)
from ...exceptions import InputError
from ...seeding import generator
from ._autograd import solve_fixed_point
from .fixed_point import FixedPointSolver, select_product_dtype

INITIALIZATIONS = ("appendix", "published", "fan_in", "identity")


class Feedback(NamedTuple):
    """The feedback terms of the forward and backward fixed points, (n, m) each, used as a warm start."""

    forward: Tensor  # γ̃ZAᵀ
    backward: Tensor  # γ̃BA


class Linearization(NamedTuple):
    """The state of an `ImplicitNetwork` on n inputs, with all that its first derivatives need.

    `ImplicitNetwork.linearize` returns it. The width is m, the input dimension is d, and row i of each tensor
    belongs to input i. Dᵢ and Eᵢ are the 0/1 diagonal matrices of the active units in zᵢ and φᵢ.

    Parameters
    ----------
    X : Tensor of shape (n, d)
        The inputs xᵢ.
    Phi : Tensor of shape (n, m)
        The features φᵢ = s·relu(Wxᵢ).
    Z : Tensor of shape (n, m)
        The equilibria zᵢ.
    B : Tensor of shape (n, m)
        The adjoints bᵢ = Dᵢ(I − γ̃DᵢA)⁻ᵀu, so that ∂ŷᵢ/∂A = γ̃ bᵢzᵢᵀ.
    C : Tensor of shape (n, m)
        The vectors cᵢ = sEᵢ(bᵢ + v), so that ∂ŷᵢ/∂W = cᵢxᵢᵀ.
    prediction : Tensor of shape (n,)
        The predictions ŷᵢ.
    feedback_scale : float
        The factor γ̃ = γ/√m.
    feedback : tuple of two Tensors of shape (n, m)
        The terms γ̃ZAᵀ and γ̃BA, which `ImplicitNetwork.linearize` accepts as a warm start.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion import ImplicitNetwork
    >>> network, X, y = ImplicitNetwork(d=3, m=20), torch.eye(3), torch.ones(3)
    >>> state = network.linearize(X)
    >>> state.gram().shape
    torch.Size([3, 3])
    >>> ((network(X) - y).square().sum() / 2).backward()
    >>> torch.allclose(state.compute_gradients(state.prediction - y)["A"], network.A.grad)
    True
    """

    X: Tensor
    Phi: Tensor
    Z: Tensor
    B: Tensor
    C: Tensor
    prediction: Tensor
    feedback_scale: float
    feedback: Feedback

    def compute_gradients(self, residual: Tensor, tolerance: float = 0.0) -> dict[str, Tensor]:
        """Compute the gradients of L = ½‖ŷ − y‖², by Gao et al.'s equations (10) to (12).

        Parameters
        ----------
        residual : Tensor of shape (n,)
            The residual ŷ − y.
        tolerance : float, default 0
            The allowed relative error. The gradients of A and W are float32 if its rounding error is smaller.

        Returns
        -------
        dict of str to Tensor
            The gradients with respect to "A", "W", "u" and "v", each with the shape of its parameter.
        """
        dtype = select_product_dtype(tolerance, self.Z)
        column = residual[:, None].to(dtype)
        return {
            "A": matmul((self.feedback_scale * column * self.B.to(dtype)).T, self.Z.to(dtype)),
            "W": matmul(self.C.to(dtype).T, column * self.X.to(dtype)),
            "u": residual @ self.Z,
            "v": residual @ self.Phi,
        }

    def compute_gram_terms(self) -> dict[str, Tensor]:
        """Compute each parameter's term of the Gram matrix H in Lemma 3.1.

        Returns
        -------
        dict of str to Tensor of shape (n, n)
            The terms γ²M∘ZZᵀ for "A", Q∘XXᵀ for "W", ZZᵀ for "u", and G = ΦΦᵀ for "v".
        """
        n = len(self.X)
        require_memory(6 * n * n * self.Z.itemsize, f"the Gram matrix of {n:,} inputs", self.Z.device)
        ZZ = _compute_gram(self.Z)
        return {
            "A": self.feedback_scale**2 * _compute_gram(self.B) * ZZ,
            "W": _compute_gram(self.C) * _compute_gram(self.X),
            "u": ZZ,
            "v": _compute_gram(self.Phi),
        }

    def gram(self) -> Tensor:
        """Compute the Gram matrix H = JJᵀ of equation (14), where J is the Jacobian of the predictions.

        Returns
        -------
        Tensor of shape (n, n)
            The matrix H. Under gradient flow, dŷ/dt = −H(ŷ − y).
        """
        terms = self.compute_gram_terms()
        return terms["A"] + terms["W"] + terms["u"] + terms["v"]

    def compute_trace_terms(self) -> dict[str, Tensor]:
        """Compute the trace of each term of `compute_gram_terms`, without forming an n × n matrix.

        Returns
        -------
        dict of str to Tensor
            A scalar for each of "A", "W", "u" and "v".
        """
        zz = _compute_squared_norms(self.Z)
        return {
            "A": self.feedback_scale**2 * (_compute_squared_norms(self.B) @ zz),
            "W": _compute_squared_norms(self.C) @ _compute_squared_norms(self.X),
            "u": zz.sum(),
            "v": _compute_squared_norms(self.Phi).sum(),
        }

    def compute_gram_trace(self) -> float:
        """Compute the trace of the Gram matrix H, without forming H.

        Returns
        -------
        float
            The trace, which is an upper bound on λmax(H).
        """
        return float(sum(self.compute_trace_terms().values()))


def _compute_gram(rows: Tensor) -> Tensor:
    return matmul(rows, rows.T)


def _compute_squared_norms(rows: Tensor) -> Tensor:
    return rows.norm(dim=1).square()


class ImplicitNetwork(Migratable, nn.Module):
    """Gao et al.'s ReLU network of width m and infinite depth, whose layers all use the same matrix A.

        φ = s·relu(Wx),    z = relu(γAz/√m + φ),    ŷ = uᵀz + vᵀφ

    These are the paper's equations (2) to (4). Autograd and `torch.func` differentiate the equilibrium z
    implicitly (Lemma 2.3), to any order, and store no iterates.

    Parameters
    ----------
    d : int
        The input dimension.
    m : int
        The width.
    gamma : float, default 0.1
        The scale γ of A. An equilibrium is guaranteed to exist if γ‖A‖/√m < 1.
    start : {"appendix", "published", "identity", "fan_in"}, default "appendix"
        The initialization.

        - "published": the paper's Assumption 1. s = 1/√m, A and W are standard normal, and u and v are ±1.
        - "appendix": the same, but u and v are ±1/√m, as in the paper's draft.
        - "identity": the W, u and v of "published" with the same seed, and A = √m I. Then z = φ/(1 − γ),
          which requires γ < 1. This is our interpretation of a proposal in the paper's section 6.
        - "fan_in": s = 1, and W, u and v have the variance 1/fan-in, as is usual in practice. So
          W ~ N(0, 1/d), and u and v are ±1/√m. A is standard normal. The theorems do not cover this case.
    seed : int or numpy.random.Generator, default 0
        The seed of the initialization, or a generator to draw it from.
    tolerance : float, default 1e-10
        The relative residual at which a fixed-point iteration stops.
    max_iterations : int, default 1000
        The number of iterations after which a forward or backward pass raises `EquilibriumError`.
    device : str or torch.device, default "cpu"
        The device of the parameters.

    Attributes
    ----------
    W : torch.nn.Parameter of shape (m, d)
        The input weights. All parameters are float64.
    A : torch.nn.Parameter of shape (m, m)
        The weights of the implicit layer.
    u, v : torch.nn.Parameter of shape (m,)
        The output weights of z and of φ.
    feature_scale : float
        The scale s of the features.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion import ImplicitNetwork
    >>> network = ImplicitNetwork(d=3, m=100, gamma=0.3)
    >>> predictions = network(torch.eye(3))
    >>> predictions.detach().numpy().round(3)
    array([-0.043, -0.208, -0.142])
    >>> predictions.sum().backward()
    >>> network.A.grad.shape
    torch.Size([100, 100])
    """

    def __init__(
        self,
        d: int,
        m: int,
        *,
        gamma: float = 0.1,
        start: str = "appendix",
        seed: int | np.random.Generator = 0,
        tolerance: float = 1e-10,
        max_iterations: int = 1000,
        device: Device = "cpu",
    ) -> None:
        super().__init__()
        require_count(d=d, m=m, max_iterations=max_iterations)
        require_nonnegative(gamma=gamma)
        require_positive(tolerance=tolerance)
        require_choice("start", start, INITIALIZATIONS)
        if start == "identity" and gamma >= 1:
            raise InputError(f"start='identity' has no equilibrium for gamma={gamma!r}; set gamma below 1")
        if not isinstance(seed, np.random.Generator):
            require_count(0, seed=seed)
            seed = generator(seed, "implicit network")
        device = choose_device(device)
        require_memory(20 * m * (m + d), f"an implicit network of width {m:,}", device)
        self.gamma, self.tolerance, self.max_iterations = float(gamma), tolerance, max_iterations

        def make_parameter(values: np.ndarray) -> nn.Parameter:
            return nn.Parameter(torch.from_numpy(values).to(device))

        self.feature_scale = 1.0 if start == "fan_in" else 1 / math.sqrt(m)
        divisor = 1 if start in ("published", "identity") else math.sqrt(m)
        self.W = make_parameter(seed.standard_normal((m, d)) / (math.sqrt(d) if start == "fan_in" else 1))
        # A is drawn for every `start`, so that the signs of u and v do not depend on `start`.
        self.A = make_parameter(seed.standard_normal((m, m)))
        if start == "identity":
            self.A.detach().zero_().fill_diagonal_(math.sqrt(m))
        self.u = make_parameter(seed.choice([-1.0, 1.0], m) / divisor)
        self.v = make_parameter(seed.choice([-1.0, 1.0], m) / divisor)

    def extra_repr(self) -> str:
        """Format `d`, `m` and `gamma` for the module's repr.

        Returns
        -------
        str
            The text between the parentheses of the repr.
        """
        return f"d={self.W.shape[1]}, m={len(self.W)}, gamma={self.gamma:g}"

    def forward(self, X: Tensor | ArrayLike) -> Tensor:
        """Compute the predictions ŷ = uᵀz + vᵀφ at the rows of `X`, by equation (4).

        Parameters
        ----------
        X : array-like of shape (n, d)
            The n inputs.

        Returns
        -------
        Tensor of shape (n,)
            The predictions.
        """
        Phi = self.compute_features(X)
        return self.solve_equilibrium(Phi) @ self.u + Phi @ self.v

    def compute_features(self, X: Tensor | ArrayLike) -> Tensor:
        """Compute the features Φ = s·relu(XWᵀ) of `X`, by equation (2).

        Parameters
        ----------
        X : array-like of shape (n, d)
            The n inputs.

        Returns
        -------
        Tensor of shape (n, m)
            The features Φ.
        """
        return matmul(self._validate_inputs(X), self.W.T).relu_() * self.feature_scale

    def solve_equilibrium(self, Phi: Tensor) -> Tensor:
        """Solve the equilibrium equation (3), Z = relu(γZAᵀ/√m + Φ), for the features `Phi`.

        Parameters
        ----------
        Phi : Tensor of shape (n, m)
            The features Φ of n inputs.

        Returns
        -------
        Tensor of shape (n, m)
            The equilibria Z.
        """
        return solve_fixed_point(Phi, self.A.T, None, self._make_solver)

    @torch.no_grad()
    def linearize(self, X: Tensor | ArrayLike, guess: Feedback | None = None) -> Linearization:
        """Solve for the equilibria and the adjoints at the rows of `X`, without recording autograd history.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The n inputs.
        guess : tuple of two Tensors of shape (n, m), optional
            The `feedback` of an earlier result for the same `X`, as a warm start.

        Returns
        -------
        Linearization
            The network's state, which gives its gradients and its Gram matrix.
        """
        X, scale = self._validate_inputs(X).detach(), self.feature_scale
        forward_guess, backward_guess = guess or (None, None)
        solver = self._make_solver(self.A)
        Phi = self.compute_features(X)
        Z, forward = solver.solve(Phi, transpose=True, guess=forward_guess)
        B, backward = solver.solve(self.u.expand_as(Z), mask=Z.sign(), guess=backward_guess)
        C = torch.add(scale * self.v, B, alpha=scale).mul_(Phi.sign())
        prediction = Z @ self.u + Phi @ self.v
        return Linearization(X, Phi, Z, B, C, prediction, solver.feedback_scale, Feedback(forward, backward))

    def _make_solver(self, A: Tensor) -> FixedPointSolver:
        return FixedPointSolver(A, self.gamma, self.tolerance, self.max_iterations)

    def _validate_inputs(self, X: Tensor | ArrayLike) -> Tensor:
        validated = as_tensor("X", X, (2,))
        if validated.shape[1] != self.W.shape[1]:
            raise InputError(f"X has {validated.shape[1]} columns, but the network has d={self.W.shape[1]}")
        return (X if isinstance(X, Tensor) else validated).to(self.W)  # a tensor keeps its autograd history
