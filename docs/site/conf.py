"""Sphinx's settings. build.py prepares the pages, and runs it."""

import re

project = html_title = "interlock"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]

myst_heading_anchors = 6  # the same anchors as on GitHub
myst_enable_extensions = ["html_image"]
smartquotes = False  # it would make a dash of an option's two hyphens
highlight_language = "python"

default_role = "literal"  # docstrings quote code with one backtick
add_module_names = False
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = False


def _end_code_before_a_suffix(app, what, name, value, options, lines):
    """reStructuredText needs an escaped space between code and a letter, as in "`Total`s"."""
    lines[:] = [re.sub(r"(`[^`]+`)(\w?)", lambda m: m[1] + (m[2] and rf"\ {m[2]}"), line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", _end_code_before_a_suffix)
