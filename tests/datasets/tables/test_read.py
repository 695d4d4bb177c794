"""`read_table` returns the clean file's values, or raises one error with each location and cause."""

import io
import subprocess
import sys
from datetime import date, datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ntkcompanion import InputError
from ntkcompanion.datasets import read_table
from ntkcompanion.datasets.tables import _files

CLEAN = "age,mass,y\n59,82.1,-1.5\n48,61.6,0.75\n72,90.5,14\n"
NAMES = ["age", "mass", "y"]
NUMBERS = [[59, 82.1, -1.5], [48, 61.6, 0.75], [72, 90.5, 14]]
ROWS = CLEAN.partition("\n")[2]


def stack_values(table):
    return np.column_stack([table.X, table.y]).tolist()


def format_with_savetxt(**options):
    text = io.StringIO()
    np.savetxt(text, NUMBERS, **options)
    return text.getvalue()


def prepend_column(name, *cells):
    return "".join(f"{cell},{line}\n" for cell, line in zip([name, *cells], CLEAN.split(), strict=True))


VALID_VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Clinic visits, 2024\n\n" + CLEAN,
    "title saved by a spreadsheet": "Clinic visits,,\nexported,2024,\n,,\n" + CLEAN,
    "comments": "# Source: A, B, C\n# 1, 2, 3\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "upper case": CLEAN.upper(),
    "padding": CLEAN.replace(",", " ,  ").replace("\n", " \n"),
    "quoted": '"' + CLEAN.strip().replace(",", '","').replace("\n", '" \n"') + '"',
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": "age,mass,y\n" + ROWS.replace("\n", ",\n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'age,mass,y\n59,"82,1","-1,5"\n48,"61,6","0,75"\n72,"90,5",14\n',
    "minus signs and exponents": CLEAN.replace("-", "−").replace("0.75", "+7.5E-1"),
    "exponents between semicolons": "age;mass;y\n59;8.210e1;-1.500e0\n48;6.160e1;7.500e-1\n72;9.050e1;14\n",
    "groups above the names": "patient,outcome,\n" + CLEAN,
    "a row of dashes": CLEAN.replace("y\n", "y\n---,-,\n"),
    "currencies": "age,mass,y\n59,82.1,-$1.5\n48,61.6,$0.75\n72,90.5,14\n",
    "row numbers": pd.DataFrame(NUMBERS, columns=NAMES).to_csv(),
    "a filtered frame's index": pd.DataFrame(NUMBERS, [17, 3, 8], NAMES).to_csv(),
    "write.table": '"age" "mass" "y"\n"1" 59 82.1 -1.5\n"2" 48 61.6 0.75\n"3" 72 90.5 14\n',
    "write.table with commas": '"age","mass","y"\n"A b",59,82.1,-1.5\n"C",48,61.6,0.75\n"D",72,90.5,14\n',
    "savetxt": format_with_savetxt(header="age mass y"),
    "savetxt with commas": format_with_savetxt(header="Visits\nage,mass,y", delimiter=","),
    "savetxt with commas only in the header": format_with_savetxt(header="age, mass, y"),
    "quoted spaces": prepend_column("home", '"Apt 4 12 Elm"', '"Apt 5 13 Oak"', '"Apt 6 14 Ash"'),
    "unquoted spaces": prepend_column("home", "Apt 4 12 Elm", "Apt 5 13 Oak", "Apt 6 14 Ash"),
    "quoted semicolons": prepend_column("tags", '"1;2;3;4"', '"2;3;4;5"', '"3;4;5;6"'),
    "unquoted semicolons": prepend_column("tags", "1;2;3;4", "2;3;4;5", "3;4;5;6"),
    "identifiers": prepend_column("car_id", 1001, 1002, 1003),
    "last row of totals": CLEAN + "Total,234.2,13.25\n",
    "first row of averages": CLEAN.replace("y\n", "y\nAverage,78.1,4.4\n"),
    "target first": "y,age,mass\n-1.5,59,82.1\n.75,48,61.6\n14.,72,90.5\n",
}


@pytest.mark.parametrize("text", VALID_VARIANTS.values(), ids=VALID_VARIANTS)
def test_read_table_format_variant_matches_reference_file(text_reader, text):
    table = text_reader(text)
    assert stack_values(table) == NUMBERS and table.X.dtype == table.y.dtype == np.float64
    assert [name.lower() for name in [*table.features, table.target]] == NAMES


INVALID_VARIANTS = {
    "text": (CLEAN.replace("61.6", "about 60"), r"column 2 \('mass'\), line 3: 'about 60' is not a number"),
    "infinity": ("Title\n\n" + CLEAN.replace("14", "inf"), r"column 3 \('y'\), line 6: 'inf'"),
    "overflow": (CLEAN.replace("48", "1e999"), "column 1 .*line 3.*finite"),
    "underscore": (CLEAN.replace("48", "4_8"), "column 1 .*line 3"),
    "superscript": (CLEAN.replace("48", "10²"), "column 1 .*line 3"),
    "zones": ("x,y\n2024-01-02 03:00+05:00,1\n2024-01-02 04:00,2\n", "line 3.*a timestamp with a time zone"),
    "date": (CLEAN.replace("48", "1.2.2024"), "column 1 .*line 3"),
    "units in the cells": ("x,y\n5 kg,1\n300 g,2\n7 kg,3\n", "line 2: '5 kg' is not a number"),
    "two currencies": ("x,y\n$5,1\n€3,2\n$7,3\n", "line 2: '.5' is not a number"),
    "a row of units": (CLEAN.replace("y\n", "y\nyears,kg,mm\n"), "line 2: 'years'.*remove its row"),
    "a title as wide as the header": ("Visits,spring,north\n" + CLEAN, "line 2: 'age'.*first_line"),
    "concatenated files": (CLEAN + CLEAN, "line 5: 'age'"),
    "a footnote": (CLEAN + "(3 rows)\n", "line 5: 1 cells.*footnote"),
    "full-width digits": (CLEAN.replace("48", "４８"), "line 3: '４８'"),
    "a subtotal": ("s,x,y\n" + "a,1,2\n" * 4 + "Subtotal,4,8\n" + "b,1,2\n" * 4, "line 6 may summarize"),
    "an unlabeled total": ("x,y\n" + "1,2\n3,5\n" * 6 + "24,42\n", "line 14 may summarize"),
    "two decimal marks": ("x;y\n1,5;1\n2.5;2\n", "line 3: '2.5' has a decimal point, but .*line 2: '1,5'"),
    "short row": (CLEAN.replace("48,", ""), "line 3: 2 cells, expected 3"),
    "short first row": (CLEAN.replace("59,", ""), "line 2: 2 cells"),
    "long row": (CLEAN.replace("61.6", "61,6"), "line 3: 4 cells"),
    "long row among trailing separators": (
        CLEAN.replace("\n", ",\n").replace("61.6", "61,6"),
        "line 3: 5 cells",
    ),
    "unquoted decimal commas": (
        "x,y\n1,2,5\n2,3,7\n",
        "line 2 has 3 cells, but the previous row has 2 column names.*decimal comma",
    ),
    "two tables": ("a,b\n1,2\n\n" + CLEAN, "first_line"),
    "unmatched quotation mark": (CLEAN.replace("48", '"48'), "line 3: .*quotation mark"),
    "unknown target": (CLEAN.replace("y", "z"), r"target 'y' matches 0 columns.*'age', 'mass', 'z'"),
    "one column": ("y\n1\n2\n", "at least one input"),
    "only names": ("name,y\nAnn,1\nBo,2\n", "at least one input.*'name' is left out: names"),
    "header only": ("age,y\n", "no data rows"),
    "totals only": ("age,y\nTotal,3\n", "no data rows"),
    "empty": ("", "no data rows"),
    "Windows-1252": (CLEAN.replace("age", "âge").encode("cp1252"), "not UTF-8"),
    "UTF-16": (CLEAN.encode("utf-16"), "not UTF-8"),
}


@pytest.mark.parametrize(("text", "message"), INVALID_VARIANTS.values(), ids=INVALID_VARIANTS)
def test_read_table_rejects_invalid_file_with_location_and_cause(text_reader, text, message):
    with pytest.raises(InputError, match=r"(?s)table\.csv: .*" + message):
        text_reader(text)


def test_read_table_reports_all_errors_in_one_message(text_reader):
    text = 'a,b,when,y\n1,"1,234",01/02/2024,1\n2,5,03/04/2024,2\nlots,6,05/06/2024,3\n4,7,4\n'
    with pytest.raises(InputError) as error_info:
        text_reader(text, "price", drop=["c"])
    heading, *messages = str(error_info.value).splitlines()
    causes = ["line 5: 3 cells", "drop 'c'", "target 'price'", "set decimal", "'lots'", "set dates"]
    assert heading.endswith("6 errors:")
    assert all(cause in message for cause, message in zip(causes, messages, strict=True))


@pytest.mark.parametrize(
    ("text", "message", "option", "expected"),
    [
        ('x,y\n"1,234",1\n5,2\n', "line 2: '1,234'.*set decimal", {"decimal": "point"}, 1234),
        ('x,y\n"1,234",1\n5,2\n', "line 2: '1,234'.*set decimal", {"decimal": "comma"}, 1.234),
        ("x;y\n1.234;1\n5;2\n", "line 2: '1.234'.*set decimal", {"decimal": "comma"}, 1234),
        ("x,x,y\n3,4,1\n5,6,2\n", "'column 1' and 'column 2' have the same name", {"drop": "column 1"}, 4),
        ("x,y\n02/01/1970,1\n03/01/1970,2\n", "line 2.*set dates", {"dates": "day first"}, 1),
        ("x,y\n02/01/1970,1\n03/01/1970,2\n", "line 2.*set dates", {"dates": "month first"}, 31),
        ("x,y\n4,1\ntbd,2\n", "line 3: 'tbd'.*missing", {"missing": ["TBD"]}, 4),
        ("x,y\n4,1\ntbd,2\n", "line 3: 'tbd'.*categories", {"categories": ["x"]}, "4"),
        ("My,title\n9,4,1\n8,6,2\n", "set first_line to 2", {"first_line": 2, "drop": "column 1"}, 4),
        ("2019,2020\n2018,1\n2021,2\n", None, {}, 2018),
        ("0,1\n4,1\n0,2\n", "line 1 may be a header", {"header": "yes"}, 4),
        ("0,1\n1,2\n", None, {"header": "no"}, 0),
    ],
)
def test_read_table_option_resolves_ambiguity(text_reader, text, message, option, expected):
    if message:
        with pytest.raises(InputError, match=message):
            text_reader(text, "")
    table = text_reader(text, "", **option)
    assert (table.X[0].tolist(), table.y.tolist()) == ([expected], [1, 2])


def test_decimal_option_rejects_other_decimal_mark(text_reader):
    with pytest.raises(InputError, match="'1,5' is not a number with a decimal point"):
        text_reader("x;y\n1,5;1\n", decimal="point")


@pytest.mark.parametrize("cell", ["1 234,5", "1\u00a0234,5", "1.234,5", "1,234.5", "1'234.5", "1 234,5 €"])
def test_read_table_parses_thousands_separator_with_decimal_mark(text_reader, cell):
    assert text_reader(f"x;y\n{cell};1\n{cell};2\n").X.tolist() == [[1234.5]] * 2


@pytest.mark.parametrize(
    ("text", "features", "target"),
    [
        ("area,2019,2020\n" + ROWS, ["area", "2019"], "2020"),
        ("area,2019,2020\nN,2,3\nN,5,6\nN,8,9\n", ["area", "2019"], "2020"),
        ("0,1,2\n" + ROWS, ["0", "1"], "2"),
        ("area,1/22/20,1/23/20\nN,2,3\nN,5,6\nN,8,9\n", ["area", "1/22/20"], "1/23/20"),
        ("# of rooms,2019 sales,y\n" + ROWS, ["# of rooms", "2019 sales"], "y"),
        ("5%,true,y\n" + ROWS, ["5%", "true"], "y"),
        (ROWS, ["column 1", "column 2"], "column 3"),
        ("M,0.45,15\nM,0.35,7\nM,0.53,9\n", ["column 1", "column 2"], "column 3"),
        ("M,?,15\nM,0.35,7\nM,0.53,9\n", ["column 1", "column 2"], "column 3"),
    ],
)
def test_header_detection_distinguishes_names_from_data(text_reader, text, features, target):
    table = text_reader(text, "")
    assert (table.features, table.target, len(table.y)) == (features, target, 3)
    assert ("no header" in table.notes[0]) == target.startswith("column")


def test_header_detection_accepts_numeric_names_with_named_target(text_reader):
    assert text_reader("400.5,410.5,y\n1,2,3\n").features == ["400.5", "410.5"]


def test_header_detection_rejects_first_row_with_invalid_cell(text_reader):
    with pytest.raises(InputError, match="line 1 may be a header"):
        text_reader("3.5,about 2,1.5,7\n2.5,4,1.5,8\n1.5,5,3.5,9\n", "")


@pytest.mark.parametrize("marker", ["", "NA", "n/a", "?", "NaN", "null", "None", "-", "#DIV/0!", "-999.0"])
def test_read_table_converts_missing_marker_to_nan(text_reader, marker):
    table = text_reader(CLEAN.replace("61.6", marker).replace("14", marker), missing="-999")
    np.testing.assert_array_equal(stack_values(table), [NUMBERS[0], [48, np.nan, 0.75], [72, 90.5, np.nan]])
    assert table.treatment["mass"] == "input: numbers, 1 missing"


@pytest.mark.parametrize(
    ("name", "cells", "treatment"),
    [
        ("x", ["True", "FALSE", "true"], "input: numbers"),
        ("x", ["5%", "7 %", ""], "input: numbers, 1 missing"),
        ("x", ["", "NA", ""], "left out: all values are missing"),
        ("x", ["Ann", "Bo", "Cy", "Bo"], "left out: names or identifiers, with 3 distinct values in 4 rows"),
        ("ticket", [*range(100, 130), *(f"PC {i}" for i in range(15))], "left out: names or identifiers"),
        ("PassengerId", [7, 3, 90], "left out: names or identifiers"),
        ("Row no.", [3, 1, 2], "left out: row numbers"),
        ("ID", [1.5, 2.25, 3], "input: numbers"),
        ("paid", [*range(600, 500, -7)], "input: numbers"),
        ("number of rooms", [3, 1, 2], "input: numbers"),
        ("year", range(1990, 2010), "input: numbers, consecutive"),
    ],
)
def test_treatment_describes_column_role(column_reader, name, cells, treatment):
    table = column_reader(cells, name)
    assert table.treatment[name].startswith(treatment)
    assert (name in table.features, len(table.y)) == (treatment.startswith("input"), len(cells))
    assert list(table.originals) == [name, "other"]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("x", ["b", "a", "NA", "a", "b", "a"], ["a", "b"]),
        ("x", ["None", "-", "+"] * 2, ["+", "-", "None"]),
        ("x", ["Köln", "Ko\u0308ln", "a b", "a\u00a0b"], ["Köln", "a b"]),
        ("x", ["MALE", "Male", "Male", "male.", "a", "A"], ["A", "Male", "a"]),
        ("x", ["0", "1", "2", "3+"] * 2, ["0", "1", "2", "3+"]),
        ("x", ["Average", "Good", "Average", "Good"], ["Average", "Good"]),
        ("store_id", [7, 30, 7, 30], ["30", "7"]),
    ],
)
def test_read_table_parses_text_and_identifiers_as_categories(column_reader, name, cells, expected):
    table = column_reader(cells, name)
    assert table.inputs[name].cat.categories.tolist() == expected
    assert table.treatment[name] == f"input: {len(expected)} categories" + ", 1 missing" * ("NA" in cells)


@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%d-%b-%Y"],
)
def test_read_table_converts_dates_to_days_since_1970(column_reader, date_format):
    days = [date(2024, 1, 2), date(2023, 12, 31), date(2024, 3, 4)]
    table = column_reader([*(day.strftime(date_format) for day in days), ""])
    np.testing.assert_array_equal(table.X[:, 0], [*((day - date(1970, 1, 1)).days for day in days), np.nan])


def test_read_table_converts_time_zones_to_utc(column_reader):
    table = column_reader(["1970-01-02T06:00:00Z", "1970-01-02 18:00+06:00", "1970-01-02 18:00Z"])
    assert table.X[:, 0].tolist() == [1.25, 1.5, 1.75]


@pytest.mark.parametrize("cell", ["31/01/2024", "02/30/2024", "soon"])
def test_read_table_rejects_invalid_date(column_reader, cell):
    with pytest.raises(InputError, match=f"line 5: '{cell}' is not a date"):
        column_reader(["01/31/2024", "02/03/2024", "02/29/2024", cell])


def test_default_target_is_last_numeric_or_class_column(text_reader):
    rows = ["1.5,7,a,2024-01-01,Ann", "2.5,9,b,2024-01-02,Bo", "3.5,7,a,2024-01-03,Cy", "0,1,b,2024-01-04,Di"]
    text = "\n".join(["x,cost,kind,day,name", *rows])
    assert [text_reader(text, "", drop=drop).target for drop in ([], ["kind"])] == ["kind", "cost"]
    assert text_reader(text, "").notes == [
        "No target was named, so it is 'kind', the last column of numbers or classes."
    ]


def test_originals_are_indexed_by_line_number(text_reader):
    table = text_reader('Title\nname,x,y\n"Lee,\nA",4,1\n\nBo,6,\n')
    assert table.originals.to_dict("index") == {3: {"name": "Lee,\nA", "x": "4"}, 6: {"name": "Bo", "x": "6"}}


def test_read_table_validates_last_rows_of_long_file(text_reader):
    rows = [f"{i % 7},{i % 5}.5" for i in range(5000)]
    assert text_reader("\n".join(["x,y", *rows, "3,"])).y[-2:].tolist() == pytest.approx(
        [4.5, np.nan], nan_ok=True
    )
    with pytest.raises(InputError, match=r"(?s)line 5002: 3 cells.*line 5003: 'x1'"):
        text_reader("\n".join(["x,y", *rows, "1,2,3", "x1,2"]))


@given(
    arrays(float, (4, 3), elements=st.floats(allow_infinity=False)),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ","), (",", ",")]),
)
def test_read_table_round_trips_pandas_csv(tmp_path_factory, values, dialect):
    separator, decimal_mark = dialect
    path = tmp_path_factory.getbasetemp() / "written.csv"
    values[0] = 0.5  # disambiguates the decimal mark, and makes every column non-empty
    pd.DataFrame(values, columns=["a", "b", "y"]).to_csv(path, sep=separator, decimal=decimal_mark)
    np.testing.assert_array_equal(stack_values(read_table(path)), values)


def make_mixed_frame():
    return pd.DataFrame(
        {
            "name": ["Ann", "Bo", "Cy", "Di", "Ed"],
            "town": ["Ayr", "Ely", None, "Ayr", "Ely"],
            "day": [datetime(2024, 1, day, 12) for day in range(1, 6)],
            "garden": [True, False, True, True, False],
            "area": [1.234, 2.345, None, 0.125, 1 / 8],
            "y": [5, 4, 3, 9, None],
        }
    )


@pytest.mark.parametrize("suffix", ["xlsx", "XLSX", "parquet", None])
def test_read_table_matches_csv_for_xlsx_parquet_and_frame(text_reader, tmp_path, suffix):
    frame, path = make_mixed_frame(), tmp_path / f"table.{suffix}"
    if suffix:
        with path.open("wb") as file:
            (frame.to_parquet if suffix == "parquet" else frame.to_excel)(file)
    table, expected = read_table(path if suffix else frame), text_reader(frame.to_csv())
    assert table.features == ["town", "day", "garden", "area"]
    pd.testing.assert_frame_equal(table.inputs.reset_index(drop=True), expected.inputs.reset_index(drop=True))
    np.testing.assert_array_equal(table.y, expected.y)


def test_read_table_includes_named_index_without_mutating_frame():
    frame = pd.DataFrame({"k": pd.Categorical([1, 2, 1, 2]), "n": pd.array([1, None, 3, 4]), "y": 1.5})
    frame.index = pd.Index(["a", "b", "c", "d"], name="who")
    before, table = frame.copy(), read_table(frame, categories=["k"])
    assert table.treatment["k"] == "input: 2 categories"
    assert table.treatment["n"] == "input: numbers, 1 missing"
    assert table.originals["who"].tolist() == ["a", "b", "c", "d"] and frame.equals(before)


def test_read_table_selects_sheet_and_applies_decimal_to_text_cells_only(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    for row in (["Visits"], [], [None, *NAMES], *([None, *row] for row in NUMBERS), ["Total", 179]):
        book.active.append(row)
    other = book.create_sheet("Other", 0)
    for row in (["x", "y"], [1.234, "2,5"], ["#DIV/0!", 3]):
        other.append(row)
    book.save(path)
    assert stack_values(read_table(path)) == NUMBERS and "set sheet" in read_table(path).notes[0]
    table = read_table(path, sheet="Other", decimal="comma")
    np.testing.assert_array_equal(stack_values(table), [[1.234, 2.5], [np.nan, 3]])
    with pytest.raises(InputError, match=r"sheet must be one of .*'Other'.*not 'Third'"):
        read_table(path, sheet="Third")
    with pytest.raises(InputError, match="has a decimal point"):
        read_table(path, sheet="Other")


def test_read_npz_accepts_matrices_and_vectors(tmp_path):
    values = np.array(NUMBERS)
    np.savez(tmp_path / "a.npz", X=values[:, :2], y=values[:, 2:])
    np.savez(tmp_path / "b.npz", cost=values[:, 2], age=[59, 48, 72], mass=values[:, 1], notes=["a", None, 1])
    first, second = read_table(tmp_path / "a.npz"), read_table(tmp_path / "b.npz", "Cost", drop=["notes"])
    assert stack_values(first) == stack_values(second) == NUMBERS
    assert (first.features, second.features) == (["X[0]", "X[1]"], ["age", "mass"])


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.array([1.0, None]), [1, 2], "cannot read array 'X'.*pickle"),
        ([1j, 2], [1, 2], "'X' has dtype complex"),
        ([[1, 2], [3, np.inf]], [1, 2], r"'X\[1\]'\), row 2: 'inf'"),
        ([1, 2, 3], [1, 2], r"same row count.*'X': \(3, 1\)"),
        ([1, 2], [[1, 2], [3, 4]], "'y' must have one column"),
    ],
)
def test_read_npz_error_names_invalid_array(tmp_path, X, y, message):
    np.savez(tmp_path / "invalid.npz", X=X, y=y)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "invalid.npz")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.csv", "No such file"),
        ("text.npz", "not a zip file"),
        ("text.xlsx", "not a zip file"),
        ("text.parquet", "not a Parquet file"),
    ],
)
def test_read_table_error_names_unreadable_file(tmp_path, name, message):
    if name != "absent.csv":
        (tmp_path / name).write_text(CLEAN)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_table(tmp_path / name)


@pytest.mark.parametrize("suffix", ["csv", "npz", "parquet", "xlsx"])
def test_size_limit_applies_to_uncompressed_size(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(_files, "MAX_BYTES", 15_000)
    path, frame = tmp_path / f"zeros.{suffix}", pd.DataFrame({"x": np.zeros(1000), "y": 0.1234567})
    writers = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame[:300].to_excel}
    writers.get(suffix, lambda path: np.savez_compressed(path, **frame))(path)
    assert suffix == "csv" or path.stat().st_size < _files.MAX_BYTES
    with pytest.raises(InputError, match=r"the limit is 0\.015 MB"):
        read_table(path)


def test_tables_package_does_not_import_torch():
    code = "import sys, ntkcompanion.datasets.tables; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
