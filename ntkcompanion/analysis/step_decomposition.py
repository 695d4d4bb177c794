"""Decomposition of a gradient descent step into the terms that a convergence proof must bound."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor

from ..networks.implicit._model import ImplicitNetwork
from ..networks.implicit.training import run_gradient_descent


class StepDecomposition(NamedTuple):
    """Two decompositions of one update of the residual r = ŷ − y. Each field is (n,).

    With K = ZZᵀ + ΦΦᵀ, the next residual is r + linear + remainder = r − αKr + cross.
    """

    residual: Tensor  # r, before the step
    linear: Tensor  # −αHr, the step of the linearized network
    remainder: Tensor  # the linearization error
    cross: Tensor  # ΔZ u + ΔΦ v with the new u and v, the term that equation (42) bounds


def decompose_steps(
    network: ImplicitNetwork, X: Tensor, y: Tensor, alpha: float, steps: int
) -> Iterator[StepDecomposition]:
    """Yield the decomposition of each of `steps` gradient descent steps of size `alpha`.

    `network` is trained in place on the inputs `X`, (n, d), and the targets `y`, (n,).
    """
    for old, new in pairwise(run_gradient_descent(network, X, y, alpha, steps)):
        residual = old.prediction - y
        linear = -alpha * old.gram() @ residual
        remainder = new.prediction - old.prediction - linear
        cross = (new.Z - old.Z) @ network.u.detach() + (new.Phi - old.Phi) @ network.v.detach()
        yield StepDecomposition(residual, linear, remainder, cross)
