"""The implicit network, against autograd through its unrolled iteration."""

import math

import numpy as np
import pytest
import torch
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, stack_module_state, vmap

from ntkcompanion import ImplicitNetwork
from ntkcompanion.datasets import gaussian, sphere
from ntkcompanion.exceptions import DivergenceError, EquilibriumError
from ntkcompanion.networks import compute_max_step_size, run_gradient_descent, run_gradient_flow
from ntkcompanion.networks.implicit._model import INITIALIZATIONS, Feedback
from ntkcompanion.networks.implicit.invariants import (
    compute_min_eigenvalue,
    compute_norm_constant,
    track_invariants,
)
from ntkcompanion.seeding import generator

# torch's forward mode calls a function that torch has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script`")

X = sphere(generator(0, "inputs"), 7, 4)
y = gaussian(generator(0, "labels"), 7)


def make_network(m=24, **options):
    return ImplicitNetwork(4, m, **{"gamma": 0.4, "tolerance": 1e-13} | options)


def copy_weights(net):
    return {name: parameter.detach().clone() for name, parameter in net.named_parameters()}


def predict_unrolled(theta, gamma=0.4, X=X, depth=60, start="appendix"):
    sqrt_width = math.sqrt(len(theta["A"]))
    Phi = (X @ theta["W"].T).relu() / (1 if start == "fan_in" else sqrt_width)
    Z = torch.zeros_like(Phi)
    for _ in range(depth):
        Z = (gamma / sqrt_width * Z @ theta["A"].T + Phi).relu()
    return Z @ theta["u"] + Phi @ theta["v"]


def compute_unrolled_gradients(theta, start="appendix"):
    theta = {name: value.clone().requires_grad_() for name, value in theta.items()}
    ((predict_unrolled(theta, start=start) - y).square().sum() / 2).backward()
    return {name: value.grad for name, value in theta.items()}


def assert_close(actual, expected, tolerance=1e-10):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("start", INITIALIZATIONS)
def test_implicit_and_explicit_gradients_match_unrolled_autograd(start):
    net = make_network(start=start)
    expected = compute_unrolled_gradients(copy_weights(net), start)
    ((net(X) - y).square().sum() / 2).backward()
    assert_close({name: parameter.grad for name, parameter in net.named_parameters()}, expected)
    state = net.linearize(X)
    assert_close(state.prediction, predict_unrolled(copy_weights(net), start=start))
    assert_close(state.compute_gradients(state.prediction - y), expected)


def test_gradients_match_unrolled_autograd_with_converged_guess():
    net = make_network()
    forward, backward = net.linearize(X).feedback
    for guess in [Feedback(forward, backward), Feedback(forward, torch.zeros_like(backward))]:
        state = net.linearize(X, guess)
        assert_close(
            state.compute_gradients(state.prediction - y), compute_unrolled_gradients(copy_weights(net))
        )


def test_network_passes_gradcheck_for_weights_and_inputs():
    net = make_network(6)

    def predict_with_weights(inputs, *values):
        return functional_call(net, dict(zip("WAuv", values, strict=True)), (inputs,))

    assert torch.autograd.gradcheck(
        predict_with_weights, [t.requires_grad_() for t in (X.clone(), *copy_weights(net).values())]
    )


def predict_implicit(theta, X=X):
    return functional_call(make_network(len(theta["A"])), theta, (X,))


@pytest.mark.parametrize("jacobian", [jacrev, jacfwd])
def test_torch_func_jacobian_matches_unrolled_jacobian(jacobian):
    theta = copy_weights(make_network(10))
    expected = jacrev(lambda theta, X: predict_unrolled(theta, X=X), (0, 1))(theta, X)
    assert_close(jacobian(predict_implicit, (0, 1))(theta, X), expected)


def test_per_sample_gradients_match_jacobian():
    theta = copy_weights(make_network())
    rows = vmap(grad(lambda theta, x: predict_implicit(theta, x[None])[0]), (None, 0))(theta, X)
    assert_close(rows, jacrev(predict_unrolled)(theta))


def test_vmap_over_weights_matches_unrolled_outputs_and_jacobians():
    stacked, _ = stack_module_state([make_network(seed=seed) for seed in range(3)])
    assert_close(vmap(predict_implicit)(stacked), vmap(predict_unrolled)(stacked))
    assert_close(vmap(jacrev(predict_implicit))(stacked), vmap(jacrev(predict_unrolled))(stacked))


def test_vmap_over_inputs_matches_loop_and_rejects_nan():
    batches = torch.stack([X, -X], dim=1)
    assert_close(vmap(make_network(), 1)(batches), torch.stack([make_network()(X), make_network()(-X)]))
    with pytest.raises(ValueError, match="X contains NaN"):
        vmap(make_network(), 1)(batches * math.nan)


def test_grad_of_single_parameter_works_above_blas_threshold():
    net, rows = make_network(200), sphere(generator(1), 700, 4)
    theta = copy_weights(net)
    gradient = grad(lambda u: functional_call(net, theta | {"u": u}, (rows,)).sum())(theta["u"])
    assert_close(gradient, net.linearize(rows).Z.sum(0))


def test_hessian_matches_unrolled_hessian():
    theta = copy_weights(make_network(6))
    expected = jacrev(grad(lambda theta: predict_unrolled(theta, depth=40).square().sum()))(theta)
    assert_close(jacrev(grad(lambda theta: predict_implicit(theta).square().sum()))(theta), expected)
    assert_close(hessian(lambda theta: predict_implicit(theta).square().sum())(theta), expected)


def test_saved_tensor_size_is_independent_of_iteration_count():
    def count_saved_elements(tolerance):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            make_network(tolerance=tolerance)(X)
        return sum(sizes)

    assert 0 < count_saved_elements(1e-2) == count_saved_elements(1e-14)


@pytest.mark.parametrize("start", INITIALIZATIONS)
def test_gram_terms_match_jacobian_products(start):
    net = make_network(start=start)
    state = net.linearize(X)
    jacobians = jacrev(lambda theta: predict_unrolled(theta, start=start))(copy_weights(net))
    expected = {name: J.flatten(1) @ J.flatten(1).T for name, J in jacobians.items()}
    assert_close(state.compute_gram_terms(), expected)
    assert_close(state.gram(), sum(expected.values()))
    assert state.compute_gram_trace() == pytest.approx(sum(expected.values()).trace().item())


def test_initializations_differ_only_in_scale():
    small, large, fan_in = (
        copy_weights(make_network(start=start)) for start in ("appendix", "published", "fan_in")
    )
    assert set(large["u"].tolist()) == {-1, 1} and not torch.equal(large["u"], large["v"])
    assert_close(small, large | {name: large[name] / math.sqrt(24) for name in "uv"})
    assert_close(fan_in, small | {"W": small["W"] / math.sqrt(4)})


@pytest.mark.parametrize("gamma", [0, 0.4, 0.95])
def test_identity_initialization_has_published_weights_and_closed_form_equilibrium(gamma):
    net = make_network(start="identity", gamma=gamma)
    expected = copy_weights(make_network(start="published")) | {
        "A": math.sqrt(24) * torch.eye(24, dtype=torch.float64)
    }
    assert_close(copy_weights(net), expected)
    state = net.linearize(X)
    assert_close(state.Z, state.Phi / (1 - gamma))


def test_identity_initialization_rejects_gamma_without_equilibrium():
    with pytest.raises(ValueError, match="no equilibrium for gamma=1"):
        make_network(start="identity", gamma=1)


def test_float64_network_ignores_reduced_float32_precision():
    matmul, expected = torch.backends.mkldnn.matmul, make_network(200)(X)
    original_precision, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        assert_close(make_network(200)(X), expected, 1e-12)
    finally:
        matmul.fp32_precision = original_precision


def test_equilibrium_error_reports_residual_and_norm():
    with pytest.raises(EquilibriumError, match=r"residual is .* γ‖A‖/√m = "):
        make_network(100, gamma=3.0)(X)


def test_network_accepts_zero_parallel_and_unnormalized_rows():
    rows = torch.stack([0 * X[0], X[0], X[0], -X[0], 1e6 * X[0]])
    net = make_network()
    torch.testing.assert_close(
        net(rows).detach(), predict_unrolled(copy_weights(net), X=rows), rtol=1e-10, atol=0
    )
    assert net.linearize(rows).gram().isfinite().all()


def test_min_eigenvalue_rejects_unnormalized_or_parallel_rows():
    assert compute_min_eigenvalue(X) > 0
    assert compute_min_eigenvalue(torch.eye(2)) == pytest.approx(1 / 2 - 1 / (2 * math.pi))
    with pytest.raises(ValueError, match=r"X .* row 0 has \w+ 2\b"):
        compute_min_eigenvalue(2 * X)
    with pytest.raises(ValueError, match="rows 2 and 7 of X are parallel"):
        compute_min_eigenvalue(torch.cat([X, -X[2:3]]))


def test_network_converts_array_likes_to_float64():
    net, rows = make_network(), np.arange(-6, 10).reshape(4, 4)
    read_only = np.broadcast_to(rows.astype(float), (4, 4))
    expected = net(torch.tensor(rows, dtype=torch.float64))
    for array in (
        rows,
        rows.tolist(),
        rows.astype(np.float32),
        np.asfortranarray(rows),
        read_only,
        torch.tensor(rows),
    ):
        assert_close(net(array), expected)


def test_float32_network_trains_with_adam():
    net = make_network().float()
    assert_close(net(X).double(), make_network()(X), 1e-6)
    optimizer = torch.optim.Adam(net.parameters(), lr=0.05)
    for _ in range(100):
        optimizer.zero_grad()
        loss = (net(X) - y).square().mean()
        loss.backward()
        optimizer.step()
    assert loss < 0.02 * y.square().mean()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_network(0), "m must"),
        (lambda: make_network(gamma=-1), "gamma must"),
        (lambda: make_network(start="zero"), "start must"),
        (lambda: make_network(seed=0.5), "seed must"),
        (lambda: make_network()(X * math.nan), "X contains NaN"),
        (lambda: make_network()(X[:0]), "X is empty"),
        (lambda: make_network()(X[:, :3]), "X has 3 columns"),
        (lambda: next(run_gradient_descent(make_network(), X, y[:3], 0.1, 1)), "y has 3 values"),
        (lambda: next(run_gradient_descent(make_network(), X, y, 0.0, 1)), "alpha must"),
        (lambda: next(run_gradient_flow(make_network(), X, y, [1.0, 0.5])), "times must"),
    ],
)
def test_error_message_names_invalid_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_network_rejects_width_exceeding_memory_before_allocation():
    with pytest.raises(MemoryError, match="width 10,000,000 needs"):
        make_network(10**7)


@pytest.mark.parametrize(("tolerance", "error"), [(1e-13, 1e-10), (1e-8, 1e-6), (1e-5, 1e-3)])
def test_gradient_descent_matches_autograd_loop(tolerance, error):
    net = make_network(start="published", tolerance=tolerance)
    theta = copy_weights(net)
    *_, state = run_gradient_descent(net, X, y, 0.05, 15)
    for _ in range(15):
        theta = {
            name: theta[name] - 0.05 * gradient
            for name, gradient in compute_unrolled_gradients(theta).items()
        }
    assert_close(copy_weights(net), theta, error)
    assert_close(state.prediction, predict_unrolled(theta), error)


@pytest.mark.parametrize(
    ("start", "tolerance"), [("published", 1e-5), ("appendix", 1e-8), ("appendix", 1e-11)]
)
def test_gradient_descent_meets_tolerance_at_large_width(start, tolerance):
    """At this size, converged rows are skipped, and small updates are computed in float32."""
    rows, targets = sphere(generator(2), 100, 4), gaussian(generator(3), 100)
    net = make_network(420, gamma=0.1, start=start, tolerance=tolerance)
    exact = make_network(420, gamma=0.1, start=start, tolerance=1e-14)
    alpha = compute_max_step_size(net.linearize(rows)) / 20
    trajectories = (
        run_gradient_descent(net, rows, targets, alpha, 10),
        run_gradient_descent(exact, rows, targets, alpha, 10),
    )
    for state, reference in zip(*trajectories, strict=True):
        Z = (state.Phi + state.feedback_scale * state.Z @ net.A.T).relu()
        B = state.Z.sign() * (net.u + state.feedback_scale * state.B @ net.A)
        assert ((Z - state.Z).norm(dim=1) <= tolerance * state.Phi.norm(dim=1)).all()
        assert ((B - state.B).norm(dim=1) <= tolerance * net.u.norm()).all()
        assert_close(state.prediction, reference.prediction, 10 * tolerance)
    for name in "AW":
        assert (copy_weights(net)[name] - copy_weights(exact)[name]).norm() <= 10 * tolerance * math.sqrt(420)


@pytest.mark.parametrize("gamma", [0.0, 0.4])
def test_divergence_error_reports_max_step_size(gamma):
    net = make_network(100, gamma=gamma)
    limit = compute_max_step_size(net.linearize(X))
    with pytest.raises(DivergenceError, match=f"alpha={20 * limit:.3g} .* was {limit:.3g}"):
        list(run_gradient_descent(net, X, y, 20 * limit, 100))


def test_gradient_flow_matches_descent_with_small_step_size():
    initial, middle, final = (
        state.prediction for state in run_gradient_flow(make_network(), X, y, [0, 0.5, 2])
    )
    expected = [state.prediction for state in run_gradient_descent(make_network(), X, y, 0.004, 500)]
    assert (final - initial).norm() > 0.5
    assert_close([initial, middle, final], [expected[0], expected[125], expected[500]], 4e-3)


def test_track_invariants_matches_numpy_after_training():
    net = make_network()
    c = compute_norm_constant(net)
    trajectories = track_invariants(net, run_gradient_descent(net, X, y, 0.1, 3), y)
    W, A, u, v = (value.numpy() for value in copy_weights(net).values())
    norms = [np.linalg.norm(u), np.linalg.norm(v), *(np.linalg.norm(M, 2) / 24**0.5 for M in (W, A))]
    min_eigenvalue = np.linalg.svd(np.maximum(X.numpy() @ W.T, 0))[1][-1] ** 2 / 24
    loss = (predict_unrolled(copy_weights(net)) - y).square().sum().item()
    np.testing.assert_allclose(
        [values[-1] for values in trajectories.values()], [min_eigenvalue, *norms, loss]
    )
    assert trajectories["‖u‖"][0] == pytest.approx(1) and trajectories["‖A‖/√m"][0] == pytest.approx(c)


@pytest.mark.gpu
def test_implicit_network_cuda_matches_cpu():
    def compute_results(device):
        net, targets = make_network(600, device=device), y.to(device)
        (net(X) - targets).square().sum().backward()
        *_, descent_state = run_gradient_descent(net, X, y, 0.1, 10)
        (flow_state,) = run_gradient_flow(net, X, y, [0.5])
        assert flow_state.prediction.device.type == device
        tensors = [net.A.grad, net.W.grad, descent_state.gram(), flow_state.prediction]
        return [tensor.cpu() for tensor in tensors], track_invariants(net, [flow_state], targets)

    assert_close(compute_results("cuda"), compute_results("cpu"), 1e-6)
