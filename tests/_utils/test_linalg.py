"""The package's matrix product and operator norm, against torch's."""

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits
from torch.autograd import forward_ad

from ntkcompanion._utils import linalg
from ntkcompanion._utils.linalg import compute_operator_norm, is_tracked_by_autograd, matmul


def draw_normal(*shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["internal_api"] == "openblas"}


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("n", "k", "m"), [(3, 4, 5), (301, 40, 50), (50, 40, 301), (1, 900, 600), (2, 140_000, 2)]
)
def test_matmul_matches_elementwise_sum_for_each_output_layout(monkeypatch, thread_count, dtype, n, k, m):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    monkeypatch.setattr(linalg, "_MIN_COST_PER_THREAD", 1000)
    left = draw_normal(n, k, dtype=dtype)
    right = draw_normal(m, k, dtype=dtype).flip(1).T  # flipped, so that it differs from left.T when m = n
    expected = (left.double()[:, None] * right.double().T).sum(2)  # pairwise summation is accurate at large k
    for out in (None, left.new_empty(n, m), left.new_empty(m, n).T, left.new_empty(n, m + 7)[:, 3:-4]):
        product = matmul(left, right, out)
        assert product.dtype == dtype
        assert out is None or product is out
        assert (product - expected).abs().max() <= 10 * k * torch.finfo(dtype).eps


@pytest.mark.parametrize("thread_count", [1, 2, 3])
@pytest.mark.parametrize("is_column_major", [False, True])
def test_matmul_with_own_transpose_is_exactly_symmetric(monkeypatch, thread_count, is_column_major):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    monkeypatch.setattr(linalg, "_MIN_COST_PER_THREAD", 1000)
    matrix = draw_normal(40, 151).T if is_column_major else draw_normal(151, 40)
    for out in (None, matrix.new_full((151, 160), torch.nan)[:, 4:-5]):
        product = matmul(matrix, matrix.T, out)
        torch.testing.assert_close(product, (matrix[:, None] * matrix).sum(2))
        assert torch.equal(product, product.T)


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # torch's forward mode calls it
def test_matmul_supports_autograd_and_batching():
    left, right = draw_normal(2, 60, 70), draw_normal(70, 150)
    gradient = right.sum(1).expand(60, 70)
    tracked = left[0].clone().requires_grad_()
    matmul(tracked, right).sum().backward()
    torch.testing.assert_close(tracked.grad, gradient)
    torch.testing.assert_close(torch.func.grad(lambda x: matmul(x, right).sum())(left[0]), gradient)
    torch.testing.assert_close(torch.func.vmap(matmul, (0, None))(left, right), left @ right)
    torch.testing.assert_close(matmul(left, right), left @ right)
    with forward_ad.dual_level():
        product = matmul(forward_ad.make_dual(left[0], left[1]), right)
        torch.testing.assert_close(forward_ad.unpack_dual(product).tangent, left[1] @ right)


def test_matmul_accepts_constants_inside_transform():
    left, right = draw_normal(60, 70), draw_normal(70, 150)
    gradient = torch.func.grad(lambda scale: scale * matmul(left, right).sum())(draw_normal(1)[0])
    torch.testing.assert_close(gradient, (left @ right).sum())


def test_matmul_limits_and_restores_blas_threads(monkeypatch):
    if not get_blas_thread_counts():
        pytest.skip("needs OpenBLAS")
    thread_counts = []
    monkeypatch.setattr(
        linalg, "_multiply_arrays", lambda *arrays: thread_counts.append(get_blas_thread_counts())
    )
    with threadpool_limits(2, user_api="blas"):
        assert get_blas_thread_counts() == {2}
        matmul(draw_normal(60, 70), draw_normal(70, 150))
        assert get_blas_thread_counts() == {2}
    assert thread_counts == [{1}]


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
@pytest.mark.parametrize("transform", ["vmap", "jacrev", "jacfwd", "functionalize"])
def test_is_tracked_by_autograd_detects_transform_without_requires_grad(transform):
    results = []

    def record_tracking(tensor):
        results.append(is_tracked_by_autograd(tensor.detach()))
        return 2 * tensor

    getattr(torch.func, transform)(record_tracking)(draw_normal(2, 3))
    assert results == [True]


@pytest.mark.parametrize("tensor", [torch.ones(2), torch.ones(0), torch.eye(2).to_sparse()])
def test_is_tracked_by_autograd_is_false_outside_transform(tensor):
    assert not is_tracked_by_autograd(tensor)


def test_lanczos_operator_norm_matches_svd():
    A = draw_normal(520, 600)
    assert compute_operator_norm(A) == pytest.approx(torch.linalg.matrix_norm(A, 2).item(), rel=1e-6)
    assert compute_operator_norm(0 * A) == 0
