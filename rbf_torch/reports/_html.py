"""Pieces of a page. All text is escaped, unless it is `Markup` that was made here."""

import base64
import html
from collections.abc import Iterable

from matplotlib.figure import Figure

from rbf_torch.reports._drawing import as_png

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff; max-width: 60rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d5dae2 }
img { max-width: 100% }
.scrolls { overflow: auto; max-height: 34rem; margin: 1rem 0 }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: 0.2rem 0.6rem; text-align: right; white-space: nowrap; max-width: 22rem; overflow: hidden;
  text-overflow: ellipsis; border-bottom: 1px solid #e8ebf0 }
th:first-child, td:first-child { text-align: left }
th { position: sticky; top: 0; background: #f2f4f8 }
.bar { display: block; width: 14rem; text-align: right; padding-right: 0.3rem }
.shade { display: block; margin: -0.2rem -0.6rem; padding: 0.2rem 0.4rem }
.key { display: inline-block; margin-right: 1rem; padding-left: 0.4rem; border-left: 1rem solid; line-height: 1.1 }
"""


class Markup(str):
    pass


def tag(name: str, /, *children: object, **attributes: str) -> Markup:
    """An attribute's name may end in _, as `class_` must."""
    written = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    inside = "".join(child if isinstance(child, Markup) else html.escape(str(child)) for child in children)
    return Markup(f"<{name}{written}>" if name in ("img", "meta") else f"<{name}{written}>{inside}</{name}>")


def table(names: Iterable[object], rows: Iterable[Iterable[object]]) -> Markup:
    head = tag("thead", tag("tr", *(tag("th", name, scope="col") for name in names)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body), class_="scrolls", tabindex="0")


def picture(figure: Figure, description: str) -> Markup:
    return tag("img", src=f"data:image/png;base64,{base64.b64encode(as_png(figure)).decode()}", alt=description)


def bar(share: float) -> Markup:
    style = f"background: linear-gradient(to right, #9cc3e6 {share:.0%}, transparent 0)"
    return tag("span", f"{share:.2f}", class_="bar", style=style)


def page(title: str, parts: Iterable[Markup]) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Markup(_STYLE)),
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', tag('h1', title), *parts), lang='en')}\n"
