"""The GPU layers, which compute E networks in one batched product and never synchronize with the host."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._update_rule import UpdateRule, disable_weight_decay


class StackedLayer:
    """A layer that trains `W`, (E, fan_in, fan_out), and `b`, (E, 1, fan_out), in place."""

    def __init__(self, W: Tensor, b: Tensor, *, is_first: bool, is_last: bool) -> None:
        self.W, self.b, self._is_first, self._is_last = W, b, is_first, is_last
        self.W_mean_squares, self.b_mean_squares = torch.zeros_like(W), torch.zeros_like(b)
        self._adam_step = W.new_full((), 1e6, dtype=torch.float32)

    def forward(self, h: Tensor) -> Tensor:
        self._h = h
        z = torch.bmm(h, self.W).add_(self.b)
        return z if self._is_last else z.relu_()

    def backward_and_update(self, delta: Tensor, rule: UpdateRule) -> Tensor | None:
        h = self._h
        grad_input = None
        if not self._is_first:
            grad_input = torch.bmm(delta, self.W.mT).mul_(h.sign())  # sign(relu(z)) is the ReLU's derivative
        self._update_parameter(self.W, self.W_mean_squares, torch.bmm(h.mT, delta), rule)
        bias_gradient = delta.sum(dim=1, keepdim=True)
        self._update_parameter(self.b, self.b_mean_squares, bias_gradient, disable_weight_decay(rule))
        return grad_input

    def _update_parameter(
        self, parameter: Tensor, mean_squares: Tensor, gradient: Tensor, rule: UpdateRule
    ) -> None:
        """Apply RMSprop in one fused kernel, as Adam with β₁ = 0 and a negligible bias correction.

        With β₁ = 0, Adam's first moment equals `gradient`, so the two use the same buffer.
        """
        learning_rate, rho, epsilon, weight_decay = rule
        torch._fused_adam_(
            [parameter], [gradient], [gradient], [mean_squares], [], [self._adam_step],
            lr=learning_rate, beta1=0.0, beta2=rho, eps=epsilon, weight_decay=weight_decay,
            amsgrad=False, maximize=False,
        )  # fmt: skip


def make_stacked_layers(weights: Sequence[Tensor], biases: Sequence[Tensor]) -> list[StackedLayer]:
    """Return the layers that train `weights` and `biases` in place."""
    return [
        StackedLayer(W, b, is_first=index == 0, is_last=index == len(weights) - 1)
        for index, (W, b) in enumerate(zip(weights, biases, strict=True))
    ]


def run_forward_pass(layers: Sequence[StackedLayer], X: Tensor) -> Tensor:
    """Apply `layers` to `X` in order, and return the last layer's outputs."""
    h = X
    for layer in layers:
        h = layer.forward(h)
    return h
