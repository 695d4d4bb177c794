"""Properties common to all arc-cosine kernels: gradients, tiling, and float64 precision and range."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

from ntkcompanion import InputError, deep_ntk, implicit_ntk, ntk
from ntkcompanion.datasets import gaussian
from ntkcompanion.kernels import _arc_cosine, relu_covariance
from ntkcompanion.seeding import generator

KERNELS = {
    "ntk": ntk,
    "relu_covariance": relu_covariance,
    "deep": partial(deep_ntk, hidden_layers=3, bias_std=0.5),
    "deep without biases": partial(deep_ntk, bias_std=0),
    "implicit": partial(implicit_ntk, gamma=0.5, start="published"),
}
parametrize_kernels = pytest.mark.parametrize("name", KERNELS)


def make_points(n, d, label=0):
    return gaussian(generator(0, "arc cosine", label), n, d)


def make_singular_points(*, include_zero):
    """Return duplicate, parallel, antipodal and nearly parallel rows, and a zero row if `include_zero`."""
    x, z = make_points(2, 3)
    return torch.stack([x, x, 3 * x, -x, x + 1e-3 * z, z, 0 * x if include_zero else x + z]).requires_grad_()


@parametrize_kernels
def test_gradient_matches_central_differences_in_forward_and_reverse_mode(name):
    X, Z = make_points(4, 3).requires_grad_(), make_points(2, 3, 1).requires_grad_()
    assert gradcheck(KERNELS[name], (X, Z), atol=1e-7, rtol=1e-6, check_forward_ad=True)
    assert gradcheck(KERNELS[name], (X,), atol=1e-7, rtol=1e-6, check_forward_ad=True)


@parametrize_kernels
def test_gradient_matches_central_differences_at_singular_points(name):
    X = make_singular_points(include_zero=name in ("ntk", "relu_covariance", "deep"))
    assert gradcheck(KERNELS[name], (X,), atol=1e-5, rtol=1e-5)


@parametrize_kernels
def test_gradient_is_finite_at_zero_rows(name):
    X = make_singular_points(include_zero=True)
    assert torch.func.jacrev(KERNELS[name])(X).isfinite().all()
    assert torch.func.jacfwd(KERNELS[name])(X).isfinite().all()


@parametrize_kernels
def test_torch_func_jacobian_matches_autograd(name):
    X = make_singular_points(include_zero=False).detach()
    expected = torch.autograd.functional.jacobian(KERNELS[name], X)
    assert expected.abs().max() > 0.1
    torch.testing.assert_close(torch.func.jacrev(KERNELS[name])(X), expected)
    torch.testing.assert_close(torch.func.jacfwd(KERNELS[name])(X), expected)


@pytest.mark.parametrize("name", ["ntk", "relu_covariance", "deep"])
def test_hessian_passes_gradgradcheck_and_is_finite_at_singular_points(name):
    assert gradgradcheck(KERNELS[name], (make_points(3, 2).requires_grad_(),))
    hessian_values = torch.autograd.functional.hessian(
        lambda X: KERNELS[name](X).sum(), make_singular_points(include_zero=False)
    )
    assert hessian_values.isfinite().all()


@given(seed=st.integers(0, 1000), n=st.integers(1, 6), d=st.integers(1, 4))
def test_gradient_satisfies_euler_identity(seed, n, d):
    """Check ⟨X, ∇K⟩ = 2K, which holds because a kernel without biases is homogeneous of degree 2 in X."""
    for name in ("ntk", "relu_covariance", "deep without biases", "implicit"):
        X = make_points(n, d, seed).requires_grad_()
        total = KERNELS[name](X).sum()
        (total + X.sum()).backward()
        torch.testing.assert_close((X * (X.grad - 1)).sum(), 2 * total)


def test_ntk_gradient_matches_formula_for_mixed_inputs_above_tile_size():
    X, Z = make_points(600, 3).numpy(), make_points(500, 3, 1).float().requires_grad_()
    K = ntk(X, Z)
    K.sum().backward()
    Z_float64 = Z.detach().double().requires_grad_()
    inner_product = torch.from_numpy(X) @ Z_float64.T
    cosine = inner_product / torch.from_numpy(X).norm(dim=1)[:, None] / Z_float64.norm(dim=1)
    (inner_product * (math.pi - cosine.acos()) / (2 * math.pi)).sum().backward()
    torch.testing.assert_close(Z.grad, Z_float64.grad.float())
    with torch.no_grad():
        torch.testing.assert_close(ntk(X, Z), K, rtol=0, atol=1e-13)


@parametrize_kernels
@pytest.mark.parametrize("d", [2, 60])
@pytest.mark.parametrize(("n", "k"), [(37, None), (37, 21), (90, 2), (1, 90)])
def test_tiled_kernel_matches_untiled_kernel(name, d, n, k, monkeypatch):
    X, Z = make_points(n, d), None if k is None else make_points(k, d, 1)
    X[-1] = -X[0]
    expected = KERNELS[name](X, Z)
    monkeypatch.setitem(_arc_cosine._TILE_SIZE, "cpu", 8)
    actual = KERNELS[name](X, Z)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-11)
    assert k is not None or (actual == actual.T).all()


@pytest.mark.parametrize("zero_columns", [slice(None, None, 3), slice(None)])
def test_tiled_kernel_matches_untiled_kernel_with_zero_columns(zero_columns, monkeypatch):
    X = make_points(37, 60)
    X[:, zero_columns] = 0
    expected = ntk(X)
    monkeypatch.setitem(_arc_cosine._TILE_SIZE, "cpu", 8)
    torch.testing.assert_close(ntk(X), expected, rtol=0, atol=1e-11)


@parametrize_kernels
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.uint8])
def test_kernel_promotes_low_precision_inputs_to_float64(name, dtype):
    pixels = generator(0, "pixels").integers(0, 256, (3, 784))
    K = KERNELS[name](torch.tensor(pixels, dtype=dtype))
    torch.testing.assert_close(K, torch.from_numpy(KERNELS[name](pixels)), rtol=0, atol=0)


def test_deep_ntk_raises_only_outside_float64_range():
    X = make_points(3, 4).float()
    assert torch.finfo(torch.float32).max < deep_ntk(X, hidden_layers=20, weight_std=16).min() < math.inf
    with pytest.raises(InputError, match="overflows"):
        deep_ntk(X, hidden_layers=200, weight_std=16)
    with pytest.raises(InputError, match="underflows"):
        deep_ntk(X, hidden_layers=200, weight_std=0.01, bias_std=0)


@pytest.mark.parametrize("name", ["ntk", "relu_covariance", "deep without biases", "implicit"])
def test_kernel_accepts_zero_input_and_rejects_underflow(name):
    assert not KERNELS[name](np.zeros((2, 3))).any()
    with pytest.raises(InputError, match="underflow"):
        KERNELS[name](1e-170 * make_points(2, 3))
