"""Sphinx's settings. scripts/build_site.py copies this folder, and adds the manual and lessons."""

from typing import Any

from docutils import nodes
from latex2mathml.converter import convert

project = html_title = "kit"
extensions = ["myst_nb"]
nb_execution_mode = "off"
nb_merge_streams = True
myst_enable_extensions = ["dollarmath"]
myst_dmath_double_inline = True
myst_heading_anchors = 4
smartquotes = False  # they would turn the two hyphens of a flag into a dash

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["site.css", "phone.css"]
html_math_renderer = "mathml"
html_copy_source = html_show_copyright = html_use_index = False


def write_formula(writer: Any, node: nodes.Element) -> None:
    """A browser sets MathML by itself, with no script and no web font."""
    tex = node.astext().replace("\\log ", "\\log\\,")  # the library would set "logp"
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    writer.body.append(convert(tex, display=display))
    raise nodes.SkipNode


def index_public_names(app: Any, page: nodes.document) -> None:
    """Make a search for a public name lead to its section, and not to the top of a long page."""
    if app.env.docname == "docs/api":
        for section in page.findall(nodes.section):
            name = section[0].astext().removeprefix("class ")
            if "." in name:
                app.env.domains["std"].note_object("public", name, section["ids"][0])


def setup(app: Any) -> None:
    app.add_object_type("public", "public", objname="public name")
    app.connect("doctree-read", index_public_names)
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
