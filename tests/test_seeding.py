import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ntkcompanion import InputError
from ntkcompanion.seeding import generator

FINITE_FLOATS = st.floats(allow_nan=False, allow_infinity=False, min_value=-1e9, max_value=1e9)


def draw_samples(*key):
    return tuple(generator(*key).random(3))


def test_generator_matches_numpy_seed_sequence():
    sequence = np.random.SeedSequence(7, spawn_key=[zlib.crc32(b"noise"), 3])
    assert draw_samples(7, "noise", 3) == tuple(np.random.default_rng(sequence).random(3))
    assert draw_samples(7) == tuple(np.random.default_rng(7).random(3))


def test_generator_distinguishes_fractional_and_negative_labels():
    assert len({draw_samples(0, "noise", sigma) for sigma in (0, 0.1, 0.5, -0.5, 1, -1, 1.5, "0.1")}) == 8


@given(FINITE_FLOATS, FINITE_FLOATS)
def test_generator_streams_are_equal_iff_keys_are_equal(first, second):
    assert (draw_samples(0, first) == draw_samples(0, second)) == (first == second)


def test_generator_ignores_numeric_type_of_key():
    assert draw_samples(0, 2) == draw_samples(0.0, 2.0) == draw_samples(np.int8(0), np.float32(2))
    assert draw_samples(0, 0.5) == draw_samples(0, np.float32(0.5))


@pytest.mark.parametrize("key", [(-1,), (0.5,), (None,), (0, np.nan), (0, np.inf), (0, None), (0, (1, 2))])
def test_generator_rejects_invalid_keys(key):
    with pytest.raises(InputError):
        generator(*key)
