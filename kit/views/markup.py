"""Pieces of HTML with no script.

Styles are inline, since JupyterLab strips style sheets from a notebook that it does not trust. Text
keeps the page's colour and backgrounds are translucent, so that one fragment suits a light theme
and a dark one.
"""

import functools
import html
import numbers
import re
from collections.abc import Iterable, Sequence

import jinja2

from kit.utils.formatting import format_number, pluralize, truncate

FONT = "-apple-system, 'Segoe UI', Roboto, Helvetica, Arial, sans-serif"
RULE = "1px solid rgba(128,128,128,0.3)"
MUTED = "opacity:0.68"
# Control characters, overrides of the writing direction, and halves of a character that UTF-8
# cannot hold.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Html(str):
    """Markup that is safe as it stands. Every function here escapes any other string."""

    def _repr_html_(self) -> str:
        return str(self)

    __html__ = _repr_html_


def reveal_controls(value: object) -> str:
    r"""Spell out the characters that would hide or reorder a text.

    >>> print(reveal_controls("a\x00b"))
    a\x00b
    """
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], str(value))


def keep_end(text: str, most: int) -> str:
    return text if len(text) <= most else "…" + text[-most:]


def escape_html(value: object) -> Html:
    return value if isinstance(value, Html) else Html(html.escape(reveal_controls(value)))


def join_html(parts: Iterable[object]) -> Html:
    return Html("".join(map(escape_html, parts)))


def tag(name: str, *parts: object, **attributes: object) -> Html:
    """An element. Empty attributes are left out, and `class_` stands for `class`.

    >>> tag("b", "<i>", title='"')
    '<b title="&quot;">&lt;i&gt;</b>'
    """
    given = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape_html(str(value))}"'
        for key, value in attributes.items()
        if value not in ("", None)
    )
    return Html(f"<{name}{given}>{join_html(parts)}</{name}>")


_JINJA = jinja2.Environment(autoescape=True, finalize=escape_html, undefined=jinja2.StrictUndefined)
_JINJA.globals.update(
    MUTED=MUTED, RULE=RULE, pluralize=pluralize, number=format_number, truncate=truncate
)


@functools.cache
def _compile(template: str) -> jinja2.Template:
    spaced = re.sub(r'\n\s*(?=[\w-]+=")', " ", template)
    return _JINJA.from_string(re.sub(r"\n\s*", "", spaced))


def render(template: str, **values: object) -> Html:
    """Fill a Jinja template, and escape every value that is not `Html`.

    Views keep the white space of a user's text, so the template's own line breaks and indents are
    dropped. One before an attribute becomes a space.

    >>> render("<b>{{ text }}</b>", text="<i>")
    '<b>&lt;i&gt;</b>'
    """
    return Html(_compile(template).render(values))


def block(*parts: object) -> Html:
    """The outermost element of a view.

    Its classes keep MathJax 2 and 3 from typesetting what stands between `$`s.
    """
    style = f"font-family:{FONT};font-size:14px;line-height:1.45;max-width:1000px;text-align:left"
    return tag("div", *parts, class_="kit-view tex2jax_ignore mathjax_ignore", style=style)


def heading(*parts: object) -> Html:
    return tag("div", *parts, style="font-weight:600;margin:14px 0 4px 0")


def note(*parts: object) -> Html:
    return tag("div", *parts, style=f"{MUTED};font-size:13px;margin:4px 0")


def badge(text: str, background: str) -> Html:
    shape = "padding:2px 10px;border-radius:12px;font-weight:600;white-space:nowrap"
    return tag("span", text, style=f"background-color:{background};{shape}")


def folded(summary: str, *parts: object) -> Html:
    handle = tag("summary", summary, style="cursor:pointer")
    return tag("details", handle, *parts, style="margin:8px 0")


_TABLE = """
<div style="overflow-x:auto"{% if wide %} class="kit-wide"{% endif %}>
  <table style="border-collapse:collapse;font-size:13px;color:inherit;margin:6px 0;table-layout:
      {% if wide %}fixed;width:100%;overflow-wrap:break-word{% else %}auto{% endif %}">
    {% if head | select | list %}
      <thead style="border-bottom:none"><tr style="background-color:transparent">
        {% for title in head %}
          <th style="{{ styles[loop.index0] }};white-space:normal;font-weight:500;{{ MUTED }}">
            {{ title }}
          </th>
        {% endfor %}
      </tr></thead>
    {% endif %}
    <tbody>
      {% for row in rows %}
        <tr style="background-color:transparent">
          {% for cell in row %}
            <td style="{{ styles[loop.index0] }}{{ ';font-weight:600' if loop.index0 == bold }}">
              {{ cell if cell is string else number(cell) }}
            </td>
          {% endfor %}
        </tr>
      {% endfor %}
    </tbody>
  </table>
</div>
"""
_CELL = f"vertical-align:top;padding:4px 10px;border-bottom:{RULE};max-width:none"


def table(
    head: Sequence[str],
    rows: Sequence[Sequence[object]],
    *,
    bold: int | None = None,
    wide: bool = False,
) -> Html:
    """Numbers to the right and text to the left, with the column `bold` stressed.

    `wide` gives equal columns.
    """
    styles = []
    for column in zip(head, *rows, strict=True):
        numeric = any(isinstance(cell, numbers.Real) for cell in column)
        align = "right;white-space:nowrap" if numeric else "left;white-space:pre-wrap"
        styles.append(f"text-align:{align};{_CELL}")
    return render(_TABLE, head=head, rows=rows, styles=styles, bold=bold, wide=wide)
