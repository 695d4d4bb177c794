"""Type inference and parsing of labels, typed columns, dates, times, percentages and long integers."""

from datetime import date, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ntkcompanion import InputError
from ntkcompanion.datasets import read_table
from ntkcompanion.datasets.tables import _files
from ntkcompanion.exceptions import InsufficientMemoryError
from ntkcompanion.seeding import generator

REGIONS = "x,y\n" + "".join(f"{i}.5,{region}\n" for i, region in enumerate(["NA", "EU", "AS"] * 4))
LONG_INTEGERS = [1234567890123456781, 1234567890123456782, 1234567890123456783] * 3


def test_parser_rejects_class_named_na_without_option(text_reader):
    with pytest.raises(InputError, match=r"line 2: 'NA' may be a class.*categories.*missing"):
        text_reader(REGIONS)
    assert text_reader(REGIONS, missing=["NA"]).labels.isna().sum() == 4


def test_parser_keeps_class_named_na_with_categories_option(text_reader):
    labels = text_reader(REGIONS + "0.25,\n", categories=["y"]).labels
    assert labels.value_counts().to_dict() == {"AS": 4, "EU": 4, "NA": 4} and labels.isna().sum() == 1


def test_parser_treats_na_as_missing_among_class_codes(text_reader):
    labels = text_reader(REGIONS.replace("EU", "0").replace("AS", "1"), categories=["y"]).labels
    assert labels.value_counts().to_dict() == {"0": 4, "1": 4}


def test_parser_distinguishes_na_label_from_empty_cell(column_reader):
    assert column_reader(["NA", "EU", ""] * 2).treatment["x"] == "input: 2 categories, 2 missing"


@pytest.mark.parametrize("dtype", ["category", "string"])
@pytest.mark.parametrize("labels", [["NA", "EU", "null"], ["01067", "10115", "80331"]])
def test_parser_preserves_parquet_text_type(tmp_path, dtype, labels):
    column = pd.Series([*labels * 3, None], dtype=dtype)
    pd.DataFrame({"x": column, "y": column}).to_parquet(tmp_path / "table.parquet")
    table = read_table(tmp_path / "table.parquet", "y")
    for actual in (table.inputs["x"], table.labels):
        assert actual.tolist()[:-1] == labels * 3 and actual.isna().sum() == 1


@pytest.mark.parametrize("labels", [[10115, 80331], ["Male", "male"], ["2024-01-31", "Jan-24"]])
def test_parser_preserves_categories_of_categorical_dtype(labels):
    table = read_table(pd.DataFrame({"x": pd.Categorical(labels * 2), "y": [1.5, 2, 3, 4]}))
    assert table.inputs["x"].tolist() == [str(label) for label in labels * 2]


def test_parser_treats_arrow_dictionary_as_categorical():
    columns = {"x": pyarrow.array(["01", "02"] * 2).dictionary_encode(), "y": [1.5, 2, 3, 4]}
    table = read_table(pyarrow.table(columns).to_pandas(types_mapper=pd.ArrowDtype))
    assert table.inputs["x"].tolist() == ["01", "02"] * 2


def test_parser_converts_parquet_decimals_dates_and_durations(tmp_path):
    columns = {
        "price": [Decimal("1.234"), None],
        "day": [date(1970, 1, 3), None],
        "start": [time(6, 30), None],
        "duration": pd.to_timedelta(["26h", None]),
        "y": [1, 2],
    }
    pd.DataFrame(columns).to_parquet(tmp_path / "table.parquet")
    table = read_table(tmp_path / "table.parquet", decimal="comma")
    np.testing.assert_array_equal(table.X, [[1.234, 2, 6.5, 26], [np.nan] * 4])


@pytest.mark.parametrize(
    "cells",
    [
        ["13/03/60", "14/04/61"],
        ["3/15/50", "4/16/51"],
        ["23-12-01", "23-12-02"],
        ["1/13/24 3:05 PM", "1/14/24 9:00 AM"],
        ["13-Mar-60", "14-Mar-60"],
        ["Mar 13, 60", "Mar 14, 60"],
        ["Jan-24", "Feb-24"],
        ["01/24", "02/24"],
        ["24-Jan", "25-Jan"],
        ["13. März 2024", "14. März 2024"],
        ["2024Q1", "2024Q2"],
    ],
)
def test_parser_rejects_ambiguous_dates(column_reader, cells):
    with pytest.raises(InputError, match=f"line 2: '{cells[0]}'.*four-digit years.*categories"):
        column_reader(cells)
    assert column_reader(cells, categories=["x"]).inputs["x"].tolist() == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1/13/1970 6:00 PM", "1/2/1970 12:00 AM", "1/2/1970 12:00 PM"], [12.75, 1, 1.5]),
        (["1/13/1970 3:00 PM", "1/14/1970 9:00 PM"], [12.625, 13.875]),
        (["13 Jan 1970 6:00:00 pm", "14 Jan 1970 6:00:00 am"], [12.75, 13.25]),
        (["01/1970", "02/1970"], [0, 31]),
        (["Jan 1970", "Feb 1970"], [0, 31]),
        (["3:15 PM", "12:30 a.m."], [15.25, 0.5]),
        (["8:15", "26:30", "-0:30"], [8.25, 26.5, -0.5]),
        (["1 days 02:30:00", "0 days 00:00:01.8"], [26.5, 0.0005]),
        (["-1 day, 22:30:00", "-2 days +22:00:00"], [-1.5, -26]),  # as Python and pandas format them
        (["1:30.0", "3:00"], [0.025, 0.05]),
    ],
)
def test_parser_converts_dates_to_days_and_times_to_hours(column_reader, cells, expected):
    assert column_reader(cells).X[:, 0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("cell", ["59:30", "DNF", "99999999999999999:00:00"])
def test_parser_rejects_inconsistent_time_format(column_reader, cell):
    with pytest.raises(InputError, match=f"line 4: '{cell}' is not"):
        column_reader(["1:02:10", "1:05:00", cell])


def test_parser_rejects_mixed_percentages_and_fractions(column_reader):
    with pytest.raises(InputError, match=r"line 2: '0\.05' is not a percentage"):
        column_reader(["0.05", "5%", "7%"])
    assert column_reader(["0", "5%", "7%"]).X[:, 0].tolist() == [0, 5, 7]


@pytest.mark.parametrize("name", ["customer_id", "account"])
def test_parser_preserves_long_integers_in_text(column_reader, name):
    assert column_reader(LONG_INTEGERS, name).inputs[name].tolist() == list(map(str, LONG_INTEGERS))


@pytest.mark.parametrize("categories", [[], ["customer_id"]])
def test_parser_preserves_long_integers_in_parquet(tmp_path, categories):
    columns = {"customer_id": [*LONG_INTEGERS, None], "y": np.arange(10.0) % 4}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "table.parquet")
    table = read_table(tmp_path / "table.parquet", categories=categories)
    assert table.inputs["customer_id"].tolist()[:-1] == list(map(str, LONG_INTEGERS))


def test_parser_treats_nanosecond_timestamps_as_numbers(column_reader):
    cells = [1700000000000000001, 1700000001000000001, 1700000005000000001]
    assert column_reader(cells).X[:, 0].tolist() == list(map(float, cells))


@pytest.mark.parametrize("codes", [[-200], [9999], [-999, -998], [-99, 999]])
def test_isolated_extremes_lists_codes_unless_declared_missing(codes):
    x, y = generator(0, "extremes").lognormal(size=(2, 200)).round(1)
    y[20:56] = codes * (36 // len(codes))
    frame = pd.DataFrame({"x": x, "y": y})
    assert read_table(frame).isolated_extremes == {"y": codes}
    table = read_table(frame, missing=list(map(str, codes)))
    assert table.isolated_extremes == {} and table.labels.isna().sum() == 36


@given(st.integers(0, 10**6))
def test_isolated_extremes_is_empty_for_common_distributions(seed):
    rng = generator(seed, "no extremes")
    columns = {
        "indicator": 100 * rng.integers(2, size=300),
        "count": rng.poisson(3, 300),
        "censored": rng.normal(size=300).clip(-1, 1),
        "rain": rng.exponential(size=300).round(1) * rng.integers(2, size=300),
        "skewed": rng.lognormal(0, 2, 300),
    }
    assert read_table(pd.DataFrame(columns)).isolated_extremes == {}


def test_read_table_wraps_memory_error_with_file_name(text_reader, monkeypatch):
    def raise_memory_error(*arguments):
        raise MemoryError

    monkeypatch.setattr(_files, "_split_lines", raise_memory_error)
    with pytest.raises(InsufficientMemoryError, match=r"table\.csv: not enough memory.*sample"):
        text_reader(REGIONS)
