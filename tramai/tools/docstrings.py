"""Descriptions from docstrings in the Google, NumPy or Sphinx style."""

import inspect
import re
import textwrap
from collections.abc import Collection, Iterator
from itertools import pairwise

# A section's title: Google's "Args:", NumPy's underlined one, or a Sphinx field such as ":param id:".
_HEADING = re.compile(
    r"^(?:(?P<google>[A-Za-z][A-Za-z ]*):[ \t]*$|(?P<numpy>\w[\w ]*):?\n-{3,}[ \t]*$"
    r"|:(?P<sphinx>\w+)[^:\n]*:)",
    re.MULTILINE,
)
_PARAMETERS = frozenset({
    "args", "arguments", "parameters", "params", "param", "parameter", "arg", "keyword", "keyword args",
    "keyword arguments", "other parameters",
})  # fmt: skip
# The schema has the types, and the model sees the result or the error itself.
_FOR_PROGRAMMERS = frozenset({"returns", "return", "raises", "yields", "type", "rtype"})
_UNINDENTED = re.compile(r"\n\s*\n(?=\S)")


def read_docstring(docstring: str | None, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The description of the function, and that of each parameter in `names` that has one.

    Sections such as a warning or an example are part of the function's description.
    """
    kept = ""
    described: dict[str, str] = {}
    for style, title, text in _sections(inspect.cleandoc(docstring or "")):
        if title in _PARAMETERS:
            described |= _parameters(style, text)
        elif title not in _FOR_PROGRAMMERS:
            kept += text
    return kept.strip(), {name: text for name, text in described.items() if name in names and text}


def _sections(text: str) -> Iterator[tuple[str, str, str]]:
    """The style, the title and the whole text of each section. Prose has no style and no title."""
    headings = list(_HEADING.finditer(text))
    starts = [*(each.start() for each in headings), len(text)]
    yield "", "", text[: starts[0]]
    for heading, (start, end) in zip(headings, pairwise(starts), strict=True):
        style = str(heading.lastgroup)
        # A paragraph that is not indented ends a section, except in NumPy's style, whose entries are not.
        prose = None if style == "numpy" else _UNINDENTED.search(text, heading.end() + 1, end)
        middle = prose.end() if prose else end
        yield style, heading[style].lower().strip(), text[start:middle]
        yield "", "", text[middle:end]


def _parameters(style: str, section: str) -> dict[str, str]:
    from docstring_parser import DocstringStyle, ParseError, parse

    if style == "sphinx":
        entries, dialect = [section], DocstringStyle.REST
    elif style == "numpy":
        entries, dialect = ["Parameters\n----------\n" + section.split("\n", 2)[-1]], DocstringStyle.NUMPYDOC
    else:  # each entry alone, as the parser refuses a whole section for one line that it cannot read
        body = textwrap.dedent(section.partition("\n")[2])
        entries = ["Args:\n" + textwrap.indent(each, "  ") for each in re.split(r"\n(?=\S)", body)]
        dialect = DocstringStyle.GOOGLE
    described = {}
    for entry in entries:
        try:
            parameters = parse(f"\nSummary.\n\n{entry}", dialect).params
        except ParseError:
            continue
        for each in parameters:
            for name in each.arg_name.split(","):
                described[name.strip(" *\\-`")] = " ".join((each.description or "").split())
    return described
