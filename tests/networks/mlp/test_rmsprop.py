import copy
import math
from itertools import islice
from unittest.mock import MagicMock, Mock

import pytest
import torch
from torch.testing import assert_close

from ntkcompanion.datasets import gaussian
from ntkcompanion.networks import Ensemble, RMSprop, draw_glorot_weights
from ntkcompanion.networks.mlp import rmsprop
from ntkcompanion.networks.mlp._cpu import products
from ntkcompanion.networks.mlp._gpu.trainer import GpuTrainer
from ntkcompanion.networks.mlp.rmsprop import iter_shuffled_batches
from ntkcompanion.seeding import generator

CPU, N = torch.device("cpu"), 20
KEYS = [(0, "a"), (0, "b"), (0, "a")]


def make_data(member_count=3):
    rng = generator(1)
    # With all inputs in one orthant, some units are always inactive.
    return gaussian(rng, member_count, N, 3).abs(), gaussian(rng, member_count, N)


def train_ensemble(keys, X, y, hidden=(16, 12), mu=0.5, batch_size=None, steps=130, dtype=torch.float64):
    networks = Ensemble(draw_glorot_weights([3, *hidden, 1], keys, X.device), dtype)
    return RMSprop(networks, X, y, mu, iter_shuffled_batches(N, batch_size, keys, X.device)).train_to_step(
        steps
    )


def train_reference(key, X, y, hidden, mu, batch_size, steps):
    """Minimize objective (5.2), times 2/n, with autograd and `torch.optim.RMSprop`; return the predictor."""
    weights = [W[0].requires_grad_() for W in draw_glorot_weights([3, *hidden, 1], [key], CPU)]
    biases = [W.new_zeros(W.shape[1], requires_grad=True) for W in weights]
    optimizer = torch.optim.RMSprop(weights + biases, lr=1e-3, alpha=0.9, eps=1e-7)
    batches = iter_shuffled_batches(N, batch_size, [key], CPU)

    def predict_outputs(h):
        for W, b in zip(weights[:-1], biases[:-1], strict=True):
            h = torch.relu(h @ W + b)
        return (h @ weights[-1] + biases[-1])[:, 0]

    for _ in range(steps):
        rows = next(batches)[0] if batches else slice(None)
        optimizer.zero_grad()
        loss = (predict_outputs(X[rows]) - y[rows]).square().mean()
        (loss + mu / N * sum(W.square().sum() for W in weights)).backward()
        optimizer.step()
    return predict_outputs


@pytest.fixture(params=["sparse", "dense", "masks", "stacked"])
def layer_backend(request, monkeypatch):
    """Select the CPU's sparse loops, BLAS or mask products, or the stacked GPU layers on CPU tensors."""
    if request.param == "stacked":
        monkeypatch.setattr(rmsprop, "_get_trainer_class", Mock(return_value=GpuTrainer))
    else:
        density = math.inf if request.param == "sparse" else 0.0
        monkeypatch.setattr(products, "compute_max_sparse_density", Mock(return_value=density))
        mask_density = -1.0 if request.param == "masks" else math.inf
        monkeypatch.setattr(products, "compute_min_mask_density", Mock(return_value=mask_density))


@pytest.mark.usefixtures("layer_backend")
@pytest.mark.parametrize(
    ("member_count", "hidden", "mu", "batch_size"),
    [
        (1, (16, 12), 0.0, None),
        (3, (16, 12), 0.5, 6),
        (1, (9,), 0.1, 3),
        (2, (8, 1, 8), 0.05, None),
        (1, (), 0.3, 7),
        (1, (150, 70), 0.01, 6),  # several SIMD vectors and blocks, the last sometimes inactive
    ],
)
def test_rmsprop_matches_torch_optimizer(member_count, hidden, mu, batch_size):
    (X, y), X_test = make_data(member_count), gaussian(generator(2), 200, 3)
    outputs = train_ensemble(KEYS[:member_count], X, y, hidden, mu, batch_size, steps=200)(X_test)
    for member in range(member_count):
        reference = train_reference(KEYS[member], X[member], y[member], hidden, mu, batch_size, 200)
        assert_close(outputs[member], reference(X_test).detach(), rtol=0, atol=1e-9)


def test_member_result_is_independent_of_ensemble():
    X, y = make_data()
    ensemble_outputs = train_ensemble(KEYS, X, y, (150, 70), batch_size=6, dtype=torch.float32)(X)
    single_outputs = train_ensemble(KEYS[1:2], X[1], y[1:2], (150, 70), batch_size=6, dtype=torch.float32)(
        X[1]
    )
    assert torch.equal(ensemble_outputs[1], single_outputs[0])


@pytest.mark.parametrize("mu", [0.0, 5e-4])
def test_rmsprop_avoids_denormal_values(mu):
    X, y = make_data(1)
    trainer = RMSprop(Ensemble(draw_glorot_weights([3, 40, 40, 1], KEYS[:1], CPU)), X, y, mu)
    trainer.train_to_step(1500)
    layers = trainer._trainer.layers
    values = torch.cat(
        [torch.tensor(array).ravel() for layer in layers for array in (layer.W, layer.W_mean_squares)]
    )
    assert values[values != 0].abs().min() >= torch.finfo(torch.float32).tiny
    assert layers[1].W_mean_squares.min() < 1e-28  # v has decayed to the underflow limit
    assert (layers[1].W == 0).any() == (mu > 0)


def test_cpu_trainer_rejects_deepcopy():
    trainer = RMSprop(Ensemble(draw_glorot_weights([3, 16, 1], KEYS, CPU)), *make_data(), 0.5)
    with pytest.raises(TypeError, match="copy its `networks`"):
        copy.deepcopy(trainer)


def test_rmsprop_rejects_wrong_column_count():
    with pytest.raises(ValueError, match="X with 3 columns"):
        RMSprop(Ensemble(draw_glorot_weights([2, 16, 1], KEYS, CPU)), *make_data(), 0.5)


def test_rmsprop_fits_output_bias_when_all_units_are_inactive():
    X, y = torch.zeros(N, 3), torch.full((1, N), 0.05)
    assert_close(train_ensemble(KEYS[:1], X, y, steps=300)(X), y.double(), rtol=0, atol=2e-3)


def test_resumed_training_matches_uninterrupted_training():
    X, y = make_data()
    networks = Ensemble(draw_glorot_weights([3, 16, 12, 1], KEYS, CPU))
    trainer = RMSprop(networks, X, y, 0.5, iter_shuffled_batches(N, 6, KEYS, CPU))
    trainer.train_to_step(37)(X)
    assert torch.equal(
        trainer.train_to_step(130)(X), train_ensemble(KEYS, X, y, batch_size=6, dtype=torch.float32)(X)
    )


def test_shuffled_batches_cover_each_row_once_per_epoch():
    rows = torch.cat(list(islice(iter_shuffled_batches(N, 6, KEYS, CPU), 10)), dim=1)
    assert torch.equal(rows.reshape(3, 3, N).sort().values, torch.arange(N).expand(3, 3, N))
    assert not torch.equal(rows[0, :N], rows[0, N : 2 * N])


@pytest.mark.usefixtures("layer_backend")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e15, 1), (1e38, 1), (1, 1e30), (float("nan"), 1)])
def test_rmsprop_raises_on_overflow(x_scale, y_scale):
    X, y = make_data()
    with pytest.raises(ValueError, match="overflowed"):
        train_ensemble(KEYS, X * x_scale, y * y_scale, steps=30, dtype=torch.float32)


def test_gpu_trainer_rejects_change_of_batch_size(monkeypatch):
    monkeypatch.setattr(rmsprop, "_get_trainer_class", Mock(return_value=GpuTrainer))
    batches = iter(torch.arange(N).expand(3, N).split(12, dim=1))
    trainer = RMSprop(Ensemble(draw_glorot_weights([3, 16, 1], KEYS, CPU)), *make_data(), 0.5, batches)
    with pytest.raises(ValueError, match="sizes 12 and 8"):
        trainer.train_to_step(2)


def test_graph_capture_uses_stream_on_input_device(monkeypatch):
    cuda = MagicMock()
    for index in range(2):
        networks = Ensemble(draw_glorot_weights([3, 16, 1], KEYS, CPU))
        trainer = GpuTrainer(networks.weights, networks.biases, *make_data(), (1e-3, 0.9, 1e-7, 0.0))
        device = torch.device("cuda", index)
        trainer._X, trainer._run_step = Mock(device=device), Mock()
        with monkeypatch.context() as patch:
            patch.setattr(torch, "cuda", cuda)
            trainer._replay_graph()
        cuda.Stream.assert_called_with(device)
        assert cuda.graph.call_args.kwargs["stream"] is cuda.Stream.return_value


@pytest.mark.gpu
@pytest.mark.parametrize("batch_size", [None, 6])
def test_rmsprop_cuda_matches_cpu(batch_size):
    X, y = make_data()
    cuda_outputs = train_ensemble(KEYS, X.cuda(), y.cuda(), batch_size=batch_size)(X)
    assert_close(cuda_outputs.cpu(), train_ensemble(KEYS, X, y, batch_size=batch_size)(X), rtol=0, atol=1e-9)


@pytest.mark.gpu
def test_cuda_step_does_not_synchronize_with_host():
    X, y = (array.cuda() for array in make_data())
    trainer = RMSprop(Ensemble(draw_glorot_weights([3, 16, 1], KEYS, X.device)), X, y, 0.5)
    previous_outputs = trainer.train_to_step(2)(X)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer._trainer._run_step()
        trainer._trainer._replay_graph()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(trainer.networks(X), previous_outputs)
