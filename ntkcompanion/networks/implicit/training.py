"""Gradient descent and gradient flow for an implicit network, on the loss L = ½‖ŷ − y‖²."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.integrate import RK23
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from ..._utils.validation import as_tensor, require_count, require_positive
from ...exceptions import DivergenceError, EquilibriumError, InputError
from ._model import Feedback, ImplicitNetwork, Linearization

_DIVERGENCE_FACTOR = 1e4  # descent has diverged once the loss exceeds its initial value by this factor
_MIN_FLOAT32_COST = 2**24  # multiplications in A's gradient; below this, float32 saves too little


def compute_max_step_size(state: Linearization) -> float:
    """Compute 2/λmax(H), the step size above which gradient descent on the linearized network diverges.

    Parameters
    ----------
    state : Linearization
        The network's state on the training inputs, whose Gram matrix is H.

    Returns
    -------
    float
        The stability limit of the step size.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.networks import ImplicitNetwork, compute_max_step_size
    >>> round(compute_max_step_size(ImplicitNetwork(d=3, m=50).linearize(torch.eye(3))), 2)
    0.89
    """
    return (2 / torch.linalg.eigvalsh(state.gram())[-1]).item()


def run_gradient_descent(
    network: ImplicitNetwork, X: Tensor | ArrayLike, y: Tensor | ArrayLike, alpha: float, steps: int
) -> Iterator[Linearization]:
    """Train `network` in place by gradient descent, θ ← θ − α∇L(θ), on Gao et al.'s loss (5), L = ½‖ŷ − y‖².

    Both fixed-point iterations are warm-started from the solutions of the previous steps.

    Parameters
    ----------
    network : ImplicitNetwork
        The network. Its parameters are updated as the iterator is consumed.
    X : array-like of shape (n, d)
        The n training inputs, of dimension d.
    y : array-like of shape (n,)
        The targets.
    alpha : float
        The step size α. See `compute_max_step_size`.
    steps : int
        The number of steps.

    Yields
    ------
    Linearization
        The network's state on `X`, at initialization and after every step.

    Raises
    ------
    DivergenceError
        If the loss exceeds 10,000 times its initial value, or the network has no equilibrium after a step.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.networks import ImplicitNetwork, run_gradient_descent
    >>> network, X, y = ImplicitNetwork(d=3, m=50), torch.eye(3), [1.0, -1.0, 2.0]
    >>> *_, state = run_gradient_descent(network, X, y, alpha=0.3, steps=50)
    >>> state.prediction.numpy().round(2)
    array([ 1., -1.,  2.])
    """
    require_positive(alpha=alpha)
    require_count(0, steps=steps)
    initial_state = state = network.linearize(X)
    y = _validate_targets(y, state)
    residual = state.prediction - y
    divergence_threshold = _DIVERGENCE_FACTOR * (residual @ residual + network.tolerance * (y @ y)).item()
    weights = _get_detached_parameters(network)
    history = deque([state.feedback] * 3, maxlen=3)
    yield state
    for step in range(1, steps + 1):
        tolerance = _compute_gradient_tolerance(state, residual, alpha, network.tolerance)
        for name, gradient in state.compute_gradients(residual, tolerance).items():
            weights[name].sub_(gradient, alpha=alpha)
        try:
            state = network.linearize(state.X, _extrapolate_feedback(*history))
        except EquilibriumError as error:
            raise _make_divergence_error(alpha, step, initial_state, f"the solver {error}") from error
        history.append(state.feedback)
        residual = state.prediction - y
        if not (residual @ residual).item() <= divergence_threshold:
            cause = f"the loss exceeds {_DIVERGENCE_FACTOR:,.0f} times its initial value"
            raise _make_divergence_error(alpha, step, initial_state, cause)
        yield state


def _compute_gradient_tolerance(
    state: Linearization, residual: Tensor, alpha: float, tolerance: float
) -> float:
    """Return the relative error allowed in the gradients of A and W, for the step size `alpha`.

    It is `tolerance`, or more if the update is so small that the error changes A and W by less than
    `tolerance` times √m, the scale of their norms. The update's norm is at most α ‖ŷ − y‖ times the square
    root of the trace of their terms of H.
    """
    n, m = state.Z.shape
    if n * m * m < _MIN_FLOAT32_COST:
        return tolerance
    traces = state.compute_trace_terms()
    update_norm = alpha * (residual.norm() * (traces["A"] + traces["W"]).sqrt()).item()
    return tolerance * math.sqrt(m) / update_norm if 0 < update_norm < math.sqrt(m) else tolerance


def _extrapolate_feedback(oldest: Feedback, middle: Feedback, latest: Feedback) -> Feedback:
    """Extrapolate the last three feedback terms quadratically by one step: F₃ = F₀ + 3(F₂ − F₁)."""
    return Feedback(
        forward=torch.add(oldest.forward, latest.forward - middle.forward, alpha=3),
        backward=torch.add(oldest.backward, latest.backward - middle.backward, alpha=3),
    )


def run_gradient_flow(
    network: ImplicitNetwork,
    X: Tensor | ArrayLike,
    y: Tensor | ArrayLike,
    times: Tensor | ArrayLike,
    accuracy: float = 1e-4,
) -> Iterator[Linearization]:
    """Train `network` in place by Gao et al.'s gradient flow (13), dθ/dt = −∇L(θ), with L = ½‖ŷ − y‖².

    An adaptive Runge–Kutta method integrates θ(t) − θ(0). The gradient is discontinuous where a unit becomes
    active or inactive, and the trajectory can slide along such a boundary, so the cost grows as 1/`accuracy`.

    Parameters
    ----------
    network : ImplicitNetwork
        The network. Its parameters are updated as the iterator is consumed.
    X : array-like of shape (n, d)
        The n training inputs, of dimension d.
    y : array-like of shape (n,)
        The targets.
    times : array-like of shape (time_count,)
        The non-negative times t at which to yield the state, in ascending order.
    accuracy : float, default 1e-4
        The approximate bound on the Euclidean norm of each step's estimated error, relative to ‖ŷ(0) − y‖.

    Yields
    ------
    Linearization
        The network's state on `X` at each of `times`.

    Raises
    ------
    DivergenceError
        If the integrator fails.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.networks import ImplicitNetwork, run_gradient_flow
    >>> network, X, y = ImplicitNetwork(d=3, m=50), torch.eye(3), torch.ones(3)
    >>> states = run_gradient_flow(network, X, y, times=[0, 1, 2])
    >>> [round((state.prediction - y).norm().item(), 2) for state in states]
    [1.93, 0.25, 0.08]
    """
    require_positive(accuracy=accuracy)
    times = as_tensor("times", times, (1,)).tolist()
    if times[0] < 0 or times != sorted(times):
        raise InputError(f"times must be non-negative and in ascending order, not {np.array(times)}")
    state = network.linearize(X)
    y = _validate_targets(y, state)
    weights = _get_detached_parameters(network)
    origin = parameters_to_vector(weights.values())
    sizes = [weight.numel() for weight in weights.values()]

    def set_displacement(displacement: np.ndarray) -> Linearization:
        nonlocal state
        position = origin + torch.from_numpy(displacement).to(origin)
        for weight, values in zip(weights.values(), position.split(sizes), strict=True):
            weight.copy_(values.view_as(weight))
        state = network.linearize(state.X, state.feedback)
        return state

    def compute_velocity(_: float, displacement: np.ndarray) -> np.ndarray:
        current = set_displacement(displacement)
        negative_gradients = current.compute_gradients(y - current.prediction)
        return parameters_to_vector(negative_gradients[name] for name in weights).cpu().numpy()

    atol = accuracy * ((state.prediction - y).norm().item() or 1.0) / len(origin) ** 0.5
    max_step = compute_max_step_size(state)  # within RK23's stability region, which avoids rejected steps
    solver = RK23(compute_velocity, 0.0, np.zeros(len(origin)), np.inf, max_step, rtol=1e-12, atol=atol)
    for time in times:
        while solver.t < time:
            if message := solver.step():
                raise DivergenceError(
                    f"gradient flow with accuracy={accuracy:g} failed at t={solver.t:.3g}: {message}"
                )
        yield set_displacement(solver.y if time == solver.t else solver.dense_output()(time))


def _get_detached_parameters(network: ImplicitNetwork) -> dict[str, Tensor]:
    """Return the parameters of `network` by name, as views that can be updated in place."""
    return {name: parameter.detach() for name, parameter in network.named_parameters()}


def _validate_targets(y: Tensor | ArrayLike, state: Linearization) -> Tensor:
    targets = as_tensor("y", y, (1,)).to(state.prediction)
    if len(targets) != len(state.X):
        raise InputError(
            f"y has {len(targets)} values, but X has {len(state.X)} rows; the lengths must be equal"
        )
    return targets


def _make_divergence_error(
    alpha: float, step: int, initial_state: Linearization, cause: str
) -> DivergenceError:
    return DivergenceError(
        f"gradient descent with alpha={alpha:.3g} diverged at step {step}; reduce alpha. At initialization, "
        f"the stable limit 2/λmax(H) was {compute_max_step_size(initial_state):.3g}. Cause: {cause}"
    )
