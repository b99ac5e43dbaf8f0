"""The Sphinx configuration. `make docs` builds the site into build/docs."""

from edgegym import __version__

project = "edgegym"
release = __version__
copyright = "the edgegym authors"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
