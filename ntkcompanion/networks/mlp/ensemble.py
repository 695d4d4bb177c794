"""An ensemble of E fully connected ReLU networks with one output. Axis 0 of each tensor has length E."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ...exceptions import InputError
from ...seeding import Key, generator
from ._gpu.stacked import make_stacked_layers, run_forward_pass


def draw_glorot_weights(widths: Sequence[int], keys: Sequence[Key], device: torch.device) -> list[Tensor]:
    """Draw the weights of E networks from Glorot's initialization, uniform on ±√(6 / (fan_in + fan_out)).

    Parameters
    ----------
    widths : sequence of int
        The layer widths, from the input dimension to the output dimension, which is 1 for an `Ensemble`.
    keys : sequence of tuple
        The arguments of `ntkcompanion.seeding.generator` for each of the E networks: a seed, and any labels.
        Equal keys give equal weights.
    device : torch.device
        The device of the weights.

    Returns
    -------
    list of Tensor of shape (E, fan_in, fan_out)
        The float64 weights of each layer, where fan_in and fan_out are consecutive entries of `widths`.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.networks import draw_glorot_weights
    >>> weights = draw_glorot_weights([3, 16, 1], keys=[(0,), (1,)], device=torch.device("cpu"))
    >>> [tuple(W.shape) for W in weights]
    [(2, 3, 16), (2, 16, 1)]
    """
    generators = {key: generator(*key, "weights") for key in keys}
    weights = []
    for shape in pairwise(widths):
        limit = math.sqrt(6 / sum(shape))
        weights_by_key = {
            key: torch.from_numpy(rng.uniform(-limit, limit, shape)).to(device)
            for key, rng in generators.items()
        }
        weights.append(torch.stack([weights_by_key[key] for key in keys]))
    return weights


class Ensemble:
    """An ensemble of E fully connected ReLU networks of equal shape, each with one output.

    A hidden layer computes relu(hW + b), and the last layer hW + b. Calling the ensemble on n inputs, of
    shape (n, d) for all networks or (E, n, d) for each, returns the outputs, of shape (E, n).

    Parameters
    ----------
    weights : sequence of Tensor of shape (E, fan_in, fan_out)
        The initial weights of each layer, which are copied. The first fan_in is d, and the last fan_out is 1.
    dtype : torch.dtype, default torch.float32
        The dtype of the parameters: float32 or float64.

    Attributes
    ----------
    weights : list of Tensor of shape (E, fan_in, fan_out)
        The weights of each layer.
    biases : list of Tensor of shape (E, 1, fan_out)
        The biases of each layer, initialized to 0.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.networks import Ensemble
    >>> networks = Ensemble([torch.tensor([[[1.0, -1.0]]]), torch.ones(1, 2, 1)])  # f(x) = |x|
    >>> networks(torch.tensor([[3.0], [-2.0]]))
    tensor([[3., 2.]])
    """

    def __init__(self, weights: Sequence[Tensor], dtype: torch.dtype = torch.float32) -> None:
        self.weights = [W.to(dtype, copy=True) for W in weights]
        self.biases = [W.new_zeros(len(W), 1, W.shape[2]) for W in self.weights]

    def __call__(self, X: Tensor) -> Tensor:
        """Return the outputs, of shape (E, n), for `X` of shape (n, d) or (E, n, d)."""
        validate_shapes(self, X)
        W, batch_size = self.weights[0], self._choose_batch_size()
        if W.is_cpu:
            from ._cpu.trainer import predict_outputs  # deferred, because importing Numba is slow

            return predict_outputs(self.weights, self.biases, X, batch_size)
        outputs, layers = W.new_empty(len(W), X.shape[-2], 1), make_stacked_layers(self.weights, self.biases)
        for inputs, out in zip(X.split(batch_size, dim=-2), outputs.split(batch_size, dim=1), strict=True):
            out[:] = run_forward_pass(layers, inputs.to(W).expand(len(W), -1, -1))
        return outputs[..., 0]

    def _choose_batch_size(self) -> int:
        """Return a number of rows whose activations fit in a CPU's cache, or saturate a GPU."""
        max_width = max(max(W.shape[1:]) for W in self.weights)
        if self.weights[0].is_cpu:
            return max(256, 2**18 // max(max_width, 256))  # narrow rows are padded
        return max(1, 2**28 // (len(self.weights[0]) * max_width))


def validate_shapes(networks: Ensemble, X: Tensor) -> None:
    """Raise `InputError` unless `networks` maps `X` to one output. The CPU loops have no bounds checks."""
    member_count = len(networks.weights[0])
    widths = [X.shape[-1], *(W.shape[-1] for W in networks.weights[:-1]), 1]
    for index, (fan_in, fan_out) in enumerate(pairwise(widths)):
        actual = tuple(networks.weights[index].shape), tuple(networks.biases[index].shape)
        expected = (member_count, fan_in, fan_out), (member_count, 1, fan_out)
        if actual != expected:
            raise InputError(
                f"for X with {widths[0]} columns, layer {index} must have weights and biases of shapes "
                f"{expected}, not {actual}"
            )
