"""`compare_with_linearization`, compared with plain training loops and explicit Jacobians."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from ntkcompanion import InputError, compare_with_linearization

ADAM, SGD = partial(torch.optim.Adam, lr=0.01), partial(torch.optim.SGD, lr=0.1)
X = torch.randn(8, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(8) % 3
compare = partial(
    compare_with_linearization, loss=F.cross_entropy, optimizer=ADAM, steps=5, checkpoint_count=2
)


@pytest.fixture(autouse=True)
def _torch_seed():
    torch.manual_seed(0)


def make_mlp(*layers, output_count=3):
    return nn.Sequential(nn.Linear(4, 6), *layers, nn.Tanh(), nn.Linear(6, output_count)).double()


def compute_jacobian(model):
    rows = [torch.autograd.grad(value, model.parameters(), retain_graph=True) for value in model(X).flatten()]
    return torch.stack([parameters_to_vector(row) for row in rows])


def compute_drift(initial_model, model):
    initial_kernel, kernel = (J @ J.T for J in map(compute_jacobian, (initial_model, model)))
    return ((kernel - initial_kernel).norm() / initial_kernel.norm()).item()


def run_training_loop(predict, parameters, make_optimizer, steps):
    optimizer, losses = make_optimizer(parameters), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(predict(), LABELS)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return predict().detach().numpy(), losses


@pytest.mark.parametrize("optimizer", [ADAM, partial(SGD, momentum=0.9, weight_decay=0.1)])
@pytest.mark.parametrize("layer", [nn.Identity, partial(nn.BatchNorm1d, 6)])
def test_result_matches_explicit_jacobian_and_training_loop(layer, optimizer):
    model = make_mlp(layer())
    trained, initial_outputs, J = copy.deepcopy(model), model(X).detach(), compute_jacobian(model)
    outputs, losses = run_training_loop(lambda: trained(X), trained.parameters(), optimizer, 5)
    initial = parameters_to_vector(model.parameters()).detach()
    theta = initial.clone().requires_grad_()
    linearized_outputs, linearized_losses = run_training_loop(
        lambda: initial_outputs + (J @ (theta - initial)).view(8, 3), [theta], optimizer, 5
    )
    gap = np.linalg.norm(outputs - linearized_outputs) / np.linalg.norm(
        linearized_outputs - initial_outputs.numpy()
    )
    drift = compute_drift(model, trained)

    result = compare(model.eval(), X, LABELS, optimizer=optimizer)  # it must switch to training mode
    assert result.steps.tolist() == [1, 5] and result.is_drift_exact and not result.diverged
    for actual, expected in [
        (result.outputs[-1], outputs),
        (result.linearized_outputs[-1], linearized_outputs),
        (result.losses, losses),
        (result.linearized_losses, linearized_losses),
        (result.prediction_gap[-1], gap),
        (result.kernel_drift[-1], drift),
    ]:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


def test_estimated_drift_approximates_exact_drift():
    model = make_mlp(nn.BatchNorm1d(6), output_count=20)
    trained = copy.deepcopy(model)
    run_training_loop(lambda: trained(X), trained.parameters(), ADAM, 5)
    result = compare(model, X, LABELS)
    assert not result.is_drift_exact
    assert result.kernel_drift[-1] == pytest.approx(compute_drift(model, trained), rel=0.15)


def test_train_mode_false_keeps_running_statistics():
    model = make_mlp(nn.BatchNorm1d(6)).eval()
    trained = copy.deepcopy(model)
    expected, _ = run_training_loop(lambda: trained(X), trained.parameters(), ADAM, 5)
    np.testing.assert_allclose(compare(model, X, LABELS, train_mode=False).outputs[-1], expected, atol=1e-10)


@pytest.mark.parametrize("optimizer", [ADAM, partial(torch.optim.LBFGS, max_iter=2)])
def test_linear_model_has_zero_drift_and_gap(optimizer):
    result = compare(nn.Linear(4, 3), X, LABELS, optimizer=optimizer)
    assert max(result.kernel_drift.max(), result.prediction_gap.max()) < 1e-10
    assert result.losses[-1] < result.losses[0]


def test_copies_get_same_shuffled_batches_and_dropout_masks():
    model = nn.Sequential(nn.Dropout(), nn.Linear(4, 3))
    loader = DataLoader(TensorDataset(X, LABELS), batch_size=3, shuffle=True)
    for result in compare(model, loader, steps=9), compare(model, X, LABELS, batch_size=3, steps=9):
        assert result.prediction_gap.max() < 1e-10
    with_dropout, without_dropout = compare(model, X, LABELS), compare(model[1], X, LABELS)
    np.testing.assert_array_equal(with_dropout.initial_outputs, without_dropout.initial_outputs)
    assert not np.allclose(with_dropout.losses, without_dropout.losses)


def test_batch_size_visits_each_example_once_per_epoch():
    batches = []

    def record_targets(outputs, targets):
        batches.append(targets.tolist())
        return outputs.square().mean()

    compare(make_mlp(), X, np.arange(8), loss=record_targets, batch_size=4, steps=4)
    assert batches[::2] == batches[1::2]
    assert sorted(batches[0] + batches[2]) == sorted(batches[4] + batches[6]) == list(range(8))
    assert batches[0] != batches[4]


class TwoInputModel(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, left, right):
        return {"logits": self.network(torch.cat([left, right], dim=1))}


@pytest.mark.parametrize("form", ["tuple", "mapping", "tuple_loader", "mapping_loader"])
def test_input_forms_match_tensor_input(form):
    model, left, right = make_mlp(), X[:, :1], X[:, 1:]
    rows = [{"left": a, "right": b, "labels": label} for a, b, label in zip(left, right, LABELS, strict=True)]
    data = {
        "tuple": ((left.numpy(), right), LABELS.numpy().astype(np.int32)),
        "mapping": ({"right": right, "left": left}, LABELS.tolist()),
        "tuple_loader": (DataLoader(TensorDataset(left, right, LABELS), batch_size=8),),
        "mapping_loader": (DataLoader(rows, batch_size=8), "labels"),
    }[form]
    actual = compare(TwoInputModel(model), *data, output_fn=lambda output: output["logits"])
    expected = compare(model, X, LABELS)
    np.testing.assert_allclose(actual.prediction_gap, expected.prediction_gap, atol=1e-10)
    np.testing.assert_allclose(actual.kernel_drift, expected.kernel_drift, atol=1e-10)


def test_infinite_loader_is_read_only_for_probe_and_steps():
    class Stream(IterableDataset):
        row_count = 0

        def __iter__(self):
            while True:
                self.row_count += 1
                yield torch.randn(4), self.row_count % 3

    stream = Stream()
    result = compare(make_mlp(), DataLoader(stream, batch_size=4), probe_size=6)
    assert result.outputs.shape == (2, 6, 3)
    assert stream.row_count == 8 + 5 * 4


def test_loss_receives_output_shape_and_converted_class_weights():
    model, y = nn.Sequential(make_mlp(output_count=1), nn.Flatten(0)), X[:, 0]
    actual = compare(model, X, y.float(), loss=nn.MSELoss()).losses[0]
    assert actual == pytest.approx((model(X) - y).square().mean().item())
    model, weights = make_mlp(), torch.tensor([1.0, 2.0, 4.0])
    actual = compare(model, X, LABELS, loss=nn.CrossEntropyLoss(weights)).losses[0]
    assert actual == pytest.approx(F.cross_entropy(model(X), LABELS, weights.double()).item())


def test_outputs_are_recorded_on_test_examples_in_float32():
    model, X_test = make_mlp(), torch.randn(13, 4, dtype=torch.float64)
    result = compare(model, X, LABELS, X_test=X_test, probe_size=4, dtype=torch.float32)
    np.testing.assert_allclose(result.initial_outputs, model(X_test).detach(), atol=1e-5)
    expected = compare(model, X, LABELS, X_test=X_test, probe_size=4)
    np.testing.assert_allclose(result.kernel_drift, expected.kernel_drift, rtol=1e-3)


def test_comparison_does_not_modify_model():
    model = make_mlp(nn.BatchNorm1d(6), nn.Dropout()).float().eval()
    expected = copy.deepcopy(model.state_dict())
    compare(model, X, LABELS)
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)
    assert not any(layer.training for layer in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())


def test_divergence_gives_nan_from_that_checkpoint():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    result = compare(
        model, X, X, loss=F.mse_loss, optimizer=partial(SGD, lr=50), steps=30, checkpoint_count=9
    )
    assert result.diverged and np.isfinite(result.kernel_drift[0])
    np.testing.assert_array_equal(np.isnan(result.prediction_gap), np.isnan(result.kernel_drift))


def make_wide_network(scale, width=256):
    """Return a ReLU network with zero initial output, and all weights multiplied by `scale`."""
    model = nn.Sequential(
        nn.Linear(4, width, bias=False), nn.ReLU(), nn.Linear(width, 3, bias=False)
    ).double()
    first, second = torch.randn(width // 2, 4), torch.randn(3, width // 2)
    model[0].weight.data = scale * torch.cat([first, first]).double() / width**0.5
    model[2].weight.data = scale * torch.cat([second, -second], dim=1).double() / width**0.5
    return model


@pytest.mark.parametrize(("loss", "y"), [(F.mse_loss, F.one_hot(LABELS).double()), (F.cross_entropy, LABELS)])
def test_wide_network_is_lazy_only_at_large_initial_scale(loss, y):
    # The kernel is proportional to scale², so these learning rates give equal linearized dynamics.
    large, small = (
        compare(
            make_wide_network(scale), X, y, loss=loss, optimizer=partial(SGD, lr=0.3 / scale**2), steps=60
        )
        for scale in (30, 0.5)
    )
    assert max(large.kernel_drift.max(), large.prediction_gap.max()) < 0.1
    assert min(small.kernel_drift[-1], small.prediction_gap[-1]) > 0.1
    assert large.losses[-1] < large.losses[0] / 2 and small.losses[-1] < small.losses[0] / 2


class Noise(nn.Module):
    def forward(self, X):
        return X + torch.randn_like(X)


MODEL = make_mlp()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": None}, "y is required"),
        ({"y": LABELS[:3]}, "one row for each of the 8 examples, got 3"),
        ({"y": LABELS / 0}, "y contains NaN"),
        ({"steps": 0}, "steps must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"probe_size": 1}, "probe_size must be"),
        ({"loss": "mse"}, "loss must be callable"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, r"scalar tensor, got shape \(8,\)"),
        ({"optimizer": ADAM(MODEL.parameters())}, "function from parameters to a new optimizer"),
        ({"optimizer": lambda parameters: ADAM(MODEL.parameters())}, "not those of model"),
        ({"X": DataLoader(TensorDataset(X, LABELS))}, "omit y"),
        ({"X": DataLoader(X), "y": None}, "no targets"),
        ({"X": DataLoader([{"input": X[0]}]), "y": "labels"}, "key of the targets"),
        ({"X": DataLoader([]), "y": None}, "empty DataLoader"),
        ({"X_test": {"input": X}}, "X_test must have the structure of X"),
        ({"model": nn.LSTM(4, 3)}, "select it with output_fn"),
        ({"model": make_mlp(Noise())}, "differs between identical calls"),
        ({"model": nn.Linear(4, 3, bias=False), "X": 0 * X}, "zero gradient"),
    ],
)
def test_invalid_argument_raises_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        compare(**{"model": MODEL, "X": X, "y": LABELS} | arguments)
