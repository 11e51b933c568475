"""Settings of the documentation site, which `nox -s docs` builds."""

import importlib

from sphinx.util import logging

project = "shallows"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = "shallows"
html_static_path = html_css_files = ["site.css"]
html_show_copyright = False
myst_heading_anchors = 3

default_role = "py:obj"  # A name in single backticks is a link, if the reference has it.
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
napoleon_use_rtype = False
strip_signature_backslash = True  # Without it, `network_` loses its underscore.
toc_object_entries_show_parents = "hide"

PUBLIC_MODULES = ["", ".export", ".matlab", ".plot", ".sklearn", ".trainers"]


def require_every_public_name(app, environment):
    """Warn of each public name that the reference lacks, which fails the build."""
    described = environment.domains["py"].objects
    for module in (importlib.import_module(f"shallows{name}") for name in PUBLIC_MODULES):
        for name in (f"{module.__name__}.{each}" for each in module.__all__):
            if name not in described:
                logging.getLogger(__name__).warning("%s is missing from docs/reference.", name)


def link_to_top_level(app, environment, node, text):
    """Let `Network` mean `shallows.Network` in the docstrings of every module."""
    if node.get("refdomain") != "py":
        return None
    name, python = f"shallows.{node['reftarget']}", environment.domains["py"]
    return python.resolve_xref(environment, node["refdoc"], app.builder, "obj", name, node, text)


def setup(app):
    app.connect("missing-reference", link_to_top_level)
    app.connect("env-check-consistency", require_every_public_name)
