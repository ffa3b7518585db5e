"""Sphinx's settings for `make docs`. Nothing is fetched to build the site, or to read it."""

import runpy
from importlib.metadata import version as version_of
from pathlib import Path

_names = runpy.run_path(Path(__file__).with_name("public_names.py"))

project = html_title = "prefect-ensemble"
version = release = version_of(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme = "furo"
html_show_copyright = html_show_sourcelink = html_copy_source = False
# Links to headings then work as they do on a forge.
myst_heading_anchors = 4
# A table or a template that Pygments cannot colour is shown plain.
suppress_warnings = ["misc.highlighting_failure"]

default_role = "code"
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_default_options = {"members": True, "exclude-members": "model_post_init, dtype, shape"}
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_attr_annotations = False


def setup(app):
    app.connect("source-read", show_whole_docstrings)
    app.connect("autodoc-process-signature", signature_if_made_by_users)


def show_whole_docstrings(app, name, source):
    if name == "reference/python":
        source[0] = _names["page"](_names["directives"])


def signature_if_made_by_users(app, kind, name, target, options, signature, returned):
    if signature and not _names["is_called_by_users"](target):
        return "", None
    return None
