"""Fills a page's template."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from tramai.pages import formats

if TYPE_CHECKING:
    import jinja2

# A browser would drop or hide these, so they are shown as their pictures, such as ␀.
_CONTROLS = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}
# Half of a character cannot be encoded, so a page that held one could not be written or sent.
_SHOWN_AS = _CONTROLS | dict.fromkeys(range(0xD800, 0xE000), 0xFFFD)


def render_page(package: str, /, **facts: Any) -> str:
    """Fill the `page.html.j2` of `package`, which may extend `base.html.j2`. All values are escaped.

    The page's style is `base.css` and then the package's `page.css`. Its script is any `page.js` there.
    """
    return _environment(package).get_template("page.html.j2").render(**facts).translate(_SHOWN_AS)


@cache
def _environment(package: str) -> "jinja2.Environment":
    import jinja2

    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(each, ".") for each in (package, __package__)])
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "as_text": formats.as_text,
        "grouped": "{:,}".format,
        "percent": "{:.1%}".format,
        "date": formats.date,
        "dollars": formats.dollars,
        "duration": formats.duration,
    }
    style = _read(__package__, "base.css") + _read(package, "page.css")
    for name, text in (("style", style), ("script", _read(package, "page.js"))):
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        environment.globals[name] = {"text": text, "hash": f"sha256-{digest}"}
    return environment


def _read(package: str, name: str) -> str:
    file = files(package).joinpath(name)
    return file.read_text("utf-8") if file.is_file() else ""
