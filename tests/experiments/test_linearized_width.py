"""Figure 1's linearized networks, against gradient descent on an explicit Jacobian."""

import itertools
from dataclasses import replace

import pytest
import torch

from ntkcompanion import ImplicitNetwork
from ntkcompanion.exceptions import DivergenceError, InputError
from ntkcompanion.experiments.implicit_width import compute_common_step_size, load_normalized_images
from ntkcompanion.experiments.linearized_width import LinearizedWidthCurves
from ntkcompanion.seeding import generator

WIDTH, N = 4, 6
EXPERIMENT = LinearizedWidthCurves(
    datasets=["mnist_0_1"],
    widths=[WIDTH],
    replications=1,
    n=N,
    epochs=7,
    labels=(0, 1),
    steps=[0.05, 0.2],
    tolerance=1e-12,
)


@pytest.mark.parametrize("start", ["published", "fan_in"])
def test_losses_match_gradient_descent_from_every_sign_pattern(start):
    splits = [load_normalized_images("mnist_0_1", split, N) for split in ("train", "test")]
    X, signs = map(torch.cat, zip(*splits, strict=True))
    y = (signs + 1) / 2
    seed = generator(0, "implicit width", "mnist_0_1", WIDTH, 0)
    network = ImplicitNetwork(784, WIDTH, start=start, seed=seed, tolerance=1e-12)
    gradients = [torch.autograd.grad(network(x[None]).sum(), list(network.parameters())) for x in X]
    jacobian = torch.stack([torch.nn.utils.parameters_to_vector(gradient) for gradient in gradients])

    state = network.linearize(X)
    patterns = torch.tensor(list(itertools.product([-1.0, 1.0], repeat=2 * WIDTH)), dtype=torch.float64)
    all_predictions = network.u[0].abs().item() * patterns @ torch.cat([state.Z, state.Phi], dim=1).T

    rows = replace(EXPERIMENT, start=start).run().set_index(["step", "epoch"])
    assert rows.loc[0.05].index.tolist() == [0, 1, 2, 5, 7]
    for prefix, predictions in [("", state.prediction[None]), ("expected_", all_predictions)]:
        for (step, epoch), row in rows.iterrows():
            alpha = step * compute_common_step_size(X[:N], "mnist_0_1", start)
            displacements = torch.zeros(len(predictions), jacobian.shape[1], dtype=torch.float64)
            for _ in range(epoch):
                displacements -= alpha * (predictions + displacements @ jacobian.T - y)[:, :N] @ jacobian[:N]
            losses = (predictions + displacements @ jacobian.T - y).square() / 2
            assert row[f"{prefix}train_loss"] == pytest.approx(losses[:, :N].mean().item())
            assert row[f"{prefix}test_loss"] == pytest.approx(losses[:, N:].mean().item())


def test_run_rejects_unstable_or_nonpositive_step():
    with pytest.raises(DivergenceError, match=r"step=100 .* reduce steps"):
        replace(EXPERIMENT, steps=[0.1, 100]).run()
    with pytest.raises(InputError, match="step"):
        replace(EXPERIMENT, steps=[0]).run()
