"""How Sphinx builds the manual. Nothing here needs the network."""

import re

import sklearn_cl

project = "sklearn_cl"
copyright = "the sklearn_cl developers"
release = sklearn_cl.__version__

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]
html_theme = "furo"
html_title = project
html_static_path = ["_static"]
html_css_files = ["layout.css"]
myst_heading_anchors = 3

autodoc_typehints = "none"
numpydoc_show_class_members = False
numpydoc_class_members_toctree = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    # Scripts named needs_* want a download or a GPU. They are shown, and not run.
    "filename_pattern": r"[\\/](?!needs_)\w+\.py$",
    "within_subsection_order": "FileNameSortKey",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
}


def hide_routing_methods(app, what, name, member, skip, options):
    """scikit-learn adds these to every estimator, and their text links into its own manual."""
    is_routing = name == "get_metadata_routing" or name.endswith("_request")
    return True if is_routing else None


def unlink_scikit_learn(app, what, name, member, options, lines):
    """Inherited docstrings point to labels in scikit-learn's manual, which is not at hand."""
    if getattr(member, "__module__", "").startswith("sklearn."):
        lines[:] = [re.sub(r":ref:`([^`<]*?) ?(<.*?>)?`", r"\1", line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", unlink_scikit_learn)
    app.connect("autodoc-skip-member", hide_routing_methods)
