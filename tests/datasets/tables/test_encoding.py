"""Imputation and one-hot encoding by `input_coder`."""

from ntkcompanion.datasets import input_coder


def test_input_coder_fits_training_rows_only(text_reader):
    table = text_reader("x,town,y\n1,a,0\n,b,0\n3,a,0\n8,,0\n1000,new,0\n,a,0\n2000,b,0\n")
    encoder = input_coder().fit(table.inputs[:4])
    # Columns: x, its missing-value indicator, and town = a, b or missing. The training median of x is 3.
    expected = [[1000, 0, 0, 0, 0], [3, 1, 1, 0, 0], [2000, 0, 0, 1, 0]]
    assert encoder.transform(table.inputs[4:]).tolist() == expected
