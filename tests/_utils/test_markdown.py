import csv
import html
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mistune import html as render_html

from ntkcompanion._utils.markdown import escape_markdown, format_csv


@given(st.text("ab _*`[]()<>&#$|~\\!"))
def test_escape_markdown_renders_text_literally(text):
    rendered = render_html(f"x {escape_markdown(text)} y")
    assert set(re.findall(r"</?(\w+)", rendered)) <= {"p", "span"}
    assert html.unescape(re.sub(r"</?(p|span)>", "", rendered)) == f"x {text} y\n"


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("=SUM(A1)", "'=SUM(A1)"),
        (" @x", "' @x"),
        ("-1+2", "'-1+2"),
        ("-1 [a]+cmd|[b]", "'-1 [a]+cmd|[b]"),
        ("-0.78 [-0.8, -0.7]", "-0.78 [-0.8, -0.7]"),
        ("-1e-05", "-1e-05"),
        (-2.5, "-2.5"),
    ],
)
def test_format_csv_escapes_formulas_but_not_numbers(cell, expected):
    assert list(csv.reader(io.StringIO(format_csv([cell], [[cell]])))) == [[expected]] * 2
