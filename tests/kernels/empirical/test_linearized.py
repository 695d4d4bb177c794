"""`linearize_model`, compared with explicit Jacobians and with kernel gradient descent."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.utils.checkpoint import checkpoint

from ntkcompanion import InputError, empirical_ntk, linearize_model

EXACT = {"rtol": 0, "atol": 1e-10}


class Lambda(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer or nn.Linear(4, 4)

    def forward(self, *inputs, **options):
        return self.function(self.layer, *inputs, **options)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, gradient):
        return 3 * context.saved_tensors[0] ** 2 * gradient


class OnceDifferentiableCube(Cube):
    backward = staticmethod(torch.autograd.function.once_differentiable(Cube.backward))


def make_mlp():
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2))


def make_batch_norm_cnn():
    layers = nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(12, 3)
    return nn.Sequential(*layers)


def make_shared_layer_model():
    layer = nn.Linear(4, 4)
    return nn.Sequential(layer, nn.Tanh(), layer)


def make_partly_frozen_model():
    model = make_mlp()
    model[0].weight.requires_grad_(False)
    model.unused = nn.Parameter(torch.ones(2))
    return model


def make_closure_hook_model():
    model = make_mlp()
    model[2].register_forward_hook(lambda layer, inputs, output: output * model[0].bias.sum())
    return model


def normalize_without_gradient(layer, X):
    with torch.no_grad():
        norm = layer.weight.norm()
    return layer(X).tanh() / norm


MODELS = {
    "mlp": make_mlp,
    "batch_norm_train": make_batch_norm_cnn,
    "batch_norm_eval": lambda: make_batch_norm_cnn().eval(),
    "transformer": lambda: nn.TransformerEncoderLayer(4, 2, 6, dropout=0, batch_first=True),
    "lstm": lambda: Lambda(lambda lstm, X: lstm(X)[0], nn.LSTM(4, 2, batch_first=True)),
    "embedding": lambda: Lambda(lambda table, X: table(X.argmax(2)).softmax(2), nn.Embedding(4, 3)),
    "shared_layer": make_shared_layer_model,
    "partly_frozen": make_partly_frozen_model,
    "closure_hook": make_closure_hook_model,
    "weight_norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)),
    "no_grad_block": lambda: Lambda(normalize_without_gradient),
    "custom_function": lambda: Lambda(lambda layer, X: Cube.apply(layer(X))),
    "checkpoint": lambda: Lambda(lambda layer, X: checkpoint(layer, X, use_reentrant=False).sin()),
    "data_dependent_branch": lambda: Lambda(
        lambda layer, X: layer(X).sin() if X.sum() > 0 else layer(X).cos()
    ),
}


@pytest.fixture(autouse=True)
def _torch_seed():
    torch.manual_seed(0)


def get_trainable(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def compute_jacobian(model, X):
    """Return the outputs of `model` and their Jacobian, with one backward pass per output."""
    outputs = model(X)
    rows = [
        torch.autograd.grad(value, get_trainable(model), retain_graph=True, materialize_grads=True)
        for value in outputs.flatten()
    ]
    return outputs.detach(), torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])


@torch.no_grad()
def perturb_parameters(model):
    """Add standard normal noise to the trainable parameters, and return it as one vector."""
    noise = [torch.randn_like(parameter) for parameter in get_trainable(model)]
    for parameter, part in zip(get_trainable(model), noise, strict=True):
        parameter.add_(part)
    return parameters_to_vector(noise)


@pytest.mark.parametrize("name", MODELS)
def test_output_and_gradient_match_explicit_jacobian(name):
    model, X = MODELS[name]().double(), torch.randn(5, 3, 4, dtype=torch.float64)
    linearized = linearize_model(model)
    initial_outputs, J = compute_jacobian(model, X)
    displacement = perturb_parameters(linearized)
    outputs, actual_jacobian = compute_jacobian(linearized, X)
    torch.testing.assert_close(outputs, initial_outputs + (J @ displacement).view_as(outputs), **EXACT)
    torch.testing.assert_close(actual_jacobian, J, **EXACT)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(n=st.integers(1, 6), steps=st.integers(1, 8), fraction=st.floats(0.1, 1.9))
def test_sgd_matches_closed_form_kernel_descent(n, steps, fraction):
    model, (X, Z) = make_mlp().double(), torch.randn(2, n, 4, dtype=torch.float64)
    y = torch.randn(n, 2, dtype=torch.float64)
    (f_X, J_X), (f_Z, J_Z) = compute_jacobian(model, X), compute_jacobian(model, Z)
    K = J_X @ J_X.T
    eta = fraction / torch.linalg.eigvalsh(K)[-1].item()
    identity = torch.eye(2 * n, dtype=torch.float64)
    fitted_part = (identity - torch.linalg.matrix_power(identity - eta * K, steps)) @ (y - f_X).flatten()
    expected = f_Z + (J_Z @ J_X.T @ torch.linalg.solve(K, fitted_part)).view(n, 2)

    linearized = linearize_model(model)
    optimizer = torch.optim.SGD(linearized.parameters(), lr=eta)
    for _ in range(steps):
        optimizer.zero_grad()
        ((linearized(X) - y).square().sum() / 2).backward()
        optimizer.step()
    torch.testing.assert_close(linearized(Z), expected, **EXACT)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # vmap cannot run the linearized model
def test_empirical_ntk_is_constant_in_parameters():
    model, X = make_mlp().double(), torch.randn(4, 4, dtype=torch.float64)
    linearized = linearize_model(model)
    perturb_parameters(linearized)
    torch.testing.assert_close(empirical_ntk(linearized, X), empirical_ntk(model, X), **EXACT)


@pytest.mark.parametrize("name", ["mlp", "batch_norm_eval"])
def test_input_gradient_matches_finite_differences(name):
    linearized = linearize_model(MODELS[name]().double())
    perturb_parameters(linearized)
    assert torch.autograd.gradcheck(linearized, torch.randn(3, 3, 4, dtype=torch.float64, requires_grad=True))


@pytest.mark.parametrize("name", ["batch_norm_train", "transformer"])
def test_input_gradient_through_normalization_raises_input_error(name):
    with pytest.raises(InputError, match="detach the inputs"):
        linearize_model(MODELS[name]())(torch.randn(3, 3, 4, requires_grad=True))


@pytest.mark.parametrize("name", ["batch_norm_train", "closure_hook"])
def test_training_does_not_modify_model(name):
    model = MODELS[name]()
    expected = copy.deepcopy(model.state_dict())
    linearized = linearize_model(model)
    linearized(torch.randn(5, 3, 4)).square().sum().backward()
    torch.optim.Adam(linearized.parameters()).step()
    linearized.eval().double()
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert all(layer.training for layer in model.modules())


@pytest.mark.parametrize("is_training", [True, False])
def test_batch_norm_keeps_its_mode(is_training):
    model, X = make_batch_norm_cnn().train(is_training), torch.randn(5, 3, 4)
    linearized = linearize_model(model)
    torch.testing.assert_close(linearized.train(not is_training)(X), model(X))


def test_dropout_follows_mode_with_one_mask_for_both_terms():
    model, X = nn.Sequential(nn.Linear(4, 50), nn.Dropout()), torch.randn(5, 4)
    linearized = linearize_model(model)
    perturb_parameters(linearized)
    expected, actual = linearized.eval()(X), linearized.train()(X)
    assert expected.all() and not actual.all()
    torch.testing.assert_close(actual, 2 * expected * (actual != 0))


def test_forward_preserves_keyword_arguments_and_output_structure():
    model = Lambda(lambda layer, x, *, factor: {"pair": (layer(x) * factor, None), "sign": x > 0})
    linearized, X = linearize_model(model), torch.randn(3, 4)
    perturb_parameters(linearized)
    weight, bias = linearized.parameters()
    expected = {"pair": (2 * (X @ weight.T + bias), None), "sign": X > 0}
    torch.testing.assert_close(linearized(x=X, factor=2), expected)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_forward_runs_without_grad_mode(context):
    linearized, X = linearize_model(make_mlp()), torch.randn(3, 4)
    perturb_parameters(linearized)
    with context():
        actual = linearized(X.clone())
    assert not actual.requires_grad
    torch.testing.assert_close(actual, linearized(X))


@pytest.mark.parametrize("name", ["lstm", "transformer"])
def test_float32_matches_float64(name):
    linearized, X = linearize_model(MODELS[name]()).eval(), torch.randn(5, 3, 4)
    perturb_parameters(linearized)
    actual = linearized(X)
    actual.sum().backward()
    torch.testing.assert_close(actual, linearized.double()(X.double()).float(), rtol=1e-4, atol=1e-4)


def test_state_dict_restores_initial_and_current_parameters():
    saved, restored, X = linearize_model(make_mlp()), linearize_model(make_mlp()), torch.randn(3, 4)
    perturb_parameters(saved)
    restored.load_state_dict(saved.state_dict())
    assert torch.equal(restored(X), saved(X))
    assert torch.equal(copy.deepcopy(saved)(X), saved(X))


def make_stale_tensor_model():
    layer = nn.Linear(4, 4)
    stale = 2 * layer.bias
    return Lambda(lambda layer, X: layer(X) + stale, layer)


@pytest.mark.parametrize(
    ("make_model", "message"),
    [
        (nn.ReLU, "no trainable parameters"),
        (lambda: Lambda(lambda layer, X: layer(X).detach()), "no tensor that depends"),
        (make_stale_tensor_model, "computed from its parameters before"),
        (
            lambda: Lambda(lambda layer, X: layer(X) + OnceDifferentiableCube.apply(layer(X))),
            "backward pass is not differentiable",
        ),
    ],
)
def test_invalid_model_raises_input_error(make_model, message):
    with pytest.raises(InputError, match=message):
        linearize_model(make_model())(torch.randn(3, 4))
