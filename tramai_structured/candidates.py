"""List what in a reply could be its answer, going by the text around each value."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tramai_structured.bare import VALUE_MARK, bare_values
from tramai_structured.errors import ParseError
from tramai_structured.scanner import Scanner, Span, scan
from tramai_structured.shape import Shape
from tramai_structured.values import decode, unfenced
from tramai_structured.wrappers import Wrappers

_CUT_OFF = "The reply is cut off before its {} ends. Send the whole answer."
_INSIDE = "it is part of a larger value that is not valid JSON"
_KEY = r"""(?:"[^"\n]{0,80}"|'[^'\n]{0,80}')\s*:"""
_MEMBER_BEFORE = re.compile(rf"[,{{]\s*{_KEY}\s*\Z")
_MEMBER_AFTER = re.compile(rf"""[\s\]}}]*+(?:,?\s*+{_KEY}|,\s*+(?:\w+:\s*+["'\[{{\d]|\.\.\.|…))""")
# A further member whose own syntax is broken: `, "city" "Oslo"`, or one that is cut off in its key.
_BROKEN_MEMBER_AFTER = re.compile(
    r"""[\s\]}]*+,\s*+(["'])[^"'\n]{0,80}+(?:\1?\s*+\Z|\1\s*+(?:["'\[{=\d-]|(?i:true|false|null|none)\b))"""
)
# The start of anything else that could be one. It counts only if a brace later closes the object again.
_POSSIBLE_MEMBER_AFTER = re.compile(r"""[\s\]}]*+(?:[,;"'“‘]|//|/\*|\w++["']?\s*+[:="'])""")
_ITEM_AFTER = re.compile(r"""\s*+,\s*+(?:"[^"\n]{0,200}"|'[^'\n]{0,200}'|-?[\d.]++)\s*+[,\]]""")
_SUBSCRIPT = re.compile(r"(?<!```json)(?<=[A-Za-z0-9_$)])")
_LINE_END = re.compile(r"[ \t\r.`*]*+(?:\n|</|\Z)")
_LINE_START = re.compile(r"(?:\A|[\n:>]|```\w*)[\s\ufeff`*]*\Z")
_CITATION = re.compile(r"\[[0-9]{1,3}\]")
_AFTER_AN_ANSWER = re.compile(r"`?(?:[.!]|,? (?:\(|[-–—] |(?:or|and|because|since|as)\b))")
_IN_A_SERIES = re.compile(r",\s*(?:\w+:\s*)?\Z")
_NEW_SENTENCE = re.compile(r" +[A-Z]")
# A code fence, with its language if that is one for programs, or the tag that ends reasoning.
_FENCE = re.compile(r"```(?:(bash|sh|shell|zsh|console|python|py|js|javascript|ts|typescript|sql)\b)?|</\w+>")
_STATED = re.compile(r"(?:\n[ \t]*|= ?|```\w+ ?)\Z")
_PLACEHOLDERS = re.compile(
    rf"(?:{_KEY}|<[^<>\n]{{1,60}}>|\b(?:str|string|int|integer|number|float|bool|boolean|date|null)\b|[\W_])*+"
)


@dataclass(slots=True)
class Candidate:
    value: Any
    fault: str | None = None  # why it cannot be the answer, whatever it holds
    is_template: bool = False  # it only shows the form, as `{"age": <number>}` does
    in_doubt: bool = False  # it can contradict an answer, but not be one


def candidates(text: str, shape: Shape, wrappers: Wrappers) -> list[Candidate]:
    wants_text = shape.kinds == {"string"} and shape.formats == {None}
    with contextlib.suppress(ValueError, RecursionError):
        value = decode(unfenced(text))
        if isinstance(value, str) and value.endswith((".", "!", "*")) and not shape.takes_text:
            return _from_prose(unfenced(text), shape, wrappers) or [Candidate(value)]
        if not wants_text or isinstance(value, str | dict | list):
            return [Candidate(value)]
    scanner = scan(text)
    if scanner.thinking:
        raise ParseError(_CUT_OFF.format("reasoning"))
    if wants_text:
        # Text was asked for, so text that does not set out to be JSON is the answer.
        whole = _without(text, scanner.reasoning).strip()
        if whole and not whole.startswith(("{", "[", '"', "```")):
            return [Candidate(whole)]
    if scanner.current is not None:
        raise ParseError(_CUT_OFF.format("JSON") + " Close every string and bracket.")
    found = list(_from_spans(text, scanner))
    if shape.kinds - {"object", "array"}:
        taken = sorted([*scanner.reasoning, *((span.start, span.end) for span in scanner.spans)])
        # The mark keeps the words around a value from being read as a line of their own.
        prose = _without(text, taken, {span.start for span in scanner.spans})
        if prose[-1:].isdigit() and prose.count("```") % 2:
            raise ParseError(_CUT_OFF.format("code block"))  # the number may have more digits
        found += _from_prose(prose, shape, wrappers)
    return found


def _from_prose(prose: str, shape: Shape, wrappers: Wrappers) -> list[Candidate]:
    values, in_doubt = bare_values(prose, shape, wrappers.names)
    return [Candidate(value, in_doubt=in_doubt) for value in values]


def _from_spans(text: str, scanner: Scanner) -> Iterator[Candidate]:
    for span in _outside_programs(text, scanner.spans):
        value, fault = span.reader.value, span.reader.fault
        source = text[span.start : span.end]
        if fault is None and _is_punctuation(text, span, source):
            continue
        if span.reader.open and isinstance(value, dict) and source.lstrip("{ \r\n\t")[:1] in "\"'":
            value = {span.reader.waiting_key(): None, **value}
        elif span.reader.open and not value and isinstance(value, dict):
            value = None  # braces in prose or code, such as `{color: red}`
        if fault is None and (span.nested or _continues(text, span, scanner)):
            fault = _INSIDE
        yield Candidate(value, fault, bool(value) and bool(_PLACEHOLDERS.fullmatch(source)))


def _outside_programs(text: str, spans: list[Span]) -> Iterator[Span]:
    """Leave out what a block of program code only uses, such as `run(["ls"])` or `seen = []`."""
    at, in_program = 0, False
    for span in spans:
        for fence in _FENCE.finditer(text, at, span.start):
            in_program = bool(fence[1])
        at = span.start if span.reader.fault else span.end
        stated = in_program and _STATED.search(span.lead)
        if not in_program or (stated and (span.reader.value or "=" not in stated[0])):
            yield span


def _is_punctuation(text: str, span: Span, source: str) -> bool:
    """Whether these brackets belong to the prose: a subscript, a citation, a check box."""
    value = span.reader.value
    if (source[0] == "[" or not value) and _SUBSCRIPT.match(text, span.start) and len(value) < 2:
        return not any(isinstance(item, dict) for item in value)
    if not value and span.lead.endswith(") "):
        return True  # the body of a function
    if value and not _CITATION.fullmatch(source):
        return False
    if source in ("[]", "{}") and _LINE_START.search(span.lead) and _NEW_SENTENCE.match(text, span.end):
        return False
    if not _LINE_END.match(text, span.end):
        return bool(value) or not _AFTER_AN_ANSWER.match(text, span.end)
    return bool(value) and not _LINE_START.search(span.lead)


def _continues(text: str, span: Span, scanner: Scanner) -> bool:
    """Whether the text around a whole value shows that it opened too late or closed too early."""
    return bool(
        _MEMBER_BEFORE.search(span.lead)
        or (span.in_brackets and _IN_A_SERIES.search(span.lead))
        or _MEMBER_AFTER.match(text, span.end)
        or (isinstance(span.reader.value, dict) and _BROKEN_MEMBER_AFTER.match(text, span.end))
        or (scanner.last_stray_brace > span.end and _POSSIBLE_MEMBER_AFTER.match(text, span.end))
        or (isinstance(span.reader.value, list) and _ITEM_AFTER.match(text, span.end))
    )


def _without(text: str, ranges: list[tuple[int, int]], marked: set[int] | None = None) -> str:
    parts, at = [], 0
    for start, end in ranges:
        parts += [text[at:start], VALUE_MARK if marked and start in marked else ""]
        at = max(at, end)
    return "".join(parts) + text[at:]
