import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from ntkcompanion.datasets import gaussian
from ntkcompanion.networks import Ensemble, draw_glorot_weights
from ntkcompanion.seeding import generator

CPU = torch.device("cpu")
KEYS = [(0, "a"), (0, "b"), (0, "a")]


def test_glorot_weights_are_uniform_and_determined_by_keys():
    (W,) = draw_glorot_weights([300, 200], KEYS, CPU)
    assert torch.equal(W[0], W[2])
    assert not torch.equal(W[0], W[1])
    assert W.abs().max() == pytest.approx((6 / 500) ** 0.5, rel=1e-3)
    assert W.var() == pytest.approx(2 / 500, rel=0.02)


@pytest.mark.parametrize("shape", [(0, 1100), (1, 1100), (600, 1100), (3, 300, 1100)])
@pytest.mark.parametrize("hidden", [(), (70,), (130, 33, 5)])
def test_ensemble_matches_dense_forward_pass(shape, hidden):
    rng = generator(0)
    networks = Ensemble(draw_glorot_weights([1100, *hidden, 1], KEYS, CPU), torch.float64)
    networks.biases = [gaussian(rng, *b.shape) for b in networks.biases]
    X = h = gaussian(rng, *shape)
    for W, b in zip(networks.weights, networks.biases, strict=True):
        z = h @ W + b
        h = z.relu()
    assert_close(networks(X), z[..., 0], rtol=0, atol=1e-12)


@pytest.mark.parametrize("columns", [3, 5])
def test_ensemble_rejects_wrong_column_count(columns):
    with pytest.raises(ValueError, match=f"X with {columns} columns, layer 0"):
        Ensemble(draw_glorot_weights([4, 8, 1], KEYS, CPU))(torch.ones(2, columns))


def test_ensemble_rejects_mismatched_layer_shapes():
    networks = Ensemble([torch.ones(1, 4, 200), torch.ones(1, 8, 1)])
    with pytest.raises(ValueError, match="layer 1 must have"):
        networks(torch.ones(2, 4))


def test_rmsprop_import_does_not_load_numba():
    program = "import sys, ntkcompanion.networks.mlp.rmsprop; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
