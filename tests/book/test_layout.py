"""Browser tests of how formulas and tables fit a narrow page, in a small book of their own."""

import pytest
from playwright.sync_api import expect

from tests.book.inspection import DESKTOP_VIEWPORT, PHONE_VIEWPORT, find_layout_faults
from tests.book.test_sources import run_python

TERMS = " + ".join(f"x_{{{index}}}" for index in range(10))
SOURCES = {
    "clauses": r"$$a_1 + a_2 + a_3 = b_1 + b_2 + b_3, \qquad c_1 + c_2 = d_1 + d_2 + d_3$$",
    "relations": r"$$a_1 + a_2 + a_3 + a_4 + a_5 \le b_1 + b_2 + b_3 + b_4 + b_5$$",
    "brackets": rf"$$\left({TERMS}\right)^2$$",
    "fraction": rf"$$\frac{{{TERMS}}}{{2}}$$",
    "lines": rf"$$a = 1 \\ b = {TERMS} \tag{{3.4}}$$",
    "inline": rf"It is $\left({TERMS}\right)$, or $\sqrt{{{TERMS}}}$, or $({', '.join(['1000'] * 10)})$.",
    "narrow": "| n | Error |\n|--|--|\n| 10 | 0.5 |",
    "wide": "| Width $m$ | Initialisation | Measured | Threshold | Negative control | Verdict |\n"
    "|--|--|--|--|--|--|\n| 4000 | published | 0.123456 | | 0.654321 | inconclusive |",
    "intervals": "| Claim | Verdict | Measured |\n|--|--|--|\n"
    f"| {'The slope is small. ' * 20} | ✓ holds | -0.08 [-0.09, -0.07] |",
    "cards": f"| Work | Caveat | {'Unbreakable' * 3} |\n|--|--|--|\n"
    f"| A | Short | 1 |\n| | {'Long ' * 20} | 2 |",
    "exponents": "The rate is n^(−d/(2d−1)) at d = 2 (or `n^(2) = 4`).",
    "short": " ".join(["so $d = 2$,"] * 30),
}
# The visible text of each line of a formula
LINES_SCRIPT = """(formula) => {
  const lines = [];
  let right = Infinity;
  for (const base of formula.querySelectorAll(".katex-base")) {
    const box = base.getBoundingClientRect();
    if (box.left < right - 1) lines.push("");
    lines[lines.length - 1] += base.textContent.replaceAll("\\u200b", "");
    right = box.right;
  }
  return lines;
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory, html_directory = tmp_path_factory.mktemp("sources"), tmp_path_factory.mktemp("html")
    sections = [f"## {name}\n\n{source}" for name, source in SOURCES.items()]
    (directory / "index.md").write_text("\n\n".join(["# Layout", *sections]))
    (directory / "unbreakable.md").write_text(
        f"---\norphan: true\n---\n# Title\n\n$$\\sqrt{{{TERMS} + {TERMS}}}$$"
    )
    result = run_python("-m", "sphinx", "-W", "-q", "-c", "docs/book", directory, html_directory)
    assert result.returncode == 0, result.stderr
    return html_directory


@pytest.fixture(scope="module")
def phone_page(new_page, site):
    with new_page(viewport=PHONE_VIEWPORT) as page:
        page.goto((site / "index.html").as_uri())
        find_layout_faults(page)  # waits for the fonts
        yield page


def test_formulas_and_tables_fit_phone(phone_page):
    assert not any(find_layout_faults(phone_page).values())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("clauses", ["a1+a2+a3=b1+b2+b3,", "c1+c2=d1+d2+d3"]),
        ("relations", ["a1+a2+a3+a4+a5", "≤b1+b2+b3+b4+b5"]),
    ],
)
def test_formula_breaks_at_weakest_binding(phone_page, name, expected):
    assert phone_page.locator(f"#{name} .formula").evaluate(LINES_SCRIPT) == expected


def test_formula_breaks_inside_brackets_before_operator(phone_page):
    first, second = phone_page.locator("#brackets .formula").evaluate(LINES_SCRIPT)
    assert second.startswith("+") and first + second == f"({'+'.join(f'x{index}' for index in range(10))})2"


def test_only_unbreakable_formula_is_scaled_down(phone_page):
    font_size = "element => parseFloat(getComputedStyle(element).fontSize)"
    fraction, brackets, article = (
        phone_page.locator(selector).evaluate(font_size)
        for selector in ("#fraction .formula", "#brackets .formula", "article")
    )
    assert 12 <= fraction < brackets == article


def test_formula_that_cannot_stay_legible_is_reported(new_page, site):
    with new_page(viewport=PHONE_VIEWPORT) as page:
        page.goto((site / "unbreakable.html").as_uri())
        (fault,) = find_layout_faults(page)["horizontal overflow"]
        assert r"\sqrt" in fault


def test_only_wide_table_is_stacked_with_labels_and_roles(phone_page):
    expect(phone_page.locator("#narrow table")).to_have_css("display", "table")
    table = phone_page.locator("#wide").get_by_role("table")
    labels = table.locator(".cell-label:visible")
    expect(labels).to_contain_text(["Width", "Initialisation", "Measured", "Negative control", "Verdict"])
    expect(labels.first.locator(".katex")).to_be_visible()
    expect(table.get_by_role("columnheader")).to_have_count(6)
    expect(table.get_by_role("cell")).to_have_count(6)
    expect(
        table.get_by_role("cell", name="published", exact=True)
    ).to_be_visible()  # the label is not read twice


def test_stacked_column_has_one_layout_and_continued_row_is_indented(phone_page):
    short_cell, long_cell = phone_page.locator("#cards td:nth-child(2)").all()
    expect(short_cell).to_have_css("display", "block")
    expect(long_cell).to_have_css("display", "block")
    assert long_cell.bounding_box()["x"] > short_cell.bounding_box()["x"]


def test_interval_breaks_only_if_table_would_not_fit(phone_page, page, site):
    count_lines = """(element) => {
      const range = new Range();
      range.selectNodeContents(element);
      return new Set([...range.getClientRects()].map((box) => box.top)).size;
    }"""
    page.goto((site / "index.html").as_uri())
    verdict, interval = page.locator("#intervals .unbroken").all()
    expect(interval).to_have_text("[-0.09, -0.07]")
    assert verdict.evaluate(count_lines) == interval.evaluate(count_lines) == 1
    expect(phone_page.locator("#intervals table")).to_have_css("display", "table")


def test_plain_exponent_becomes_superscript_outside_code(phone_page):
    expect(phone_page.locator("#exponents sup")).to_have_text(["−d/(2d−1)"])
    expected = "The rate is n−d/(2d−1) at d\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}2 (or n^(2) = 4)."
    assert phone_page.locator("#exponents p").text_content() == expected


def test_short_inline_formula_stays_on_one_line(phone_page):
    for formula in phone_page.locator("#short .formula").all()[:10]:
        assert formula.evaluate(LINES_SCRIPT) == ["d=2,"]


def test_widening_page_restores_tables_and_single_lines(new_page, site):
    with new_page(viewport=PHONE_VIEWPORT) as page:
        page.goto((site / "index.html").as_uri())
        expect(page.locator("#wide .cell-label").first).to_be_visible()
        page.set_viewport_size(DESKTOP_VIEWPORT)
        expect(page.locator("#wide .cell-label").first).to_be_hidden()
        expect(page.locator("#wide table")).to_have_css("display", "table")
        for name in ("clauses", "relations", "brackets"):
            assert len(page.locator(f"#{name} .formula").evaluate(LINES_SCRIPT)) == 1
