"""Sphinx's settings. The source directory is the one that `python -m docs.book` gathers first."""

project = "ntkcompanion"
author = ""
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.viewcode",
    "sphinx_copybutton",
    "docs.book.figures",
    "docs.book.formulas",
    "docs.book.docstrings",
    "docs.book.downloads",
    "docs.book.search",
    "docs.book.line_breaks",
    "docs.book.live_cells",
]
exclude_patterns = ["downloads"]
templates_path = ["theme"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
nb_execution_mode = "off"
nb_merge_streams = True
nb_render_markdown_format = "myst"
smartquotes_action = "q"  # two hyphens start an option, and are not a dash
highlight_language = "text"  # with "none", viewcode would not highlight the source pages either

autodoc_default_options = {"member-order": "bysource"}
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # the docstrings give types and shapes, and ArrayLike would fill three lines
add_module_names = False
python_maximum_signature_line_length = 80
toc_object_entries_show_parents = "hide"

copybutton_prompt_text = r">>> |\.\.\. "
copybutton_prompt_is_regexp = True

html_theme = "sphinx_book_theme"
html_title = "ntkcompanion"
html_favicon = "static/icon.svg"
html_static_path = ["static"]
html_css_files = ["book.css", "layout.css"]
html_js_files = [("book.js", {"priority": 900}), ("layout.js", {"defer": "defer"})]
html_copy_source = False
html_show_copyright = False
html_domain_indices = False
html_use_index = False
html_math_renderer = "katex"
html_context = {"default_mode": "auto"}
html_theme_options = {
    "logo": {"text": "ntkcompanion"},
    "navbar_persistent": [],
    "use_download_button": False,
    "use_fullscreen_button": False,
    "footer_content_items": [],
    "pygments_dark_style": "github-dark",
    "toc_title": "On this page",
}
