"""Reading workbooks with merged ranges, hidden sheets, formulas and typed cells."""

import re
import zipfile
from datetime import time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest

from ntkcompanion import InputError
from ntkcompanion.datasets import read_table

ROWS = [["ab"[i % 2], i + 0.5, i * i % 7, 3 * i % 11] for i in range(12)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "book.xlsx"


def make_workbook(rows, *merged_ranges):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for merged in merged_ranges:
        book.active.merge_cells(merged)
    return book


def replace_in_archive(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(re.search(pattern, content) for content in members.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, re.sub(pattern, replacement, content))


@pytest.mark.parametrize("merged_ranges", [[], ["A15:D15"]])
def test_read_workbook_rejects_footnote_without_last_line(path, merged_ranges):
    make_workbook([["town", "a", "b", "y"], *ROWS, [], ["Source: a survey"]], *merged_ranges).save(path)
    with pytest.raises(InputError, match=r"line 15.*last_line"):
        read_table(path)
    assert read_table(path, last_line=13).inputs["town"].tolist() == ["a", "b"] * 6


def test_read_workbook_repeats_vertically_merged_value(path):
    index = pd.MultiIndex.from_product(
        [["Ayr", "Ely"], [2022, 2023], [1, 2, 3]], names=["town", "year", "month"]
    )
    frame = pd.DataFrame({"y": np.arange(12.0) ** 2}, index)
    frame.to_excel(path)
    assert read_table(path).X.tolist() == [list(key) for key in index]


def test_read_workbook_rejects_merged_header_without_first_line(path):
    rows = [["town", "sales", None, "y"], [None, 2022, 2023, None], *ROWS]
    make_workbook(rows, "A1:A2", "B1:C1", "D1:D2").save(path)
    with pytest.raises(InputError, match=r"header in line 1 has merged cells.*first_line"):
        read_table(path)
    table = read_table(path, first_line=2)
    assert table.features == ["town", "2022", "2023"] and table.X.tolist() == [row[:3] for row in ROWS]


def test_read_workbook_skips_merged_title_and_dash_row(path):
    make_workbook([["Survey"], ["town", "a", "b", "y"], [None, "-", "-", "-"], *ROWS], "A1:D1").save(path)
    assert read_table(path).X.tolist() == [row[:3] for row in ROWS]


def test_read_workbook_rejects_cells_merged_across_columns(path):
    make_workbook([["town", "a", "b", "y"], *ROWS], "B5:C5").save(path)
    with pytest.raises(InputError, match=r"line 5 has cells merged across columns \(B5:C5\)"):
        read_table(path)


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_read_workbook_skips_hidden_sheet_unless_named(path, state):
    book = make_workbook([["town", "a", "b", "y"], *ROWS])
    hidden = book.create_sheet("Archive")
    for row in [["town", "a", "b", "old"], *ROWS * 3]:
        hidden.append(row)
    hidden.sheet_state = state
    book.save(path)
    assert (read_table(path).target, read_table(path, sheet="Archive").target) == ("y", "old")


def test_read_workbook_includes_and_reports_hidden_rows(path):
    book = make_workbook([["town", "a", "b", "y"], *ROWS])
    book.active.row_dimensions[3].hidden = True
    book.save(path)
    table = read_table(path)
    assert len(table.y) == 12 and "hidden rows or columns" in table.notes[0]


@pytest.mark.parametrize(("formula_count", "cached"), [(12, b"<v/>"), (1, b"<v/>"), (12, b"<v>0</v>")])
def test_read_workbook_rejects_formula_without_cached_value(path, formula_count, cached):
    rows = [[*row[:3], "=B2*2" if i < formula_count else row[3]] for i, row in enumerate(ROWS)]
    make_workbook([["town", "a", "b", "y"], *rows]).save(path)
    replace_in_archive(path, rb"</f><v ?/>|</f><v></v>", b"</f>" + cached)
    with pytest.raises(InputError, match=r"column 4 \('y'\), line 2.*no cached value.*drop"):
        read_table(path)
    assert read_table(path, drop=["y"]).target == "b"


@pytest.mark.parametrize(
    ("cell", "expected"),
    [(b'"D2"><f>B2*2</f><v>1</v>', 1), (b'"D2" t="str"><f>B2*2</f><v></v>', np.nan)],
)
def test_read_workbook_uses_cached_formula_value(path, cell, expected):
    make_workbook([["town", "a", "b", "y"], [*ROWS[0][:3], "=B2*2"], *ROWS[1:]]).save(path)
    replace_in_archive(path, rb'"D2"><f>B2\*2</f>(<v ?/>|<v></v>)', cell)
    np.testing.assert_array_equal(read_table(path).y, [expected, *(row[3] for row in ROWS[1:])])


def test_read_workbook_converts_times_and_durations_to_hours(path):
    rows = [[time(6, 30), timedelta(hours=26), 1], [time(18, 0, 36), timedelta(minutes=-90), 2]]
    make_workbook([["start", "duration", "y"], *rows]).save(path)
    np.testing.assert_allclose(read_table(path).X, [[6.5, 26], [18.01, -1.5]])


def test_read_workbook_treats_zero_padded_text_as_categorical(path):
    make_workbook([["postcode", "y"], *zip(["01067", "10115"] * 3, range(6), strict=True)]).save(path)
    assert read_table(path, "y").inputs["postcode"].tolist() == ["01067", "10115"] * 3


def test_read_workbook_does_not_expand_large_merged_range(path):
    make_workbook([["town", "a", "b", "y"], *ROWS], "A20:B21").save(path)
    replace_in_archive(path, b"A20:B21", b"A20:XFD1048576")
    assert len(read_table(path).y) == 12
