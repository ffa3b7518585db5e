"""Sphinx's settings for `make docs`. Nothing is fetched to build the site, or to read it."""

import inspect
from importlib.metadata import version as version_of

project = html_title = "prefect-ensemble"
version = release = version_of(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_argparse_cli"]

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
    app.connect("autodoc-process-signature", signature_if_made_by_users)


def signature_if_made_by_users(app, kind, name, target, options, signature, returned):
    if signature and inspect.isclass(target) and "Args:" not in (target.__doc__ or ""):
        return "", None
    return None
