"""Browser tests of the book in site/ and of a run's report, without network access."""

import re
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect

from docs.book.public_api import get_public_api
from ntkcompanion._cli.catalog import find_notebooks
from ntkcompanion._cli.execute import Outcome
from ntkcompanion._cli.plan import plan_jobs
from ntkcompanion._cli.run_directory import RunDirectory
from ntkcompanion._utils.files import NOTEBOOK_DIRECTORY, ROOT_DIRECTORY
from tests.book.inspection import FAULT_KINDS, PHONE_VIEWPORT, inspect_pages

SITE = ROOT_DIRECTORY / "site"
LECTURES = find_notebooks()
expect.set_options(timeout=30_000)


def get_page_path(lecture):
    return SITE / "notebooks" / f"{lecture.name}.html"


def get_markdown(lecture):
    return "\n".join("".join(c["source"]) for c in lecture.content["cells"] if c["cell_type"] == "markdown")


def get_folded_cells(lecture):
    return [cell for cell in lecture.content["cells"] if "hide-input" in cell["metadata"].get("tags", [])]


def count_sliders(lecture):
    return sum(len(re.findall(r"<input[^>]*type=.range", figure.explorer)) for figure in lecture.figures)


@pytest.fixture(scope="module")
def page_reports(new_page):
    paths = [path for path in sorted(SITE.rglob("*.html")) if SITE / "_static" not in path.parents]
    assert paths, "run `make book` first"
    with new_page() as page:
        return inspect_pages(page, paths, SITE)


@pytest.mark.parametrize("kind", FAULT_KINDS)
def test_pages_have_no_faults(page_reports, kind):
    faults = [
        f"{path.relative_to(SITE)}: {item}"
        for path, page_report in page_reports.items()
        for item in page_report.faults[kind]
    ]
    assert not faults, "\n".join(faults)


def test_index_links_all_pages_and_all_sliders_are_inspected(page_reports):
    docs = [SITE / "docs" / f"{path.stem}.html" for path in ROOT_DIRECTORY.glob("docs/*.md")]
    assert {path.as_uri() for path in [*map(get_page_path, LECTURES), *docs]} <= page_reports[
        SITE / "index.html"
    ].links
    for lecture in LECTURES:
        assert page_reports[get_page_path(lecture)].sliders >= count_sliders(lecture), lecture.name


def test_download_equals_stored_notebook(page_reports):
    for lecture in LECTURES:
        (link,) = [
            link
            for link in page_reports[get_page_path(lecture)].links
            if link.endswith(f"/{lecture.stem}.ipynb")
        ]
        download_path = Path(url2pathname(urlsplit(link).path))
        assert download_path.read_bytes() == (NOTEBOOK_DIRECTORY / f"{lecture.name}.ipynb").read_bytes()


def test_indexes_link_all_references_and_figures(page_reports):
    for lecture in LECTURES:
        expected = {
            "bibliography.html": get_markdown(lecture).count("## Further reading"),
            "figures/README.html": len(lecture.figures),
        }
        reading = get_markdown(lecture).partition("## Further reading")[2].partition("\n## ")[0]
        urls = re.findall(r"^- .*?\]\((http\S+)\):", reading, re.MULTILINE)
        form = "- [Authors (year), *Title*](address): why to read it."
        assert len(urls) == reading.count("\n- "), f"write each reference of {lecture.name} as {form}"
        for index, count in expected.items():
            links = [
                link
                for link in page_reports[SITE / index].links
                if link.startswith(f"{get_page_path(lecture).as_uri()}#")
            ]
            assert len(links) == count, (index, lecture.name)
        assert {url.rstrip("/") for url in urls} <= {
            link.rstrip("/") for link in page_reports[SITE / "bibliography.html"].links
        }


def test_reference_documents_only_public_names_with_source_links(page_reports):
    for module, members in get_public_api().items():
        page_report = page_reports[SITE / "reference" / f"{module}.html"]
        prefix = f"ntkcompanion.{module}."
        anchors = {anchor.removeprefix(prefix) for anchor in page_report.anchors if anchor.startswith(prefix)}
        expected = {member.name for member in members}
        assert {anchor.partition(".")[0] for anchor in anchors} == expected
        assert expected <= {link.partition("#")[2] for link in page_report.links if "/_modules/" in link}


def test_reference_describes_every_entry():
    pages = [BeautifulSoup(path.read_bytes(), "html.parser") for path in SITE.glob("reference/*.html")]
    entries = [entry for page in pages for entry in page.select("dl.py")]
    assert entries and [entry.dt["id"] for entry in entries if not entry.dd.get_text().strip()] == []


def test_contents_follow_chapter_order(page):
    page.goto((SITE / "index.html").as_uri())
    links = page.locator(".bd-docs-nav .toctree-l1 > a").evaluate_all("links => links.map(link => link.href)")
    assert links[: len(LECTURES)] == [get_page_path(lecture).as_uri() for lecture in LECTURES]


def test_search_finds_lecture_and_docstring(page):
    errors = []
    page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
    for word, expected in [("Hermite", "lemma_3_5_hermite_positivity"), ("NTKRidge", "reference/estimators")]:
        page.goto((SITE / "docs/errata.html").as_uri())
        page.locator(".bd-sidebar-primary .search-button__button").click()
        page.locator("#pst-search-dialog input[name=q]").fill(word)
        page.keyboard.press("Enter")
        expect(page.locator(f"#search-results a[href*='{expected}']").first).to_be_visible()
    assert errors == []


def test_served_search_excerpts_contain_no_tex(page):
    base_url = "http://127.0.0.1/a-project/"  # routed to the files; no server runs
    page.route(
        f"{base_url}**",
        lambda route: route.fulfill(
            path=SITE / route.request.url[len(base_url) :].split("?")[0].split("#")[0]
        ),
    )
    page.goto(f"{base_url}search.html?q=eigenvalue")
    expect(page.locator("#search-results .context").nth(9)).to_be_visible()
    assert "\\" not in page.locator("#search-results").inner_text()


def test_folded_cell_shows_first_comment_and_expands(page):
    lecture = max(LECTURES, key=lambda lecture: len(get_folded_cells(lecture)))
    page.goto(get_page_path(lecture).as_uri())
    prompts = [
        "".join(cell["source"]).partition("\n")[0].removeprefix("# ") for cell in get_folded_cells(lecture)
    ]
    expect(page.locator("details.hide > summary")).to_have_text(prompts, use_inner_text=True)
    fold = page.locator("details.hide").first
    expect(fold.locator("pre")).to_be_hidden()
    fold.locator("summary").press("Enter")
    expect(fold.locator("pre")).to_be_visible()


def test_88_column_code_fits_desktop_viewport(page):
    page.goto(get_page_path(LECTURES[1]).as_uri())
    code = page.locator(".cell > .cell_input pre").first
    fits = "(code, columns) => (code.textContent = 'x'.repeat(columns), code.scrollWidth <= code.clientWidth)"
    for width in (1024, 1200, 1280, 1920):
        page.set_viewport_size({"width": width, "height": 800})
        assert code.evaluate(fits, 88) and not code.evaluate(fits, 130), width


def test_source_page_is_highlighted_and_fits_desktop_viewport(page):
    page.goto((SITE / "_modules/ntkcompanion/risk.html").as_uri())
    code = page.locator("article pre")
    assert code.locator(".k").count() > 0
    assert code.evaluate("code => code.scrollWidth <= code.clientWidth")


def test_sidebar_shows_current_page_after_navigation(page):
    for path in ("code.html", "notebooks/start_here.html"):
        page.goto((SITE / path).as_uri())
        expect(page.locator(".bd-sidebar a.current")).to_be_in_viewport()


def test_figure_background_is_white_in_dark_mode(new_page):
    with new_page(color_scheme="dark") as page:
        page.goto(get_page_path(LECTURES[1]).as_uri())
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")
        image = page.locator("figure img").first
        expect(image).to_have_css("background-color", "rgb(255, 255, 255)")
        expect(image).to_have_css("filter", "none")


def test_contents_open_on_phone_viewport(new_page):
    with new_page(viewport=PHONE_VIEWPORT) as page:
        page.goto((SITE / "index.html").as_uri())
        page.locator(".bd-header-article .primary-toggle").click()
        page.locator(".bd-docs-nav a[href$='start_here.html']").click()
        expect(page).to_have_url(get_page_path(LECTURES[0]).as_uri())


def test_report_is_self_contained_and_has_no_faults(page, tmp_path):
    jobs = plan_jobs(LECTURES)
    run_directory = RunDirectory(tmp_path / "run", jobs)
    for job in jobs:
        run_directory.add(Outcome(job, job.notebook, {}))
    isolated_directory = tmp_path.resolve() / "alone"
    isolated_directory.mkdir()
    report = (run_directory.path / "report.html").rename(isolated_directory / "report.html")
    page_report = inspect_pages(page, [report], isolated_directory)[report]
    del page_report.faults["too large"]  # it embeds every image of every notebook
    assert {kind: faults for kind, faults in page_report.faults.items() if faults} == {}
    assert page_report.sliders >= sum(map(count_sliders, LECTURES))
    private_figure_count = 1  # the scatter plot of your_data, which shows cell values
    expected_count = sum(len(lecture.figures) for lecture in LECTURES) - private_figure_count
    assert page.locator("figure").count() == expected_count
