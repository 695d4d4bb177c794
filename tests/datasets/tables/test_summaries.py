"""Detection of summary rows, footnotes and second header rows."""

import numpy as np
import pandas as pd
import pytest

from ntkcompanion import InputError
from ntkcompanion.datasets import read_table
from ntkcompanion.datasets.tables._context import collect_errors
from ntkcompanion.seeding import generator

DATA = generator(0, "summary rows").uniform(10, 90, (30, 3)).round(1)
ROWS = [[f"shop {i}", *row] for i, row in enumerate(DATA)]
SUM, MEAN, MIN, MAX = DATA.sum(axis=0), DATA.mean(axis=0), DATA.min(axis=0), DATA.max(axis=0)


def format_table(header=(), footer=()):
    rows = [[label, *np.round(values, 2)] for label, values in [*header, *footer]]
    rows[len(header) : len(header)] = ROWS
    return "\n".join(["shop,a,b,y", *(",".join(map(str, row)).replace("nan", "") for row in rows)])


def stack_values(table):
    return np.column_stack([table.X, table.y]).tolist()


@pytest.mark.parametrize(
    "footer",
    [
        [("Sum", SUM), ("Mean", MEAN), ("Min", MIN), ("Max", MAX)],
        [("Total 2024", SUM)],
        [("Grand total:", [SUM[0], MEAN[1], np.nan])],
        [("Count", [30] * 3), ("SD", DATA.std(axis=0, ddof=1)), ("Median", np.median(DATA, axis=0))],
        [("Average", MEAN.round())],
    ],
)
def test_read_table_drops_and_reports_labeled_summary_rows(text_reader, footer):
    table = text_reader(format_table(footer=footer), drop=["shop"])
    assert stack_values(table) == DATA.tolist()
    assert table.notes[0].startswith("Left out as totals or averages: line") and "32" in table.notes[0]


@pytest.mark.parametrize(
    ("header", "footer", "lines"),
    [
        ([], [("Summe", SUM), ("Mittelwert", MEAN)], "lines 32, 33"),
        ([], [("Mittelwert", MEAN)], "line 32"),
        ([], [("Kleinster", MIN), ("Größter", MAX), ("合計", SUM)], "lines 32, 33, 34"),
        ([], [("Sum", SUM), ("Range", MAX - MIN)], "lines 32, 33"),
        ([], [("", MEAN), ("", SUM)], "lines 32, 33"),
        ([], [("All shops", [SUM[0], *MEAN[1:]])], "line 32"),
        ([], [("Total", SUM * 0.8)], "line 32"),
        ([], [("Mean", [*MEAN[:2], 12.3])], "line 32"),
        ([("World", SUM)], [], "line 2"),
    ],
)
def test_read_table_rejects_ambiguous_summary_without_summary_rows_option(text_reader, header, footer, lines):
    text = format_table(header, footer)
    with pytest.raises(InputError, match=f"{lines} may summarize.*summary_rows"):
        text_reader(text)
    assert stack_values(text_reader(text, summary_rows="drop")) == DATA.tolist()
    assert len(text_reader(text, summary_rows="keep").y) == 30 + len(header) + len(footer)


@pytest.mark.parametrize("label", ["Average", "Median", "Max"])
def test_read_table_keeps_labeled_row_with_mismatched_values(text_reader, label):
    table = text_reader(format_table(header=[(label, [20, 30, 40])]))
    assert stack_values(table) == [[20, 30, 40], *DATA.tolist()]
    assert table.notes == ["Kept as data despite a summary label: line 2."]


def test_read_table_keeps_labeled_row_without_numeric_columns(text_reader):
    assert len(text_reader("name,town,y\nMax,a,yes\nBo,b,no\nCy,a,no\nDi,b,yes\n").y) == 4


def test_read_table_drops_leading_mean_row(text_reader):
    assert stack_values(text_reader(format_table(header=[("Average", MEAN)]))) == DATA.tolist()


@pytest.mark.parametrize("dtype", ["string", "category"])
def test_read_table_drops_summary_row_from_typed_frame(dtype):
    frame = pd.DataFrame([*ROWS, ["Total", *SUM]]).astype({0: dtype})
    assert stack_values(read_table(frame)) == DATA.tolist()


def test_read_table_keeps_all_rows_of_factorial_and_geometric_designs():
    factorial = [[a, b, 5.5 + a] for a in (-1, 1) for b in (-1, 1)] * 3 + [[0, 0, 5.5]]
    doubling = [[2**k, 8 * 2**k, k + 0.5] for k in range(15)]
    for rows in (factorial, doubling):
        assert stack_values(read_table(pd.DataFrame(rows))) == rows


def test_read_table_keeps_all_rows_of_random_tables():
    """A few small integers can match a sum by coincidence. That must be rare, and must not drop a row."""
    rng, errors = generator(0, "no summaries"), []
    for row_count, column_count, decimals in rng.integers([20, 2, 0], [61, 6, 3], (200, 3)):
        values = rng.lognormal(size=(row_count, column_count)).round(decimals)
        with collect_errors(errors):
            assert len(read_table(pd.DataFrame(values)).y) == row_count
    assert len(errors) <= 1, errors


def test_read_table_rejects_repeated_total_unless_column_is_categorical(column_reader):
    with pytest.raises(InputError, match="lines 3, 5 may summarize"):
        column_reader(["Shell", "Total"] * 2)
    assert len(column_reader(["Shell", "Total"] * 2, categories=["x"]).y) == 4


@pytest.mark.parametrize("footnote", ["Source: a survey,,,", "Notes,,,\n* estimated,,,"])
@pytest.mark.parametrize("drop", [[], ["shop"]])
def test_read_table_rejects_padded_footnote_without_last_line(text_reader, footnote, drop):
    text = f"{format_table()}\n,,,\n{footnote}"
    with pytest.raises(InputError, match=r"lines? 33.*may be a footnote.*last_line.*31"):
        text_reader(text, drop=drop)
    assert stack_values(text_reader(text, drop=drop, last_line=31)) == DATA.tolist()


@pytest.mark.parametrize("cells", [["a", "b", "a", "b"], ["2024-01", "2024-02", "2024-03", "2024-04"]])
def test_read_table_keeps_last_row_with_missing_target(text_reader, cells):
    table = text_reader("x,y\n" + "\n".join(f"{x},{y}" for x, y in zip(cells, [1, 2, 4, ""], strict=True)))
    assert table.labels.isna().tolist() == [False, False, False, True]


def test_read_table_rejects_second_header_row_in_text(text_reader):
    text = "town,sales,,y\n,2022,2023,\n" + "a,1,2,3\nb,4,5,6\n" * 3
    with pytest.raises(InputError, match="line 2 may be the second row of a header"):
        text_reader(text)
    assert len(text_reader(text, header="yes").y) == 7
