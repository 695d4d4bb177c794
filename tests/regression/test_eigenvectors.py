import pytest
import torch
from torch.testing import assert_close

from ntkcompanion import ntk
from ntkcompanion.datasets import gaussian
from ntkcompanion.regression import _eigenvectors
from ntkcompanion.regression._eigenvectors import compute_eigendecomposition
from ntkcompanion.seeding import generator

X, Y = gaussian(generator(0, "eigenvectors"), 2, 50, 3)
MATRICES = {
    "kernel": ntk(X),
    "rank two": ntk(X[:, :1]),
    "already diagonal": X[:, 0].diag(),
    "two blocks": torch.block_diag(ntk(X[:20]), ntk(X[20:])),
    "zero": torch.zeros(50, 50).double(),
    "huge": 1e200 * ntk(X),
    "tiny": 1e-200 * ntk(X),
}


@pytest.fixture(autouse=True)
def _small_size_thresholds(monkeypatch):
    sizes = {"_MAX_TORCH_SIZE": 10, "_MAX_SCIPY_SIZE": 10, "_PANEL_WIDTH": 16, "_COLUMN_BATCH_SIZE": 20}
    for name, value in sizes.items():
        monkeypatch.setattr(_eigenvectors, name, value)


@pytest.mark.parametrize("index_limit", [2**31, 0])
@pytest.mark.parametrize("name", MATRICES)
def test_eigendecomposition_reconstructs_matrix_without_modifying_input(name, index_limit, monkeypatch):
    monkeypatch.setattr(_eigenvectors, "_LAPACK_INDEX_LIMIT", index_limit)
    H = MATRICES[name].clone()
    values, vectors = compute_eigendecomposition(H)
    V, tolerance = vectors.to_dense(), 1e-12 * H.abs().max().item()
    assert H.equal(MATRICES[name])
    assert_close(V.T @ V, torch.eye(50).double(), rtol=0, atol=1e-12)
    assert_close((V * values) @ V.T, H, rtol=0, atol=tolerance)
    assert_close(values, torch.linalg.eigvalsh(H), rtol=0, atol=tolerance)


def test_factored_products_match_dense_products():
    V = compute_eigendecomposition(ntk(X))[1].to_dense()
    _, vectors = compute_eigendecomposition(ntk(X))
    for _ in range(12):  # 72 columns in total, more than n = 50, so V is formed partway through
        assert_close(vectors.apply_matrix(Y), V @ Y)
        assert_close(vectors.apply_transpose(Y), V.T @ Y)


def test_select_lapack_driver_avoids_int32_workspace_overflow():
    def get_workspace_size(n):  # from the documentation of dstevd
        return 1 + 4 * n + n**2

    assert get_workspace_size(46_338) <= torch.iinfo(torch.int32).max < get_workspace_size(46_339)
    assert [_eigenvectors._select_lapack_driver(n) for n in (32_767, 46_338, 46_339)] == [
        "auto",
        "auto",
        "stemr",
    ]
