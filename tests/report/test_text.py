from hypothesis import given
from hypothesis import strategies as st

from ntkcompanion.report import number


@given(st.floats(-1e-15, 1e-15))
def test_number_is_invariant_to_rounding_error(noise):
    actual = [number(0.125 + noise, 2), number(noise), number(1234567.5 * (1 + noise))]
    assert actual == ["0.12", "< 1e-10", "1,235,000"]
