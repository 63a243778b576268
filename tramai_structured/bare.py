"""Read a scalar that is written as prose: `Neutral.`, `**-7**`, `Answer: yes`."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from tramai_structured.conform import BOOLEAN_WORDS, match_choice
from tramai_structured.scanner import read_alone
from tramai_structured.shape import Shape, fold
from tramai_structured.strings import CLOSING_QUOTES
from tramai_structured.syntax import read_number

VALUE_MARK = "\ufffc"  # stands in the prose where a JSON value was

_MAX_LINE = 1000
_FENCE = re.compile(r"(?:```|~~~)[\w-]*")
_DRESS = re.compile(
    r"(?P<mark>\*{1,3}|_{1,2}|`{1,3}|\${1,2})(?P<a>.+)(?P=mark)|<(?P<tag>\w+)>(?P<b>.+)</(?P=tag)>"
    r"|\\boxed\{(?P<c>.+)\}|(?P<d>.*[^.])[.!。]"
)
_LABEL = re.compile(r"[*#\s]*+(?:(?:the|my) )?(?:final )?(\w[\w ]{0,40}?)\**(?: is:?|:)(?:\*\*)? +(.+)", re.I)
_DOUBT = re.compile(
    r"n['’]t\b|\?|\b(?:not|no|never|cannot|unable|sorry|unknown|unclear|actually|wait|correction|instead|but"
    r"|however|or|if|maybe|perhaps|example|wrong|incorrect|hundred|thousand|million|billion|percent"
    r"|error|status|confidence)\b",
    re.I,
)
# What parts a value from the words before it as a line break would.
_BREAK = re.compile(
    rf"^here(?: is|['’]s)\b[^:\n]{{0,80}}: |{VALUE_MARK}[ ,.]*+(?:or|actually|correction)\b[,:]?"
    rf"|(?<=\S) or (?={VALUE_MARK})|(?<=[\d.*]) (?=// |let me know\b)",
    re.I | re.M,
)
_SIGN_OFF = re.compile(r"\b(?:let me know|feel free to)\b[^.!?\n\d]{0,200}", re.I)
_LEAD_IN = re.compile(r"^(?:\S++ ){3,}+\S++(?<=:)$", re.M)
_NOTHING = object()


def bare_values(prose: str, shape: Shape, labels: Collection[str]) -> tuple[list[Any], bool]:
    """The scalars that have a line to themselves, and whether the other lines put them in doubt."""
    values, rest = [], []
    for line in _BREAK.sub("\n\\g<0>\n", prose.replace("\ufeff", "")).split("\n"):
        line = line.strip()
        if line and not _FENCE.fullmatch(line):
            value = _read_line(line, shape, labels) if len(line) <= _MAX_LINE else _NOTHING
            if value is _NOTHING:
                rest.append(line)
            else:
                values.append(value)
    return values, bool(values and rest) and _in_doubt(values[0], "\n".join(rest), shape)


def _read_line(line: str, shape: Shape, labels: Collection[str]) -> Any:
    for text, quoted in _undress(line, labels):
        if (choice := match_choice(text, shape)) is not None:
            return choice
        if quoted and shape.takes_text:
            return text
        word = text.lower()
        if "boolean" in shape.kinds and word in BOOLEAN_WORDS:
            return BOOLEAN_WORDS[word]
        if "null" in shape.kinds and word in ("null", "none"):
            return None
        if (shape.is_numeric or "decimal" in shape.formats) and not text.endswith("."):
            try:
                if (value := read_number(text.replace("−", "-"))) is not None:
                    return value
            except ValueError:
                return _NOTHING
        if shape.formats - {None, "decimal"} and re.fullmatch(r"(?=.*[\d@/])\w\S*[\w/]", text):
            return text  # a date, a UUID, an address: pydantic decides
    return _NOTHING


def _undress(text: str, labels: Collection[str]) -> Iterator[tuple[str, bool]]:
    """The text with one more layer of emphasis, quotes, label or full stop taken off each time."""
    for _ in range(8):
        yield text, False
        if text[:1] in CLOSING_QUOTES and isinstance(inner := read_alone(text), str):
            yield inner, True
            text = inner
        elif (label := _LABEL.fullmatch(text)) and fold(label[1]) in labels and not _is_emphasised(text):
            text = label[2]
        elif (dress := _DRESS.fullmatch(text)) and (not dress["tag"] or fold(dress["tag"]) in labels):
            text = (dress["a"] or dress["b"] or dress["c"] or dress["d"]).strip()
        else:
            return


def _is_emphasised(text: str) -> bool:
    return text.startswith("**") and text.endswith("**") and text.count("**") == 2


def _in_doubt(value: Any, rest: str, shape: Shape) -> bool:
    if _DOUBT.search(_SIGN_OFF.sub("", rest)) or shape.takes_text:
        return True
    # A sentence that leads up to the answer with a colon may name other numbers.
    numbers = re.findall(r"-?\d+(?:[.,]\d+)*", _LEAD_IN.sub("", rest))
    if (shape.is_numeric or shape.formats) and set(numbers) - {str(value)}:
        return True
    others = [str(choice) for choice in shape.choices if choice != value]
    if "boolean" in shape.kinds:
        others += [word for word, meaning in BOOLEAN_WORDS.items() if meaning is not value]
    return any(re.search(rf"(?<!\w){re.escape(other)}(?!\w)", rest, re.I) for other in others)
