"""Tests of report.html: its content, the escaping and redaction of user text, and the rerun command."""

import html
import json
import re
import shlex
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ntkcompanion._cli.main import main
from ntkcompanion._cli.manifest import Entry
from ntkcompanion._cli.plan import get_sweep_directory_name
from ntkcompanion._cli.report_page import format_run_command, render_report
from ntkcompanion._cli.verdicts import make_claim_rows
from ntkcompanion._utils.markdown import escape_markdown
from ntkcompanion._utils.parameters import convert_parameter
from ntkcompanion.report import Claim

CLAIM = Claim(
    "Lemma 1", "It is small", "consistent", "0.25", "< 1", "Only for `d` = 2.", control="no ridge: 7"
)


class PageParser(HTMLParser):
    """A parser that collects the elements and the visible text of a page's body."""

    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(source.partition("</head>")[2])
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    @property
    def tags(self):
        return [tag for tag, _ in self.elements]


def render_notebook(notebook, subdirectory="", caption=None, data=None, **parameters):
    for output in notebook.content["cells"][-1]["outputs"]:
        if "figure" in output["metadata"]:
            output["data"] |= {"image/png": "cGljdHVyZQ==", **(data or {})}
            output["metadata"]["caption"] = caption or output["metadata"]["caption"]
    provenance = {"commit": "abc123", "versions": {"numpy": "2.4"}}
    entry = Entry(
        notebook.name, subdirectory, {"width": 2} | parameters, provenance, make_claim_rows(notebook, {}), {}
    )
    return render_report([entry], lambda entry, name: json.dumps(notebook.content).encode())


def test_report_includes_all_outputs_and_separates_recorded_claims(notebook_factory):
    recorded = replace(CLAIM, statement="It is large", verdict="not reproduced", records={"big": "n = 900"})
    notebook = notebook_factory(
        claims=[CLAIM, recorded], figures=[""], conclusion="Yes.", unchecked={"Lemma 2": "A tool."}
    )
    page = PageParser(render_notebook(notebook, seed=5))
    measured_text, _, recorded_text = page.text.partition("Recorded earlier, not measured by this run")
    assert (
        "Measured here: 1 consistent Recorded earlier, and not counted above: 1 not reproduced"
        in measured_text
    )
    for text in ["Yes.", "A line.", "Lemma 1: It is small", "0.25", "< 1", "no ridge: 7", "Only for d = 2."]:
        assert text in measured_text
    assert (
        "It is large" not in measured_text
        and "It is large" in recorded_text
        and "big: n = 900" in recorded_text
    )
    assert "Not checked, Lemma 2: A tool." in page.text
    assert "ntkcompanion run beyond/demo -p seed 5 Commit abc123. numpy 2.4." in page.text
    assert ("img", {"src": "data:image/png;base64,cGljdHVyZQ==", "alt": "A line."}) in page.elements


def test_report_omits_private_cells(notebook_factory):
    notebook = notebook_factory(figures=[""], conclusion="Ann Lee")
    assert "Ann Lee" in render_notebook(notebook) and "<img" in render_notebook(notebook)
    notebook.content["cells"][-1]["metadata"]["tags"] = ["private"]
    assert "Ann Lee" not in render_notebook(notebook) and "<img" not in render_notebook(notebook)


@pytest.mark.parametrize("path", ["/home/ann/t.csv", r"C:\Users\ann\t.csv", "ann/" * 40 + "t.csv"])
@pytest.mark.parametrize("parent", ["", "failed/"])
@pytest.mark.parametrize("sweep_name", ["data", "missing"])
@pytest.mark.parametrize("content", [None, b'{"cells": [], "metadata": {}}'])
def test_report_omits_directory_names_and_missing_markers(path, parent, sweep_name, content):
    parameters = {"data": path, "missing": "-999,ask ann"}
    entry = Entry(
        "demo",
        parent + get_sweep_directory_name({sweep_name: parameters[sweep_name]}),
        parameters,
        {},
        [],
        {},
    )
    source = render_report([entry], lambda entry, name: content)
    assert "ann" not in source and "999" not in source
    assert (
        "-p data t.csv" in source
        and "full value of data and missing from run.json" in PageParser(source).text
    )


def test_report_renders_all_table_rows_escaped(notebook_factory):
    rows = [[f"<b>{'long name ' * 9}{index}</b>", "input"] for index in range(300)]
    page = PageParser(
        render_notebook(
            notebook_factory(report_table={"title": "Columns", "header": ["name", "role"], "rows": rows})
        )
    )
    assert page.tags.count("tr") == 301 and "b" not in page.tags
    assert all(name in page.text for name, _ in rows)


def test_report_embeds_explorer_instead_of_static_image(notebook_factory):
    explorer = '<div class="explorer"><input type="range"><svg></svg><script>draw()</script></div>'
    source = render_notebook(notebook_factory(figures=[""]), data={"text/html": [explorer[:9], explorer[9:]]})
    assert explorer in source and "<img" not in source


def test_report_renders_mathml_with_source_fallback(notebook_factory):
    page = PageParser(
        render_notebook(notebook_factory(figures=[""]), caption=r"At $\sigma^2 \lt 1$ and $x^{$.")
    )
    assert "msup" in page.tags and "At σ2<1 and x^{." in page.text


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        '"><img src=x>',
        "$a$ or *b* or `c`",
        "![a](b.png) [c](d.html) <http://127.0.0.1>",
        "{{ 1 + 1 }} &amp; </span>",
    ],
)
def test_report_escapes_user_text(notebook_factory, text):
    def parse_page(text):
        claim = replace(CLAIM, statement=escape_markdown(text), records={"table": text})
        notebook = notebook_factory(claims=[claim], figures=[""], conclusion=text)
        return PageParser(
            render_notebook(notebook, subdirectory=text, caption=escape_markdown(text), target=text)
        )

    assert parse_page(text).tags == parse_page("plain").tags
    assert parse_page(text).text.count(text) == parse_page("plain").text.count("plain") == 7
    assert dict(parse_page(text).elements)["img"]["alt"] == text


@pytest.mark.parametrize(
    "text", ["<b>", "![a](b.png)", "[a](b.html)", r"$\text{<b>}$", r"$\href{b.html}{a}$"]
)
def test_report_disables_unescaped_markup(notebook_factory, text):
    page = PageParser(render_notebook(notebook_factory(claims=[replace(CLAIM, caveat=text)])))
    assert not {"a", "b", "img"} & set(page.tags)
    assert not [attributes for _, attributes in page.elements if "href" in attributes]


@given(
    text=st.text(),
    sizes=st.lists(st.integers(1, 10**9), min_size=1, unique=True),
    noise=st.floats(0, 1e9).map(abs),
    flag=st.booleans(),
)
def test_format_run_command_round_trips_parameters(text, sizes, noise, flag):
    parameters = {"text": text, "sizes": sizes, "noise": noise, "flag": flag, "names": ["-a b", "c's d"]}
    value_types = {"text": str, "sizes": list[int], "noise": float, "flag": bool, "names": list[str]}
    arguments = shlex.split(format_run_command("demo", parameters))
    assert arguments[:3] == ["ntkcompanion", "run", "demo"] and set(arguments[3::3]) == {"-p"}
    parsed_values = dict(zip(arguments[4::3], arguments[5::3], strict=True))
    assert {
        name: convert_parameter(name, value, value_types[name]) for name, value in parsed_values.items()
    } == parameters


def test_report_command_reproduces_run_parameters(notebook_writer):
    notebook_writer(
        "demo",
        "width: int = 2\nfraction: float = 1 / 3\nsizes: list[int] = [1]\nname: str = ''",
        paper={"width": 9},
    )
    options = ["--profile", "paper", "-p", "name", "it's $HOME; <b>", "--sweep", "sizes", "[[3, 4]]"]
    assert main(["run", "demo", *options, "--out", "first"]) == 0
    (command,) = re.findall("<pre>(.*)</pre>", Path("first/report.html").read_text("utf-8"))
    assert main([*shlex.split(html.unescape(command))[1:], "--out", "second"]) == 0
    first, second = (
        json.loads(Path(name, "run.json").read_bytes())["notebooks"] for name in ("first", "second")
    )
    assert first[0]["parameters"] == second[0]["parameters"]
    assert second[0]["parameters"] == {
        "width": 9,
        "fraction": "1 / 3",
        "sizes": [3, 4],
        "name": "it's $HOME; <b>",
    }
