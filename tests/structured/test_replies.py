"""Further model-labelled replies, of the kinds in cases.jsonl."""

import datetime
import pickle
import uuid
from decimal import Decimal
from typing import Any, Literal

import pytest

from tests.structured.models import (
    Address,
    Event,
    Invoice,
    People,
    Person,
    Sentiment,
    Settings,
    Snippet,
    Words,
)
from tramai_structured import ParseError, parse

A = '{"name": "Ada", "age": 30}'
B = '{"name": "Bo", "age": 31}'
ADA, BO = Person(name="Ada", age=30), Person(name="Bo", age=31)
ID = "8f14e45f-ceea-467f-a0e6-1b2c3d4e5f60"


def each(tp, value, *replies):
    return [(tp, reply, value) for reply in replies]


def code(text):
    return Snippet(language="x", code=text)


def snippet(literal):
    return '{"language": "x", "code": ' + literal + "}"


READABLE = [
    *each(
        Person,
        ADA,
        *(f"<{tag}>{B}</{tag}>{A}" for tag in ("think", "thinking", "reasoning", "THINK", "scratchpad")),
        f"[THINK]{B}[/THINK]{A}",
        f"<think>{B}</think><think>{B}</think>{A}",
        f"{A}<think>{B}</think>",
        f'Maybe {{"name": oops\n</think>{A}',
        f"<answer>{A}</answer>",
        f"`{A}`",
        f"**{A}**",
        f"```json{A}```",
        f"~~~json\r\n{A}\r\n~~~",
        f"```js\nconst p = {A};\n```",
        f"Ada's record, which isn't long: {A} That's it.",
        f"An opening {{ starts it: {A}",
        f"Scores lie in [0, 1). {A}",
        f"See [the guide](https://example.com) and [#1]: {A}",
        f"- [x] done\n- [ ] open\n{A}",
        f"With {{{{ name }}}} and ${{AGE}} filled: {A}",
        f"a {{color: red}} {A} :-]",
        f"{A}}}",
        f"{A} {A}",
        f'{A} or {{"name": "Ada", "age": "30", "tags": []}}',
        f'Format: {{"name": <string>, "age": <number>}}\n{A}',
        f'Format: {{"name": "string", "age": "integer"}}\n{A}',
        f'Format: {{"name": "...", "age": ...}}\n{A}',
        f'I called {{"name": "lookup", "query": "Ada", "limit": 1}} and got {A}',
        f'{A}\nUsage: {{"tokens": 12}}',
        f"[{A}]",
        f'{{"data": {{"person": {A}}}}}',
        f'{{"Person": {A}}}',
        f'{{"user": {A}}}',
        "{“name”: “Ada”, “age”: 30}",
        '{"name": "Ada"\n "age": 30}',
        '{"name": "Ada", # given name\n "age": 30 // it\'s "exact" }\n}',
        '{/* a */"name"/* b */:/* c */"Ada","age":30/**/,}',
        '{"name": "Ada", "age": 30, "age": 30}',
        '{"Name": "Ada", "AGE": 30}',
        '{"name": "Ada", "age": 30.0}',
        '{"name": "Ada", "age": +30, "address": NULL}',
        '{"name": "Ada", "age": 30, "mood": "fine"}',
        '{"name":\u00a0"Ada", "age": 30}',
        "\"{'name': 'Ada', 'age': 30,}\"",
        'Here: "{\\"name\\": \\"Ada\\", \\"age\\": 30}" as asked',
        '{"person": "{\\"name\\": \\"Ada\\", \\"age\\": 30}"}',
    ),
    *each(
        People,
        [ADA, BO],
        f"[{A}\n{B}]",
        f"[{A}, // first\n{B},]",
        f'{{"result": {{"people": [{A}, {B}]}}}}',
        f"As Person[] [1][2]: [{A}, {B}]",
        f'{{"type": "array", "items": {{"$ref": "#/$defs/Person"}}}}\n[{A}, {B}]',
    ),
    *each(Words, ["a"], 'From data["x"] I get ["a"]', "Use [] for none. Here: ['a']", '{"herbs": ["a"]}'),
    *each(Words, [], "Nothing matched, so: []", "The list is [].", '{"words": []}', "```json\n[]\n```"),
    *each(Words, [], "[] (nothing matched)", "I return [] because nothing matched."),
    *each(Settings, Settings(), "Nothing is set: {}", '{"settings": {}}', "{} since nothing is set"),
    (Settings, 'function() {}\n{"theme": "a"}', Settings(theme="a")),
    *each(list[int], [3, 4], "The guide [1] gives [3, 4], see [2].", "[1] gives:\n[3, 4]"),
    *each(list[int], [7], "[7]", "Here:\n[7]", "Result: [7]", "```json\n[7,]\n```"),
    *each(int, 42, " 42\n", '"42"', "`42`", "**42**.", "**42.**", "Answer: 42", "The answer is 42.", "42.0"),
    *each(
        int, 42, "**Answer:** 42", "**Answer: 42**", "<answer>42</answer>", "$\\boxed{42}$", '{"count": 42}'
    ),
    *each(int, 42, "42\n\nI counted each row.", "Here it is:\n```\n42\n```", "<think>41</think>42"),
    *each(float, -0.5, "-0.5.", "−0.5", "-.5", "-5e-1"),
    *each(bool, True, "TRUE", "yes!", '"true"', "**Yes**", '{"answer": true}', "'True'"),
    *each(bool, False, "No", "no.", "Answer: false"),
    *each(Sentiment, Sentiment.NEGATIVE, "'Negative'", "Sentiment: negative", '{"sentiment": "NEGATIVE"}'),
    *each(Sentiment, Sentiment.NEGATIVE, "The sentiment is **negative**.", '"negative".', "“negative”"),
    *each(Literal["A", "A-", "a."], "A-", "A-", "a-"),
    *each(Literal["in_progress", "done"], "in_progress", "In progress."),
    *each(int | None, None, "null", "None", '{"value": null}'),
    *each(Person | None, None, "null", "None.", "```json\nnull\n```"),
    *each(str, "hello [1] {", "hello [1] {", '"hello [1] {"', "<think>x</think> hello [1] {"),
    *each(int, 42, "42\nLet me know if you need more.", "Here's the count: 42", '"42."', "42 // rows"),
    *each(int, 42, "Of the 90 rows, this many match:\n```json\n42\n```", '{"value": 42}\nor simply\n42'),
    *each(Sentiment, Sentiment.NEUTRAL, '"Neutral."', "Neutral. Let me know if you need more."),
    *each(Words, [], "Here is the list: [] Nothing matched.", "```python\n[]\n```"),
    *each(Words, ["a"], '```python\nseen = []\nrun(["ls", "-l"])\n```\nIt gave ["a"].'),
    *each(Words, ["x\ny"], r"""Here: "['x\\ny']" as asked""", r'"```json\n[\"x\\ny\"]\n```"'),
    *each(Person, ADA, r'Here: "{name: \"Ada\", age: 30}"', rf'Here: "{A}"'),
    (str, "42", "42"),
    (str, "null", "null"),
    (datetime.date, "2025-04-12.", datetime.date(2025, 4, 12)),
    (uuid.UUID, ID, uuid.UUID(ID)),
    (Decimal, "12345678901234567890.123456789", Decimal("12345678901234567890.123456789")),
    (int, "9007199254740993.0", 9007199254740993),
    (dict[str, int], '{"result": 3}', {"result": 3}),
    (dict[str, int], '{"result": {"a": 3}}', {"a": 3}),
    (dict[int, str], "{1: 'a'}", {1: "a"}),
    (tuple[int, str], "Here: [1, 'a']", (1, "a")),
    (Any, 'Here [1]: {"a": [1.5, null]}', {"a": [1.5, None]}),
    (Address | Person, f"So: {A}", ADA),
    (Settings, '{"Theme": "x"}', Settings(theme="x")),
    *(
        (Snippet, snippet(literal), code(text))
        for literal, text in {
            r'"C:\Users\docs"': r"C:\Users\docs",
            r'"\ud83c\udf31 \d"': "🌱 \\d",
            r'''"import re\nre.match('\d')"''': "import re\nre.match('\\d')",
            r"'it\'s \x00'": "it's \x00",
            r'"a\u003ab NaN"': "a:b NaN",
            '"\ta\r\n "': "\ta\r\n ",
            '"</think>",': "</think>",
        }.items()
    ),
]

UNREADABLE = [
    *each(
        Person,
        None,
        " \n",
        "null",
        f"{A} {B}",
        f"[{A}, {B}]",
        f"[{A}",
        f"[{A}, ...]",
        f"[..., {A}",
        f'{A} No wait: {{"name": "Bo", "ag',
        f"{A}\n{{",
        f'{A} Correction: {{"name": "Ada", "age": "thirty-one"}}',
        f'{A} Correction: {{"name": "Ada", "age": thirty}}',
        f'{A} Correction: {{"age": 31}}',
        f"{A}<think>unless",
        f"<think>{A}</think>",
        f"{A}</think>",
        f'{{"name": "Bo", "friend": {A}}}',
        f'{{"name": "Bo", "friend": {A}',
        f'{{"x": oops, "friend": {A}}}',
        f'{{"x": oops, "y": "}}", "friend": {A}}}',
        f"{{'x': oops, 'y': '}}', 'friend': {A}}}",
        f'{{"x": "27" wide }}", "friend": {A}}}',
        f"{{first name: 'Bo', friend: {A}}}",
        f"{{first name: 'Bo', friend: {A}",
        f'"name": "Bo", "friend": {A}}}',
        f'{A}, "tags": ["x"]}}',
        f'{{"error": {A}}}',
        f'{{"example": {A}}}',
        f'{{"a": {A}, "b": {B}}}',
        f'{{"person": {A}, "person": {B}}}',
        '{"name": "Ada", "age": true}',
        '{"name": "Ada", "age": 1, "age": true}',
        '{"name": "Ada", "age": 30, "\\u0061ge": 31}',
        '{"name": "A\\u003a", "age": 30, "age": 31}',
        '{"name": "Ada", "age": 30, "Age": 31}',
        '{"name": "Ada", "age": 30, "tags": ["a"], "tags": ["b"],}',
        '{"name": "Ada", "age": 30, "tags": "chess"}',
        '{"name": "Ada", "age": 30, "tags": null}',
        '{"name": "Ada", "age": 30, "tags": "[\\"a\\""}',
        '{"name": "Ada", "age": 30, "tags": ["a"}',
        '{"name": "Ada", "age": 30, ...}',
        '{"name": "Ada", "age": 30 /* cut',
        '{"name": "Ada", "age": 030}',
        '{"name": "Ada", "age": 1,234}',
        '{"name": "Ada", "age": 20 + 10}',
        '{"name": "Ada", "age": "1.000"}',
        '{"name": "Ada", "age": 30.00000000000000001}',
        '{"name": "Ada", "age": }',
        '{"name": 7, "age": 30}',
        '{"name": Ada, "age": 30}',
        '{"name": "A "x" da", "age": 30}',
        '{"name": "\\ud83c", "age": 30}',
        '{"name": "\ud83c", "age": 30}',
    ),
    *each(People, None, A, f"{A}\n{B}", f"[{A}] [{B}]", f"[{A}], {B}]", f"[{A}, null]", f"[{A},, {B}]"),
    *each(People, None, f"[{A},\n// ... 40 more\n]", '{"name": "Ada", "age": 3, "tags": []}', f"[{A}, {B}}}"),
    *each(Words, None, '["a"], "b"]', '["a" "b"]', "[a, b]", "a, b", '{"errors": ["x"]}', '{"errors": []}'),
    *each(
        Words, None, 'Either [] or ["a"]', '["a"] or ["b", c]', "- [ ] basil", "It is a string[].", "See [1]."
    ),
    *each(Words, None, '{"good": ["a"], "bad": ["b"]}', '{"required": ["a"]}', "I can't fill in [] for you."),
    *each(list[int], None, "I can't say, see [1].", "[1] says nothing.", "[1, true]", "[1, 2"),
    *each(
        Settings,
        None,
        '{"error": "no", "theme": null}',
        '{"settings": {"x": 1}}',
        "[]",
        "I can't fill {} in.",
    ),
    *each(Settings, None, '{"theme": "a"} {"size": 1}', '{"settings": null}', '{"a": {"b": 1}}', "{theme}"),
    *(
        (Invoice, '{"total": ' + total + ', "currency": "EUR", "is_fraudulent": false}', None)
        for total in ("Infinity", "-Infinity", "1e999", '"NaN"', '"inf"', '"1e999"', "true", '"$5"', "nan")
    ),
    *(
        (Event, '{"title": "x", "day": ' + day + "}", None)
        for day in ("86400", '"86400"', "0", '"2025-02-30"', '"2025-02-03T10:00:00"', '"tomorrow"')
    ),
    *((Snippet, snippet(text), None) for text in (r'"C:\Users\new"', r'"\bword\s"', r'"\alpha \times 2"')),
    *each(
        int,
        None,
        "true",
        "1,234",
        "1.000",
        "42 or 43",
        "about 42",
        "42%",
        "42?",
        "42...",
        "1/2",
        "[42]",
        "0x10",
    ),
    *each(
        int,
        None,
        "42\n43",
        "42\nActually 43.",
        '{"page": 3}',
        '{"code": 500}',
        '{"value": 12}\n13',
        "Error: 404",
    ),
    *each(int, None, '{"value": 12', "I can't read page\n3", "9" * 5000, '{"value": 1, "error": "x"}'),
    *each(float, None, "NaN", "1e999", "1,5", '"Infinity"'),
    *each(
        bool, None, "1", '"on"', "Not true.", "No idea.", "Yes\nNo", '{"success": false}', "No, I can't say."
    ),
    *each(
        Sentiment, None, "positive or neutral", "not positive", "pos", "~~positive~~", "positive?", "mixed"
    ),
    *each(Sentiment, None, "positive\nOn reflection, negative.", '{"not": "positive"}', '"posit'),
    *each(int, None, '{"value": 12}\nor\n13', '{"value": 12} or 13', '13 or {"value": 12}', "```json\n12"),
    *each(int, None, "Error:\n404", "Here is the error: 404", "12\nLet me know if you meant 13."),
    *each(Sentiment, None, '{"sentiment": "positive"} Actually, negative.'),
    *each(Settings, None, '{"metadata": {}}', "I can't run this:\n```python\nseen = {}\n```"),
    *each(Words, None, '```python\nwords = ["a"]\n```\n["b"]', '["```sh\\n"] or ["b"]'),
    (Literal["ab", "AB"], "Ab", None),
    (Literal[1, 2], "true", None),
    (datetime.datetime, '"2024"', None),
    (datetime.timedelta, "5", None),
    (dict[str, int], '{"ada": {"age": 3}}', None),
    (dict[str, Any], '{"a": [NaN]}', None),
    (dict[str, Any], '{"a": {"b": 1, "b": 2}}', None),
    (dict[str, Any], '{"additionalProperties": true, "type": "object"}', None),
    (dict[str, str], '{"error": "I cannot do that"} {"a": "b"}', None),
    (str | None, "I'm sorry.", None),
]


@pytest.mark.parametrize(("tp", "reply", "value"), READABLE, ids=lambda x: ascii(x)[:40])
def test_a_reply_with_one_answer_gives_it(tp, reply, value):
    result = parse(reply, tp)
    assert result == value
    assert type(result) is type(value)


@pytest.mark.parametrize(("tp", "reply", "_"), UNREADABLE, ids=lambda x: ascii(x)[:40])
def test_a_reply_that_would_need_a_guess_is_refused(tp, reply, _):
    with pytest.raises(ParseError):
        parse(reply, tp)


@pytest.mark.parametrize(
    "unit", ["[", "{", '"', "'", '{"a":', "[[x", "{x}", "<think>", "/*", '["', "\\", "[1] "]
)
def test_a_long_run_of_unclosed_syntax_is_refused(unit):
    with pytest.raises(ParseError):
        parse(unit * (100_000 // len(unit)), Person)


def test_limits_are_named():
    with pytest.raises(ParseError, match="4,000,000 characters"):
        parse('"' + "x" * 4_000_000 + '"', str)
    for depth in (202, 5000):
        with pytest.raises(ParseError, match="200 levels"):
            parse("[" * depth + "]" * depth, Any)
    assert parse("Here: " + "[" * 200 + "]" * 200, list[Any])


def test_a_correction_names_each_wrong_field_and_survives_pickling():
    with pytest.raises(ParseError) as caught:
        parse(f'Here: [{A}, {{"name": "Bo", "age": "old", "address": {{"city": "X"}}}}]', People)
    message = str(pickle.loads(pickle.dumps(caught.value)))
    assert "[1].age: Input should be a valid integer" in message
    assert "[1].address.street: Field required" in message


def test_a_correction_stays_short():
    with pytest.raises(ParseError, match="and 990 more") as caught:
        parse(str(["x" * 500] * 1000), list[int])
    assert len(str(caught.value)) <= 2000
