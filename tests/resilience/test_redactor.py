import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.server import Server, chat_stream
from tests.support.services import KINDS, Desk, Person, ask_by, collect
from tramai import (
    CallContext,
    ConfigurationError,
    Document,
    Image,
    Message,
    ModelResponse,
    ProviderError,
    Redactor,
    ToolCall,
    TramaiEngine,
    with_options,
)
from tramai.providers import OpenAIProvider
from tramai.redaction.text import Tape
from tramai.testing import FakeProvider

CONTEXT = CallContext("Desk", "ask")
EMAIL = r"[\w.]+@\w+\.\w+"
SEEDED = settings(derandomize=True, deadline=None, max_examples=300, database=None)


def whole(redactor, text):
    return redactor.intercept_response(CONTEXT, ModelResponse(text)).content


def arguments(redactor, text):
    response = ModelResponse("", [ToolCall("1", "send", text)])
    return redactor.intercept_response(CONTEXT, response).tool_calls[0].arguments


async def each(pieces):
    for piece in pieces:
        yield piece


async def streamed(redactor, pieces):
    return "".join(await collect(redactor.intercept_stream(CONTEXT, each(pieces))))


def cut(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


@pytest.mark.parametrize("kind", ["stream", "blocking stream"])
async def test_a_match_split_over_pieces_from_a_socket_is_redacted(kind):
    text = "Write to ada@example.com. " * 20
    with Server([chat_stream([part for piece in cut(text, 7) for part in (piece, 0)])]) as server:
        provider = OpenAIProvider(base_url=server.url)
        async with TramaiEngine(provider, model="m", interceptors=[Redactor(EMAIL, "[x]", 32)]) as engine:
            assert await ask_by(kind, engine.create(Desk), "I am bob@example.com") == "Write to [x]. " * 20
    assert server.requests[0].json["messages"][0]["content"] == "I am [x]"


async def test_the_start_of_a_match_is_not_yielded_when_the_stream_breaks():
    seen = []
    with Server([chat_stream(["word " * 20, "ada@exam"], end=False)]) as server:
        provider = OpenAIProvider(base_url=server.url)
        async with TramaiEngine(provider, model="m", interceptors=[Redactor(EMAIL, "[x]", 20)]) as engine:
            with pytest.raises(ProviderError):
                async for piece in engine.create(Desk).stream("Hi"):
                    seen.append(piece)
    assert seen and "ada" not in "".join(seen)


@pytest.mark.parametrize("kind", KINDS)
async def test_both_directions_are_redacted(kind):
    fake = FakeProvider(["Ask ada@example.com"])
    async with TramaiEngine(fake, model="m", interceptors=[Redactor(EMAIL, r"\1")]) as engine:
        assert await ask_by(kind, engine.create(Desk), "bob@example.com") == r"Ask \1"
    assert fake.requests[0].messages[0].content == r"\1"


async def test_structured_replies_stay_valid():
    person = r'{"name":"Ada\nada\u0040example.com","age":36}'
    fake = FakeProvider([person, f"[{person},{person}]"])
    async with TramaiEngine(fake, model="m", interceptors=[Redactor(r"\S+@\S+", '"x"')]) as engine:
        desk, expected = engine.create(Desk), Person(name='Ada\n"x"', age=36)
        assert await desk.person("Hi") == expected
        assert await collect(desk.people("Hi")) == [expected, expected]


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (EMAIL, r'{"to": "ada\u0040example.com"}', '{"to": "#"}'),
        (EMAIL, r'{"to": "Hi\nada@example.com \u00e9"}', r'{"to": "Hi\n# \u00e9"}'),
        (EMAIL, r"repr: 'Hi\nada\u0040example.com'", r"repr: 'Hi\n#'"),
        (r"\b\d{4}\b", r'a 5" disk: ["pin\n1234"]', r'a 5" disk: ["pin\n#"]'),
        (r"\d{4}", r'["it\u2019s"]', r'["it\u2019s"]'),
        ("😀", r'["\ud83d\uDE00"]', '["#"]'),
        ("a/b", r'["a\/b"]', '["#"]'),
        (r"key=\S+", '{"a":"key=1","b":"two words"}', '{"a":"#","b":"two words"}'),
        (r"key=\S+", r'["key=1\nnext"]', r'["#\nnext"]'),
        (r"key=\S+", r"key=a\nb c", "# c"),
        (r"\S+@\S+", '["a@b"],c@d', '["#"]#'),
        (r"CORP\\\w+", r'CORP\nancy ["CORP\\tom"]', '# ["#"]'),
        (r"^\d{3}$", '{"a": "123", "b": 123, "c": 1234}', '{"a": "#", "b": "#", "c": 1234}'),
        (r'(?<="pin": )\d+', '{"pin": 12, "age": 34}', '{"pin": "#", "age": 34}'),
        (r"\d{4} \d{4}", "[1234 5678]", "[#]"),
        (r"\d{4}", "[see 1234] and 5678", "[see #] and #"),
    ],
)
async def test_json_is_read_and_left_whole(pattern, text, expected):
    redactor = Redactor(pattern, "#", 20)
    assert whole(redactor, text) == expected
    assert await streamed(redactor, text + " " * 60) == whole(redactor, text + " " * 60)


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"\d{9}", '{"id": -123456789.5, "n": [1, 123456789]}', {"id": '"#"', "n": [1, '"#"']}),
        (EMAIL, '{"a@b.c": {"to": ["x a@b.c"]}}', {'"#"': {"to": ['x "#"']}}),
        (r'"pin": "\w+"', '{"pin": "abc", "n": 1}', {"pin": '"#"', "n": 1}),
        (r"\d+", "12", '"#"'),
    ],
)
def test_tool_arguments_stay_json(pattern, text, expected):
    assert json.loads(arguments(Redactor(pattern, '"#"'), text)) == expected


@pytest.mark.parametrize("kind", KINDS)
async def test_a_tool_gets_and_gives_redacted_text(kind):
    asked = []

    def find(who: str) -> dict:
        """Find a person's manager."""
        asked.append(who)
        return {"manager": "Bob\nbob@example.com"}

    fake = FakeProvider([ModelResponse("", [ToolCall("1", "find", '{"who": "ada@example.com"}')]), "Done"])
    async with TramaiEngine(fake, model="m", interceptors=[Redactor(EMAIL, "#")]) as engine:
        assert await ask_by(kind, with_options(engine.create(Desk), tools=[find])) == "Done"
    assert asked == ["#"] and json.loads(fake.requests[1].messages[-1].content) == {"manager": "Bob\n#"}


def test_broken_tool_arguments_are_redacted_too():
    assert arguments(Redactor(EMAIL, "#"), '{"to": "ada@example.com') == '{"to": "#'


def test_tool_messages_and_text_documents_are_covered():
    def messages(secret):
        files = (
            Document.from_bytes(f"é {secret}".encode(), name=f"{secret} .txt"),
            Document.from_bytes(json.dumps([secret]).encode(), media_type="application/json"),
            Image.from_bytes(b"GIF8 ada@example.com"),
            Document.from_url("https://example.com/a.pdf"),
        )
        return [
            Message("user", "Read", attachments=files),
            Message("assistant", "", tool_calls=(ToolCall("1", "find", json.dumps({"who": secret})),)),
            Message("tool", f"Found {secret}", tool_call_id="1"),
        ]

    assert Redactor(EMAIL, "#").intercept_request(CONTEXT, messages("ada@example.com")) == messages("#")


# Each needs at most 6 characters, with what it looks at, or can be recognised by its start.
SOURCES = (
    r"ab a+ \bab\b \B1 ^a a$ \Aa|b\Z (?m)^a.?$ (?<=a)b (?<!a)b{2} a(?=b1) a(?!b) \b\d{2} a\S* (?s)a.{0,4}b"
    r' a|ab|abab (a|b)\1 \d+ n\w a\sb "a ",\S? \\. [^a]{3}'
)
PATTERNS = st.sampled_from(SOURCES.split())
PROSE = st.text("ab1 \n", max_size=80)
VALUES = st.recursive(
    st.text('ab1n \n"\\é😀', max_size=30) | st.integers() | st.booleans(),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text("abn", max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)
SCRAPS = st.sampled_from([*'ab1n \n"\\[]{},:', r"\n", r"\u0061", r"\ud83d", r"\ude00", '["', '",', "11"])
MIXED = st.lists(SCRAPS | VALUES.map(json.dumps), max_size=30).map("".join)


@SEEDED
@given(PATTERNS, PROSE, st.integers(1, 9))
async def test_prose_is_redacted_as_re_sub_would(pattern, text, size):
    redactor = Redactor(pattern, "#", 6)
    assert await streamed(redactor, cut(text, size)) == whole(redactor, text) == re.sub(pattern, "#", text)


@SEEDED
@given(PATTERNS, MIXED, st.lists(st.integers(0, 200), max_size=20))
async def test_where_pieces_are_cut_makes_no_difference(pattern, text, cuts):
    redactor, cuts = Redactor(pattern, '<">', 6), [0, *sorted(cuts), None]
    pieces = [text[cuts[index] : cuts[index + 1]] for index in range(len(cuts) - 1)]
    assert await streamed(redactor, pieces) == await streamed(redactor, text) == whole(redactor, text)


@SEEDED
@given(PATTERNS, VALUES, st.booleans())
def test_any_arguments_stay_valid_and_lose_every_match(pattern, value, ascii_only):
    text = json.dumps({"x": value}, ensure_ascii=ascii_only)
    assert len(json.loads(arguments(Redactor(pattern, '"\\'), text))) == 1
    assert "a" not in json.dumps(json.loads(arguments(Redactor("a", "#"), text))).replace("false", "")


async def test_an_overlong_match_is_held_until_it_ends():
    text = "key sk-" + "x" * 5000 + " end"
    assert await streamed(Redactor(r"sk-\w+", "#", 8), cut(text, 3)) == "key # end"


async def test_text_flows_before_the_stream_ends():
    stream = Redactor(EMAIL, "#", 20).intercept_stream(CONTEXT, each(["word "] * 100))
    assert len(await collect(stream)) > 90


@pytest.mark.parametrize(("start", "piece"), [("", "a b "), ("sk-", "xxxx"), ('["', r"a\n"), ("[", "1,")])
async def test_work_grows_in_step_with_the_text(monkeypatch, start, piece):
    read, counts = Tape.read, []

    def counted(tape, begin, end):
        counts[-1] += end - begin
        return read(tape, begin, end)

    monkeypatch.setattr(Tape, "read", counted)
    for pieces in (1000, 8000):
        counts.append(0)
        await streamed(Redactor(r"sk-\w+", "#", 16), [start] + [piece] * pieces)
    assert counts[1] < 12 * counts[0]


@pytest.mark.parametrize(
    ("given_arguments", "message"),
    [
        (("(secret", "#"), "not a valid regular expression.*re.escape"),
        ((r"\d*", "#"), "matches the empty string"),
        ((r"\b\d*", "#"), "matches the empty string"),
        ((re.compile(b"a"), "#"), "regular expression for text"),
        ((None, "#"), "regular expression for text"),
        (("a", str.upper), "replacement must be text"),
        (("a", "#", 0), "max_length must be a whole number above 0"),
    ],
)
def test_mistakes_are_named(given_arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        Redactor(*given_arguments)
