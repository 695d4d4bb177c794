"""Spherical harmonics, and the spectrum of a dot-product kernel on the unit sphere in d dimensions.

Under the uniform probability measure, such a kernel has the Mercer decomposition
h(x, z) = Σ μ_k N(d, k) P_k(xᵀz) (Hu et al.'s Lemma B.1 and equation F.1): each of the N(d, k) harmonics of
degree k is an eigenfunction with eigenvalue μ_k. Values indexed by degree are NumPy arrays. Functions of
points take and return tensors.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special
from torch import Tensor
from torch.nn.functional import pad

from ._utils.validation import as_tensor, require_count, require_unit_rows
from .exceptions import InputError

__all__ = [
    "ZonalFunction",
    "compute_finite_multiplicities",
    "compute_multiplicities",
    "evaluate_legendre_series",
    "evaluate_spherical_harmonics",
    "get_ranked_eigenvalues",
    "kernel_eigenvalues",
    "make_gauss_legendre_rule",
    "make_rough_target",
    "make_zonal_target",
    "ntk_eigenvalues",
    "relu_eigenvalues",
]

# Maps points of shapes (n, d) and (k, d) to a matrix of shape (n, k), like `kernels.ntk`.
Kernel = Callable[[Tensor, Tensor], Tensor | ArrayLike]


def compute_multiplicities(d: int, degree: int) -> np.ndarray:
    """Compute the number N(d, k) of linearly independent spherical harmonics of each degree k.

        N(d, 0) = 1,    N(d, k) = (2k + d − 2)/k · C(k + d − 3, d − 2)

    Parameters
    ----------
    d : int
        The dimension of the space that contains the unit sphere, at least 2.
    degree : int
        The maximum degree k, at least 0.

    Returns
    -------
    numpy.ndarray of shape (degree + 1,)
        N(d, k) for k = 0, …, `degree`, as floats. A value above the float64 range is infinite.

    Examples
    --------
    >>> from ntkcompanion.harmonics import compute_multiplicities
    >>> compute_multiplicities(3, 4)
    array([1., 3., 5., 7., 9.])
    """
    _validate_dimension_and_degree(d, degree)
    k = np.arange(1.0, degree + 1)
    with np.errstate(over="ignore"):  # a multiplicity above 1e308 overflows to infinity
        multiplicities = np.round((2 * k + d - 2) / k * special.binom(k + d - 3, d - 2))
    return np.append(1, multiplicities)


def compute_finite_multiplicities(d: int, degree: int) -> np.ndarray:
    """Compute N(d, k) clipped to 1e300, so that its product with an eigenvalue of 0 is 0 and not NaN.

    Parameters
    ----------
    d : int
        The dimension of the space that contains the unit sphere, at least 2.
    degree : int
        The maximum degree k, at least 0.

    Returns
    -------
    numpy.ndarray of shape (degree + 1,)
        min(N(d, k), 1e300) for k = 0, …, `degree`. `compute_multiplicities` defines N(d, k).

    Examples
    --------
    >>> from ntkcompanion.harmonics import compute_finite_multiplicities
    >>> compute_finite_multiplicities(784, 1000)[[0, 1, 1000]].tolist()
    [1.0, 784.0, 1e+300]
    """
    return compute_multiplicities(d, degree).clip(max=1e300)


def ntk_eigenvalues(d: int, degree: int) -> np.ndarray:
    """Compute the eigenvalues μ_k of the NTK, Hu et al.'s equation (3.2), in closed form.

    If b_k are the Legendre coefficients of the step function, (π − θ)/(2π) has the eigenvalues b_k². By
    equation (F.4), multiplication by xᵀz combines adjacent degrees:

        μ₀ = b₁²,    μ_k = (k b²_{k−1} + (k + d − 2) b²_{k+1}) / (2k + d − 2)

    Parameters
    ----------
    d : int
        The dimension of the space that contains the unit sphere, at least 2.
    degree : int
        The maximum degree k, at least 0.

    Returns
    -------
    numpy.ndarray of shape (degree + 1,)
        μ_k for k = 0, …, `degree`, under the uniform probability measure on the sphere.

    Examples
    --------
    The eigenvalue is 0 at every odd degree above 1.

    >>> from ntkcompanion.harmonics import ntk_eigenvalues
    >>> ntk_eigenvalues(3, 4).round(4)
    array([0.0625, 0.0833, 0.0273, 0.    , 0.0023])
    """
    squares = _compute_squared_step_coefficients(d, degree)
    k = np.arange(1, degree + 1)
    mu = (k * squares[k - 1] + (k + d - 2) * squares[k + 1]) / (2 * k + d - 2)
    return np.append(squares[1], mu)


def relu_eigenvalues(d: int, degree: int) -> np.ndarray:
    """Compute the eigenvalues μ_k of `kernels.relu_covariance`, the NTK of the output layer, in closed form.

    relu(t) is t times the step function, whose Legendre coefficients are b_k. Hu et al.'s equation (F.4)
    then gives the coefficients of the ReLU, and the eigenvalues are their squares times E‖w‖² = d:

        μ₀ = d b₁²,    μ_k = d b²_{k−1} / (k + d − 1)²

    Parameters
    ----------
    d : int
        The dimension of the space that contains the unit sphere, at least 2.
    degree : int
        The maximum degree k, at least 0.

    Returns
    -------
    numpy.ndarray of shape (degree + 1,)
        μ_k for k = 0, …, `degree`, under the uniform probability measure on the sphere.

    Examples
    --------
    >>> from ntkcompanion.harmonics import relu_eigenvalues
    >>> relu_eigenvalues(3, 4).round(4)
    array([0.1875, 0.0833, 0.0117, 0.    , 0.0003])
    """
    squares = _compute_squared_step_coefficients(d, degree)
    k = np.arange(1, degree + 1)
    return d * np.append(squares[1], squares[k - 1] / (k + d - 1) ** 2)


def _compute_squared_step_coefficients(d: int, degree: int) -> np.ndarray:
    """Return b_k² for k = 0, …, `degree` + 1, where b_k is a Legendre coefficient of 1{t ≥ 0}.

    b₀ = ½, b_k = ±Γ(d/2) Γ(k/2) / (2π Γ((k + d)/2)) for odd k, and b_k = 0 otherwise.
    """
    _validate_dimension_and_degree(d, degree)
    odd = np.arange(1, degree + 2, 2)
    squares = np.zeros(degree + 2)
    squares[0] = 1 / 4
    squares[odd] = (special.beta(d / 2, odd / 2) / (2 * math.pi)) ** 2
    return squares


def kernel_eigenvalues(kernel: Kernel, d: int, degree: int) -> np.ndarray:
    """Compute the eigenvalues μ_k of any dot-product kernel by quadrature of the Funk–Hecke formula.

        μ_k = E[h(x, z) P_k(xᵀz)],    x and z uniform on the sphere

    The integration variable is the angle between x and z, in which arc-cosine kernels are smooth. An
    eigenvalue below the rounding error of the quadrature is returned as 0.

    Parameters
    ----------
    kernel : callable
        The kernel h. It maps float64 tensors of shapes (n, d) and (m, d) to a matrix of shape (n, m).
    d : int
        The dimension of the space that contains the unit sphere, at least 2.
    degree : int
        The maximum degree k, at least 0.

    Returns
    -------
    numpy.ndarray of shape (degree + 1,)
        μ_k for k = 0, …, `degree`, under the uniform probability measure on the sphere.

    Raises
    ------
    InputError
        If a reflection of both arguments changes the values of `kernel`.

    Examples
    --------
    >>> from ntkcompanion.harmonics import kernel_eigenvalues
    >>> kernel_eigenvalues(lambda X, Z: (1 + X @ Z.T) ** 2, 3, 3).round(3)
    array([1.333, 0.667, 0.133, 0.   ])
    """
    multiplicities = compute_finite_multiplicities(d, degree)
    edges = torch.linspace(0, math.pi, (degree + d) // 8 + 16, dtype=torch.float64)
    angles, weights = make_gauss_legendre_rule(edges)
    weights *= angles.sin() ** (d - 2)  # the density of the angle between two random points
    weights /= weights.sum()
    values = _evaluate_kernel_at_angles(kernel, d, angles)
    weighted = weights * values
    mu = torch.stack([weighted @ P for P in _iter_legendre_polynomials(d, degree, angles.cos())]).numpy()
    is_significant = abs(mu) * np.sqrt(multiplicities) > 1e-13 * values.abs().max().item()
    return np.where(is_significant, mu, 0)


def _evaluate_kernel_at_angles(kernel: Kernel, d: int, angles: Tensor) -> Tensor:
    """Evaluate `kernel` on unit vectors at `angles`. Raise `InputError` unless it is reflection invariant."""
    pole = torch.eye(1, d, dtype=torch.float64)
    points = pad(torch.stack([angles.cos(), angles.sin()], 1), (0, d - 2))
    values = as_tensor("kernel", kernel(pole, points), (2,))[0]
    reflected_values = as_tensor("kernel", kernel(_reflect_rows(pole), _reflect_rows(points)), (2,))[0]
    if (difference := (values - reflected_values).abs().max()) > 1e-6 * values.abs().max():
        raise InputError(
            f"kernel must be a dot-product kernel, but a reflection changes it by {difference:.3g}"
        )
    return values


def _reflect_rows(X: Tensor) -> Tensor:
    """Reflect the rows of `X` in the hyperplane with normal (1, 2, …, d), which preserves no axis."""
    normal = torch.arange(1.0, X.shape[1] + 1, dtype=X.dtype)
    return X - 2 * torch.outer(X @ normal, normal) / (normal @ normal)


def get_ranked_eigenvalues(eigenvalues: np.ndarray, d: int, ranks: ArrayLike) -> np.ndarray:
    """Return λ_j of Hu et al.'s Lemma 3.1: the j-th largest μ_k, counting each with multiplicity N(d, k).

    Parameters
    ----------
    eigenvalues : numpy.ndarray of shape (degree + 1,)
        μ_k for k = 0, …, degree.
    d : int
        The dimension of the space that contains the unit sphere, at least 2.
    ranks : array-like of int
        The ranks j, starting at 1.

    Returns
    -------
    numpy.ndarray
        λ_j, in the shape of `ranks`.

    Raises
    ------
    InputError
        If a rank is below 1 or exceeds the total multiplicity of the positive `eigenvalues`.

    Examples
    --------
    >>> from ntkcompanion.harmonics import get_ranked_eigenvalues, ntk_eigenvalues
    >>> get_ranked_eigenvalues(ntk_eigenvalues(3, 4), 3, [1, 2, 3, 4, 5]).round(4)
    array([0.0833, 0.0833, 0.0833, 0.0625, 0.0273])
    """
    ranks = np.asarray(ranks)
    descending_order = np.argsort(-eigenvalues)
    degrees = descending_order[eigenvalues[descending_order] > 0]
    last_ranks = compute_multiplicities(d, len(eigenvalues) - 1)[degrees].cumsum()
    max_rank = last_ranks.max(initial=0)
    if ranks.min() < 1 or ranks.max() > max_rank:
        raise InputError(
            f"ranks must be between 1 and {max_rank:.0f} (the number of positive eigenvalues), "
            f"got {ranks.min()} to {ranks.max()}"
        )
    return eigenvalues[degrees][np.searchsorted(last_ranks, ranks)]


def evaluate_legendre_series(coefficients: np.ndarray, d: int, t: Tensor) -> Tensor:
    """Evaluate Σ c_k P_k(t), where P_k is the Legendre polynomial in dimension `d`, with P_k(1) = 1.

    The polynomials are computed by the recurrence in Hu et al.'s equation (F.4).

    Parameters
    ----------
    coefficients : numpy.ndarray of shape (degree + 1,)
        c_k for k = 0, …, degree.
    d : int
        The dimension of the space that contains the unit sphere, at least 2.
    t : torch.Tensor
        The evaluation points in [−1, 1], of any shape.

    Returns
    -------
    torch.Tensor
        The sum, in the shape of `t`.

    Examples
    --------
    In three dimensions, P₂(t) = (3t² − 1)/2.

    >>> import numpy as np
    >>> import torch
    >>> from ntkcompanion.harmonics import evaluate_legendre_series
    >>> evaluate_legendre_series(np.array([0, 0, 1]), 3, torch.tensor([0.0, 0.5, 1.0]))
    tensor([-0.5000, -0.1250,  1.0000])
    """
    total = torch.zeros_like(t)
    polynomials = _iter_legendre_polynomials(d, len(coefficients) - 1, t)
    for c, P in zip(coefficients.tolist(), polynomials, strict=True):
        if c:
            total.add_(P, alpha=c)
    return total


def evaluate_spherical_harmonics(X: Tensor, degree: int) -> list[Tensor]:
    """Evaluate an orthonormal basis of real spherical harmonics at the rows of `X`.

    The basis is built recursively, adding one coordinate at a time. It satisfies the addition theorem,
    Hu et al.'s equation (F.1):

        Σⱼ Y_kj(x) Y_kj(z) = N(d, k) P_k(xᵀz)

    Parameters
    ----------
    X : torch.Tensor of shape (n, d)
        n points of unit norm in d ≥ 2 dimensions.
    degree : int
        The maximum degree k, at least 0.

    Returns
    -------
    list of torch.Tensor
        Entry k has shape (n, N(d, k)), and holds the harmonics Y_kj of degree k.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.harmonics import evaluate_spherical_harmonics
    >>> basis = evaluate_spherical_harmonics(torch.tensor([[0.6, 0.0, 0.8]]), 2)
    >>> [round(Y.square().sum().item(), 3) for Y in basis]  # N(3, k)
    [1.0, 3.0, 5.0]
    """
    n, d = X.shape
    _validate_dimension_and_degree(d, degree)
    univariate_harmonics = {0: X.new_ones(n, 1), 1: X[:, :1]}  # for d = 1, only degrees 0 and 1 exist
    by_degree = [univariate_harmonics.get(k, X.new_empty(n, 0)) for k in range(degree + 1)]
    for p in range(1, d):
        by_degree = _extend_harmonics(by_degree, X[:, : p + 1])
    return by_degree


def _extend_harmonics(base_harmonics: list[Tensor], X: Tensor) -> list[Tensor]:
    """Return the harmonics of all p + 1 columns of `X`, by degree, from the `base_harmonics` of the first p.

    A harmonic of degree k is a base harmonic of degree l ≤ k times an orthonormal Gegenbauer polynomial q_j
    of degree j = k − l and order α = l + (p − 1)/2 in the last coordinate z. With r = ‖x‖, the recurrence is

        √β_j q_j = z q_{j−1} − r² √β_{j−1} q_{j−2},    β_j = j (j + 2α − 1) / (4 (j + α) (j + α − 1)).
    """
    n, p = len(X), X.shape[1] - 1
    z, r_squared = X[:, -1:], X.square().sum(1, keepdim=True)
    # Each column belongs to one base harmonic, whose degree l is in `base_degrees`.
    base_degrees = X.new_empty(0)
    previous = X.new_empty(n, 0)  # q_{j−1} times that harmonic
    second_previous = X.new_empty(n, 0)  # √β_{j−1} q_{j−2} times that harmonic
    by_degree = []
    for k, harmonics in enumerate(base_harmonics):
        j = k - base_degrees
        alpha = base_degrees + (p - 1) / 2
        factor = torch.where(j > 1, j * (j + 2 * alpha - 1) / (2 * (j + alpha - 1)), 1)  # 0/0 on the circle
        root_beta = (factor / (2 * (j + alpha))).sqrt()
        current = (z * previous - r_squared * second_previous) / root_beta

        # Append the base harmonics of degree k as new columns, multiplied by the constant q₀.
        q_0 = math.sqrt(special.beta(p / 2, 0.5) / special.beta(p / 2 + k, 0.5))
        new_column_count = harmonics.shape[1]
        second_previous = pad(previous * root_beta, (0, new_column_count))
        previous = torch.cat([current, q_0 * harmonics], 1)
        base_degrees = pad(base_degrees, (0, new_column_count), value=k)
        by_degree.append(previous)
    return by_degree


@dataclass(frozen=True, eq=False)
class ZonalFunction:
    """A zonal function f(x) = Σ c_k P_k(x₁) on the unit sphere, where P_k is a Legendre polynomial.

    Calling it on a tensor of n points of unit norm, shape (n, d), returns their values, shape (n,).

    Parameters
    ----------
    coefficients : numpy.ndarray of shape (degree + 1,)
        c_k for k = 0, …, degree.
    d : int
        The dimension of the space that contains the unit sphere, at least 2.

    Examples
    --------
    >>> import numpy as np
    >>> import torch
    >>> from ntkcompanion.harmonics import ZonalFunction
    >>> f = ZonalFunction(np.array([1.0, 2.0]), d=2)  # f(x) = 1 + 2x₁
    >>> f(torch.eye(2))
    tensor([3., 1.])
    >>> f.compute_mean_square()
    3.0
    """

    coefficients: np.ndarray
    d: int

    def __call__(self, X: Tensor) -> Tensor:
        """Evaluate the function at the rows of `X`, which must have unit norm."""
        require_unit_rows("X", X, self.d)
        return evaluate_legendre_series(self.coefficients, self.d, X[:, 0])

    def compute_mean_square(self) -> float:
        """Compute the squared L2 norm ‖f‖₂² = Σ c_k² / N(d, k).

        Returns
        -------
        float
            The mean of f² under the uniform distribution on the sphere.
        """
        multiplicities = compute_multiplicities(self.d, len(self.coefficients) - 1)
        return float(np.sum(self.coefficients**2 / multiplicities))


def make_zonal_target(d: int, squared_norms: dict[int, float]) -> ZonalFunction:
    """Return a zonal function whose component of degree k has the squared norm a_k in the RKHS of the NTK.

        f(x) = Σ √(a_k μ_k N(d, k)) P_k(x₁)

    Parameters
    ----------
    d : int
        The dimension of the space that contains the unit sphere, at least 2.
    squared_norms : dict of int to float
        a_k ≥ 0 by degree k. The RKHS contains the degrees 0, 1 and all even degrees.

    Returns
    -------
    ZonalFunction
        The target f, whose squared RKHS norm is Σ a_k.

    Raises
    ------
    InputError
        If `squared_norms` is invalid, or the eigenvalue of one of its degrees underflows.

    Examples
    --------
    >>> from ntkcompanion.harmonics import make_zonal_target
    >>> make_zonal_target(3, {1: 0.5, 2: 0.5}).coefficients.round(3)
    array([0.   , 0.354, 0.261])
    """
    if not squared_norms or not all(k in (0, 1) or (k > 0 and k % 2 == 0) for k in squared_norms):
        raise InputError(
            f"squared_norms must have degrees in the RKHS (0, 1 or even) as keys, got {list(squared_norms)}"
        )
    degree = max(squared_norms)
    a = np.array([squared_norms.get(k, 0.0) for k in range(degree + 1)])
    if not (np.isfinite(a) & (a >= 0)).all():
        raise InputError(f"squared_norms must have finite, non-negative values, got {squared_norms}")
    squared_coefficients = a * ntk_eigenvalues(d, degree) * compute_finite_multiplicities(d, degree)
    if (squared_coefficients[a > 0] == 0).any():
        raise InputError(
            f"d={d} is too large for degree={degree}: an eigenvalue underflows; reduce d or degree"
        )
    return ZonalFunction(np.sqrt(squared_coefficients), d)


def make_rough_target(d: int, degree: int = 400) -> ZonalFunction:
    """Return a target of unit RKHS norm with nearly the minimum smoothness that the RKHS of the NTK allows.

    This is `make_zonal_target` with a_k ∝ 1/k for even k = 2, …, `degree`.

    Parameters
    ----------
    d : int
        The dimension of the space that contains the unit sphere, at least 2.
    degree : int, default=400
        The maximum degree k, at least 2.

    Returns
    -------
    ZonalFunction
        The target.

    Raises
    ------
    InputError
        If `d` is so large that the eigenvalue of one of the degrees underflows.

    Examples
    --------
    >>> from ntkcompanion.harmonics import make_rough_target
    >>> make_rough_target(3, degree=4).coefficients.round(3)
    array([0.   , 0.   , 0.302, 0.   , 0.083])
    """
    degrees = range(2, degree + 1, 2)
    normalizer = sum(1 / k for k in degrees)
    return make_zonal_target(d, {k: 1 / (k * normalizer) for k in degrees})


def make_gauss_legendre_rule(edges: Tensor, order: int = 24) -> tuple[Tensor, Tensor]:
    """Return the nodes and weights of a composite Gauss–Legendre quadrature rule.

    Parameters
    ----------
    edges : torch.Tensor of shape (m + 1,)
        The endpoints of m adjacent intervals, in ascending order.
    order : int, default=24
        The number of nodes per interval. The rule is exact for polynomials of degree below 2 · order.

    Returns
    -------
    nodes : torch.Tensor of shape (m · order,)
        The nodes, in ascending order.
    weights : torch.Tensor of shape (m · order,)
        The weight of each node.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.harmonics import make_gauss_legendre_rule
    >>> nodes, weights = make_gauss_legendre_rule(torch.tensor([0.0, 1.0, 3.0]), order=2)
    >>> round((weights @ nodes**2).item(), 3)  # the integral of x² from 0 to 3
    9.0
    """
    nodes, weights = special.roots_legendre(order)  # on the interval from −1 to 1
    left_edges, half_widths = edges[:-1, None], edges.diff()[:, None] / 2
    all_nodes = left_edges + half_widths * (edges.new_tensor(nodes) + 1)
    all_weights = half_widths * edges.new_tensor(weights)
    return all_nodes.flatten(), all_weights.flatten()


def _validate_dimension_and_degree(d: int, degree: int) -> None:
    require_count(2, d=d)
    require_count(0, degree=degree)


def _iter_legendre_polynomials(d: int, degree: int, t: Tensor) -> Iterator[Tensor]:
    """Yield P₀(t), …, P_degree(t) by (F.4): (k + d − 2) P_{k+1} = (2k + d − 2) t P_k − k P_{k−1}."""
    previous, current = torch.ones_like(t), t
    yield previous
    for k in range(1, degree + 1):
        yield current
        next_polynomial = previous * (-k / (k + d - 2))
        next_polynomial.addcmul_(t, current, value=(2 * k + d - 2) / (k + d - 2))
        previous, current = current, next_polynomial
