"""The CPU trainer, compared with the stacked GPU layers running on CPU tensors."""

import math
from contextlib import contextmanager
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ntkcompanion._utils.threads import OPENMP_ADDRESSES
from ntkcompanion.exceptions import InputError
from ntkcompanion.networks import Ensemble, RMSprop, draw_glorot_weights
from ntkcompanion.networks.mlp._cpu import products, workspace
from ntkcompanion.networks.mlp._cpu.trainer import CpuTrainer, predict_outputs
from ntkcompanion.networks.mlp._gpu.stacked import make_stacked_layers, run_forward_pass

SIZES = st.sampled_from([1, 2, 31, 32, 33, 64, 65, 119, 120, 121, 250])  # near vector and block boundaries
# Pairs of a thread count and a team count.
THREADS = [(1, 1), (3, 1), (2, 2)] if all(OPENMP_ADDRESSES.values()) else [(1, 1)]


@contextmanager
def patch_dispatch(use_sparse, use_masks, threads):
    """Select the sparse loops or BLAS, the mask products or not, and the thread and team counts `threads`."""
    with (
        patch.object(products, "compute_max_sparse_density", return_value=math.inf if use_sparse else 0.0),
        patch.object(products, "compute_min_mask_density", return_value=-1.0 if use_masks else math.inf),
        patch.object(workspace, "choose_threads", return_value=threads),
    ):
        yield


@pytest.mark.parametrize("use_masks", [False, True])
@given(
    widths=st.lists(SIZES, min_size=1, max_size=4),
    batch_sizes=st.lists(SIZES, min_size=2, max_size=3),
    member_count=st.sampled_from([1, 3]),
    density=st.sampled_from([0.0, 0.1, 1.0]),
    decay=st.sampled_from([0.0, 0.3]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    use_sparse=st.booleans(),
    threads=st.sampled_from(THREADS),
)
def test_cpu_trainer_matches_stacked_layers(
    widths, batch_sizes, member_count, density, decay, dtype, use_sparse, use_masks, threads
):
    rng, n = np.random.default_rng(0), 150
    rule = (0.01, 0.9, 1.0, decay)  # with ε = 1, a step depends on the gradient's size, not only its sign
    tolerance = 1e3 * torch.finfo(dtype).eps

    def draw_normal(*shape):
        return torch.tensor(rng.normal(size=(member_count, *shape)), dtype=dtype)

    weights = [draw_normal(fan_in, fan_out) / fan_in**0.5 for fan_in, fan_out in pairwise([*widths, 1])]
    biases = [draw_normal(1, W.shape[2]) for W in weights]
    for b in biases[:-1]:
        b[..., rng.integers(b.shape[2] + 1) :] = -100  # these trailing units are inactive
    X, y = draw_normal(n, widths[0]) * torch.tensor(rng.random((n, widths[0])) < density), draw_normal(n)
    batches = [torch.tensor(rng.integers(-n, n, (member_count, size))) for size in batch_sizes]
    stacked = make_stacked_layers([W.clone() for W in weights], [b.clone() for b in biases])

    with patch_dispatch(use_sparse, use_masks, threads):
        outputs = predict_outputs(weights, biases, X, batch_sizes[-1] + 30)
        trainer = CpuTrainer(weights, biases, X, y, rule)
        assert trainer.run_steps(0, len(batches), iter(batches)) == len(batches)

    np.testing.assert_allclose(outputs, run_forward_pass(stacked, X)[..., 0], rtol=tolerance, atol=tolerance)
    for rows in batches:
        batch = torch.arange(member_count)[:, None], rows
        delta = (run_forward_pass(stacked, X[batch]) - y[batch][..., None]) * (2 / rows.shape[1])
        for reference in reversed(stacked):
            delta = reference.backward_and_update(delta, rule)
    for layer, reference in zip(trainer.layers, stacked, strict=True):
        for name in ("W", "b", "W_mean_squares", "b_mean_squares"):
            actual, expected = getattr(layer, name), getattr(reference, name)
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 100, err_msg=name)


@pytest.mark.parametrize("threads", THREADS[1:])
@pytest.mark.parametrize("n", [40, 150])  # the forward pass is split by columns, and by samples
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("use_masks", [False, True])
def test_sparse_training_is_bitwise_independent_of_thread_count(threads, n, dtype, use_masks):
    rng = np.random.default_rng(0)
    X, y = torch.tensor(rng.normal(size=(n, 5))), torch.tensor(rng.normal(size=(2, n)))
    weights = draw_glorot_weights([5, 200, 140, 1], [(0,), (1,)], X.device)

    def train_and_predict(threads):
        with patch_dispatch(True, use_masks, threads):
            return RMSprop(Ensemble(weights, dtype), X, y, 0.5).train_to_step(30)(X)

    assert torch.equal(train_and_predict((1, 1)), train_and_predict(threads))


def make_trainer(target_count=10, batches=None, dtype=torch.float32):
    networks = Ensemble([torch.ones(2, 3, 4), torch.ones(2, 4, 1)], dtype)
    return RMSprop(networks, torch.ones(10, 3), torch.ones(2, target_count), 0.0, batches)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (torch.tensor([[0], [10]]), "10 rows of X, but contain indices from 0 to 10"),
        (torch.tensor([[-11], [0]]), "indices from -11 to 0"),
        (torch.zeros(3, 4, dtype=torch.long), r"shape \(2, batch_size\), not \(3, 4\)"),
        (torch.zeros(2, 0, dtype=torch.long), r"not \(2, 0\)"),
    ],
)
def test_trainer_rejects_invalid_batch(batch, message):
    with pytest.raises(InputError, match=message):
        make_trainer(batches=iter([batch])).train_to_step(1)


def test_trainer_rejects_wrong_target_count():
    with pytest.raises(InputError, match=r"y must have shape \(2, 10\), not \(2, 9\)"):
        make_trainer(target_count=9)


def test_trainer_rejects_half_precision():
    with pytest.raises(InputError, match="float32 or float64"):
        make_trainer(dtype=torch.float16)
