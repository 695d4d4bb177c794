import numpy as np
import pytest
import torch
from torch import nn

from ntkcompanion import EmpiricalNTKOperator, empirical_ntk
from ntkcompanion._utils import linalg
from ntkcompanion.kernels._empirical import products
from ntkcompanion.kernels._empirical.dispatch import MatmulMode


def test_operator_product_uses_numpy_and_matches_full_kernel(monkeypatch):
    monkeypatch.setattr(products, "_MIN_MODE_COST", 0)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(120, 120), nn.Tanh(), nn.Linear(120, 120), nn.ReLU(), nn.Linear(120, 2))
    X, vector = torch.randn(50, 120), np.cos(np.arange(100))
    expected = empirical_ntk(model, X, outputs="full").transpose(1, 2).reshape(100, 100).numpy() @ vector
    K, calls = EmpiricalNTKOperator(model, X), []
    monkeypatch.setattr(linalg, "_multiply_arrays", lambda *arrays: calls.append(np.matmul(*arrays)))
    np.testing.assert_allclose(K @ vector, expected, rtol=0, atol=1e-10)
    assert K.method_counts == {"cached graph": 50}
    assert calls or not linalg.can_use_torch_threads()


@pytest.mark.parametrize(
    "convert", [torch.clone, torch.t, torch.Tensor.to_sparse, lambda matrix: matrix[0].expand_as(matrix)]
)
def test_matmul_mode_preserves_product_and_gradient(convert):
    torch.manual_seed(0)
    left, right = torch.randn(2, 100, 100, dtype=torch.float64)
    left, right = convert(left), right.requires_grad_()

    def compute_product_and_gradient():
        product = left @ right
        return product, torch.autograd.grad(product.square().sum(), right)

    with MatmulMode():
        actual = compute_product_and_gradient()
    torch.testing.assert_close(actual, compute_product_and_gradient())
