import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.preprocessing import StandardScaler

from ntkcompanion.estimators import _scaling
from ntkcompanion.estimators._scaling import Scaling

rng = np.random.default_rng(0)
DENSE = rng.lognormal(size=(200, 3)) * [1, 1e6, 1e-6]
MIXED = np.column_stack(
    [DENSE, rng.random(200) < 0.05, rng.normal(size=200) * (rng.random(200) < 0.2), np.ones(200)]
)


def test_dense_columns_match_sklearn_standard_scaler(monkeypatch):
    monkeypatch.setattr(_scaling, "_BLOCK_ENTRIES", 400)
    weights = rng.random(200)
    expected = StandardScaler().fit(DENSE, sample_weight=weights).transform(100 * DENSE)
    assert_allclose(
        Scaling.from_features(DENSE, weights, Y=DENSE).transform(100 * DENSE), expected / np.sqrt(3)
    )


@given(nonzero_count=st.integers(1, 99))
def test_binary_column_range_is_two_standard_deviations(nonzero_count):
    table = np.column_stack([(np.arange(100) < nonzero_count) * 255, DENSE[:100, 0]])
    pixel, dense = Scaling.from_features(table).transform(table).T
    assert_allclose(np.ptp(pixel), 2 * dense.std())


def test_sparse_column_clips_values_outside_domain():
    pixels = np.column_stack([np.arange(200) == 0, np.zeros(200), DENSE[:, 0]])
    scaling = Scaling.from_features(pixels)
    sparse_value, constant_value, _ = scaling.transform(np.array([[255, 255, 1]]))[0]
    assert sparse_value < 4 * scaling.transform(pixels)[:, 2].std()
    assert constant_value == 0


def test_target_scaling_does_not_clip():
    Y = MIXED[:, 3:5]
    scaling = Scaling.from_targets(Y)
    assert_allclose(scaling.transform(Y).std(0), 1)
    assert_allclose(scaling.inverse_transform(scaling.transform(1e3 * Y)), 1e3 * Y, atol=1e-9)


def test_column_with_only_rounding_variation_maps_to_zero():
    column = np.array([[0.3], [0.1 + 0.2], [0.3], [0.1 + 0.2]])
    assert (Scaling.from_features(column).transform(column) == 0).all()


@given(seed=st.integers(0, 100))
def test_integer_weights_match_repeated_rows(seed):
    counts = np.random.default_rng(seed).integers(0, 4, 200)
    weighted, repeated = Scaling.from_features(MIXED, counts), Scaling.from_features(MIXED.repeat(counts, 0))
    assert_allclose(
        weighted.transform_with_bias(3 * MIXED), repeated.transform_with_bias(3 * MIXED), atol=1e-9
    )


def test_transform_gives_unit_mean_squared_row_norm():
    rows = Scaling.from_features(MIXED).transform_with_bias(MIXED)
    assert_allclose((rows[:, :-1] ** 2).sum(1).mean(), 1)
    assert (rows[:, -1] == 1).all()


def test_identity_scaling_is_exact():
    identity = Scaling.make_identity(6)
    assert (identity.transform(1e200 * MIXED) == 1e200 * MIXED).all()
    assert (identity.inverse_transform(MIXED) == MIXED).all()
