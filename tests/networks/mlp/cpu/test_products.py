import numpy as np
import pytest

from ntkcompanion.networks.mlp._cpu import products


@pytest.mark.parametrize(
    ("n", "fan_out", "density", "has_avx512", "use_sparse"),
    [
        (8, 400, 1.0, False, True),
        (100, 400, 0.4, False, True),
        (100, 400, 1.0, False, False),
        (100, 16, 0.4, False, False),
        (5000, 400, 0.4, False, True),
        (5000, 400, 0.4, True, False),
        (5000, 400, 0.02, True, True),
    ],
)
def test_max_sparse_density_selects_blas_for_dense_or_narrow_products(
    monkeypatch, n, fan_out, density, has_avx512, use_sparse
):
    monkeypatch.setattr(products, "HAS_AVX2", True)
    monkeypatch.setattr(products, "HAS_AVX512", has_avx512)
    assert (density < products.compute_max_sparse_density(n, 400, fan_out, np.dtype("float32"))) == use_sparse


@pytest.mark.parametrize(
    ("n", "fan_in", "fan_out", "density", "use_masks"),
    [
        (200, 320, 320, 0.5, True),
        (200, 320, 320, 0.1, False),
        (4, 320, 320, 1.0, False),
        (200, 2, 320, 1.0, False),
        (200, 320, 4, 1.0, False),
    ],
)
def test_min_mask_density_excludes_sparse_inputs_and_small_dimensions(n, fan_in, fan_out, density, use_masks):
    assert (density > products.compute_min_mask_density(n, fan_in, fan_out, np.dtype("float32"))) == use_masks
