"""Gradient descent with weight decay on the circle, at a cost per step that is logarithmic in n.

A neuron is active on half of the circle. So m neurons partition the circle into 2m + 1 arcs, and the network
is linear on each arc. A step needs only three sums over each arc's points, which prefix sums provide.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import ArrayLike

from .._utils.validation import as_tensor, require_nonnegative, require_positive
from ..exceptions import InputError
from .shallow import DIVERGENCE_FACTOR, ShallowNetwork, make_step_intervals

_STEPS_PER_CALL = 1000  # Python handles Ctrl-C only between calls of the compiled loop


def train_on_circle(
    start: ShallowNetwork, angles: ArrayLike, y: ArrayLike, steps: Iterable[int], *, eta: float, mu: float
) -> list[ShallowNetwork]:
    """Train the hidden layer on the points (cos φ, sin φ), with the same result as `train_hidden_layer`.

    This is Hu et al.'s update (5.1) with η₁ = η₂ = `eta`, computed on the CPU. For m neurons and n points, a
    step costs O(m log(mn)) instead of O(mn). A neuron whose preactivation at a point is exactly 0 may count
    as either active or inactive there. The first call compiles the loop, which takes seconds, and caches it.

    Parameters
    ----------
    start : ShallowNetwork
        The initial network, with input dimension 2. It is not modified.
    angles : array-like of shape (n,)
        The angles φ of the n training points, in radians.
    y : array-like of shape (n,)
        The targets.
    steps : iterable of int
        The step counts at which to return the network, in ascending order.
    eta : float
        The step size η.
    mu : float
        The weight decay coefficient μ ≥ 0.

    Returns
    -------
    list of ShallowNetwork
        The network after each of `steps`, on the device of `start`.

    Raises
    ------
    InputError
        If an argument is invalid, or gradient descent diverges.

    Examples
    --------
    >>> import numpy as np
    >>> from ntkcompanion.networks import ShallowNetwork, train_on_circle
    >>> from ntkcompanion.seeding import generator
    >>> start = ShallowNetwork.initialize(generator(0), m=100, d=2, tau=1.0, paired=True)
    >>> angles = np.linspace(0, 2 * np.pi, 10_000, endpoint=False)
    >>> (network,) = train_on_circle(start, angles, np.cos(angles), [200], eta=1e-4, mu=1.0)
    >>> network([[1.0, 0.0], [-1.0, 0.0]]).numpy().round(1)
    array([ 1., -1.])
    """
    from ._descent_loops import run_circle_steps, sort_sample  # deferred, because it imports Numba

    angles, y = as_tensor("angles", angles, (1,)).cpu().numpy(), as_tensor("y", y, (1,)).cpu().numpy()
    if len(y) != len(angles):
        raise InputError(f"y has {len(y)} values, but angles has {len(angles)}; the lengths must be equal")
    require_positive(eta=eta)
    require_nonnegative(mu=mu)
    intervals = make_step_intervals(steps)
    if len(start.weights) != 2:
        raise InputError(f"start has input dimension {len(start.weights)}, but the circle requires 2")
    real, imaginary = start.weights.cpu().double().numpy()
    if start.signs.shape != real.shape:
        raise InputError(f"start has {len(real)} neurons, but signs of shape {tuple(start.signs.shape)}")
    w, sample = real + 1j * imaginary, sort_sample(angles, y)
    output_weights = start.signs.cpu().numpy() / math.sqrt(len(w))
    divergence_threshold = DIVERGENCE_FACTOR * (np.linalg.norm(w) + np.linalg.norm(y))
    networks = []
    for interval in intervals:
        for offset in range(0, len(interval), _STEPS_PER_CALL):
            step_count = min(_STEPS_PER_CALL, len(interval) - offset)
            run_circle_steps(w, output_weights, sample, float(eta), float(mu), step_count)
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.linalg.norm(w) <= divergence_threshold:
                raise InputError(
                    f"gradient descent with eta={eta:g} diverged by step {interval.stop}; reduce eta"
                )
        weights = torch.from_numpy(np.stack([w.real, w.imag]))
        networks.append(ShallowNetwork(weights.to(start.weights.device), start.signs))
    return networks
